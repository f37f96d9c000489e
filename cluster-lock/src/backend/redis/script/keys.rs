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

pub struct Keys {
    root: Vec<u8>,
}

impl Keys {
    pub fn new(prefix: &str) -> Self {
        Self { root: [prefix.as_bytes(), &[NOT_TEXT]].concat() }
    }

    /// The root for a script. In a cluster it ends in the hash tag of the lock's slot, which comes
    /// before any braces of the key's. Any in the prefix decide the slot of both.
    pub fn root_with(&self, tag: Option<[u8; 2]>) -> Cow<'_, [u8]> {
        match tag {
            Some(tag) => [&self.root[..], b"{", &tag, b"}"].concat().into(),
            None => self.root[..].into(),
        }
    }

    pub fn prefix(&self) -> &[u8] {
        &self.root[..self.root.len() - 1]
    }

    /// A new name, for a channel or a short-lived key.
    pub fn unique(&self, kind: &str) -> Vec<u8> {
        [&self.root[..], kind.as_bytes(), b":", &Token::new().to_hex()].concat()
    }

    /// The marker's name, split where a cluster needs a hash tag. Each primary has a marker of its
    /// own, so that tag must come before any in the prefix.
    pub fn marker(&self) -> [Vec<u8>; 2] {
        let tag_at = self.root.iter().position(|&byte| byte == b'{').unwrap_or(self.root.len());
        let (head, tail) = self.root.split_at(tag_at);
        [head.to_vec(), [tail, b"marker"].concat()]
    }

    /// The key of a lock or of permits.
    pub fn write_key(&self, resource: &Resource, out: &mut Vec<u8>) {
        let (name, key) = (resource.scope.as_bytes(), resource.key.as_bytes());
        match resource.kind {
            Kind::Lock => write([self.prefix(), key], out),
            _ => write([&self.root[..], PERMITS, name, &[NOT_TEXT], key], out),
        }
    }

    /// A state means nothing under another algorithm or period, so both are in its key.
    pub fn write_quota_key(&self, limit: &Resource, algorithm: &str, per: u64, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        write(
            [&self.root[..], RATE, algorithm.as_bytes(), b":", digits.format(per).as_bytes()],
            out,
        );
        write([b":", limit.scope.as_bytes(), &[NOT_TEXT], limit.key.as_bytes()], out);
    }

    /// Globs for the locks and for the permits whose keys begin with `start`.
    pub fn globs(&self, start: &str) -> [Vec<u8>; 2] {
        let literal = |parts: &[&[u8]]| {
            let escaped =
                |&byte| b"*?[]\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
            parts.concat().iter().flat_map(escaped).chain([b'*']).collect()
        };
        [literal(&[self.prefix(), start.as_bytes()]), literal(&[&self.root[..], PERMITS])]
    }

    /// The lock or the permits that live at `key`.
    pub fn resource(&self, key: &[u8]) -> Option<Resource> {
        let text = |bytes| std::str::from_utf8(bytes).ok();
        let Some(bookkeeping) = key.strip_prefix(&self.root[..]) else {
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

#[inline]
fn write<const N: usize>(parts: [&[u8]; N], out: &mut Vec<u8>) {
    parts.into_iter().for_each(|part| out.extend_from_slice(part));
}
