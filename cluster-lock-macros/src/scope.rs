//! What a guard knows about the body that it wraps, and how stacked attributes pass that on.
//!
//! The compiler expands attributes from the top, so each would wrap those before it and the last
//! would end up outermost. Instead a marker stands right before the user's body, and every attribute
//! wraps only what follows the marker. It survives other crates' attributes in between, holds the
//! [`Scope`], and is dropped by its `#[cfg(false)]` once they have all run.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, LitBool, parenthesized};

use crate::tokens::{generated, refill};

const MARKER: &str = "__cluster_lock_body";

#[derive(Default)]
pub struct Scope {
    /// What `self` is called here.
    pub receiver: Option<Ident>,
    /// The names that each argument binds.
    pub arguments: Vec<Vec<Ident>>,
    /// Those of them that name a mere part of their argument, so that `#p0` cannot mean them.
    pub parts: Vec<Ident>,
    /// The variables that a plain `fn` declares ahead of its async block.
    pub locals: Vec<Ident>,
    /// The variables that move into the body, in the order of their declaration.
    pub owned: Vec<Variable>,
    /// Statements that lend keys the names of patterns that only the body unpacks.
    pub peeks: TokenStream,
    /// Whether the body must borrow what it does not consume, as opposed to `async move`.
    pub borrows: bool,
    /// Whether options are evaluated on entry to the function, ahead of the async block it returns.
    pub eager: bool,
    /// Whether the body is that of a `blocking` function.
    pub blocking: bool,
    /// The attributes that already wrap the body.
    pub outer: Vec<Ident>,
}

pub struct Variable {
    pub cfgs: Vec<Attribute>,
    pub name: Ident,
}

impl Scope {
    /// Every variable that the body might use.
    pub fn variables(&self) -> impl Iterator<Item = &Ident> {
        self.receiver.iter().chain(self.arguments.iter().flatten()).chain(&self.locals)
    }
}

/// Replaces the marker, and the rest of its block, with what `wrap` makes of them. `None` if there is no marker.
pub fn wrap_marked(
    tokens: TokenStream,
    wrap: &mut impl FnMut(Scope, TokenStream) -> syn::Result<TokenStream>,
) -> syn::Result<Option<TokenStream>> {
    let mut tokens: Vec<_> = tokens.into_iter().collect();
    // #  [cfg(false)]  MARKER  !  {scope}  body…
    if let [_, _, TokenTree::Ident(name), _, TokenTree::Group(scope), body @ ..] = &tokens[..]
        && name == MARKER
    {
        return wrap(syn::parse2(scope.stream())?, body.iter().cloned().collect()).map(Some);
    }
    // An attribute in between may have nested the body, or copied it.
    let mut found = false;
    for token in &mut tokens {
        if let TokenTree::Group(group) = token
            && let Some(wrapped) = wrap_marked(group.stream(), wrap)?
        {
            *token = refill(group, wrapped);
            found = true;
        }
    }
    Ok(found.then(|| tokens.into_iter().collect()))
}

/// The marker. It must be the first statement of its block.
impl ToTokens for Scope {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self {
            receiver,
            arguments,
            parts,
            locals,
            owned,
            peeks,
            borrows,
            eager,
            blocking,
            outer,
        } = self;
        let marker = Ident::new(MARKER, generated());
        tokens.extend(quote_spanned! {generated()=>
            #[cfg(false)]
            #marker! {
                (#receiver) (#((#(#arguments)*))*) (#(#parts)*) (#(#locals)*) (#(#owned)*)
                #borrows #eager #blocking (#(#outer)*) #peeks
            }
        });
    }
}

impl Parse for Scope {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let names = |input: ParseStream| list(input, Ident::parse_any);
        Ok(Self {
            receiver: names(input)?.pop(),
            arguments: list(input, names)?,
            parts: names(input)?,
            locals: names(input)?,
            owned: list(input, |input| {
                Ok(Variable {
                    cfgs: Attribute::parse_outer(input)?,
                    name: Ident::parse_any(input)?,
                })
            })?,
            borrows: input.parse::<LitBool>()?.value,
            eager: input.parse::<LitBool>()?.value,
            blocking: input.parse::<LitBool>()?.value,
            outer: names(input)?,
            peeks: input.parse()?,
        })
    }
}

impl ToTokens for Variable {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.cfgs.iter().map(ToTokens::to_token_stream));
        self.name.to_tokens(tokens);
    }
}

fn list<T>(
    input: ParseStream,
    item: impl Fn(ParseStream) -> syn::Result<T>,
) -> syn::Result<Vec<T>> {
    let content;
    parenthesized!(content in input);
    std::iter::from_fn(|| (!content.is_empty()).then(|| item(&content))).collect()
}
