//! The address that a request is counted against.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::proxies::TrustedProxies;
use crate::Error;

/// The `setting` of the error for a server that supplies no peer address.
pub(super) const PEER_ADDRESS: &str = "peer address";

pub(super) const FORWARDED_FOR: &str = "x-forwarded-for";

/// The client's address, as an axum or actix extractor for use in keys.
///
/// It is the socket's peer, unless that peer is listed in `CLUSTER_LOCK_TRUSTED_PROXIES`:
/// then it is the rightmost `X-Forwarded-For` entry that is not listed. An IPv6 address that
/// stands for an IPv4 one, as behind NAT64, is that IPv4 address. Any other IPv6 client is its /64,
/// since one subscriber owns all of that.
///
/// With axum, serve the router through `into_make_service_with_connect_info::<SocketAddr>()`.
/// Without a peer address the extractor fails with [`Error::Config`].
///
/// ```
/// use cluster_lock::http::ClientIp;
/// use std::net::IpAddr;
///
/// let client = |text: &str| ClientIp::from(text.parse::<IpAddr>().unwrap());
///
/// assert_eq!(client("::ffff:192.0.2.7").to_string(), "192.0.2.7");
/// assert_eq!(client("64:ff9b::192.0.2.7").to_string(), "192.0.2.7");
/// assert_eq!(client("2001:db8:0:1:a:b:c:d").to_string(), "2001:db8:0:1::/64");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientIp(IpAddr);

impl ClientIp {
    /// The IPv4 address, or the first address of the IPv6 /64. Under `64:ff9b:1::/48` it is whole.
    pub fn addr(self) -> IpAddr {
        self.0
    }

    /// The client behind `peer`. `fix` says how this server is made to supply a peer.
    pub(super) fn resolve<'a>(
        peer: Option<SocketAddr>,
        forwarded_for: impl DoubleEndedIterator<Item = &'a [u8]>,
        fix: &str,
    ) -> Result<Self, Error> {
        let missing = || Error::config(PEER_ADDRESS, format!("the server supplies none; {fix}"));
        let peer = peer.ok_or_else(missing)?.ip();
        Ok(TrustedProxies::global()?.client(peer, forwarded_for).into())
    }

    /// The client of a tower request, for keys that join the address with something else.
    ///
    /// The peer is axum's `ConnectInfo<SocketAddr>`, tonic's `TcpConnectInfo`, or
    /// a `SocketAddr` in the extensions.
    #[cfg(feature = "tower")]
    pub fn of(request: &http::request::Parts) -> Result<Self, Error> {
        Self::find(&request.extensions, &request.headers)
    }

    #[cfg(feature = "tower")]
    pub(super) fn find(
        extensions: &http::Extensions,
        headers: &http::HeaderMap,
    ) -> Result<Self, Error> {
        #[cfg(feature = "axum")]
        let peer = super::axum::peer(extensions).or_else(|| extensions.get().copied());
        #[cfg(not(feature = "axum"))]
        let peer = extensions.get().copied();
        #[cfg(feature = "tonic")]
        let peer = peer.or_else(|| {
            extensions.get::<tonic::transport::server::TcpConnectInfo>()?.remote_addr()
        });

        let lines = headers.get_all(FORWARDED_FOR).into_iter();
        let fix = "with axum, turn on the `axum` feature and serve \
            `app.into_make_service_with_connect_info::<SocketAddr>()`; \
            with tonic, turn on the `tonic` feature; \
            elsewhere, put the peer's `SocketAddr` in the request's extensions";
        Self::resolve(peer, lines.map(http::HeaderValue::as_bytes), fix)
    }
}

impl From<IpAddr> for ClientIp {
    fn from(address: IpAddr) -> Self {
        let IpAddr::V6(v6) = address else { return Self(address) };
        let v4 = |bits: u128| IpAddr::from(Ipv4Addr::from_bits(bits as u32));
        let bits = v6.to_bits();
        // Only a fixed prefix counts. A client chooses its own lower 64 bits, so an address in those,
        // as ISATAP has it, would give it as many quotas as it likes.
        Self(match v6.segments() {
            // NAT64, IPv4-mapped, IPv4-translated, and IPv4-compatible, which `::1` is not.
            [0x64, 0xff9b, 0, 0, 0, 0, ..]
            | [0, 0, 0, 0, 0, 0xffff, ..]
            | [0, 0, 0, 0, 0xffff, 0, ..]
            | [0, 0, 0, 0, 0, 0, 0x100..=0xffff, _] => v4(bits),
            // 6to4 gives each IPv4 address a whole /48.
            [0x2002, ..] => v4(bits >> 80),
            // Teredo gives all clients of a server one /64, and inverts their addresses.
            [0x2001, 0, ..] => v4(!bits),
            _ if is_local_nat64(v6) => address,
            _ => Ipv6Addr::from_bits(bits & (u128::MAX << 64)).into(),
        })
    }
}

/// In `64:ff9b:1::/48` each address is one IPv4 client, but only the network's operator knows which
/// of its bits are that client's.
fn is_local_nat64(address: Ipv6Addr) -> bool {
    matches!(address.segments(), [0x64, 0xff9b, 1, ..])
}

impl Display for ClientIp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            IpAddr::V6(v6) if !is_local_nat64(v6) => write!(f, "{v6}/64"),
            whole => write!(f, "{whole}"),
        }
    }
}
