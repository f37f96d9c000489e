//! Generated code names nothing but `core` and the path given as `crate`.

#![no_implicit_prelude]

extern crate cluster_lock as locks;
extern crate tokio as runtime;

// The usual names lead elsewhere.
extern crate core as cluster_lock;
extern crate core as tokio;

mod platform {
    pub(crate) use crate::locks as sync;
}

#[locks::rate_limit("list[0]", crate = locks, limit = 1, per = 60, algorithm = "fixed", fallback = refused)]
#[locks::concurrency_limit(max = 1, crate = "platform::sync", when = !list.is_empty(), fallback = |_| 0)]
#[platform::sync::cluster_lock(["{list[0]:02}"], crate = crate::platform::sync, on_lost = "finish", fallback = async |_| 0)]
async fn first(list: &[u8]) -> u8 {
    list[0]
}

fn refused(_: locks::Error) -> u8 {
    0
}

#[runtime::main(crate = "runtime", flavor = "current_thread")]
async fn main() {
    locks::init(locks::Client::builder().url("memory://").build().unwrap()).unwrap();
    ::std::assert_eq!((first(&[7]).await, first(&[7]).await), (7, 0));
}
