//! Marks the body of a plain `fn` that ends in an async block, which is also what `#[async_trait]` leaves.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::parse::Parser;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, ExprAsync, FnArg, Item, Local, Signature, Stmt};

use super::arguments::{Bindings, cfgs};
use super::as_written;
use crate::kind::Kind;
use crate::scope::{Scope, Variable};
use crate::tokens::{Mentions, generated};

pub fn mark(sig: &Signature, body: TokenStream, kind: Kind) -> syn::Result<TokenStream> {
    let not_async = || {
        let mut message = format!(
            "{kind} has to wait, so write `async fn`, end the function with an async block, or add \
             the option `blocking` to block the thread"
        );
        // The user may have written `async fn`, under an attribute that took the `async` away.
        if body.to_string().contains("block_on") {
            message.push_str("; it goes above an attribute such as `#[tokio::main]`");
        }
        syn::Error::new(sig.fn_token.span, message)
    };
    let mut statements = Block::parse_within.parse2(body.clone())?;
    let [before @ .., Stmt::Expr(last, None)] = &mut statements[..] else {
        return Err(not_async());
    };
    let future = async_block(last).ok_or_else(not_async)?;
    if let Some(span) = early_return(before) {
        let message = format!(
            "a future returned here would escape {kind}; move this `return` into the async block"
        );
        return Err(syn::Error::new(span, message));
    }

    let mut scope = Scope::default();
    for input in &sig.inputs {
        match input {
            FnArg::Receiver(receiver) => scope.receiver = Some(receiver.self_token.into()),
            FnArg::Typed(argument) => {
                let found = Bindings::of(&mut argument.pat.clone());
                scope.parts.extend_from_slice(found.parts());
                scope.arguments.push(found.names);
            }
        }
    }
    let from_async_trait =
        sig.generics.lifetimes().any(|param| param.lifetime.ident == "async_trait");
    if from_async_trait && let Some((prelude, block)) = split_async_trait(&mut future.block) {
        adopt_prelude(&mut scope, prelude);
        mark_block(block, &scope);
    } else {
        // Inside the block, a key would make the future capture arguments that it may outlive.
        scope.eager = true;
        scope.locals = lets(before).flat_map(|local| Bindings::of(&mut local.pat).names).collect();
        scope.borrows = future.capture.is_none();
        mark_block(&mut future.block, &scope);
    }
    Ok(quote_spanned!(generated()=> #(#statements)*))
}

fn mark_block(block: &mut Block, scope: &Scope) {
    let body = as_written(block);
    block.stmts =
        vec![Stmt::Expr(Expr::Verbatim(quote_spanned!(generated()=> #scope #body)), None)];
}

/// The block in `async { .. }`, `Box::pin(async { .. })` or `async { .. }.boxed()`.
fn async_block(expr: &mut Expr) -> Option<&mut ExprAsync> {
    match expr {
        Expr::Async(block) => Some(block),
        Expr::Group(group) => async_block(&mut group.expr),
        Expr::MethodCall(call)
            if ["boxed", "boxed_local"].iter().any(|name| call.method == name) =>
        {
            async_block(&mut call.receiver)
        }
        Expr::Call(call) => match &*call.func {
            Expr::Path(function) if function.path.segments.last()?.ident == "pin" => {
                async_block(call.args.first_mut()?)
            }
            _ => None,
        },
        _ => None,
    }
}

fn early_return(statements: &mut [Stmt]) -> Option<Span> {
    struct Finder(Option<Span>);

    impl VisitMut for Finder {
        fn visit_expr_mut(&mut self, expr: &mut Expr) {
            match expr {
                Expr::Return(early) => self.0 = self.0.or(Some(early.return_token.span)),
                Expr::Async(_) | Expr::Closure(_) => {}
                _ => visit_mut::visit_expr_mut(self, expr),
            }
        }

        fn visit_item_mut(&mut self, _: &mut Item) {}
    }

    let mut finder = Finder(None);
    statements.iter_mut().for_each(|statement| finder.visit_stmt_mut(statement));
    finder.0
}

/// Splits what `#[async_trait]` writes into the rebinding of the arguments and the user's block:
///
/// ```text
/// let __self = self; let a = a; let (b, c) = { let __arg2 = __arg2; __arg2 };
/// let __ret: R = BLOCK; __ret      // or: let _: () = BLOCK;
/// ```
fn split_async_trait(block: &mut Block) -> Option<(&mut [Stmt], &mut Block)> {
    let (prelude, result) = match &mut block.stmts[..] {
        [prelude @ .., Stmt::Local(result)] => (prelude, result),
        [prelude @ .., Stmt::Local(result), Stmt::Expr(Expr::Path(last), None)]
            if last.path.is_ident("__ret") =>
        {
            (prelude, result)
        }
        _ => return None,
    };
    match &mut *result.init.as_mut()?.expr {
        Expr::Block(body) => Some((prelude, &mut body.block)),
        _ => None,
    }
}

fn lets(statements: &mut [Stmt]) -> impl Iterator<Item = &mut Local> {
    statements.iter_mut().filter_map(|statement| match statement {
        Stmt::Local(local) => Some(local),
        _ => None,
    })
}

/// Makes the scope speak of the rebound variables in place of the signature's.
fn adopt_prelude(scope: &mut Scope, prelude: &mut [Stmt]) {
    for local in lets(prelude) {
        let found = Bindings::of(&mut local.pat);
        scope.parts.extend_from_slice(found.parts());
        let names = found.names;
        let source = Mentions::of(local.init.as_ref().map(|init| &init.expr).into_token_stream());
        if scope.receiver.as_ref().is_some_and(|receiver| source.include(receiver)) {
            scope.receiver = names.first().cloned();
        } else if let Some(argument) =
            scope.arguments.iter_mut().find(|bound| bound.iter().any(|name| source.include(name)))
        {
            argument.clone_from(&names);
        }
        scope
            .owned
            .extend(names.into_iter().map(|name| Variable { cfgs: cfgs(&local.attrs), name }));
    }
}
