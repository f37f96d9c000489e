//! The attributes of the [`cluster-lock`](https://docs.rs/cluster-lock) crate, which re-exports them.
//!
//! An attribute reads its `options` and the `function`, lowers the key's `template`, and `expand`s
//! to one call of the runtime. `scope` is how stacked attributes find each other.

mod diagnostics;
mod expand;
mod function;
mod kind;
mod options;
mod scope;
mod template;
mod tokens;

use proc_macro::TokenStream;

use kind::Kind;

/// Runs an async function for one caller per key at a time, across every process.
///
/// ```
/// use cluster_lock::{Error, cluster_lock};
///
/// #[cluster_lock("'shop:' + shop_id", timeout = 10)]
/// async fn restock(shop_id: u64) -> Result<u32, Error> {
///     // No other call for this shop is in here, on this host or another.
///     Ok(12)
/// }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
/// assert_eq!(restock(7).await?, 12);
/// # Ok(())
/// # }
/// ```
///
/// It goes on async functions and methods, trait methods with a body, and functions that end in an
/// async block. They return `Result<T, E>` with `E: From<cluster_lock::Error>`, `impl IntoResponse`
/// (feature `axum`) or `impl Responder` (feature `actix`), or else name a `fallback`. A call that
/// waits out its `timeout` gets `Error::Busy`, and its body does not run.
///
/// A call made by the body with the same key enters at once. A task that the body spawns does not.
///
/// # Keys
///
/// A lock is named by its key alone: two functions with one key exclude each other.
///
/// | Template | Meaning |
/// | --- | --- |
/// | `"'shop:' + shop_id"` | text in single quotes, joined to an argument |
/// | `"shop:{shop_id}"` | the same in format style |
/// | `"self.tenant + ':' + order.lines[0].sku.to_lowercase()"` | fields, indexes and method calls |
/// | `"'cart:' + (user?.id ?: 'guest')"` | a default for what is absent |
/// | `"@SETTINGS.region + ':' + #p0"` | a static or constant, and an argument by position |
///
/// `+` adds no separator. A `None` or a missing index with no default is `Error::Key`, and so is a
/// key that is empty or over 1,024 bytes.
///
/// Several keys are taken all or none, in an order that cannot deadlock:
///
/// ```
/// # use cluster_lock::{Error, cluster_lock};
/// #[cluster_lock(["'account:' + from", "'account:' + to"])]
/// async fn transfer(from: u64, to: u64, cents: u64) -> Result<(), Error> {
///     Ok(())
/// }
///
/// #[cluster_lock(keys = skus.iter().map(|sku| format!("sku:{sku}")))]
/// async fn reserve(skus: &[u32]) -> Result<usize, Error> {
///     Ok(skus.len())
/// }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
/// tokio::try_join!(transfer(1, 2, 500), transfer(2, 1, 300))?;
/// assert_eq!(reserve(&[4, 9]).await?, 2);
/// # Ok(())
/// # }
/// ```
///
/// # Options
///
/// | Option | Default | Meaning |
/// | --- | --- | --- |
/// | `keys` | | In place of the template, an expression that yields the keys. |
/// | `timeout` | 120 s; 0 with `at_least` | The longest wait. `0` and `-1` mean one try. |
/// | `duration` | 300 s | The longest hold, or `"forever"`. At its end the body is stopped. |
/// | `lease` | 30 s, at most `duration` | How long a crashed holder blocks others. It is renewed while the body runs. |
/// | `at_least` | 0 | The key stays taken this long, even after the call returns. |
/// | `once_per` | | After an `Ok` the key is marked done for this long, and calls get `Error::AlreadyDone`. |
/// | `shared` | off | A read lock: shared calls run together, and exclude plain ones. |
/// | `cooldown` | 1 s; 0 with `shared` | The key stays taken this long after a started body is cut short. |
/// | `on_drop` | `"cancel"` | `"finish"` runs a started body to its end though the caller is dropped. |
/// | `blocking` | off | The attribute goes on a plain `fn`, and blocks its thread. |
/// | `on_lost` | `"cancel"` | `"finish"` lets the body run on, unguarded, when the hold ends early. |
/// | `on_unconfirmed` | `"pause"` | `"run"` lets the body run on while the server has not confirmed the lease for 2 s. `on_lost = "finish"` does so too. |
/// | `release` | `"wait"` | `"background"` returns as soon as the release is on its way, which saves a round trip. |
/// | `when` | `true` | When false, the body runs unguarded. |
/// | `fallback` | | A function, closure or async closure from `Error` to the return type. |
/// | `client` | the global client | An expression for a `Client`, such as `self.locks`. |
/// | `name` | `module::Type::function` | The label in traces and metrics. |
/// | `crate` | `::cluster_lock` | The path to the crate, for renames and facades. |
///
/// A time is a number of seconds, a string such as `"250ms"`, or a `Duration`. Options may read
/// the arguments and `self`.
///
/// ```
/// use cluster_lock::{Client, cluster_lock};
///
/// struct Reviews {
///     locks: Client,
/// }
///
/// impl Reviews {
///     #[cluster_lock("review:{order}", at_least = "1m", client = self.locks, fallback = |_| false)]
///     async fn submit(&self, order: u64) -> bool {
///         true
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), cluster_lock::Error> {
/// let reviews = Reviews { locks: Client::builder().url("memory://").build()? };
/// assert!(reviews.submit(1).await);
/// assert!(!reviews.submit(1).await, "a double click");
/// # Ok(())
/// # }
/// ```
///
/// # Cancellation
///
/// Every exit frees the lock, after the body and its arguments are dropped. A body whose lease is
/// lost or whose `duration` ends is dropped at its next await, and the call returns `Error::Lost`
/// or `Error::Expired`. So begin and commit a transaction inside the function.
///
/// A body that is cut short may have a commit on its way, so the key stays taken for its
/// `cooldown`. Where a commit can take longer than that, let the body finish. It must then be
/// `Send + 'static`, so it takes owned arguments and `self: Arc<Self>`:
///
/// ```
/// # use cluster_lock::{Error, cluster_lock};
/// #[cluster_lock("event:{id}", on_drop = "finish")]
/// async fn credit(id: String) -> Result<(), Error> {
///     // It gets here though the client has hung up.
///     Ok(())
/// }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
/// credit("evt_1".to_owned()).await
/// # }
/// ```
///
/// # Blocking functions
///
/// With `blocking` no runtime is needed. Nothing can stop such a body, so it keeps its key until
/// it returns; `cluster_lock::confirmed_blocking()` tells it whether to go on.
///
/// ```
/// # use cluster_lock::{Error, cluster_lock};
/// #[cluster_lock("report:{month}", blocking)]
/// fn render(month: u8) -> Result<Vec<u8>, Error> {
///     Ok(vec![month])
/// }
/// # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
/// assert_eq!(render(3)?, [3]);
/// # Ok::<(), Error>(())
/// ```
#[proc_macro_attribute]
pub fn cluster_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(Kind::Lock, options, item)
}

/// Runs at most `max` calls of an async function per key at a time, across every process.
///
/// ```
/// use cluster_lock::{Error, concurrency_limit};
///
/// #[concurrency_limit("tenant", max = 2)]
/// async fn export(tenant: &str) -> Result<(), Error> {
///     tokio::task::yield_now().await;
///     Ok(())
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
/// let outcomes = tokio::join!(export("acme"), export("acme"), export("acme"));
/// assert!(matches!(outcomes, (Ok(()), Ok(()), Err(Error::AtCapacity { .. }))));
/// # Ok(())
/// # }
/// ```
///
/// Without a key, the limit covers the whole function. A limit belongs to its function; functions
/// share one by sharing a `name`. Each permit is a lease of its own, so a crashed holder gives
/// back just its permit.
///
/// | Option | Default | Meaning |
/// | --- | --- | --- |
/// | `max` | required | The most calls at once. |
/// | `timeout` | 0 | The longest wait for a permit. |
/// | `cooldown` | 0 | The permit stays taken this long after a started body is cut short. |
/// | `on_unavailable` | `"refuse"` | `"run"` admits calls while the backend is down. |
/// | `name` | `module::Type::function` | The limit's identity, and its label in traces and metrics. |
///
/// Keys, return types and the options `duration`, `lease`, `on_drop`, `on_lost`, `on_unconfirmed`,
/// `release`, `blocking`, `when`, `fallback`, `client` and `crate` are those of [`macro@cluster_lock`].
#[proc_macro_attribute]
pub fn concurrency_limit(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(Kind::Concurrency, options, item)
}

/// Admits at most `limit` calls of an async function per key in any span of `per`, across every process.
///
/// ```
/// use cluster_lock::{Error, rate_limit};
///
/// #[rate_limit("phone", limit = 1, per = "1m")]
/// async fn send_code(phone: &str) -> Result<(), Error> {
///     Ok(())
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
/// send_code("555-0100").await?;
/// assert!(matches!(send_code("555-0100").await, Err(Error::RateLimited { .. })));
/// send_code("555-0199").await?;
/// # Ok(())
/// # }
/// ```
///
/// Without a key, the limit covers the whole function. A limit belongs to its function; functions
/// share one by sharing a `name`, with the same `per` and `algorithm`.
///
/// A call spends nothing of the limit that refuses it. Stacked attributes apply from the top, so
/// here a sender who is over quota takes nothing from the day's total:
///
/// ```
/// # use cluster_lock::{Error, rate_limit};
/// #[rate_limit("sender", limit = 100, per = "1h", cost = recipients.len())]
/// #[rate_limit(limit = 10_000, per = "1d", cost = recipients.len())]
/// async fn send_mail(sender: &str, recipients: &[&str]) -> Result<(), Error> {
///     Ok(())
/// }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// # cluster_lock::init(cluster_lock::Client::builder().url("memory://").build()?)?;
///
/// send_mail("ann", &["bob"; 60]).await?;
/// let Err(Error::RateLimited { retry_after, .. }) = send_mail("ann", &["eve"; 60]).await else {
///     panic!("120 is over the limit");
/// };
/// assert!(retry_after.as_secs() > 3000);
/// # Ok(())
/// # }
/// ```
///
/// To keep a vendor's quota, put the rate limit below every attribute that waits, so that the body
/// starts as soon as it is counted. Above such an attribute, it shields that one from a flood, but
/// the calls that it has counted can queue there and then start in one burst.
///
/// ```
/// # use cluster_lock::{Error, concurrency_limit, rate_limit};
/// #[concurrency_limit(max = 4, timeout = "1m")]
/// #[rate_limit(limit = 10, per = "1s", timeout = "1m")]
/// async fn geocode(address: &str) -> Result<(), Error> {
///     Ok(())
/// }
/// ```
///
/// # Options
///
/// | Option | Default | Meaning |
/// | --- | --- | --- |
/// | `limit`, `per` | required | The most units in any span of this time. |
/// | `cost` | 1 | The units that one call spends. |
/// | `algorithm` | `"sliding"` | Also `"fixed"`, a window that opens at the first call, and `"bucket"`. |
/// | `burst` | `limit` | With `"bucket"`, the most units spent at once. |
/// | `timeout` | 0 | The longest wait for the quota. |
/// | `on_unavailable` | `"refuse"` | `"run"` admits calls while the backend is down. |
/// | `name` | `module::Type::function` | The limit's identity, and its label in traces and metrics. |
///
/// Keys, return types and the options `blocking`, `when`, `fallback`, `client` and `crate` are
/// those of [`macro@cluster_lock`].
#[proc_macro_attribute]
pub fn rate_limit(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(Kind::Rate, options, item)
}

/// On a mistake the item is kept beside the error, so that its callers and editors still see it.
fn attribute(kind: Kind, options: TokenStream, item: TokenStream) -> TokenStream {
    match expand::expand(kind, options.into(), item.clone().into()) {
        Ok(expanded) => expanded.into(),
        Err(error) => {
            let error = error.into_compile_error();
            // An argument that only the key uses is no second mistake.
            TokenStream::from_iter([quote::quote!(#error #[allow(unused_variables)]).into(), item])
        }
    }
}
