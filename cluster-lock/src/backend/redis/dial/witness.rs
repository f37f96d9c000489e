//! Recognising a server that does not name its run.
//!
//! One idle connection, the witness, is kept to it. A new socket leads to the same run if the
//! witness still takes a write, and the socket finds what was written.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value};

use super::TIMEOUT;
use super::dialer::Dialer;
use crate::backend::Token;
use crate::runtime::{Clock, keeper};

/// A witness that takes longer is replaced. That leaves the dial time to finish.
const SILENT_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Witness(Mutex<Option<(MultiplexedConnection, Token)>>);

impl Witness {
    /// A token that stands for the run that `socket` leads to. `key` is free to write to.
    pub async fn identify(
        &self,
        dialer: &Dialer,
        socket: &mut MultiplexedConnection,
        key: &[u8],
    ) -> RedisResult<Token> {
        loop {
            let known = self.0.lock().clone();
            let outdated = known.as_ref().map(|(_, run)| *run);
            if let Some((mut witness, run)) = known
                && share_a_server(&mut witness, socket, key).await?
            {
                return Ok(run);
            }
            // The keeper drives the witness, so that no caller's runtime can stall or end it.
            let dialer = dialer.clone();
            let dial =
                keeper().spawn(async move { Clock::Real.within(TIMEOUT, dialer.connect()).await });
            let witness =
                dial.await.ok().flatten().ok_or(io::Error::from(io::ErrorKind::TimedOut))??;
            // If another dial has replaced it meanwhile, that witness is asked in turn.
            let mut current = self.0.lock();
            if current.as_ref().map(|(_, run)| *run) == outdated {
                return Ok(current.insert((witness, Token::new())).1);
            }
        }
    }
}

async fn share_a_server(
    witness: &mut MultiplexedConnection,
    socket: &mut MultiplexedConnection,
    key: &[u8],
) -> RedisResult<bool> {
    let write = redis::cmd("SET").arg(key).arg("").arg("PX").arg(TIMEOUT.as_millis() as u64).take();
    Ok(match Clock::Real.within(SILENT_AFTER, witness.send_packed_command(&write)).await {
        // A refusal, such as that of a full server, shows that it has not restarted.
        Some(Ok(Value::ServerError(error))) => error.code() != "READONLY",
        Some(Ok(_)) => {
            socket.send_packed_command(redis::cmd("DEL").arg(key)).await? == Value::Int(1)
        }
        Some(Err(_)) | None => false,
    })
}
