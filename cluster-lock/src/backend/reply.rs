//! How a request ends.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::Error;
use crate::runtime::defer;

/// Takes the outcome of one request, exactly once.
///
/// Dropping it reports an unknown outcome, which is how a dying runtime hands its requests back.
/// It runs the asker's code, so a backend must hold no lock while it completes one.
pub(crate) struct Reply<T: 'static>(Option<Asker<T>>);

enum Asker<T> {
    Callback(Box<dyn FnOnce(Result<T, Fault>) + Send>),
    Future(oneshot::Sender<Result<T, Fault>>),
}

impl<T> Reply<T> {
    pub fn new(callback: impl FnOnce(Result<T, Fault>) + Send + 'static) -> Self {
        Self(Some(Asker::Callback(Box::new(callback))))
    }

    /// A reply, and its outcome as a future.
    pub fn channel() -> (Self, impl Future<Output = Result<T, Fault>>) {
        let (sender, receiver) = oneshot::channel();
        let outcome = receiver.map(|outcome| outcome.unwrap_or_else(|_| Err(dropped())));
        (Self(Some(Asker::Future(sender))), outcome)
    }

    /// False once the future of a [`channel`](Self::channel) has been dropped.
    pub fn is_awaited(&self) -> bool {
        !matches!(&self.0, Some(Asker::Future(sender)) if sender.is_closed())
    }

    pub fn send(mut self, outcome: Result<T, Fault>) {
        match self.0.take() {
            Some(Asker::Callback(callback)) => callback(outcome),
            Some(Asker::Future(sender)) => drop(sender.send(outcome)),
            None => {}
        }
    }
}

impl<T: 'static> Drop for Reply<T> {
    fn drop(&mut self) {
        if let Some(Asker::Callback(callback)) = self.0.take() {
            // The asker may send again, which cannot be done from every destructor.
            defer(|| callback(Err(dropped())));
        }
    }
}

fn dropped() -> Fault {
    Fault::unknown("the runtime that sent the request shut down")
}

/// Why a request got no answer. The cause never holds a password.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub cause: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// Not carried out, and the backend is known to be out of service.
    Down,
    /// Not carried out, but it should work in a moment.
    NotYet,
    /// Not carried out: the store serves, but may have forgotten leases, so it starts no body yet.
    Recovering,
    /// Perhaps carried out, or still on its way.
    Unknown,
    /// Carried out, but answered too late to be of use.
    TooSlow,
    /// A failure that is not retried, because too many other requests wait to be.
    Overloaded,
    /// Refused because of this setting. Sending it again will not help.
    Rejected { setting: &'static str },
}

impl Fault {
    pub fn new(kind: FaultKind, cause: impl Display) -> Self {
        Self { kind, cause: cause.to_string().into() }
    }

    pub fn unknown(cause: impl Display) -> Self {
        Self::new(FaultKind::Unknown, cause)
    }

    pub fn silence() -> Self {
        Self::unknown("it did not answer in time")
    }

    /// Whether a caller with no time to wait should give up at once.
    pub fn is_final(&self) -> bool {
        matches!(self.kind, FaultKind::Down | FaultKind::Overloaded | FaultKind::Rejected { .. })
    }

    pub fn to_error(&self, key: &str) -> Error {
        match self.kind {
            FaultKind::Rejected { setting } => Error::config(setting, &self.cause),
            _ => Error::Unavailable { key: key.to_owned(), cause: self.cause.to_string() },
        }
    }
}
