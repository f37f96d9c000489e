//! Runs every case that applies to a backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cluster_lock::Client;
use futures_util::future::try_join_all;
use testbed::{Cases, Child, Rule, runtime};
use tokio::sync::Semaphore;

use crate::backends::{Backend, Pause};
use crate::cases;
use crate::site::Site;

/// A concurrency limit of one must behave as a plain lock does.
pub const EXCLUSIVE: &[Rule] = &[Rule::Plain, Rule::Permit(1)];

/// For cases that choose their own rules.
pub const ONCE: &[Rule] = &[Rule::Plain];

pub fn run<B: Backend + 'static>(start: impl FnOnce() -> B) {
    if Child::has_run_apart() {
        return;
    }
    let backend: Arc<dyn Backend> = Arc::new(start());
    let wave = |at_once| Wave {
        backend: backend.clone(),
        cases: Cases::default(),
        turns: Arc::new(Semaphore::new(at_once)),
        clients: Vec::new(),
    };
    let (calm, crowds) = (wave(Semaphore::MAX_PERMITS), wave(backend.crowds_at_once()));
    let mut suite = Suite { calm, crowds, backend: backend.clone() };
    cases::TOPICS.iter().for_each(|add_all| add_all(&mut suite));
    // The first restart pauses are waited out together, before any case is timed.
    let pauses = match backend.restart_pause() {
        Pause::Off => 0,
        Pause::Once => 1,
        Pause::ForEachPrefix => usize::MAX,
    };
    let clients = suite.calm.clients.drain(..).chain(suite.crowds.clients.drain(..));
    let calls = clients.take(pauses).map(|client| client.lock("key").run(async {}));
    runtime().block_on(try_join_all(calls)).unwrap();
    suite.calm.cases.run();
    suite.crowds.cases.run();
}

pub struct Suite {
    pub backend: Arc<dyn Backend>,
    /// Cases that mostly wait. They may be timed, or have short leases.
    pub calm: Wave,
    /// Cases that keep the server and the keeper busy, and would make the calm ones late.
    pub crowds: Wave,
}

pub struct Wave {
    backend: Arc<dyn Backend>,
    cases: Cases<'static>,
    turns: Arc<Semaphore>,
    /// One for the prefix of each case.
    clients: Vec<Client>,
}

impl Wave {
    /// Adds `case` once for each rule. It also fails if it leaves anything in the backend.
    pub fn add(
        &mut self,
        name: &str,
        rules: &[Rule],
        case: impl AsyncFn(&Site) + Copy + Send + 'static,
    ) {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        for &rule in rules {
            let prefix = format!("case{}", NEXT.fetch_add(1, Ordering::Relaxed));
            self.clients.push(self.backend.builder().prefix(&prefix).build().unwrap());
            let site = Site::new(self.backend.clone(), prefix, rule);
            let turns = self.turns.clone();
            self.cases.add(format!("{name} ({rule:?})"), async move || {
                let turn = turns.acquire().await;
                case(&site).await;
                drop(turn);
                site.assert_clean().await;
            });
        }
    }
}

/// `add!(wave, rules: case, case, …)`
macro_rules! add {
    ($wave:expr, $rules:ident: $($case:ident),+ $(,)?) => {
        $($wave.add(concat!(module_path!(), "::", stringify!($case)), $rules, $case);)+
    };
}
pub(crate) use add;
