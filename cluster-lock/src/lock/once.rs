//! `once_per`: a lock whose key is marked done when its work succeeds.

use std::fmt;
use std::future::{Pending, pending};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::mutex::LONGEST_KEEP;
use super::request::Request;
use crate::backend::Rule;
use crate::hold::mark_innermost_done;
use crate::{Error, Guard, Lock, Run, Time, config};

const OPTION: &str = "once_per";

impl Lock {
    /// Like [`run`](Self::run), but after an `Ok` the key is marked done for `period`, which is from
    /// 1 ms to a year. This is the attribute's `once_per`.
    ///
    /// While the mark lasts, waiters and later calls on the key get [`Error::AlreadyDone`] at once.
    /// After an `Err`, a panic or a crash the next call runs, so a crash between the work and the
    /// mark repeats the work.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
    /// use cluster_lock::Error;
    ///
    /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
    /// let deliver = |outcome| client.lock("hook:7").run_once("24h", async move { outcome });
    /// assert_eq!(deliver(Err("the database is down")).await?, Err("the database is down"));
    /// assert_eq!(deliver(Ok(())).await?, Ok(()));
    /// assert!(matches!(deliver(Ok(())).await, Err(Error::AlreadyDone { .. })));
    /// # Ok(()) }
    /// ```
    ///
    /// With [`shared`](Self::shared) or [`at_least`](Self::at_least), and on ZooKeeper, the call
    /// fails with [`Error::Config`].
    pub fn run_once<F, T, E>(self, period: impl Time, body: F) -> RunOnce<F>
    where
        F: Future<Output = Result<T, E>>,
    {
        let (lock, once) = self.once_per(period);
        RunOnce { run: lock.run(once.watch(body)) }
    }

    /// Like [`acquire`](Self::acquire), for work that is to be done [once](Self::run_once) in
    /// `period`. Only [`Guard::release_done`] marks the key.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
    /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
    /// # async fn send_digest() -> bool { true }
    /// let guard = client.lock("digest").acquire_once("24h").await?;
    /// if send_digest().await {
    ///     guard.release_done().await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire) and [`run_once`](Self::run_once).
    pub async fn acquire_once(self, period: impl Time) -> Result<Guard, Error> {
        let (lock, Once(period)) = self.once_per(period);
        let mut guard = lock.acquire().await?;
        guard.once_per = period;
        Ok(guard)
    }

    fn once_per(mut self, period: impl Time) -> (Self, Once) {
        let mut once = Once::UNGUARDED;
        if let Ok(request) = &self.0 {
            let period = config::span(OPTION, period).and_then(|period| check(request, period));
            config::set(&mut self.0, period, |_, period| once = Once(Some(period)));
        }
        (self, once)
    }
}

fn check(request: &Request, period: Duration) -> Result<Duration, Error> {
    let cause = if !(Duration::from_millis(1)..=LONGEST_KEEP).contains(&period) {
        "it is from 1 ms to a year"
    } else if request.options.rule == Rule::Shared {
        "shared calls run together, so it cannot go with `shared`"
    } else if !request.options.at_least.is_zero() {
        "it frees the key after a failure, so it cannot go with `at_least`"
    } else {
        return request.check_can_keep(OPTION).map(|()| period);
    };
    Err(Error::config(OPTION, cause))
}

impl Guard {
    /// Like [`release`](Self::release), and marks the key done for the period that was given to
    /// [`Lock::acquire_once`].
    ///
    /// # Errors
    ///
    /// Those of [`release`](Self::release). Any other guard is dropped, with [`Error::Config`].
    pub async fn release_done(self) -> Result<(), Error> {
        let no_period = || Error::config(OPTION, "the guard is not from `acquire_once`");
        self.hold.mark_done(self.once_per.ok_or_else(no_period)?);
        self.release().await
    }
}

pin_project! {
    /// Like [`Run`], and marks the key done if the body returns `Ok`. It is from [`Lock::run_once`].
    ///
    /// # Cancel safety
    ///
    /// That of [`Run`]. Once the body has returned `Ok`, the mark is sent though this is dropped.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct RunOnce<F>
    where
        F: Future,
        F::Output: Outcome,
    {
        #[pin]
        run: Run<Marking<F>>,
    }
}

impl<F: Future<Output: Outcome>> Future for RunOnce<F> {
    type Output = Result<F::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().run.poll(cx)
    }
}

impl<F: Future<Output: Outcome>> fmt::Debug for RunOnce<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunOnce").finish_non_exhaustive()
    }
}

/// What a body under `once_per` returns.
#[diagnostic::on_unimplemented(
    message = "`once_per` marks the key done after an `Ok`, so this function must return a `Result`",
    label = "it returns `{Self}`"
)]
pub trait Outcome {
    /// Whether the work is done.
    fn succeeded(&self) -> bool;
}

#[diagnostic::do_not_recommend]
impl<T, E> Outcome for Result<T, E> {
    fn succeeded(&self) -> bool {
        self.is_ok()
    }
}

/// The period of a call. It is used from inside the body, so it serves every way of running one.
///
/// It is not `Copy`, so that an `async` block without `move` takes it along too.
#[derive(Debug)]
pub struct Once(Option<Duration>);

impl Once {
    /// For a body with no hold of its own, which must not mark that of its caller.
    pub const UNGUARDED: Self = Self(None);

    /// The attribute's `lock.run(pending())`.
    pub fn run(lock: Lock, period: impl Time) -> (Run<Pending<()>>, Self) {
        let (lock, once) = lock.once_per(period);
        (lock.run(pending()), once)
    }

    /// Wraps a body, which then marks its keys if it succeeds.
    pub fn watch<F: Future<Output: Outcome>>(self, body: F) -> Marking<F> {
        Marking { body, once: self }
    }

    /// The same for a blocking body.
    pub fn watch_blocking<T: Outcome>(self, body: impl FnOnce() -> T) -> impl FnOnce() -> T {
        move || self.note(body())
    }

    fn note<T: Outcome>(&self, output: T) -> T {
        if let Some(period) = self.0.filter(|_| output.succeeded()) {
            mark_innermost_done(period);
        }
        output
    }
}

pin_project! {
    /// See [`Once::watch`].
    #[derive(Debug)]
    pub struct Marking<F> {
        #[pin]
        body: F,
        once: Once,
    }
}

impl<F: Future<Output: Outcome>> Future for Marking<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.body.poll(cx).map(|output| this.once.note(output))
    }
}
