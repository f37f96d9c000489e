//! A server's folder, and the user who owns it. PostgreSQL and PgBouncer refuse to run as root.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, iter};

use rustix::process::geteuid;
use tempfile::TempDir;

/// The user and group `nobody`.
const NOBODY: u32 = 65_534;

pub struct Home(TempDir);

impl Home {
    pub fn new() -> Self {
        let dir = TempDir::new().expect("a temporary folder");
        hand_over(dir.path(), 0o700);
        Self(dir)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn create_dir(&self, name: impl AsRef<Path>) {
        let path = self.path().join(name);
        fs::create_dir(&path).expect("a folder of ours");
        hand_over(&path, 0o700);
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::write(&path, contents).expect("a file of ours");
        hand_over(&path, 0o600);
    }

    /// A command that runs here as the owner, and adds its errors to [`log`](Self::log).
    pub fn command(&self, name: &str) -> Command {
        let log = File::options().create(true).append(true).open(self.path().join("log"));
        let mut command = Command::new(program(name));
        // `PGHOST` and the like would lead it to a server that is not ours.
        command.env_clear().env("LC_ALL", "C").current_dir(self.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.expect("a log file"));
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn run(&self, name: &str, args: &[&str]) {
        let status = self.command(name).args(args).status().unwrap_or_else(|error| {
            panic!("cannot run `{name}`: {error}; scripts/test installs the servers")
        });
        assert!(status.success(), "{name} failed:\n{}", self.log());
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path().join("log")).expect("a log file")).into()
    }
}

fn hand_over(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).expect("a file of ours");
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("a file of ours");
    }
}

/// Debian keeps PostgreSQL off the `PATH`, in a folder for each version, and puts PgBouncer where
/// only root looks.
fn program(name: &str) -> PathBuf {
    let versions = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let newest = versions.map(|it| it.path().join("bin")).filter(|it| it.join(name).exists()).max();
    let path = env::var_os("PATH").unwrap_or_default();
    (env::var_os("POSTGRES_BIN").map(PathBuf::from).into_iter())
        .chain(newest)
        .chain(env::split_paths(&path))
        .chain(iter::once("/usr/sbin".into()))
        .map(|folder| folder.join(name))
        .find(|program| program.exists())
        .unwrap_or_else(|| name.into())
}
