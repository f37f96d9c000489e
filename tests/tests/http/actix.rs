//! The extractor, the attributes and the responses in actix-web.

use std::future::pending;
use std::net::SocketAddr;

use actix_web::body::to_bytes;
use actix_web::test::TestRequest;
use actix_web::web::Path;
use actix_web::{App, FromRequest, HttpResponse, HttpServer, Responder, ResponseError, get};
use cluster_lock::http::ClientIp;
use cluster_lock::{Error, cluster_lock, rate_limit};
use futures_util::future::join_all;
use testbed::{Child, Parent, RedisServer, client, eventually};

use crate::client_ip::{TRUSTED, assert_finds_the_client};
use crate::handlers::errors;
use crate::wire;

#[get("/ip")]
async fn show(ip: ClientIp) -> String {
    ip.to_string()
}

#[get("/qrcode")]
#[rate_limit("ip", limit = 2, per = 600)]
async fn qr_code(ip: ClientIp) -> Result<String, Error> {
    Ok(ip.to_string())
}

#[cluster_lock("'shop:' + id", timeout = 0)]
#[get("/restock/{id}")]
async fn restock(id: Path<u64>) -> actix_web::Result<HttpResponse> {
    Ok(HttpResponse::Created().body(id.to_string()))
}

#[get("/forever")]
#[cluster_lock("'forever'")]
async fn forever() -> impl Responder {
    pending::<String>().await
}

#[actix_web::test]
async fn attributes_guard_handlers_on_every_worker() {
    if let Some(parent) = Parent::of_rerun() {
        let app = || App::new().service((show, qr_code, restock, forever));
        let server = HttpServer::new(app)
            .workers(2)
            .h1_allow_half_closed(false)
            .bind("127.0.0.1:0")
            .unwrap();
        parent.say(server.addrs()[0]);
        return server.run().await.unwrap();
    }
    let redis = RedisServer::start();
    let mut child = Child::rerun(&[("CLUSTER_LOCK_URL", &redis.url()), TRUSTED]);
    let server: SocketAddr = child.hear().await.parse().unwrap();
    assert_finds_the_client(server).await;

    let calls = join_all((0..10).map(|_| wire::get(server, "/qrcode", &[]))).await;
    let count = |status| calls.iter().filter(|call| call.status == status).count();
    assert_eq!([200, 429].map(count), [2, 8]);

    let _shop = client(redis.url()).lock("shop:7").acquire().await.unwrap();
    assert_eq!(wire::status(server, "/restock/7", &[]).await, 423);
    assert_eq!(wire::status(server, "/restock/8", &[]).await, 201);

    let call = tokio::spawn(async move { wire::get(server, "/forever", &[]).await });
    eventually("it is inside", || redis.exists("cluster-lock:forever")).await;
    call.abort();
    eventually("hanging up frees it", || !redis.exists("cluster-lock:forever")).await;
}

#[tokio::test(start_paused = true)]
async fn an_error_is_a_response_that_gives_nothing_away() {
    for (error, status) in errors().await {
        let response = error.error_response();
        assert_eq!(response.status().as_u16(), status);
        let retry_after =
            response.headers().get("retry-after").map(|value| value.to_str().unwrap());
        assert_eq!(retry_after, matches!(error, Error::RateLimited { .. }).then_some("3"));
        let text = to_bytes(response.into_body()).await.unwrap();
        assert!(!str::from_utf8(&text).unwrap().contains("secret"));
    }
}

#[tokio::test]
async fn a_request_with_no_peer_address_is_told_the_fix() {
    let error = ClientIp::extract(&TestRequest::default().to_http_request()).await.unwrap_err();
    assert!(error.to_string().contains("peer_addr"), "{error}");
}
