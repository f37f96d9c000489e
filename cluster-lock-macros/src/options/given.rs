//! The key and options as written, and the checks that concern more than one of them.

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, ExprPath, Token, parse_quote_spanned};

use super::{literals, names};
use crate::diagnostics::Mistakes;
use crate::kind::Kind;

#[derive(Default)]
pub struct Given {
    pub key: Option<Expr>,
    /// Each is an option of this attribute, and none is repeated.
    pub options: Vec<(Ident, Expr)>,
}

enum Entry {
    Unnamed(Expr),
    Named(Ident, Option<Expr>),
}

impl Given {
    pub fn parse(kind: Kind, tokens: TokenStream, mistakes: &mut Mistakes) -> syn::Result<Self> {
        let entries = Punctuated::<Entry, Token![,]>::parse_terminated.parse2(tokens)?;
        let mut given = Self::default();
        for (position, entry) in entries.into_iter().enumerate() {
            mistakes.note(given.add(kind, position == 0, entry));
        }
        Ok(given)
    }

    pub fn check_required(&self, kind: Kind) -> syn::Result<()> {
        match names::required(kind).iter().find(|(name, _)| self.get(name).is_none()) {
            Some((name, example)) => Err(Error::new(
                Span::call_site(),
                format!("{kind} needs `{name}`, as in `{example}`"),
            )),
            None => Ok(()),
        }
    }

    /// What literals can tell about a rate limit. The runtime checks the rest.
    pub fn check_quota(&self) -> syn::Result<()> {
        // An algorithm that is not a literal may turn out to be "bucket".
        let is_window = self
            .get("algorithm")
            .is_none_or(|name| literals::word(name).is_some_and(|name| name != "bucket"));
        if let Some((burst, _)) = self.options.iter().find(|(name, _)| is_window && name == "burst")
        {
            return Err(Error::new(burst.span(), "`burst` needs `algorithm = \"bucket\"`"));
        }
        let bound = if self.get("burst").is_some() { "burst" } else { "limit" };
        let number = |name| self.get(name).and_then(literals::number);
        match (self.get("cost"), number("cost"), number(bound)) {
            (Some(written), Some(cost), Some(most)) if cost > most => Err(Error::new_spanned(
                written,
                format!("a `cost` of {cost} can never fit in a `{bound}` of {most}"),
            )),
            _ => Ok(()),
        }
    }

    /// The options that contradict `once_per`.
    pub fn check_once(&self) -> syn::Result<()> {
        if self.get("once_per").is_none() {
            return Ok(());
        }
        for (name, value) in &self.options {
            let reason = match name.to_string().as_str() {
                "shared" if literals::switch(name, value)? => "shared calls run together",
                "at_least" => "it would keep the key after a failure too",
                _ => continue,
            };
            let message = format!("`{name}` cannot go with `once_per`, since {reason}; remove one");
            return Err(Error::new(name.span(), message));
        }
        Ok(())
    }

    fn add(&mut self, kind: Kind, is_first: bool, entry: Entry) -> syn::Result<()> {
        let entry = match entry {
            // A lone word that is no option is a value: the key, or an argument meant for it.
            Entry::Named(word, None)
                if (is_first || self.has_empty_braces()) && !names::is_known(&word.to_string()) =>
            {
                let path = word.into();
                Entry::Unnamed(Expr::Path(ExprPath { attrs: Vec::new(), qself: None, path }))
            }
            entry => entry,
        };
        let (name, value) = match entry {
            Entry::Named(name, value) => (name, value),
            Entry::Unnamed(key) if is_first => {
                self.key = Some(key);
                return Ok(());
            }
            Entry::Unnamed(value) if self.has_empty_braces() => {
                let written = value.to_token_stream().to_string().replace(' ', "");
                let message = format!(
                    "a key takes no format arguments; put this inside its braces, as in \"shop:{{{written}}}\""
                );
                return Err(Error::new_spanned(value, message));
            }
            Entry::Unnamed(value) => {
                let message = match (&self.key, kind, literals::word(&value)) {
                    (Some(_), Kind::Lock, Some(_)) => {
                        "write several keys as a list: `[\"..\", \"..\"]`"
                    }
                    _ => "the key comes first, and each option after it is `name = value`",
                };
                return Err(Error::new_spanned(value, message));
            }
        };
        let option = name.to_string();
        let mistake = |message| Error::new(name.span(), message);
        names::check(&option, kind).map_err(mistake)?;
        if self.get(&option).is_some() {
            return Err(mistake(format!("`{option}` is given twice; remove one")));
        }
        let value = match value {
            Some(value) => value,
            None if option == "shared" || option == "blocking" => {
                parse_quote_spanned!(name.span()=> true)
            }
            None => {
                return Err(mistake(format!("`{option}` needs a value: `{option} = ..`")));
            }
        };
        self.options.push((name, value));
        Ok(())
    }

    /// Whether the key has a `{}`, `{0}` or `{:04}`, which `format!` would fill from an argument.
    fn has_empty_braces(&self) -> bool {
        let key = self.key.as_ref().and_then(literals::word).unwrap_or_default();
        key.split('{').skip(1).any(|rest| rest.starts_with(|c| matches!(c, '}' | ':' | '0'..='9')))
    }

    pub fn get(&self, option: &str) -> Option<&Expr> {
        self.options.iter().find(|(name, _)| name == option).map(|(_, value)| value)
    }
}

impl Parse for Entry {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let ahead = input.fork();
        let is_named = Ident::parse_any(&ahead).is_ok()
            && (ahead.is_empty() || ahead.peek(Token![,]) || ahead.peek(Token![=]));
        if !is_named {
            return input.parse().map(Self::Unnamed);
        }
        let name = Ident::parse_any(input)?;
        let value = input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?;
        Ok(Self::Named(name, value))
    }
}
