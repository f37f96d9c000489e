//! The attributes on functions that block their thread.

use std::thread;

use cluster_lock::{
    Client, Error, cluster_lock, concurrency_limit, confirmed_blocking, fencing_token_blocking,
    rate_limit,
};
use testbed::{RedisServer, Room, assert_error, client, isolated, ms, secs};

use crate::use_memory;

#[rate_limit("id", limit = 1000, per = 1, blocking, client = locks)]
#[cluster_lock("report:{id}", blocking, client = locks)]
#[concurrency_limit(max = 2, timeout = 60, blocking, client = locks)]
fn render(locks: &Client, id: u32, room: &Room) -> Result<u64, Error> {
    confirmed_blocking()?;
    room.block_during(|| thread::sleep(ms(1)));
    token_of(locks, id)
}

#[cluster_lock("report:{id}", timeout = 0, blocking, client = locks)]
fn token_of(locks: &Client, id: u32) -> Result<u64, Error> {
    fencing_token_blocking()
}

#[test]
fn threads_need_no_runtime_and_are_reentrant() {
    let (redis, room) = (RedisServer::start(), Room::default());
    let clients = [(); 2].map(|()| client(redis.url()));
    thread::scope(|scope| {
        for locks in clients.iter().cycle().take(4) {
            scope.spawn(|| {
                let tokens = [(); 10].map(|()| render(locks, 7, &room).unwrap());
                assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
            });
        }
    });
    assert_eq!((room.visits(), room.peak()), (40, 1));
    assert!(!redis.exists("cluster-lock:report:7"));
}

#[tokio::test]
async fn a_call_works_inside_the_runtime_that_it_blocks() {
    let redis = RedisServer::start();
    let locks = client(redis.url());
    render(&locks, 7, &Room::default()).unwrap();
    let nested = locks.lock("report:7").run(async { token_of(&locks, 7) });
    nested.await.unwrap().expect("it enters what its async caller holds");

    let quota = || locks.rate_limit("key", 1, "200ms").timeout(10).check_blocking();
    assert_eq!([quota().unwrap().remaining, quota().unwrap().remaining], [0, 0]);
}

#[tokio::test]
async fn on_memory_a_wait_ends_though_its_runtime_is_blocked() {
    let locks = isolated();
    let _guard = locks.lock("key").acquire().await.unwrap();
    assert_error!(locks.lock("key").timeout(ms(50)).acquire_blocking(), Busy);
}

#[tokio::test(start_paused = true)]
async fn on_memory_a_quota_follows_the_paused_clock() {
    #[rate_limit(limit = 1, per = "1h", blocking, fallback = is_late)]
    fn send() -> bool {
        true
    }

    fn is_late(error: Error) -> bool {
        !error.is_refusal()
    }

    use_memory();
    assert_eq!([send(), send()], [true, false]);
    tokio::time::advance(secs(4000)).await;
    assert!(send());
}

#[tokio::test]
async fn a_method_can_lend_its_state_and_return_early() {
    struct Shelf(Vec<u8>);

    impl Shelf {
        #[cluster_lock("'shelf'", blocking, when = index < 9)]
        fn get(&mut self, index: usize) -> anyhow::Result<&mut u8> {
            if index == 0 {
                return Ok(&mut self.0[0]);
            }
            self.0.get_mut(index).ok_or_else(|| anyhow::anyhow!("no such place"))
        }
    }

    use_memory();
    let mut shelf = Shelf(vec![1, 2]);
    *shelf.get(1).unwrap() += *shelf.get(0).unwrap();
    assert!(shelf.get(9).is_err());
    assert_eq!(shelf.0, [1, 3]);
}

#[tokio::test]
async fn arguments_are_dropped_before_the_release() {
    struct Witness;

    impl Drop for Witness {
        fn drop(&mut self) {
            assert_error!(use_memory().lock("key").timeout(0).acquire_blocking(), Busy);
        }
    }

    #[cluster_lock("'key'", blocking)]
    fn call(_named: Witness, _: Witness) -> Result<(), Error> {
        Ok(())
    }

    use_memory();
    call(Witness, Witness).unwrap();
}

#[tokio::test]
async fn a_rate_limit_runs_a_closure_only_if_it_is_admitted() {
    let limit = isolated().rate_limit("key", 1, "1h");
    assert_eq!(limit.clone().run_blocking(|| 7).await.unwrap(), 7);
    assert_error!(limit.run_blocking(|| unreachable!("it was refused")).await, RateLimited);
}

#[test]
fn the_checks_say_when_there_is_no_lock() {
    assert_error!(confirmed_blocking(), Config);
    assert_error!(fencing_token_blocking(), Config);
}

#[test]
fn a_body_that_has_no_runtime_cannot_hold_up_renewals() {
    let redis = RedisServer::start();
    let (locks, room) = (client(redis.url()), Room::default());
    let guard = locks.lock("key").lease(3).acquire_blocking().unwrap();

    let (inside, (finish, told)) = (room.clone(), std::sync::mpsc::channel::<()>());
    let call = client("memory://").lock("stalls").run_to_end(async move {
        tokio::task::yield_now().await;
        inside.block_during(|| _ = told.recv());
    });
    assert!(futures_util::FutureExt::now_or_never(call).is_none());
    testbed::eventually_blocking("the body blocks", || room.inside() == 1);
    thread::sleep(secs(4));
    let is_held = redis.exists(testbed::STORED);
    drop(finish);
    assert!(is_held);
    guard.release_blocking().unwrap();
}
