//! Finds somewhere for the locks to live. An application only sets `CLUSTER_LOCK_URL`.

use std::env;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cluster_lock::{Client, ClientBuilder};
use tokio::process::{Child, Command};

pub struct Backend {
    pub url: String,
    pub description: &'static str,
    _server: Option<Child>,
}

impl Backend {
    /// Makes the choice this process's global client, and checks that it answers.
    pub async fn choose(folder: &Path) -> Result<Self> {
        let given = env::var("CLUSTER_LOCK_URL").ok().filter(|url| !url.trim().is_empty());
        let backend = match given {
            Some(url) => Self { url, description: "at CLUSTER_LOCK_URL", _server: None },
            None => {
                let backend = Self::start(folder).await?;
                cluster_lock::init(ClientBuilder::from_env().url(&backend.url).build()?)?;
                backend
            }
        };
        Client::global()?.lock("flash-sale:check").run(async {}).await?;
        Ok(backend)
    }

    /// Whether other processes can reach it.
    pub fn is_shared(&self) -> bool {
        !self.url.trim().to_lowercase().starts_with("memory:")
    }

    async fn start(folder: &Path) -> Result<Self> {
        let socket = folder.join("redis.sock");
        let started = Command::new("redis-server")
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .current_dir(folder)
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn();
        let mut server = match started {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self {
                    url: "memory://".to_owned(),
                    description: "in memory://, as CLUSTER_LOCK_URL is unset and redis-server is not on the PATH",
                    _server: None,
                });
            }
            started => started.context("cannot start redis-server")?,
        };
        while !socket.exists() {
            ensure!(
                server.try_wait()?.is_none(),
                "redis-server ended before it listened on {}",
                socket.display()
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(Self {
            url: format!("unix://{}", socket.display()),
            description: "in a redis-server started for this run",
            _server: Some(server),
        })
    }
}
