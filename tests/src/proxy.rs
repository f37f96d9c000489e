//! A TCP proxy that breaks on request.

use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, mpsc as blocking};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use crate::{Port, eventually_blocking};

/// A loopback proxy in front of one server.
///
/// It has its own thread, so it works while the test's runtime is blocked, paused or gone.
/// A fault is in force when its method returns, and lasts until [`heal`](Self::heal).
pub struct Proxy {
    runtime: Option<Runtime>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
    state: watch::Sender<State>,
    port: Port,
}

/// Links are numbered as they are accepted, so "the links open now" is "those below `accepted`".
struct State {
    target: SocketAddr,
    accepted: u64,
    cut_below: u64,
    faults: Faults,
    replies_caught: u64,
    bytes_sent: u64,
    edit_reply: Edit,
}

type Edit = Box<dyn Fn(&mut [u8]) + Send + Sync>;

#[derive(Default)]
struct Faults {
    silent_below: u64,
    delay: Duration,
    hold_replies: bool,
    replies_to_lose: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

impl Proxy {
    pub fn start(target: SocketAddr) -> Self {
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("proxy").enable_all().build();
        let proxy = Self {
            runtime: Some(runtime.expect("a runtime")),
            acceptor: Mutex::default(),
            state: watch::Sender::new(State {
                target,
                accepted: 0,
                cut_below: 0,
                faults: Faults::default(),
                replies_caught: 0,
                bytes_sent: 0,
                edit_reply: Box::new(|_| {}),
            }),
            port: Port::reserve(),
        };
        proxy.heal();
        proxy
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr())
    }

    /// Closes the open links, and drops what they had not delivered. New ones work.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = state.accepted);
    }

    /// Closes the open links, and refuses new ones.
    pub fn refuse(&self) {
        if let Some(acceptor) = self.acceptor.lock().unwrap().take() {
            acceptor.abort();
            let (done, closed) = blocking::channel();
            self.runtime().spawn(async move { done.send(acceptor.await) });
            closed.recv().expect("the proxy's thread").ok();
        }
        self.cut();
    }

    /// Silences the open links in both directions. New ones work.
    ///
    /// As on a real network, what was sent meanwhile arrives late if the link heals.
    pub fn blackhole_existing(&self) {
        self.state.send_modify(|state| state.faults.silent_below = state.accepted);
    }

    /// Silences the open links, and accepts new ones only to silence them too.
    pub fn blackhole_all(&self) {
        self.state.send_modify(|state| state.faults.silent_below = u64::MAX);
    }

    /// Delays everything by `each_way`, so a round trip takes twice that.
    pub fn delay(&self, each_way: Duration) {
        self.state.send_modify(|state| state.faults.delay = each_way);
    }

    /// Lets requests through, and keeps the replies back.
    pub fn hold_replies(&self) {
        self.state.send_modify(|state| state.faults.hold_replies = true);
    }

    /// Lets requests through, and closes each link in place of its reply.
    pub fn lose_replies(&self) {
        self.state.send_modify(|state| state.faults.replies_to_lose = u64::MAX);
    }

    /// Like [`lose_replies`](Self::lose_replies), for one reply.
    pub fn lose_next_reply(&self) {
        self.state.send_modify(|state| state.faults.replies_to_lose = 1);
    }

    /// Sends new links to another server. Open ones stay where they are.
    pub fn repoint(&self, target: SocketAddr) {
        self.state.send_modify(|state| state.target = target);
    }

    /// Passes the replies through `edit`, in the pieces in which they are read.
    pub fn edit_replies(&self, edit: impl Fn(&mut [u8]) + Send + Sync + 'static) {
        self.state.send_modify(|state| state.edit_reply = Box::new(edit));
    }

    /// Ends every fault, and delivers what was kept back.
    pub fn heal(&self) {
        self.state.send_modify(|state| state.faults = Faults::default());
        let listen = || self.runtime().spawn(accept(self.listen(), self.state.clone()));
        self.acceptor.lock().unwrap().get_or_insert_with(listen);
    }

    /// How many links have been opened so far.
    pub fn accepted(&self) -> u64 {
        self.state.borrow().accepted
    }

    /// How many replies have been held or lost so far.
    pub fn replies_caught(&self) -> u64 {
        self.state.borrow().replies_caught
    }

    /// How many bytes clients have sent so far, delivered or not.
    pub fn bytes_sent(&self) -> u64 {
        self.state.borrow().bytes_sent
    }

    fn listen(&self) -> TcpListener {
        let _context = self.runtime().enter();
        let mut listener = None;
        // A process that is being forked keeps the previous listener open until it execs.
        eventually_blocking("the proxy listens", || {
            listener = bind(self.addr()).ok();
            listener.is_some()
        });
        listener.expect("a listener")
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("a runtime until drop")
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // A plain drop of a runtime panics inside another.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn bind(addr: SocketAddr) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(addr)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

async fn accept(listener: TcpListener, state: watch::Sender<State>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            continue;
        };
        let mut number = 0;
        state.send_modify(|state| {
            number = state.accepted;
            state.accepted += 1;
        });
        tokio::spawn(Link { number, state: state.clone() }.run(client));
    }
}

struct Link {
    number: u64,
    state: watch::Sender<State>,
}

impl Link {
    async fn run(self, mut client: TcpStream) -> io::Result<()> {
        let target = self.state.borrow().target;
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let requests = self.pump(Direction::Request, from_client, to_server);
        let replies = self.pump(Direction::Reply, from_server, to_client);
        tokio::select! {
            biased;
            () = self.until(|state| self.number < state.cut_below) => Ok(()),
            ended = async { tokio::try_join!(requests, replies) } => ended.map(drop),
        }
    }

    /// Reads ahead of what it writes, so that a delay adds latency and costs no throughput.
    async fn pump(
        &self,
        direction: Direction,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = vec![0; 16 * 1024];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let delay = self.note(direction, length)?;
                if direction == Direction::Reply {
                    (self.state.borrow().edit_reply)(&mut buffer[..length]);
                }
                queue
                    .send((
                        (!delay.is_zero()).then(|| Instant::now() + delay),
                        buffer[..length].to_vec(),
                    ))
                    .ok();
            }
            Ok(())
        };
        let write = async {
            while let Some((due, bytes)) = queued.recv().await {
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                self.until_open(direction).await;
                // The other direction may have more to deliver, so a dead peer is no error.
                to.write_all(&bytes).await.ok();
            }
            self.until_open(direction).await;
            to.shutdown().await.ok();
            io::Result::Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }

    /// Counts what was read, and returns its delay, or an error if it is to be lost.
    fn note(&self, direction: Direction, length: usize) -> io::Result<Duration> {
        let mut fate = Err(io::ErrorKind::ConnectionAborted.into());
        self.state.send_if_modified(|state| {
            let lost = direction == Direction::Reply && state.faults.replies_to_lose > 0;
            match direction {
                Direction::Request => state.bytes_sent += length as u64,
                Direction::Reply => {
                    state.replies_caught += u64::from(lost || state.faults.hold_replies)
                }
            }
            if lost {
                state.faults.replies_to_lose -= 1;
            } else {
                fate = Ok(state.faults.delay);
            }
            // No link waits on a counter.
            false
        });
        fate
    }

    async fn until_open(&self, direction: Direction) {
        self.until(|state| {
            let held = direction == Direction::Reply && state.faults.hold_replies;
            !held && self.number >= state.faults.silent_below.max(state.cut_below)
        })
        .await;
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        self.state.subscribe().wait_for(condition).await.expect("the link holds a sender");
    }
}
