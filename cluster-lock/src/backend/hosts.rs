//! Hosts, as URLs name them.

use std::fmt;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;

use super::target::is_host_name;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Host {
    /// An IPv6 address has no brackets here.
    pub name: String,
    pub port: u16,
}

#[derive(Clone)]
pub(super) struct Hosts(pub Vec<Host>);

impl Hosts {
    /// `host[:port],host[:port]`
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let host = |text: &str| {
            let (name, port) = match text.rsplit_once(':') {
                Some((name, port)) if !text.ends_with(']') => {
                    (name, port.parse().ok().map(NonZeroU16::get)?)
                }
                _ => (text, default_port),
            };
            let name = match name.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']').filter(|it| it.parse::<Ipv6Addr>().is_ok())?,
                None => Some(name).filter(|name| is_host_name(name))?,
            };
            Some(Host { name: name.to_owned(), port })
        };
        text.split(',').map(str::trim).map(host).collect::<Option<_>>().map(Self)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = if self.name.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{}{close}:{}", self.name.escape_debug(), self.port)
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.0.iter().map(Host::to_string).collect();
        f.write_str(&hosts.join(","))
    }
}
