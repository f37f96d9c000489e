//! The `cluster-lock` program, which Cargo builds only for the benchmarks of its own package.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

use crate::plan::{Suite, Trial};

/// Builds it in this program's profile, if a trial runs it.
pub fn build_cli_for(suites: &[Suite]) -> Result<Option<PathBuf>> {
    let mut trials = suites.iter().flat_map(|suite| &suite.rows).flat_map(|row| &row.trials);
    if !trials.any(|(_, trial)| matches!(trial, Trial::Calls(contender, _) if contender.is_cli())) {
        return Ok(None);
    }
    let mut cargo = Command::new(env!("CARGO"));
    // Naming the benchmark too gives the dependencies the features that they are already built with.
    cargo.args(["build", "--workspace", "--bin", "cluster-lock", "--bench", "compare"]);
    cargo.args(["--profile", if cfg!(debug_assertions) { "dev" } else { "bench" }]);
    cargo.arg("--message-format=json-render-diagnostics");
    // Cargo has set these for this program, and build scripts that watch them would run again.
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cannot build the CLI");

    let messages = Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
    let mut programs = messages.filter_map(|it| it["executable"].as_str().map(PathBuf::from));
    programs.find(|path| path.ends_with("cluster-lock")).context("Cargo named no CLI").map(Some)
}
