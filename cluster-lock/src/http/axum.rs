//! [`ClientIp`] and [`Error`] in axum.

use std::net::SocketAddr;

use axum::extract::connect_info::MockConnectInfo;
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Extensions, StatusCode};

use super::ClientIp;
use super::refusal::Refusal;
use crate::Error;

/// The peer, found where axum's own extractor looks.
pub(super) fn peer(extensions: &Extensions) -> Option<SocketAddr> {
    let real = extensions.get().map(|&ConnectInfo(peer)| peer);
    real.or_else(|| extensions.get().map(|&MockConnectInfo(peer)| peer))
}

impl<S: Sync> FromRequestParts<S> for ClientIp {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Error> {
        Self::of(request)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Refusal::new(&self).into_response().map(Into::into)
    }
}

/// For handlers that return `Result<_, Response>`.
impl From<Error> for Response {
    fn from(error: Error) -> Self {
        error.into_response()
    }
}

impl From<Error> for (StatusCode, String) {
    fn from(error: Error) -> Self {
        let response = Refusal::new(&error).into_response();
        (response.status(), response.into_body())
    }
}

impl From<Error> for StatusCode {
    fn from(error: Error) -> Self {
        Refusal::new(&error).into_response().status()
    }
}
