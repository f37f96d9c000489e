//! Stacked attributes apply from the top, and limits belong to their function.

use cluster_lock::rate_limit as throttle;
use cluster_lock::{Error, cluster_lock, concurrency_limit, rate_limit};
use testbed::secs;
use tracing::{Span, instrument};

use crate::{Log, hold, inside, use_memory};

#[tokio::test]
async fn the_first_attribute_is_the_outermost() {
    #[rate_limit(limit = 1, per = 60)]
    #[cluster_lock("'order'", timeout = 0)]
    async fn rate_first() -> Result<(), Error> {
        Ok(())
    }

    /// Neither another name for an attribute nor a stranger in between changes the order.
    #[cluster_lock("'order'", timeout = 0)]
    #[instrument]
    #[throttle(limit = 1, per = 60)]
    async fn lock_first() -> Result<(), Error> {
        inside("order").await;
        Ok(())
    }

    let taken = hold("order").await;
    assert!(matches!(rate_first().await, Err(Error::Busy { .. })));
    assert!(
        matches!(rate_first().await, Err(Error::RateLimited { .. })),
        "the busy call was charged"
    );
    assert!(matches!(lock_first().await, Err(Error::Busy { .. })));
    assert!(matches!(lock_first().await, Err(Error::Busy { .. })));
    taken.release().await.unwrap();
    lock_first().await.expect("the busy calls were not charged");
    assert!(matches!(lock_first().await, Err(Error::RateLimited { .. })));
}

#[tokio::test(start_paused = true)]
async fn stacked_limits_of_one_kind_keep_separate_counts() {
    #[rate_limit("user", limit = 2, per = 60)]
    #[rate_limit("user", limit = 2, per = 60)]
    async fn twice(user: &str) -> Result<(), Error> {
        Ok(())
    }

    #[concurrency_limit(max = 2)]
    #[concurrency_limit(max = 1)]
    async fn narrowing() -> Result<(), Error> {
        tokio::time::sleep(secs(1)).await;
        Ok(())
    }

    use_memory();
    assert!(matches!(
        tokio::join!(twice("ann"), twice("ann"), twice("ann")),
        (Ok(()), Ok(()), Err(_))
    ));
    assert!(matches!(
        tokio::join!(narrowing(), narrowing()),
        (Ok(()), Err(Error::AtCapacity { max: 1, .. }))
    ));
}

#[tokio::test]
async fn functions_share_a_limit_only_by_name() {
    macro_rules! once_a_minute {
        ($function:ident $($options:tt)*) => {
            #[rate_limit("user", limit = 1, per = 60 $($options)*)]
            async fn $function(user: &str) -> Result<(), Error> {
                Ok(())
            }
        };
    }
    once_a_minute!(search);
    once_a_minute!(browse);
    once_a_minute!(send_sms, name = "messages");
    once_a_minute!(send_mail, name = "messages");

    let _lock_of_the_same_key = hold("ann").await;
    tokio::try_join!(search("ann"), search("bob"), browse("ann"), send_sms("ann")).unwrap();
    assert!(matches!(send_mail("ann").await, Err(Error::RateLimited { .. })));
}

#[tokio::test]
async fn instrument_covers_the_wait_only_from_below() {
    fn current_span(_: Error) -> Option<&'static str> {
        Span::current().metadata().map(|span| span.name())
    }

    struct Opaque;

    #[cluster_lock("span:{id}", timeout = 0, fallback = current_span)]
    #[instrument(skip(_secret))]
    async fn below((id, _): (u8, u8), _secret: Opaque, _: Opaque) -> Option<&'static str> {
        inside("span:1").await;
        tracing::info!("in the body");
        None
    }

    #[instrument]
    #[cluster_lock("span:{id}", timeout = 0, fallback = current_span)]
    async fn above(id: u8) -> Option<&'static str> {
        inside("span:1").await;
        tracing::info!("in the body");
        None
    }

    use_memory();
    let log = Log::capture();
    below((1, 0), Opaque, Opaque).await;
    above(1).await;
    let lines = log.lines_with("in the body");
    assert!(lines[0].contains("below{id=1}") && lines[1].contains("above{id=1}"), "{lines:?}");

    let _taken = hold("span:1").await;
    assert_eq!(below((1, 0), Opaque, Opaque).await, Some("below"));
    assert_eq!(above(1).await, None);
}

#[tokio::test]
async fn instrument_stands_on_either_side_under_async_trait() {
    struct Shop(u8);

    #[async_trait::async_trait]
    trait Restock {
        async fn above(&self, item: String) -> Result<(), Error>;
        async fn below(&self, item: String) -> Result<(), Error>;
    }

    #[async_trait::async_trait]
    impl Restock for Shop {
        #[instrument(skip(self))]
        #[cluster_lock("self.0 + item")]
        async fn above(&self, item: String) -> Result<(), Error> {
            inside(&format!("7{item}")).await;
            Ok(())
        }

        #[cluster_lock("self.0 + item")]
        #[instrument(skip(self))]
        #[cluster_lock("item + self.0")]
        async fn below(&self, item: String) -> Result<(), Error> {
            inside("7tea").await;
            inside("tea7").await;
            Ok(())
        }
    }

    use_memory();
    Shop(7).above("tea".into()).await.unwrap();
    Shop(7).below("tea".into()).await.unwrap();
}
