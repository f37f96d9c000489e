//! A network between servers that can be partitioned.
//!
//! Each server announces the port of a proxy, so its peers reach it only through that. All of them
//! connect from one address, so a proxy tells who is calling from how the caller introduces itself.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::OnceLock;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use super::BUS_OFFSET;
use crate::RedisServer;

/// The links between the servers of a deployment. Whoever uses a server's own port bypasses them.
///
/// In the default network the servers reach each other directly, and cannot be partitioned.
#[derive(Default)]
pub struct Network {
    runtime: Option<Runtime>,
    announced: HashMap<u16, u16>,
    state: watch::Sender<State>,
}

/// Servers are known by their own ports.
#[derive(Default)]
struct State {
    /// What a server says early on each link that it opens.
    introductions: Vec<(String, u16)>,
    isolated: Vec<u16>,
}

impl Network {
    pub fn partitionable() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let mut network = Self::default();
        network.runtime = Some(runtime.expect("a runtime"));
        network
    }

    /// The port by which the other servers know `server`, and name it to clients.
    pub fn announced_port(&self, server: &RedisServer) -> u16 {
        self.announced.get(&server.port()).copied().unwrap_or(server.port())
    }

    /// Silences every link between `servers` and the others. What is sent meanwhile arrives late.
    pub fn isolate(&self, servers: &[&RedisServer]) {
        assert!(self.runtime.is_some(), "this network cannot be partitioned");
        let ports = servers.iter().map(|server| server.port()).collect();
        self.state.send_modify(|state| state.isolated = ports);
    }

    pub fn heal(&self) {
        self.state.send_modify(|state| state.isolated.clear());
    }

    /// Adds a primary or a replica, before it has peers.
    pub(super) fn add_node(&mut self, node: &RedisServer) {
        let Some(port) = self.announce(node) else { return };
        self.introduce(node, format!("listening-port\r\n${}\r\n{port}", port.len()));
        node.configure(&[("replica-announce-port", &port)]);
    }

    /// Adds a node of a cluster, before it has peers. Returns the port of its bus, as they see it.
    pub(super) fn add_cluster_node(&mut self, node: &RedisServer) -> u16 {
        let own_bus = node.port() + BUS_OFFSET;
        let Some(bus) = self.start_proxy(node, own_bus) else { return own_bus };
        self.add_node(node);
        self.introduce(node, node.query(&["CLUSTER", "MYID"]));
        node.configure(&[
            ("cluster-announce-port", &self.announced_port(node).to_string()),
            ("cluster-announce-bus-port", &bus.to_string()),
        ]);
        bus
    }

    /// Adds a Sentinel, before it monitors anything.
    pub(super) fn add_sentinel(&mut self, sentinel: &RedisServer) {
        let Some(port) = self.announce(sentinel) else { return };
        let id: String = sentinel.query(&["SENTINEL", "MYID"]);
        self.introduce(sentinel, format!("sentinel-{}", &id[..8]));
        sentinel.run(&["SENTINEL", "CONFIG", "SET", "announce-port", &port]);
    }

    fn announce(&mut self, server: &RedisServer) -> Option<String> {
        let port = self.start_proxy(server, server.port())?;
        self.announced.insert(server.port(), port);
        Some(port.to_string())
    }

    fn introduce(&self, server: &RedisServer, words: String) {
        self.state.send_modify(|state| state.introductions.push((words, server.port())));
    }

    /// Returns the port of a new proxy for one of `server`'s ports, unless the network is direct.
    fn start_proxy(&self, server: &RedisServer, port: u16) -> Option<u16> {
        let runtime = self.runtime.as_ref()?;
        let _context = runtime.enter();
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        listener.set_nonblocking(true).expect("a socket");
        let listener = TcpListener::from_std(listener).expect("a socket");
        let proxy = listener.local_addr().expect("a bound socket").port();
        let (callee, state) = (server.port(), self.state.subscribe());
        runtime.spawn(async move {
            loop {
                if let Ok((caller, _)) = listener.accept().await {
                    let link = Link { caller: OnceLock::new(), callee, state: state.clone() };
                    tokio::spawn(link.run(caller, (Ipv4Addr::LOCALHOST, port).into()));
                }
            }
        });
        Some(proxy)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // A plain drop of a runtime panics inside another.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

struct Link {
    /// Unknown until it has introduced itself. Only a replica's first `PING` comes before that.
    caller: OnceLock<u16>,
    callee: u16,
    state: watch::Receiver<State>,
}

impl Link {
    async fn run(self, mut caller: TcpStream, target: SocketAddr) -> io::Result<()> {
        let mut callee = TcpStream::connect(target).await?;
        caller.set_nodelay(true)?;
        callee.set_nodelay(true)?;
        let (from_caller, to_caller) = caller.split();
        let (from_callee, to_callee) = callee.split();
        tokio::select! {
            ended = self.pump(from_caller, to_callee) => ended,
            ended = self.pump(from_callee, to_caller) => ended,
        }
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let (mut buffer, mut state) = (vec![0; 16 * 1024], self.state.clone());
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            self.identify_caller(&buffer[..length]);
            // The end of the stream does not cross a partition either.
            state.wait_for(|state| self.is_open(state)).await.map_err(io::Error::other)?;
            if length == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..length]).await?;
        }
    }

    /// The first name counts, because a message on the cluster bus goes on to name other nodes.
    fn identify_caller(&self, bytes: &[u8]) {
        if self.caller.get().is_some() {
            return;
        }
        let (text, state) = (String::from_utf8_lossy(bytes), self.state.borrow());
        let named = (state.introductions.iter())
            .filter_map(|(words, server)| Some((text.find(words)?, *server)));
        if let Some((_, server)) = named.min() {
            self.caller.get_or_init(|| server);
        }
    }

    fn is_open(&self, state: &State) -> bool {
        let is_isolated = |server| state.isolated.contains(server);
        self.caller.get().is_none_or(|caller| is_isolated(caller) == is_isolated(&self.callee))
    }
}
