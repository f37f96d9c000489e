//! A webhook whose sender hangs up while `COMMIT` is on its way, and sends the event again.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use cluster_lock::{Client, Error, cluster_lock};
use futures_util::future::join_all;
use testbed::{PostgresServer, RedisServer, client, ms, secs, soon};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_postgres::NoTls;

use crate::{serve, wire};

const EVENTS: i32 = 1000;
/// In a burst, no duplicate would be served quickly enough to overtake a commit of 5 ms.
const APART: Duration = ms(12);

/// A deferred trigger makes the commit slow. No constraint keeps a second credit out.
const SCHEMA: &str = "
    CREATE TABLE credits (event int, pause float8);
    CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(NEW.pause); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER slow_commit AFTER INSERT ON credits
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger();";

/// One process of the service, which serves one request at a time.
struct Replica {
    locks: Client,
    database: tokio_postgres::Client,
    commit_takes: Duration,
    /// Rings when a new event is found, and again when its commit is sent.
    progress: Notify,
}

impl Replica {
    async fn credit(&self, event: i32) {
        let check = format!("BEGIN; SELECT 1 FROM credits WHERE event = {event}");
        let answer = self.database.simple_query(&check).await.unwrap();
        if !answer.iter().any(|it| matches!(it, tokio_postgres::SimpleQueryMessage::Row(_))) {
            self.progress.notify_one();
            // Meanwhile the duplicate joins the line.
            sleep(ms(20)).await;
            let pause = self.commit_takes.as_secs_f64();
            let insert = format!("INSERT INTO credits VALUES ({event}, {pause})");
            self.database.batch_execute(&insert).await.unwrap();
            self.progress.notify_one();
        }
        self.database.batch_execute("COMMIT").await.unwrap();
    }
}

#[cluster_lock("event:{event}", client = replica.locks)]
async fn by_default(
    State(replica): State<Arc<Replica>>,
    Path(event): Path<i32>,
) -> Result<(), Error> {
    replica.credit(event).await;
    Ok(())
}

#[cluster_lock("event:{event}", on_drop = "finish", client = replica.locks)]
async fn to_end(State(replica): State<Arc<Replica>>, Path(event): Path<i32>) -> Result<(), Error> {
    replica.credit(event).await;
    Ok(())
}

async fn connect(postgres: &PostgresServer) -> tokio_postgres::Client {
    let (database, connection) = tokio_postgres::connect(&postgres.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    database
}

/// Sends each event twice, to two replicas, and asserts that it is credited once.
async fn deliver_twice(route: &str, commit_takes: Duration, side_by_side: i32) {
    let redis = RedisServer::start();
    let postgres = PostgresServer::start_with(&[&format!("max_connections={}", side_by_side * 3)]);
    let books = connect(&postgres).await;
    books.batch_execute(SCHEMA).await.unwrap();

    let locks = [(); 2].map(|()| client(redis.url()));
    let start = async |locks: &Client| -> (Arc<Replica>, SocketAddr) {
        let (locks, database) = (locks.clone(), connect(&postgres).await);
        // The first commit of a connection loads the trigger's language, which is slow.
        database.batch_execute("INSERT INTO credits VALUES (-1, 0)").await.unwrap();
        let replica = Arc::new(Replica { locks, database, commit_takes, progress: Notify::new() });
        let app = Router::new()
            .route("/default/{event}", get(by_default))
            .route("/finish/{event}", get(to_end));
        (replica.clone(), serve(app.with_state(replica)).await)
    };
    let mut pairs = Vec::new();
    for pair in 0..side_by_side as usize {
        // In every other pair the duplicate waits in the same process.
        pairs.push((start(&locks[0]).await, start(&locks[pair % 2]).await.1));
    }

    let first_event = Instant::now();
    join_all(pairs.iter().zip(0..).map(async |(((replica, first), second), offset)| {
        for event in (offset..EVENTS).step_by(side_by_side as usize) {
            sleep_until(first_event + APART * event as u32).await;
            let path = format!("/{route}/{event}");
            let mut sender = TcpStream::connect(first).await.unwrap();
            let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n");
            sender.write_all(request.as_bytes()).await.unwrap();
            soon("the handler enters", replica.progress.notified()).await;
            let hang_up = async {
                soon("the handler commits", replica.progress.notified()).await;
                if event % 2 == 1 {
                    sleep(ms(1)).await;
                }
                drop(sender);
            };
            let (status, ()) = tokio::join!(wire::status(*second, &path, &[]), hang_up);
            assert_eq!(status, 200);
        }
    }))
    .await;

    let count = "SELECT count(*), count(DISTINCT event) FROM credits WHERE event >= 0";
    let row = books.query_one(count, &[]).await.unwrap();
    assert_eq!([row.get::<_, i64>(0), row.get(1)], [i64::from(EVENTS); 2]);
}

#[tokio::test]
async fn by_default_a_quick_commit_is_never_repeated() {
    deliver_twice("default", ms(5), 100).await;
}

#[tokio::test]
async fn with_finish_a_commit_that_outlasts_the_cooldown_is_never_repeated() {
    deliver_twice("finish", secs(3), 200).await;
}
