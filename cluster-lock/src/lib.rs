//! Distributed locks, concurrency limits and rate limits for async Rust.
