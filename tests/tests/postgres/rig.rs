//! What the cases have in common.

use std::cell::Cell;
pub use std::future::pending;
pub use std::pin::pin;
pub use std::time::{Duration, Instant};

pub use cluster_lock::{Client, ClientBuilder, Error, Guard, Revocation, fencing_token};
pub use futures_util::future::join_all;
pub use testbed::*;
pub use tokio::time::sleep;
pub use tokio::{join, select};

pub const RESTART_PAUSE: Duration = ms(2500);

/// Runs cases side by side on one server. Each is given a database of its own.
macro_rules! in_databases {
    ($($case:path),+ $(,)?) => {{
        let (server, mut cases) = (PostgresServer::start(), Cases::default());
        $(cases.add(stringify!($case), async || $case(server.create_database()).await);)+
        cases.run();
    }};
}
pub(crate) use in_databases;

/// With the restart pause, unlike [`client`].
pub fn at(url: impl Into<String>) -> ClientBuilder {
    Client::builder().url(url)
}

/// For cases in which the server forgets nothing.
pub fn unpaused(url: impl Into<String>) -> ClientBuilder {
    at(url).restart_pause(false)
}

/// The URL of the database `postgres` on whichever of these takes writes.
pub fn either(first: &PostgresServer, second: &PostgresServer) -> String {
    format!("postgres://postgres@{},{}/postgres", first.addr(), second.addr())
}

/// A client that has taken a lock, so that the schema is there and any pause is over.
pub async fn connected(builder: ClientBuilder) -> Client {
    let client = builder.build().unwrap();
    client.lock("first").shared().timeout(PATIENCE).run(async {}).await.unwrap();
    client
}

pub async fn take(client: &Client, key: &str) -> Guard {
    client.lock(key).timeout(PATIENCE).acquire().await.unwrap()
}

pub async fn is_free(client: &Client, key: &str) -> bool {
    Rule::Plain.on(client, key).is_free().await
}

pub async fn token(client: &Client) -> u64 {
    client.lock("fenced").timeout(PATIENCE).run(fencing_token()).await.unwrap().unwrap()
}

pub async fn run_once(client: &Client, key: &str) -> Result<(), Error> {
    let body = async { Ok::<_, ()>(()) };
    client.lock(key).timeout(PATIENCE).run_once("1h", body).await.map(Result::unwrap)
}

/// Waits until there are so many `rows`. Unlike a loop over [`Database::count`], it starts only one
/// session.
pub async fn until_count(database: &Database, rows: &str, expected: i64) {
    let (session, sql) = (database.connect().await, format!("SELECT count(*) FROM {rows}"));
    // A sweep that a busy machine has slowed down rests for fifty times as long.
    within(secs(100), &format!("{expected} of {rows}"), async {
        while session.query_one(&sql, &[]).await.unwrap().get::<_, i64>(0) != expected {
            sleep(ms(50)).await;
        }
    })
    .await;
}

/// The server's sessions for the library's clients of the current database.
pub const SESSIONS: &str =
    "pg_stat_activity WHERE datname = current_database() AND application_name = 'cluster-lock'";

/// Uses each thing that has a procedure or a table of its own.
pub async fn assert_everything_works(client: &Client) {
    let body = async {
        fencing_token().await.unwrap();
        assert_eq!(client.inspect("key").await.unwrap().unwrap().holders.len(), 1);
    };
    client.lock("key").timeout(PATIENCE).run(body).await.unwrap();
    client.concurrency_limit("key", 2).run(async {}).await.unwrap();
    run_once(client, "once").await.unwrap();
    assert_error!(run_once(client, "once").await, AlreadyDone);
    assert!(matches!(client.revoke("once").await.unwrap(), Revocation::Freed(_)));
    let limit = client.rate_limit("key", 5, "1h");
    assert_eq!(limit.clone().check().await.unwrap().remaining, 4);
    limit.reset().await.unwrap();
}

/// `old` is inside the lock "key" when `fault` strikes, and hears nothing more through its `link`.
/// Its body must not be polled once that of `new` has begun, which must not wait for the old lease.
pub async fn assert_succession(old: &Client, link: &Proxy, new: &Client, fault: impl FnOnce()) {
    let (inside, entered) = (Cell::new(false), Cell::new(false));
    let work = async {
        inside.set(true);
        while !entered.get() {
            sleep(ms(2)).await;
        }
        panic!("two bodies were inside at once");
    };
    let holder = old.lock("key").lease("10m").duration("10m").run(work);
    let successor = async {
        eventually("the first holder is inside", || inside.get()).await;
        link.blackhole_all();
        fault();
        let guard = take(new, "key").await;
        entered.set(true);
        sleep(ms(100)).await;
        link.heal();
        guard
    };
    let (outcome, _guard): (Result<(), _>, _) = join!(holder, successor);
    assert_error!(outcome, Lost);
}

/// The error of one try, whose message has each of `words` and no password.
pub async fn failure(builder: ClientBuilder, words: &[&str]) -> Error {
    let call = async { builder.build()?.lock("key").timeout(0).run(forbidden()).await };
    let error = call.await.unwrap_err();
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "not all of {words:?} in: {message}");
    assert!(!format!("{message} {error:?}").contains("secret"), "{error:?}");
    error
}

pub async fn assert_misconfigured(builder: ClientBuilder, words: &[&str]) {
    let error = failure(builder, words).await;
    assert!(matches!(error, Error::Config { .. }), "{error:?}");
}

/// From 2 s after `strike` until `heal`, a body of `client` is not polled. It keeps its lock.
pub async fn assert_body_is_paused(client: &Client, strike: impl FnOnce(), heal: impl FnOnce()) {
    let (polls, done) = (Cell::new(0), Cell::new(false));
    let work = async {
        while !done.get() {
            polls.set(polls.get() + 1);
            sleep(ms(5)).await;
        }
    };
    let outage = async {
        eventually("the body is inside", || polls.get() > 0).await;
        strike();
        sleep(secs(2)).await;
        let paused_at = polls.get();
        sleep(secs(2)).await;
        assert_eq!(polls.get(), paused_at, "the body ran unconfirmed");
        heal();
        done.set(true);
    };
    join!(client.lock("key").run(work), outage).0.unwrap();
}

pub async fn until_waited_for(client: &Client, key: &str) {
    soon("a waiter", async {
        while client.inspect(key).await.unwrap().is_none_or(|lock| lock.waiters.is_empty()) {
            sleep(ms(5)).await;
        }
    })
    .await;
}
