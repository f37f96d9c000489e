//! The test's end of the `peer` program, whose header lists the commands.

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use testbed::Child;

pub struct Peer {
    pub name: &'static str,
    child: Child,
}

impl Peer {
    pub fn old(url: &str) -> Self {
        let program = env::var_os("OLD_PEER").expect("run this test with scripts/test-upgrade");
        Self::start("old", program, url)
    }

    pub fn new(url: &str) -> Self {
        Self::start("new", env!("CARGO_BIN_EXE_peer"), url)
    }

    fn start(name: &'static str, program: impl AsRef<OsStr>, url: &str) -> Self {
        Self { name, child: Child::spawn(Command::new(program).env("CLUSTER_LOCK_URL", url)) }
    }

    /// Takes `key` once in each of `modes`, and returns the last token.
    pub async fn hold(&mut self, modes: &[&str], key: &str) -> u64 {
        let mut token = None;
        for mode in modes {
            token = Some(self.try_once(mode, key).await.expect("a free key"));
        }
        token.expect("a mode")
    }

    pub async fn try_once(&mut self, mode: &str, key: &str) -> Option<u64> {
        self.child.say(format!("try {mode} {key}"));
        self.admission().await
    }

    pub fn begin_to_wait(&self, mode: &str, key: &str) {
        self.child.say(format!("wait {mode} {key}"));
    }

    /// The token of the last call, or `None` if it was refused.
    pub async fn admission(&mut self) -> Option<u64> {
        self.number_after("entered ").await
    }

    pub async fn leave(&mut self) {
        assert_eq!(self.child.ask("leave").await, "left");
    }

    pub fn begin_to_append(&self, key: &str, file: &Path, times: usize) {
        self.child.say(format!("append {key} {times} {}", file.display()));
    }

    pub async fn appended(&mut self) {
        assert_eq!(self.child.hear().await, "appended");
    }

    /// What remains of the quota, or `None` if the call was refused.
    pub async fn spend(&mut self, algorithm: &str, key: &str, limit: u32) -> Option<u64> {
        self.child.say(format!("spend {algorithm} {key} {limit}"));
        self.number_after("remaining ").await
    }

    async fn number_after(&mut self, word: &str) -> Option<u64> {
        let line = self.child.hear().await;
        let number = line.strip_prefix(word).and_then(|number| number.parse().ok());
        assert!(number.is_some() || line == "refused", "the {} process said {line:?}", self.name);
        number
    }
}
