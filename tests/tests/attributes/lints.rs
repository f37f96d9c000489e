//! Generated code raises no lint, and allows none. Clippy checks its share when it runs on this file.

#![forbid(
    unused_variables,
    unused_mut,
    unused_braces,
    unused_parens,
    unused_labels,
    unused_imports,
    unused_results,
    unused_qualifications,
    unreachable_code,
    unreachable_patterns,
    irrefutable_let_patterns,
    let_underscore_drop,
    trivial_casts,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::shadow_same,
    clippy::shadow_unrelated,
    clippy::allow_attributes
)]
#![deny(warnings, clippy::pedantic, clippy::nursery)]

use std::convert::Infallible;
use std::fmt::Display;

use cluster_lock::{Error, cluster_lock, concurrency_limit, rate_limit};

use crate::{is_held, use_memory};

struct Order {
    id: u8,
    _token: String,
}

#[cluster_lock("'lint:' + only_in_key[0]")]
#[rustfmt::skip]
async fn one_line(only_in_key: Vec<u8>) -> Result<impl Display, Error> { Ok(is_held("lint:1").await) }

#[rate_limit(limit = 5, per = 0.5, when = !text.is_empty())]
#[concurrency_limit("text", max = 1, on_lost = "finish", fallback = async |_| Ok(false))]
#[cluster_lock("lint:{id}", shared, duration = 5 * 60)]
async fn underscores(
    _guard: String,
    _: u8,
    Order { id, .. }: Order,
    mut text: String,
) -> Result<bool, Error> {
    const KEY: &str = "lint:";
    text.insert_str(0, KEY);
    Ok(is_held(&text).await)
}

#[cluster_lock("lint:{id}", fallback = drop)]
async fn no_output(Order { id, _token }: Order, held: &mut bool) {
    *held = is_held("lint:3").await;
}

#[cluster_lock("'lint:4'", duration = "1ms")]
async fn endless() -> Result<Infallible, Error> {
    //! Inner attributes stay on the function.
    loop {
        tokio::time::sleep(testbed::secs(1)).await;
    }
}

#[test]
fn strictly_linted_functions_are_guarded() {
    testbed::runtime().block_on(call_each());
}

async fn call_each() {
    tokio::time::pause();
    let _ = use_memory();
    let order = |id| Order { id, _token: String::new() };
    assert!(one_line(vec![1]).await.is_ok_and(|held| held.to_string() == "true"));
    assert!(matches!(underscores(String::new(), 0, order(2), "2".into()).await, Ok(true)));
    let mut held = false;
    no_output(order(3), &mut held).await;
    assert!(held);
    assert!(matches!(endless().await, Err(Error::Expired { .. })));
}
