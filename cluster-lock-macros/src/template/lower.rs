//! Turns a template into the code that writes its key.
//!
//! ```text
//! "'cart:' + (user.address?.city ?: 'none')"
//!
//! let mut key = KeyWriter::new();
//! key.text("cart:");
//! if let Some(v1) = operand(&user.address).value() && let Some(v2) = operand(&v1.city).value() {
//!     key.value(v2);
//! } else {
//!     key.text("none");
//! }
//! key.finish()
//! ```

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::LitStr;
use syn::ext::IdentExt;
use unicode_ident::is_xid_continue;

use super::parse::{as_plain_text, parse};
use super::{PATH_KEYWORDS, Part, Root, Step, Value};
use crate::diagnostics::{listed, nearest};
use crate::scope::Scope;
use crate::tokens::{generated_at, local, relocated};

/// An expression of type `Result<Key, Error>`.
pub fn lower(template: &LitStr, scope: &Scope, private: &TokenStream) -> syn::Result<TokenStream> {
    let source = template.value();
    let span = generated_at(template.span());
    let key = &relocated(&local("key"), span);
    let mut lowering = Lowering {
        source: &source,
        scope,
        private,
        span,
        key,
        conditions: Vec::new(),
        indexes: false,
    };
    let writes = parse(&source)
        .and_then(|part| lowering.part(&part))
        .map_err(|message| syn::Error::new(template.span(), message))?;
    let import = lowering.indexes.then(|| quote_spanned!(span=> use #private::Indexed as _;));
    let peeks = &scope.peeks;
    Ok(quote_spanned! {span=> {
        #import
        #peeks
        let mut #key = #private::KeyWriter::new();
        #writes
        #key.finish()
    }})
}

struct Lowering<'a> {
    source: &'a str,
    scope: &'a Scope,
    private: &'a TokenStream,
    span: Span,
    /// The variable that holds the `KeyWriter`.
    key: &'a Ident,
    /// The `let Some(..) = ..` tests that the current operand must pass.
    conditions: Vec<TokenStream>,
    indexes: bool,
}

impl Lowering<'_> {
    fn part(&mut self, part: &Part) -> Result<TokenStream, String> {
        let key = self.key;
        match part {
            Part::Join(parts) => parts.iter().map(|part| self.part(part)).collect(),
            Part::Value(Value { root: Root::Text(text), steps, source }, None)
                if steps.is_empty() =>
            {
                // Text in format style has no source, and its braces have been doubled on purpose.
                if !source.is_empty() {
                    self.refuse_placeholders(text)?;
                }
                Ok(quote_spanned!(self.span=> #key.text(#text);))
            }
            Part::Value(value, format) => {
                let (attempt, source) = (self.attempt(value, format.as_deref())?, &value.source);
                Ok(quote_spanned!(self.span=> #attempt else { #key.absent(#source); }))
            }
            Part::FirstOf(tried, default) => {
                let attempts = tried.iter().map(|value| self.attempt(value, None));
                let attempts = attempts.collect::<Result<Vec<_>, _>>()?;
                let default = self.part(default)?;
                Ok(quote_spanned!(self.span=> #(#attempts else)* { #default }))
            }
        }
    }

    /// `'shop:{id}'` and `'shop:#id'` would give every shop the same key.
    fn refuse_placeholders(&self, text: &str) -> Result<(), String> {
        let after_marks = text.split(['{', '#']).skip(1).map(str::trim_start);
        let mut names = after_marks.filter_map(|rest| rest.split(|c| !is_xid_continue(c)).next());
        names.find(|name| self.argument(name).is_ok()).map_or(Ok(()), |name| {
            Err(format!(
                "`{name}` is inside single quotes, so it is mere text and every call gets the same \
                 key; write \"'shop:' + {name}\" or \"shop:{{{name}}}\". If the text is meant, \
                 split it before the name: `'{{' + '{name}}}'`"
            ))
        })
    }

    /// An `if` that writes the value when it is present.
    fn attempt(&mut self, value: &Value, format: Option<&str>) -> Result<TokenStream, String> {
        let place = self.place(value)?;
        let mut present = self.unwrap(&place);
        if let Some(format) = format {
            let format = LitStr::new(&format!("{{:{format}}}"), self.span);
            present = quote_spanned!(self.span=> &::core::format_args!(#format, #present));
        }
        let (key, conditions) = (self.key, std::mem::take(&mut self.conditions));
        Ok(quote_spanned!(self.span=> if #(#conditions)&&* { #key.value(#present); }))
    }

    /// The Rust expression for a value, valid once `conditions` hold.
    fn place(&mut self, value: &Value) -> Result<TokenStream, String> {
        let span = self.span;
        let mut place = self.root(&value.root)?;
        for step in &value.steps {
            place = match step {
                Step::Unwrap => self.unwrap(&place),
                Step::Field(name) => {
                    let name = self.ident(name);
                    quote_spanned!(span=> #place.#name)
                }
                Step::TupleField(index) => {
                    let index = syn::Index { index: *index, span };
                    quote_spanned!(span=> #place.#index)
                }
                Step::Index(index) => {
                    self.indexes = true;
                    let index = self.place(index)?;
                    // Twice, to get from an `Option<&str>` to the `str` that a map looks up.
                    let index = self.unwrap(&index);
                    let index = self.unwrap(&quote_spanned!(span=> *#index));
                    self.require(&quote_spanned!(span=> #place.index_for_key(#index)))
                }
                Step::Call(name, arguments) => {
                    let name = self.ident(name);
                    let mut passed = Vec::new();
                    for argument in arguments {
                        let borrow = argument.borrowed.then(|| syn::Token![&](span));
                        let value = self.place(&argument.value)?;
                        passed.push(quote_spanned!(span=> #borrow #value));
                    }
                    quote_spanned!(span=> #place.#name(#(#passed),*))
                }
            };
        }
        Ok(place)
    }

    fn root(&self, root: &Root) -> Result<TokenStream, String> {
        let span = self.span;
        Ok(match root {
            Root::Text(text) => LitStr::new(text, span).into_token_stream(),
            Root::Number(number) => {
                let mut number = Literal::i128_unsuffixed(*number);
                number.set_span(span);
                number.into_token_stream()
            }
            Root::Bool(value) => syn::LitBool::new(*value, span).into_token_stream(),
            Root::Argument(name) => relocated(self.argument(name)?, span).into_token_stream(),
            Root::Item(path) => {
                let path = path.iter().map(|name| self.ident(name));
                quote_spanned!(span=> #(#path)::*)
            }
        })
    }

    /// A reference to what is in `place` if that is an `Option`, and else to `place` itself.
    fn unwrap(&mut self, place: &TokenStream) -> TokenStream {
        let private = self.private;
        self.require(&quote_spanned!(self.span=> #private::operand(&#place).value()))
    }

    fn require(&mut self, option: &TokenStream) -> TokenStream {
        let name = relocated(&local(&format!("v{}", self.conditions.len())), self.span);
        self.conditions
            .push(quote_spanned!(self.span=> let ::core::option::Option::Some(#name) = #option));
        name.into_token_stream()
    }

    /// Raw wherever Rust allows it, so that a field may be called `type`.
    fn ident(&self, name: &str) -> Ident {
        if PATH_KEYWORDS.contains(&name) {
            Ident::new(name, self.span)
        } else {
            Ident::new_raw(name, self.span)
        }
    }

    /// The parameter's own identifier, which resolves even in a function made by `macro_rules!`.
    fn argument(&self, name: &str) -> Result<&Ident, String> {
        let scope = self.scope;
        if name == "self" {
            return scope.receiver.as_ref().ok_or_else(|| "this function has no `self`".into());
        }
        if let Some(found) = scope.arguments.iter().flatten().find(|bound| bound.unraw() == name) {
            return Ok(found);
        }
        let position =
            name.strip_prefix(['p', 'a']).and_then(|digits| digits.parse::<usize>().ok());
        let Some(position) = position else {
            return Err(self.unknown(name));
        };
        match scope.arguments.get(position).map(Vec::as_slice) {
            Some([only]) if scope.parts.contains(only) => {
                Err(format!("`#{name}` is a pattern; use `{only}`, the name that it binds"))
            }
            Some([only]) => Ok(only),
            Some([]) => Err(format!("`#{name}` is an argument without a name; give it one")),
            Some(several) => Err(format!("`#{name}` is a pattern; use one of {}", listed(several))),
            None => Err(match scope.arguments.len().checked_sub(1) {
                Some(last) => format!(
                    "`#{name}` is out of range: the last argument is `#p{last}`, \
                     counting from 0 and without `self`"
                ),
                None => {
                    format!("`#{name}` is out of range: this function has no arguments to count")
                }
            }),
        }
    }

    fn unknown(&self, name: &str) -> String {
        let names: Vec<_> =
            self.scope.arguments.iter().flatten().map(|name| name.unraw().to_string()).collect();
        let fix = if let Some(near) = nearest(name, &names) {
            format!("did you mean `{near}`?")
        } else if name.len() > 1 && !name.contains(char::is_lowercase) {
            format!("for a static or constant, write `@{name}`")
        } else if let Some(quoted) = as_plain_text(self.source) {
            format!("for a fixed key, write {quoted}")
        } else if names.is_empty() {
            format!("for text, write `'{name}'`")
        } else {
            format!("use one of {}, or `'{name}'` for text", listed(&names))
        };
        format!("this function has no argument `{name}`; {fix}")
    }
}
