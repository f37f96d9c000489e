//! Listing, inspecting and revoking locks, and checking a backend.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, Stream, TryFutureExt, TryStreamExt, stream};

use crate::backend::{Backend, Cursor, Fault, FaultKind, Kind, Name, Outcome, Pattern, Resource};
use crate::hold::BACKEND_TIMEOUT;
use crate::key::Key;
use crate::runtime::refuse_forked;
use crate::{Client, Diagnosis, Error, Holding, LockStatus, config};

/// A holder that can reach the backend hears of a revocation within 1.5 s. The rest is for it to
/// drop its body and release, and for the default cooldown.
const REVOCATION: Duration = Duration::from_millis(2700);
const LOOK_EVERY: Duration = Duration::from_millis(25);

/// How [`Client::revoke`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Revocation {
    /// Nobody held the key.
    NotHeld,
    /// These holders have stopped and let go. Those that had [`finished`](Holding::finished) before
    /// have had their key cleared.
    Freed(Vec<Holding>),
    /// These holders were not seen to let go, or `at_least` or a long cooldown keeps their key. They
    /// cannot renew, so it is free when their leases end.
    /// A lock of another library's is never touched.
    StillHeld(Vec<Holding>),
}

impl Client {
    /// The locks and permits that are held now, with keys that match `pattern`, in no order.
    ///
    /// In the pattern `*` is any text and `?` any one character. The backend is read a page at a
    /// time, so a lock that comes or goes meanwhile may be missed or seen twice.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
    /// use futures_util::TryStreamExt;
    ///
    /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
    /// let _guard = client.lock("shop:7").acquire().await?;
    /// let held: Vec<_> = client.list("shop:*").try_collect().await?;
    /// assert_eq!(held[0].key, "shop:7");
    /// # Ok(()) }
    /// ```
    pub fn list(
        &self,
        pattern: &str,
    ) -> impl Stream<Item = Result<LockStatus, Error>> + Send + use<> {
        let first = Listing { client: self.clone(), pattern: pattern.to_owned(), cursor: None };
        let pages = stream::try_unfold(Some(first), |listing| async {
            let Some(listing) = listing else {
                return Ok(None);
            };
            let (locks, rest) = listing.page().await?;
            Ok(Some((stream::iter(locks.into_iter().map(Ok)), rest)))
        });
        pages.try_flatten()
    }

    /// Who holds the lock on `key` and who waits for it, or `None` if it is free.
    ///
    /// # Errors
    ///
    /// [`Error::Key`], [`Error::Unavailable`] or [`Error::Config`].
    pub async fn inspect(&self, key: impl Display) -> Result<Option<LockStatus>, Error> {
        self.status(&lock(key)?).await
    }

    /// Stops the holders of the lock on `key`, and waits up to 3 s for them to let go.
    ///
    /// The key is never taken from under a running body. Its holders get [`Error::Lost`] and
    /// release it themselves; one that cannot keeps it until its lease ends. A cooldown is never
    /// cut short, but waited for if it ends within the 3 s.
    ///
    /// A key that `at_least` or `once_per` keeps for a call that has ended is cleared. A call that
    /// is stopped here still gets its `at_least`, until the key is revoked again.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
    /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
    /// let import = || client.lock("import").run_once("24h", async { Ok::<_, ()>(()) });
    /// assert!(import().await.is_ok() && import().await.is_err());
    /// client.revoke("import").await?;
    /// assert!(import().await.is_ok());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Key`], [`Error::Config`] or [`Error::Unavailable`]. After the last, the holders may
    /// have been stopped all the same.
    pub async fn revoke(&self, key: impl Display) -> Result<Revocation, Error> {
        self.revoke_holders(lock(key)?).await
    }

    /// Like [`revoke`](Self::revoke), for all permits on `key` of the concurrency limit `name`.
    ///
    /// Both are as [`list`](Self::list) gives them, so `key` is empty for a limit that has none.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
    /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
    /// let permit = client.concurrency_limit("tenant:7", 4).name("pdf").acquire().await?;
    /// let holder = async move { permit.lost().await };
    /// let (revocation, _lost) = tokio::join!(client.revoke_permits("pdf", "tenant:7"), holder);
    /// assert!(matches!(revocation?, cluster_lock::Revocation::Freed(_)));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Self::revoke`].
    pub async fn revoke_permits(&self, name: &str, key: impl Display) -> Result<Revocation, Error> {
        let (scope, key) = (config::name(name.to_owned().into())?, key.to_string());
        let key = if key.is_empty() { Key::whole() } else { Key::new(key)? };
        self.revoke_holders(Resource { kind: Kind::Permits, scope, key }).await
    }

    async fn revoke_holders(&self, resource: Resource) -> Result<Revocation, Error> {
        let revoked = self.ask(&resource.key, &resource, |backend, resource| {
            backend.revoke(resource).map_err(at_most_once).boxed()
        });
        let revoked = revoked.await?;
        if revoked.is_empty() {
            return Ok(Revocation::NotHeld);
        }
        let clock = self.engine().clock;
        let deadline = clock.now() + REVOCATION;
        // The revocation has taken effect, so a look that fails leaves only its result unknown.
        let look = || clock.within(deadline.since(clock.now()), self.status(&resource));
        let mut left = revoked.clone();
        while let Some(Ok(status)) = look().await {
            left = status.map(|status| status.holders).unwrap_or_default();
            left.retain(|holding| revoked.iter().any(|revoked| revoked.is_same_lease(holding)));
            let time_left = deadline.since(clock.now());
            let may_end = |holding: &Holding| match holding.finished {
                true => holding.expires_in.is_some_and(|kept_for| kept_for < time_left),
                false => holding.holder.is_some(),
            };
            if time_left.is_zero() || !left.iter().any(may_end) {
                break;
            }
            clock.sleep(LOOK_EVERY).await;
        }
        Ok(if left.is_empty() { Revocation::Freed(revoked) } else { Revocation::StillHeld(left) })
    }

    /// Asks the backend how it is set up, and what about that is bad for locks.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] or [`Error::Config`].
    pub async fn diagnose(&self) -> Result<Diagnosis, Error> {
        let mut diagnosis = self.ask("*", &(), |backend, ()| backend.diagnose()).await?;
        let (backend, prefix) = self.address();
        let settings = [("backend", backend.into()), ("prefix", prefix.into())];
        diagnosis.facts.splice(..0, settings);
        Ok(diagnosis)
    }

    async fn status(&self, resource: &Resource) -> Result<Option<LockStatus>, Error> {
        self.ask(&resource.key, resource, |backend, resource| backend.inspect(resource)).await
    }

    /// Makes each try in a task of its own, so that a blocked caller holds no connection up.
    async fn ask<A: Clone + Send + 'static, T: Send + 'static>(
        &self,
        key: &str,
        arguments: &A,
        method: fn(&dyn Backend, A) -> Outcome<'_, T>,
    ) -> Result<T, Error> {
        refuse_forked()?;
        let engine = self.engine();
        engine.clock.start().map_err(|cause| Error::Unavailable { key: key.to_owned(), cause })?;
        let deadline = engine.clock.now() + BACKEND_TIMEOUT;
        let outcome = engine.request(deadline, |_, reply| {
            let (engine, arguments) = (Arc::clone(&engine), arguments.clone());
            engine.clock.runtime().spawn(async move {
                let outcome = engine.clock.until(deadline, method(&*engine.backend, arguments));
                reply.send(outcome.await.unwrap_or_else(|| Err(Fault::silence())));
            });
        });
        outcome.await.map_err(|fault| fault.to_error(key))
    }
}

/// What is left of a [`Client::list`].
struct Listing {
    client: Client,
    pattern: String,
    cursor: Option<Cursor>,
}

impl Listing {
    /// The next page, and the rest if there is any.
    async fn page(self) -> Result<(Vec<LockStatus>, Option<Self>), Error> {
        let pattern = Pattern::new(&self.pattern);
        let from = (pattern.clone(), self.cursor.clone());
        let page = self.client.ask(&self.pattern, &from, |it, from| it.scan(from.0, from.1));
        let mut page = page.await?;
        page.locks.retain(|lock| pattern.matches(&lock.key));
        Ok((page.locks, page.next.map(|next| Self { cursor: Some(next), ..self })))
    }
}

/// Makes an unknown outcome final. A repeated revocation could stop the key's next holder.
fn at_most_once(fault: Fault) -> Fault {
    if fault.kind != FaultKind::Unknown {
        return fault;
    }
    Fault::new(FaultKind::Down, format_args!("{}; the lock may have been revoked", fault.cause))
}

fn lock(key: impl Display) -> Result<Resource, Error> {
    Ok(Resource { kind: Kind::Lock, scope: Name::default(), key: Key::new(key)? })
}
