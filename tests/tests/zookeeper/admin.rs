//! Listing, inspecting, revoking and diagnosing, beyond what every backend is tested for.

use cluster_lock::{Error, LockStatus, Mode, Revocation};
use futures_util::TryStreamExt;
use testbed::*;

use crate::scene::{LONG, Scene, add, take, waiter};

pub fn add_all<'a>(cases: &mut Cases<'a>, server: &'a ZooKeeperServer) {
    add!(cases, server:
        a_listing_gives_every_matching_key_once,
        holders_are_told_from_waiters,
        a_write_by_the_holder_does_not_erase_a_revocation,
        a_holder_out_of_reach_keeps_a_revoked_key,
        a_revocation_that_was_given_up_is_not_made_later,
        a_diagnosis_names_the_session_that_was_given,
    );
}

async fn a_listing_gives_every_matching_key_once(scene: &Scene<'_>) {
    let (a, operator) = (scene.client(), scene.client());
    let list =
        async |pattern| -> Vec<LockStatus> { operator.list(pattern).try_collect().await.unwrap() };
    assert_eq!(list("*").await, []);

    let mut keys: Vec<_> = (0..140).map(|n| format!("shop/{n}")).collect();
    keys.push(format!("shop/{}", "é".repeat(500)));
    keys.sort();
    let _shops = a.lock_all(&keys).acquire().await.unwrap();
    let limit = a.concurrency_limit("ann", 2).name("m::f");
    let _permit = limit.acquire().await.unwrap();

    let mut listed: Vec<_> = list("shop/*").await.into_iter().map(|lock| lock.key).collect();
    listed.sort();
    assert_eq!(listed, keys);
    let permits = list("a?n").await;
    assert_eq!(permits.len(), 1);
    assert!(matches!(&permits[0].mode, Mode::Permits { name } if name == "m::f"));
}

async fn holders_are_told_from_waiters(scene: &Scene<'_>) {
    let (a, operator) = (scene.client(), scene.client());
    assert_eq!(operator.inspect("key").await.unwrap(), None);
    let read = async |name| a.lock("key").shared().name(name).acquire().await.unwrap();
    let _readers = [read("first").await, read("second").await];
    let _writer = waiter(&scene.client(), Rule::Plain).await;
    let _late_reader = waiter(&scene.client(), Rule::Shared).await;

    let status = operator.inspect("key").await.unwrap().unwrap();
    let holders = status.holders.into_iter().map(|each| each.holder.unwrap().name);
    assert_eq!(holders.collect::<Vec<_>>(), ["first", "second"]);
    assert_eq!((status.mode, status.waiters.len()), (Mode::Shared, 2));

    let refusal = operator.lock("key").timeout(0).run(forbidden()).await;
    let Err(Error::Busy { holder: Some(holder), .. }) = refusal else {
        panic!("{refusal:?}");
    };
    assert_eq!((&*holder.name, holder.pid), ("first", std::process::id()));
}

/// The mark is made here, so that the holder's write comes before its first renewal.
async fn a_write_by_the_holder_does_not_erase_a_revocation(scene: &Scene<'_>) {
    let guard = take(&scene.client()).await;
    let node = scene.line_of(1).await.remove(0);
    scene.server.with_client(async |client| {
        let marked = [b"revoked ", &*client.get_data(&node).await.unwrap().0].concat();
        client.set_data(&node, &marked, None).await.unwrap();
    });
    assert_error!(guard.fencing_token().await, Lost);
}

async fn a_holder_out_of_reach_keeps_a_revoked_key(scene: &Scene<'_>) {
    let (a, proxy) = scene.proxied(LONG).await;
    let guard = take(&a).await;
    proxy.refuse();
    let revocation = scene.client().revoke("key").await.unwrap();
    assert!(matches!(revocation, Revocation::StillHeld(_)));
    scene.line_of(1).await;
    proxy.heal();
    assert!(matches!(soon("the loss", guard.lost()).await, Error::Lost { .. }));
}

async fn a_revocation_that_was_given_up_is_not_made_later(scene: &Scene<'_>) {
    let proxy = Proxy::start(scene.server.addr());
    proxy.blackhole_all();
    // A round of so many silent servers outlasts the call.
    let servers = vec![proxy.addr().to_string(); 8].join(",");
    let operator = scene.client_at(&format!("zookeeper://{servers}"), LONG);
    assert_error!(operator.revoke("key").await, Unavailable);

    let guard = take(&scene.client()).await;
    proxy.heal();
    operator.lock("other").timeout(PATIENCE).run(async {}).await.unwrap();
    // A session's requests keep their order, and these take more round trips than a revocation.
    for _ in 0..2 {
        operator.inspect("key").await.unwrap();
    }
    guard.fencing_token().await.unwrap();
}

async fn a_diagnosis_names_the_session_that_was_given(scene: &Scene<'_>) {
    let client = scene.client_at(&scene.server.url(), secs(300));
    let diagnosis = client.diagnose().await.unwrap();
    assert!(diagnosis.facts.contains(&("session timeout", "1m".to_owned())));
    let [alone, lease] = &diagnosis.problems[..] else {
        panic!("{diagnosis:?}");
    };
    assert!(alone.summary.contains("one server") && !alone.serious);
    assert!(lease.fix.contains("maxSessionTimeout"));
    assert_eq!(scene.nodes(), [""; 0]);
}
