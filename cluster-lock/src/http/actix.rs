//! [`ClientIp`] and [`Error`] in actix-web.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderValue, RETRY_AFTER};
use actix_web::{FromRequest, HttpRequest, HttpResponse, ResponseError};

use super::client_ip::{ClientIp, FORWARDED_FOR};
use super::refusal::{PLAIN_TEXT, Refusal, describe};
use crate::Error;

impl FromRequest for ClientIp {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let lines = request.headers().get_all(FORWARDED_FOR);
        ready(Self::resolve(
            request.peer_addr(),
            lines.map(HeaderValue::as_bytes),
            "listen on a TCP socket, or in a test call `TestRequest::peer_addr`",
        ))
    }
}

impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        status_code(describe(self).0)
    }

    fn error_response(&self) -> HttpResponse {
        let refusal = Refusal::new(self);
        let mut response = HttpResponse::build(status_code(refusal.status));
        if let Some(seconds) = refusal.retry_after {
            response.insert_header((RETRY_AFTER, seconds));
        }
        response.content_type(PLAIN_TEXT).body(refusal.text)
    }
}

fn status_code(status: u16) -> StatusCode {
    status.try_into().expect("a status of ours")
}
