//! The tower layers. Each chooses a key from the request, and makes the call that a
//! [`Client`] would.

mod body;
mod denial;
mod exchange;
mod hold;
mod key_by;
mod rate;
mod responder;

use std::mem;

use http::Request;

pub use body::ResponseBody;
pub use hold::{ConcurrencyLimitLayer, HoldService, LockLayer};
pub use key_by::KeyBy;
pub use rate::{RateLimitFuture, RateLimitLayer, RateLimitService};
pub use responder::RefusalResponse;

use self::denial::Denial;
use crate::backend::Name;
use crate::key::Key;
use crate::{Client, Error};

/// What a layer's calls are made on: a client, and a key for each request.
#[derive(Clone, Debug)]
struct Subject {
    /// The global one is looked up for each request, so `init` may come after the router.
    client: Option<Client>,
    key_by: KeyBy,
    /// What each key begins with: `NAME:` for a lock. A limit's identity holds its name already.
    key_prefix: String,
}

impl Subject {
    fn new(key_by: KeyBy, key_prefix: String) -> Self {
        Self { client: None, key_by, key_prefix }
    }

    fn of<B>(&self, request: Request<B>) -> Result<(&Client, Key, Request<B>), Denial> {
        let client = self.client.as_ref().map_or_else(|| Client::global(), Ok)?;
        let (head, body) = request.into_parts();
        let key = self.key_by.key(&head, &self.key_prefix)?;
        Ok((client, key, Request::from_parts(head, body)))
    }
}

fn check_name(name: Name) -> Result<Name, Error> {
    match name.len() {
        1..=256 => Ok(name),
        _ => Err(Error::config("name", "a layer's name has 1 to 256 bytes")),
    }
}

/// Takes the service that `poll_ready` was called on, and leaves a clone for the next request.
fn take_ready<S: Clone>(inner: &mut S) -> S {
    let clone = inner.clone();
    mem::replace(inner, clone)
}
