//! Refusals in gRPC's terms.

use http::HeaderMap;
use http::header::{CONTENT_TYPE, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::refusal::Refusal;

pub(super) const STATUS: &str = "grpc-status";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// The content type of a gRPC or gRPC-Web request.
pub(super) fn content_type(headers: &HeaderMap) -> Option<&HeaderValue> {
    const GRPC: &[u8] = b"application/grpc";
    let start =
        |value: &HeaderValue| Some(value.as_bytes().get(..GRPC.len())?.eq_ignore_ascii_case(GRPC));
    headers.get(CONTENT_TYPE).filter(|value| start(value) == Some(true))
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
