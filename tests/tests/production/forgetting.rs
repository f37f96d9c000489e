//! A server that forgets a held lock never lets a second body in beside the first.

use std::cell::Cell;

use crate::rig::*;

#[tokio::test]
async fn a_term_that_ends_because_of_a_loss_is_repeated() {
    let (server, flushed) = (RedisServer::start(), std::cell::Cell::new(false));
    let term = || async {
        if !flushed.replace(true) {
            server.run(&["FLUSHALL"]);
        }
        fencing_token().await
    };
    client(server.url()).elect("key").run(term).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_candidate_waits_out_a_done_key() {
    let server = RedisServer::start();
    let client = client(server.url());
    client.lock("key").run_once(1, async { Ok::<_, ()>(()) }).await.unwrap().unwrap();
    client.elect("key").run(|| async {}).await.unwrap();
}

#[tokio::test]
async fn a_term_that_has_ended_is_not_repeated_though_its_key_was_lost() {
    let (server, terms) = (RedisServer::start(), std::cell::Cell::new(0));
    let term = || async {
        terms.set(terms.get() + 1);
        if terms.get() == 1 {
            server.run(&["FLUSHALL"]);
        }
        terms.get()
    };
    assert_eq!(client(server.url()).elect("key").run(term).await.unwrap(), 1);
}

#[test]
fn a_server_that_forgets_keeps_holders_apart() {
    concurrently![
        a_new_process_waits_after_a_restart,
        a_new_client_waits_after_a_restart_from_a_snapshot,
        a_holder_that_is_cut_off_does_not_meet_its_successor,
        a_holder_that_was_frozen_does_not_go_on,
        a_grant_that_is_read_after_a_restart_starts_no_body,
        a_flush_is_waited_out,
        a_cluster_waits_after_a_flush_or_a_restart,
        a_flushed_shard_behind_a_proxy_is_waited_out,
    ];
}

/// The dump outlasts a restart under this name.
const SNAPSHOT: [&str; 2] = ["--dbfilename", "kept.rdb"];
const NO_INFO: [&str; 3] = ["--rename-command", "INFO", ""];

/// Makes a server say `run_id:000…`, as some services do.
fn hide_run_id(proxy: &Proxy) {
    proxy.edit_replies(|reply| {
        if let Some(at) = reply.windows(7).position(|word| word == b"run_id:") {
            reply[at + 7..].iter_mut().take(40).for_each(|digit| *digit = b'0');
        }
    });
}

async fn a_new_process_waits_after_a_restart() {
    let mut server = RedisServer::start();
    let url = server.url();
    let holder = connected(at(&url)).await;
    let (entered, inside) = (Cell::new(false), Cell::new(false));
    let old = holder.lock("key").run(work(&inside, &entered));
    let new = async {
        eventually("the holder is inside", || inside.get()).await;
        server.restart();
        let (lost, mut actor) = (Instant::now(), actor!([("CLUSTER_LOCK_URL", &url)]));
        actor.hold(Rule::Plain, "key").await;
        entered.set(true);
        assert_took(lost, ms(2500), secs(3));
    };
    assert_error!(soon("both calls end", async { join!(old, new).0 }).await, Lost);
}

async fn a_new_client_waits_after_a_restart_from_a_snapshot() {
    join_all([(&[][..], false), (&NO_INFO, false), (&[], true)].map(async |(denial, unnamed)| {
        let mut server = RedisServer::start_with(&[&SNAPSHOT, denial].concat());
        let links = [(); 2].map(|()| Proxy::start(server.addr()));
        links.iter().filter(|_| unnamed).for_each(hide_run_id);
        let old = connected(at(links[0].url())).await;
        server.run(&["SAVE"]);
        let new = at(links[1].url()).build().unwrap();
        let fault = || (links[0].blackhole_all(), server.restart()).1;
        assert_succession(&old, &new, fault, || links[0].heal()).await;
    }))
    .await;
}

async fn a_holder_that_is_cut_off_does_not_meet_its_successor() {
    join_all([&[][..], &SNAPSHOT, &[&SNAPSHOT[..], &NO_INFO].concat()].map(async |args| {
        let mut server = RedisServer::start_with(args);
        let link = Proxy::start(server.addr());
        let (old, new) = join!(connected(at(link.url())), connected(at(server.url())));
        server.run(&["SAVE"]);
        let fault = || (link.blackhole_all(), server.restart()).1;
        assert_succession(&old, &new, fault, || link.heal()).await;
    }))
    .await;
}

async fn a_holder_that_was_frozen_does_not_go_on() {
    let mut server = RedisServer::start();
    let link = Proxy::start(server.addr());
    let mut actor = actor!([("CLUSTER_LOCK_URL", link.url())]);
    actor.hold(Rule::Plain, "key").await;
    actor.freeze();
    server.restart();
    let _successor = connected(at(server.url())).await.lock("key").acquire().await.unwrap();
    // The body is woken before any renewal can be answered.
    link.delay(ms(100));
    actor.say("leave");
    actor.resume();
    let line = actor.hear().await;
    assert!(line.starts_with("Lost"), "{line}");
}

async fn a_grant_that_is_read_after_a_restart_starts_no_body() {
    let mut server = RedisServer::start();
    let link = Proxy::start(server.addr());
    let mut actor = actor!([("CLUSTER_LOCK_URL", link.url())]);
    actor.hold(Rule::Plain, "key").await;
    actor.leave().await;

    link.hold_replies();
    actor.call(Rule::Plain, "key");
    eventually("the grant is held back", || server.exists(STORED) && link.replies_caught() > 0)
        .await;
    actor.freeze();
    link.heal();
    server.restart();
    let successor = connected(at(server.url())).await.lock("key").acquire().await.unwrap();
    actor.resume();
    stays_pending(secs(3), pin!(actor.hear())).await;
    successor.release().await.unwrap();
    actor.entered().await;
}

async fn a_flush_is_waited_out() {
    join_all([&[][..], &NO_INFO].map(async |args| {
        let server = RedisServer::start_with(args);
        let (old, new) = join!(connected(at(server.url())), connected(at(server.url())));
        assert_orderly_succession(&old, &new, || server.run(&["FLUSHDB"])).await;
        let newcomer = at(server.url()).build().unwrap();
        assert_orderly_succession(&old, &newcomer, || server.run(&["FLUSHDB"])).await;
    }))
    .await;
}

async fn a_cluster_waits_after_a_flush_or_a_restart() {
    let mut cluster = Cluster::start();
    let (url, owner) = (cluster.url(), cluster.owner(cluster.slot(STORED)));
    let (old, new) = join!(connected(at(&url)), connected(at(&url)));
    let node = &mut cluster.nodes[owner];
    assert_orderly_succession(&old, &new, || node.run(&["FLUSHALL"])).await;
    assert_succession(&old, &at(&url).build().unwrap(), || node.restart(), || ()).await;
}

async fn a_flushed_shard_behind_a_proxy_is_waited_out() {
    let proxy = Nutcracker::start();
    let url = format!("redis://{}", proxy.addr());
    let (old, new) = join!(connected(at(&url)), connected(at(&url)));
    let flush = || proxy.shards.iter().for_each(|shard| shard.run(&["FLUSHALL"]));
    assert_orderly_succession(&old, &new, flush).await;
}
