//! The default `name` is a limit's identity, so its exact text matters.

use async_trait::async_trait;
use cluster_lock::{Error, rate_limit};
use testbed::secs;

use crate::use_memory;

/// Asserts that `call` spends the quota of the limit called `name`.
async fn assert_named(name: &str, call: impl Future<Output = Result<(), Error>>) {
    let name = name.replace('~', module_path!());
    let limit = use_memory().rate_limit("key", 1, secs(60)).name(name.clone());
    call.await.unwrap();
    assert!(
        matches!(limit.check().await, Err(Error::RateLimited { .. })),
        "the call was not named {name}"
    );
}

macro_rules! limited {
    ($($head:tt)*) => {
        #[rate_limit("'key'", limit = 1, per = 60)]
        $($head)* -> Result<(), Error> {
            Ok(())
        }
    };
}

struct Repo<'a, T>(#[allow(dead_code)] &'a T);
struct Gateway;

limited!(async fn free<T>(_: T));
limited!(#[rate_limit("'key'", limit = 1, per = 60)] #[tracing::instrument] async fn stacked());

impl<T> Repo<'_, T> {
    limited!(async fn generic(&self));
}

impl Repo<'_, u8> {
    limited!(async fn concrete(&self));
}

trait Native {
    limited!(async fn provided(&self));
    async fn required(&self) -> Result<(), Error>;
}

trait Handler<Message> {
    async fn handle(&self, message: Message) -> Result<(), Error>;
}

trait Blanket {
    async fn any(&self) -> Result<(), Error>;
}

#[async_trait]
trait Boxed {
    async fn boxed(&self) -> Result<(), Error>;
}

mod elsewhere {
    use super::*;

    impl Gateway {
        limited!(pub async fn inherent(&self));
    }

    impl<T> Native for Repo<'_, T> {
        limited!(async fn required(&self));
    }
}

impl Handler<u8> for Gateway {
    limited!(async fn handle(&self, _: u8));
}

impl<T> Blanket for T {
    limited!(async fn any(&self));
}

#[async_trait]
impl Boxed for Gateway {
    #[rate_limit("'key'", limit = 1, per = 60)]
    async fn boxed(&self) -> Result<(), Error> {
        Ok(())
    }
}

#[actix_web::get("/")]
#[rate_limit("'key'", limit = 1, per = 60)]
async fn route() -> Result<&'static str, Error> {
    Ok("")
}

#[actix_web::test]
async fn the_name_is_module_type_and_function() {
    use actix_web::{App, test};

    assert_named("~::free", free(1)).await;
    assert_named("~::stacked#2", stacked()).await;
    assert_named("~::Repo::generic", Repo(&"a").generic()).await;
    assert_named("~::Repo<u8>::concrete", Repo(&1).concrete()).await;
    assert_named("~::Gateway::inherent", Gateway.inherent()).await;
    assert_named("~::Native::provided", Repo(&1).provided()).await;
    assert_named("~::Repo::required", Repo(&1).required()).await;
    assert_named("<~::Gateway as ~::Handler<u8>>::handle", Gateway.handle(1)).await;
    assert_named("~::Blanket::any", 1.any()).await;
    assert_named("~::Gateway::boxed", Gateway.boxed()).await;
    assert_named("~::route", async {
        let app = test::init_service(App::new().service(route)).await;
        test::call_service(&app, test::TestRequest::get().to_request()).await;
        Ok(())
    })
    .await;
}
