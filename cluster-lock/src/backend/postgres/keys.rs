//! How resources are named in the tables.

use std::ops::Range;

use crate::backend::{Kind, Rate, Resource};
use crate::key::Key;

/// Ends the prefix and a limit's name. No UTF-8 text holds it.
const END: u8 = 0xFF;
const LOCK: &[u8] = b"lock:";
const PERMITS: &[u8] = b"permits:";

/// The prefix of a client, and [`END`]. The longest name that this gives is under 2,400 bytes, and
/// an index takes 2,700.
#[derive(Clone)]
pub struct Keys(Vec<u8>);

impl Keys {
    pub fn new(prefix: &str) -> Self {
        Self([prefix.as_bytes(), &[END]].concat())
    }

    pub fn of_tickets(&self, Resource { kind, scope, key }: &Resource) -> Vec<u8> {
        match kind {
            Kind::Lock => [&self.0, LOCK, key.as_bytes()].concat(),
            _ => [&self.0, PERMITS, scope.as_bytes(), &[END], key.as_bytes()].concat(),
        }
    }

    pub fn of_quota(&self, Resource { scope, key, .. }: &Resource, rate: &Rate) -> Vec<u8> {
        let (algorithm, mut per) = (rate.algorithm.name().as_bytes(), itoa::Buffer::new());
        let per = per.format(rate.per.as_nanos()).as_bytes();
        [&self.0, algorithm, b":", per, b":", scope.as_bytes(), &[END], key.as_bytes()].concat()
    }

    /// The reverse of [`of_tickets`](Self::of_tickets).
    pub fn resource(&self, name: &[u8]) -> Option<Resource> {
        let name = name.strip_prefix(&*self.0)?;
        let (kind, scope, key) = match name.strip_prefix(LOCK) {
            Some(key) => (Kind::Lock, &[][..], key),
            None => {
                let mut parts = name.strip_prefix(PERMITS)?.splitn(2, |&byte| byte == END);
                (Kind::Permits, parts.next()?, parts.next()?)
            }
        };
        let (scope, key) = (str::from_utf8(scope).ok()?, str::from_utf8(key).ok()?);
        let key = if key.is_empty() { Key::whole() } else { Key::new(key).ok()? };
        Some(Resource { kind, scope: scope.to_owned().into(), key })
    }

    /// The names of all permits, and of the locks whose keys begin with `start`.
    pub fn ranges(&self, start: &str) -> Vec<Range<Vec<u8>>> {
        let starts = [[&self.0, PERMITS].concat(), [&self.0, LOCK, start.as_bytes()].concat()];
        starts.map(|start| start.clone()..[&start[..], &[END; 2]].concat()).into()
    }
}
