//! Credentials that rotate: asking the application for them, and keeping its answer.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::runtime::Builder;

use crate::runtime::{Clock, Moment, keeper};

/// How long an answer is used for.
const KEEP: Duration = Duration::from_secs(60);
/// Answers that do not work are thrown away no more often, to spare the service behind them.
const FORGET_EVERY: Duration = Duration::from_secs(1);
/// A dial waits this long, so that it blames the provider before its own deadline blames the server...
const WAIT: Duration = Duration::from_secs(2);
/// ...while the provider goes on, for the next dial, until this long after it was asked.
const GIVE_UP: Duration = Duration::from_secs(30);

/// A user name and a password.
pub type Login = (String, String);
type Answer = Shared<BoxFuture<'static, Result<Login, String>>>;

/// Why a backend's dial failed. Each `problem` follows the server's name.
pub trait DialError {
    fn is_bad_login(&self) -> bool;
    /// A problem that may pass.
    fn outage(problem: String) -> Self;
    /// One that the user has to cure.
    fn misconfigured(problem: &str) -> Self;
}

pub struct Provider {
    /// Blocks until the application has answered.
    ask: Arc<dyn Fn() -> Result<Login, String> + Send + Sync>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    answer: Option<Answer>,
    asked_at: Moment,
    forgot_at: Moment,
}

impl Provider {
    pub fn new<E: Display>(
        provide: impl AsyncFn() -> Result<Login, E> + Send + Sync + 'static,
    ) -> Self {
        // A caller's runtime may be blocked, and the keeper's must never be.
        let ask = move || {
            let runtime = Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(|error| format!("could not be run: {error}"))?;
            let answer = runtime.block_on(async { Clock::Real.within(GIVE_UP, provide()).await });
            runtime.shutdown_background();
            answer.ok_or("did not answer in time")?.map_err(|error| format!("failed: {error}"))
        };
        Self { ask: Arc::new(ask), cache: Mutex::default() }
    }

    /// Connects with the latest answer, and with a new one if that is of no use.
    pub async fn log_in<T, E: DialError, F>(&self, connect: impl Fn(Login) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let blame =
            |what: &str| E::outage(format!("needs a login, and `credentials_provider` {what}"));
        let mut is_retry = false;
        loop {
            let answer = self.answer();
            let error = match Clock::Real.within(WAIT, answer.clone()).await {
                None => return Err(blame("has not answered yet")),
                Some(Err(cause)) => blame(&cause),
                Some(Ok(login)) => match connect(login).await {
                    Err(error) if error.is_bad_login() => E::misconfigured(
                        "rejects the user name or password from `credentials_provider`",
                    ),
                    outcome => return outcome,
                },
            };
            if is_retry || !self.forget(&answer) {
                return Err(error);
            }
            is_retry = true;
        }
    }

    /// Dials share one request, which goes on even if they all give up.
    fn answer(&self) -> Answer {
        let (mut cache, now) = (self.cache.lock(), Clock::Real.now());
        if let Some(answer) = cache.answer.clone().filter(|_| now < cache.asked_at + KEEP) {
            return answer;
        }
        let ask = self.ask.clone();
        let request = keeper().spawn_blocking(move || ask());
        let answer = request.map(|ended| ended.unwrap_or_else(|_| Err("panicked".to_owned())));
        cache.asked_at = now;
        cache.answer.insert(answer.boxed().shared()).clone()
    }

    /// Whether the next answer will be another than `useless`.
    fn forget(&self, useless: &Answer) -> bool {
        let (mut cache, now) = (self.cache.lock(), Clock::Real.now());
        if cache.answer.as_ref().is_some_and(|answer| answer.ptr_eq(useless)) {
            if now < cache.forgot_at + FORGET_EVERY {
                return false;
            }
            (cache.answer, cache.forgot_at) = (None, now);
        }
        true
    }
}
