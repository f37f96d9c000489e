//! `cluster-lock run`, with a command that does nothing.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::ensure;

use crate::plan::Feature;
use crate::worker::forever;
use crate::worker::routine::Routine;

pub fn routine(feature: Feature, program: &Path) -> Option<Routine> {
    let options: &[&str] = match feature {
        Feature::Plain => &[],
        Feature::OncePer => &["--once-per", "10ms"],
        _ => return None,
    };
    let program = forever(program.to_owned());
    Some(Routine::blocking(move |call| {
        let mut command = Command::new(program);
        command.arg("run").arg(call.key.to_string()).args(options).args(["--", "true"]);
        // This process's own input and output are the driver's line to it.
        let output = command.stdin(Stdio::null()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(None)
    }))
}
