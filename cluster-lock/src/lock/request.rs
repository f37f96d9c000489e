//! A call for a lock or a permit that has not begun.

use std::future::poll_fn;
use std::time::Duration;

use smallvec::SmallVec;

use super::Options;
use crate::hold::{Admission, Engines, Form, Plan};
use crate::key::Key;
use crate::run::Gate;
use crate::{Client, Error, Guard};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    engines: Engines,
    client: u64,
    default_lease: Duration,
    default_cooldown: Duration,
    keys: SmallVec<[Key; 1]>,
    pub options: Options,
}

impl Request {
    #[inline]
    pub fn new(client: &Client, keys: SmallVec<[Key; 1]>, options: Options) -> Self {
        Self {
            engines: client.engines().clone(),
            client: client.id(),
            default_lease: client.default_lease(),
            default_cooldown: client.default_cooldown(),
            keys,
            options,
        }
    }

    pub fn check_can_keep(&self, option: &'static str) -> Result<(), Error> {
        self.engines.current().check_can_keep(option)
    }

    fn into_admission(self, form: Form) -> Admission {
        let Self { engines, client, default_lease, default_cooldown, keys, options } = self;
        Admission::new(Plan {
            engines,
            client,
            form,
            keys,
            terms: options.terms(default_lease),
            timeout: options.timeout(),
            duration: options.duration,
            cooldown: options.cooldown(default_cooldown),
            on_lost: options.on_lost,
            on_unavailable: options.on_unavailable,
            release: options.release,
            pauses: options.pauses(),
            name: options.name,
            value: options.value,
        })
    }

    pub fn into_gate(self) -> Gate {
        let on_lost = self.options.on_lost;
        Gate::holding(self.into_admission(Form::Future), on_lost)
    }

    pub async fn acquire(self, form: Form) -> Result<Guard, Error> {
        let mut admission = self.into_admission(form);
        poll_fn(|cx| admission.poll(cx)).await.map(Guard::new)
    }
}

/// The methods of a type that wraps `Result<Request, Error>`.
macro_rules! common_methods {
    () => {
        super::option_methods!();

        /// Runs `body` once it is admitted, and frees the key however it ends.
        ///
        /// Calls inside the body that ask this client for the same key enter at once.
        ///
        /// Only what happens while `body` is polled is guarded. `run(spawn_blocking(..))` and
        /// `run(tokio::spawn(..))` start their work at once, admitted or not, and it goes on when
        /// the call is dropped. Use [`run_blocking`](Self::run_blocking) or
        /// [`run_to_end`](Self::run_to_end) for those.
        pub fn run<F: Future>(self, body: F) -> crate::Run<F> {
            crate::Run::new(self.into_gate(), body)
        }

        /// Like [`run`](Self::run), but a body that has started runs to its end under the lock
        /// though the call is dropped. This is the attribute's `on_drop = "finish"`.
        ///
        /// ```
        /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
        /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
        /// # async fn credit_and_commit(_event: u64) {}
        /// client.lock("event:7").run_to_end(credit_and_commit(7)).await?;
        /// # Ok(()) }
        /// ```
        pub fn run_to_end<F>(self, body: F) -> crate::RunToEnd<F>
        where
            F: Future<Output: Send> + Send + 'static,
        {
            crate::RunToEnd::new(self.into_gate(), body)
        }

        /// Runs a closure on the runtime's blocking pool once it is admitted.
        ///
        /// The thread owns the hold. It keeps the key until the closure returns, though the call is
        /// dropped or `duration` ends. Nothing can stop it, so have it call
        /// [`confirmed_blocking`](crate::confirmed_blocking) before each write. A panic is logged,
        /// and resumed in a caller that still waits.
        ///
        /// ```
        /// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
        /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
        /// # fn render() -> Vec<u8> { Vec::new() }
        /// let pdf = client.lock("report").run_blocking(|| render()).await?;
        /// # Ok(()) }
        /// ```
        ///
        /// # Errors
        ///
        /// Those of [`run`](Self::run). If the hold ends while the closure runs, the call returns
        /// [`Error::Lost`] or [`Error::Expired`] after it.
        pub async fn run_blocking<T: Send + 'static>(
            self,
            body: impl FnOnce() -> T + Send + 'static,
        ) -> Result<T, Error> {
            self.into_gate().run_on_pool(body).await
        }

        /// Waits for admission, and returns a guard in place of running a body.
        ///
        /// # Errors
        ///
        /// A refusal at `timeout`, [`Error::Unavailable`], or what is wrong with the key or an option.
        pub async fn acquire(self) -> Result<crate::Guard, Error> {
            self.0?.acquire(crate::hold::Form::Guard).await
        }

        /// Like [`acquire`](Self::acquire), but blocks the thread. It needs no runtime.
        ///
        /// Dropping this guard waits up to a second for the release, unless that is
        /// [in the background](crate::Release::Background).
        ///
        /// ```
        /// # let client = cluster_lock::Client::builder().url("memory://").build()?;
        /// # fn migrate(_token: u64) {}
        /// let guard = client.lock("schema").acquire_blocking()?;
        /// migrate(guard.fencing_token_blocking()?);
        /// # Ok::<(), cluster_lock::Error>(())
        /// ```
        ///
        /// # Errors
        ///
        /// Those of [`acquire`](Self::acquire).
        pub fn acquire_blocking(self) -> Result<crate::Guard, Error> {
            crate::runtime::block_on(self.0?.acquire(crate::hold::Form::BlockingGuard))
        }

        #[inline]
        fn into_gate(self) -> crate::run::Gate {
            self.0.map_or_else(crate::run::Gate::refusing, Request::into_gate)
        }

        #[inline]
        pub(super) fn set<T>(
            mut self,
            value: Result<T, Error>,
            apply: impl FnOnce(&mut Options, T),
        ) -> Self {
            crate::config::set(&mut self.0, value, |request, value| {
                apply(&mut request.options, value)
            });
            self
        }
    };
}
pub(super) use common_methods;
