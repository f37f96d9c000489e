//! The layers, the extractor and the responses, over real sockets.

mod actix;
mod client_ip;
mod handlers;
mod hang_ups;
mod holds;
mod keys;
mod refusals;
mod two_servers;
mod webhook;
mod wire;

use std::net::SocketAddr;

use axum::Router;
use testbed::{Child, Parent};
use tokio::net::TcpListener;

/// Serves `app` until the runtime ends.
async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    let service = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    addr
}

/// Serves `app` from a new process with these variables. In that process it never returns.
async fn serve_apart(app: fn() -> Router, variables: &[(&str, &str)]) -> (Child, SocketAddr) {
    if let Some(parent) = Parent::of_rerun() {
        parent.say(serve(app()).await);
        std::future::pending::<()>().await;
    }
    let mut child = Child::rerun(variables);
    let addr = child.hear().await.parse().unwrap();
    (child, addr)
}

/// A handler that stays inside until its request's body ends. See [`wire::Call::enter`].
async fn stay(body: String) -> String {
    body
}
