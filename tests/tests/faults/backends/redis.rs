//! The faults that Redis has in every topology.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use testbed::{Network, RedisServer, eventually_blocking, ms};

use crate::history::FaultKind::{
    self, EvictAny, EvictVolatile, Flush, FlushScripts, FreezeServer, RestartEmpty,
    RestartFromSnapshot,
};
use crate::history::{RESTART_PAUSE, now};
use crate::links::Links;
use crate::schedule::Strike;
use crate::worker::up_to;

/// In bytes. It is far more than the locks and the connections need.
const MAX_MEMORY: &str = "16000000";
const VOLATILE: [&str; 4] = ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"];
const ALL_KEYS: [&str; 3] = ["allkeys-lru", "allkeys-lfu", "allkeys-random"];

/// Writes one value that takes all the memory, and gives it a time to live if there is one.
const FILL: &str = "
redis.call('SETRANGE', KEYS[1], ARGV[1], '!')
if ARGV[2] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end";

/// Call it before any client connects: a server that begins to evict under a holder gives that
/// holder no warning. Faults only swap one evicting policy for another.
pub fn allow_eviction(server: &RedisServer) {
    server.configure(&[("maxmemory", MAX_MEMORY), ("maxmemory-policy", VOLATILE[0])]);
}

/// The evictions that can strike `server`. Each comes twice, to be a good share of all faults.
pub fn evictions(server: &RedisServer) -> &'static [FaultKind] {
    match server.info::<String>("maxmemory_policy").as_deref() {
        Some("noeviction") => &[],
        _ => &[EvictVolatile, EvictAny, EvictVolatile, EvictAny],
    }
}

pub fn suffer(primary: &mut RedisServer, Strike { kind, length, pick, .. }: Strike) {
    let rng = Rng::with_seed(pick as u64);
    match kind {
        FreezeServer => freeze(primary, length),
        FlushScripts => primary.run(&["SCRIPT", "FLUSH"]),
        Flush => primary.run(&[["FLUSHALL", "FLUSHDB"][pick % 2]]),
        // Briefly, so that the old holders are still inside when it is back.
        RestartEmpty => kill(primary, length / 5),
        RestartFromSnapshot => {
            // An older snapshot could bring back a key that an earlier fault took from a holder who
            // is still paused. That is a stated limit.
            primary.run(&["SAVE"]);
            sleep(length / 2);
            primary.stop();
            sleep(length / 5);
            primary.restart_from_snapshot();
        }
        EvictVolatile => evict(primary, VOLATILE[pick % VOLATILE.len()], length, rng),
        EvictAny => evict(primary, ALL_KEYS[pick % ALL_KEYS.len()], length, rng),
        other => unreachable!("{other:?} does not strike this backend"),
    }
}

pub fn freeze(server: &RedisServer, length: Duration) {
    server.freeze();
    sleep(length);
    server.resume();
}

/// The server comes back empty.
pub fn kill(server: &mut RedisServer, length: Duration) {
    server.stop();
    sleep(length);
    server.restart();
}

/// Fills the memory again and again, for `length` and until keys of the library have been evicted.
///
/// Redis evicts until it comes to the filler, so it may take only some of the other keys. If the
/// policy spares the filler, it takes all that it can, and then refuses writes.
fn evict(server: &RedisServer, policy: &str, length: Duration, mut rng: Rng) {
    server.run(&["CONFIG", "SET", "maxmemory-policy", policy]);
    // A node of a cluster takes only keys of its own slots.
    let mut names = (0..1000).map(|number| format!("filler {number}"));
    let filler = names.find(|name| server.try_query::<bool>(&["EXISTS", name]).is_ok());
    let filler = filler.expect("a server that takes keys");
    let evicted = || server.info::<u64>("evicted_keys").expect("a count");

    let (end, before, mut fillers_evicted) = (now() + length, evicted(), 0);
    eventually_blocking("keys of the library are evicted", || {
        let time_to_live = rng.bool().then(|| rng.u32(1000..12_000));
        let mut fill = redis::cmd("EVAL");
        fill.arg((FILL, 1, &filler, MAX_MEMORY, time_to_live));
        server.send::<()>(&fill).expect("a primary with free memory");
        sleep(up_to(ms(100), &mut rng));
        fillers_evicted += 1 - server.query::<u64>(&["DEL", &filler]);
        let done = now() >= end && evicted() > before + fillers_evicted;
        sleep(up_to(ms(1000), &mut rng));
        done
    });
}

/// Cuts `minority` off until the primary, which is its first, has been replaced and the new one has
/// had time to start bodies. A third of the clients are on each side, and the rest reach both.
pub fn isolate_primary(
    network: &Network,
    minority: &[&RedisServer],
    clients: &[Links],
    strike: Strike,
    is_replaced: impl FnMut() -> bool,
) {
    let in_minority = |address: &_| minority.iter().any(|server| server.addr() == *address);
    network.isolate(minority);
    // A primary gives up on a silent replica after a minute. Half the time that is brought forward,
    // and it then looks like one that never had a replica.
    if strike.pick.is_multiple_of(2) {
        minority[0].run(&["CLIENT", "KILL", "TYPE", "replica"]);
    }
    for (number, links) in (strike.pick..).zip(clients) {
        match number % 3 {
            0 => links.silence(in_minority),
            1 => links.silence(|server| !in_minority(server)),
            _ => {}
        }
    }
    eventually_blocking("the majority promotes the replica", is_replaced);
    sleep(RESTART_PAUSE + strike.length);
    network.heal();
    clients.iter().for_each(Links::heal);
}

pub fn isolate_replica(network: &Network, replica: &RedisServer, length: Duration) {
    network.isolate(&[replica]);
    sleep(length);
    network.heal();
}
