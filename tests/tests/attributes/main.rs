//! What the attributes add to the `Client` API: keys, function forms, options and stacking.

mod blocking;
mod chains;
mod cut_short;
mod default_names;
mod drop_order;
mod forms;
mod keys;
mod lints;
mod log;
mod on_redis;
mod once;
mod options;
mod refusals;
mod stacking;
mod transparency;

use std::sync::Once;

use cluster_lock::{Client, Error, Guard};

use log::Log;

/// Installs the global client and returns it. Each test's runtime has locks of its own.
///
/// Every test that calls a function without a `client` option calls this first.
fn use_memory() -> &'static Client {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let client = Client::builder().url("memory://?isolate=runtime").build().unwrap();
        cluster_lock::init(client).unwrap();
        // Without any subscriber, one test could switch off an event that another's `Log` waits for.
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
    });
    Client::global().unwrap()
}

async fn hold(key: &str) -> Guard {
    use_memory().lock(key).timeout(0).acquire().await.unwrap()
}

/// A guard is outside the call chain, so this tells the truth inside a body too.
async fn is_held(key: &str) -> bool {
    match use_memory().lock(key).timeout(0).acquire().await {
        Ok(guard) => guard.release().await.map(|()| false).unwrap(),
        Err(Error::Busy { .. }) => true,
        Err(other) => panic!("{other}"),
    }
}

/// Asserts that `key` is held, also after the caller has had to wait.
async fn inside(key: &str) {
    tokio::task::yield_now().await;
    assert!(is_held(key).await, "the body runs without {key:?}");
}
