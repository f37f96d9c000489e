//! One run: clients work while rounds of faults strike, and their history is gathered.

use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;
use testbed::{RedisServer, ms, secs};

use crate::backends::Backend;
use crate::checker::{self, RECOVERY};
use crate::client::{self, Client};
use crate::history::{Fault, History, Round, Span, Time, now};
use crate::schedule::{self, LEASES, Plan, Strike};
use crate::store;
use crate::worker::{self, Setup};

/// How long the backend has to empty, once no lease is left to run out.
const DRAIN: Duration = secs(4);
const LOOK_EVERY: Duration = ms(100);

pub struct Settings {
    pub seed: u64,
    pub faults: usize,
    pub broken: bool,
}

pub fn run(backend: &mut dyn Backend, settings: &Settings) -> History {
    let (store, journals) = (RedisServer::start(), TempDir::new().expect("a folder"));
    let mut rng = Rng::with_seed(settings.seed);
    let start = |(process, lease)| {
        let setup = Setup {
            process,
            lease,
            seed: rng.u64(..),
            burst: backend.burst(),
            store: store.url(),
            broken: settings.broken,
            url: String::new(),
            journal: Default::default(),
        };
        Client::start(setup, backend, journals.path())
    };
    let mut run = Run {
        clients: (0..).zip(LEASES).map(start).collect(),
        history: History { keys: worker::keys(), ..History::default() },
        cleared: now(),
    };

    // A round with no faults comes first, so that the others find everyone at work.
    let mut plans = schedule::plans(settings.seed, backend.faults(), settings.faults).into_iter();
    let mut faults = Vec::new();
    while run.recovers_from(faults)
        && let Some(plan) = plans.next()
    {
        faults = run.strike(backend, &plan);
    }

    // An orphan in a group is cleared by the next call, so every key is used once more after it.
    sleep(run.cleared.saturating_sub(now()));
    run.recovers_from(Vec::new());

    run.clients.iter_mut().for_each(Client::stop);
    run.watch_until(now() + DRAIN, |history| {
        history.leftovers = backend.leftovers();
        history.leftovers.is_empty()
    });
    run.history.counters = store::counters(&store);
    run.history
}

struct Run {
    clients: Vec<Client>,
    history: History,
    /// When the last lease that a fault may have orphaned runs out.
    cleared: Time,
}

impl Run {
    /// Returns once every fault has healed.
    fn strike(&mut self, backend: &mut dyn Backend, plan: &Plan) -> Vec<Fault> {
        // A new process is told the name of the thread that starts it.
        let test = thread::current().name().expect("a test").to_owned();
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (client, strike) in self.clients.iter_mut().zip(plan.clients) {
                let Some(strike) = strike else { continue };
                let process = Some(client.setup.process);
                let suffer = move || timed(strike, process, || client.suffer(strike));
                let thread = thread::Builder::new().name(test.clone());
                threads.push(thread.spawn_scoped(scope, suffer).expect("a thread"));
            }
            let fault = timed(plan.backend, None, || backend.suffer(plan.backend));
            let others = threads.into_iter().map(|thread| thread.join().unwrap());
            others.chain([fault]).collect()
        })
    }

    /// Ends a round, and keeps the calm until work has resumed or should have.
    fn recovers_from(&mut self, faults: Vec<Fault>) -> bool {
        let healed = now();
        let orphaned = faults.iter().filter(|fault| fault.kind.may_orphan_leases());
        let leases = orphaned.map(|fault| LEASES[fault.process.map_or(0, client::place)]);
        self.cleared = self.cleared.max(healed + leases.max().unwrap_or_default());
        self.history.rounds.push(Round {
            faults,
            healed,
            cleared: self.cleared,
            processes: self.clients.iter().map(|it| it.setup.process).collect(),
        });

        let earlier = self.history.calls.len();
        self.watch_until(self.cleared + RECOVERY, |history| {
            let round = history.rounds.last().expect("a round");
            checker::stalled(round, &history.keys, &history.calls[earlier..]).is_empty()
        })
    }

    fn watch_until(&mut self, deadline: Time, mut done: impl FnMut(&mut History) -> bool) -> bool {
        loop {
            let late = now() > deadline;
            for client in &mut self.clients {
                client.read_into(&mut self.history.calls);
            }
            if done(&mut self.history) {
                return true;
            } else if late {
                return false;
            }
            sleep(LOOK_EVERY);
        }
    }
}

fn timed(strike: Strike, process: Option<u32>, suffer: impl FnOnce()) -> Fault {
    sleep(strike.after);
    let from = now();
    suffer();
    Fault { kind: strike.kind, process, span: Span { from, to: now() } }
}
