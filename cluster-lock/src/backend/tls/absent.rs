//! Stands in for a TLS library in a build that has none, where no URL can ask for one.

use std::io;

use tokio::net::TcpStream;

use super::{Settings, Stream, Verify};

const ABSENT: &str = "it needs the `tls` feature of cluster-lock, or `native-tls`";

pub enum Connector {}

impl Connector {
    pub fn new(_: &Settings, _: Verify) -> Result<Self, &'static str> {
        Err(ABSENT)
    }

    pub async fn connect(&self, _name: &str, _: TcpStream) -> io::Result<Box<dyn Stream>> {
        match *self {}
    }
}

pub fn check_ca(_pem: &[u8]) -> Result<(), &'static str> {
    Err(ABSENT)
}

pub fn check_identity(_chain: &[u8], _key: &[u8]) -> Result<(), &'static str> {
    Err(ABSENT)
}
