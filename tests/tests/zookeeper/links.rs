//! Connections that break, and sessions that end.

use std::future::pending;
use std::pin::pin;
use std::time::Instant;

use testbed::*;
use tokio::join;
use tokio::time::sleep;

use crate::scene::{LONG, SHORT, Scene, add, admitted, take, waiter};

pub fn add_all<'a>(cases: &mut Cases<'a>, server: &'a ZooKeeperServer) {
    add!(cases, server:
        a_long_outage_ends_as_soon_as_the_server_is_back,
        a_holder_that_is_cut_off_stops_first_and_gets_a_new_session,
        a_grant_from_an_expired_session_does_not_count,
        a_silent_link_is_replaced,
        a_slow_link_works,
        a_node_whose_reply_was_lost_is_adopted,
        a_node_goes_even_after_its_release_was_given_up,
        a_release_is_repeated_in_the_same_session,
        a_waiter_keeps_its_place_through_a_blip,
        a_server_that_never_answers_is_unavailable,
        a_dead_server_in_the_url_is_passed_over,
    );
}

/// Pauses that doubled from 100 ms would next try after 25 s.
async fn a_long_outage_ends_as_soon_as_the_server_is_back(scene: &Scene<'_>) {
    let (a, proxy) = scene.proxied(secs(30)).await;
    let guard = take(&a).await;
    proxy.refuse();
    sleep(secs(14)).await;
    let start = Instant::now();
    assert_error!(a.lock("other").timeout(0).run(forbidden()).await, Unavailable);
    proxy.heal();
    a.lock("other").run(async {}).await.unwrap();
    assert_took(start, ms(0), secs(2));
    guard.release().await.unwrap();
}

async fn a_holder_that_is_cut_off_stops_first_and_gets_a_new_session(scene: &Scene<'_>) {
    let (a, proxy) = scene.proxied(SHORT).await;
    let (b, room) = (scene.client(), Room::default());
    let (first, second) = join!(a.lock("key").run(room.during(pending::<()>())), async {
        eventually("the first is inside", || room.inside() == 1).await;
        proxy.blackhole_all();
        b.lock("key").run(room.stay(ms(1))).await
    });
    assert_error!(first, Lost);
    second.unwrap();
    assert_eq!(room.peak(), 1);

    proxy.heal();
    take(&a).await.release().await.unwrap();
}

async fn a_grant_from_an_expired_session_does_not_count(scene: &Scene<'_>) {
    let (a, proxy) = scene.proxied(SHORT).await;
    proxy.hold_replies();
    let mut late = tokio::spawn(a.lock("key").acquire());
    let old = scene.line_of(1).await;
    proxy.blackhole_all();
    let guard = take(&scene.client()).await;

    proxy.heal();
    assert!(!scene.line_of(2).await.contains(&old[0]));
    stays_pending(ms(300), pin!(&mut late)).await;
    guard.release().await.unwrap();
    admitted(late).await.fencing_token().await.unwrap();
}

async fn a_silent_link_is_replaced(scene: &Scene<'_>) {
    let (a, proxy) = scene.proxied(LONG).await;
    let guard = take(&a).await;
    proxy.blackhole_existing();
    let start = Instant::now();
    a.lock("other").run(async {}).await.unwrap();
    assert_took(start, ms(0), secs(5));
    guard.release().await.unwrap();
}

/// Each request is repeated before it is answered.
async fn a_slow_link_works(scene: &Scene<'_>) {
    let (a, proxy) = scene.proxied(secs(10)).await;
    proxy.delay(ms(550));
    a.lock("key").run(sleep(secs(10))).await.unwrap();
    scene.line_of(0).await;
}

async fn a_node_whose_reply_was_lost_is_adopted(scene: &Scene<'_>) {
    let (a, proxy) = scene.proxied(LONG).await;
    proxy.hold_replies();
    let call = tokio::spawn(a.lock("key").acquire());
    let line = scene.line_of(1).await;
    proxy.cut();
    proxy.heal();
    let guard = admitted(call).await;
    assert_eq!(scene.line_of(1).await, line);
    guard.release().await.unwrap();
    scene.line_of(0).await;
}

async fn a_node_goes_even_after_its_release_was_given_up(scene: &Scene<'_>) {
    let (a, proxy) = scene.proxied(LONG).await;
    proxy.hold_replies();
    let call = tokio::spawn(a.lock("key").lease(ms(100)).acquire());
    scene.line_of(1).await;
    proxy.refuse();
    call.abort();
    assert!(call.await.is_err());
    soon("the release is given up", a.flush()).await;
    scene.line_of(1).await;
    proxy.heal();
    scene.line_of(0).await;
}

async fn a_release_is_repeated_in_the_same_session(scene: &Scene<'_>) {
    let (a, proxy) = scene.proxied(LONG).await;
    let witness = a.lock("other").acquire().await.unwrap();
    let body = async {
        proxy.refuse();
        7
    };
    assert_eq!(a.lock("key").run(body).await.unwrap(), 7);
    scene.line_of(1).await;
    proxy.heal();
    scene.line_of(0).await;
    witness.release().await.unwrap();
}

async fn a_waiter_keeps_its_place_through_a_blip(scene: &Scene<'_>) {
    let guard = take(&scene.client()).await;
    let (b, proxy) = scene.proxied(LONG).await;
    let waiting = waiter(&b, Rule::Plain).await;
    let line = scene.line_of(2).await;
    proxy.refuse();
    guard.release().await.unwrap();
    proxy.heal();
    let _guard = admitted(waiting).await;
    assert!(line.contains(&scene.line_of(1).await[0]));
}

async fn a_server_that_never_answers_is_unavailable(scene: &Scene<'_>) {
    let proxy = Proxy::start(scene.server.addr());
    proxy.blackhole_all();
    let client = scene.client_at(&format!("zookeeper://ann:hunter2@{}", proxy.addr()), LONG);
    let start = Instant::now();
    let error = assert_error!(client.lock("key").run(forbidden()).await, Unavailable);
    assert_took(start, ms(0), secs(5));
    assert!(!format!("{error} {error:?} {client:?}").contains("hunter2"));
}

async fn a_dead_server_in_the_url_is_passed_over(scene: &Scene<'_>) {
    let dead = Port::reserve();
    let url = format!("zookeeper://{0},{1},{0}", dead.addr(), scene.server.addr());
    for _ in 0..6 {
        let call = scene.client_at(&url, LONG).lock("key").timeout(0);
        call.acquire().await.unwrap().release().await.unwrap();
        scene.line_of(0).await;
    }
}
