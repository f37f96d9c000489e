//! What the attributes expand to. None of it is public API.

mod default_name;
mod inline_run;
mod refusal;

pub use default_name::DefaultName;
pub use inline_run::{InlineRun, on_drop_finish, run_blocking};
pub use refusal::*;

pub use crate::key::{Indexed, Key, KeyPart, KeyWriter, operand};
pub use crate::lock::{Marking, Once, Outcome};
use crate::{Client, Error};

/// `None`, for a `return` that is never taken. A literal `None` would bring warnings for some types.
pub fn never<T>() -> Option<T> {
    None
}

/// The `client` option. As a parameter, it also takes an `Arc<Client>` or a `LazyLock<Client>`.
#[inline]
pub fn client(client: &Client) -> Result<&Client, Error> {
    Ok(client)
}

/// A `name` option that reads a variable. As a parameter, it also takes a `String` or an `Arc<str>`.
#[inline]
pub fn name(name: &str) -> String {
    name.to_owned()
}

/// The `keys` option.
pub fn keys(keys: impl IntoIterator<Item: KeyPart>) -> Result<Vec<Key>, Error> {
    Key::list(keys.into_iter().map(Key::new))
}
