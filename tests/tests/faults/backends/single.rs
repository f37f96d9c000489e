use std::net::SocketAddr;

use testbed::RedisServer;

use super::{Backend, freeze, kill, list};
use crate::history::FaultKind::{self, FlushScripts, FreezeServer, RestartEmpty};
use crate::schedule::Strike;
use crate::worker::PREFIX;

impl Backend for RedisServer {
    fn servers(&self) -> Vec<SocketAddr> {
        vec![self.addr()]
    }

    fn url(&self, addresses: &[SocketAddr]) -> String {
        format!("redis://{}", list(addresses))
    }

    fn faults(&self) -> &'static [FaultKind] {
        &[RestartEmpty, FreezeServer, FlushScripts, RestartEmpty]
    }

    fn suffer(&mut self, strike: Strike) {
        match strike.kind {
            // Briefly, so that the old holders are still inside when it is back.
            RestartEmpty => kill(self, strike.length / 5),
            FreezeServer => freeze(self, strike.length),
            FlushScripts => self.run(&["SCRIPT", "FLUSH"]),
            other => unreachable!("{other:?} does not strike one server"),
        }
    }

    fn leftovers(&self) -> Vec<String> {
        self.leftovers(PREFIX)
    }
}
