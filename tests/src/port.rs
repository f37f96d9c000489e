//! Loopback ports that nobody else can be given.

use std::fmt::{self, Display};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Once;

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::TcpSocket;

/// A reserved port. Until something listens on it, connections to it are refused.
///
/// The reservation is a socket that is bound but does not listen. The kernel hands the port to
/// no one else, yet a server that sets `SO_REUSEADDR` can take it, stop and take it again.
#[derive(Debug)]
pub struct Port {
    number: u16,
    reservation: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Self {
        Self::try_reserve(0).expect("a free port")
    }

    /// The port with this number, if nobody has it. Zero is any.
    pub(crate) fn try_reserve(number: u16) -> Option<Self> {
        static RAISED: Once = Once::new();
        RAISED.call_once(raise_file_limit);
        // The BSDs share a port only between different addresses.
        let ip =
            if cfg!(target_os = "linux") { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
        let socket = TcpSocket::new_v4().expect("a socket");
        socket.bind((ip, number).into()).ok()?;
        // Set any earlier, it would let two reservations share a port.
        socket.set_reuseaddr(true).expect("SO_REUSEADDR");
        Some(Self {
            number: socket.local_addr().expect("a bound socket").port(),
            reservation: Some(socket),
        })
    }

    /// For a server that cannot share it. Others may take it from now on.
    pub(crate) fn give_up(&mut self) {
        self.reservation = None;
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

impl Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// Cases that run side by side can need more sockets than a shell allows by default.
fn raise_file_limit() {
    /// The most that macOS grants.
    const WANTED: u64 = 10_240;
    let mut limit = getrlimit(Resource::Nofile);
    let allowed = limit.maximum.map_or(WANTED, |maximum| maximum.min(WANTED));
    limit.current = limit.current.map(|current| current.max(allowed));
    setrlimit(Resource::Nofile, limit).expect("a limit below the hard one");
}
