//! The other contenders, each used as its own documentation shows, with its default settings.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Script};
use rslock::LockManager;
use zookeeper_client::{Acls, CreateMode, LockOptions, LockPrefix};

use super::routine::Routine;
use super::{QUOTA, forever};

/// For those that have no default. It is the same as ours.
const LEASE: Duration = Duration::from_secs(30);

/// It has no timeouts, since a hundred processes on few cores can outlast the default ones.
pub async fn connect(url: &str) -> Result<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = redis::Client::open(url)?;
    Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
}

pub fn rslock(url: &str) -> Result<Routine> {
    let manager = forever(match url.strip_prefix("redis+cluster://") {
        Some(nodes) => LockManager::new_cluster(
            nodes.split(',').map(|node| format!("redis://{node}")).collect(),
        )?,
        None => LockManager::from_clients(vec![redis::Client::open(url)?]),
    });
    Ok(Routine::of(move |call| async move {
        let key = call.key.to_string();
        let guard = manager.acquire(key.as_bytes(), LEASE).await?;
        let entered = call.body().await;
        guard.release().await;
        entered
    }))
}

pub async fn async_redis_lock(url: &str) -> Result<Routine> {
    let locker = forever(async_redis_lock::Locker::from_redis_url(url).await?);
    Ok(Routine::of(move |call| async move {
        let key = call.key.to_string();
        let lock = loop {
            match locker.acquire(&key).await {
                Err(async_redis_lock::Error::Timeout) => {}
                outcome => break outcome?,
            }
        };
        let entered = call.body().await;
        lock.release().await?;
        entered
    }))
}

pub async fn distkit(url: &str) -> Result<Routine> {
    let connection = forever(redis::Client::open(url)?.get_connection_manager().await?);
    Ok(Routine::of(move |call| async move {
        let key = call.key.to_string().try_into()?;
        let options = distkit::lock::LockOptions::new(key, connection.clone());
        let guard = distkit::lock::Mutex::new(options).lock().await?;
        let entered = call.body().await;
        guard.release().await?;
        entered
    }))
}

pub async fn bare_commands(url: &str) -> Result<Routine> {
    let connection = forever(connect(url).await?);
    let release = forever(Script::new(
        "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end",
    ));
    Ok(Routine::of(move |call| async move {
        let (key, token) = (call.key.to_string(), fastrand::u64(..));
        let mut connection = connection.clone();
        let mut set = redis::cmd("SET");
        set.arg(&key).arg(token).arg("NX").arg("PX").arg(LEASE.as_millis() as u64);
        while !set.query_async::<bool>(&mut connection).await? {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let entered = call.body().await;
        release.key(&key).arg(token).invoke_async::<()>(&mut connection).await?;
        entered
    }))
}

pub async fn script_per_call(url: &str, spent: bool) -> Result<Routine> {
    let (limit, millis) = if spent { (1, 3_600_000) } else { (QUOTA, 1000) };
    let connection = forever(connect(url).await?);
    let count = forever(Script::new(&format!(
        "local calls = redis.call('INCR', KEYS[1])
        if calls == 1 then redis.call('PEXPIRE', KEYS[1], {millis}) end
        return calls",
    )));
    Ok(Routine::of(move |call| async move {
        let script = count.key(call.key.to_string());
        let calls: u32 = script.invoke_async(&mut connection.clone()).await?;
        if calls <= limit { call.body().await } else { Ok(None) }
    }))
}

pub fn tokio_mutex() -> Routine {
    let locks = forever(Mutex::<HashMap<String, Arc<tokio::sync::Mutex<()>>>>::default());
    Routine::of(move |call| async move {
        let key = format!("{}{}", call.key.stem, call.key.id);
        let lock = locks.lock().expect("no panic").entry(key).or_default().clone();
        let _guard = lock.lock().await;
        call.body().await
    })
}

/// The recipe releases in the background, when its guard is dropped.
pub async fn zookeeper_recipe(url: &str) -> Result<Routine> {
    let hosts = url.trim_start_matches("zookeeper://");
    let client = forever(zookeeper_client::Client::connect(hosts).await?);
    Ok(Routine::of(move |call| async move {
        let folder = format!("/{}", call.key);
        let parents = CreateMode::Container.with_acls(Acls::anyone_all());
        let options = LockOptions::new(Acls::anyone_all()).with_ancestor_options(parents)?;
        let prefix = LockPrefix::new_curator(&folder, "lock-")?;
        let _guard = client.lock(prefix, b"", options).await?;
        call.body().await
    }))
}
