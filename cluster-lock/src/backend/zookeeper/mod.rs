//! ZooKeeper.

use std::fmt;

use super::{Backend, Setup};

#[derive(Clone)]
pub(crate) enum Address {}

impl Address {
    /// `rest` is what follows the scheme's colon.
    pub fn parse(_setting: &'static str, _rest: &str) -> Result<Self, String> {
        Err("not built yet".to_owned())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

pub(super) fn open(address: Address, _setup: Setup) -> Box<dyn Backend> {
    match address {}
}
