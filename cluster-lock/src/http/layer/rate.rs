//! The rate-limit layer.

use std::borrow::Cow;
use std::fmt;
use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::denial::Denial;
use super::responder::{OnRefusal, RefusalResponse, Responder};
use super::{KeyBy, ResponseBody, Subject, check_name, take_ready};
use crate::http::refusal::{retry_after, seconds};
use crate::rate::{Check, Options, option_methods};
use crate::{Client, Count, Error, Quota, Time};

const LIMIT: HeaderName = HeaderName::from_static("ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("ratelimit-reset");

/// Serves at most `limit` requests for each key in any span of `per`, across all processes.
/// Others get a 429 with `Retry-After`.
///
/// Responses carry `RateLimit-Limit`, `RateLimit-Remaining` and `RateLimit-Reset`, in seconds.
/// Behind several of these layers, they describe the one with the least left.
///
/// ```
/// use axum::{Router, routing::get};
/// use cluster_lock::http::{KeyBy, RateLimitLayer};
///
/// let each_address = RateLimitLayer::new("search", KeyBy::client_ip(), 100, "1m");
/// let app: Router = Router::new().route("/search", get("found")).layer(each_address);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitLayer {
    subject: Subject,
    options: Result<Options, Error>,
    on_refusal: Option<OnRefusal>,
}

impl RateLimitLayer {
    /// A quota for each key. Layers with one name, algorithm and `per` share their quotas.
    pub fn new(
        name: impl Into<Cow<'static, str>>,
        key_by: KeyBy,
        limit: impl Count,
        per: impl Time,
    ) -> Self {
        let layer = Self {
            subject: Subject::new(key_by, String::new()),
            options: Options::new(limit, per),
            on_refusal: None,
        };
        layer.set(check_name(name.into()), |options, name| options.name = name)
    }

    /// The client to use in place of the global one.
    pub fn client(mut self, client: &Client) -> Self {
        self.subject.client = Some(client.clone());
        self
    }

    /// Makes the response for each error that the layer would answer itself, refusal or not.
    ///
    /// A gRPC request gets the usual status instead, unless the response has a `grpc-status` header.
    ///
    /// ```
    /// use cluster_lock::http::{KeyBy, RateLimitLayer};
    ///
    /// let layer = RateLimitLayer::new("api", KeyBy::client_ip(), 100, "1m").on_refusal(|error| {
    ///     let status = if error.is_refusal() { 429 } else { 503 };
    ///     http::Response::builder().status(status).body("later".to_owned()).unwrap()
    /// });
    /// ```
    pub fn on_refusal<R: RefusalResponse>(
        mut self,
        respond: impl Fn(Error) -> R + Send + Sync + 'static,
    ) -> Self {
        self.on_refusal = Some(OnRefusal::new(respond));
        self
    }

    option_methods!();

    /// The call that guards `request`.
    fn guard<B>(&self, request: Request<B>) -> Result<(Check, Request<B>), Denial> {
        let options = self.options.as_ref().map_err(Error::clone)?;
        let (client, key, request) = self.subject.of(request)?;
        Ok((Check::new(client.engines().clone(), client.id(), key, options)?, request))
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> RateLimitService<S> {
        let layer = Arc::new(self.clone());
        RateLimitService { inner, layer }
    }
}

/// A service behind a [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimitService<S> {
    inner: S,
    layer: Arc<RateLimitLayer>,
}

impl<S, In, Out> Service<Request<In>> for RateLimitService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    In: Send + 'static,
    Out: Body<Data: From<Bytes> + Send> + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = RateLimitFuture<S::Future, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let boxed = |future| State::Boxed { future }.into();
        let responder = Responder::new(&self.layer.on_refusal, &request);
        let (check, request) = match self.layer.guard(request) {
            Ok(guarded) => guarded,
            Err(denial) => return boxed(Box::pin(ready(Ok(responder.refuse(denial))))),
        };
        let limit = check.full_quota();
        match check.at_once() {
            Some(Ok(quota)) => {
                let future = self.inner.call(request);
                State::Admitted { future, quota }.into()
            }
            Some(Err(error)) => boxed(Box::pin(ready(Ok(refused(responder, error, limit))))),
            None => {
                let mut inner = take_ready(&mut self.inner);
                boxed(Box::pin(async move {
                    match check.complete().await {
                        Ok(quota) => Ok(admitted(inner.call(request).await?, quota)),
                        Err(error) => Ok(refused(responder, error, limit)),
                    }
                }))
            }
        }
    }
}

pin_project! {
    /// The response of a [`RateLimitService`].
    pub struct RateLimitFuture<F, T> {
        #[pin]
        state: State<F, T>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, T> {
        // A request that `memory://` admits needs neither a box nor a clone of the service.
        Admitted { #[pin] future: F, quota: Quota },
        Boxed { future: BoxFuture<'static, T> },
    }
}

impl<F, T> From<State<F, T>> for RateLimitFuture<F, T> {
    fn from(state: State<F, T>) -> Self {
        Self { state }
    }
}

impl<F, B, E> Future for RateLimitFuture<F, Result<Response<ResponseBody<B>>, E>>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
{
    type Output = Result<Response<ResponseBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            StateProjection::Admitted { future, quota } => {
                future.poll(cx).map_ok(|response| admitted(response, *quota))
            }
            StateProjection::Boxed { future } => future.as_mut().poll(cx),
        }
    }
}

impl<F, T> fmt::Debug for RateLimitFuture<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitFuture").finish_non_exhaustive()
    }
}

fn admitted<B: Body>(mut response: Response<B>, quota: Quota) -> Response<ResponseBody<B>> {
    let headers = response.headers_mut();
    let inner = headers.get(REMAINING).and_then(|value| value.to_str().ok()?.parse().ok());
    if quota.counted && inner.is_none_or(|remaining: u32| quota.remaining < remaining) {
        describe(headers, quota.limit, quota.remaining, seconds(quota.reset_after));
    }
    response.map(ResponseBody::inner)
}

fn refused<B: Body<Data: From<Bytes>>>(
    responder: Responder,
    error: Error,
    limit: u32,
) -> Response<ResponseBody<B>> {
    let retry_after = retry_after(&error);
    let mut response = responder.refuse(error);
    if let Some(reset) = retry_after {
        describe(response.headers_mut(), limit, 0, reset);
    }
    response
}

fn describe(headers: &mut HeaderMap, limit: u32, remaining: u32, reset: u64) {
    headers.insert(LIMIT, limit.into());
    headers.insert(REMAINING, remaining.into());
    headers.insert(RESET, reset.into());
}
