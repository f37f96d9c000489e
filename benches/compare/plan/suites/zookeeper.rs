//! Locks on ZooKeeper.

use super::*;

pub fn zookeeper() -> Suite {
    const RECIPE: &[Column] = &["zookeeper-client"];
    let row = |name, load| {
        let load = Load { backend: Backend::ZooKeeper, ..load };
        race(name, load, [(US, ours(Plain)), (RECIPE[0], ZooKeeperRecipe)]).compare(Rate, RECIPE)
    };
    Suite {
        name: "zookeeper",
        about: "`#[cluster_lock]` beside the lock recipe of zookeeper-client, on one server that \
            does not sync to disk. The recipe does not wait for its release.",
        rounds: ROUNDS,
        span: ms(500),
        rows: vec![
            row("one caller", ONE_CALLER),
            row("one key, 4 processes × 16 tasks, empty body", HOT)
                .compare(Wait, RECIPE),
            row("one key, 4 processes × 16 tasks, GET then SET", HOT_UPDATE)
                .compare(Wait, RECIPE),
        ],
    }
}
