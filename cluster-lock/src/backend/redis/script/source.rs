//! The scripts, each joined from the files in `lua/`.

use once_cell::sync::OnceCell;
use redis::Cmd;

/// Scripts work out the names of their bookkeeping keys, which Dragonfly allows only after this line.
macro_rules! joined {
    ($($file:literal),+) => {
        concat!("--!df flags=allow-undeclared-keys\n", $(include_str!(concat!("lua/", $file, ".lua"))),+)
    };
}

macro_rules! on_locks {
    ($verbs:literal) => {
        Script::new(
            true,
            joined!("time", "quick", "common", "holders", "waiters", "verbs", $verbs, "batch"),
        )
    };
}

/// These touch only the keys that they are given.
macro_rules! on_quotas {
    ($verb:literal) => {
        Script::new(
            false,
            concat!(
                include_str!("lua/time.lua"),
                include_str!("lua/quota.lua"),
                include_str!(concat!("lua/", $verb, ".lua")),
                include_str!("lua/quota_batch.lua"),
            ),
        )
    };
}

pub static LOCK: Script = on_locks!("migration");
pub static ADMIN: Script = on_locks!("admin");
pub static RATE: Script = on_quotas!("rate");
pub static REFUND: Script = on_quotas!("refund");
pub static PROBE: Script = Script::new(false, joined!("probe"));
pub static MARKER: Script = Script::new(false, joined!("time", "marker"));

pub struct Script {
    /// It takes the arguments on the marker, and a value for each job.
    pub on_locks: bool,
    source: &'static str,
    digest: OnceCell<String>,
}

impl Script {
    const fn new(on_locks: bool, source: &'static str) -> Self {
        Self { on_locks, source, digest: OnceCell::new() }
    }

    /// Names the script by its digest, or by its source for a server that does not know it yet.
    /// Proxies and locked-down servers refuse `SCRIPT LOAD`, so it is never used.
    pub fn write_name(&self, with_source: bool, call: &mut Cmd) {
        if with_source {
            call.arg("EVAL").arg(self.source);
        } else {
            let digest = || sha1_smol::Sha1::from(self.source).digest().to_string();
            call.arg("EVALSHA").arg(self.digest.get_or_init(digest));
        }
    }
}
