//! How long an election goes without a leader.

use std::future::pending;
use std::time::{Duration, Instant};

use anyhow::Result;
use cluster_lock::Client;
use testbed::{ms, runtime};
use tokio::time::sleep;

use super::Servers;
use crate::protocol::{Figures, Metric};

/// A leader is shut down while two other clients stand. The figure leaves its `cooldown` out.
pub fn run(cooldown: Duration, servers: &Servers) -> Result<Figures> {
    let client = || Client::builder().url(servers.redis.url()).cooldown(cooldown).build();
    let (leader, rivals) = (client()?, [client()?, client()?]);
    runtime().block_on(async {
        let term = tokio::spawn(leader.elect("leader").run(pending::<()>));
        while leader.leader("leader").await?.is_none() {
            sleep(ms(10)).await;
        }
        let stand =
            |rival: Client| tokio::spawn(rival.elect("leader").run(|| async { Instant::now() }));
        let [first, second] = rivals.map(stand);
        // Waiters check in twice a second, so the stop falls anywhere between two check-ins.
        sleep(ms(fastrand::u64(500..1000))).await;
        let stopped = Instant::now();
        leader.shutdown(10).await;
        let elected = first.await??.min(second.await??);
        term.abort();
        Ok(Figures::from([(
            Metric::Succession,
            (elected - stopped).saturating_sub(cooldown).as_secs_f64(),
        )]))
    })
}
