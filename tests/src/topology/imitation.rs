//! A proxy that gives a real Redis the traits of a hosted service.
//!
//! It rewrites only requests. A refusal and a changed `INFO` are scripts that the server runs, so
//! replies stay in order.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use sha1_smol::Sha1;

use super::LoneNode;
use crate::{Port, RedisServer};

type Command = Vec<Vec<u8>>;

/// What sets a service apart from Redis itself.
#[derive(Clone, Copy)]
pub struct Service {
    pub is_cluster: bool,
    /// Lua patterns for parts of `INFO`, and what stands in their place.
    pub info: &'static [(&'static str, &'static str)],
    /// Commands that it does not know.
    pub unknown: &'static [&'static str],
    /// It refuses a script whose keys do not share a hash tag.
    pub is_sharded: bool,
    /// A Lua expression for the error that a script gets for the command `c`, if any.
    pub in_scripts: Option<&'static str>,
}

const NO_RUN: (&str, &str) = ("run_id:%w+", "run_id:0");
const NO_PROMOTION: (&str, &str) = ("master_replid2:%w+\r\n", "");
const NO_POLICY: (&str, &str) = ("maxmemory_policy:%S+\r\n", "");
const A_REPLICA: (&str, &str) = (
    "connected_slaves:0",
    "connected_slaves:1\r\nslave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0",
);

impl Service {
    pub const REDIS: Self =
        Self { is_cluster: false, info: &[], unknown: &[], is_sharded: false, in_scripts: None };

    pub const ELASTICACHE_SERVERLESS: Self = Self {
        is_cluster: true,
        info: &[NO_RUN, NO_PROMOTION, NO_POLICY, A_REPLICA],
        unknown: &["WAIT"],
        in_scripts: Some("c[1] == 'PUBLISH' and 'ERR the channel is in another slot'"),
        ..Self::REDIS
    };

    /// It runs Redis 6.0.
    pub const AZURE_CACHE: Self = Self {
        in_scripts: Some("(c[3] == 'GT' or c[4] == 'PXAT') and 'ERR syntax error'"),
        ..Self::REDIS
    };

    pub const ENTERPRISE: Self = Self {
        info: &[NO_PROMOTION, A_REPLICA],
        unknown: &["WAIT"],
        is_sharded: true,
        ..Self::REDIS
    };

    pub const UPSTASH: Self = Self { info: &[("# Replication.-\r\n\r\n", "")], ..Self::REDIS };

    pub const DRAGONFLY: Self = Self {
        info: &[("run_id:%w+\r\n", ""), NO_PROMOTION],
        in_scripts: Some(
            "c[2] and not declared[c[2]] and first_line ~= '--!df flags=allow-undeclared-keys' \
             and 'ERR script tried accessing undeclared key'",
        ),
        ..Self::REDIS
    };

    pub const ENVOY: Self = Self {
        info: &[("_mode:standalone", "_mode:cluster")],
        unknown: &["CLUSTER", "WAIT", "SUBSCRIBE"],
        ..Self::REDIS
    };

    pub const GARNET: Self =
        Self { info: &[("# Server", "# Server\r\ngarnet_version:1.0.0")], ..Self::REDIS };
}

pub struct Imitation {
    pub server: RedisServer,
    rewriter: Arc<Rewriter>,
    port: Port,
    _bus_port: Option<Port>,
}

struct Rewriter {
    service: Service,
    /// From the digest of a script to that of its rewritten form.
    digests: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
    commands: AtomicU64,
}

impl Imitation {
    pub fn start(service: Service) -> Self {
        let port = Port::reserve();
        let (server, _bus_port) = if service.is_cluster {
            let LoneNode { server, _bus_port } =
                LoneNode::start_with(&["--cluster-announce-port", &port.to_string()]);
            (server, Some(_bus_port))
        } else {
            (RedisServer::start(), None)
        };
        let rewriter =
            Arc::new(Rewriter { service, digests: Mutex::default(), commands: 0.into() });
        let (listener, target) = (TcpListener::bind(port.addr()).expect("the port"), server.addr());
        let weak = Arc::downgrade(&rewriter);
        thread::spawn(move || accept(&listener, target, &weak));
        Self { server, rewriter, port, _bus_port }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        let scheme = if self.rewriter.service.is_cluster { "redis+cluster" } else { "redis" };
        format!("{scheme}://{}", self.addr())
    }

    /// How many commands clients have sent, which is what some services bill.
    pub fn commands(&self) -> u64 {
        self.rewriter.commands.load(Relaxed)
    }
}

fn accept(listener: &TcpListener, target: SocketAddr, rewriter: &Weak<Rewriter>) -> io::Result<()> {
    while let (Ok((client, _)), Some(rewriter)) = (listener.accept(), rewriter.upgrade()) {
        let server = TcpStream::connect(target)?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || (io::copy(&mut replies, &mut back), back.shutdown(Shutdown::Both)));
        thread::spawn(move || {
            (rewriter.forward(&client, &server), server.shutdown(Shutdown::Write))
        });
    }
    Ok(())
}

impl Rewriter {
    fn forward(&self, client: &TcpStream, server: &TcpStream) -> redis::RedisResult<()> {
        /// Sends on what has been rewritten whenever the client has to be waited for.
        struct Link<'a>(&'a TcpStream, BufWriter<&'a TcpStream>);
        impl io::Read for Link<'_> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.1.flush().and_then(|()| self.0.read(buffer))
            }
        }
        let (mut parser, mut link) = (redis::Parser::new(), Link(client, BufWriter::new(server)));
        loop {
            let command = self.rewrite(redis::from_redis_value(parser.parse_value(&mut link)?)?);
            self.commands.fetch_add(1, Relaxed);
            link.1.write_all(&redis::pack_command(&command))?;
        }
    }

    fn rewrite(&self, mut command: Command) -> Command {
        let name = String::from_utf8_lossy(&command[0]).to_uppercase();
        let eval = |script: &str| ["EVAL", script, "0"].map(Vec::from).to_vec();
        match &*name {
            name if self.service.unknown.contains(&name) => {
                return eval(&format!("return {{ err = \"ERR unknown command '{name}'\" }}"));
            }
            "INFO" => {
                let edit = |(old, new)| format!(":gsub({old:?}, {new:?})");
                let edits: String = self.service.info.iter().copied().map(edit).collect();
                return eval(&format!("return (redis.call('INFO'){edits})"));
            }
            "EVAL" | "EVALSHA" if self.service.is_sharded && crosses_slots(&command) => {
                return eval(
                    "return { err = 'CROSSSLOT Keys in request do not hash to the same slot' }",
                );
            }
            "EVAL" => {
                let digest = |script: &[u8]| Sha1::from(script).digest().to_string().into_bytes();
                let script = self.guarded(&String::from_utf8_lossy(&command[1])).into_bytes();
                self.digests.lock().unwrap().insert(digest(&command[1]), digest(&script));
                command[1] = script;
            }
            "EVALSHA" => {
                let known = self.digests.lock().unwrap().get(&command[1]).cloned();
                command[1] = known.unwrap_or(vec![b'0'; 40]);
            }
            _ => {}
        }
        command
    }

    fn guarded(&self, script: &str) -> String {
        let Some(refusal) = self.service.in_scripts else { return script.to_owned() };
        let first_line = script.lines().next().unwrap_or_default();
        format!(
            "local first_line, declared = {first_line:?}, {{}}
            for _, key in ipairs(KEYS) do declared[key] = true end
            local function guard(run, refuse)
              return function(...)
                local c = {{ ... }}
                local refusal = {refusal}
                if refusal then return refuse({{ err = refusal }}) end
                return run(...)
              end
            end
            local redis = {{ call = guard(redis.call, error), pcall = guard(redis.pcall, assert) }}
            {script}"
        )
    }
}

fn crosses_slots(command: &Command) -> bool {
    let count: usize = String::from_utf8_lossy(&command[2]).parse().expect("a count of keys");
    fn tag(key: &[u8]) -> &[u8] {
        key.split(|byte| b"{}".contains(byte)).nth(1).unwrap_or(key)
    }
    command[3..3 + count].iter().any(|key| tag(key) != tag(&command[3]))
}
