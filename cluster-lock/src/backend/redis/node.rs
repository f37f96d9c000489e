//! The ways to one primary.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Value};
use smallvec::smallvec;

use super::job::Job;
use super::lane::Lane;
use super::link::Link;
use super::server::{Connection, Server};
use super::topology::Site;
use super::{Context, fault};
use crate::backend::Fault;
use crate::runtime::PerRuntime;

const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Node {
    pub server: Arc<Server>,
    lanes: PerRuntime<Lane>,
    /// For commands other than scripts. It is used on the keeper only.
    console: Link,
}

impl Node {
    pub fn new(context: &Arc<Context>, site: Arc<dyn Site>) -> Self {
        let server = Arc::new(Server::new(context.clone(), site));
        Self { console: Link::new(server.clone()), lanes: PerRuntime::default(), server }
    }

    /// Requests go out from the runtime that makes them: a hop to another thread would cost a lone
    /// caller half its rate.
    pub fn submit(&self, job: Job) {
        self.lanes.current(|| Lane::start(self.server.clone())).submit(job);
    }

    pub async fn console(&self) -> Result<Connection, Fault> {
        self.console.connection(PATIENCE).await
    }

    pub async fn command<T: FromRedisValue>(&self, command: Cmd) -> Result<T, Fault> {
        let connection = self.console().await?;
        match self.console.send(&connection, smallvec![command], PATIENCE).await?.remove(0) {
            Value::ServerError(error) => {
                Err(self.console.refused(&connection, &fault::words(&error)))
            }
            value => redis::from_redis_value(value).map_err(|_| fault::garbled()),
        }
    }

    /// A refusal shows that too.
    #[cfg(feature = "cluster")]
    pub async fn is_reachable(&self) -> bool {
        let Ok(connection) = self.console().await else {
            return false;
        };
        self.console.send(&connection, smallvec![redis::cmd("PING")], PATIENCE).await.is_ok()
    }
}
