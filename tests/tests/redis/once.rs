//! `once_per` among real processes, and under faults. The benchmark has the tight figures.

use std::sync::Arc;

use cluster_lock::cluster_lock;
use futures_util::future::select_all;
use redis::AsyncCommands;
use tokio::task::spawn_blocking;

use crate::rig::*;

const PROCESSES: usize = 4;
const CALLS_EACH: usize = 50;

async fn succeed() -> Result<(), ()> {
    Ok(())
}

fn spawn_all(server: &RedisServer) -> Vec<Child> {
    (0..PROCESSES).map(|_| Child::rerun(&[("CLUSTER_LOCK_URL", &server.url())])).collect()
}

/// The test decides how the work ends.
#[cluster_lock("hook:{id}", once_per = "1h", lease = 3)]
async fn deliver(id: u32, parent: Arc<Parent>) -> anyhow::Result<()> {
    parent.say("working");
    let order = spawn_blocking(move || parent.hear()).await?;
    anyhow::ensure!(order == "succeed", "failed");
    Ok(())
}

#[tokio::test]
async fn deliveries_succeed_once_after_a_failure_and_a_crash() {
    if let Some(parent) = Parent::of_rerun().map(Arc::new) {
        let outcomes = join_all((0..CALLS_EACH).map(|_| deliver(7, parent.clone()))).await;
        for outcome in outcomes {
            parent.say(match outcome.map_err(anyhow::Error::downcast) {
                Ok(()) => "succeeded".to_owned(),
                Err(Ok(Error::AlreadyDone { .. })) => "done".to_owned(),
                Err(Ok(error)) => error.to_string(),
                Err(Err(error)) => error.to_string(),
            });
        }
        return;
    }
    let server = RedisServer::start();
    let mut children = spawn_all(&server);
    let next_worker = async |children: &mut Vec<Child>| {
        let (line, index, _) = select_all(children.iter_mut().map(|it| Box::pin(it.hear()))).await;
        assert_eq!(line, "working");
        index
    };

    let failing = next_worker(&mut children).await;
    children[failing].say("fail");
    let killed = next_worker(&mut children).await;
    children.remove(killed).kill();
    let last = next_worker(&mut children).await;
    children[last].say("succeed");
    let succeeded = Instant::now();

    let lines = join_all(children.into_iter().map(Child::finish)).await.concat();
    assert_took(succeeded, ms(0), ms(50));
    let count = |word| lines.iter().filter(|line| *line == word).count();
    let failed = usize::from(failing != killed);
    let rest = (PROCESSES - 1) * CALLS_EACH - 1 - failed;
    assert_eq!(["succeeded", "failed", "done", "working"].map(count), [1, failed, rest, 0]);
    assert!(server.pttl("cluster-lock:hook:7") > 3_000_000, "an exit has shortened the mark");
}

#[cluster_lock("page:{id}", once_per = 60, fallback = async |_| cached(id, cache).await)]
async fn page(id: u32, cache: &redis::Client) -> redis::RedisResult<u32> {
    sleep(ms(500)).await;
    // The page is the number of times that it has been computed.
    testbed::patient_connection(cache).await.incr(id, 1).await
}

async fn cached(id: u32, cache: &redis::Client) -> redis::RedisResult<u32> {
    testbed::patient_connection(cache).await.get(id).await
}

#[tokio::test]
async fn a_stampede_computes_once() {
    if let Some(parent) = Parent::of_rerun() {
        let cache = redis::Client::open(std::env::var("CLUSTER_LOCK_URL").unwrap()).unwrap();
        Client::global().unwrap().lock("warm-up").run(async {}).await.unwrap();
        parent.say("ready");
        parent.hear();
        let pages = try_join_all((0..CALLS_EACH).map(|_| page(7, &cache))).await.unwrap();
        return pages.into_iter().for_each(|page| parent.say(page));
    }
    let server = RedisServer::start();
    let mut children = spawn_all(&server);
    join_all(children.iter_mut().map(Child::hear)).await;
    let start = Instant::now();
    children.iter().for_each(|child| child.say("go"));
    let pages = join_all(children.into_iter().map(Child::finish)).await.concat();
    assert_took(start, ms(500), ms(600));
    assert_eq!(pages, ["1"; PROCESSES * CALLS_EACH]);
}

#[tokio::test]
async fn an_exit_sends_the_mark_of_a_nested_call_and_none_for_unfinished_work() {
    if Parent::of_rerun().is_some() {
        let lock = |key| Client::global().unwrap().lock(key);
        let work = async {
            lock("done").run_once("1h", succeed()).await.unwrap().unwrap();
            std::process::exit(0)
        };
        let work = lock("unfinished").run_once::<_, (), ()>("1h", work);
        return drop(lock("done").run(work).await);
    }
    let server = RedisServer::start();
    Child::rerun(&[("CLUSTER_LOCK_URL", &server.url())]).finish().await;
    assert!(server.pttl("cluster-lock:done") > 3_000_000);
    let next = client(server.url());
    assert_error!(next.lock("done").run(forbidden()).await, AlreadyDone);
    next.lock("unfinished").timeout(PATIENCE).run(async {}).await.unwrap();
}

#[test]
fn the_mark_reaches_redis_and_every_waiter() {
    concurrently![every_waiting_process_is_woken, a_mark_is_sent_again_after_an_outage];
}

/// A waiter that nobody woke would ask again after half a second, so the twenty rounds would take
/// ten seconds.
async fn every_waiting_process_is_woken() {
    let rig = Rig::start().await;
    let waiters = [(); 3].map(|()| client(rig.server.url()));
    let mut waited = Duration::ZERO;
    for key in 0..20 {
        let guard = rig.b.lock(key).acquire_once("1h").await.unwrap();
        let calls = join_all(waiters.iter().map(|waiter| waiter.lock(key).run(forbidden())));
        let (outcomes, marked) = join!(calls, async {
            while rig.b.inspect(key).await.unwrap().unwrap().waiters.len() < waiters.len() {
                sleep(ms(5)).await;
            }
            guard.release_done().await.unwrap();
            Instant::now()
        });
        waited += marked.elapsed();
        assert!(outcomes.iter().all(|it| matches!(it, Err(Error::AlreadyDone { .. }))));
    }
    assert!(waited < SLACK, "the waiters were told {waited:?} after the marks, in all");
}

async fn a_mark_is_sent_again_after_an_outage() {
    let rig = Rig::start().await;
    let work = async {
        rig.proxy.refuse();
        Ok::<_, ()>(Instant::now())
    };
    let succeeded = rig.a.lock("key").run_once("1h", work).await.unwrap().unwrap();
    // The call waits for the mark as for any release, and the lease keeps others out meanwhile.
    assert_took(succeeded, ms(990), secs(1));
    assert_error!(rig.b.lock("key").timeout(0).run(forbidden()).await, Busy);
    rig.proxy.heal();
    assert_error!(rig.b.lock("key").timeout(PATIENCE).run(forbidden()).await, AlreadyDone);
}
