//! Doing for real what an application does, on keys that nobody else asks for.

use std::time::{Duration, Instant, SystemTime};

use cluster_lock::{Client, ClientBuilder, Error, Lock, fencing_token};
use futures_util::future::{try_join, try_join_all};
use tokio::time::sleep;

use crate::{print, url};

/// Longer than a body runs without a renewal.
const LONG_BODY: Duration = Duration::from_millis(2400);
/// Long enough for a waiter to take its place and listen.
const QUEUED_AFTER: Duration = Duration::from_millis(100);

type Step = (&'static str, String);

/// What came of each step, up to the first that failed.
pub async fn run(client: &Client) -> (Vec<Step>, Result<(), Error>) {
    let mut steps = Vec::new();
    let outcome = take_steps(client, &mut steps).await;
    (steps, outcome)
}

async fn take_steps(client: &Client, steps: &mut Vec<Step>) -> Result<(), Error> {
    let now = print::timestamp(SystemTime::now());
    // In a cluster these hash tags lead to different slots.
    let keys =
        ['a', 'b'].map(|tag| format!("cluster-lock-check:{{{tag}}}:{now}:{}", std::process::id()));
    // Calls of one client would hand the lock to each other without the backend.
    let trial = Trial { keys, client, rival: ClientBuilder::from_env().build()? };
    let mut note = |step, outcome: Result<String, Error>| {
        steps.push((step, outcome.as_deref().unwrap_or("failed").to_owned()));
        outcome.map(drop)
    };
    note("trial lock", trial.take().await)?;
    note("round trip", trial.time().await)?;
    note("renewal", trial.renew().await)?;
    note("shared lock", trial.share().await)?;
    note("fencing token", trial.fence().await)?;
    note("hand-over", trial.hand_over().await)?;
    if !url::is_zookeeper() {
        note("rate limit", trial.spend().await)?;
    }
    trial.rival.flush().await;
    Ok(())
}

struct Trial<'a> {
    keys: [String; 2],
    client: &'a Client,
    rival: Client,
}

fn lock(client: &Client, key: &str) -> Lock {
    client.lock(key).name("cluster-lock check").timeout(5)
}

impl Trial<'_> {
    /// Runs `step` on both keys at once, so that their requests can share a batch.
    async fn on_both<T>(
        &self,
        step: impl AsyncFn(&str) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        try_join_all(self.keys.iter().map(|key| step(key))).await
    }

    async fn take(&self) -> Result<String, Error> {
        let take = async |client| {
            self.on_both(async |key| lock(client, key).acquire().await?.release().await).await
        };
        try_join(take(self.client), take(&self.rival)).await?;
        Ok("taken and freed".into())
    }

    /// The median time to take a lock.
    async fn time(&self) -> Result<String, Error> {
        let mut times = [Duration::ZERO; 5];
        for time in &mut times {
            let start = Instant::now();
            *time = lock(self.client, &self.keys[0]).run(async { start.elapsed() }).await?;
        }
        times.sort();
        Ok(format!("{:.2?}", times[2]))
    }

    async fn renew(&self) -> Result<String, Error> {
        self.on_both(async |key| lock(self.client, key).lease(2).run(sleep(LONG_BODY)).await)
            .await?;
        Ok("works".into())
    }

    async fn share(&self) -> Result<String, Error> {
        self.on_both(async |key| {
            let first = lock(self.client, key).shared().acquire().await?;
            lock(&self.rival, key).shared().acquire().await?.release().await?;
            first.release().await
        })
        .await?;
        Ok("works".into())
    }

    async fn fence(&self) -> Result<String, Error> {
        self.on_both(async |key| lock(self.client, key).run(fencing_token()).await?).await?;
        Ok("works".into())
    }

    async fn hand_over(&self) -> Result<String, Error> {
        let times = self.on_both(async |key| {
            let guard = lock(self.client, key).acquire().await?;
            let leave = async {
                sleep(QUEUED_AFTER).await;
                let left = Instant::now();
                guard.release().await.map(|()| left)
            };
            let (left, entered) =
                try_join(leave, lock(&self.rival, key).run(async { Instant::now() })).await?;
            Ok(entered.saturating_duration_since(left))
        });
        Ok(format!("{:.2?}", times.await?.into_iter().max().unwrap_or_default()))
    }

    async fn spend(&self) -> Result<String, Error> {
        let limit = |key| self.client.rate_limit(key, 1, 1);
        try_join_all(self.keys.iter().map(|key| limit(key).check())).await?;
        Ok("works".into())
    }
}
