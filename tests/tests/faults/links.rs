//! The proxies through which one client reaches the servers, and the faults that strike them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use testbed::Proxy;

use crate::backends::Backend;
use crate::history::FaultKind;

pub const FAULTS: [FaultKind; 7] = [
    FaultKind::CutLinks,
    FaultKind::RefuseLinks,
    FaultKind::DelayLinks,
    FaultKind::SilenceOpenLinks,
    FaultKind::SilenceAllLinks,
    FaultKind::HoldReplies,
    FaultKind::LoseReplies,
];

pub struct Links {
    servers: Vec<SocketAddr>,
    /// One for each server.
    proxies: Vec<Proxy>,
}

impl Links {
    pub fn start(backend: &dyn Backend) -> Self {
        let servers = backend.servers();
        let proxies = servers.iter().map(|&server| Proxy::start(server)).collect();
        let links = Self { servers, proxies };
        let announced = backend.announced_ports();
        if !announced.is_empty() {
            for proxy in &links.proxies {
                proxy.edit_replies(redirect(&announced, &links.addresses()));
            }
        }
        links
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.proxies.iter().map(Proxy::addr).collect()
    }

    /// Returns once the fault has healed.
    pub fn suffer(&self, kind: FaultKind, length: Duration) {
        let strike: &dyn Fn(&Proxy) = match kind {
            FaultKind::CutLinks => return self.proxies.iter().for_each(Proxy::cut),
            FaultKind::RefuseLinks => &Proxy::refuse,
            FaultKind::DelayLinks => &|proxy| proxy.delay(length / 10),
            FaultKind::SilenceOpenLinks => &Proxy::blackhole_existing,
            FaultKind::SilenceAllLinks => &Proxy::blackhole_all,
            FaultKind::HoldReplies => &Proxy::hold_replies,
            FaultKind::LoseReplies => &Proxy::lose_replies,
            _ => unreachable!("{kind:?} does not strike links"),
        };
        self.proxies.iter().for_each(strike);
        sleep(length);
        self.heal();
    }

    /// Silences the links to the servers that `is_beyond_reach` picks, until they are healed.
    pub fn silence(&self, is_beyond_reach: impl Fn(&SocketAddr) -> bool) {
        for (server, proxy) in self.servers.iter().zip(&self.proxies) {
            if is_beyond_reach(server) {
                proxy.blackhole_all();
            }
        }
    }

    pub fn heal(&self) {
        self.proxies.iter().for_each(Proxy::heal);
    }
}

/// Swaps the ports that servers announce for those of the proxies, which have as many digits.
/// Without that, a client would find its way around the faults.
fn redirect(announced: &[u16], proxies: &[SocketAddr]) -> impl Fn(&mut [u8]) + use<> {
    let digits = |port: u16| port.to_string().into_bytes();
    let ports: HashMap<_, _> = (announced.iter().zip(proxies))
        .map(|(&port, proxy)| (digits(port), digits(proxy.port())))
        .collect();
    move |reply| {
        for word in reply.split_mut(|byte| !byte.is_ascii_alphanumeric()) {
            if let Some(port) = ports.get(word) {
                word.copy_from_slice(port);
            }
        }
    }
}
