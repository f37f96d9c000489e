use std::net::SocketAddr;

use testbed::RedisServer;

use super::{Backend, list, redis};
use crate::history::FaultKind::{
    self, Flush, FlushScripts, FreezeServer, RestartEmpty, RestartFromSnapshot,
};
use crate::links::Links;
use crate::schedule::Strike;
use crate::worker::PREFIX;

impl Backend for RedisServer {
    fn servers(&self) -> Vec<SocketAddr> {
        vec![self.addr()]
    }

    fn url(&self, addresses: &[SocketAddr]) -> String {
        format!("redis://{}", list(addresses))
    }

    fn faults(&self) -> Vec<FaultKind> {
        let faults = [RestartEmpty, FreezeServer, Flush, RestartFromSnapshot, FlushScripts];
        [redis::evictions(self), &faults].concat()
    }

    fn suffer(&mut self, strike: Strike, _: &[Links]) {
        redis::suffer(self, strike);
    }

    fn leftovers(&self) -> Vec<String> {
        self.leftovers(PREFIX)
    }
}
