//! What `tracing` prints on this thread.

use std::fs;

use tempfile::NamedTempFile;
use tracing::subscriber::DefaultGuard;

pub struct Log {
    file: NamedTempFile,
    _subscriber: DefaultGuard,
}

impl Log {
    pub fn capture() -> Self {
        let file = NamedTempFile::new().unwrap();
        let subscriber =
            tracing_subscriber::fmt().with_ansi(false).with_writer(file.reopen().unwrap()).finish();
        Self { file, _subscriber: tracing::subscriber::set_default(subscriber) }
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let printed = fs::read_to_string(&self.file).unwrap();
        printed.lines().filter(|line| line.contains(text)).map(String::from).collect()
    }
}
