//! Who holds a lock.

use std::fmt;
use std::time::SystemTime;

use once_cell::sync::Lazy;

/// The process and call that hold a lock or a permit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The name of its machine.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// The `name` of the call: by default the annotated function, and empty for other calls.
    pub name: String,
    /// When it took the lock, by its own clock.
    pub since: SystemTime,
    /// The value of a leader, and empty for other calls.
    pub(crate) value: String,
}

/// Ends a stored name that holds a value, before the length of that value.
const VALUE_MARK: &str = "\0value ";

/// This machine's name, without spaces so that it is one word of a label.
static HOST: Lazy<String> =
    Lazy::new(|| gethostname::gethostname().to_string_lossy().replace(' ', "-"));

/// The part of a label that is the same for the whole process.
static PROCESS: Lazy<String> = Lazy::new(|| format!(" {} {} ", std::process::id(), *HOST));

impl Holder {
    pub(crate) fn here(name: &str, since: SystemTime) -> Self {
        let (name, value) = Self::split_value(name);
        Self {
            host: HOST.clone(),
            pid: std::process::id(),
            name: name.into(),
            since,
            value: value.into(),
        }
    }

    /// A leader's value is stored as a part of its name, which every backend has room for.
    pub(crate) fn join_value(name: &str, value: &str) -> String {
        format!("{name}{value}{VALUE_MARK}{}", value.len())
    }

    pub(crate) fn split_value(stored: &str) -> (&str, &str) {
        let split = || {
            let (both, length) = stored.rsplit_once(VALUE_MARK)?;
            both.split_at_checked(both.len().checked_sub(length.parse().ok()?)?)
        };
        split().unwrap_or((stored, ""))
    }

    /// Appends `SINCE PID HOST NAME` for this process: the form in which servers store a holder.
    pub(crate) fn write_label(name: &str, since: SystemTime, out: &mut Vec<u8>) {
        let since =
            since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        out.extend_from_slice(itoa::Buffer::new().format(since).as_bytes());
        out.extend_from_slice(PROCESS.as_bytes());
        out.extend_from_slice(name.as_bytes());
    }

    pub(crate) fn from_label(label: &[u8]) -> Option<Self> {
        let mut words = std::str::from_utf8(label).ok()?.splitn(4, ' ');
        let since = std::time::Duration::from_millis(words.next()?.parse().ok()?);
        let (pid, host) = (words.next()?.parse().ok()?, words.next()?.to_owned());
        let (name, value) = Self::split_value(words.next()?);
        Some(Self {
            since: SystemTime::UNIX_EPOCH
                .checked_add(since)
                .filter(|_| since.as_secs() < 1 << 37)?,
            pid,
            host,
            name: name.into(),
            value: value.into(),
        })
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.name.is_empty() {
            write!(f, "{} in ", self.name.escape_debug())?;
        }
        let since = humantime::format_rfc3339_seconds(self.since.max(SystemTime::UNIX_EPOCH));
        write!(f, "process {} on {} since {since}", self.pid, self.host.escape_debug())
    }
}
