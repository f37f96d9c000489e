//! What is stored, and for how long.

use futures_util::TryStreamExt;

use crate::rig::*;

#[test]
fn rows_hold_any_key_and_are_swept() {
    in_databases![
        the_sweep_takes_what_has_expired_and_nothing_else,
        keys_are_only_ever_parameters,
        the_longest_prefix_name_and_key_fit,
        prefixes_names_and_keys_do_not_run_together,
        extreme_times_fit,
        a_call_reads_only_the_rows_of_its_own_key,
    ];
}

/// `KEYS` sets their number.
#[tokio::test]
async fn distinct_keys_leave_nothing_behind() {
    // So many calls would starve the cases that share the keeper.
    if let Some(parent) = Parent::of_rerun() {
        let keys = std::env::var("KEYS").map_or(3000, |keys| keys.parse().unwrap());
        let app = client(parent.hear());
        join_all((0..250).map(async |task| {
            for key in (task..keys).step_by(250) {
                app.lock(key).run(fencing_token()).await.unwrap().unwrap();
                app.rate_limit(key, 1, 1).check().await.unwrap();
            }
        }))
        .await;
        return;
    }
    let server = PostgresServer::start();
    let (database, child) = (server.database("postgres"), Child::rerun(&[]));
    child.say(server.url());
    child.finish_within(secs(3600)).await;

    let _sweeper = connected(at(server.url())).await;
    until_count(&database, "cluster_lock.quotas", 0).await;
    until_count(&database, "cluster_lock.tickets", 0).await;
    let tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'cluster_lock' ORDER BY 1";
    let count = |table| format!("{table} {}", database.count(&format!("cluster_lock.{table}")));
    let tables = database.sql(tables);
    let counts = Vec::from_iter(tables.lines().map(count));
    assert_eq!(counts, ["fence 1", "marker 1", "quotas 0", "tickets 0"]);
}

async fn the_sweep_takes_what_has_expired_and_nothing_else(database: Database) {
    let mut actor = actor!([
        ("CLUSTER_LOCK_URL", database.url().as_str()),
        ("CLUSTER_LOCK_RESTART_PAUSE", "off"),
        ("CLUSTER_LOCK_PREFIX", "gone"),
        ("CLUSTER_LOCK_LEASE", "3"),
    ]);
    actor.hold(Rule::Plain, "orphan").await;
    actor.kill();
    let app = client(database.url());
    let guard = take(&app, "held").await;
    run_once(&app, "done").await.unwrap();
    app.lock("brief").at_least(1).run(async {}).await.unwrap();
    app.rate_limit("brief", 1, 1).check().await.unwrap();
    app.rate_limit("lasting", 1, "1h").check().await.unwrap();

    until_count(&database, "cluster_lock.tickets", 2).await;
    until_count(&database, "cluster_lock.quotas", 1).await;
    let other = client(database.url());
    assert_error!(run_once(&other, "done").await, AlreadyDone);
    assert_error!(other.rate_limit("lasting", 1, "1h").check().await, RateLimited);
    guard.release().await.unwrap();
}

/// Holds, waits for, lists and limits the key.
async fn assert_usable(builder: &ClientBuilder, name: &str, key: &str) {
    let [a, b] = [(); 2].map(|()| builder.clone().build().unwrap());
    let guard = a.lock(key).name(name.to_owned()).acquire().await.unwrap();
    let locks: Vec<_> = b.list("*").try_collect().await.unwrap();
    assert_eq!(Vec::from_iter(locks.iter().map(|lock| &lock.key)), [key]);
    assert_eq!(locks[0].holders[0].holder.as_ref().unwrap().name, name);
    let (waiter, released) = join!(b.lock(key).run(fencing_token()), async {
        until_waited_for(&a, key).await;
        guard.release().await
    });
    released.and(waiter).unwrap().unwrap();

    let permit = |client: &Client| client.concurrency_limit(key, 1).name(name.to_owned());
    let guard = permit(&a).acquire().await.unwrap();
    assert_error!(permit(&b).run(forbidden()).await, AtCapacity);
    guard.release().await.unwrap();

    let quota = |client: &Client| client.rate_limit(key, 1, "1h").name(name.to_owned()).check();
    quota(&a).await.unwrap();
    assert_error!(quota(&b).await, RateLimited);
}

async fn keys_are_only_ever_parameters(database: Database) {
    let builder = unpaused(database.url()).prefix("it's;--\\%_$$");
    for text in ["\0", "a\0b", "'); DROP SCHEMA cluster_lock; --", "$1 $$ \\x00 %_", "{\"a\",NULL}"]
    {
        assert_usable(&builder, text, text).await;
    }
}

/// Together they come near the most that an index entry holds, and random text does not compress.
async fn the_longest_prefix_name_and_key_fit(database: Database) {
    let mut rng = fastrand::Rng::with_seed(1);
    let [prefix, name, key]: [String; 3] =
        [256, 1024, 1024].map(|length| (0..length).map(|_| rng.alphanumeric()).collect());
    assert_usable(&unpaused(database.url()).prefix(prefix), &name, &key).await;
}

async fn prefixes_names_and_keys_do_not_run_together(database: Database) {
    let app = client(database.url());
    let mut guards = Vec::new();
    for (name, key) in [("a", "b\0c"), ("a\0b", "c"), ("a:b", "c"), ("a", "b:c"), ("", "a\0b\0c")] {
        guards.push(app.concurrency_limit(key, 1).name(name).acquire().await.unwrap());
        app.rate_limit(key, 1, "1h").name(name).check().await.unwrap();
    }
    for prefix in ["a", "a_", "ab", "a%"] {
        let app = unpaused(database.url()).prefix(prefix).build().unwrap();
        guards.push(app.lock("key").timeout(0).acquire().await.unwrap());
        assert_eq!(app.list("*").try_collect::<Vec<_>>().await.unwrap().len(), 1);
    }
}

async fn extreme_times_fit(database: Database) {
    let (app, year) = (client(database.url()), secs(365 * 86_400));
    app.lock("key").lease("24h").duration("forever").at_least(year).run(async {}).await.unwrap();
    let lock = app.inspect("key").await.unwrap().unwrap();
    assert!(lock.holders[0].expires_in > Some(year - secs(600)), "{lock:?}");
    app.concurrency_limit("key", u32::MAX).run(async {}).await.unwrap();
}

/// A session keeps the plans that it made while the table was empty.
async fn a_call_reads_only_the_rows_of_its_own_key(database: Database) {
    const OTHERS: u64 = 1000;
    drop(connected(unpaused(database.url())).await);
    database.sql("VACUUM ANALYZE cluster_lock.tickets");
    let app = connected(unpaused(database.url())).await;
    database.sql(&format!(
        "INSERT INTO cluster_lock.tickets (resource, token, state, expires)
         SELECT int8send(n), '', 'held', 9e18 FROM generate_series(1, {OTHERS}) AS n"
    ));
    for key in 0..20 {
        app.lock(key).run(async {}).await.unwrap();
    }
    // A session reports its counts when it ends.
    drop(app);
    until_count(&database, "pg_stat_user_tables WHERE relname = 'tickets' AND n_tup_del >= 22", 1)
        .await;
    let read =
        database.sql("SELECT idx_tup_read FROM pg_stat_user_indexes WHERE relname = 'tickets'");
    assert!(read.trim().parse::<u64>().unwrap() < OTHERS, "{read} entries were read");
}
