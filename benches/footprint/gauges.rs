//! Readings of this process and of its Redis.

use std::alloc::System;
use std::env;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use redis::{Commands, Connection, InfoDict};
use rustix::time::{ClockId, clock_gettime};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The bytes that are allocated now.
pub fn heap() -> f64 {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

/// The processor time that all threads use in each second while `work` runs.
pub fn cpu_during<T>(work: impl FnOnce() -> T) -> Result<(f64, T)> {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let (before, start) = (used()?, Instant::now());
    let output = work();
    Ok(((used()? - before).div_duration_f64(start.elapsed()), output))
}

pub struct Redis(Connection);

impl Redis {
    pub fn connect() -> Result<Self> {
        let client = redis::Client::open(env::var("CLUSTER_LOCK_URL")?)?;
        Ok(Self(client.get_connection()?))
    }

    pub fn keys(&mut self) -> Result<f64> {
        Ok(self.names()?.len() as f64)
    }

    /// Every key but the marker, which is one for each prefix and stays for good.
    fn names(&mut self) -> Result<Vec<Vec<u8>>> {
        let keys: Vec<Vec<u8>> = self.0.keys("*")?;
        Ok(keys.into_iter().filter(|key| !key.ends_with(b"\xffmarker")).collect())
    }

    /// The processor time that the server uses in each second while `work` runs.
    pub fn cpu_during<T>(&mut self, work: impl FnOnce() -> T) -> Result<(f64, T)> {
        let mut used = || -> Result<f64> {
            let fields: InfoDict = redis::cmd("INFO").arg("cpu").query(&mut self.0)?;
            let parts = ["used_cpu_user", "used_cpu_sys"].map(|name| fields.get::<f64>(name));
            parts.into_iter().sum::<Option<f64>>().context("no processor time")
        };
        let (before, start) = (used()?, Instant::now());
        let output = work();
        Ok(((used()? - before) / start.elapsed().as_secs_f64(), output))
    }

    /// The memory that all keys take.
    pub fn bytes(&mut self) -> Result<f64> {
        let keys = self.names()?;
        let usage = |key| {
            let mut command = redis::cmd("MEMORY");
            command.arg("USAGE").arg(key).arg("SAMPLES").arg(0);
            Ok(command.query::<f64>(&mut self.0)?)
        };
        keys.into_iter().map(usage).sum()
    }

    /// The bytes that other connections send while `work` runs.
    pub fn received_during<T>(&mut self, work: impl FnOnce() -> T) -> Result<(f64, T)> {
        let info = redis::cmd("INFO");
        let mut received = || -> Result<f64> {
            let fields: InfoDict = info.query(&mut self.0)?;
            fields.get("total_net_input_bytes").context("no byte count")
        };
        let before = received()?;
        let output = work();
        let own = info.get_packed_command().len() as f64;
        Ok((received()? - before - own, output))
    }
}
