//! The response to a request that is not served: the user's own, a gRPC status, or plain text.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};

use super::body::{BoxBody, ResponseBody};
use super::denial::Denial;
use crate::Error;
use crate::http::grpc;
use crate::http::refusal::Refusal;

/// What `on_refusal` may return: an [`http::Response`] with a body of [`Bytes`], such as a
/// `String`, and with the `axum` feature anything that a handler may. The trait is sealed.
pub trait RefusalResponse: IntoBoxed {}

impl<R: IntoBoxed> RefusalResponse for R {}

/// Other crates cannot name it, so they cannot implement [`RefusalResponse`].
pub trait IntoBoxed {
    fn into_boxed(self) -> Response<BoxBody>;
}

#[cfg(not(feature = "axum"))]
impl<B> IntoBoxed for Response<B>
where
    B: Body<Data = Bytes, Error: Into<super::body::BoxError>> + Send + 'static,
{
    fn into_boxed(self) -> Response<BoxBody> {
        self.map(|body| Box::pin(ResponseBody::inner(body)) as _)
    }
}

#[cfg(feature = "axum")]
impl<R: axum::response::IntoResponse> IntoBoxed for R {
    fn into_boxed(self) -> Response<BoxBody> {
        self.into_response().map(|body| Box::pin(ResponseBody::inner(body)) as _)
    }
}

#[derive(Clone)]
pub(super) struct OnRefusal(Arc<dyn Fn(Error) -> Response<BoxBody> + Send + Sync>);

impl OnRefusal {
    pub fn new<R: RefusalResponse>(respond: impl Fn(Error) -> R + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |error| respond(error).into_boxed()))
    }
}

impl fmt::Debug for OnRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnRefusal").finish_non_exhaustive()
    }
}

/// Knows how to refuse one request, after that has been handed on.
pub(super) struct Responder {
    on_refusal: Option<OnRefusal>,
    grpc_type: Option<HeaderValue>,
}

impl Responder {
    pub fn new<B>(on_refusal: &Option<OnRefusal>, request: &Request<B>) -> Self {
        Self { on_refusal: on_refusal.clone(), grpc_type: grpc::content_type(request).cloned() }
    }

    pub fn refuse<B: Body<Data: From<Bytes>>>(
        self,
        denial: impl Into<Denial>,
    ) -> Response<ResponseBody<B>> {
        let Denial { error, text } = denial.into();
        let mut refusal = Refusal::new(&error);
        refusal.text = text.unwrap_or(refusal.text);

        let own = self.on_refusal.map(|respond| respond.0(error));
        // A gRPC client can read nothing but a gRPC status.
        let own =
            own.filter(|own| self.grpc_type.is_none() || own.headers().contains_key(grpc::STATUS));
        if let Some(mut response) = own {
            if let Some(seconds) = refusal.retry_after {
                response.headers_mut().entry(RETRY_AFTER).or_insert(seconds.into());
            }
            response.map(ResponseBody::own)
        } else if let Some(grpc_type) = self.grpc_type {
            // With no body the head ends the stream, and stands for the trailers.
            let mut response = Response::new(ResponseBody::last(None, SizeHint::with_exact(0)));
            *response.headers_mut() = grpc::trailers(&refusal);
            response.headers_mut().insert(CONTENT_TYPE, grpc_type);
            response
        } else {
            refusal.into_response().map(|text| {
                let size = SizeHint::with_exact(text.len() as u64);
                ResponseBody::last(Some(Ok(Frame::data(Bytes::from(text).into()))), size)
            })
        }
    }
}
