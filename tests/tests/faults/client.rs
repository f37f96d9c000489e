//! A worker process as the test sees it, and the faults that strike it or its links.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;
use std::thread::sleep;

use testbed::{Child, Proxy};

use crate::backends::Backend;
use crate::history::{Call, FaultKind};
use crate::journal::Reader;
use crate::schedule::Strike;
use crate::worker::{Order, Setup};

pub const FAULTS: [FaultKind; 11] = [
    FaultKind::KillClient,
    FaultKind::FreezeClient,
    FaultKind::DropFutures,
    FaultKind::DropRuntime,
    FaultKind::CutLinks,
    FaultKind::RefuseLinks,
    FaultKind::DelayLinks,
    FaultKind::SilenceOpenLinks,
    FaultKind::SilenceAllLinks,
    FaultKind::HoldReplies,
    FaultKind::LoseReplies,
];

/// A process that is killed is replaced by one whose number is higher by this.
const GENERATION: u32 = 10;

/// Which of the clients a process is or was.
pub fn place(process: u32) -> usize {
    (process % GENERATION) as usize
}

pub struct Client {
    pub setup: Setup,
    child: Child,
    /// One for every process that has had this place, so that nothing a killed one wrote is missed.
    journals: Vec<Reader>,
    links: Vec<Proxy>,
}

impl Client {
    /// Fills in the URL and the journal of `setup`.
    pub fn start(mut setup: Setup, backend: &dyn Backend, folder: &Path) -> Self {
        let servers = backend.servers();
        let links: Vec<_> = servers.iter().map(|&server| Proxy::start(server)).collect();
        let proxies: Vec<_> = links.iter().map(Proxy::addr).collect();
        if backend.announces_servers() {
            for link in &links {
                link.edit_replies(redirect(&servers, &proxies));
            }
        }
        setup.url = backend.url(&proxies);
        setup.journal = folder.join("journal");
        let (child, journal) = spawn(&mut setup);
        Self { setup, child, journals: vec![journal], links }
    }

    /// Returns once the fault has healed.
    pub fn suffer(&mut self, Strike { kind, length, .. }: Strike) {
        let on_links = |strike: &dyn Fn(&Proxy)| {
            self.links.iter().for_each(strike);
            sleep(length);
            self.links.iter().for_each(Proxy::heal);
        };
        match kind {
            FaultKind::KillClient => {
                self.assert_alive();
                self.child.kill();
                sleep(length);
                self.setup.process += GENERATION;
                self.setup.seed = self.setup.seed.wrapping_add(1);
                let (child, journal) = spawn(&mut self.setup);
                self.child = child;
                self.journals.push(journal);
            }
            FaultKind::FreezeClient => {
                self.child.freeze();
                sleep(length);
                self.child.resume();
            }
            FaultKind::DropFutures => self.order(&Order::DropFutures),
            FaultKind::DropRuntime => self.order(&Order::DropRuntime),
            FaultKind::CutLinks => self.links.iter().for_each(Proxy::cut),
            FaultKind::RefuseLinks => on_links(&Proxy::refuse),
            FaultKind::DelayLinks => on_links(&|link| link.delay(length / 10)),
            FaultKind::SilenceOpenLinks => on_links(&Proxy::blackhole_existing),
            FaultKind::SilenceAllLinks => on_links(&Proxy::blackhole_all),
            FaultKind::HoldReplies => on_links(&Proxy::hold_replies),
            FaultKind::LoseReplies => on_links(&Proxy::lose_replies),
            _ => unreachable!("{kind:?} does not strike clients"),
        }
    }

    pub fn read_into(&mut self, calls: &mut Vec<Call>) {
        self.assert_alive();
        for journal in &mut self.journals {
            journal.read_into(calls);
        }
    }

    /// Ends its calls. The process stays, so whatever it has leaked stays too.
    pub fn stop(&mut self) {
        self.order(&Order::Stop);
        self.child.hear_blocking();
    }

    fn order(&self, order: &Order) {
        let line = serde_json::to_string(order).expect("plain data");
        self.child.say(line);
    }

    fn assert_alive(&mut self) {
        let process = self.setup.process;
        assert_eq!(self.child.exit_status(), None, "process {process} crashed");
    }
}

fn spawn(setup: &mut Setup) -> (Child, Reader) {
    setup.journal.set_extension(setup.process.to_string());
    let journal = Reader::create(&setup.journal);
    let child = Child::rerun(&[]);
    child.say(serde_json::to_string(setup).expect("plain data"));
    (child, journal)
}

/// Swaps the ports that servers announce for those of their proxies, which have as many digits.
/// Without that, a client would find its way around the faults.
fn redirect(servers: &[SocketAddr], proxies: &[SocketAddr]) -> impl Fn(&mut [u8]) + use<> {
    let digits = |address: &SocketAddr| address.port().to_string().into_bytes();
    let ports: HashMap<_, _> =
        (servers.iter().map(digits)).zip(proxies.iter().map(digits)).collect();
    move |reply| {
        for word in reply.split_mut(|byte| !byte.is_ascii_alphanumeric()) {
            if let Some(port) = ports.get(word) {
                word.copy_from_slice(port);
            }
        }
    }
}
