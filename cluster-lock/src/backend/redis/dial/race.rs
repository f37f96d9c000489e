//! Choosing among the addresses of one name.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::RedisResult;

use crate::runtime::Clock;

/// Once a server has answered, a silent address is waited for no longer than this.
const GRACE: Duration = Duration::from_secs(1);

pub enum Found<T> {
    Wanted(T),
    /// It is used only if there is nothing better, so that the handshake can say what it is.
    Replica(T),
}

/// Dials all addresses at once, and takes the first that is wanted.
pub async fn race<T, F>(addresses: &[SocketAddr], dial: impl Fn(SocketAddr) -> F) -> RedisResult<T>
where
    F: Future<Output = RedisResult<Found<T>>>,
{
    let mut dials: FuturesUnordered<_> = addresses.iter().copied().map(dial).collect();
    let mut best: RedisResult<T> = Err(io::Error::other("the name has no address").into());
    loop {
        // What a server says tells more than a failure to reach another.
        let has_answer = !best.as_ref().is_err_and(|error| error.is_io_error());
        let next = if has_answer {
            Clock::Real.within(GRACE, dials.next()).await.flatten()
        } else {
            dials.next().await
        };
        match next {
            Some(Ok(Found::Wanted(socket))) => return Ok(socket),
            Some(Ok(Found::Replica(socket))) if !has_answer => best = Ok(socket),
            Some(Err(error)) if !has_answer => best = Err(error),
            Some(_) => {}
            None => return best,
        }
    }
}
