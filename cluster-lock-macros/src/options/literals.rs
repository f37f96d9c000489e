//! Checks the values that are known at compile time. Any other expression is left to the runtime.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::{BinOp, Error, Expr, ExprLit, ExprUnary, Lit, LitStr, Path, UnOp};

use super::time;
use crate::tokens::{generated, generated_at, ungrouped};

/// The argument for the builder's method `option`. It borrows nothing, so it can outlive the
/// temporaries of `value`.
pub fn setting(option: &str, value: &Expr, krate: &TokenStream) -> syn::Result<TokenStream> {
    let choose = |ty, variants| choice(option, value, krate, ty, variants);
    let checked = match option {
        "max" | "limit" | "burst" | "cost" => count(option, value, krate),
        "on_lost" => choose("OnLost", &["Cancel", "Finish"]),
        "on_unconfirmed" => choose("OnUnconfirmed", &["Pause", "Run"]),
        "release" => choose("Release", &["Wait", "Background"]),
        "on_unavailable" => choose("OnUnavailable", &["Refuse", "Run"]),
        "algorithm" => choose("Algorithm", &["Sliding", "Fixed", "Bucket"]),
        _ => duration(option, value, krate),
    };
    checked.map_err(|message| Error::new_spanned(value, message))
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
    if let Some(folded) = integer(value) {
        // No option takes a NaN.
        return Some(folded.map_or(f64::NAN, |number| number as f64));
    }
    match literal(value)? {
        Lit::Int(number) => number.base10_parse().ok(),
        Lit::Float(number) => number.base10_parse().ok(),
        _ => None,
    }
}

/// Arithmetic on integers without a suffix, which the compiler would do in `i32`. The inner `None`
/// is an overflow or a division by zero.
fn integer(value: &Expr) -> Option<Option<i128>> {
    match ungrouped(value) {
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) if number.suffix().is_empty() => {
            Some(number.base10_parse().ok())
        }
        Expr::Paren(inner) => integer(&inner.expr),
        Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) => {
            Some(integer(expr)?.and_then(i128::checked_neg))
        }
        Expr::Binary(binary) => {
            let apply: fn(i128, i128) -> Option<i128> = match binary.op {
                BinOp::Add(_) => i128::checked_add,
                BinOp::Sub(_) => i128::checked_sub,
                BinOp::Mul(_) => i128::checked_mul,
                BinOp::Div(_) => i128::checked_div,
                BinOp::Rem(_) => i128::checked_rem,
                BinOp::Shl(_) => |a, b| a.checked_mul(2_i128.checked_pow(b.try_into().ok()?)?),
                _ => return None,
            };
            let operands = integer(&binary.left)?.zip(integer(&binary.right)?);
            Some(operands.and_then(|(left, right)| apply(left, right)))
        }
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

type Checked = Result<TokenStream, String>;

fn count(option: &str, value: &Expr, krate: &TokenStream) -> Checked {
    match number(value) {
        None if literal(value).is_none() => {
            Ok(quote_spanned!(generated_at(value.span())=> #krate::__private::count(&(#value))))
        }
        Some(count)
            if count.fract() == 0.0
                && (1.0..=u32::MAX.into()).contains(&count)
                && unit(value).is_none() =>
        {
            Ok((count as u32).into_token_stream())
        }
        _ => Err(format!("`{option}` is a whole number from 1 to {}", u32::MAX)),
    }
}

fn duration(option: &str, value: &Expr, krate: &TokenStream) -> Checked {
    if unit(value).is_some() {
        let written = value.to_token_stream();
        return Err(format!("a time with a unit is a string; write \"{written}\""));
    }
    let written = || string(value).map(LitStr::value);
    let Some(text) = number(value).map(|seconds| seconds.to_string()).or_else(written) else {
        // Borrowed, so that a `String` stays with its owner.
        return Ok(quote_spanned!(generated_at(value.span())=> #krate::__private::time(&(#value))));
    };
    let time = time::read(option, text.trim())?;
    let (seconds, nanos) = (time.as_secs(), time.subsec_nanos());
    Ok(quote_spanned!(generated()=> ::core::time::Duration::new(#seconds, #nanos)))
}

fn choice(option: &str, value: &Expr, krate: &TokenStream, ty: &str, variants: &[&str]) -> Checked {
    let named = |word: &str| variants.iter().find(|variant| variant.to_lowercase() == word);
    if let Some(variant) = word(value).and_then(|word| named(&word)) {
        let (ty, variant) = (Ident::new(ty, generated()), Ident::new(variant, generated()));
        return Ok(quote_spanned!(generated()=> #krate::#ty::#variant));
    }
    let lacks_quotes = named(&value.to_token_stream().to_string()).is_some();
    if literal(value).is_none() && !lacks_quotes {
        return Ok(value.to_token_stream());
    }
    let words: Vec<_> =
        variants.iter().map(|variant| format!("{:?}", variant.to_lowercase())).collect();
    Err(format!("`{option}` is {}", words.join(" or ")))
}
