//! Builds a key piece by piece on the stack. Only a long one is then allocated.

use std::fmt::{self, Display, Write};

use arrayvec::ArrayString;

use super::{Key, MAX_BYTES};
use crate::Error;

/// What can be written into a key: anything with `Display`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a key, since it has no `Display`",
    label = "this key uses a `{Self}`",
    note = "use one of its fields or methods, or implement `Display` for it"
)]
pub trait KeyPart {
    /// Writes the text.
    fn write_to(&self, key: &mut dyn Write) -> fmt::Result;
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyPart for T {
    fn write_to(&self, key: &mut dyn Write) -> fmt::Result {
        write!(key, "{self}")
    }
}

/// A key in the making. The first fault is kept for [`finish`](Self::finish).
#[derive(Debug, Default)]
pub struct KeyWriter {
    text: ArrayString<MAX_BYTES>,
    fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Fault {
    #[error("it is over {MAX_BYTES} bytes long")]
    TooLong,
    #[error("`{0}` has no value; give it a default with `?:`")]
    Absent(&'static str),
    #[error("the `Display` of one of its parts failed")]
    Display,
}

impl KeyWriter {
    /// An empty key.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends text.
    #[inline]
    pub fn text(&mut self, text: &str) {
        if self.text.try_push_str(text).is_err() {
            self.fault.get_or_insert(Fault::TooLong);
        }
    }

    /// Appends a value.
    pub fn value<T: KeyPart + ?Sized>(&mut self, value: &T) {
        if value.write_to(self).is_err() {
            self.fault.get_or_insert(Fault::Display);
        }
    }

    /// Records that the template's `operand` was `None` or a missing index.
    pub fn absent(&mut self, operand: &'static str) {
        self.fault.get_or_insert(Fault::Absent(operand));
    }

    /// The key, or why there is none.
    pub fn finish(&self) -> Result<Key, Error> {
        match self.fault {
            Some(fault) => Err(Error::key(fault)),
            None if self.text.is_empty() => Err(Error::key("it is empty")),
            None => Ok(Key(self.text.as_str().into())),
        }
    }
}

impl Write for KeyWriter {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text(text);
        // Failing stops a huge value at the limit.
        self.fault.map_or(Ok(()), |_| Err(fmt::Error))
    }
}
