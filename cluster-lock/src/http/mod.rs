//! Guards for HTTP routes.
//!
//! | feature | gives |
//! | --- | --- |
//! | `tower` | `LockLayer`, `ConcurrencyLimitLayer` and `RateLimitLayer`, each keyed by a `KeyBy` |
//! | `axum` | the layers, [`ClientIp`] as an extractor, and [`Error`](crate::Error) as a response |
//! | `actix` | the same extractor and response in actix-web |
//! | `tonic` | the layers, the client's address on tonic servers, and the error as a `Status` |
//!
//! A refusal is a 423 from a lock and a 429 from a limit. No response names a key or a backend.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
mod client_ip;
#[cfg(feature = "tower")]
mod grpc;
#[cfg(feature = "tower")]
mod layer;
mod proxies;
mod refusal;
#[cfg(feature = "tonic")]
mod tonic;

pub use client_ip::ClientIp;
#[cfg(feature = "tower")]
pub use layer::{
    ConcurrencyLimitLayer, HoldService, KeyBy, LockLayer, RateLimitFuture, RateLimitLayer,
    RateLimitService, RefusalResponse, ResponseBody,
};
