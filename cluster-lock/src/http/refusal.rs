//! What an HTTP client is told of an [`Error`], whatever the framework.

use std::time::Duration;

use super::client_ip::PEER_ADDRESS;
use crate::{Error, telemetry};

pub(super) const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// The parts of an error's response. The text holds no key and no backend address.
pub(super) struct Refusal {
    pub status: u16,
    pub text: String,
    /// In whole seconds.
    pub retry_after: Option<u64>,
}

impl Refusal {
    /// Also logs a fault of the server, since the response leaves its cause out.
    pub(super) fn new(error: &Error) -> Self {
        let (status, text) = describe(error);
        if status >= 500 && !matches!(error, Error::ShuttingDown) {
            telemetry::request_failed(error);
        }
        Self {
            status,
            text: match error {
                // A missing peer address is met only in development, and its message holds no secret.
                Error::Config { setting, .. } if *setting == PEER_ADDRESS => error.to_string(),
                _ => text.to_owned(),
            },
            retry_after: retry_after(error),
        }
    }

    #[cfg(feature = "tower")]
    pub(super) fn into_response(self) -> http::Response<String> {
        use http::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};

        let mut response = http::Response::new(self.text);
        *response.status_mut() = self.status.try_into().expect("a status of ours");
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(PLAIN_TEXT));
        if let Some(seconds) = self.retry_after {
            headers.insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

/// The status and the text for an error.
pub(super) fn describe(error: &Error) -> (u16, &'static str) {
    match error {
        Error::Key { .. } => (400, "a required value is missing or too long"),
        Error::AlreadyDone { .. } => (409, "this has already been done"),
        Error::Busy { .. } => (423, "another request is in progress"),
        Error::AtCapacity { .. } => (429, "too many requests are in progress"),
        Error::RateLimited { .. } => (429, "too many requests"),
        Error::Lost { .. } => (500, "the request was interrupted"),
        Error::Deadlock { .. } | Error::Config { .. } => (500, "internal server error"),
        Error::Unavailable { .. } => (503, "the service is unavailable"),
        Error::ShuttingDown => (503, "the service is shutting down"),
        Error::Expired { .. } => (504, "the request took too long"),
    }
}

/// Rounds up, so that a client that waits this long is not early.
pub(super) fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// The value of the `Retry-After` header.
pub(super) fn retry_after(error: &Error) -> Option<u64> {
    match error {
        Error::RateLimited { retry_after, .. } => Some(seconds(*retry_after)),
        _ => None,
    }
}
