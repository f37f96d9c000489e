//! The hardware and the versions that the figures belong to.

use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
use testbed::RedisServer;

const LOCK_FILE: &str = include_str!("../../../Cargo.lock");

const CRATES: [&str; 10] = [
    "cluster-lock",
    "rslock",
    "async-redis-lock",
    "distkit",
    "tower_governor",
    "zookeeper-client",
    "sqlx",
    "redis",
    "tokio-postgres",
    "tokio",
];

pub fn setting() -> Result<String> {
    let parts = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(parts);
    let processor = system.cpus().first().context("no processor")?.brand();
    let cores = thread::available_parallelism()?;
    let memory = system.total_memory() >> 30;
    let os = System::long_os_version().unwrap_or_default();

    let redis: String = RedisServer::start().info("redis_version").context("no Redis version")?;
    let rustc = String::from_utf8(Command::new("rustc").arg("--version").output()?.stdout)?;
    let build = if cfg!(debug_assertions) { "**not optimised**" } else { "optimised" };
    let crates = CRATES.map(|name| format!("{name} {}", locked_version(name))).join(", ");

    Ok(format!(
        "- Hardware: {processor}, {cores} cores, {memory} GiB, {os}\n\
         - Servers: Redis {redis}, on loopback and on the same cores\n\
         - Build: {}, {build}, with tracing and metrics compiled in but off\n\
         - Crates: {crates}\n\
         - Method: the first fifth of each run of calls is a lead-in, and is not counted\n",
        rustc.trim(),
    ))
}

fn locked_version(name: &str) -> &'static str {
    let entry = LOCK_FILE.split_once(&format!("name = \"{name}\"\nversion = \""));
    entry.and_then(|(_, rest)| rest.split('"').next()).expect("a dependency of the benchmark")
}
