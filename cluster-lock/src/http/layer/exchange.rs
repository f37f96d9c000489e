//! A handler and its response body, run as the one body of a lock or a permit.
//!
//! So both are in the call chain, both stop when the hold ends, and both are dropped
//! before the release. The guarded future is polled first by the response future and then
//! by the response body, and passes frames out through a [`Relay`].
//!
//! The last frame is the future's output, so it is sent only after the release: a client
//! that has read a whole response is not refused on account of it. With a background release,
//! another process may still refuse it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Response;
use http_body::{Body, Frame};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::body::{BoxError, Next, ResponseBody};
use super::responder::Responder;
use crate::hold::chain;
use crate::{Error, OnDrop, Run, RunToEnd, lock, telemetry};

/// An exchange whose head has been sent and whose body is still being made.
pub(super) struct Exchange<D> {
    run: Option<BoxFuture<'static, Result<Next<D>, Error>>>,
    relay: Arc<Mutex<Relay<D>>>,
}

/// Carries one frame at a time out of the guarded future. It needs no waker, since it is read only
/// by whoever polls that future, right after each poll.
struct Relay<D> {
    /// The body could not be had at once, so the head must not wait for it.
    streaming: bool,
    frame: Option<Frame<D>>,
}

/// Runs `handler` and the body of its response under `guard`.
pub(super) async fn respond<B, E>(
    guard: lock::Request,
    on_drop: OnDrop,
    responder: Responder,
    handler: impl Future<Output = Result<Response<B>, E>> + Send + 'static,
) -> Result<Response<ResponseBody<B>>, E>
where
    B: Body<Data: From<Bytes> + Send, Error: Into<BoxError>> + Send + 'static,
    E: Send + 'static,
{
    let (send_head, head) = oneshot::channel();
    let relay = Arc::new(Mutex::new(Relay { streaming: false, frame: None }));

    let outlet = relay.clone();
    let serving = async move {
        let mut body = None;
        let head =
            handler.await.map(|response| response.map(|whole| body.insert(whole).size_hint()));
        // A response body that is cut short needs no cooldown, and nobody would read the rest of it.
        chain::mark_finished();
        send_head.send(head).ok()?;

        let mut frames = pin!(relay_frames(body?, &outlet));
        poll_fn(|cx| {
            let last = frames.as_mut().poll(cx);
            outlet.lock().streaming |= last.is_pending();
            last
        })
        .await
    };
    let mut run: BoxFuture<'static, _> = match on_drop {
        OnDrop::Cancel => Box::pin(Run::new(guard.into_gate(), serving)),
        OnDrop::Finish => Box::pin(RunToEnd::new(guard.into_gate(), serving)),
    };
    // It is dropped before `run`, so a handler that outlives this future finds nobody to answer.
    let mut head = head;

    let outcome = poll_fn(|cx| match run.as_mut().poll(cx) {
        Poll::Pending if !relay.lock().streaming => Poll::Pending,
        outcome => Poll::Ready(outcome),
    });
    let last = match outcome.await {
        Poll::Ready(Err(error)) => return Ok(responder.refuse(error)),
        Poll::Ready(Ok(last)) => Some(last),
        Poll::Pending => None,
    };
    let head = head.try_recv().expect("the handler has returned")?;
    Ok(head.map(|size| match last {
        Some(last) => ResponseBody::last(last, size),
        None => ResponseBody::held(Exchange { run: Some(run), relay }, size),
    }))
}

/// Passes on each frame of `body` when the one before is taken, and returns the last.
async fn relay_frames<B>(body: B, relay: &Mutex<Relay<B::Data>>) -> Next<B::Data>
where
    B: Body<Error: Into<BoxError>>,
{
    let mut body = pin!(body);
    while !body.is_end_stream() {
        match poll_fn(|cx| body.as_mut().poll_frame(cx).map_err(Into::into)).await? {
            Ok(frame) if !body.is_end_stream() => relay.lock().frame = Some(frame),
            last => return Some(last),
        }
        poll_fn(|_| match relay.lock().frame {
            Some(_) => Poll::Pending,
            None => Poll::Ready(()),
        })
        .await;
    }
    None
}

impl<D> Exchange<D> {
    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next<D>> {
        let Some(run) = &mut self.run else {
            return Poll::Ready(None);
        };
        let Poll::Ready(outcome) = run.as_mut().poll(cx) else {
            let frame = self.relay.lock().frame.take();
            return frame.map_or(Poll::Pending, |frame| Poll::Ready(Some(Ok(frame))));
        };
        self.run = None;
        Poll::Ready(outcome.unwrap_or_else(|error| {
            telemetry::request_failed(&error);
            Some(Err(error.into()))
        }))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.run.is_none()
    }
}
