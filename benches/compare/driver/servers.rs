//! The servers of one suite. Each starts when a trial first needs it.

use std::cell::{LazyCell, OnceCell};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use cluster_lock::Client;
use redis::Value;
use testbed::{
    Child, Cluster, Imitation, PgBouncer, PostgresServer, Proxy, RedisServer, Sentinel, Service,
    TlsServer, ZooKeeperServer, runtime, secs,
};
use tokio::task::JoinSet;

use crate::plan::Backend;
use crate::protocol::{Figures, Metric};
use crate::worker::LEASE_TABLE;

/// The proxy's timer rounds this up to its next millisecond.
const LINK_DELAY_EACH_WAY: Duration = Duration::from_micros(500);

/// Logging faster commands would slow Redis.
const SHORTEST_LOGGED_MICROS: u64 = 100;

pub struct Servers {
    /// Also keeps the counters that bodies update.
    pub redis: RedisServer,
    /// The `cluster-lock` program, if a trial runs it.
    pub cli: Option<PathBuf>,
    slow_link: OnceCell<Proxy>,
    tls: LazyCell<TlsServer>,
    /// A primary and its replica.
    replicated: LazyCell<(RedisServer, RedisServer)>,
    sentinel: LazyCell<Sentinel>,
    cluster: LazyCell<Cluster>,
    sharded: LazyCell<Imitation>,
    zookeeper: LazyCell<ZooKeeperServer>,
    postgres: LazyCell<PostgresServer>,
    pgbouncer: OnceCell<PgBouncer>,
}

impl Servers {
    pub fn start(cli: Option<&Path>) -> Self {
        Self {
            redis: RedisServer::start_with(&["--slowlog-max-len", "1000000"]),
            cli: cli.map(Path::to_owned),
            slow_link: OnceCell::new(),
            tls: LazyCell::new(TlsServer::start),
            replicated: LazyCell::new(|| {
                let primary = RedisServer::start();
                let replica = primary.start_replica();
                (primary, replica)
            }),
            // A busy machine must not look like a dead primary.
            sentinel: LazyCell::new(|| Sentinel::start(secs(30))),
            cluster: LazyCell::new(start_cluster),
            sharded: LazyCell::new(|| Imitation::start(Service::ENTERPRISE)),
            zookeeper: LazyCell::new(start_zookeeper),
            postgres: LazyCell::new(start_postgres),
            pgbouncer: OnceCell::new(),
        }
    }

    /// Runs `command` with `backend` as its global client's.
    pub fn spawn(&self, mut command: Command, backend: Backend) -> Child {
        let url = match backend {
            Backend::Memory => "memory://".to_owned(),
            Backend::Redis => self.redis.url(),
            Backend::SlowLink => self.slow_link().url(),
            Backend::Tls => {
                command.env("SSL_CERT_FILE", self.tls.ca_file()).env_remove("SSL_CERT_DIR");
                self.tls.url()
            }
            Backend::Replicated => self.replicated.0.url(),
            Backend::Sentinel => self.sentinel.url(),
            Backend::Cluster => self.cluster.url(),
            Backend::Sharded { tagged } => {
                command.env("CLUSTER_LOCK_PREFIX", if tagged { "{locks}" } else { "locks" });
                self.sharded.url()
            }
            Backend::ZooKeeper => self.zookeeper.url(),
            Backend::Postgres => self.postgres.url(),
            Backend::PgBouncer => {
                self.pgbouncer.get_or_init(|| PgBouncer::start(&self.postgres)).url()
            }
        };
        Child::spawn(command.env("CLUSTER_LOCK_URL", url))
    }

    fn slow_link(&self) -> &Proxy {
        self.slow_link.get_or_init(|| {
            let proxy = Proxy::start(self.redis.addr());
            proxy.delay(LINK_DELAY_EACH_WAY);
            proxy
        })
    }

    /// Deletes every key but the marker, without which each trial would begin with a restart pause.
    pub fn clear(&self) {
        let mut keys: Vec<Vec<u8>> = self.redis.query(&["KEYS", "*"]);
        keys.retain(|key| !key.ends_with(b"\xffmarker"));
        if !keys.is_empty() {
            self.redis.send::<()>(redis::cmd("DEL").arg(keys)).expect("a running server");
        }
    }

    /// Adds the longest script that Redis ran to the figures of `trial`.
    pub fn log_scripts(&self, trial: impl FnOnce() -> Result<Figures>) -> Result<Figures> {
        let threshold = SHORTEST_LOGGED_MICROS.to_string();
        self.redis.run(&["CONFIG", "SET", "slowlog-log-slower-than", &threshold]);
        self.redis.run(&["SLOWLOG", "RESET"]);
        let mut figures = trial()?;

        type Entry = (Value, Value, u64, Vec<Vec<u8>>, Value, Value);
        let log: Vec<Entry> = self.redis.query(&["SLOWLOG", "GET", "-1"]);
        let longest = log
            .iter()
            .filter(|(_, _, _, command, ..)| command[0].starts_with(b"EVAL"))
            .map(|&(_, _, micros, ..)| micros)
            .fold(SHORTEST_LOGGED_MICROS, u64::max);
        figures.insert(Metric::LongestScript, longest as f64 / 1e6);
        Ok(figures)
    }
}

/// Each primary has a restart pause of its own, and a worker's warm-up reaches only one of them.
fn start_cluster() -> Cluster {
    let cluster = Cluster::start();
    let client = Client::builder().url(cluster.url()).build().expect("a valid URL");
    runtime().block_on(lock_many(&client));
    cluster
}

/// Its JVM is slow until it has compiled the paths that a lock takes.
fn start_zookeeper() -> ZooKeeperServer {
    let server = ZooKeeperServer::start();
    let client = Client::builder().url(server.url()).build().expect("a valid URL");
    let start = Instant::now();
    runtime().block_on(async {
        while start.elapsed() < secs(3) {
            lock_many(&client).await;
        }
    });
    server
}

fn start_postgres() -> PostgresServer {
    let server = PostgresServer::start_with(&["fsync=on"]);
    server.sql(LEASE_TABLE);
    server
}

async fn lock_many(client: &Client) {
    let calls: JoinSet<_> = (0..64).map(|key| client.lock(key).run(async {})).collect();
    calls.join_all().await.into_iter().collect::<Result<(), _>>().expect("a working server");
}
