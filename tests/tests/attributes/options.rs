//! Each option reaches the runtime, however it is written.

use std::future::pending;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use cluster_lock::{Algorithm, Client, Error, OnLost, cluster_lock, concurrency_limit, rate_limit};
use testbed::{ms, secs};
use tokio::time::{Instant, sleep};

use crate::{hold, inside, is_held, use_memory};

/// The result of a call, and how many whole seconds it took.
async fn timed<T>(call: impl Future<Output = T>) -> (T, u64) {
    let start = Instant::now();
    (call.await, start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn every_way_to_write_a_time() {
    const MINUTE: u32 = 60;

    macro_rules! assert_duration {
        ($time:expr, $expected:expr) => {{
            #[cluster_lock("'time'", duration = $time)]
            async fn outstay() -> Result<(), Error> {
                pending().await
            }
            assert!(matches!(outstay().await, Err(Error::Expired { duration, .. }) if duration == $expected));
        }};
    }

    use_memory();
    assert_duration!(120, secs(120));
    assert_duration!(0.5, ms(500));
    assert_duration!(1_000u64, secs(1000));
    assert_duration!(5 * 60, secs(300));
    assert_duration!((9 - 2) / 2 * 10 + -1, secs(29));
    assert_duration!(MINUTE, secs(60));
    assert_duration!("250ms", ms(250));
    assert_duration!(" 1M 30S ", secs(90));
    assert_duration!("30", secs(30));
    assert_duration!(Duration::from_secs(7), secs(7));
}

#[tokio::test(start_paused = true)]
async fn timeout_defaults_and_one_try() {
    macro_rules! seconds_until_busy {
        ($($options:tt)*) => {{
            #[cluster_lock("'taken'", $($options)*)]
            async fn wait() -> Result<(), Error> {
                Ok(())
            }
            let (outcome, seconds) = timed(wait()).await;
            assert!(matches!(outcome, Err(Error::Busy { .. })), "{outcome:?}");
            seconds
        }};
    }

    let _taken = hold("taken").await;
    assert_eq!(seconds_until_busy!(), 120);
    assert_eq!(seconds_until_busy!(timeout = 3), 3);
    assert_eq!(seconds_until_busy!(timeout = 0), 0);
    assert_eq!(seconds_until_busy!(timeout = -1), 0);
    assert_eq!(seconds_until_busy!(at_least = 5), 0);
    assert_eq!(seconds_until_busy!(timeout = 2, at_least = 5), 2);
}

#[tokio::test(start_paused = true)]
async fn a_body_may_outlast_its_duration_only_if_told() {
    macro_rules! outlast {
        ($($options:tt)*) => {{
            #[cluster_lock("'long'", $($options)*)]
            async fn held_after_ten_minutes() -> Result<bool, Error> {
                sleep(secs(600)).await;
                Ok(is_held("long").await)
            }
            held_after_ten_minutes().await
        }};
    }

    use_memory();
    assert!(matches!(outlast!(), Err(Error::Expired { duration, .. }) if duration == secs(300)));
    assert!(matches!(outlast!(on_lost = "cancel"), Err(Error::Expired { .. })));
    assert!(matches!(outlast!(duration = "forever"), Ok(true)));
    assert!(matches!(outlast!(on_lost = "Finish"), Ok(false)));
    assert!(matches!(outlast!(on_lost = OnLost::Finish), Ok(false)));
}

#[tokio::test(start_paused = true)]
async fn at_least_keeps_the_key_after_the_return() {
    #[cluster_lock("'nightly'", at_least = "1m")]
    async fn job() -> Result<(), Error> {
        Ok(())
    }

    use_memory();
    job().await.unwrap();
    sleep(secs(59)).await;
    assert!(matches!(job().await, Err(Error::Busy { .. })));
    sleep(secs(2)).await;
    job().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn shared_calls_run_together_and_exclude_plain_ones() {
    #[cluster_lock("'page'", shared)]
    async fn read() -> Result<(), Error> {
        sleep(secs(10)).await;
        Ok(())
    }

    #[cluster_lock("'page'", shared = false)]
    async fn write() -> Result<(), Error> {
        sleep(secs(10)).await;
        Ok(())
    }

    use_memory();
    assert!(matches!(timed(async { tokio::try_join!(read(), read(), read()) }).await, (Ok(_), 10)));
    assert!(matches!(timed(async { tokio::try_join!(read(), write()) }).await, (Ok(_), 20)));
}

#[tokio::test(start_paused = true)]
async fn options_read_the_arguments_and_bad_values_are_config_errors() {
    struct Plan {
        seats: usize,
        window: String,
    }

    impl Plan {
        #[concurrency_limit(max = self.seats, timeout = patience)]
        async fn work(&self, patience: f32) -> Result<(), Error> {
            sleep(secs(10)).await;
            Ok(())
        }

        #[rate_limit(limit = self.seats, per = self.window, cost = items.len())]
        async fn send(&self, items: Vec<u8>) -> Result<Vec<u8>, Error> {
            Ok(items)
        }
    }

    use_memory();
    let plan = Plan { seats: 2, window: "1m".into() };
    let outcomes = tokio::join!(plan.work(0.0), plan.work(0.0), plan.work(1.0), plan.work(11.0));
    assert!(
        matches!(outcomes, (Ok(()), Ok(()), Err(Error::AtCapacity { max: 2, .. }), Ok(()))),
        "{outcomes:?}"
    );
    assert!(matches!(plan.send(vec![1, 2, 3]).await, Err(Error::Config { setting: "cost", .. })));
    plan.send(vec![1, 2]).await.unwrap();
    assert!(matches!(plan.send(vec![1]).await, Err(Error::RateLimited { .. })));

    assert!(matches!(plan.work(-2.0).await, Err(Error::Config { setting: "timeout", .. })));
    let plan = Plan { seats: 0, ..plan };
    assert!(matches!(plan.work(0.0).await, Err(Error::AtCapacity { max: 0, .. })));
    let plan = Plan { seats: 1, window: "soon".into() };
    assert!(matches!(plan.send(vec![1]).await, Err(Error::Config { setting: "per", .. })));
}

#[tokio::test(start_paused = true)]
async fn each_algorithm_admits_in_its_own_way() {
    /// The calls admitted out of one at the start, four after 5 s and four after 11 s.
    macro_rules! admitted {
        ($name:literal, $($options:tt)*) => {{
            #[rate_limit(limit = 4, per = 10, name = $name, $($options)*)]
            async fn call() -> Result<(), Error> {
                Ok(())
            }
            let mut admitted = Vec::new();
            for (pause, calls) in [(0, 1), (5, 4), (6, 4)] {
                sleep(secs(pause)).await;
                let outcomes = futures_util::future::join_all((0..calls).map(|_| call())).await;
                admitted.push(outcomes.iter().flatten().count());
            }
            admitted
        }};
    }

    use_memory();
    assert_eq!(admitted!("default",), [1, 3, 1]);
    assert_eq!(admitted!("sliding", algorithm = "sliding"), [1, 3, 1]);
    assert_eq!(admitted!("fixed", algorithm = "fixed"), [1, 3, 4]);
    assert_eq!(admitted!("bucket", algorithm = "bucket"), [1, 4, 2]);
    assert_eq!(admitted!("burst", algorithm = Algorithm::Bucket, burst = 1), [1, 1, 1]);
    assert_eq!(admitted!("cost", cost = 2), [1, 1, 1]);
    assert_eq!(admitted!("timeout", timeout = 60), [1, 4, 4]);
}

#[tokio::test]
async fn a_false_when_evaluates_nothing_else() {
    #[cluster_lock("'user:' + id.unwrap()", when = id.is_some(), client = client.unwrap(), timeout = id.unwrap())]
    async fn visit(id: Option<u8>, client: Option<&Client>) -> Result<bool, Error> {
        Ok(is_held("user:0").await)
    }

    let client = use_memory();
    assert!(visit(Some(0), Some(client)).await.unwrap());
    assert!(!visit(None, None).await.unwrap());
}

#[tokio::test]
async fn the_client_option_replaces_the_global_client() {
    #[cluster_lock("'own'", client = locks)]
    async fn with(locks: Client) -> Result<bool, Error> {
        assert!(matches!(locks.lock("own").timeout(0).acquire().await, Err(Error::Busy { .. })));
        Ok(is_held("own").await)
    }

    #[cluster_lock("'own'")]
    async fn without() -> Result<(), Error> {
        inside("own").await;
        Ok(())
    }

    use_memory();
    let other = Client::builder().url("memory://?isolate=runtime").prefix("other").build().unwrap();
    assert!(!with(other).await.unwrap());
    without().await.unwrap();
}

#[tokio::test]
async fn each_option_may_lock_the_same_mutex() {
    struct Plan {
        locks: Client,
        user: u8,
        limit: u32,
        per: String,
        algorithm: Algorithm,
    }
    struct Service(Mutex<Plan>);

    impl Service {
        /// Panics where `lock` would deadlock.
        fn plan(&self) -> MutexGuard<'_, Plan> {
            self.0.try_lock().unwrap()
        }

        #[rate_limit(
            "self.plan().user + self.plan().user",
            limit = &self.plan().limit,
            per = self.plan().per,
            cost = self.plan().limit,
            timeout = self.plan().user,
            algorithm = self.plan().algorithm,
            when = self.plan().limit > 0,
            client = self.plan().locks,
            name = self.plan().per
        )]
        #[cluster_lock(keys = self.plan().per.split(' '), lease = self.plan().per, client = self.plan().locks)]
        async fn call(&self) -> Result<u32, Error> {
            Ok(self.plan().limit)
        }
    }

    let (locks, algorithm) = (use_memory().clone(), Algorithm::Fixed);
    let service =
        Service(Mutex::new(Plan { locks, user: 0, limit: 2, per: "1h".into(), algorithm }));
    let calls = tokio::spawn(async move { (service.call().await, service.call().await) });
    assert!(matches!(calls.await, Ok((Ok(2), Err(Error::RateLimited { .. })))));
}

#[tokio::test]
async fn arithmetic_on_literals_is_not_bound_to_i32() {
    #[rate_limit(limit = 3 * 1024 * 1024 * 1024, per = 60, timeout = 100 * 365 * 24 * 60 * 60, cost = bytes)]
    async fn upload(bytes: u64) -> Result<(), Error> {
        Ok(())
    }

    use_memory();
    upload(3 << 30).await.unwrap();
    assert!(matches!(upload((3 << 30) + 1).await, Err(Error::Config { setting: "cost", .. })));
}

#[tokio::test]
async fn a_name_may_come_from_the_arguments() {
    struct Api {
        name: String,
    }

    #[async_trait::async_trait]
    trait Call {
        async fn boxed(&self) -> Result<(), Error>;
    }

    #[async_trait::async_trait]
    impl Call for Api {
        #[rate_limit(limit = 1, per = 60, name = &self.name)]
        async fn boxed(&self) -> Result<(), Error> {
            Ok(())
        }
    }

    impl Api {
        #[rate_limit(limit = 1, per = 60, name = self.name)]
        async fn field(&self) -> Result<(), Error> {
            Ok(())
        }
    }

    #[rate_limit(limit = 1, per = 60, name = name)]
    async fn argument(name: &str) -> Result<(), Error> {
        Ok(())
    }

    use_memory();
    let api = Api { name: "maps".into() };
    api.field().await.unwrap();
    assert!(matches!(api.boxed().await, Err(Error::RateLimited { .. })));
    assert!(matches!(argument(&api.name).await, Err(Error::RateLimited { .. })));
    argument("mail").await.unwrap();
}
