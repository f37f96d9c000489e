//! What is stored, who is woken, and what is left.

use std::time::Instant;

use futures_util::future::try_join_all;
use testbed::*;
use tokio::time::sleep;

use crate::scene::{LONG, Scene, add, admitted, take, waiter};

pub fn add_all<'a>(cases: &mut Cases<'a>, server: &'a ZooKeeperServer) {
    add!(cases, server:
        a_lock_wakes_only_the_next_waiter,
        permits_wake_waiters_in_turn,
        a_single_try_that_must_fail_makes_no_node,
        the_layout_is_as_documented,
        folders_go_with_their_last_node,
        a_holder_hears_that_its_node_is_gone,
        a_dropped_client_ends_its_session,
    );
}

/// Asserts that only pings, of 12 bytes a second at most, pass `proxy` while `work` runs.
async fn assert_undisturbed<T>(proxy: &Proxy, work: impl Future<Output = T>) -> T {
    let (before, start) = (proxy.bytes_sent(), Instant::now());
    let output = work.await;
    sleep(ms(1500)).await;
    let sent = proxy.bytes_sent() - before;
    assert!(sent <= 12 * (start.elapsed().as_secs() + 2), "{sent} bytes");
    output
}

async fn a_lock_wakes_only_the_next_waiter(scene: &Scene<'_>) {
    let guard = take(&scene.client()).await;
    let next = waiter(&scene.client(), Rule::Plain).await;
    let (c, proxy) = scene.proxied(LONG).await;
    let last = waiter(&c, Rule::Plain).await;
    drop(
        assert_undisturbed(&proxy, async {
            guard.release().await.unwrap();
            admitted(next).await
        })
        .await,
    );
    admitted(last).await.release().await.unwrap();
    c.flush().await;
    assert_undisturbed(&proxy, async {}).await;
}

async fn permits_wake_waiters_in_turn(scene: &Scene<'_>) {
    let (a, two) = (scene.client(), Rule::Permit(2));
    let older = two.on(&a, "key").acquire().await.unwrap();
    let newer = two.on(&a, "key").acquire().await.unwrap();
    let first = waiter(&scene.client(), two).await;
    let second = waiter(&scene.client(), two).await;
    let (d, proxy) = scene.proxied(LONG).await;
    let third = waiter(&d, two).await;
    let first = assert_undisturbed(&proxy, async {
        drop(newer);
        admitted(first).await
    })
    .await;
    drop(older);
    let _second = admitted(second).await;
    drop(first);
    drop(admitted(third).await);
}

async fn a_single_try_that_must_fail_makes_no_node(scene: &Scene<'_>) {
    let _guard = take(&scene.client()).await;
    let other = scene.client();
    assert!(!Rule::Plain.on(&other, "key").is_free().await);
    assert!(!Rule::Shared.on(&other, "key").is_free().await);
    let folder = format!("/{}/lock:key", scene.prefix);
    let reading = async |client: &zookeeper_client::Client| client.get_data(&folder).await;
    let changes = scene.server.with_client(reading).unwrap().1.cversion;
    assert_eq!(changes, 1, "only the holder has made a node");
}

/// Other versions of the library read these nodes.
async fn the_layout_is_as_documented(scene: &Scene<'_>) {
    let a = scene.client_at(&format!("{}/in/chroot/", scene.server.url()), LONG);
    let _guards = [
        a.lock("a/b é%#:.").name("restock").acquire().await,
        a.lock("..").shared().acquire().await,
        a.lock("x".repeat(124)).acquire().await,
        a.concurrency_limit("k:1", 3).name("m::f").acquire().await,
    ]
    .map(Result::unwrap);

    let root = format!("/in/chroot/{}", scene.prefix);
    let mut nodes = scene.server.nodes(&root).split_off(4);
    nodes.sort();
    let shape = |path: &String| {
        let parts: Vec<_> = path[root.len()..].split('-').collect();
        assert_eq!((parts[1].len(), parts[2]), (32, "0000000000"));
        parts[0].to_owned()
    };
    assert_eq!(
        nodes.iter().map(shape).collect::<Vec<_>>(),
        [
            "/lock:../shared",
            "/lock:a%2Fb%20%C3%A9%25%23:./plain",
            &format!("/lock:{}#7b6ec8c36524ab19602c7da337cd3063200723fb/plain", "x".repeat(59)),
            "/permits:m%3A%3Af:k:1/max3",
        ]
    );
    let reading = async |client: &zookeeper_client::Client| client.get_data(&nodes[1]).await;
    let note = String::from_utf8(scene.server.with_client(reading).unwrap().0).unwrap();
    let words: Vec<_> = note.split(' ').collect();
    assert_eq!([words[1], words[3]], [&std::process::id().to_string(), "restock"]);
}

/// The server would take up to a minute to remove them.
async fn folders_go_with_their_last_node(scene: &Scene<'_>) {
    let clients = [scene.client(), scene.client()];
    let calls = (0..200).map(|n| clients[n % 2].lock(n * 2 / 3).run(async {}));
    try_join_all(calls).await.unwrap();
    for client in clients {
        client.flush().await;
    }
    assert_eq!(scene.nodes(), [""; 0]);
}

async fn a_holder_hears_that_its_node_is_gone(scene: &Scene<'_>) {
    let guard = take(&scene.client()).await;
    let node = scene.line_of(1).await.remove(0);
    let deleting = async |client: &zookeeper_client::Client| client.delete(&node, None).await;
    scene.server.with_client(deleting).unwrap();
    let start = Instant::now();
    assert_error!(Err::<(), _>(soon("the loss", guard.lost()).await), Lost);
    assert_took(start, ms(0), ms(1500));
    drop(guard);
    eventually("the folder goes", || scene.nodes().is_empty()).await;
}

async fn a_dropped_client_ends_its_session(scene: &Scene<'_>) {
    let a = scene.client();
    let guard = take(&a).await;
    let node = scene.line_of(1).await.remove(0);
    let reading = async |client: &zookeeper_client::Client| client.get_data(&node).await;
    let session = scene.server.with_client(reading).unwrap().1.ephemeral_owner;
    let is_open = || {
        let sessions = scene.server.command("dump");
        sessions.is_none_or(|dump| dump.contains(&format!("\t{session:#x}\n")))
    };
    // A dump misses a session that is prolonged while it is written.
    eventually("the session is listed", is_open).await;
    drop((a, guard));
    eventually("the session ends", || !is_open()).await;
}

pub async fn a_session_owns_no_more_than_it_can_close(server: &ZooKeeperServer) {
    let url = format!("{}/{}", server.url(), "long".repeat(25_000));
    let a = cluster_lock::Client::builder().url(url).build().unwrap();
    let mut guards = Vec::new();
    for n in 0..10 {
        guards.push(a.lock(n).acquire().await.unwrap());
    }
    let error = assert_error!(a.lock("key").timeout(0).run(forbidden()).await, Unavailable);
    assert!(error.to_string().contains("several clients"), "{error}");
    guards.pop();
    drop(take(&a).await);
}
