//! Explains why a body that outlives its caller cannot use a borrowed argument.
//!
//! The compiler would refuse it too, but with no word on the option or the fix. A borrow that is
//! hidden inside another type is still left to the compiler.

use proc_macro2::TokenStream;
use syn::{Error, FnArg, ReceiverKind, Signature, Type};

use crate::diagnostics::Mistakes;
use crate::scope::Scope;
use crate::tokens::Mentions;

const RULE: &str = "with `on_drop = \"finish\"` the body can outlive its caller, so it must be \
                    `Send + 'static`";

/// An argument that only the key or an option uses may be a reference.
pub fn refuse_borrows(sig: &Signature, scope: &Scope, body: &TokenStream) -> syn::Result<()> {
    let uses = Mentions::of(body.clone());
    let is_used = |name| uses.include(name) && !scope.locals.contains(name);
    let mut names = scope.arguments.iter();
    let mut mistakes = Mistakes::default();
    for input in &sig.inputs {
        let fix = match input {
            FnArg::Receiver(receiver) => {
                let is_borrowed = match &receiver.kind {
                    ReceiverKind::Reference(_, lifetime, _) => !is_static(lifetime.as_ref()),
                    _ => false,
                };
                (is_borrowed && scope.receiver.iter().any(is_used))
                    .then_some("take `self: Arc<Self>`")
            }
            FnArg::Typed(argument) => {
                let is_used = names.next().is_some_and(|names| names.iter().any(is_used));
                let is_borrowed = matches!(&*argument.ty, Type::Reference(ty) if !is_static(ty.lifetime.as_ref()));
                (is_borrowed && is_used)
                    .then_some("take an owned value, such as a `String` or an `Arc`")
            }
        };
        if let Some(fix) = fix {
            mistakes.note::<()>(Err(Error::new_spanned(input, format!("{RULE}; {fix}"))));
        }
    }
    mistakes.finish()
}

fn is_static(lifetime: Option<&syn::Lifetime>) -> bool {
    lifetime.is_some_and(|lifetime| lifetime.ident == "static")
}
