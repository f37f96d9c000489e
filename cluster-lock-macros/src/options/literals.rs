//! Checks the values that are known at compile time. Any other expression is left to the runtime.

use std::time::Duration;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::{Error, Expr, ExprLit, ExprUnary, Lit, LitStr, Path, UnOp};

use crate::tokens::{generated, ungrouped};

const LONGEST_LEASE: Duration = Duration::from_secs(24 * 60 * 60);
const SHORTEST_PER: Duration = Duration::from_millis(1);
const LONGEST_PER: Duration = Duration::from_secs(10 * 366 * 24 * 60 * 60);

/// The argument for the builder's method `option`.
pub fn setting(option: &str, value: &Expr, krate: &TokenStream) -> syn::Result<TokenStream> {
    let choose = |ty, variants| {
        choice(option, value, ty, variants)
            .map(|found| found.map(|path| quote_spanned!(generated()=> #krate::#path)))
    };
    let known = match option {
        "max" | "limit" | "burst" | "cost" => count(option, value),
        "on_lost" => choose("OnLost", &["Cancel", "Finish"]),
        "on_unavailable" => choose("OnUnavailable", &["Refuse", "Run"]),
        "algorithm" => choose("Algorithm", &["Sliding", "Fixed", "Bucket"]),
        _ => time(option, value),
    };
    let known = known.map_err(|message| Error::new_spanned(value, message))?;
    Ok(known.unwrap_or_else(|| value.to_token_stream()))
}

pub fn switch(name: &Ident, value: &Expr) -> syn::Result<bool> {
    match literal(value) {
        Some(Lit::Bool(on)) => Ok(on.value),
        _ => Err(Error::new_spanned(value, format!("write `{name}` alone, or leave it out"))),
    }
}

/// A path, bare or in quotes as serde has it.
pub fn path(value: &Expr) -> syn::Result<TokenStream> {
    let path =
        string(value).map_or_else(|| syn::parse2::<Path>(value.to_token_stream()), LitStr::parse);
    path.map(ToTokens::into_token_stream).map_err(|_| {
        Error::new_spanned(
            value,
            "`crate` is the path to cluster-lock, as in `crate = platform::locks`",
        )
    })
}

pub fn string(value: &Expr) -> Option<&LitStr> {
    if let Some(Lit::Str(text)) = literal(value) { Some(text) } else { None }
}

/// A string's text, whatever its letter case and outer spaces.
pub fn word(value: &Expr) -> Option<String> {
    string(value).map(|text| text.value().trim().to_ascii_lowercase())
}

pub fn number(value: &Expr) -> Option<f64> {
    if let Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) = ungrouped(value) {
        return number(expr).map(|number| -number);
    }
    match literal(value)? {
        Lit::Int(number) => number.base10_parse().ok(),
        Lit::Float(number) => number.base10_parse().ok(),
        _ => None,
    }
}

fn literal(value: &Expr) -> Option<&Lit> {
    if let Expr::Lit(ExprLit { lit, .. }) = ungrouped(value) { Some(lit) } else { None }
}

/// The unit of a literal such as `30s`, which Rust reads as a number with a suffix.
fn unit(value: &Expr) -> Option<&str> {
    literal(value).map(Lit::suffix).filter(|suffix| {
        !suffix.is_empty() && !suffix.starts_with(['i', 'u', 'f']) || *suffix == "us"
    })
}

type Checked = Result<Option<TokenStream>, String>;

fn count(option: &str, value: &Expr) -> Checked {
    match number(value) {
        None if literal(value).is_none() => Ok(None),
        Some(count)
            if count.fract() == 0.0
                && (1.0..=u32::MAX.into()).contains(&count)
                && unit(value).is_none() =>
        {
            Ok(Some((count as u32).into_token_stream()))
        }
        _ => Err(format!("`{option}` is a whole number from 1 to {}", u32::MAX)),
    }
}

/// A literal time becomes a `Duration` here, so that no call has to parse it.
fn time(option: &str, value: &Expr) -> Checked {
    if unit(value).is_some() {
        return Err(format!(
            "a time with a unit is a string; write \"{}\"",
            value.to_token_stream()
        ));
    }
    let text = word(value);
    let seconds = number(value).or_else(|| text.as_ref()?.parse().ok());
    let time = match (seconds, text.as_deref()) {
        (Some(-1.0), _) if option == "timeout" => Duration::ZERO,
        (Some(-1.0), _) if option == "duration" => return Err("for no limit, write `duration = \"forever\"`".into()),
        (Some(..0.0), _) => return Err(format!("`{option}` cannot be negative")),
        (Some(seconds @ 0.0..), _) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        (_, Some("forever")) => Duration::MAX,
        (_, Some(text)) => humantime::parse_duration(text)
            .map_err(|_| "this is not a time; write seconds (`30`) or add a unit (\"250ms\", \"30s\", \"5m\", \"2h\")")?,
        (_, None) => return Ok(None),
    };
    match option {
        "duration" if time.is_zero() => {
            Err("`duration` must be longer than zero; for no limit, write \"forever\"".into())
        }
        "lease" | "per" if time.is_zero() => Err(format!("`{option}` must be longer than zero")),
        "per" if !(SHORTEST_PER..=LONGEST_PER).contains(&time) => {
            Err("`per` must be from 1 ms to ten years".into())
        }
        "lease" if time > LONGEST_LEASE => {
            Err("a lease is at most a day; it is renewed while the body runs".into())
        }
        _ => {
            let (seconds, nanos) = (time.as_secs(), time.subsec_nanos());
            Ok(Some(quote_spanned!(generated()=> ::core::time::Duration::new(#seconds, #nanos))))
        }
    }
}

fn choice(option: &str, value: &Expr, ty: &str, variants: &[&str]) -> Checked {
    let named = |word: &str| variants.iter().find(|variant| variant.to_lowercase() == word);
    if let Some(variant) = word(value).and_then(|word| named(&word)) {
        let (ty, variant) = (Ident::new(ty, generated()), Ident::new(variant, generated()));
        return Ok(Some(quote_spanned!(generated()=> #ty::#variant)));
    }
    let lacks_quotes = named(&value.to_token_stream().to_string()).is_some();
    if literal(value).is_none() && !lacks_quotes {
        return Ok(None);
    }
    let words: Vec<_> =
        variants.iter().map(|variant| format!("{:?}", variant.to_lowercase())).collect();
    Err(format!("`{option}` is {}", words.join(" or ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn per_has_the_range_that_a_call_accepts() {
        let per = |text: &str| time("per", &syn::parse_quote!(#text));
        for text in ["1ms", "10years"] {
            assert!(per(text).is_ok(), "{text}");
        }
        for text in ["100us", "11years", "forever"] {
            assert_eq!(per(text).unwrap_err(), "`per` must be from 1 ms to ten years");
        }
    }
}
