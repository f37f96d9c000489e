//! The ways to give an attribute its keys.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprArray, LitStr};

use super::literals::string;
use crate::kind::Kind;
use crate::tokens::{generated_at, ungrouped};

pub enum Keys {
    None,
    One(LitStr),
    List(Vec<LitStr>),
    /// An expression for each.
    Each(Vec<Expr>),
    /// An expression that yields them.
    Computed(TokenStream),
}

impl Keys {
    /// From what stands first in the attribute.
    pub fn templates(key: &Expr, kind: Kind) -> syn::Result<Self> {
        let template = |key: &Expr| string(key).cloned().ok_or_else(|| not_a_string(key));
        match ungrouped(key) {
            Expr::Array(list) if kind != Kind::Lock => Err(Error::new_spanned(
                list,
                format!("{kind} takes one key; stack the attribute for several"),
            )),
            Expr::Array(list) if list.elems.is_empty() => Err(no_keys(list)),
            Expr::Array(list) => {
                list.elems.iter().map(template).collect::<Result<_, _>>().map(Self::List)
            }
            _ => template(key).map(Self::One),
        }
    }

    /// From the value of `keys =`.
    pub fn computed(keys: &Expr) -> syn::Result<Self> {
        // Taken as plain text, a template would quietly give every caller the same lock.
        let is_template =
            |key: &Expr| string(key).is_some_and(|key| key.value().contains(['#', '\'', '{']));
        let misplaced = || {
            Error::new_spanned(
                keys,
                "`keys` is a Rust expression; templates come first, with no `keys =`",
            )
        };
        match ungrouped(keys) {
            Expr::Lit(_) => Err(misplaced()),
            Expr::Array(list) if list.elems.iter().any(is_template) => Err(misplaced()),
            Expr::Array(list) if list.elems.is_empty() => Err(no_keys(list)),
            Expr::Array(list) => Ok(Self::Each(list.elems.iter().cloned().collect())),
            // A variable or field is only borrowed, so the body can still use it.
            Expr::Path(_) | Expr::Field(_) => {
                Ok(Self::Computed(quote_spanned!(generated_at(keys.span())=> #keys.iter())))
            }
            _ => Ok(Self::Computed(keys.to_token_stream())),
        }
    }
}

/// Says how to write the Rust expression `key` as a template.
fn not_a_string(key: &Expr) -> Error {
    let written = key.to_token_stream().to_string().replace(' ', "");
    let name = written.split('.').next().and_then(|path| path.rsplit(':').next()).unwrap_or("");
    let message = match ungrouped(key) {
        Expr::Path(_) | Expr::Field(_) if name.contains(char::is_lowercase) => {
            format!("the key is a string; write \"{written}\"")
        }
        Expr::Path(_) | Expr::Field(_) => {
            format!("the key is a string; for a static or constant, write \"@{written}\"")
        }
        Expr::Macro(_) => "a key is a string with no macro, as in \"shop:{shop_id}\"".to_owned(),
        _ => {
            "a key is one string that holds the whole template, as in \"'shop:' + shop_id\"".into()
        }
    };
    Error::new_spanned(key, message)
}

fn no_keys(list: &ExprArray) -> Error {
    Error::new_spanned(list, "a lock needs at least one key")
}
