//! The body of a response that has passed through one of the layers.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::exchange::Exchange;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) type BoxBody = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

/// What polling a body yields: a frame, a failure or the end.
pub(super) type Next<D> = Option<Result<Frame<D>, BoxError>>;

pin_project! {
    /// The inner service's response body, or the text of a refusal.
    ///
    /// Behind a lock or a permit it keeps the hold until it ends or is dropped. If the
    /// hold ends first, it fails with that [`Error`](crate::Error).
    pub struct ResponseBody<B: Body> {
        #[pin]
        source: Source<B, B::Data>,
    }
}

pin_project! {
    #[project = SourceProjection]
    enum Source<B, D> {
        Inner { #[pin] body: B },
        Held { exchange: Exchange<D>, size: SizeHint },
        Own { body: BoxBody, convert: fn(Bytes) -> D },
        Last { next: Next<D>, size: SizeHint },
    }
}

impl<B: Body> ResponseBody<B> {
    pub(super) fn inner(body: B) -> Self {
        let source = Source::Inner { body };
        Self { source }
    }

    pub(super) fn held(exchange: Exchange<B::Data>, size: SizeHint) -> Self {
        let source = Source::Held { exchange, size };
        Self { source }
    }

    /// The body that `on_refusal` gave.
    pub(super) fn own(body: BoxBody) -> Self
    where
        B::Data: From<Bytes>,
    {
        let source = Source::Own { body, convert: From::from };
        Self { source }
    }

    /// A body of which only `next` is left.
    pub(super) fn last(next: Next<B::Data>, size: SizeHint) -> Self {
        let source = Source::Last { next, size };
        Self { source }
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next<B::Data>> {
        // `size` describes the whole body, so it is forgotten with the first frame.
        match self.project().source.project() {
            SourceProjection::Inner { body } => body.poll_frame(cx).map_err(Into::into),
            SourceProjection::Held { exchange, size } => {
                let next = ready!(exchange.poll_frame(cx));
                *size = SizeHint::new();
                Poll::Ready(next)
            }
            SourceProjection::Own { body, convert } => {
                body.as_mut().poll_frame(cx).map_ok(|frame| frame.map_data(*convert))
            }
            SourceProjection::Last { next, size } => {
                *size = SizeHint::with_exact(0);
                Poll::Ready(next.take())
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Inner { body } => body.is_end_stream(),
            Source::Held { exchange, .. } => exchange.has_ended(),
            Source::Own { body, .. } => body.is_end_stream(),
            Source::Last { next, .. } => next.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Inner { body } => body.size_hint(),
            Source::Own { body, .. } => body.size_hint(),
            Source::Held { size, .. } | Source::Last { size, .. } => *size,
        }
    }
}

impl<B: Body> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
