//! Listing, inspecting and revoking. The cases are written once, and each backend runs them all.

use std::future::pending;
use std::time::SystemTime;

use cluster_lock::{Client, Error, Guard, Holder, LockStatus, Mode, Revocation};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use testbed::{
    Cases, Child, Cluster, PATIENCE, PgBouncer, PostgresServer, Proxy, RedisServer, Room, Sentinel,
    ZooKeeperServer, assert_error, client, eventually, ms, runtime, secs, soon,
};
use tokio::join;

#[test]
fn in_memory() {
    suite(|| (), |()| "memory://".to_owned());
}

#[test]
fn on_redis() {
    suite(RedisServer::start, RedisServer::url);
}

#[test]
fn behind_sentinel() {
    suite(|| Sentinel::start(secs(30)), Sentinel::url);
}

#[test]
fn on_a_cluster() {
    suite(Cluster::start, Cluster::url);
}

#[test]
fn on_postgres() {
    suite(PostgresServer::start, PostgresServer::url);
}

#[test]
fn behind_pgbouncer() {
    let start = || {
        let server = PostgresServer::start();
        (PgBouncer::start(&server), server)
    };
    suite(start, |(pooler, _)| pooler.url());
}

#[test]
fn on_zookeeper() {
    suite(ZooKeeperServer::start, ZooKeeperServer::url);
}

#[tokio::test]
async fn an_outage_after_a_revocation_does_not_hide_it() {
    let redis = RedisServer::start();
    let proxy = Proxy::start(redis.addr());
    let (app, operator) = (client(redis.url()), client(proxy.url()));
    let guard = take(&app, "key").await;
    let outage = async {
        guard.lost().await;
        let sent = proxy.bytes_sent();
        eventually("the operator looks", || proxy.bytes_sent() > sent).await;
        proxy.blackhole_all();
        pending().await
    };
    let revocation = tokio::select! {
        revocation = operator.revoke("key") => revocation,
        never = outage => never,
    };
    assert!(
        matches!(&revocation, Ok(Revocation::StillHeld(all)) if all.len() == 1),
        "{revocation:?}"
    );
}

/// By the time of a repeat, the key might belong to a holder that the operator never saw.
#[tokio::test]
async fn a_revocation_whose_reply_is_lost_is_not_repeated() {
    let redis = RedisServer::start();
    let proxy = Proxy::start(redis.addr());
    let (app, operator) = (client(redis.url()), client(proxy.url()));
    let guard = take(&app, "key").await;
    assert_eq!(operator.revoke("other").await.unwrap(), Revocation::NotHeld);

    proxy.lose_next_reply();
    let error = assert_error!(operator.revoke("key").await, Unavailable);
    assert!(error.to_string().contains("may have been revoked"), "{error}");
    assert!(matches!(soon("it is told", guard.lost()).await, Error::Lost { .. }));
}

fn suite<S>(start: impl FnOnce() -> S, url_of: impl FnOnce(&S) -> String) {
    if Child::has_run_apart() {
        return;
    }
    let server = start();
    let url = &*url_of(&server);
    let mut cases = Cases::default();
    macro_rules! add {
        ($($case:ident),+) => {$(
            let prefix = stringify!($case);
            cases.add(prefix, async move || $case(Site { url, prefix }).await);
        )+};
    }
    add!(
        a_holder_is_identified,
        a_successor_goes_by_its_own_name,
        listing_matches_whole_keys,
        listing_tells_the_modes_apart,
        a_revoked_body_stops_before_the_next_begins,
        every_reader_is_revoked,
        the_permits_of_one_limit_are_revoked,
        a_holder_that_does_not_let_go_keeps_the_key,
        a_diagnosis_names_the_backend
    );
    if !url.starts_with("memory") {
        add!(waiters_are_shown_in_order);
    }
    if !url.starts_with("zookeeper") {
        add!(
            at_least_outlasts_a_revocation,
            what_is_kept_for_an_ended_call_is_cleared,
            clearing_leaves_the_cooldown
        );
    }

    cases.run();
    // Listing a thousand locks keeps the keeper busy for most of a second, which would use up the
    // time that a revocation waits for its holder.
    runtime().block_on(listing_spans_pages(Site { url, prefix: "pages" }));
}

#[derive(Clone, Copy)]
struct Site<'a> {
    url: &'a str,
    prefix: &'a str,
}

impl Site<'_> {
    fn client(self) -> Client {
        let builder = Client::builder().url(self.url).prefix(self.prefix);
        builder.build().unwrap()
    }
}

async fn take(client: &Client, key: &str) -> Guard {
    client.lock(key).acquire().await.unwrap()
}

async fn list(client: &Client, pattern: &str) -> Vec<LockStatus> {
    let mut locks: Vec<_> = client.list(pattern).try_collect().await.unwrap();
    locks.sort_by(|a, b| a.key.cmp(&b.key));
    locks.dedup_by(|a, b| (&a.key, &a.mode) == (&b.key, &b.mode));
    locks
}

/// The lock on `key`, once it is in use and `condition` holds.
async fn until(client: &Client, condition: impl Fn(&LockStatus) -> bool) -> LockStatus {
    soon("the lock's state", async {
        loop {
            match client.inspect("key").await.unwrap() {
                Some(lock) if condition(&lock) => return lock,
                _ => tokio::time::sleep(ms(20)).await,
            }
        }
    })
    .await
}

fn holder(lock: &LockStatus) -> &Holder {
    lock.holders[0].holder.as_ref().unwrap()
}

async fn a_holder_is_identified(site: Site<'_>) {
    let (app, operator) = (site.client(), site.client());
    assert_eq!(operator.inspect("key").await.unwrap(), None);
    assert_error!(operator.inspect("").await, Key);

    let before = SystemTime::now() - secs(1);
    let lock = app.lock("key").name("nightly report");
    let guard = lock.acquire().await.unwrap();
    let lock = operator.inspect("key").await.unwrap().unwrap();
    let busy = assert_error!(operator.lock("key").timeout(0).acquire().await, Busy);
    assert!(busy.to_string().contains("by nightly report in process"));
    let Error::Busy { holder: Some(blamed), .. } = &busy else {
        panic!("{busy:?} names no holder");
    };
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for holder in [holder(&lock), blamed] {
        assert_eq!(
            (&*holder.host, holder.pid, &*holder.name),
            (host.trim(), std::process::id(), "nightly report")
        );
        assert!((before..SystemTime::now()).contains(&holder.since));
    }

    guard.release().await.unwrap();
    app.flush().await;
    operator.flush().await;
    assert_eq!(operator.inspect("key").await.unwrap(), None);
}

/// A lease can pass from one call to the next without the backend hearing of it at once.
async fn a_successor_goes_by_its_own_name(site: Site<'_>) {
    let (app, operator) = (site.client(), site.client());
    let first = app.lock("key").name("first").run(tokio::task::yield_now());
    let (first, second) = join!(biased; first, app.lock("key").name("second").acquire());
    let _second = first.and(second).unwrap();
    until(&operator, |lock| holder(lock).name == "second").await;
}

async fn waiters_are_shown_in_order(site: Site<'_>) {
    let operator = site.client();
    let _guard = take(&site.client(), "key").await;
    let names = ["first", "second", "third"];
    for (ahead, name) in names.into_iter().enumerate() {
        tokio::spawn(site.client().lock("key").name(name).run(async {}));
        until(&operator, |lock| lock.waiters.len() > ahead).await;
    }
    let waiters = list(&operator, "key").await.remove(0).waiters;
    assert!(waiters.iter().map(|waiter| &waiter.name).eq(names));
}

async fn listing_matches_whole_keys(site: Site<'_>) {
    let keys = ["a[1]\\/ \n", "shop", "shop:1", "shop:22", "{x}店"];
    let app = site.client();
    let _guard = app.lock_all(keys).acquire().await.unwrap();
    let prefix = &format!("{}x", site.prefix);
    let _neighbour = take(&Site { prefix, ..site }.client(), "shop:3").await;

    let operator = site.client();
    for (pattern, expected) in [
        ("*", &keys[..]),
        ("shop", &["shop"]),
        ("shop:*", &["shop:1", "shop:22"]),
        ("shop:?", &["shop:1"]),
        ("*:2*", &["shop:22"]),
        ("a[1]\\*", &keys[..1]),
        ("{x}?", &["{x}店"]),
        ("hop*", &[]),
    ] {
        let locks = list(&operator, pattern).await;
        let found: Vec<_> = locks.iter().map(|lock| &lock.key).collect();
        assert_eq!(found, expected, "for {pattern:?}");
    }
}

async fn listing_tells_the_modes_apart(site: Site<'_>) {
    let app = site.client();
    let mut guards = vec![take(&app, "k:a").await];
    for _ in 0..2 {
        guards.push(app.lock("k:b").shared().acquire().await.unwrap());
        let limit = app.concurrency_limit("k:c", 5).name("pdf");
        guards.push(limit.acquire().await.unwrap());
    }
    guards[0].fencing_token().await.unwrap();

    let permits = Mode::Permits { name: "pdf".into() };
    for pattern in ["*", "k:*"] {
        let locks = list(&site.client(), pattern).await;
        let found: Vec<_> = locks.iter().map(|lock| (&lock.mode, lock.holders.len())).collect();
        assert_eq!(found, [(&Mode::Plain, 1), (&Mode::Shared, 2), (&permits, 2)]);
    }
}

async fn listing_spans_pages(site: Site<'_>) {
    let app = site.client();
    let mut guards = Vec::new();
    for hundred in 0..12 {
        let locks = (0..100).map(|n| app.lock(hundred * 100 + n).acquire());
        guards.extend(try_join_all(locks).await.unwrap());
    }
    assert_eq!(list(&site.client(), "*").await.len(), guards.len());
    drop(guards);
    app.flush().await;
}

async fn a_revoked_body_stops_before_the_next_begins(site: Site<'_>) {
    let (operator, room) = (site.client(), Room::default());
    assert_eq!(operator.revoke("key").await.unwrap(), Revocation::NotHeld);

    let stuck = site.client().lock("key").name("stuck").cooldown("200ms");
    let (stuck, _) = join!(stuck.run(room.during(pending::<()>())), async {
        eventually("the body begins", || room.inside() == 1).await;
        let next = site.client().lock("key").timeout(PATIENCE);
        let next = next.run(room.stay(ms(1500)));
        let (revocation, next) = join!(operator.revoke("key"), next);
        next.expect("the next holder is not revoked");
        let Ok(Revocation::Freed(stopped)) = revocation else {
            panic!("{revocation:?}");
        };
        assert_eq!(stopped[0].holder.as_ref().unwrap().name, "stuck");
    });
    assert_error!(stuck, Lost);
    assert_eq!((room.visits(), room.peak()), (2, 1));
}

async fn every_reader_is_revoked(site: Site<'_>) {
    let operator = site.client();
    let read = || tokio::spawn(site.client().lock("key").shared().run(pending::<()>()));
    let readers = [read(), read()];
    let lock = until(&operator, |lock| lock.holders.len() == 2).await;
    assert_eq!(lock.mode, Mode::Shared);
    let revocation = operator.revoke("key").await.unwrap();
    assert!(matches!(&revocation, Revocation::Freed(all) if all.len() == 2), "{revocation:?}");
    for reader in readers {
        assert_error!(reader.await.unwrap(), Lost);
    }
}

async fn a_holder_that_does_not_let_go_keeps_the_key(site: Site<'_>) {
    let operator = site.client();
    let guard = take(&site.client(), "key").await;
    let revocation = operator.revoke("key").await.unwrap();
    assert!(matches!(revocation, Revocation::StillHeld(_)), "{revocation:?}");
    assert!(matches!(soon("it is told", guard.lost()).await, Error::Lost { .. }));
    assert_error!(operator.lock("key").timeout(0).acquire().await, Busy);

    assert_error!(guard.release().await, Lost);
    let next = operator.lock("key").timeout(secs(10)).run(async {});
    next.await.unwrap();
}

async fn at_least_outlasts_a_revocation(site: Site<'_>) {
    let operator = site.client();
    let lock = site.client().lock("key").at_least("1h");
    let job = tokio::spawn(lock.run(pending::<()>()));
    until(&operator, |lock| !lock.holders.is_empty()).await;
    let revocation = operator.revoke("key").await.unwrap();
    let Revocation::StillHeld(kept) = revocation else {
        panic!("{revocation:?}");
    };
    assert!(kept[0].finished && kept[0].expires_in > Some(secs(3000)), "{kept:?}");
    assert_error!(job.await.unwrap(), Lost);
}

async fn the_permits_of_one_limit_are_revoked(site: Site<'_>) {
    let (operator, room) = (site.client(), Room::default());
    let limit = |name| site.client().concurrency_limit("key", 2).name(name);
    let stuck = ["pdf", "pdf", "mail"].map(|name| {
        let (limit, room) = (limit(name), room.clone());
        tokio::spawn(async move { limit.run(room.during(pending::<()>())).await })
    });
    eventually("the bodies begin", || room.inside() == 3).await;
    assert_eq!(operator.revoke("key").await.unwrap(), Revocation::NotHeld);
    assert_eq!(operator.revoke_permits("pdf", "").await.unwrap(), Revocation::NotHeld);
    let revocation = operator.revoke_permits("pdf", "key").await.unwrap();
    assert!(matches!(&revocation, Revocation::Freed(all) if all.len() == 2), "{revocation:?}");
    let [first, second, other] = stuck;
    assert_error!(first.await.unwrap(), Lost);
    assert_error!(second.await.unwrap(), Lost);
    assert!(!other.is_finished());
}

async fn what_is_kept_for_an_ended_call_is_cleared(site: Site<'_>) {
    let (app, operator) = (site.client(), site.client());
    app.lock("done").run_once("1h", async { Ok::<_, ()>(()) }).await.unwrap().unwrap();
    app.lock("plain").at_least("1h").run(async {}).await.unwrap();
    for _ in 0..2 {
        app.lock("shared").shared().at_least("1h").run(async {}).await.unwrap();
    }
    let kept = list(&operator, "*").await;
    let states = kept.iter().map(|lock| (lock.holders[0].finished, lock.holders[0].done));
    assert_eq!(Vec::from_iter(states), [(true, true), (true, false), (true, false)]);

    let waiter = app.lock_all(["plain", "shared"]).timeout(PATIENCE).run(async {});
    let (entered, ()) = join!(biased; waiter, async {
        for key in ["done", "plain", "shared"] {
            let revocation = operator.revoke(key).await.unwrap();
            assert!(matches!(revocation, Revocation::Freed(_)), "{key}: {revocation:?}");
        }
    });
    entered.unwrap();
    app.lock("done").timeout(0).run(async {}).await.unwrap();
}

async fn clearing_leaves_the_cooldown(site: Site<'_>) {
    let (app, operator) = (site.client(), site.client());
    for (key, readers) in [("plain", 0), ("shared", 2)] {
        let mut lock = app.lock(key).at_least("1h");
        for _ in 0..readers {
            lock = lock.shared();
            lock.clone().run(async {}).await.unwrap();
        }
        assert_error!(lock.cooldown("10m").duration(2).run(pending::<()>()).await, Expired);
        app.flush().await;
        let revocation = operator.revoke(key).await.unwrap();
        let Revocation::StillHeld(kept) = revocation else {
            panic!("{key}: {revocation:?}");
        };
        let left = kept.iter().map(|it| it.expires_in.unwrap()).max().unwrap();
        assert!((secs(500)..=secs(600)).contains(&left), "{key}: {kept:?}");
    }
}

async fn a_diagnosis_names_the_backend(site: Site<'_>) {
    let diagnosis = site.client().diagnose().await.unwrap();
    let names: Vec<_> = diagnosis.facts.iter().map(|(name, _)| *name).collect();
    assert_eq!(names[..3], ["backend", "prefix", "topology"]);
    let serious = diagnosis.problems.iter().any(|problem| problem.serious);
    assert!(!serious, "{diagnosis:?}");
}
