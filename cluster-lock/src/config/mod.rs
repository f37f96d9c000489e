//! The values of options, as people write them: times, counts, names and policies.

mod count;
mod policy;
mod time;

use std::borrow::Cow;

pub use count::Count;
pub(crate) use count::count;
#[cfg(feature = "tower")]
pub use policy::OnDrop;
pub use policy::{OnLost, OnUnavailable, OnUnconfirmed, Release};
pub use time::{NotATime, Time};
pub(crate) use time::{cooldown, lease, positive, span, timeout};

use crate::Error;

const LONGEST_TEXT: usize = 1024;

#[inline]
pub(crate) fn name(name: Cow<'static, str>) -> Result<Cow<'static, str>, Error> {
    text("name", name)
}

/// Such text goes with every request, and a huge one would make the backend close the connection.
#[inline]
pub(crate) fn text(
    setting: &'static str,
    text: Cow<'static, str>,
) -> Result<Cow<'static, str>, Error> {
    if text.len() > LONGEST_TEXT {
        return Err(Error::config(setting, format_args!("it is over {LONGEST_TEXT} bytes long")));
    }
    Ok(text)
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
