//! Many cases in one test. Most of a case is waiting, and `cargo test` runs only a test per core.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, process, thread};

use tokio::runtime::{Builder, Runtime};

use crate::{secs, within};

const AT_ONCE: usize = 16;

/// The cases of this process that `CASE` has picked, and those that it has left out.
static PICKED: AtomicUsize = AtomicUsize::new(0);
static LEFT_OUT: AtomicUsize = AtomicUsize::new(0);

// No one test can tell that `CASE` is mistyped, since it may name a case of another.
dtor::declarative::dtor! {
    #[dtor(unsafe)]
    fn fail_if_no_case_was_picked() {
        if let (0, cases @ 1..) = (PICKED.load(Relaxed), LEFT_OUT.load(Relaxed)) {
            eprintln!("error: CASE matches none of the {cases} cases, so none has run");
            process::abort();
        }
    }
}

/// Runs async functions without arguments as [`Cases`].
#[macro_export]
macro_rules! concurrently {
    ($($case:path),+ $(,)?) => {{
        let mut cases = $crate::Cases::default();
        $(cases.add(stringify!($case), $case);)+
        cases.run();
    }};
}

/// Cases that run side by side, each on a thread and a single-threaded runtime of its own.
///
/// `CASE=text cargo test` runs only those with `text` in their name, and fails if there are none.
#[derive(Default)]
pub struct Cases<'a> {
    cases: Vec<(String, Case<'a>)>,
}

type Case<'a> = Box<dyn FnOnce() + Send + 'a>;

impl<'a> Cases<'a> {
    pub fn add(&mut self, name: impl Into<String>, case: impl AsyncFnOnce() + Send + 'a) {
        let name = name.into();
        if name.contains(&env::var("CASE").unwrap_or_default()) {
            let run = move || runtime().block_on(within(secs(120), "the case ends", case()));
            self.cases.push((name, Box::new(run)));
            PICKED.fetch_add(1, Relaxed);
        } else {
            LEFT_OUT.fetch_add(1, Relaxed);
        }
    }

    /// Runs every case, then panics with the names of those that failed.
    #[track_caller]
    pub fn run(self) {
        let queue = Mutex::new(self.cases.into_iter());
        let next = || queue.lock().unwrap().next();
        let failed = Mutex::new(Vec::new());
        thread::scope(|scope| {
            for _ in 0..AT_ONCE {
                scope.spawn(|| {
                    while let Some((name, case)) = next() {
                        let thread = thread::Builder::new().name(name.clone());
                        if thread.spawn_scoped(scope, case).expect("a thread").join().is_err() {
                            failed.lock().unwrap().push(name);
                        }
                    }
                });
            }
        });
        let failed = failed.into_inner().unwrap();
        assert!(failed.is_empty(), "failed cases: {failed:#?}");
    }
}

/// A new single-threaded runtime.
pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a runtime")
}

/// Starts `work` on another thread and a new runtime, which is dropped when it ends.
pub fn elsewhere<F>(work: F) -> impl Future<Output = F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let thread = tokio::task::spawn_blocking(move || runtime().block_on(work));
    async { thread.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) }
}
