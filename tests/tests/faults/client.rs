//! A worker process as the test sees it, and the faults that strike it.

use std::thread::sleep;

use testbed::Child;

use crate::history::{Call, FaultKind};
use crate::journal::Reader;
use crate::links::Links;
use crate::schedule::Strike;
use crate::worker::{Order, Setup};

pub const FAULTS: [FaultKind; 4] = [
    FaultKind::KillClient,
    FaultKind::FreezeClient,
    FaultKind::DropFutures,
    FaultKind::DropRuntime,
];

/// A process that has ended is replaced by one whose number is higher by this.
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
}

impl Client {
    pub fn start(mut setup: Setup) -> Self {
        let (child, journal) = spawn(&mut setup);
        Self { setup, child, journals: vec![journal] }
    }

    /// Returns once the fault has healed.
    pub fn suffer(&mut self, Strike { kind, length, .. }: Strike, links: &Links) {
        match kind {
            FaultKind::KillClient => {
                self.assert_alive();
                self.child.kill();
                sleep(length);
                advance(&mut self.setup);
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
            _ => links.suffer(kind, length),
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

pub fn spawn(setup: &mut Setup) -> (Child, Reader) {
    setup.journal.set_extension(setup.process.to_string());
    let journal = Reader::create(&setup.journal);
    let child = Child::rerun(&[]);
    child.say(serde_json::to_string(setup).expect("plain data"));
    (child, journal)
}

/// Makes `setup` that of the next process in the same place.
pub fn advance(setup: &mut Setup) {
    setup.process += GENERATION;
    setup.seed = setup.seed.wrapping_add(1);
}
