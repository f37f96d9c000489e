//! What the guarded body evaluates to.

use proc_macro2::Ident;
use quote::quote_spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    GenericArgument, Path, PathArguments, ReturnType, Signature, Type, TypeImplTrait,
    TypeParamBound,
};

use crate::tokens::generated;

pub struct Output {
    /// The type as an expression can name it: with `_` for each `impl Trait`.
    pub ty: Type,
    /// For `impl IntoResponse` and `impl Responder`, the runtime's module for that framework.
    pub framework: Option<Ident>,
}

impl Output {
    pub fn of(sig: &Signature, blocking: bool) -> Self {
        let mut ty = match &sig.output {
            ReturnType::Default => Type::Verbatim(quote_spanned!(sig.ident.span()=> ())),
            ReturnType::Type(_, ty) if blocking || sig.asyncness.is_some() => (**ty).clone(),
            ReturnType::Type(_, future) => {
                let mut finder = FutureOutput(None);
                finder.visit_type_mut(&mut future.clone());
                finder.0.unwrap_or_else(inferred)
            }
        };
        while let Type::Group(group) = ty {
            ty = *group.elem;
        }
        let framework = if let Type::ImplTrait(opaque) = &ty { framework(opaque) } else { None };
        EraseImplTrait.visit_type_mut(&mut ty);
        Self { ty, framework }
    }
}

fn framework(opaque: &TypeImplTrait) -> Option<Ident> {
    opaque.bounds.iter().find_map(|bound| {
        let TypeParamBound::Trait(bound) = bound else {
            return None;
        };
        let name = &bound.path.segments.last()?.ident;
        let module = match name.to_string().as_str() {
            "IntoResponse" => "axum",
            "Responder" => "actix",
            _ => return None,
        };
        Some(Ident::new(module, name.span()))
    })
}

fn inferred() -> Type {
    Type::Verbatim(quote_spanned!(generated()=> _))
}

/// Finds the `T` of the outermost `Future<Output = T>` or `BoxFuture<'_, T>`.
struct FutureOutput(Option<Type>);

impl VisitMut for FutureOutput {
    fn visit_path_mut(&mut self, path: &mut Path) {
        let Some(last) = path.segments.last() else {
            return;
        };
        let PathArguments::AngleBracketed(generics) = &last.arguments else {
            return;
        };
        let is_alias = last.ident == "BoxFuture" || last.ident == "LocalBoxFuture";
        let mut arguments = generics.args.iter();
        match (arguments.next(), arguments.next()) {
            (Some(GenericArgument::AssocType(output)), _) if last.ident == "Future" => {
                self.0 = Some(output.ty.clone())
            }
            (Some(GenericArgument::Lifetime(_)), Some(GenericArgument::Type(output)))
                if is_alias =>
            {
                self.0 = Some(output.clone());
            }
            _ if last.ident == "Pin" || last.ident == "Box" => {
                visit_mut::visit_path_mut(self, path)
            }
            _ => {}
        }
    }
}

struct EraseImplTrait;

impl VisitMut for EraseImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = inferred(),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
