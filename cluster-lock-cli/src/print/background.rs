//! Lines for standard error from code that must not block.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

/// Prints on a thread of its own. Standard error is shared with the command, which may have
/// filled it, and that must not hold up a deadline.
pub struct BackgroundNotes {
    queue: Sender<String>,
    printer: JoinHandle<()>,
}

impl BackgroundNotes {
    pub fn start() -> io::Result<Self> {
        let (queue, messages) = mpsc::channel();
        let printer =
            thread::Builder::new().spawn(|| messages.into_iter().for_each(super::note))?;
        Ok(Self { queue, printer })
    }

    pub fn note(&self, message: String) {
        self.queue.send(message).ok();
    }

    /// Blocks until every line is printed.
    pub fn finish(self) {
        drop(self.queue);
        self.printer.join().ok();
    }
}
