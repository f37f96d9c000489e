//! The annotated function: reading it, and marking the body to guard.

mod arguments;
mod async_block;
mod borrows;
mod output;

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, TokenStreamExt, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Signature, Visibility};

use crate::kind::Kind;
use crate::tokens::{Mentions, generated, refill};
pub use borrows::refuse_borrows;
pub use output::Output;

pub struct Function {
    attrs: Vec<Attribute>,
    vis: Visibility,
    pub sig: Signature,
    braces: Group,
    inner_attrs: Vec<Attribute>,
    /// Left unparsed where possible: that is faster, and works on code that is still being typed.
    pub body: TokenStream,
}

impl Function {
    pub fn parse(item: TokenStream, kind: Kind) -> syn::Result<Self> {
        let mut head = flattened(item);
        let last = head.pop();
        let parse_head = |input: ParseStream| {
            Ok((Attribute::parse_outer(input)?, input.parse()?, input.parse()?))
        };
        let (attrs, vis, sig): (_, _, Signature) =
            parse_head.parse2(head.into_iter().collect()).map_err(|_| {
                syn::Error::new(
                    Span::call_site(),
                    format!("{kind} goes on an async function or method"),
                )
            })?;
        let Some(TokenTree::Group(braces)) = flattened(last.into_token_stream()).pop() else {
            let message = format!(
                "{kind} needs a body to guard; put it on each implementation of `{}`",
                sig.ident
            );
            return Err(syn::Error::new(sig.ident.span(), message));
        };
        let parse_body = |input: ParseStream| Ok((Attribute::parse_inner(input)?, input.parse()?));
        let (inner_attrs, body) = parse_body.parse2(braces.stream())?;
        Ok(Self { attrs, vis, sig, braces, inner_attrs, body })
    }

    /// Puts the marker of `crate::scope` before the code to guard. `options` are the attribute's expressions.
    pub fn mark_body(
        &mut self,
        kind: Kind,
        blocking: bool,
        options: TokenStream,
    ) -> syn::Result<()> {
        let returns_future = || async_block::mark(&self.sig, self.body.clone(), kind);
        if blocking && (self.sig.asyncness.is_some() || returns_future().is_ok()) {
            let message = "`blocking` goes on a plain `fn`; remove it, and this function waits \
                           without blocking its thread";
            return Err(syn::Error::new(self.sig.fn_token.span, message));
        }
        if !blocking && self.sig.asyncness.is_none() {
            self.body = returns_future()?;
            return Ok(());
        }
        let mut other_code = options;
        other_code.append_all(&self.attrs);
        let mentions = Mentions::of(other_code);
        // `#[instrument]` records every name that it finds in the signature.
        let all_named = mentions.include(&syn::Ident::new("instrument", generated()));
        let (mut scope, unpack) =
            arguments::take(&mut self.sig, |name| all_named || mentions.include(name));
        scope.blocking = blocking;
        let body = as_written(&refill(&self.braces, self.body.clone()));
        self.body = quote_spanned!(generated()=> #scope #unpack #body);
        Ok(())
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attrs, vis, sig, braces, inner_attrs, body } = self;
        let body = refill(braces, quote_spanned!(generated()=> #(#inner_attrs)* #body));
        tokens.extend(quote_spanned!(generated()=> #(#attrs)* #vis #sig #body));
    }
}

/// The user's block with its own braces, which carry its edition. The label keeps `unused_braces` quiet.
fn as_written(block: &impl ToTokens) -> TokenStream {
    quote_spanned!(generated()=> 'body: #block)
}

/// The tokens, without the invisible group of an `$item` or `$block` from `macro_rules!`.
fn flattened(tokens: TokenStream) -> Vec<TokenTree> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    match &tokens[..] {
        [TokenTree::Group(group)] if group.delimiter() == Delimiter::None => {
            flattened(group.stream())
        }
        _ => tokens,
    }
}
