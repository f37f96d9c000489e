//! Clients built from an application's own pool or its settings.

use deadpool_redis::{Config, ConnectionAddr, ConnectionInfo, PoolConfig, Runtime};

use crate::rig::*;

#[test]
fn a_client_is_built_from_a_pool_or_its_settings() {
    concurrently![
        an_exhausted_pool_holds_up_no_renewal_or_release,
        settings_lead_to_the_same_server
    ];
}

async fn an_exhausted_pool_holds_up_no_renewal_or_release() {
    let (server, room) = (RedisServer::start_with(&["--requirepass", "hunter2"]), Room::default());
    let url = format!("redis://:hunter2@{}", server.addr());
    let config = Config { pool: Some(PoolConfig::new(1)), ..Config::from_url(&url) };
    let pool = config.create_pool(Some(Runtime::Tokio1)).unwrap();
    let mut only_connection = pool.get().await.unwrap();
    let builder = Client::builder().deadpool_pool(pool).lease(3);
    let (a, b) = (builder.clone().build().unwrap(), client(url));
    assert!(!format!("{builder:?} {a:?}").contains("hunter2"));

    let guard = a.lock("key").acquire().await.unwrap();
    let waiters = [&a, &b]
        .into_iter()
        .cycle()
        .take(100)
        .map(|client| client.lock("key").run(room.stay(ms(1))));
    let mut waiters = pin!(try_join_all(waiters));
    stays_pending(secs(4), waiters.as_mut()).await;
    assert_eq!(room.visits(), 0);
    guard.release().await.unwrap();
    soon("every waiter enters", waiters).await.unwrap();
    assert_eq!((room.visits(), room.peak()), (100, 1));
    only_connection.set_response_timeout(PATIENCE);
    redis::cmd("PING").exec_async(&mut only_connection).await.unwrap();
}

async fn settings_lead_to_the_same_server() {
    let server = RedisServer::start();
    let connection = ConnectionInfo {
        addr: ConnectionAddr::Tcp("127.0.0.1".into(), server.port()),
        ..Default::default()
    };
    for config in [Config::from_url(server.url()), Config::from_connection_info(connection.clone())]
    {
        let client = Client::builder().deadpool_config(&config).build().unwrap();
        assert!(client.lock("key").run(async { server.exists(STORED) }).await.unwrap());
    }
    let both = Config { connection: Some(connection), ..Config::from_url(server.url()) };
    assert_error!(Client::builder().deadpool_config(&both).build(), Config);
}
