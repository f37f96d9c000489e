//! The connections to one primary. Each runtime has its own: a hop to another thread would cost a
//! lone caller half its rate.

mod executor;
mod reconnect;
mod round_trip;
mod subscriber;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::task::JoinSet;

use self::executor::Executor;
pub use self::reconnect::Connection;
use self::subscriber::Subscriber;
use super::locator::Locator;
use super::primary::{Context, Primary};
use super::replication::Stake;
use super::script::{Job, lock};
use crate::backend::batcher::Batcher;
use crate::runtime::{PerRuntime, keeper};

pub struct Node {
    pub primary: Arc<Primary>,
    /// For commands other than scripts. It is used on the keeper only.
    pub console: Connection,
    has_admitted: AtomicBool,
    batchers: PerRuntime<Arc<Batcher<Executor>>>,
}

impl Node {
    pub fn new(context: &Arc<Context>, locator: Arc<dyn Locator>) -> Arc<Self> {
        let primary = Arc::new(Primary::new(context.clone(), locator));
        let console = Connection::new(primary.clone());
        Arc::new(Self {
            primary,
            console,
            has_admitted: false.into(),
            batchers: PerRuntime::default(),
        })
    }

    pub fn submit(self: &Arc<Self>, job: Job) {
        // The keeper dials now, since the server may have no room for it when a renewal is due.
        if job.stake == Stake::Admission && !self.has_admitted.load(Relaxed) {
            self.has_admitted.store(true, Relaxed);
            let (this, root) = (self.clone(), self.primary.context.keys.root_with(job.route.tag));
            let mut dial = lock::probe(&root, Stake::Renewal);
            dial.route.tag = job.route.tag;
            keeper().spawn(async move { this.submit(dial) });
        }
        let start = || {
            let subscriber = Arc::new(Subscriber::new(self.primary.clone()));
            let (batcher, work) = Batcher::start(Executor::new(&self.primary, subscriber.clone()));
            (batcher, async {
                let _aborted_with_the_batcher = JoinSet::from_iter([subscriber.run()]);
                work.await;
            })
        };
        self.batchers.current(start).submit(job);
    }
}
