//! Wrong keys and settings are refused by name, and odd ones work.

use std::fmt::{self, Display};

use cluster_lock::Time;

use crate::rig::*;

#[track_caller]
fn assert_names<T>(result: Result<T, Error>, name: &str) {
    let error = assert_error!(result, Config);
    assert!(
        matches!(&error, Error::Config { setting, .. } if *setting == name),
        "not about {name}: {error}"
    );
}

#[test]
fn a_malformed_url_prefix_or_lease_is_named() {
    let urls = [
        "",
        "localhost",
        "127.0.0.1:1",
        "http://127.0.0.1:1",
        "redis:",
        "redis://",
        "redis://:1",
        "redis://[::1",
        "redis://127.0.0.1:port",
        "redis://127.0.0.1:99999",
        "redis://127.0.0.1:1/db",
        "redis://two words:1",
        "redis://127.0.0.1:1,127.0.0.1:2",
        "redis://127.0.0.1:0",
        "redis://127.0.0.1:1\n2",
        "rediss+unix:///tmp/redis.sock",
        "redis+cluster://127.0.0.1:1/db",
        "unix://",
        "memory://host",
        "memory://?isolate=thread",
        "\0",
        "redis://\u{1b}[2J",
    ];
    for url in urls {
        let Err(error) = Client::builder().url(url).build() else { panic!("{url:?} was accepted") };
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
        assert_names::<()>(Err(error), "url");
    }
    let memory = || Client::builder().url("memory://");
    for prefix in ["two words", "line\nbreak", "app{", "{}app", &"p".repeat(10_000)] {
        assert_names(memory().prefix(prefix).build(), "prefix");
    }
    for lease in ["", "soon", "0", "-1", "forever", "30 parsecs"] {
        assert_names(memory().lease(lease).build(), "lease");
    }
}

/// These clients are only built. They never connect.
#[test]
fn a_url_that_would_not_do_what_it_says_is_told_the_fix() {
    for (url, fix) in [
        ("redis://127.0.0.1:1?db=3", "/3"),
        ("redis://127.0.0.1:1/2?timeout=5&db=3", "/3"),
        ("redis://127.0.0.1:1?ssl=true", "rediss://"),
        ("redis://127.0.0.1:1/0?SSL=True", "rediss://"),
        ("valkey://127.0.0.1:1?tls=1", "rediss://"),
        ("'redis://127.0.0.1:1'", "quotes"),
        ("redis://:50%ff@127.0.0.1:1", "%25"),
        ("redis+cluster://:50%ff@127.0.0.1:1", "%25"),
        ("redis://127.0.0.1:1#insecure", "rediss://"),
        ("redis://127.0.0.1:1/#2", "%23"),
        ("rediss://127.0.0.1:1#unsafe", "#insecure"),
        ("redis+sentinel://127.0.0.1:1/main?sentinel_password=a#b", "%23"),
        ("unix:///tmp/redis.sock?pass=a#b", "%23"),
        ("redis+tls://127.0.0.1:1", "+cluster"),
        ("rediss+cluster://127.0.0.1:1?x=y", "rediss+cluster://"),
        ("127.0.0.1:1,password=x,ssl=True", "connection string"),
        ("redis://0.0.0.0:6379", "wildcard"),
        ("redis://[::]:6379", "wildcard"),
    ] {
        let message = assert_error!(Client::builder().url(url).build(), Config).to_string();
        assert!(message.contains(fix), "{url}: {message}");
    }
    for url in [
        "redis://127.0.0.1:1/3?db=3",
        "rediss://127.0.0.1:1?ssl=true",
        "redis://:a,b=c&db=3@my_redis-1.example.:1",
        "redis://[::1]:1",
        "\u{feff}redis://127.0.0.1:1\r\n",
        "redis://:100%@127.0.0.1:1",
        "unix:///run/redis@6379.sock",
        "unix:///tmp/env=test/a,b.sock?user=app&db=3",
        "redis+sentinel://[::1]:1/a%2Cb=c",
    ] {
        Client::builder().url(url).build().expect(url);
    }
}

#[tokio::test]
async fn a_bad_option_is_named_before_anything_is_sent() {
    let server = RedisServer::start();
    let client = client(server.url());
    let lock = || client.lock("key");
    let nonsense: [&dyn Time; 9] =
        [&"", &"soon", &"5 parsecs", &"1,5", &"-5s", &-2, &-0.5, &f64::NAN, &"nan"];
    for time in nonsense {
        assert_names(lock().timeout(time).run(forbidden()).await, "timeout");
        assert_names(lock().duration(time).run(forbidden()).await, "duration");
        assert_names(lock().lease(time).acquire().await, "lease");
        assert_names(lock().at_least(time).run(forbidden()).await, "at_least");
    }
    let endless: [&dyn Time; 4] = [&"forever", &u64::MAX, &f64::INFINITY, &Duration::MAX];
    for time in endless {
        assert_names(lock().lease(time).run(forbidden()).await, "lease");
        assert_names(lock().at_least(time).run(forbidden()).await, "at_least");
    }
    assert_names(lock().lease(0).run(forbidden()).await, "lease");
    assert_names(lock().duration(0).run(forbidden()).await, "duration");
    let name = || "n".repeat(1025);
    assert_names(lock().name(name()).run(forbidden()).await, "name");
    assert_names(client.concurrency_limit("key", 1).name(name()).run(forbidden()).await, "name");
    assert_names(client.rate_limit("key", 1, 1).name(name()).run(forbidden()).await, "name");
    for max in [-1, i64::MAX] {
        assert_names(client.concurrency_limit("key", max).run(forbidden()).await, "max");
    }
    assert_eq!(server.script_calls(), 0);
}

#[tokio::test]
async fn extreme_times_leave_no_immortal_key() {
    let rig = Rig::start().await;
    let ttl = || async { rig.server.pttl(STORED) };
    let huge = rig.a.lock("key").timeout(u128::MAX).duration(Duration::MAX).lease("24h");
    assert!((1..=86_400_000).contains(&huge.run(ttl()).await.unwrap()));
    assert!(Rule::Permit(u32::MAX).on(&rig.a, "key").is_free().await);

    let tiny = Duration::from_nanos(1);
    for lock in [rig.a.lock("key").lease(tiny), rig.a.lock("key").duration(tiny)] {
        match lock.run(ttl()).await {
            Ok(ttl) => assert!(ttl != -1 && ttl <= 100, "{ttl} ms"),
            Err(error) => {
                assert!(matches!(error, Error::Expired { .. } | Error::Lost { .. }), "{error}")
            }
        }
    }
    rig.a.lock("key").at_least(tiny).timeout(PATIENCE).run(async {}).await.unwrap();
    rig.assert_clean().await;
}

#[tokio::test]
async fn a_bad_key_is_refused_before_anything_is_sent() {
    struct Endless;
    impl Display for Endless {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            loop {
                f.write_str("on and on")?;
            }
        }
    }

    let rig = Rig::start().await;
    let too_long = "é".repeat(512) + "x";
    let locks = [
        rig.a.lock(""),
        rig.a.lock(&too_long),
        rig.a.lock(Endless),
        rig.a.lock_all([""; 0]),
        rig.a.lock_all(["key", ""]),
        rig.a.lock_all(0..=1024),
        rig.a.lock_all(0_u64..),
    ];
    for lock in locks {
        let error = assert_error!(lock.run(forbidden()).await, Key);
        assert!(error.to_string().len() < 200 && !error.body_started(), "{error}");
    }
    assert_error!(rig.a.concurrency_limit("", 1).run(forbidden()).await, Key);
    assert_error!(rig.a.concurrency_limit(too_long, 1).acquire().await, Key);
    assert_eq!(rig.server.script_calls(), 0);
}

#[tokio::test]
async fn keys_and_names_stay_text_in_messages() {
    let rig = Rig::start().await;
    let text = "a\r\nERROR forged\u{1b}[2J";
    let _guard = rig.a.lock(text).name(text).acquire().await.unwrap();
    let error = assert_error!(rig.b.lock(text).timeout(0).run(forbidden()).await, Busy);
    let message = error.to_string();
    assert!(message.contains("forged") && !message.contains(char::is_control), "{message:?}");
    assert_eq!(std::io::Error::from(error).kind(), std::io::ErrorKind::ResourceBusy);
}

#[tokio::test]
async fn every_way_to_write_the_url_reaches_the_same_lock() {
    let server = RedisServer::start_with(&["--unixsocket", "redis.sock"]);
    let (address, socket) = (server.addr(), server.dir().join("redis.sock"));
    let _guard = client(server.url()).lock("key").acquire().await.unwrap();
    let urls = [
        format!("valkey://{address}"),
        format!(" REDIS://{address}/\n"),
        format!("redis://{address}/0"),
        format!("redis://localhost:{}", server.port()),
        format!("redis://{address}?protocol=resp3"),
        format!("redis://{address}?db=0&ssl=False&ssl_cert_reqs=none&socket_timeout=5"),
        format!("unix://{}", socket.display()),
    ];
    for url in urls {
        assert!(!Rule::Plain.on(&client(&url), "key").is_free().await, "{url}");
    }
    assert!(Rule::Plain.on(&client(format!("redis://{address}/3")), "key").is_free().await);
    for database in [99, -1] {
        let call = async {
            Client::builder()
                .url(format!("redis://{address}/{database}"))
                .build()?
                .lock("key")
                .run(forbidden())
                .await
        };
        assert_names(call.await, "url");
    }
}

#[tokio::test]
async fn a_time_that_could_be_misread_is_refused() {
    for (time, fix) in [
        ("1M", "`1m` or `1month`"),
        ("1y 6 M", "`1m` or `1month`"),
        ("1 30s", "add a unit"),
        ("18446744073709551615s 1000000000ns", "`forever`"),
        ("18446744073709551615.5s 500ms", "`forever`"),
    ] {
        let error = assert_error!(isolated().rate_limit("key", 1, time).check().await, Config);
        assert!(error.to_string().contains(fix), "{time}: {error}");
    }
    for (time, seconds) in [("1MIN", 60), ("1 Month", 2_630_016), ("1H30M", 5400)] {
        assert_eq!(cluster_lock::__private::time(time).unwrap(), secs(seconds), "{time}");
    }
}
