//! What the attributes expand to. None of it is public API.

mod builders;
mod default_name;
mod inline_run;
mod refusal;

use std::time::Duration;

pub use builders::*;
pub use default_name::DefaultName;
pub use inline_run::{InlineRun, on_drop_finish, run_blocking};
pub use refusal::*;

use crate::config::NotATime;
pub use crate::key::{Indexed, Key, KeyPart, KeyWriter, operand};
pub use crate::lock::{Marking, Once, Outcome};
use crate::{Client, Count, Error, Time};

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

/// A time that is no literal. It is read at once, to let go of what it was borrowed from.
pub fn time(time: &(impl Time + ?Sized)) -> Result<Duration, NotATime> {
    time.read()
}

/// The same for a count.
pub fn count(count: &impl Count) -> i128 {
    count.widen()
}

/// The `keys` option.
pub fn keys(keys: impl IntoIterator<Item: KeyPart>) -> Result<Vec<Key>, Error> {
    Key::list(keys.into_iter().map(Key::new))
}
