//! A real `redis-server`.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{PATIENCE, Port, Process, eventually_blocking};

/// A Redis server of its own, with no persistence.
///
/// The program is `$REDIS_SERVER`, or else `redis-server`. Every method blocks, briefly.
pub struct RedisServer {
    process: Option<Process>,
    connection: Mutex<Option<Connection>>,
    args: Vec<String>,
    port: Port,
    dir: TempDir,
}

impl RedisServer {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server with further arguments, such as `["--maxmemory", "2mb"]`.
    pub fn start_with(args: &[&str]) -> Self {
        Self::start_on(Port::reserve(), args)
    }

    pub(crate) fn start_on(port: Port, args: &[&str]) -> Self {
        let mut server = Self {
            process: None,
            connection: Mutex::default(),
            args: args.iter().map(|&arg| arg.to_owned()).collect(),
            port,
            dir: TempDir::new().expect("a temporary folder"),
        };
        server.restart();
        server
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `redis://127.0.0.1:PORT`, without credentials.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr())
    }

    /// The server's working folder. It holds `redis.conf`, which starts empty, and `redis.log`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Kills the server. Its port stays reserved, and refuses connections.
    pub fn stop(&mut self) {
        self.process = None;
        self.connection = Mutex::default();
    }

    /// Kills the server if it runs, and starts it empty on the same port.
    pub fn restart(&mut self) {
        self.stop();
        // Replication writes a dump even with saving turned off.
        fs::remove_file(self.dir().join("dump.rdb")).ok();
        self.launch();
    }

    /// Kills the server if it runs, and starts it on the same port with the data of its last `SAVE`.
    pub fn restart_from_snapshot(&mut self) {
        self.stop();
        assert!(self.dir().join("dump.rdb").exists(), "the server has saved no snapshot");
        self.launch();
        eventually_blocking("the snapshot is loaded", || self.info("loading") == Some(0));
    }

    fn launch(&mut self) {
        let [config, log] = ["redis.conf", "redis.log"].map(|name| self.dir().join(name));
        // Sentinel needs a file to keep its state in.
        File::options().create(true).append(true).open(&config).expect("a configuration file");
        let output = File::create(&log).expect("a log file");
        let program = env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let mut command = Command::new(&program);
        if program.ends_with("kvrocks") {
            // It refuses a port that anybody has bound.
            self.port.give_up();
            command.args(["--dir", ".", "--log-dir", "stdout"]);
        } else {
            command.arg(config).args(["--save", ""]);
        }
        let mut process = Process::spawn(
            command
                .args(["--bind", "127.0.0.1", "--port", &self.port.to_string()])
                .args(&self.args)
                .current_dir(self.dir())
                .stdin(Stdio::null())
                .stderr(output.try_clone().expect("a descriptor"))
                .stdout(output),
        );
        eventually_blocking("redis-server answers", || {
            if let Some(status) = process.exit_status() {
                panic!(
                    "redis-server ended with {status}:\n{}",
                    fs::read_to_string(&log).unwrap_or_default()
                );
            }
            // An error with a code, such as NOAUTH, is an answer too.
            self.try_query::<()>(&["PING"]).err().is_none_or(|error| error.code().is_some())
        });
        self.process = Some(process);
    }

    /// Changes settings, such as `("maxmemory", "2mb")`, so that they outlast a restart.
    pub fn configure(&self, settings: &[(&str, &str)]) {
        for (name, value) in settings {
            self.run(&["CONFIG", "SET", name, value]);
        }
        self.run(&["CONFIG", "REWRITE"]);
    }

    /// Stops the process. The kernel still accepts connections, but nothing answers.
    pub fn freeze(&self) {
        self.process().freeze();
    }

    pub fn resume(&self) {
        self.process().resume();
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("a running server")
    }

    /// A new blocking connection, which knows the password given with `--requirepass`.
    pub fn connect(&self) -> RedisResult<Connection> {
        let mut connection =
            redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if let Some(password) = self.args.iter().skip_while(|&arg| arg != "--requirepass").nth(1) {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// Runs a command, such as `["SET", "stock", "10"]`, and discards its reply.
    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query::<redis::Value>(command);
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        self.send(redis::Cmd::new().arg(command))
    }

    /// Runs any command, on a connection that is kept until it breaks.
    pub fn send<T: FromRedisValue>(&self, command: &redis::Cmd) -> RedisResult<T> {
        let kept = self.connection.lock().unwrap().take();
        let was_kept = kept.is_some();
        let mut connection = kept.map_or_else(|| self.connect(), Ok)?;
        let reply = command.query(&mut connection);
        match &reply {
            // Sentinel closes every connection to a node whose role it changes.
            Err(error) if was_kept && error.is_connection_dropped() => return self.send(command),
            Err(error) if error.is_io_error() => {}
            _ => *self.connection.lock().unwrap() = Some(connection),
        }
        reply
    }

    pub fn exists(&self, key: &str) -> bool {
        self.query(&["EXISTS", key])
    }

    /// Milliseconds left to `key`: -1 if it never expires, -2 if it does not exist.
    pub fn pttl(&self, key: &str) -> i64 {
        self.query(&["PTTL", key])
    }

    /// Every key, with its [`pttl`](Self::pttl). Bytes beyond ASCII are escaped, as in `\xff`.
    pub fn keys(&self) -> BTreeMap<String, i64> {
        self.keys_like("*")
    }

    /// The keys under `prefix` but for three that all names share: the marker, the fence counter
    /// and the tombstones. The last two are listed too if they never expire.
    pub fn leftovers(&self, prefix: &str) -> Vec<String> {
        let is_common = |key: &str, ttl: i64| {
            let expires = ttl >= 0 && (key.ends_with("fence") || key.ends_with("buried"));
            key.contains(r"\xff") && (expires || key.ends_with("marker"))
        };
        let keys = self.keys_like(&format!("{prefix}:*")).into_iter();
        keys.filter(|(key, ttl)| !is_common(key, *ttl)).map(|(key, _)| key).collect()
    }

    fn keys_like(&self, pattern: &str) -> BTreeMap<String, i64> {
        let keys: Vec<Vec<u8>> = self.query(&["KEYS", pattern]);
        keys.iter()
            .map(|key| {
                (
                    key.escape_ascii().to_string(),
                    self.send(redis::cmd("PTTL").arg(key)).expect("a TTL"),
                )
            })
            .filter(|&(_, ttl)| ttl != -2)
            .collect()
    }

    /// One field of `INFO`, such as `connected_clients`.
    pub fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.query::<redis::InfoDict>(&["INFO", "everything"]).get(field)
    }

    /// How often a command has run, from scripts too, since [`reset_counts`](Self::reset_counts).
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.info::<String>(&format!("cmdstat_{}", command.to_lowercase()));
        stats.map_or(0, |stats| {
            let calls = stats.split(',').find_map(|field| field.strip_prefix("calls="));
            calls.and_then(|calls| calls.parse().ok()).expect("a count of calls")
        })
    }

    /// How many scripts have run: the library's requests, apart from connecting.
    pub fn script_calls(&self) -> u64 {
        self.calls("evalsha") + self.calls("eval")
    }

    pub fn reset_counts(&self) {
        self.run(&["CONFIG", "RESETSTAT"]);
    }
}
