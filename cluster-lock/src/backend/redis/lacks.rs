//! What a service has turned out to lack. It is learnt from answers, never from a brand.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::telemetry;

/// Something that locks work without, at a price.
#[derive(Clone, Copy)]
pub enum Lack {
    /// It has answered `CROSSSLOT`, so one address hides several shards.
    Batches,
    Wait,
    WakeUps,
}

impl Lack {
    pub const ALL: [Self; 3] = [Self::Batches, Self::Wait, Self::WakeUps];

    /// The price, and how to avoid it.
    pub fn problem(self) -> (&'static str, &'static str) {
        match self {
            Self::Batches => (
                "the address hides several shards, so each lock takes a script call of its own",
                "use a prefix with a hash tag, such as {locks}, to keep all locks on one shard",
            ),
            Self::Wait => (
                "the server has replicas but no WAIT, so a failover can lose a lock",
                "use a plan that has WAIT, or accept this by setting CLUSTER_LOCK_REPLICAS to 0",
            ),
            Self::WakeUps => (
                "wake-ups do not arrive, so waiters poll",
                "grant the user +publish +subscribe +ping and the channels under the prefix; \
                 where channels are sharded, use a prefix with a hash tag, such as {locks}",
            ),
        }
    }
}

#[derive(Default)]
pub struct Lacks([AtomicBool; 3]);

impl Lacks {
    /// Warns the first time.
    pub fn note(&self, lack: Lack, server: impl Display) {
        if !self.0[lack as usize].swap(true, Relaxed) {
            let (summary, fix) = lack.problem();
            telemetry::risky_server(server, summary, fix);
        }
    }

    pub fn has(&self, lack: Lack) -> bool {
        self.0[lack as usize].load(Relaxed)
    }
}
