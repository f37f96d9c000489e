//! Knowing a server that will not answer `INFO`.
//!
//! One idle connection is kept to it. While that still answers, the server has not been restarted.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use tokio::sync::Mutex;

use crate::backend::redis::SETTLING;
use crate::backend::redis::dialer::Dialer;
use crate::runtime::{Clock, Moment};

/// How long a replica has to show itself. A server with none takes this long to say so.
const ROLL_CALL: Duration = Duration::from_millis(100);

/// It lives on the keeper, so that no caller's runtime can stall it.
#[derive(Default)]
pub(super) struct Witness(Mutex<Option<Post>>);

struct Post {
    socket: Option<MultiplexedConnection>,
    since: Moment,
}

/// What a new witness found.
pub(super) struct News {
    /// There was one before, so the server may be another.
    pub changed: bool,
    pub replicas: usize,
}

impl Witness {
    /// `None` if the server is the same as it was at `since`.
    pub async fn consult(
        &self,
        dialer: &Dialer,
        since: Moment,
        count_replicas: bool,
    ) -> Option<News> {
        let mut post = self.0.lock().await;
        if let Some(Post { socket: Some(socket), .. }) = post.as_mut().filter(|post| post.since >= since)
            // A refusal is an answer too.
            && soon(socket.send_packed_command(&redis::cmd("PING"))).await.is_some()
        {
            return None;
        }
        let (since, socket) = (Clock::Real.now(), soon(dialer.connect()).await);
        let changed = post.replace(Post { socket, since }).is_some();

        // On a connection of its own, in case a proxy hangs up.
        let roll_call = async {
            let mut wait = redis::cmd("WAIT");
            wait.arg(1).arg(ROLL_CALL.as_millis() as u64);
            wait.query_async(&mut dialer.connect().await?).await
        };
        let replicas = if count_replicas { soon(roll_call).await } else { None };
        Some(News { changed, replicas: replicas.unwrap_or(0) })
    }
}

async fn soon<T>(request: impl Future<Output = redis::RedisResult<T>>) -> Option<T> {
    Clock::Real.within(SETTLING, request).await?.ok()
}
