//! One call: its key and its body, which are the same for every contender.

use std::fmt::{self, Display};
use std::time::Instant;

use anyhow::Result;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;

use super::peers::connect;
use crate::plan::{Backend, Body, Contender, Load};

/// What the name of every counter begins with.
pub const COUNTERS: &str = "counter:";

/// What the calls of one process share.
pub struct Workplace {
    pub load: Load,
    /// How many calls a task makes between two readings of the clock.
    pub calls_per_reading: u32,
    stem: String,
    store: MultiplexedConnection,
}

impl Workplace {
    pub async fn open(contender: Contender, load: Load, stem: &str, store: &str) -> Result<Self> {
        // In memory, reading the clock would be a fair part of a call.
        let quick = load.backend == Backend::Memory && !contender.is_cli();
        Ok(Self {
            load,
            calls_per_reading: if quick { 16 } else { 1 },
            stem: format!("{stem:x>0$}", load.key_bytes),
            store: connect(store).await?,
        })
    }

    pub fn call(&'static self, id: u64, body: Body) -> Call {
        Call { key: Key { stem: &self.stem, id }, body, place: self }
    }
}

#[derive(Clone, Copy)]
pub struct Key {
    pub stem: &'static str,
    pub id: u64,
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.stem)?;
        self.id.fmt(f)
    }
}

#[derive(Clone, Copy)]
pub struct Call {
    pub key: Key,
    body: Body,
    place: &'static Workplace,
}

/// When a body began, if its load measures waits.
pub type Entered = Option<Instant>;

impl Call {
    /// Keys that no other task's list has.
    pub fn keys(self) -> impl Iterator<Item = Key> {
        let length = self.place.load.list_length;
        (0..length).map(move |offset| Key { id: self.key.id * length + offset, ..self.key })
    }

    pub async fn body(self) -> Result<Entered> {
        let entered = (self.place.load.processes > 1).then(Instant::now);
        match self.body {
            Body::Empty => {}
            // Boxed, so that their size does not weigh on the calls with an empty body.
            Body::Update => Box::pin(self.update()).await?,
            Body::Sleep(span) => Box::pin(tokio::time::sleep(span)).await,
        }
        Ok(entered)
    }

    async fn update(self) -> Result<()> {
        let counter = format!("{COUNTERS}{}", self.key.id);
        let mut store = self.place.store.clone();
        let count: Option<u64> = store.get(&counter).await?;
        Ok(store.set(&counter, count.unwrap_or(0) + 1).await?)
    }
}
