//! How an [`Error`] becomes the function's return value.

use std::future::{Ready, ready};

use crate::{Error, telemetry};

/// A return type that can hold an [`Error`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold a `cluster_lock::Error`, so this function cannot report a refusal",
    label = "return `Result<T, E>` where `E: From<cluster_lock::Error>`",
    note = "or say what to return instead, with `fallback = |error| ..`"
)]
pub trait HoldsError {
    /// The value to return.
    fn from_error(error: Error) -> Self;
}

impl<T, E: FromError> HoldsError for Result<T, E> {
    fn from_error(error: Error) -> Self {
        Err(E::convert(error))
    }
}

/// `From<Error>`, with a message of its own for an error type that lacks it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no `From<cluster_lock::Error>`, so this function cannot report a refusal",
    label = "add `impl From<cluster_lock::Error> for {Self}`",
    note = "with thiserror, that is a variant `Lock(#[from] cluster_lock::Error)`",
    note = "if the type is not yours, convert the error with `fallback = |error| Err(..)`"
)]
pub trait FromError {
    /// The same as `From::from`.
    fn convert(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> FromError for E {
    fn convert(error: Error) -> Self {
        error.into()
    }
}

#[cfg(feature = "axum")]
#[diagnostic::do_not_recommend]
impl HoldsError for ::axum::response::Response {
    fn from_error(error: Error) -> Self {
        ::axum::response::IntoResponse::into_response(error)
    }
}

#[cfg(feature = "actix")]
#[diagnostic::do_not_recommend]
impl HoldsError for actix_web::HttpResponse {
    fn from_error(error: Error) -> Self {
        Self::from_error(error)
    }
}

/// What a function without a `fallback` returns.
pub fn refuse<R: HoldsError>(error: Error) -> R {
    R::from_error(error)
}

/// Calls a `fallback`.
pub fn fall_back<R>(error: Error, fallback: impl FnOnce(Error) -> R) -> R {
    telemetry::fell_back(&error);
    fallback(error)
}

/// Calls a `fallback` that is an async closure.
pub async fn fall_back_async<R>(error: Error, fallback: impl AsyncFnOnce(Error) -> R) -> R {
    telemetry::fell_back(&error);
    fallback(error).await
}

/// What a fallback function returned. Its own `future` applies to a future, and [`Immediate`] to all else.
#[derive(Debug)]
pub struct Returned<T>(pub T);

impl<F: Future> Returned<F> {
    /// The future itself.
    pub fn future(self) -> F {
        self.0
    }
}

/// See [`Returned`].
pub trait Immediate<T> {
    /// The value, as a future.
    fn future(self) -> Ready<T>;
}

impl<T> Immediate<T> for Returned<T> {
    fn future(self) -> Ready<T> {
        ready(self.0)
    }
}

/// For `impl IntoResponse`, where the body and a refusal have different types.
pub mod axum {
    pub use Result::{Err as Refused, Ok as Admitted};

    /// The error as a response.
    #[cfg(feature = "axum")]
    pub fn response(error: crate::Error) -> crate::Error {
        error
    }
}

/// For `impl Responder`, where the body and a refusal have different types.
#[cfg(feature = "actix")]
pub mod actix {
    pub use actix_web::Either::{Left as Admitted, Right as Refused};

    /// The error as a response.
    pub fn response(error: crate::Error) -> Result<actix_web::HttpResponse, crate::Error> {
        Err(error)
    }
}
