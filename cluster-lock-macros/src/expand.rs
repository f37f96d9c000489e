//! Wraps the marked body in one guard.
//!
//! ```text
//! let run = {
//!     let key = KEY;
//!     let builder = cluster_lock(Client::global(), key);
//!     let builder = builder.timeout(TIMEOUT);
//!     let builder = builder.name(NAME);
//!     builder.run(pending())
//! };
//! let mut inline_run = InlineRun::new(run);
//! let body = async move {
//!     if let Some(output) = never::<R>() { let _ = (b, a); return output; }
//!     { MARKER BODY }
//! };
//! let output = inline_run.run_body(pin!(body)).await;  // the body is dropped at this semicolon
//! let error = match inline_run.finish(output).await {
//!     Ok(output) => return output,
//!     Err(error) => error,
//! };
//! refuse::<R>(error)
//! ```
//!
//! The branch that is never taken does two jobs. It fixes the block's type before the body is
//! checked, so `?` and coercions work as in the plain function. And it moves the arguments into the
//! block, which drops its captures in the order of their first mention.
//!
//! With `on_drop = "finish"` the block is handed to the runtime whole, and with `blocking` it is a
//! closure. With `once_per` the builder also yields a `Once`, which wraps the block or closure.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::Expr;
use syn::spanned::Spanned;

use crate::diagnostics::Mistakes;
use crate::function::{Function, Output, refuse_borrows};
use crate::kind::Kind;
use crate::options::{Fallback, FallbackForm, Form, Keys, Options};
use crate::scope::{Scope, wrap_marked};
use crate::template;
use crate::tokens::{Mentions, generated, generated_at, local, rename_self, ungrouped};

pub fn expand(kind: Kind, options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let mut function = Function::parse(item, kind)?;
    let options = Options::parse(kind, options)?;
    let krate = &options.krate;
    let blocking = options.form == Form::Blocking;
    let sig = function.sig.clone();
    let guard = Guard {
        kind,
        options: &options,
        output: Output::of(&sig, blocking),
        private: quote_spanned!(generated()=> #krate::__private),
    };
    let mut on_entry = TokenStream::new();
    let mut wrap = |scope: Scope, body| {
        if scope.blocking != blocking {
            let message = "give `blocking` to every attribute of this function, or to none";
            return Err(syn::Error::new(Span::call_site(), message));
        }
        if options.form == Form::FutureToEnd {
            refuse_borrows(&sig, &scope, &body)?;
        }
        guard.wrap(scope, body, &mut on_entry)
    };
    let mut wrapped = wrap_marked(function.body.clone(), &mut wrap)?;
    if wrapped.is_none() {
        function.mark_body(kind, blocking, options.expressions())?;
        wrapped = wrap_marked(function.body.clone(), &mut wrap)?;
    }
    on_entry.extend([wrapped.expect("the body has just been marked")]);
    function.body = on_entry;
    Ok(function.into_token_stream())
}

struct Guard<'a> {
    kind: Kind,
    options: &'a Options,
    output: Output,
    private: TokenStream,
}

impl Guard<'_> {
    /// What must run at the top of the function is added to `on_entry`.
    fn wrap(
        &self,
        mut scope: Scope,
        body: TokenStream,
        on_entry: &mut TokenStream,
    ) -> syn::Result<TokenStream> {
        let Self { private, output: Output { ty, framework }, .. } = self;
        let span = generated();
        let [run, inline_run, guarded, output, error] =
            ["run", "inline_run", "body", "output", "error"].map(local);

        let built = self.run(&scope)?;
        let once = self.options.once_per.as_ref().map(|_| local("once"));
        let mut build = match &once {
            Some(once) => quote_spanned!(span=> let (#run, #once) = #built;),
            None => quote_spanned!(span=> let #run = #built;),
        };
        if scope.eager {
            on_entry.extend([std::mem::take(&mut build)]);
        }

        let mut admitted = output.to_token_stream();
        let mut refusal = match &self.options.fallback {
            Some(fallback) => self.fallback(fallback, &error, &mut scope),
            None if framework.is_some() => {
                quote_spanned!(span=> #private::#framework::response(#error))
            }
            None => quote_spanned!(span=> #private::refuse::<#ty>(#error)),
        };
        if let Some(framework) = framework {
            admitted = quote_spanned!(span=> #private::#framework::Admitted(#admitted));
            refusal = quote_spanned!(span=> #private::#framework::Refused(#refusal));
        }

        scope.outer.push(Ident::new(self.kind.name(), span));
        let form = self.options.form;
        let capture =
            (!scope.borrows || form == Form::FutureToEnd).then(|| syn::Token![move](span));
        let owned = scope.owned.iter().rev();
        let block = quote_spanned! {span=> {
            if let ::core::option::Option::Some(#output) = #private::never::<#ty>() {
                let _ = (#(#owned,)*);
                return #output;
            }
            { #scope #body }
        }};
        let (block, watch) = match form {
            Form::Blocking => (quote_spanned!(span=> #capture || #block), "watch_blocking"),
            _ => (quote_spanned!(span=> async #capture #block), "watch"),
        };
        let watch = Ident::new(watch, span);
        let block = match &once {
            Some(once) => quote_spanned!(span=> #once.#watch(#block)),
            None => block,
        };
        let (enter, outcome) = match form {
            Form::Future => (
                quote_spanned! {span=>
                    let mut #inline_run = #private::InlineRun::new(#run);
                    let #guarded = #block;
                    let #output = #inline_run.run_body(::core::pin::pin!(#guarded)).await;
                },
                quote_spanned!(span=> #inline_run.finish(#output).await),
            ),
            Form::FutureToEnd => (
                quote_spanned!(span=> let #guarded = #block;),
                quote_spanned!(span=> #private::on_drop_finish(#run, #guarded).await),
            ),
            Form::Blocking => (
                quote_spanned!(span=> let #output = #private::run_blocking(#run, #block);),
                output.to_token_stream(),
            ),
        };
        Ok(quote_spanned! {span=>
            #build
            #enter
            let #error = match #outcome {
                ::core::result::Result::Ok(#output) => return #admitted,
                ::core::result::Result::Err(#error) => #error,
            };
            #refusal
        })
    }

    /// A `Run` from the runtime's builder, with every option set.
    ///
    /// Each of the user's expressions has a statement of its own, which ends its temporaries. Two
    /// options may then lock the same mutex.
    fn run(&self, scope: &Scope) -> syn::Result<TokenStream> {
        let Options { krate, client, required, settings, name, once_per, when, .. } = self.options;
        let (private, span) = (&self.private, generated());
        let client = match client {
            Some(client) => {
                quote_spanned!(generated_at(client.span())=> #private::client(&(#client)))
            }
            None => quote_spanned!(span=> #krate::Client::global()),
        };
        let (constructor, written_key) = self.key(scope)?;
        let constructor = Ident::new(constructor, span);
        let name =
            name.as_ref().map_or_else(|| self.default_name(scope), |name| self.name(name, scope));
        let no_body = quote_spanned!(span=> ::core::future::pending());
        let [key, builder] = ["key", "builder"].map(local);
        let values: Vec<_> =
            (0..required.len()).map(|nth| local(&format!("required{nth}"))).collect();
        let mut last = quote_spanned!(span=> #builder.run(#no_body));
        let mut unguarded = quote_spanned!(span=> #private::unguarded(#no_body));
        if let Some(period) = once_per {
            let value = local("period");
            last =
                quote_spanned!(span=> let #value = #period; #private::Once::run(#builder, #value));
            unguarded = quote_spanned!(span=> (#unguarded, #private::Once::UNGUARDED));
        }
        let mut run = quote_spanned! {span=>
            let #key = #written_key;
            #(let #values = #required;)*
            let #builder = #private::#constructor(#client, #key #(, #values)*);
            #(let #builder = #builder #settings;)*
            let #builder = #builder.name(#name);
            #last
        };
        if let Some(when) = when {
            let guarded = local("guarded");
            run = quote_spanned! {span=>
                let #guarded: ::core::primitive::bool = #when;
                if #guarded { #run } else { #unguarded }
            };
        }
        Ok(in_scope(quote_spanned!(span=> { #run }), scope))
    }

    /// The function that makes the builder, and the key or keys for it.
    fn key(&self, scope: &Scope) -> syn::Result<(&'static str, TokenStream)> {
        let (private, span) = (&self.private, generated());
        let (one, many) = (self.kind.name(), "cluster_lock_all");
        Ok(match &self.options.keys {
            Keys::None => {
                (one, quote_spanned!(span=> ::core::result::Result::Ok(#private::Key::whole())))
            }
            Keys::One(key) => (one, template::lower(key, scope, private)?),
            Keys::List(list) => {
                let mut mistakes = Mistakes::default();
                let keys: Vec<_> = list
                    .iter()
                    .map(|key| mistakes.note(template::lower(key, scope, private)))
                    .collect();
                mistakes.finish()?;
                (many, quote_spanned!(span=> #private::Key::list([#(#keys),*])))
            }
            Keys::Each(list) => {
                let keys = list.iter().map(
                    |key| quote_spanned!(generated_at(key.span())=> #private::Key::new(&(#key))),
                );
                (many, quote_spanned!(span=> #private::Key::list([#(#keys),*])))
            }
            Keys::Computed(keys) => (many, quote_spanned!(span=> #private::keys(#keys))),
        })
    }

    /// The builder keeps the name, so one that may borrow from a variable is copied.
    fn name(&self, name: &Expr, scope: &Scope) -> TokenStream {
        // `"{id}"` and `self::NAME` only seem to mention one.
        let is_constant = match ungrouped(name) {
            Expr::Path(constant) => constant.path.get_ident().is_none(),
            other => matches!(other, Expr::Lit(_)),
        };
        let uses = Mentions::of(in_scope(name.to_token_stream(), scope));
        if is_constant || !scope.variables().any(|variable| uses.include(variable)) {
            return name.to_token_stream();
        }
        let private = &self.private;
        quote_spanned!(generated_at(name.span())=> #private::name(&(#name)))
    }

    /// A nested function has no generics, and its type's name holds the path to this one.
    fn default_name(&self, scope: &Scope) -> TokenStream {
        let private = &self.private;
        // Limits of one kind on one function must not share their state.
        let earlier = scope
            .outer
            .iter()
            .filter(|outer| self.kind != Kind::Lock && *outer == self.kind.name());
        let nth = earlier.count() + 1;
        quote_spanned! {generated()=> {
            fn here() {}
            static NAME: #private::DefaultName = #private::DefaultName::new(#nth);
            NAME.get(::core::any::type_name_of_val(&here))
        }}
    }

    /// Calls the fallback, and keeps what it uses out of the body's hands.
    fn fallback(&self, fallback: &Fallback, error: &Ident, scope: &mut Scope) -> TokenStream {
        let Self { private, output: Output { ty, .. }, .. } = self;
        let span = generated();
        let function = in_scope(fallback.function.clone(), scope);

        let uses = Mentions::of(function.clone());
        scope.owned.retain(|variable| !uses.include(&variable.name));
        let needs_variables = scope.variables().any(|name| uses.include(name));
        scope.borrows |= needs_variables;

        match fallback.form {
            FallbackForm::Function if scope.blocking => {
                quote_spanned!(span=> #private::fall_back::<#ty>(#error, #function))
            }
            FallbackForm::Closure => {
                quote_spanned!(span=> #private::fall_back::<#ty>(#error, #function))
            }
            FallbackForm::AsyncClosure => {
                quote_spanned!(span=> #private::fall_back_async::<#ty>(#error, #function).await)
            }
            FallbackForm::Function => quote_spanned! {span=> {
                use #private::Immediate as _;
                #private::Returned(#private::fall_back(#error, #function)).future().await
            }},
        }
    }
}

/// An edition that keeps a block's temporaries for longer still ends them with the option.
///
/// ```edition2021
/// use cluster_lock::{Client, Error, rate_limit};
/// use std::sync::Mutex;
///
/// #[rate_limit(limit = { *n.try_lock().unwrap() }, per = *n.try_lock().unwrap(), client = locks)]
/// async fn call(locks: &Client, n: &Mutex<u8>) -> Result<u8, Error> {
///     Ok(*n.try_lock().unwrap())
/// }
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() {
///     let locks = Client::builder().url("memory://").build().unwrap();
///     tokio::spawn(async move { call(&locks, &Mutex::new(1)).await }).await.unwrap().unwrap();
/// }
/// ```
#[cfg(doctest)]
struct OlderEditions;

/// The user's code as it must read here: `#[async_trait]` has another name for `self`.
fn in_scope(code: TokenStream, scope: &Scope) -> TokenStream {
    match &scope.receiver {
        Some(receiver) if receiver != "self" => rename_self(code, receiver),
        _ => code,
    }
}
