//! Distributed locks, concurrency limits and rate limits for async Rust, each as one attribute.
//!
//! ```
//! use cluster_lock::cluster_lock;
//!
//! #[cluster_lock("'shop:' + shop_id", timeout = 120, duration = 300)]
//! async fn restock(shop_id: u64) -> Result<u32, cluster_lock::Error> {
//!     // One caller per shop, across every process.
//!     Ok(100)
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
//! # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
//! assert_eq!(restock(7).await?, 100);
//! # Ok(()) }
//! ```
//!
//! The call waits up to 120 s for the key `shop:7`, runs the body for at most 300 s under a lease
//! that is renewed meanwhile, and frees the key however the call ends: by return, `?`, a panic or
//! a dropped future. If the lease is lost, the body is stopped and the call returns an [`Error`].
//!
//! The [recipes](guide::recipes) show common tasks, such as a payment, a webhook and a cron job.
//! The [guarantees](guide::guarantees) say what holds when processes and servers fail.
//!
//! | attribute | admits | without the attribute |
//! | --- | --- | --- |
//! | [`#[cluster_lock]`](macro@cluster_lock) | one call per key at a time | [`Client::lock`], [`Client::lock_all`] |
//! | [`#[concurrency_limit]`](macro@concurrency_limit) | `max` calls per key at a time | [`Client::concurrency_limit`] |
//! | [`#[rate_limit]`](macro@rate_limit) | `limit` calls per key in any span of `per` | [`Client::rate_limit`] |
//!
//! A refused call returns an [`Error`], or any error type that converts from it, and its body does
//! not run.
//!
//! # Stacking
//!
//! Attributes apply from the top, and a rate limit counts a call at the moment that it passes.
//!
//! ```
//! use cluster_lock::{Error, cluster_lock, concurrency_limit, rate_limit};
//!
//! // To keep a vendor's quota, put the rate limit last. Nothing waits after it has counted.
//! #[concurrency_limit(max = 4, timeout = "30s")]
//! #[rate_limit(limit = 10, per = "1s", timeout = "30s")]
//! async fn geocode(address: &str) -> Result<(), Error> {
//!     Ok(())
//! }
//!
//! // To shield a lock from a flood, put it first. Refused calls never join the lock's queue, but
//! // those that pass can leave that queue in a burst.
//! #[rate_limit("user", limit = 1, per = "1h")]
//! #[cluster_lock("export:{user}")]
//! async fn export(user: &str) -> Result<(), Error> {
//!     Ok(())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
//! # geocode("1 High Street").await?;
//! export("ann").await?;
//! assert!(matches!(export("ann").await, Err(Error::RateLimited { .. })));
//! # Ok(()) }
//! ```
//!
//! # Configuration
//!
//! There is no set-up call. The first guarded call builds a [`Client`] from the
//! [environment](ClientBuilder::from_env). `CLUSTER_LOCK_URL` names the
//! [backend](guide::recipes#choosing-a-backend): Redis, PostgreSQL, ZooKeeper or memory. Without
//! it, the client uses `REDIS_URL`, or else `redis://127.0.0.1:6379`. `CLUSTER_LOCK_PREFIX` keeps
//! applications on one server apart, and the [manual](guide)'s `client.md` lists the other variables.
//!
//! To configure it in code, pass a client from [`Client::builder`] to [`init`], or name one in an
//! attribute with `client = self.locks`.
//!
//! Tests need no server: with `CLUSTER_LOCK_URL=memory://?isolate=runtime`, each `#[tokio::test]`
//! has locks and limits of its own, on tokio's clock.
//!
//! # When a call is cut short
//!
//! A body that is dropped may have a write on its way, so its key stays taken for a
//! [`cooldown`](Lock::cooldown) of 1 s. With `on_drop = "finish"` it [runs to its end](RunToEnd)
//! instead. Work that blocks a thread takes the `blocking` option or [`Lock::run_blocking`].
//!
//! [`shutdown`] gives bodies time to finish. A process that exits without it still frees its keys
//! within their cooldown and a second.
//!
//! # What a lease cannot do
//!
//! It cannot stop a process that is paused in the middle of a write, or recall a request that was
//! already sent. Where that matters, have the store check a [`fencing_token`]. A body is stopped at
//! any await, so begin and commit a transaction inside the lock.
//!
//! # Cargo features
//!
//! Redis and `memory://` need none.
//!
//! | feature | adds |
//! | --- | --- |
//! | `deadpool` (default) | clients built from a deadpool-redis pool or its settings |
//! | `tls` | TLS for Redis (`rediss://`) and PostgreSQL, with rustls |
//! | `native-tls` | the same, with the platform's library. It is used if `tls` is on too |
//! | `tls-insecure` | `#insecure` at the end of a URL, which accepts any certificate |
//! | `sentinel`, `cluster` | Redis Sentinel and Redis Cluster |
//! | `postgres` | PostgreSQL. It turns `tls` on |
//! | `zookeeper` | ZooKeeper |
//! | `tower` | layers that guard HTTP routes |
//! | `axum`, `actix` | the `ClientIp` extractor, and [`Error`] as a response |
//! | `tonic` | the layers and the client's address on tonic servers, and [`Error`] as a `Status` |
//! | `metrics` | wait times, hold times and outcomes, through the `metrics` crate |

#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod admin;
mod backend;
mod client;
mod config;
mod error;
mod expansion;
mod hold;
mod holder;
mod key;
mod lock;
mod rate;
mod run;
mod runtime;
mod telemetry;

#[cfg(any(feature = "tower", feature = "actix"))]
pub mod http;

/// Pages of the manual.
///
/// The other pages are Markdown files in the `docs` folder of the crate's source:
///
/// | file | covers |
/// | --- | --- |
/// | `options.md`, `keys.md`, `client.md`, `rate-limits.md`, `http.md` | the reference |
/// | `redis.md`, `postgres.md`, `zookeeper.md` | setting up each backend |
/// | `testing.md` | unit tests without a server |
/// | `operating.md` | the `cluster-lock` command, tracing and metrics |
/// | `from-spring.md` | `@ClusterLock`, lock4j and Redisson |
/// | `performance.md`, `architecture.md` | the figures and the design |
// The examples need the fixtures of the `tests` crate, which runs them. A link's first definition
// wins, so those below replace the pages' own links to other files.
#[cfg(all(doc, not(doctest)))]
pub mod guide {
    /// Common tasks, each with an example and its trap.
    ///
    /// [blocking]: crate::Lock::run_blocking
    /// [features]: crate#cargo-features
    /// [cooldown]: crate::Lock::cooldown
    /// [postgres]: crate::guide
    /// [redis]: crate::guide
    /// [run]: crate::guide
    /// [stacking]: crate#stacking
    /// [testing]: crate::guide
    /// [zookeeper]: crate::guide
    ///
    #[doc = include_str!("../docs/recipes.md")]
    pub mod recipes {}

    /// What holds when processes and servers fail, and what does not.
    ///
    /// [cooldown]: crate::Lock::cooldown
    /// [lists]: crate::Client::lock_all
    /// [payment]: crate::guide::recipes#a-payment-or-a-stock-update
    /// [postgres]: crate::guide
    /// [rayon]: crate::Lock::acquire_blocking
    /// [redis]: crate::guide
    /// [shutdown]: crate::shutdown
    /// [simulator]: crate::guide
    /// [zookeeper]: crate::guide
    ///
    #[doc = include_str!("../docs/guarantees.md")]
    pub mod guarantees {}
}

pub use admin::Revocation;
#[cfg(feature = "postgres")]
pub use backend::POSTGRES_SCHEMA;
pub use backend::{Diagnosis, Holding, LockStatus, Mode, Problem};
pub use client::{Client, ClientBuilder, init, shutdown};
pub use cluster_lock_macros::{cluster_lock, concurrency_limit, rate_limit};
#[cfg(feature = "tower")]
pub use config::OnDrop;
pub use config::{Count, OnLost, OnUnavailable, OnUnconfirmed, Release, Time};
pub use error::Error;
pub use holder::Holder;
pub use lock::{
    ConcurrencyLimit, Election, Guard, Leader, Lock, RunOnce, confirmed_blocking, fencing_token,
    fencing_token_blocking,
};
pub use rate::{Algorithm, Quota, RateLimit};
pub use run::{Run, RunToEnd};

#[doc(hidden)]
pub mod __private {
    pub use crate::expansion::*;
}
