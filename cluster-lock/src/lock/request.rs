//! A call for a lock or a permit that has not begun.

use std::future::poll_fn;
use std::time::Duration;

use smallvec::SmallVec;

use super::Options;
use crate::hold::{Admission, Engines, Plan};
use crate::key::Key;
use crate::run::Gate;
use crate::{Client, Error, Guard};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    engines: Engines,
    client: u64,
    default_lease: Duration,
    keys: SmallVec<[Key; 1]>,
    pub options: Options,
}

impl Request {
    #[inline]
    pub fn new(client: &Client, keys: SmallVec<[Key; 1]>, options: Options) -> Self {
        let (engines, default_lease) = (client.engines().clone(), client.default_lease());
        Self { engines, client: client.id(), default_lease, keys, options }
    }

    /// A call that is `chained` can enter what its call chain holds.
    fn into_admission(self, chained: bool) -> Admission {
        let Self { engines, client, default_lease, keys, options } = self;
        Admission::new(Plan {
            engines,
            client,
            chained,
            keys,
            terms: options.terms(default_lease),
            timeout: options.timeout(),
            duration: options.duration,
            on_unavailable: options.on_unavailable,
            pauses: options.pauses(),
            name: options.name,
        })
    }

    pub fn into_gate(self) -> Gate {
        let on_lost = self.options.on_lost;
        Gate::holding(self.into_admission(true), on_lost)
    }

    pub async fn acquire(self) -> Result<Guard, Error> {
        let mut admission = self.into_admission(false);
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
        pub fn run<F: Future>(self, body: F) -> crate::Run<F> {
            crate::Run::new(
                self.0.map_or_else(crate::run::Gate::refusing, Request::into_gate),
                body,
            )
        }

        /// Waits for admission, and returns a guard in place of running a body.
        ///
        /// # Errors
        ///
        /// A refusal at `timeout`, [`Error::Unavailable`], or what is wrong with the key or an option.
        pub async fn acquire(self) -> Result<crate::Guard, Error> {
            self.0?.acquire().await
        }

        #[inline]
        fn set<T>(mut self, value: Result<T, Error>, apply: impl FnOnce(&mut Options, T)) -> Self {
            crate::config::set(&mut self.0, value, |request, value| {
                apply(&mut request.options, value)
            });
            self
        }
    };
}
pub(super) use common_methods;
