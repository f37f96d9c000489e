//! Every suite, and the loads and columns that they share.

mod features;
mod limits;
mod locks;
mod postgres;
mod scale;
mod topologies;
mod zookeeper;

use testbed::ms;

use super::Contender::*;
use super::Feature::*;
use super::Trial::*;
use super::*;
use crate::protocol::Metric::*;
use crate::protocol::Probe;

pub const PEERS: &str = "peers";

/// These take minutes each, so they run only when they are named.
pub const ON_REQUEST: [&str; 2] = ["postgres-sweep", "overload"];

pub fn suites() -> Vec<Suite> {
    vec![
        locks::peers(), locks::wide(), locks::lists(), locks::memory(),
        limits::limits(), limits::http(),
        topologies::topologies(), topologies::sharding(),
        zookeeper::zookeeper(),
        postgres::postgres(), postgres::sweep(),
        features::features(), features::kinds(), features::once(), features::leaders(),
        scale::scale(), scale::footprint(), scale::overload(),
    ]
}

const ROUNDS: usize = 5;

const ONE_CALLER: Load = Load {
    backend: Backend::Redis,
    processes: 1,
    tasks: 1,
    keys: Keys::PerTask,
    key_bytes: 0,
    list_length: 3,
    body: Body::Empty,
    current_thread: false,
};
const DISTINCT: Load = Load { tasks: 256, ..ONE_CALLER };
const HOT: Load = Load { processes: 4, tasks: 16, keys: Keys::One, ..ONE_CALLER };
const HOT_UPDATE: Load = Load { body: Body::Update, ..HOT };
const RELAY: Load = Load { processes: 8, tasks: 1, ..HOT_UPDATE };

const US: Column = "cluster-lock";

const fn ours(feature: Feature) -> Contender {
    Ours(feature, Interface::Attribute)
}

const fn on(backend: Backend, load: Load) -> Load {
    Load { backend, ..load }
}

/// Sets contenders side by side on one load.
fn race(name: &str, load: Load, field: impl IntoIterator<Item = (Column, Contender)>) -> Row {
    let trial = |(column, contender)| (column, Calls(contender, load));
    Row::new(name, field.into_iter().map(trial))
}
