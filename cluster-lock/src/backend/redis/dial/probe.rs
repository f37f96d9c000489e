//! Finding out what a port speaks, after a first contact has failed.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::runtime::Clock;

const PATIENCE: Duration = Duration::from_secs(1);

pub enum Port {
    Tls,
    Plain,
    /// Plain, and in protected mode.
    Protected,
}

/// Sends what is both a bad TLS record and an unknown inline command. So a TLS server answers with
/// an alert, and Redis with an error.
pub async fn probe(host: &str, port: u16) -> Option<Port> {
    // The header promises 257 bytes. Redis would not find the end of a line that has a NUL.
    let question = [&[0x16, 3, 1, 1, 1], &[b'?'; 255][..], b"\r\n"].concat();
    let ask = async {
        let (mut stream, mut answer) = (TcpStream::connect((host, port)).await.ok()?, [0; 4]);
        // A server in protected mode may have answered and hung up already.
        stream.write_all(&question).await.ok();
        stream.read_exact(&mut answer).await.ok()?;
        match &answer {
            [0x15, 3, ..] => Some(Port::Tls),
            b"-DEN" => Some(Port::Protected),
            [b'-', ..] => Some(Port::Plain),
            _ => None,
        }
    };
    Clock::Real.within(PATIENCE, ask).await?
}
