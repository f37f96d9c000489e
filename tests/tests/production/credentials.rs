//! Credentials that rotate.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use crate::rig::*;

#[test]
fn credentials_come_from_a_provider() {
    concurrently![
        a_body_keeps_its_lock_while_the_password_changes,
        a_lock_that_is_lost_to_a_refused_login_says_so,
        an_answer_serves_many_connections,
        a_failing_provider_is_an_outage,
        a_refused_answer_is_a_config_error_and_seldom_asked_for,
        a_provider_that_blocks_stalls_no_other_lock,
        a_cluster_uses_it,
        a_primary_uses_it_and_its_sentinel_does_not
    ];
}

/// Issues the password of the user "app".
#[derive(Clone, Default)]
struct Issuer {
    password: Arc<Mutex<String>>,
    asked: Arc<AtomicUsize>,
}

impl Issuer {
    fn rotate(&self, server: &RedisServer, password: &str) {
        *self.password.lock().unwrap() = password.to_owned();
        user(server, &["resetpass", &format!(">{password}")]);
        server.run(&["CLIENT", "KILL", "USER", "app"]);
    }

    fn at(&self, url: String) -> ClientBuilder {
        let this = self.clone();
        at(url).restart_pause(false).credentials_provider(async move || {
            // It needs a runtime, as a request over HTTP would.
            sleep(ms(1)).await;
            this.asked.fetch_add(1, SeqCst);
            Ok::<_, String>(("app".to_owned(), this.password.lock().unwrap().clone()))
        })
    }
}

fn locked_server() -> (RedisServer, Issuer) {
    let (server, issuer) = (RedisServer::start_with(&["--requirepass", "root"]), Issuer::default());
    issuer.rotate(&server, "secret-0");
    (server, issuer)
}

/// The body blocks its runtime, which the provider must not need.
async fn a_body_keeps_its_lock_while_the_password_changes() {
    let (server, issuer) = locked_server();
    let client = issuer.at(server.url()).lease(3).build().unwrap();
    let body = async {
        for turn in 1..=3 {
            issuer.rotate(&server, &format!("secret-{turn}"));
            std::thread::sleep(ms(3300));
            assert!(server.exists(STORED), "the lease ran out");
        }
    };
    client.lock("key").run(body).await.unwrap();
}

async fn a_lock_that_is_lost_to_a_refused_login_says_so() {
    let (server, issuer) = locked_server();
    let body = async {
        user(&server, &["off"]);
        server.run(&["CLIENT", "KILL", "USER", "app"]);
        pending::<()>().await;
    };
    let call = issuer.at(server.url()).lease(3).build().unwrap().lock("key").run(body).await;
    let message = assert_error!(call, Lost).to_string();
    assert!(message.contains("credentials_provider") && !message.contains("secret"), "{message}");
}

async fn an_answer_serves_many_connections() {
    let (server, issuer) = locked_server();
    let builder = issuer.at(server.url());
    let (a, b) = (connected(builder.clone()).await, connected(builder.clone()).await);
    let guard = a.lock("key").acquire().await.unwrap();
    let subscribed = async {
        let channels = || server.query::<Vec<Vec<u8>>>(&["PUBSUB", "CHANNELS"]);
        eventually("the waiter subscribes", || !channels().is_empty()).await;
        guard.release().await.unwrap();
    };
    join!(b.lock("key").run(async {}), subscribed).0.unwrap();
    assert_eq!(issuer.asked.load(SeqCst), 1);
    assert!(!format!("{builder:?} {a:?}").contains("secret"));
}

async fn a_failing_provider_is_an_outage() {
    let server = RedisServer::start();
    let failing = at(server.url()).credentials_provider(async || Err("bad certificate at STS"));
    let silent = at(server.url()).credentials_provider(pending::<Result<_, String>>);
    for (builder, cause) in [(failing, "bad certificate at STS"), (silent, "has not answered")] {
        let call = builder.build().unwrap().lock("key").timeout(0).run(forbidden()).await;
        let message = assert_error!(call, Unavailable).to_string();
        assert!(message.contains("credentials_provider") && message.contains(cause), "{message}");
    }
}

async fn a_refused_answer_is_a_config_error_and_seldom_asked_for() {
    let (server, issuer) = locked_server();
    *issuer.password.lock().unwrap() = "secret-wrong".to_owned();
    let (builder, start) = (issuer.at(server.url()), Instant::now());
    for _ in 0..20 {
        assert_misconfigured(builder.clone(), &["rejects", "credentials_provider"]).await;
    }
    assert!(issuer.asked.load(SeqCst) as u64 <= 2 + start.elapsed().as_secs());
}

async fn a_provider_that_blocks_stalls_no_other_lock() {
    let (server, issuer) = locked_server();
    let (go_on, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(gate);
    let blocked = at(server.url()).restart_pause(false).credentials_provider(async move || {
        gate.lock().unwrap().recv().ok();
        Ok::<_, String>((String::new(), "root".to_owned()))
    });
    let body = async {
        let call = blocked.clone().build().unwrap().lock("other").timeout(4).run(forbidden()).await;
        assert_error!(call, Unavailable);
    };
    issuer.at(server.url()).lease(3).build().unwrap().lock("key").run(body).await.unwrap();
    drop(go_on);
    connected(blocked).await;
}

async fn a_cluster_uses_it() {
    let (node, issuer) = (LoneNode::start_with(&["--requirepass", "root"]), Issuer::default());
    issuer.rotate(&node.server, "secret");
    connected(issuer.at(node.url())).await;
}

async fn a_primary_uses_it_and_its_sentinel_does_not() {
    let ((primary, issuer), watcher) = (locked_server(), RedisServer::start_with(&["--sentinel"]));
    watcher.run(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &primary.port().to_string(), "1"]);
    watcher.run(&["SENTINEL", "SET", "main", "auth-pass", "root"]);
    connected(issuer.at(format!("redis+sentinel://{}/main", watcher.addr()))).await;
}
