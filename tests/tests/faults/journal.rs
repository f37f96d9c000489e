//! The file in which a process logs its calls, a line of JSON at a time.
//!
//! A call is logged when it ends, and now and then while it is inside, in case its process is
//! killed. Its last line counts.

use std::collections::HashMap;
use std::fs::File;
use std::future::poll_fn;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use testbed::ms;

use crate::history::{Call, Outcome, Span, Time, now};

const LOG_EVERY: Duration = ms(25);

/// Watches one call, and logs it.
pub struct Recorder<'a> {
    journal: &'a File,
    state: Mutex<State>,
}

struct State {
    call: Call,
    poll_began: Time,
    logged: Time,
}

impl<'a> Recorder<'a> {
    pub fn new(journal: &'a File, call: Call) -> Self {
        let state = Mutex::new(State { poll_began: call.asked, logged: call.asked, call });
        Self { journal, state }
    }

    /// Wraps the library's future. Its check of the lease comes after the time noted here.
    pub async fn outside<F: Future>(&self, run: F) -> F::Output {
        let mut run = pin!(run);
        poll_fn(|cx| {
            self.state.lock().unwrap().poll_began = now();
            run.as_mut().poll(cx)
        })
        .await
    }

    /// Wraps the body. With a `write_latency`, each poll counts as sending a write that lands that
    /// much later.
    ///
    /// The landing is worked out, not observed. A real write would be sent a moment after the
    /// library's check, and a freeze in that moment delays it beyond what any lock can cover.
    pub async fn inside(&self, write_latency: Option<Duration>, body: impl Future<Output = ()>) {
        let mut body = pin!(body);
        poll_fn(|cx| {
            self.note_poll(write_latency);
            body.as_mut().poll(cx)
        })
        .await;
        self.state.lock().unwrap().call.write_lands = None;
    }

    fn note_poll(&self, write_latency: Option<Duration>) {
        let state = &mut *self.state.lock().unwrap();
        let from = state.call.inside.map_or_else(now, |inside| inside.from);
        let to = state.poll_began;
        state.call.inside = Some(Span { from, to });
        state.call.write_lands = write_latency.map(|latency| to + latency);
        if to >= state.logged + LOG_EVERY {
            state.logged = to;
            self.log(&state.call);
        }
    }

    pub fn note_token(&self, token: u64) {
        self.state.lock().unwrap().call.token = Some((token, now()));
    }

    pub fn note_end(&self, outcome: Outcome) {
        self.state.lock().unwrap().call.end = Some((outcome, now()));
    }

    fn log(&self, call: &Call) {
        let mut line = serde_json::to_vec(call).expect("plain data");
        line.push(b'\n');
        let mut journal = self.journal;
        journal.write_all(&line).expect("room for the journal");
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        let call = &mut self.state.lock().unwrap().call;
        call.end.get_or_insert((Outcome::Dropped, now()));
        self.log(call);
    }
}

/// Follows a journal while it is written.
pub struct Reader {
    file: BufReader<File>,
    line: Vec<u8>,
    /// Where the calls that have not ended stand in the list.
    open: HashMap<u64, usize>,
}

impl Reader {
    pub fn create(path: &Path) -> Self {
        File::create(path).expect("a journal");
        Self {
            file: BufReader::new(File::open(path).expect("a journal")),
            line: Vec::new(),
            open: HashMap::new(),
        }
    }

    /// Brings `calls` up to date.
    pub fn read_into(&mut self, calls: &mut Vec<Call>) {
        loop {
            let read = self.file.read_until(b'\n', &mut self.line);
            read.expect("a readable journal");
            if !self.line.ends_with(b"\n") {
                return;
            }
            let call: Call = serde_json::from_slice(&self.line).expect("a call");
            self.line.clear();
            let index = self.open.remove(&call.number).unwrap_or(calls.len());
            if call.end.is_none() {
                self.open.insert(call.number, index);
            }
            match calls.get_mut(index) {
                Some(earlier) => *earlier = call,
                None => calls.push(call),
            }
        }
    }
}
