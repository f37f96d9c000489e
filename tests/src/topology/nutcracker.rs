//! A sharding proxy over two servers.

use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::{Port, Process, RedisServer, eventually_blocking};

/// It routes a script by its first key, and hangs up on `INFO`, `SUBSCRIBE` and the like.
pub struct Nutcracker {
    pub shards: [RedisServer; 2],
    _process: Process,
    port: Port,
    _stats_port: Port,
}

impl Nutcracker {
    pub fn start() -> Self {
        let shards = [(); 2].map(|()| RedisServer::start());
        let (port, stats_port) = (Port::reserve(), Port::reserve());
        let config = shards[0].dir().join("nutcracker.yml");
        let [listen, first, second] = [port.addr(), shards[0].addr(), shards[1].addr()];
        let pool = format!(
            "locks:\n  listen: {listen}\n  redis: true\n  hash: murmur\n  distribution: modula\n  \
             servers:\n    - {first}:1\n    - {second}:1\n"
        );
        fs::write(&config, pool).expect("a configuration file");
        // Debian puts it where only root looks.
        let path = format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default());
        let process = Process::spawn(
            Command::new("nutcracker")
                .env("PATH", path)
                .arg("--conf-file")
                .arg(config)
                .args(["--stats-addr", "127.0.0.1", "--stats-port", &stats_port.to_string()])
                .stdin(Stdio::null())
                .stderr(Stdio::null()),
        );
        eventually_blocking("nutcracker listens", || TcpStream::connect(listen).is_ok());
        Self { shards, _process: process, port, _stats_port: stats_port }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }
}
