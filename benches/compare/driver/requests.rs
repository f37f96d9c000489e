//! One run of wrk against a worker's route.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Servers, hear, hire};
use crate::plan::{Backend, Limiter};
use crate::protocol::{Figures, Metric};
use crate::worker::Job;

pub fn run(
    limiter: Limiter,
    backend: Backend,
    span: Duration,
    servers: &Servers,
) -> Result<Figures> {
    let mut server = hire(&Job::Serve(limiter), backend, servers)?;
    let address: SocketAddr = hear(&mut server)?;

    // wrk counts in whole seconds.
    let seconds = span.as_secs_f64().ceil().to_string();
    let output = Command::new("wrk")
        .args(["--threads", "1", "--connections", "64", "--duration", &seconds])
        .arg(format!("http://{address}/"))
        .output()
        .context("cannot run `wrk`; is it installed?")?;
    let report = String::from_utf8(output.stdout)?;

    let failed = report.contains("Non-2xx") || report.contains("Socket errors");
    ensure!(!failed, "some requests failed:\n{report}");
    let rate = report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
    Ok([(Metric::Rate, rate.trim().parse()?)].into())
}
