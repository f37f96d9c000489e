//! Distributed locks, concurrency limits and rate limits for async Rust.

#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod backend;
mod client;
mod config;
mod error;
mod hold;
mod holder;
mod key;
mod lock;
mod operate;
mod rate;
mod run;
mod runtime;
mod telemetry;

#[doc(hidden)]
pub mod expansion;
#[cfg(any(feature = "tower", feature = "actix"))]
pub mod http;

pub use backend::{Diagnosis, Holding, LockStatus, Mode, Problem};
pub use client::{Client, init};
pub use cluster_lock_macros::*;
pub use config::{ClientBuilder, Count, OnLost, OnUnavailable, Time};
pub use error::Error;
#[doc(hidden)]
pub use expansion as __private;
pub use holder::Holder;
pub use lock::{ConcurrencyLimit, Guard, Lock, fencing_token};
pub use operate::*;
pub use rate::*;
pub use run::Run;
