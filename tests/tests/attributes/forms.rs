//! Every form of function holds its lock while its body runs.

use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use cluster_lock::{Client, Error, cluster_lock, rate_limit};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::{hold, inside, is_held, use_memory};

struct Shop {
    id: u8,
    log: Vec<String>,
    locks: Arc<Client>,
}

impl Shop {
    fn new() -> Self {
        Self { id: 7, log: vec!["opened".into()], locks: Arc::new(use_memory().clone()) }
    }

    #[cluster_lock("shop:{self.id}", client = self.locks)]
    async fn first(&self) -> Result<&str, Error> {
        inside("shop:7").await;
        Ok(&self.log[0])
    }

    async fn through_a_sibling(&self) -> Result<&str, Error> {
        self.first().await
    }

    #[cluster_lock("shop:{self.id}", client = self.locks)]
    async fn append<'a>(&'a mut self, line: &str) -> Result<&'a mut String, Error> {
        inside("shop:7").await;
        self.log.push(format!("{line} {} {}", self.id, size_of::<Self>().min(1)));
        Ok(self.log.last_mut().unwrap())
    }

    #[cluster_lock("shop:{self.id}", client = self.locks)]
    async fn close(mut self) -> Result<Vec<String>, Error> {
        inside("shop:7").await;
        self.log.remove(0);
        Ok(self.log)
    }

    #[cluster_lock("shop:{self.id}")]
    async fn share(self: Arc<Self>) -> Result<Arc<Self>, Error> {
        inside("shop:7").await;
        Ok(self)
    }
}

#[tokio::test]
async fn methods_with_every_receiver() {
    let mut shop = Shop::new();
    assert_eq!(shop.through_a_sibling().await.unwrap(), "opened");
    shop.append("sold").await.unwrap().push('!');
    assert_eq!(shop.close().await.unwrap(), ["sold 7 1!"]);
    assert_eq!(tokio::spawn(Arc::new(Shop::new()).share()).await.unwrap().unwrap().id, 7);
    assert!(!is_held("shop:7").await);
}

#[tokio::test]
async fn native_trait_methods() {
    trait Till {
        fn id(&self) -> u8;

        #[cluster_lock("till:{self.id()}")]
        async fn provided(&self) -> Result<u8, Error> {
            inside("till:7").await;
            Ok(1)
        }

        fn required(&self, n: u8) -> impl Future<Output = Result<u8, Error>> + Send;
    }

    impl Till for Shop {
        fn id(&self) -> u8 {
            self.id
        }

        #[cluster_lock("till:{n}")]
        async fn required(&self, n: u8) -> Result<u8, Error> {
            inside("till:2").await;
            Ok(n)
        }
    }

    let shop = Shop::new();
    assert_eq!((Till::provided(&shop).await.unwrap(), shop.required(2).await.unwrap()), (1, 2));
}

#[async_trait]
trait Store: Sync {
    #[cluster_lock("store:{name}")]
    async fn provided(&self, name: &str) -> anyhow::Result<usize> {
        inside("store:a").await;
        Ok(name.len())
    }

    async fn put(&mut self, pair: (u8, String), count: u8) -> Result<u8, Error>;
    async fn ping(&self, note: String);
}

#[async_trait]
impl Store for Shop {
    #[cluster_lock("self.id + name + #p1", client = self.locks, timeout = self.id)]
    #[rate_limit("self.id + name", limit = self.id, per = 1, when = format!("{}", self.id) == "7")]
    async fn put(&mut self, (slot, name): (u8, String), mut count: u8) -> Result<u8, Error> {
        inside("7b2").await;
        self.log.push(name);
        count += slot;
        Ok(count)
    }

    #[cluster_lock("note", timeout = 0, fallback = |_| panic!("{} is busy with {note}", self.id))]
    async fn ping(&self, note: String) {
        inside(&note).await;
    }
}

#[tokio::test]
async fn async_trait_methods() {
    let mut store: Box<dyn Store + Send> = Box::new(Shop::new());
    assert_eq!(store.provided("a").await.unwrap(), 1);
    assert_eq!(store.put((1, "b".into()), 2).await.unwrap(), 3);
    store.ping("c".into()).await;

    let _taken = hold("c").await;
    let panic =
        tokio::spawn(async move { store.ping("c".into()).await }).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref::<String>().unwrap(), "7 is busy with c");
}

#[tokio::test]
async fn functions_that_end_in_an_async_block() {
    #[cluster_lock("tail:{name}")]
    fn outlives_its_argument(
        name: &str,
    ) -> impl Future<Output = Result<usize, Error>> + Send + use<> {
        let length = name.len();
        async move {
            inside("tail:ab").await;
            Ok(length)
        }
    }

    #[cluster_lock("tail:{name}")]
    #[rate_limit("name", limit = 1, per = 60)]
    fn pinned(name: String) -> Pin<Box<dyn Future<Output = anyhow::Result<u8>> + Send>> {
        let digits = name;
        Box::pin(async move {
            inside("tail:5").await;
            Ok(digits.parse()?)
        })
    }

    #[cluster_lock("tail:{shop.id}", timeout = 0, fallback = |_| &shop.log[0][..1])]
    fn boxed(shop: &Shop) -> BoxFuture<'_, &str> {
        async {
            inside("tail:7").await;
            shop.log[0].as_str()
        }
        .boxed()
    }

    let shop = Shop::new();
    let unpolled = outlives_its_argument(&String::from("ab"));
    assert!(!is_held("tail:ab").await);
    assert_eq!(tokio::spawn(unpolled).await.unwrap().unwrap(), 2);
    assert_eq!(pinned("5".into()).await.unwrap(), 5);
    assert!(matches!(
        pinned("5".into()).await.unwrap_err().downcast(),
        Ok(Error::RateLimited { .. })
    ));
    assert_eq!(boxed(&shop).await, "opened");
    let _taken = hold("tail:7").await;
    assert_eq!(boxed(&shop).await, "o");
}

#[tokio::test]
async fn a_hand_written_future_is_guarded_whole_and_lends_its_variables_to_a_fallback() {
    #[cluster_lock("'by hand'", timeout = 0, fallback = |_| owned.len())]
    fn measure<'async_trait>(
        name: &str,
    ) -> Pin<Box<dyn Future<Output = usize> + Send + 'async_trait>> {
        let owned = name.to_owned();
        Box::pin(async move {
            let doubled: usize = { owned.len() * 2 };
            inside("by hand").await;
            doubled + 1
        })
    }

    use_memory();
    assert_eq!(measure("ab").await, 5);
    let _taken = hold("by hand").await;
    assert_eq!(measure("ab").await, 2);
}

#[tokio::test]
async fn generics_lifetimes_and_conditional_arguments() {
    #[cluster_lock("'g:' + id + label + @N")]
    async fn pick<'a, Id, T, const N: usize>(
        id: Id,
        label: impl Display + Send,
        #[cfg(false)] absent: Missing,
        items: &'a [T; N],
    ) -> Result<&'a T, Error>
    where
        Id: Display + Copy + Send,
    {
        inside("g:1x2").await;
        Ok(&items[1])
    }

    /// `Id` is not known to be `Sync`, so the body must not hold a reference to it.
    fn is_send<Id: Display + Copy + Send>(
        id: Id,
    ) -> impl Future<Output = Result<&'static u8, Error>> + Send {
        pick(id, 'x', &[3, 4])
    }

    use_memory();
    assert_eq!(*is_send(1).await.unwrap(), 4);
}

#[tokio::test]
async fn bodies_that_are_not_send() {
    #[cluster_lock("local:{count}")]
    async fn local(count: Rc<u8>) -> Result<Rc<u8>, Error> {
        inside("local:3").await;
        Ok(count)
    }

    use_memory();
    let task = async { tokio::task::spawn_local(local(Rc::new(3))).await };
    assert_eq!(*tokio::task::LocalSet::new().run_until(task).await.unwrap().unwrap(), 3);
}

#[tokio::test]
async fn functions_made_by_macro_rules() {
    macro_rules! with_its_own_key {
        ($name:ident($argument:ident) -> $output:ty $body:block) => {
            #[cluster_lock("'made:' + id + #p0")]
            async fn $name($argument: u8) -> $output $body
        };
    }
    macro_rules! with_its_own_argument {
        ($name:ident, $key:expr, $timeout:expr) => {
            #[cluster_lock($key, timeout = $timeout)]
            async fn $name(id: u8) -> Result<u8, Error> {
                inside("made:2").await;
                Ok(id)
            }
        };
    }
    macro_rules! around_an_item {
        ($item:item) => {
            #[cluster_lock("made:{id}")]
            $item
        };
    }

    with_its_own_key!(first(id) -> Result<u8, Error> {
        inside("made:11").await;
        Ok(id)
    });
    with_its_own_argument!(second, "made:{id}", -1);
    around_an_item! {
        async fn third(id: u8) -> Result<u8, Error> {
            inside("made:3").await;
            Ok(id)
        }
    }

    use_memory();
    assert_eq!(tokio::try_join!(first(1), second(2), third(3)).unwrap(), (1, 2, 3));
}

#[test]
fn a_main_function() {
    #[cluster_lock("'nightly'")]
    #[tokio::main(flavor = "current_thread")]
    async fn main() -> Result<bool, Error> {
        Ok(is_held("nightly").await)
    }

    use_memory();
    assert!(main().unwrap());
}

#[tokio::test]
async fn recursive_functions() {
    #[cluster_lock("'tree'")]
    async fn depth(levels: u8) -> Result<u8, Error> {
        inside("tree").await;
        Ok(if levels == 0 { 0 } else { 1 + Box::pin(depth(levels - 1)).await? })
    }

    use_memory();
    assert_eq!(depth(3).await.unwrap(), 3);
}
