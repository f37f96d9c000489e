//! Reads and checks what stands between an attribute's parentheses.

mod given;
mod keys;
mod literals;
mod names;
mod time;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::{Error, Expr, Stmt};

use crate::diagnostics::Mistakes;
use crate::kind::Kind;
use crate::tokens::{generated, ungrouped};
use given::Given;
pub use keys::Keys;

pub struct Options {
    pub keys: Keys,
    /// What the builder's constructor takes after the key.
    pub required: Vec<TokenStream>,
    /// Calls on the builder: `.timeout(..)`, `.shared()`.
    pub settings: Vec<TokenStream>,
    pub form: Form,
    pub once_per: Option<TokenStream>,
    pub when: Option<TokenStream>,
    pub fallback: Option<Fallback>,
    pub client: Option<TokenStream>,
    pub name: Option<Expr>,
    pub krate: TokenStream,
}

/// How the body is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Future,
    /// `on_drop = "finish"`
    FutureToEnd,
    Blocking,
}

pub struct Fallback {
    pub function: TokenStream,
    pub form: FallbackForm,
}

pub enum FallbackForm {
    Closure,
    AsyncClosure,
    /// Anything else. What it returns is awaited if that turns out to be a future.
    Function,
}

impl Options {
    pub fn parse(kind: Kind, tokens: TokenStream) -> syn::Result<Self> {
        let mut mistakes = Mistakes::default();
        let given = Given::parse(kind, tokens, &mut mistakes)?;
        let keys = given.key.as_ref().and_then(|key| mistakes.note(Keys::templates(key, kind)));
        let krate = given.get("crate").and_then(|path| mistakes.note(literals::path(path)));
        let mut options = Self {
            keys: keys.unwrap_or(Keys::None),
            required: vec![TokenStream::new(); names::required(kind).len()],
            settings: Vec::new(),
            form: Form::Future,
            once_per: None,
            when: None,
            fallback: None,
            client: None,
            name: None,
            krate: krate.unwrap_or_else(|| quote_spanned!(generated()=> ::cluster_lock)),
        };
        for (name, value) in &given.options {
            mistakes.note(options.set(kind, name, value));
        }
        // After a mistake, what seems to be missing is probably only misspelt.
        mistakes.finish()?;
        if kind == Kind::Lock && matches!(options.keys, Keys::None) {
            return Err(Error::new(
                Span::call_site(),
                "a lock needs a key, as in `#[cluster_lock(\"'shop:' + shop_id\")]`",
            ));
        }
        given.check_required(kind)?;
        given.check_quota()?;
        given.check_once()?;
        options.check_blocking(&given)?;
        Ok(options)
    }

    /// All the user's code among the options.
    pub fn expressions(&self) -> TokenStream {
        let Self { required, settings, once_per, when, client, name, .. } = self;
        let keys = match &self.keys {
            Keys::Each(keys) => quote_spanned!(generated()=> #(#keys),*),
            Keys::Computed(keys) => keys.clone(),
            _ => TokenStream::new(),
        };
        let fallback = self.fallback.as_ref().map(|fallback| &fallback.function);
        quote_spanned!(generated()=> #(#required)* #(#settings)* #once_per #when #client #name #keys #fallback)
    }

    /// A blocking function has no future to drop, and nowhere to await.
    fn check_blocking(&self, given: &Given) -> syn::Result<()> {
        if self.form != Form::Blocking {
            return Ok(());
        }
        if let Some(on_drop) = given.get("on_drop") {
            let message = "a `blocking` function always runs to its end; remove `on_drop`";
            return Err(Error::new_spanned(on_drop, message));
        }
        match &self.fallback {
            Some(Fallback { function, form: FallbackForm::AsyncClosure }) => {
                Err(Error::new_spanned(
                    function,
                    "the `fallback` of a `blocking` function cannot be async",
                ))
            }
            _ => Ok(()),
        }
    }

    fn set(&mut self, kind: Kind, name: &Ident, value: &Expr) -> syn::Result<()> {
        let option = name.to_string();
        match option.as_str() {
            "keys" if matches!(self.keys, Keys::None) => self.keys = Keys::computed(value)?,
            "keys" => {
                return Err(Error::new(
                    name.span(),
                    "`keys` takes the place of the key; remove one of the two",
                ));
            }
            "once_per" => self.once_per = Some(literals::setting(&option, value, &self.krate)?),
            "when" => self.when = Some(value.to_token_stream()),
            "fallback" => self.fallback = Some(Fallback::new(value)?),
            "client" => self.client = Some(value.to_token_stream()),
            "name" => self.name = Some(value.clone()),
            "crate" => {}
            "blocking" => {
                if literals::switch(name, value)? {
                    self.form = Form::Blocking;
                }
            }
            // It decides the bounds on the body, so it cannot be left to the runtime.
            "on_drop" => match literals::word(value).as_deref() {
                Some("finish") if self.form == Form::Future => self.form = Form::FutureToEnd,
                Some("cancel" | "finish") => {}
                _ => {
                    return Err(Error::new_spanned(value, "`on_drop` is \"cancel\" or \"finish\""));
                }
            },
            "shared" => {
                if literals::switch(name, value)? {
                    self.settings.push(quote_spanned!(generated()=> .shared()));
                }
            }
            _ => {
                let value = literals::setting(&option, value, &self.krate)?;
                match names::required(kind).iter().position(|(required, _)| *required == option) {
                    Some(position) => self.required[position] = value,
                    None => self.settings.push(quote_spanned!(generated()=> .#name(#value))),
                }
            }
        }
        Ok(())
    }
}

impl Fallback {
    fn new(function: &Expr) -> syn::Result<Self> {
        let form = match ungrouped(function) {
            Expr::Closure(closure) if closure.asyncness.is_some() => FallbackForm::AsyncClosure,
            Expr::Closure(closure) if !is_async_block(&closure.body) => FallbackForm::Closure,
            Expr::Lit(_) => {
                return Err(Error::new_spanned(
                    function,
                    "`fallback` is a function or a closure, as in `fallback = |error| ..`",
                ));
            }
            _ => FallbackForm::Function,
        };
        Ok(Self { function: function.to_token_stream(), form })
    }
}

fn is_async_block(expr: &Expr) -> bool {
    match ungrouped(expr) {
        Expr::Block(block) => {
            matches!(block.block.stmts.last(), Some(Stmt::Expr(last, None)) if is_async_block(last))
        }
        other => matches!(other, Expr::Async(_)),
    }
}
