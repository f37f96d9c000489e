//! What tests of locks assert again and again.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::secs;

/// What a busy machine may add to a promised time. Tests make the wrong behaviour much slower still.
pub const SLACK: Duration = secs(2);

/// Asserts that a result is the given variant of `cluster_lock::Error`, and returns the error.
#[macro_export]
macro_rules! assert_error {
    ($result:expr, $variant:ident) => {
        match $result {
            Err(error @ ::cluster_lock::Error::$variant { .. }) => error,
            Err(error) => panic!("expected {}, got {error:?}", stringify!($variant)),
            Ok(_) => panic!("expected {}, got a success", stringify!($variant)),
        }
    };
}

/// Asserts that the time since `start` is at least `earliest`, and at most `latest` plus [`SLACK`].
#[track_caller]
pub fn assert_took(start: Instant, earliest: Duration, latest: Duration) {
    let took = start.elapsed();
    assert!(
        (earliest..=latest + SLACK).contains(&took),
        "took {took:?}, not {earliest:?} to {latest:?}"
    );
}

/// A body that must not run.
pub async fn forbidden() {
    panic!("the body ran without admission");
}

/// Drives `future` for `span`, and asserts that it does not end.
pub async fn stays_pending<F: Future>(span: Duration, future: Pin<&mut F>) {
    assert!(
        tokio::time::timeout(span, future).await.is_err(),
        "the call ended, but should be waiting"
    );
}

/// Counts the bodies that are inside at once. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct Room(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    inside: AtomicUsize,
    peak: AtomicUsize,
    visits: AtomicUsize,
}

impl Room {
    /// Counts as inside while `stay` runs, until it ends or is dropped.
    pub async fn during<F: Future>(&self, stay: F) -> F::Output {
        struct Exit<'a>(&'a Counts);
        impl Drop for Exit<'_> {
            fn drop(&mut self) {
                self.0.inside.fetch_sub(1, SeqCst);
            }
        }
        self.0.peak.fetch_max(self.0.inside.fetch_add(1, SeqCst) + 1, SeqCst);
        self.0.visits.fetch_add(1, SeqCst);
        let _exit = Exit(&self.0);
        stay.await
    }

    /// Counts as inside while `stay` blocks.
    pub fn block_during<T>(&self, stay: impl FnOnce() -> T) -> T {
        futures_util::FutureExt::now_or_never(self.during(async { stay() }))
            .expect("it has no await")
    }

    pub async fn stay(&self, span: Duration) {
        self.during(tokio::time::sleep(span)).await;
    }

    pub fn inside(&self) -> usize {
        self.0.inside.load(SeqCst)
    }

    pub fn peak(&self) -> usize {
        self.0.peak.load(SeqCst)
    }

    pub fn visits(&self) -> usize {
        self.0.visits.load(SeqCst)
    }
}
