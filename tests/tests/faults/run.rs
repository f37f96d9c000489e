//! One run: clients work while rounds of faults strike, and their history is gathered.

use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;
use testbed::{RedisServer, ms, secs};

use crate::backends::Backend;
use crate::checker::{self, RECOVERY};
use crate::client::{self, Client};
use crate::history::{Fault, FaultKind, History, RESTART_PAUSE, Round, Span, Time, now};
use crate::links::Links;
use crate::schedule::{self, LEASES, Plan, Strike};
use crate::short_lived::{self, ShortLived};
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
    let leases = [&LEASES[..], &short_lived::LEASES].concat();
    let links: Vec<_> = leases.iter().map(|_| Links::start(backend)).collect();
    let mut setups = (0..).zip(leases).zip(&links).map(|((process, lease), links)| Setup {
        process,
        lease,
        seed: rng.u64(..),
        url: backend.url(&links.addresses()),
        burst: backend.burst(),
        store: store.url(),
        journal: journals.path().join("journal"),
        short_lived: process as usize >= LEASES.len(),
        broken: settings.broken,
    });
    let mut run = Run {
        clients: setups.by_ref().take(LEASES.len()).map(Client::start).collect(),
        short_lived: ShortLived::new(setups.collect()),
        links,
        history: History {
            keys: worker::keys(),
            shortest_resilient_lease: backend.shortest_resilient_lease(),
            ..History::default()
        },
        cleared: now(),
    };

    // A round with no faults comes first, so that the others find everyone at work.
    let mut plans = schedule::plans(settings.seed, &backend.faults(), settings.faults).into_iter();
    let mut faults = Vec::new();
    while run.recovers_from(faults)
        && let Some(plan) = plans.next()
    {
        faults = run.strike(backend, &plan);
    }

    run.history.short_lived = run.short_lived.finish(&mut run.history.calls);
    run.cleared = run.cleared.max(now() + short_lived::LEASE);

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
    short_lived: ShortLived,
    /// Those of each client, and then those that the short-lived processes take turns to use.
    links: Vec<Links>,
    history: History,
    /// When the last lease that a fault may have orphaned runs out.
    cleared: Time,
}

impl Run {
    /// Returns once every fault has healed.
    fn strike(&mut self, backend: &mut dyn Backend, plan: &Plan) -> Vec<Fault> {
        if plan.backend.kind == FaultKind::MoveSlots {
            self.outwait_restart_pause();
        }
        // A new process is told the name of the thread that starts it.
        let test = thread::current().name().expect("a test").to_owned();
        let thread = || thread::Builder::new().name(test.clone());
        thread::scope(|scope| {
            let (backend_healed, news) = mpsc::channel();
            let come_and_go = || self.short_lived.come_and_go(news);
            thread().spawn_scoped(scope, come_and_go).expect("a thread");

            let mut threads = Vec::new();
            for ((client, links), strike) in
                self.clients.iter_mut().zip(&self.links).zip(plan.clients)
            {
                let Some(strike) = strike else { continue };
                let process = Some(client.setup.process);
                let suffer = move || timed(strike, process, || client.suffer(strike, links));
                threads.push(thread().spawn_scoped(scope, suffer).expect("a thread"));
            }
            let fault = timed(plan.backend, None, || backend.suffer(plan.backend, &self.links));
            backend_healed.send(()).expect("a thread that starts processes");
            let others = threads.into_iter().map(|thread| thread.join().unwrap());
            others.chain([fault]).collect()
        })
    }

    /// A slot that is moved soon after its shard has lost keys escapes that shard's pause. This is a
    /// stated limit, so the test does not do it.
    fn outwait_restart_pause(&self) {
        if let Some(loss) = self.history.faults().filter(|it| it.kind.may_lose_keys()).last() {
            sleep((loss.span.to + RESTART_PAUSE).saturating_sub(now()));
        }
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
            self.short_lived.read_into(&mut self.history.calls);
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
