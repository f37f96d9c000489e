//! A client process: tasks that take locks and permits at random, and log what they see.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cluster_lock::{Client, Error};
use fastrand::Rng;
use futures_util::future::{OptionFuture, join_all};
use serde::{Deserialize, Serialize};
use testbed::{Parent, ms, secs};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use crate::history::{Call, Mode, Outcome, RESTART_PAUSE, now};
use crate::journal::Recorder;
use crate::store::Store;

pub const PREFIX: &str = "faults";

/// Well within the half second that a write has to land once its key is lost.
const SLOWEST_WRITE: Duration = ms(300);

const WORKLOADS: [Workload; 3] = [
    // Always some request under way when a fault strikes.
    Workload {
        tasks: 3,
        bursts: false,
        locks: &["a", "{b}", "c{}", "d"],
        permits: ("quick permits", 2),
        longest_work: ms(3),
        longest_pause: ms(100),
        timeouts: [ms(0), ms(20), ms(100), ms(300)],
    },
    // Calls that share a batch, or are handed the lock inside the process.
    Workload {
        tasks: 2,
        bursts: true,
        locks: &["busy a", "busy b", "busy c", "busy d"],
        permits: ("busy permits", 3),
        longest_work: Duration::ZERO,
        longest_pause: ms(300),
        timeouts: [ms(50), ms(300), ms(300), ms(500)],
    },
    SLOW,
];

/// Holders and waiters that live through a fault, and through the pause that follows a loss.
const SLOW: Workload = Workload {
    tasks: 3,
    bursts: false,
    locks: &["slow a", "slow b", "slow c"],
    permits: ("slow permits", 2),
    longest_work: secs(5),
    longest_pause: ms(100),
    timeouts: [ms(0), ms(500), secs(2), secs(6)],
};

/// A short-lived process asks for the keys that others are most likely to hold. Each of its tasks
/// makes one call.
const SHORT_LIVED: Workload = Workload {
    tasks: 2,
    longest_work: ms(100),
    timeouts: [ms(0), ms(0), ms(500), secs(2)],
    ..SLOW
};

/// Every process stands for election, and a term lasts for up to `longest_work`.
const ELECTION: Workload = Workload { locks: &["leader"], longest_work: secs(3), ..SLOW };

struct Workload {
    tasks: usize,
    /// Whether a task makes many like calls at once.
    bursts: bool,
    locks: &'static [&'static str],
    permits: (&'static str, usize),
    longest_work: Duration,
    longest_pause: Duration,
    timeouts: [Duration; 4],
}

impl Workload {
    fn keys(&self) -> Vec<String> {
        self.locks.iter().chain([&self.permits.0]).map(|&key| key.to_owned()).collect()
    }
}

pub fn keys() -> Vec<String> {
    WORKLOADS.iter().flat_map(Workload::keys).chain([ELECTION.locks[0].into()]).collect()
}

pub fn slow_keys() -> Vec<String> {
    SLOW.keys()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub process: u32,
    pub seed: u64,
    pub url: String,
    pub lease: Duration,
    pub burst: usize,
    pub store: String,
    pub journal: PathBuf,
    /// Makes a call or two and exits, without waiting for an order.
    pub short_lived: bool,
    /// Takes a read lock where a plain one is asked for, and gives every holder the same token.
    pub broken: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    DropFutures,
    DropRuntime,
    /// Drop every call, flush, answer, and stay alive.
    Stop,
}

pub fn main(parent: &Parent) {
    // A panic on any thread, the library's included, must not go unnoticed.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    let setup: Setup = serde_json::from_str(&parent.hear()).expect("a setup");
    let mut rng = Rng::with_seed(setup.seed);
    let client = Client::builder().url(&setup.url).prefix(PREFIX);
    let journal = File::options().append(true).open(&setup.journal);
    let worker = Arc::new(Worker {
        client: client.lease(setup.lease).build().expect("a client"),
        journal: journal.expect("a journal"),
        calls: AtomicU64::new(0),
        setup,
    });

    // A runtime that is being dropped would break the connection under a task that still runs.
    let lasting = new_runtime(&mut rng);
    let store = lasting.block_on(Store::connect(&worker.setup.store));

    if worker.setup.short_lived {
        let calls = (0..SHORT_LIVED.tasks).map(|_| {
            let work = up_to(SHORT_LIVED.longest_work, &mut rng);
            worker.call(worker.choose(&SHORT_LIVED, &mut rng), rng.bool().then_some(&store), work)
        });
        lasting.block_on(join_all(calls));
        return;
    }

    let mut runtime = new_runtime(&mut rng);
    loop {
        let mut tasks = runtime.block_on(worker.start(&store, &mut rng));
        let order = serde_json::from_str(&parent.hear()).expect("an order");
        if let Order::DropRuntime = order {
            runtime = new_runtime(&mut rng);
            continue;
        }
        runtime.block_on(tasks.shutdown());
        if let Order::Stop = order {
            runtime.block_on(worker.client.flush());
            parent.say("stopped");
            parent.hear();
        }
    }
}

fn new_runtime(rng: &mut Rng) -> Runtime {
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(rng.usize(1..=2)).enable_all();
    runtime.build().expect("a runtime")
}

struct Worker {
    setup: Setup,
    client: Client,
    journal: File,
    calls: AtomicU64,
}

impl Worker {
    async fn start(self: &Arc<Self>, store: &Store, rng: &mut Rng) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for workload in &WORKLOADS {
            for _ in 0..workload.tasks {
                tasks.spawn(self.clone().work(workload, store.clone(), rng.fork()));
            }
        }
        tasks.spawn(self.clone().stand(store.clone(), rng.fork()));
        tasks
    }

    /// Each first term is logged as a call. A second, which follows a loss, only ends the election.
    async fn stand(self: Arc<Self>, store: Store, mut rng: Rng) {
        loop {
            let call = Call {
                number: self.calls.fetch_add(1, Ordering::Relaxed),
                mode: Mode::Plain,
                keys: vec![ELECTION.locks[0].into()],
                lease: self.setup.lease,
                timeout: secs(86_400),
                duration: secs(86_400),
                ..self.choose(&SLOW, &mut rng)
            };
            let recorder = Recorder::new(&self.journal, call.clone());
            let work = up_to(ELECTION.longest_work, &mut rng);
            let mut first = Some(self.body(&call, Some(&store), work, &recorder));
            let election =
                self.client.elect(&call.keys[0]).run(|| OptionFuture::from(first.take()));
            recorder
                .note_end(recorder.outside(election).await.map_or_else(outcome, |_| Outcome::Done));
        }
    }

    async fn work(self: Arc<Self>, workload: &Workload, store: Store, mut rng: Rng) {
        let burst = if workload.bursts { self.setup.burst } else { 1 };
        loop {
            let call = self.choose(workload, &mut rng);
            let calls = (0..burst).map(|_| {
                let fenced = rng.usize(..=burst) == 0 || self.setup.broken;
                let work = up_to(workload.longest_work, &mut rng);
                let drop_after = match rng.u8(..20) {
                    0 => up_to(workload.longest_work + ms(5), &mut rng),
                    _ => Duration::MAX,
                };
                timeout(drop_after, self.call(call.clone(), fenced.then_some(&store), work))
            });
            join_all(calls).await;
            sleep(up_to(workload.longest_pause, &mut rng)).await;
        }
    }

    fn choose(&self, workload: &Workload, rng: &mut Rng) -> Call {
        let (permits, max) = workload.permits;
        let (mode, keys) = match rng.u8(..10) {
            0..4 => (Mode::Plain, rng.choose_multiple(workload.locks, 1)),
            4 => (Mode::Plain, rng.choose_multiple(workload.locks, 2)),
            5..7 => (Mode::Shared, rng.choose_multiple(workload.locks, 1)),
            7 => (Mode::Shared, rng.choose_multiple(workload.locks, 2)),
            _ => (Mode::Permit { max }, vec![&permits]),
        };
        // A list keeps its first key idle while it waits, which would look like a stall.
        let timeouts = &workload.timeouts[..if keys.len() > 1 { 3 } else { 4 }];
        let duration = if rng.u8(..10) == 0 { ms(300) } else { secs(60) };
        Call {
            process: self.setup.process,
            number: 0,
            mode,
            keys: keys.into_iter().map(|&key| key.to_owned()).collect(),
            // The library cuts a lease down to the call's `duration`.
            lease: self.setup.lease.min(duration),
            timeout: timeouts[rng.usize(..timeouts.len())],
            duration,
            asked: now(),
            inside: None,
            write_lands: None,
            token: None,
            end: None,
        }
    }

    async fn call(&self, mut call: Call, store: Option<&Store>, work: Duration) {
        (call.number, call.asked) = (self.calls.fetch_add(1, Ordering::Relaxed), now());
        let recorder = Recorder::new(&self.journal, call.clone());
        let body = self.body(&call, store, work, &recorder);
        let run = if let Mode::Permit { max } = call.mode {
            let limit = self.client.concurrency_limit(&call.keys[0], max);
            limit.timeout(call.timeout).duration(call.duration).run(body)
        } else {
            let mut lock = self.client.lock_all(&call.keys);
            if call.mode == Mode::Shared || self.setup.broken {
                lock = lock.shared();
            }
            lock.timeout(call.timeout).duration(call.duration).run(body)
        };
        recorder.note_end(recorder.outside(run).await.map_or_else(outcome, |()| Outcome::Done));
    }

    async fn body(
        &self,
        call: &Call,
        store: Option<&Store>,
        work: Duration,
        recorder: &Recorder<'_>,
    ) {
        // Only plain locks have a cooldown. A lease that is shorter than the restart pause can run
        // out just after a poll, which leaves a write no time to land.
        let writes = call.mode == Mode::Plain && call.lease > RESTART_PAUSE;
        let latency = writes.then(|| up_to(SLOWEST_WRITE, &mut Rng::with_seed(call.number)));
        let body = async {
            let counter = match store {
                Some(store) => self.read_counter(call, store, recorder).await,
                None => None,
            };
            keep_busy(work).await;
            if let (Some(store), Some((token, value))) = (store, counter) {
                store.write(&call.keys[0], token, value + 1).await;
            }
        };
        recorder.inside(latency, body).await;
    }

    /// Fetches a token. A plain lock then reads the counter that it will write back.
    async fn read_counter(
        &self,
        call: &Call,
        store: &Store,
        recorder: &Recorder<'_>,
    ) -> Option<(u64, u64)> {
        let token = match self.setup.broken {
            true => 1,
            false => cluster_lock::fencing_token().await.ok()?,
        };
        recorder.note_token(token);
        match call.mode {
            Mode::Plain => Some((token, store.read(&call.keys[0], token).await?)),
            _ => None,
        }
    }
}

/// Has the body polled every few milliseconds, so that its record shows how long it was inside.
async fn keep_busy(work: Duration) {
    let end = now() + work;
    yield_now().await;
    while now() + ms(1) < end {
        sleep(end.saturating_sub(now()).min(ms(10))).await;
    }
}

fn outcome(error: Error) -> Outcome {
    match error {
        Error::Busy { .. } | Error::AtCapacity { .. } => Outcome::Refused,
        Error::Unavailable { .. } => Outcome::Unavailable,
        Error::Expired { .. } => Outcome::Expired,
        Error::Lost { cause, .. } => Outcome::Lost(cause),
        error => Outcome::Unexpected(error.to_string()),
    }
}

pub fn up_to(longest: Duration, rng: &mut Rng) -> Duration {
    longest.mul_f64(rng.f64())
}
