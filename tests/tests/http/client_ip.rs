//! Which address a request counts against.

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::connect_info::MockConnectInfo;
use axum::http::Request;
use axum::routing::get;
use cluster_lock::http::{ClientIp, KeyBy, RateLimitLayer};
use testbed::{Child, Parent, isolated};
use tokio::net::TcpListener;
use tower::ServiceExt;

use crate::{serve, serve_apart, wire};

pub const TRUSTED: (&str, &str) = ("CLUSTER_LOCK_TRUSTED_PROXIES", "127.0.0.1, 10.0.0.0/8");

fn app() -> Router {
    let once = RateLimitLayer::new("once", KeyBy::client_ip(), 1, 600).client(&isolated());
    Router::new()
        .route("/ip", get(async |ip: ClientIp| ip.to_string()))
        .route("/once", get("ok").layer(once))
}

/// Checks a server that trusts [`TRUSTED`] and shows the client's address at `/ip`.
pub async fn assert_finds_the_client(server: SocketAddr) {
    let cases: [(&[&str], &str); 31] = [
        (&[], "127.0.0.1"),
        (&["192.0.2.7"], "192.0.2.7"),
        // What the client wrote itself is ignored.
        (&["198.51.100.1, 192.0.2.7"], "192.0.2.7"),
        (&["198.51.100.2", "192.0.2.7"], "192.0.2.7"),
        (&["10.0.0.9, 192.0.2.7"], "192.0.2.7"),
        (&["\"junk, é,,192.0.2.7"], "192.0.2.7"),
        // So are further trusted hops.
        (&["192.0.2.7, 10.0.0.1"], "192.0.2.7"),
        (&["192.0.2.7", "::ffff:10.0.0.1,10.0.0.2:80"], "192.0.2.7"),
        // Every spelling of one client is one key.
        (&["192.0.2.7:5555"], "192.0.2.7"),
        (&["::ffff:192.0.2.7"], "192.0.2.7"),
        (&["::FFFF:c000:207"], "192.0.2.7"),
        (&["[::ffff:192.0.2.8]:443"], "192.0.2.8"),
        (&["2001:db8:0:1::1"], "2001:db8:0:1::/64"),
        (&["[2001:DB8:0:1:ffff::2]"], "2001:db8:0:1::/64"),
        (&["[2001:db8:0:1::3]:5555"], "2001:db8:0:1::/64"),
        (&["2001:db8:0:2::1"], "2001:db8:0:2::/64"),
        // IPv4 clients that arrive over IPv6 are told apart, and get no further quotas.
        (&["64:ff9b::192.0.2.7"], "192.0.2.7"),
        (&["64:ff9b::198.51.100.9"], "198.51.100.9"),
        (&["64:ff9b:1::192.0.2.7"], "64:ff9b:1::c000:207"),
        (&["::ffff:0:192.0.2.7"], "192.0.2.7"),
        (&["::192.0.2.7"], "192.0.2.7"),
        (&["2002:c000:207:1::1"], "192.0.2.7"),
        (&["2002:c000:207:2::1"], "192.0.2.7"),
        (&["2001:0:c633:6409:8000:63bf:3fff:fdf8"], "192.0.2.7"),
        (&["2001:db8:0:1:0:5efe:192.0.2.7"], "2001:db8:0:1::/64"),
        (&["::1"], "::/64"),
        // An unreadable entry counts against the proxy.
        (&[""], "127.0.0.1"),
        (&["192.0.2.7,"], "127.0.0.1"),
        (&["192.0.2.7, unknown"], "127.0.0.1"),
        (&["192.0.2.007"], "127.0.0.1"),
        (&["192.0.2.7, junk, 10.0.0.1"], "127.0.0.1"),
    ];
    for (values, client) in cases {
        let lines: Vec<_> =
            values.iter().map(|value| format!("X-Forwarded-For: {value}")).collect();
        let lines: Vec<_> = lines.iter().map(String::as_str).collect();
        for (peer, expected) in [("127.0.0.1", client), ("127.0.0.2", "127.0.0.2")] {
            let found = wire::get_from(peer, server, "/ip", &lines).await.rest().await;
            assert_eq!(found, expected, "{values:?} from {peer}");
        }
    }
}

#[tokio::test]
async fn only_a_trusted_proxy_speaks_for_a_client() {
    let (_child, server) = serve_apart(app, &[TRUSTED]).await;
    assert_finds_the_client(server).await;

    let budgets = [
        ("192.0.2.1", 200),
        ("192.0.2.2", 200),
        ("192.0.2.3, 192.0.2.1", 429),
        ("junk", 200),
        ("other", 429),
    ];
    for (value, status) in budgets {
        let line = format!("X-Forwarded-For: {value}");
        assert_eq!(wire::status(server, "/once", &[&line]).await, status, "{value}");
    }
}

#[tokio::test]
async fn a_header_that_nobody_is_trusted_with_is_ignored_with_one_warning() {
    let Some(parent) = Parent::of_rerun() else {
        let log = Child::rerun(&[]).finish().await;
        let warnings = log.iter().filter(|line| line.contains(TRUSTED.0));
        return assert_eq!(warnings.count(), 1, "{log:?}");
    };
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
    let server = serve(app()).await;
    assert_eq!(wire::status(server, "/once", &["X-Forwarded-For: 192.0.2.1"]).await, 200);
    assert_eq!(wire::status(server, "/once", &["X-Forwarded-For: 192.0.2.2"]).await, 429);
    parent.say(std::fs::read_to_string(log).unwrap());
}

#[tokio::test]
async fn a_bad_list_of_proxies_fails_every_request() {
    let (_child, server) = serve_apart(app, &[(TRUSTED.0, "10.0.0.0/80")]).await;
    for path in ["/ip", "/once"] {
        assert_eq!(wire::status(server, path, &[]).await, 500);
    }
}

#[tokio::test]
async fn a_proxy_url_in_the_list_does_not_show_its_password() {
    let Some(parent) = Parent::of_rerun() else {
        let list = "10.0.0.0/8,http://user:hunter2@proxy:3128";
        let log = Child::rerun(&[(TRUSTED.0, list)]).finish().await.concat();
        return assert!(log.contains(TRUSTED.0) && !log.contains("hunter2"), "{log}");
    };
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
    assert_eq!(wire::status(serve(app()).await, "/ip", &[]).await, 500);
    parent.say(std::fs::read_to_string(log).unwrap());
}

#[tokio::test]
async fn a_server_with_no_peer_address_is_told_the_fix() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app()).into_future());
    for path in ["/ip", "/once"] {
        let call = wire::get(server, path, &[]).await;
        assert_eq!(call.status, 500);
        assert!(call.rest().await.contains("into_make_service_with_connect_info"));
    }
}

#[tokio::test]
async fn the_peer_can_be_mocked_or_given_as_an_extension() {
    let peer = SocketAddr::from(([192, 0, 2, 7], 1));
    let request = || Request::get("/once");
    let mocked = app().layer(MockConnectInfo(peer)).oneshot(request().body(Body::empty()).unwrap());
    assert_eq!(mocked.await.unwrap().status(), 200);
    let given = app().oneshot(request().extension(peer).body(Body::empty()).unwrap());
    assert_eq!(given.await.unwrap().status(), 429);
}
