//! The attributes against a real server, where the rest of these tests use `memory://`.

use cluster_lock::{Client, Error, cluster_lock, concurrency_limit, rate_limit};
use testbed::{Port, RedisServer};

fn client(url: &str) -> Client {
    Client::builder().url(url).prefix("app").build().unwrap()
}

#[tokio::test]
async fn the_key_lives_under_the_prefix_for_its_lease() {
    #[cluster_lock("'shop:' + id", lease = "10m", duration = "1h", client = locks)]
    async fn time_to_live(locks: &Client, redis: &RedisServer, id: &str) -> Result<i64, Error> {
        Ok(redis.pttl(&format!("app:shop:{id}")))
    }

    let redis = RedisServer::start();
    let locks = client(&redis.url());
    for id in ["7", "{a} b\r\n'é'"] {
        let millis = time_to_live(&locks, &redis, id).await.unwrap();
        assert!((500_000..=600_000).contains(&millis), "{millis}");
        locks.flush().await;
        assert!(!redis.exists(&format!("app:shop:{id}")));
    }
}

#[tokio::test]
async fn without_a_backend_only_limits_that_say_so_run_their_body() {
    macro_rules! call {
        ($attribute:ident $($options:tt)*) => {{
            #[$attribute("'key'", client = locks $($options)*)]
            async fn call(locks: &Client) -> Result<(), Error> {
                Ok(())
            }
            call
        }};
    }

    let unused = Port::reserve();
    let locks = client(&format!("redis://127.0.0.1:{unused}"));
    let outcomes = tokio::join!(
        call!(cluster_lock)(&locks),
        call!(concurrency_limit, max = 1)(&locks),
        call!(rate_limit, limit = 1, per = 1, on_unavailable = "refuse")(&locks),
        call!(concurrency_limit, max = 1, on_unavailable = "run")(&locks),
        call!(rate_limit, limit = 1, per = 1, on_unavailable = "run")(&locks),
    );
    use Error::Unavailable;
    assert!(
        matches!(
            outcomes,
            (
                Err(Unavailable { .. }),
                Err(Unavailable { .. }),
                Err(Unavailable { .. }),
                Ok(()),
                Ok(())
            )
        ),
        "{outcomes:?}"
    );
}
