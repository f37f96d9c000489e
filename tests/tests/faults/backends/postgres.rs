use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use testbed::{PostgresServer, Proxy};

use super::{Backend, list};
use crate::history::FaultKind::{
    self, Crash, EndSessions, Flush, ForceFailover, FreezeServer, IsolateReplica, KillReplica,
    PromoteStandby, PromoteSynchronousStandby, Restart,
};
use crate::history::RESTART_PAUSE;
use crate::links::Links;
use crate::schedule::Strike;
use crate::worker::PREFIX;

/// A primary and its standby. Clients are given both addresses.
pub struct Postgres {
    primary: PostgresServer,
    standby: PostgresServer,
    /// The standby follows through it.
    replication: Proxy,
    is_synchronous: bool,
}

impl Postgres {
    pub fn with_asynchronous_standby() -> Self {
        let primary = PostgresServer::start_with(&["max_connections=300"]);
        let replication = Proxy::start(primary.addr());
        let standby = PostgresServer::start_standby(replication.addr());
        Self { primary, standby, replication, is_synchronous: false }
    }

    pub fn with_synchronous_standby() -> Self {
        let pair = Self::with_asynchronous_standby();
        pair.primary.make_standby_synchronous();
        // For when it is the primary. Later standbys copy the setting.
        pair.standby.set("synchronous_standby_names", "*");
        Self { is_synchronous: true, ..pair }
    }

    /// Promotes the standby. The old primary, if it still runs, does so for `overlap`.
    fn fail_over(&mut self, overlap: Duration) {
        self.replication.refuse();
        self.standby.promote();
        sleep(overlap);
        std::mem::swap(&mut self.primary, &mut self.standby);
        self.replication.repoint(self.primary.addr());
        self.standby.crash();
        self.replication.heal();
        self.standby.follow(self.replication.addr());
    }
}

impl Backend for Postgres {
    fn servers(&self) -> Vec<SocketAddr> {
        vec![self.primary.addr(), self.standby.addr()]
    }

    fn url(&self, addresses: &[SocketAddr]) -> String {
        format!("postgres://postgres@{}/postgres", list(addresses))
    }

    fn faults(&self) -> Vec<FaultKind> {
        // Two primaries that both take writes are a stated limit. One whose synchronous standby has
        // been promoted takes none.
        let own: &[_] = match self.is_synchronous {
            true => &[PromoteSynchronousStandby, IsolateReplica, ForceFailover, KillReplica, Crash],
            false => &[PromoteStandby, Crash, Flush, PromoteStandby, Crash],
        };
        [own, &[FreezeServer, Restart, EndSessions]].concat()
    }

    fn suffer(&mut self, Strike { kind, length, pick, .. }: Strike, _: &[Links]) {
        match kind {
            Crash => {
                self.primary.stall_wal_writer();
                sleep(length / 2);
                self.primary.crash();
                // Briefly, so that the old holders are still inside when it is back.
                sleep(length / 5);
                self.primary.restart();
            }
            Restart => {
                self.primary.stop();
                sleep(length / 5);
                self.primary.restart();
            }
            PromoteStandby | PromoteSynchronousStandby => {
                self.replication.blackhole_all();
                sleep(length / 2);
                self.primary.crash();
                self.fail_over(Duration::ZERO);
            }
            ForceFailover => self.fail_over(RESTART_PAUSE + length),
            IsolateReplica => {
                self.replication.blackhole_all();
                sleep(length);
                self.replication.heal();
            }
            KillReplica => {
                self.standby.crash();
                sleep(length);
                self.standby.restart();
            }
            FreezeServer => {
                self.primary.freeze();
                sleep(length);
                self.primary.resume();
            }
            Flush => {
                let flushes = ["TRUNCATE cluster_lock.tickets", "DROP SCHEMA cluster_lock CASCADE"];
                // In a deadlock the session that looks first gives way, and that must be a client.
                self.primary.sql(&format!("SET deadlock_timeout = '1h'; {}", flushes[pick % 2]));
            }
            EndSessions => {
                let sessions = "pg_stat_activity WHERE application_name = 'cluster-lock'";
                self.primary.sql(&format!("SELECT pg_terminate_backend(pid) FROM {sessions}"));
            }
            other => unreachable!("{other:?} does not strike this backend"),
        }
    }

    fn leftovers(&self) -> Vec<String> {
        self.primary.database("postgres").leftovers(PREFIX)
    }
}
