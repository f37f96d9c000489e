//! The values of options, as people write them: times, counts, names and policies.

mod count;
mod policy;
mod time;

use std::borrow::Cow;

pub use count::Count;
pub(crate) use count::{cost, count};
#[cfg(feature = "tower")]
pub use policy::OnDrop;
pub use policy::{OnLost, OnUnavailable, OnUnconfirmed};
pub use time::Time;
pub(crate) use time::{cooldown, lease, positive, span, timeout};

use crate::Error;

const LONGEST_NAME: usize = 1024;

/// A name goes with every request, and a huge one would make the backend close the connection.
#[inline]
pub(crate) fn name(name: Cow<'static, str>) -> Result<Cow<'static, str>, Error> {
    if name.len() > LONGEST_NAME {
        return Err(Error::config("name", format_args!("it is over {LONGEST_NAME} bytes long")));
    }
    Ok(name)
}

/// Applies an option to a builder, which keeps its first error for when the call is run.
#[inline]
pub(crate) fn set<B, T>(
    builder: &mut Result<B, Error>,
    value: Result<T, Error>,
    apply: impl FnOnce(&mut B, T),
) {
    match (builder, value) {
        (Ok(builder), Ok(value)) => apply(builder, value),
        (builder @ Ok(_), Err(error)) => *builder = Err(error),
        (Err(_), _) => {}
    }
}
