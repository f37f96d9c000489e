//! A global client on `memory://` is warned of, except in a test.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use cluster_lock::{Client, init};
use tempfile::TempDir;
use testbed::client;

const THIS_TEST: &str = "in_memory::a_program_is_warned_once";

/// Runs this test again from `program`, and counts its warnings.
fn warnings(program: &Path, url: &str, set_by: &str) -> usize {
    let mut command = Command::new(program);
    command.args([THIS_TEST, "--exact", "--nocapture"]);
    let output = command.env("CLUSTER_LOCK_URL", url).env("SET_BY", set_by).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("the child ran"), "{output:?}");
    log.lines().filter(|line| line.contains("WARN") && line.contains("memory://")).count()
}

#[test]
fn a_program_is_warned_once() {
    if let Ok(set_by) = env::var("SET_BY") {
        tracing_subscriber::fmt().with_writer(io::stderr).init();
        for _ in 0..2 {
            let own = client(env::var("CLUSTER_LOCK_URL").unwrap());
            if set_by == "init" {
                init(own).ok();
            }
            Client::global().unwrap();
        }
        return eprintln!("the child ran");
    }
    let test = env::current_exe().unwrap();
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("program");
    fs::hard_link(&test, &program).unwrap();

    // A client connects only at its first call, and the child makes none.
    for set_by in ["environment", "init"] {
        assert_eq!(warnings(&program, "memory://", set_by), 1);
        assert_eq!(warnings(&program, "memory://?isolate=runtime", set_by), 1);
        assert_eq!(warnings(&program, "redis://127.0.0.1:1", set_by), 0);
        assert_eq!(warnings(&test, "memory://", set_by), 0);
    }
}
