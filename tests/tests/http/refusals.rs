//! `on_refusal`, and refusals as a tonic client sees them.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::http::{Request, StatusCode, uri::PathAndQuery};
use axum::{Router, routing};
use cluster_lock::Error;
use cluster_lock::http::{ClientIp, ConcurrencyLimitLayer, KeyBy, LockLayer, RateLimitLayer};
use testbed::{isolated, secs};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Code, Status};
use tower::{Layer, service_fn};

use crate::{serve, wire};

/// A codec for empty messages.
struct Empty;

impl Codec for Empty {
    type Encode = ();
    type Decode = ();
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Empty {
    type Item = ();
    type Error = Status;

    fn encode(&mut self, (): (), _: &mut EncodeBuf<'_>) -> Result<(), Status> {
        Ok(())
    }
}

impl Decoder for Empty {
    type Item = ();
    type Error = Status;

    fn decode(&mut self, _: &mut DecodeBuf<'_>) -> Result<Option<()>, Status> {
        Ok(Some(()))
    }
}

async fn method(request: tonic::Request<()>) -> Result<tonic::Response<()>, Status> {
    assert!(ClientIp::try_from(&request)?.addr().is_loopback());
    Ok(tonic::Response::new(()))
}

macro_rules! serve_grpc {
    ($layer:expr) => {{
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let addr = incoming.local_addr().unwrap();
        let service = service_fn(|request: Request<tonic::body::Body>| async {
            let mut grpc = tonic::server::Grpc::new(Empty);
            Ok::<_, Infallible>(grpc.unary(service_fn(method), request).await)
        });
        let service = $layer.client(&isolated()).layer(service);
        tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        addr
    }};
}

async fn call(addr: SocketAddr) -> Result<(), Status> {
    let channel = Endpoint::try_from(format!("http://{addr}")).unwrap().connect().await.unwrap();
    let mut client = tonic::client::Grpc::new(channel);
    client.ready().await.unwrap();
    let path = PathAndQuery::from_static("/test.Test/Call");
    client.unary(tonic::Request::new(()), path, Empty).await.map(drop)
}

#[tokio::test]
async fn a_tonic_client_gets_resource_exhausted() {
    let layer = RateLimitLayer::new("grpc", KeyBy::client_ip(), 1, "1h");
    let addr = serve_grpc!(layer.on_refusal(|_| "no gRPC client could read this"));
    call(addr).await.unwrap();
    let status = call(addr).await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::ResourceExhausted, "too many requests"));
    assert!(status.metadata().contains_key("grpc-retry-pushback-ms"));
}

#[tokio::test]
async fn the_layers_that_hold_speak_grpc_too() {
    call(serve_grpc!(LockLayer::new("free", KeyBy::client_ip()))).await.unwrap();

    let status =
        call(serve_grpc!(LockLayer::new("odd", KeyBy::header("x-%41")))).await.unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (Code::InvalidArgument, "the x-%41 header is missing")
    );

    let full = ConcurrencyLimitLayer::new("full", KeyBy::nothing(), 0);
    assert_eq!(call(serve_grpc!(full.clone())).await.unwrap_err().code(), Code::ResourceExhausted);
    let own = full.on_refusal(|_| Status::not_found("mine").into_http::<String>());
    assert_eq!(call(serve_grpc!(own)).await.unwrap_err().code(), Code::NotFound);
}

#[test]
fn an_error_converts_into_a_status_that_names_no_key() {
    for (error, code) in [
        (Error::busy("secret"), Code::Aborted),
        (Error::already_done("secret"), Code::AlreadyExists),
        (Error::rate_limited("secret", secs(1)), Code::ResourceExhausted),
        (Error::expired("secret", secs(1)), Code::DeadlineExceeded),
        (Error::unavailable("secret", "secret"), Code::Unavailable),
        (Error::deadlock("secret"), Code::Internal),
    ] {
        let status = Status::from(error);
        assert_eq!((status.code(), status.message().contains("secret")), (code, false));
    }
}

#[tokio::test]
async fn on_refusal_makes_the_response() {
    let layer = RateLimitLayer::new("own", KeyBy::nothing(), 0, 60).client(&isolated());
    let layer = layer.on_refusal(|error| (StatusCode::IM_A_TEAPOT, error.is_refusal().to_string()));
    let addr = serve(Router::new().route("/", routing::get("in")).layer(layer)).await;
    let response = wire::get(addr, "/", &[]).await;
    assert_eq!((response.status, response.header("retry-after")), (418, Some("60")));
    assert_eq!(response.rest().await, "true");
}

#[tokio::test]
async fn a_content_type_alone_does_not_turn_a_refusal_into_status_200() {
    use tower::ServiceExt;
    let limit =
        RateLimitLayer::new("none", KeyBy::header("content-type"), 1, "1h").client(&isolated());
    let app = Router::new().route("/", routing::any(async || ())).layer(limit);
    for (method, status) in [("GET", 200), ("GET", 429), ("POST", 429)] {
        let request = Request::builder().method(method).header("content-type", "application/grpc");
        let response = app.clone().oneshot(request.body(String::new()).unwrap()).await.unwrap();
        assert_eq!(response.status(), status);
    }
}
