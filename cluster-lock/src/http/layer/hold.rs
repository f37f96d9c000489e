//! The layers that hold something while a request is served.

use std::borrow::Cow;
use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use smallvec::smallvec;
use tower_layer::Layer;
use tower_service::Service;

use super::body::{BoxError, ResponseBody};
use super::denial::Denial;
use super::responder::{OnRefusal, RefusalResponse, Responder};
use super::{KeyBy, Subject, check_name, exchange, take_ready};
use crate::backend::{Name, Rule};
use crate::lock::{self, Options, option_methods};
use crate::{Client, Count, Error, OnDrop, OnUnavailable, config};

/// Serves one request at a time for each key, across all processes. Others get a 423, at
/// once unless it is given a `timeout`.
///
/// The lock's key is `NAME:KEY`, or `NAME` with [`KeyBy::nothing`]. It is held until the response
/// body ends or the client goes away. The handler runs inside the lock, so it can ask for a
/// [`fencing_token`](crate::fencing_token) or take the same lock again. The handler and the
/// response body together are the body that `duration` limits.
///
/// ```
/// use axum::{Router, routing::post};
/// use cluster_lock::http::{KeyBy, LockLayer};
///
/// let each_user = LockLayer::new("checkout", KeyBy::header("x-user")).timeout("2s");
/// let app: Router = Router::new().route("/checkout", post("paid")).route_layer(each_user);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LockLayer(Settings);

/// Serves at most `max` requests at a time for each key, across all processes. Others get a 429,
/// at once unless it is given a `timeout`.
///
/// A permit is held until the response body ends or the client goes away. The handler and the
/// response body together are the body that `duration` limits.
///
/// ```
/// use axum::{Router, routing::get};
/// use cluster_lock::http::{ConcurrencyLimitLayer, KeyBy};
///
/// let ten_at_once = ConcurrencyLimitLayer::new("reports", KeyBy::nothing(), 10);
/// let app: Router = Router::new().route("/report", get("done")).route_layer(ten_at_once);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ConcurrencyLimitLayer(Settings);

#[derive(Clone, Debug)]
struct Settings {
    subject: Subject,
    options: Result<Options, Error>,
    on_drop: OnDrop,
    on_refusal: Option<OnRefusal>,
}

impl Settings {
    fn new(name: Name, subject: Subject, rule: Result<Rule, Error>) -> Self {
        let options = rule.map(Options::new).and_then(|options| {
            Ok(Options { name: check_name(name)?, timeout: Some(Duration::ZERO), ..options })
        });
        Self { subject, options, on_drop: OnDrop::default(), on_refusal: None }
    }

    /// The call that guards `request`.
    fn guard<B>(&self, request: Request<B>) -> Result<(lock::Request, Request<B>), Denial> {
        let options = self.options.clone()?;
        let (client, key, request) = self.subject.of(request)?;
        Ok((lock::Request::new(client, smallvec![key], options), request))
    }
}

impl LockLayer {
    /// A lock for each key. Layers with one name share their locks.
    pub fn new(name: impl Into<Cow<'static, str>>, key_by: KeyBy) -> Self {
        let name = name.into();
        let subject = Subject::new(key_by, format!("{name}:"));
        Self(Settings::new(name, subject, Ok(Rule::Plain)))
    }

    /// Makes it a read lock: its requests run together, and exclude those of a plain layer
    /// with the same name.
    pub fn shared(self) -> Self {
        self.set(Ok(Rule::Shared), |options, rule| options.rule = rule)
    }
}

impl ConcurrencyLimitLayer {
    /// A limit of `max` for each key. Layers with one name share their permits.
    pub fn new(name: impl Into<Cow<'static, str>>, key_by: KeyBy, max: impl Count) -> Self {
        let rule = config::count("max", max).map(|max| Rule::Permit { max });
        Self(Settings::new(name.into(), Subject::new(key_by, String::new()), rule))
    }

    /// Whether to answer 503 or to serve requests while the backend is down.
    pub fn on_unavailable(self, policy: OnUnavailable) -> Self {
        self.set(Ok(policy), |options, policy| options.on_unavailable = policy)
    }
}

macro_rules! hold_layer {
    ($layer:ty) => {
        impl $layer {
            /// The client to use in place of the global one.
            pub fn client(mut self, client: &Client) -> Self {
                self.0.subject.client = Some(client.clone());
                self
            }

            option_methods!();

            /// Whether a handler that has started runs to its end when its client hangs up.
            /// The response body is dropped in either case.
            pub fn on_drop(mut self, on_drop: OnDrop) -> Self {
                self.0.on_drop = on_drop;
                self
            }

            /// Makes the response for each error, as in
            /// [`RateLimitLayer::on_refusal`](super::RateLimitLayer::on_refusal).
            pub fn on_refusal<R: RefusalResponse>(
                mut self,
                respond: impl Fn(Error) -> R + Send + Sync + 'static,
            ) -> Self {
                self.0.on_refusal = Some(OnRefusal::new(respond));
                self
            }

            /// Keeps the first error for when a request comes.
            fn set<T>(
                mut self,
                value: Result<T, Error>,
                apply: impl FnOnce(&mut Options, T),
            ) -> Self {
                config::set(&mut self.0.options, value, apply);
                self
            }
        }

        impl<S> Layer<S> for $layer {
            type Service = HoldService<S>;

            fn layer(&self, inner: S) -> HoldService<S> {
                let settings = Arc::new(self.0.clone());
                HoldService { inner, settings }
            }
        }
    };
}
hold_layer!(LockLayer);
hold_layer!(ConcurrencyLimitLayer);

/// A service behind a [`LockLayer`] or a [`ConcurrencyLimitLayer`].
#[derive(Clone, Debug)]
pub struct HoldService<S> {
    inner: S,
    settings: Arc<Settings>,
}

impl<S, In, Out> Service<Request<In>> for HoldService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    In: Send + 'static,
    Out: Body<Data: From<Bytes> + Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let responder = Responder::new(&self.settings.on_refusal, &request);
        match self.settings.guard(request) {
            Ok((guard, request)) => {
                let mut inner = take_ready(&mut self.inner);
                let handler = async move { inner.call(request).await };
                Box::pin(exchange::respond(guard, self.settings.on_drop, responder, handler))
            }
            Err(denial) => Box::pin(ready(Ok(responder.refuse(denial)))),
        }
    }
}
