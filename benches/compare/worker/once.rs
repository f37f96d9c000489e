//! One process's share of a crowd under `once_per`.

use std::future::pending;
use std::io;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use cluster_lock::{Client, Error, cluster_lock};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::say;
use crate::plan::Crowd;

const CALLS: usize = 50;
const WORK: Duration = Duration::from_millis(500);

/// A process that is killed has none.
#[derive(Default, Serialize, Deserialize)]
pub struct Answers {
    pub successes: Vec<SystemTime>,
    pub last: Option<SystemTime>,
}

/// When the work succeeded, if it was this call that did it.
type Success = Option<SystemTime>;

pub async fn work(crowd: Crowd, id: u32, store: &str) -> Result<()> {
    let store = redis::Client::open(store)?.get_multiplexed_async_connection().await?;
    Client::global()?.lock("warm-up").run(async {}).await?;
    say(Ok(()));
    spawn_blocking(|| io::stdin().read_line(&mut String::new())).await??;

    let mut calls = JoinSet::new();
    for store in vec![store; CALLS] {
        match crowd {
            Crowd::Deliveries => calls.spawn(deliver(id, store)),
            Crowd::Stampede => calls.spawn(page(id, store)),
        };
    }
    let mut successes = Vec::new();
    for outcome in calls.join_all().await {
        match outcome {
            Err(error) if error.is::<io::Error>() => {}
            outcome => successes.extend(outcome?),
        }
    }
    say(Ok(Answers { successes, last: Some(SystemTime::now()) }));
    Ok(())
}

fn already_done(error: Error) -> Result<Success> {
    ensure!(matches!(error, Error::AlreadyDone { .. }), error);
    Ok(None)
}

#[cluster_lock("hook:{id}", once_per = 60, lease = 1, fallback = already_done)]
async fn deliver(id: u32, mut store: MultiplexedConnection) -> Result<Success> {
    match store.incr(id, 1).await? {
        1 => bail!(io::Error::other("the first attempt fails")),
        2 => {
            say(Ok(Answers::default()));
            kill_process(getpid(), Signal::KILL)?;
            pending().await
        }
        _ => {
            // The other processes are back in the queue by then, and not about to check in.
            sleep(WORK / 5).await;
            Ok(Some(SystemTime::now()))
        }
    }
}

#[cluster_lock("page:{id}", once_per = 1, fallback = async |_| cached(id, store.clone()).await)]
async fn page(id: u32, store: MultiplexedConnection) -> Result<Success> {
    sleep(WORK).await;
    let () = store.clone().set(id, "page").await?;
    Ok(Some(SystemTime::now()))
}

async fn cached(id: u32, mut store: MultiplexedConnection) -> Result<Success> {
    let _page: String = store.get(id).await?;
    Ok(None)
}
