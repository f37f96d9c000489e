//! What a refused call returns: fallbacks and web responses.

use std::future::pending;

use actix_web::{App, Responder, test};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use cluster_lock::{Error, cluster_lock, rate_limit};
use tokio::task::yield_now;

use crate::{Log, hold, use_memory};

fn plain(error: Error) -> String {
    format!("plain {}", error.is_refusal())
}

async fn awaited(error: Error) -> String {
    yield_now().await;
    format!("awaited {}", error.is_refusal())
}

#[tokio::test]
async fn a_fallback_is_a_function_or_a_closure_async_or_not() {
    macro_rules! answer {
        ($($fallback:tt)*) => {{
            #[cluster_lock("'taken'", timeout = 0, fallback = $($fallback)*)]
            async fn call() -> String {
                "the body".into()
            }
            tokio::spawn(call()).await.unwrap()
        }};
    }

    let _taken = hold("taken").await;
    assert_eq!(answer!(plain), "plain true");
    assert_eq!(answer!(self::awaited), "awaited true");
    assert_eq!(answer!(|error| error.is_refusal().to_string()), "true");
    assert_eq!(answer!(|_| Default::default()), "");
    assert_eq!(answer!(async |error| awaited(error).await), "awaited true");
    assert_eq!(answer!(|error| async move { error.body_started().to_string() }), "false");
}

#[tokio::test(start_paused = true)]
async fn a_fallback_borrows_self_and_the_arguments() {
    struct Prices {
        log: Vec<String>,
    }

    impl Prices {
        #[cluster_lock("sku", duration = 1, fallback = async |_| self.cached(&sku).await)]
        async fn refresh(&mut self, sku: String, consumed: String) -> usize {
            self.log.push(consumed + &sku);
            pending().await
        }

        async fn cached(&mut self, sku: &str) -> usize {
            self.log.push(format!("cached {sku}"));
            self.log.len()
        }
    }

    use_memory();
    let task = tokio::spawn(async {
        let mut prices = Prices { log: Vec::new() };
        (prices.refresh("tea".into(), "began ".into()).await, prices.log)
    });
    assert_eq!(task.await.unwrap(), (2, vec!["began tea".into(), "cached tea".into()]));
}

#[tokio::test]
async fn a_fallback_gets_only_the_errors_of_its_own_attribute() {
    #[rate_limit(limit = 2, per = 60, fallback = |_| Ok("limited"))]
    #[cluster_lock("'inner'", timeout = 0)]
    async fn call() -> Result<&'static str, Error> {
        use_memory().lock("").run(async { "never" }).await
    }

    use_memory();
    assert!(matches!(call().await, Err(Error::Key { .. })), "the body's own error");
    let _taken = hold("inner").await;
    assert!(matches!(call().await, Err(Error::Busy { .. })), "the inner attribute's error");
    assert_eq!(call().await.unwrap(), "limited");
}

#[tokio::test]
async fn errors_other_than_a_refusal_are_logged_before_the_fallback() {
    #[cluster_lock("key", timeout = 0, fallback = |_| log.lines_with("fallback"))]
    async fn call(key: &str, log: &Log) -> Vec<String> {
        panic!("the body ran")
    }

    let _taken = hold("taken").await;
    let log = Log::capture();
    assert!(call("taken", &log).await.is_empty());
    let lines = call("", &log).await;
    assert!(
        matches!(&lines[..], [line] if line.contains("WARN") && line.contains("invalid key: it is empty")),
        "{lines:?}"
    );
}

#[tokio::test]
async fn axum_handlers_answer_a_refusal_with_its_status_or_their_fallback() {
    #[axum::debug_handler]
    #[cluster_lock("order:{id}", timeout = 0)]
    #[rate_limit(limit = 1, per = 60, fallback = |_| StatusCode::IM_A_TEAPOT)]
    async fn opaque(State(_): State<()>, Path(id): Path<u8>) -> impl IntoResponse {
        (StatusCode::CREATED, format!("order {id}"))
    }

    #[cluster_lock("order:{#p0}", timeout = 0)]
    #[axum::debug_handler]
    async fn concrete(Path(id): Path<u8>) -> axum::response::Response {
        id.to_string().into_response()
    }

    let _taken = hold("order:1").await;
    let status = async |id| opaque(State(()), Path(id)).await.into_response().status().as_u16();
    assert_eq!([status(1).await, status(2).await, status(2).await], [423, 201, 418]);
    assert_eq!([concrete(Path(1)).await.status(), concrete(Path(2)).await.status()], [423, 200]);
}

#[actix_web::test]
async fn actix_handlers_answer_a_refusal_with_its_status_or_their_fallback() {
    use actix_web::web::Path;
    use actix_web::{HttpResponse, get};

    #[get("/above/{id}")]
    #[cluster_lock("order:{id}", timeout = 0)]
    #[rate_limit(limit = 1, per = 60, fallback = |_| HttpResponse::ImATeapot())]
    async fn above(id: Path<u8>) -> impl Responder {
        format!("order {id}")
    }

    #[cluster_lock("order:{id}", timeout = 0)]
    #[get("/below/{id}")]
    async fn below(id: Path<u8>) -> HttpResponse {
        HttpResponse::Ok().body(id.to_string())
    }

    let _taken = hold("order:1").await;
    let app = test::init_service(App::new().service(above).service(below)).await;
    for (uri, status) in [
        ("/above/1", 423),
        ("/above/2", 200),
        ("/above/2", 418),
        ("/below/1", 423),
        ("/below/2", 200),
    ] {
        let response =
            test::call_service(&app, test::TestRequest::get().uri(uri).to_request()).await;
        assert_eq!(response.status().as_u16(), status, "{uri}");
    }
}
