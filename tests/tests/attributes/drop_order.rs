//! Arguments are dropped in a plain function's order, and before the lock is released.

use std::cell::RefCell;
use std::future::pending;

use async_trait::async_trait;
use cluster_lock::{Error, cluster_lock, concurrency_limit};
use futures_util::FutureExt;

use crate::{is_held, use_memory};

thread_local! {
    static DROPS: RefCell<Vec<(&'static str, bool)>> = const { RefCell::new(Vec::new()) };
}

/// Logs its drop, and whether the lock was held at that moment.
struct Noisy(&'static str);

impl Noisy {
    #[cluster_lock("'drops'")]
    async fn native(self, _: Noisy, _b: Noisy) -> Result<(), Error> {
        Ok(())
    }
}

impl Drop for Noisy {
    fn drop(&mut self) {
        let held = is_held("drops").now_or_never().expect("the memory backend answers at once");
        DROPS.with_borrow_mut(|drops| drops.push((self.0, held)));
    }
}

struct Parts {
    id: u8,
    named: Noisy,
    _skipped: Noisy,
}

fn parts() -> Parts {
    Parts { id: 1, named: Noisy("named"), _skipped: Noisy("skipped") }
}

/// Compares the drops of a function without and with some attributes, at a return and at a cancellation.
macro_rules! assert_same_drops {
    ($(#[$attribute:meta])+ fn($($parameters:tt)*) with ($($arguments:tt)*)) => {{
        #[allow(unused, clippy::toplevel_ref_arg)]
        async fn plain(stall: bool, $($parameters)*) -> Result<(), Error> {
            body(stall, &Noisy("temporary")).await
        }

        #[allow(unused, clippy::toplevel_ref_arg)]
        $(#[$attribute])+
        async fn guarded(stall: bool, $($parameters)*) -> Result<(), Error> {
            body(stall, &Noisy("temporary")).await
        }

        for stall in [false, true] {
            let expected = drops_of(plain(stall, $($arguments)*)).await;
            let expected: Vec<_> = expected.into_iter().map(|(name, _)| (name, true)).collect();
            assert_eq!(drops_of(guarded(stall, $($arguments)*)).await, expected, "stall: {stall}");
        }
    }};
}

async fn body(stall: bool, _: &Noisy) -> Result<(), Error> {
    if stall { pending().await } else { Ok(()) }
}

async fn drops_of<T>(call: impl Future<Output = T>) -> Vec<(&'static str, bool)> {
    let locks = use_memory();
    let _ = tokio::time::timeout(testbed::secs(1), call).await;
    locks.flush().await;
    DROPS.take()
}

#[tokio::test(start_paused = true)]
async fn named_unnamed_and_destructured_arguments() {
    assert_same_drops! {
        #[cluster_lock("'drops'")]
        fn(a: Noisy, _: Noisy, _c: Noisy, (d, mut e): (Noisy, Noisy), _: Noisy)
        with (Noisy("a"), Noisy("b"), Noisy("c"), (Noisy("d"), Noisy("e")), Noisy("f"))
    }
}

#[tokio::test(start_paused = true)]
async fn patterns_that_leave_a_rest() {
    assert_same_drops! {
        #[cluster_lock("'drops'")]
        #[concurrency_limit("id + c.0", max = 1)]
        fn(a: Noisy, Parts { id, named, .. }: Parts, (_, c): (Noisy, Noisy), mut d: Noisy, _: Noisy, ref f: Noisy)
        with (Noisy("a"), parts(), (Noisy("b"), Noisy("c")), Noisy("d"), Noisy("e"), Noisy("f"))
    }
}

#[tokio::test(start_paused = true)]
async fn arguments_that_a_fallback_does_not_use() {
    assert_same_drops! {
        #[concurrency_limit(max = 1, fallback = |_| Err(refused(id)))]
        #[cluster_lock("'drops'", fallback = |_| Err(refused(id)))]
        fn(a: Noisy, id: u8, _b: Noisy)
        with (Noisy("a"), 1, Noisy("b"))
    }

    fn refused(id: u8) -> Error {
        panic!("{id} was refused")
    }
}

#[tokio::test(start_paused = true)]
async fn receivers_and_async_trait_arguments() {
    #[async_trait]
    trait Consume: Sized {
        async fn boxed(self, a: Noisy, b: Noisy) -> Result<(), Error>;
    }

    #[async_trait]
    impl Consume for Noisy {
        #[cluster_lock("'drops'")]
        async fn boxed(self, _: Noisy, _b: Noisy) -> Result<(), Error> {
            Ok(())
        }
    }

    let expected = [("b", true), ("a", true), ("self", true)];
    assert_eq!(drops_of(Noisy("self").native(Noisy("a"), Noisy("b"))).await, expected);
    assert_eq!(drops_of(Noisy("self").boxed(Noisy("a"), Noisy("b"))).await, expected);
}
