//! Keys: the names that locks and limits go by.

mod indexed;
mod operand;
mod writer;

use std::ops::Deref;

use smol_str::SmolStr;

use crate::Error;
pub use indexed::Indexed;
pub use operand::operand;
pub use writer::{KeyPart, KeyWriter};

const MAX_BYTES: usize = 1024;
const MAX_KEYS: usize = 1024;

/// Text of 1 to 1,024 bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(SmolStr);

impl Key {
    /// The key that reads as `text`.
    pub fn new(text: impl KeyPart) -> Result<Self, Error> {
        let mut key = KeyWriter::new();
        key.value(&text);
        key.finish()
    }

    /// The key of a limit that covers a whole function. No other key is empty.
    pub fn whole() -> Self {
        Self(SmolStr::default())
    }

    /// What messages call it. A limit on a whole function has only its `name`.
    pub(crate) fn label(&self, name: &str) -> String {
        if self.is_empty() { name } else { self }.to_owned()
    }

    /// Sorts and deduplicates `keys`, so that all callers take them in one order.
    pub fn list(keys: impl IntoIterator<Item = Result<Self, Error>>) -> Result<Vec<Self>, Error> {
        let mut keys = keys.into_iter().take(MAX_KEYS + 1).collect::<Result<Vec<_>, _>>()?;
        if keys.is_empty() {
            return Err(Error::key("the list of keys is empty"));
        }
        if keys.len() > MAX_KEYS {
            return Err(Error::key(format_args!("the list has over {MAX_KEYS} keys")));
        }
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }
}

impl Deref for Key {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}
