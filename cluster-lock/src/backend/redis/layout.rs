//! The names of keys and channels.
//!
//! A lock lives at `PREFIX:KEY`. Everything else begins with the root: `PREFIX:` and the byte 0xFF,
//! which no UTF-8 text holds. So no key of a user's can collide with the bookkeeping.

use std::borrow::Cow;

use crate::backend::{Kind, Name, Resource, Token};
use crate::key::Key;

const NOT_TEXT: u8 = 0xFF;
const PERMITS: &[u8] = b"permits:";
const RATE: &[u8] = b"rate:";

pub(super) struct Layout {
    root: Vec<u8>,
}

impl Layout {
    pub fn new(prefix: &str) -> Self {
        Self { root: [prefix.as_bytes(), &[NOT_TEXT]].concat() }
    }

    fn root(&self) -> &[u8] {
        &self.root
    }

    /// The root for a script. In a cluster it ends in the hash tag of the lock's slot, which comes
    /// before any braces of the key's. Any in the prefix decide the slot of both.
    pub fn root_with(&self, tag: Option<[u8; 2]>) -> Cow<'_, [u8]> {
        match tag {
            Some(tag) => [self.root(), b"{", &tag, b"}"].concat().into(),
            None => self.root().into(),
        }
    }

    pub fn prefix(&self) -> &[u8] {
        &self.root[..self.root.len() - 1]
    }

    /// A name for a new inbox.
    pub fn inbox(&self) -> Vec<u8> {
        [self.root(), b"inbox:", &Token::new().to_hex()].concat()
    }

    pub fn write_key(&self, resource: &Resource, out: &mut Vec<u8>) {
        let family = match resource.kind {
            Kind::Lock => None,
            Kind::Permits => Some(PERMITS),
            Kind::Rate => Some(RATE),
        };
        match family {
            None => out.extend_from_slice(self.prefix()),
            Some(family) => {
                for part in [self.root(), family, resource.scope.as_bytes(), &[NOT_TEXT]] {
                    out.extend_from_slice(part);
                }
            }
        }
        out.extend_from_slice(resource.key.as_bytes());
    }

    /// Globs for the locks and for the permits whose keys begin with `start`.
    pub fn globs(&self, start: &str) -> [Vec<u8>; 2] {
        let literal = |parts: &[&[u8]]| {
            let escaped =
                |&byte| b"*?[]\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
            parts.concat().iter().flat_map(escaped).chain([b'*']).collect()
        };
        [literal(&[self.prefix(), start.as_bytes()]), literal(&[self.root(), PERMITS])]
    }

    /// The lock or the permits that live at `key`.
    pub fn resource(&self, key: &[u8]) -> Option<Resource> {
        let text = |bytes| std::str::from_utf8(bytes).ok();
        let Some(bookkeeping) = key.strip_prefix(self.root()) else {
            let key = Key::new(text(key.strip_prefix(self.prefix())?)?).ok()?;
            return Some(Resource { kind: Kind::Lock, scope: Name::default(), key });
        };
        let mut parts = bookkeeping.strip_prefix(PERMITS)?.splitn(2, |&byte| byte == NOT_TEXT);
        let scope = text(parts.next()?)?.to_owned().into();
        let key = match text(parts.next()?)? {
            "" => Key::whole(),
            key => Key::new(key).ok()?,
        };
        Some(Resource { kind: Kind::Permits, scope, key })
    }
}
