//! Refusals in gRPC's terms.

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{HeaderMap, Method, Request, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::refusal::Refusal;

pub(super) const STATUS: &str = "grpc-status";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// The content type of a gRPC or gRPC-Web request. Its refusal has status 200, which a proxy may
/// take for consent, so a header alone does not make a request one.
pub(super) fn content_type<B>(request: &Request<B>) -> Option<&HeaderValue> {
    let is_http2 = request.version() >= Version::HTTP_2;
    let grpc: &[u8] = if is_http2 { b"application/grpc" } else { b"application/grpc-web" };
    let value = request.headers().get(CONTENT_TYPE).filter(|_| request.method() == Method::POST)?;
    value.as_bytes().get(..grpc.len())?.eq_ignore_ascii_case(grpc).then_some(value)
}

/// The status, its message, and the pause that gRPC's retry policies obey.
pub(super) fn trailers(refusal: &Refusal) -> HeaderMap {
    let code: u16 = match refusal.status {
        400 => 3,  // INVALID_ARGUMENT
        409 => 6,  // ALREADY_EXISTS
        423 => 10, // ABORTED
        429 => 8,  // RESOURCE_EXHAUSTED
        503 => 14, // UNAVAILABLE
        504 => 4,  // DEADLINE_EXCEEDED
        _ => 13,   // INTERNAL
    };
    let mut trailers = HeaderMap::new();
    trailers.insert(STATUS, code.into());
    if let Ok(message) = utf8_percent_encode(&refusal.text, ESCAPED).to_string().try_into() {
        trailers.insert("grpc-message", message);
    }
    if let Some(seconds) = refusal.retry_after {
        trailers.insert("grpc-retry-pushback-ms", seconds.saturating_mul(1000).into());
    }
    trailers
}
