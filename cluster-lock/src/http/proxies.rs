//! Which peers may speak for a client, and whom they speak for.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::{LazyLock, Once};

use ipnet::IpNet;

use crate::client::setting;
use crate::{Error, telemetry};

const SETTING: &str = "CLUSTER_LOCK_TRUSTED_PROXIES";

/// The networks whose `X-Forwarded-For` entries are believed.
#[derive(Debug)]
pub(super) struct TrustedProxies(Vec<IpNet>);

impl TrustedProxies {
    /// The list in the environment, read once.
    pub(super) fn global() -> Result<&'static Self, Error> {
        static GLOBAL: LazyLock<Result<TrustedProxies, Error>> = LazyLock::new(|| {
            setting(SETTING, |_, list| list.parse()).unwrap_or(Ok(TrustedProxies(Vec::new())))
        });
        GLOBAL.as_ref().map_err(Error::clone)
    }

    /// The address that a request from `peer` stands for, given its `X-Forwarded-For` lines.
    ///
    /// Each proxy appends the address it saw, so the entries are true from the right up to
    /// the first that is no proxy of ours. Whatever is left of that one, the client wrote.
    pub(super) fn client<'a>(
        &self,
        peer: IpAddr,
        lines: impl DoubleEndedIterator<Item = &'a [u8]>,
    ) -> IpAddr {
        let peer = peer.to_canonical();
        let mut entries = lines.rev().flat_map(|line| line.rsplit(|&byte| byte == b','));
        if self.0.is_empty() && entries.next().is_some() {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| telemetry::forwarding_ignored(peer));
        }

        let mut client = peer;
        while self.0.iter().any(|network| network.contains(&client))
            && let Some(entry) = entries.next()
        {
            // Skipping an unreadable entry would promote one that the client wrote.
            let Some(address) = address(entry) else {
                return peer;
            };
            client = address;
        }
        client
    }
}

impl FromStr for TrustedProxies {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self, Error> {
        // Before the split, since a password may hold a comma.
        if list.contains('@') {
            let cause = "an item has an @; write only addresses, and CIDRs such as 10.0.0.0/8";
            return Err(Error::config(SETTING, cause));
        }
        list.split(|c: char| c == ',' || c.is_whitespace())
            .filter(|item| !item.is_empty())
            .map(network)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// Reads a CIDR or a single address. Mapped networks become IPv4, as addresses do.
fn network(text: &str) -> Result<IpNet, Error> {
    let network =
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
            let cause = format!("{text:?} is neither an address nor a CIDR such as 10.0.0.0/8");
            Error::config(SETTING, cause)
        })?;
    Ok(match network.network().to_canonical() {
        // A mapped address survives `network()` only under a prefix of 96 bits or more.
        IpAddr::V4(v4) if network.addr().is_ipv6() => {
            IpNet::new_assert(v4.into(), network.prefix_len() - 96)
        }
        _ => network,
    })
}

/// Reads one entry: an address, with or without brackets and a port.
fn address(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?.trim();
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    let with_port = |_| text.parse().map(|socket: SocketAddr| socket.ip());
    Some(bare.parse().or_else(with_port).ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(trusted: &str, peer: &str, lines: &[&[u8]]) -> String {
        let proxies: TrustedProxies = trusted.parse().unwrap();
        let client = proxies.client(peer.parse().unwrap(), lines.iter().copied());
        client.to_string()
    }

    #[test]
    fn a_list_is_read_as_people_type_it() {
        for trusted in [
            "10.0.0.0/8",
            "10.9.9.9/8",
            "10.1.2.3",
            " fd00::/8 ,10.0.0.0/8, ",
            "FD00::/8 10.0.0.0/8",
            "::ffff:10.0.0.0/104",
            "::ffff:10.1.2.3",
        ] {
            for peer in ["10.1.2.3", "::ffff:10.1.2.3"] {
                assert_eq!(client(trusted, peer, &[b"192.0.2.7"]), "192.0.2.7");
            }
            assert_eq!(client(trusted, "192.0.2.1", &[b"192.0.2.7"]), "192.0.2.1");
        }
    }

    #[test]
    fn a_bad_item_is_named() {
        for item in ["10.0.0.0/33", "localhost", "*"] {
            let error = format!("::1, {item}").parse::<TrustedProxies>();
            let message = error.unwrap_err().to_string();
            assert!(message.contains(SETTING) && message.contains(item), "{message}");
        }
    }

    #[test]
    fn bytes_that_the_client_wrote_do_not_hide_its_address() {
        let lines: &[&[u8]] = &[b"\xff", b"\xfe\",, 192.0.2.7", b"10.0.0.2"];
        assert_eq!(client("10.0.0.0/8", "10.0.0.1", lines), "192.0.2.7");
    }

    #[test]
    fn a_client_inside_a_trusted_network_is_the_leftmost_entry() {
        let lines: &[&[u8]] = &[b"10.0.0.3, 10.0.0.2"];
        assert_eq!(client("10.0.0.0/8", "10.0.0.1", lines), "10.0.0.3");
    }
}
