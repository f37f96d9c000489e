//! Listing, inspecting and revoking.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use redis::{Cmd, FromRedisValue, Value};
use tokio::sync::oneshot;

use super::job::Job;
use super::{Redis, diagnosis, lock};
use crate::Holder;
use crate::backend::{
    Cursor, Diagnosis, Fault, Holding, LockStatus, Oversight, Page, Pattern, Reply, Resource,
};
use crate::runtime::keeper;

/// How many keys one `SCAN` looks at.
const PAGE: usize = 1000;

// Orders for `lock.lua`, each for the first thousand holders. The last digit of `inspect` says
// which keys of others count as locks.
const INSPECT_OURS: &str = "inspect x 0 1000 0";
const INSPECT_EXPIRING: &str = "inspect x 0 1000 1";
const INSPECT_ANY: &str = "inspect x 0 1000 2";
const REVOKE: &str = "revoke x 0 1000 0";

/// Where a listing has got to.
#[derive(Clone, Copy, Default)]
struct Position {
    glob: usize,
    cursor: u64,
}

impl Oversight for Redis {
    fn scan(&self, pattern: &Pattern, cursor: Option<Cursor>, reply: Reply<Page>) {
        let position = cursor.and_then(|cursor| cursor.0.downcast_ref().copied());
        let (this, pattern) = (self.clone(), pattern.clone());
        keeper().spawn(async move {
            reply.send(this.page(&pattern, position.unwrap_or_default()).await)
        });
    }

    fn inspect(&self, resource: &Resource, reply: Reply<Option<LockStatus>>) {
        self.look(INSPECT_ANY, resource, reply);
    }

    fn revoke(&self, resource: &Resource, reply: Reply<Vec<Holding>>) {
        let holders =
            |status: Option<LockStatus>| status.map(|status| status.holders).unwrap_or_default();
        self.look(
            REVOKE,
            resource,
            Reply::new(move |status| reply.send(status.map(holders))),
        );
    }

    fn diagnose(&self, reply: Reply<Diagnosis>) {
        let this = self.clone();
        keeper().spawn(async move { reply.send(diagnosis::examine(&this).await) });
    }
}

impl Redis {
    async fn page(&self, pattern: &Pattern, at: Position) -> Result<Page, Fault> {
        let layout = &self.server.layout;
        let start = pattern.literal_start();
        // With no start, the glob for locks takes in the permits too.
        let globs = &layout.globs(&start)[..if start.is_empty() { 1 } else { 2 }];
        let mut scan = redis::cmd("SCAN");
        scan.arg(at.cursor)
            .arg("MATCH")
            .arg(&globs[at.glob])
            .arg("COUNT")
            .arg(PAGE)
            .arg("TYPE")
            .arg("string");
        let (cursor, keys): (u64, Vec<Vec<u8>>) = self.command(scan).await?;

        // Without a prefix, another library's lock looks just like an entry in a cache.
        let order = if layout.prefix().is_empty() {
            INSPECT_OURS
        } else {
            INSPECT_EXPIRING
        };
        let resources = keys.iter().filter_map(|key| layout.resource(key));
        let statuses = resources
            .filter(|resource| pattern.matches(&resource.key))
            .map(|resource| answer(move |reply| self.look(order, &resource, reply)));
        let statuses = try_join_all(statuses.collect::<Vec<_>>()).await?;

        let glob = at.glob + usize::from(cursor == 0);
        Ok(Page {
            locks: statuses
                .into_iter()
                .flatten()
                .filter(|status| !status.holders.is_empty())
                .collect(),
            next: (glob < globs.len()).then(|| Cursor(Arc::new(Position { glob, cursor }))),
        })
    }

    fn look(&self, order: &str, resource: &Resource, reply: Reply<Option<LockStatus>>) {
        let subject = resource.clone();
        self.submit(Job::new(
            &lock::SCRIPT,
            &self.server.layout,
            resource,
            |out| out.extend_from_slice(order.as_bytes()),
            |_| {},
            reply,
            move |result, _| status(&subject, result),
        ));
    }

    pub(super) async fn command<T: FromRedisValue>(&self, command: Cmd) -> Result<T, Fault> {
        let patience = Duration::from_secs(1);
        let connection = self.console.connection(patience).await?;
        match self.console.send(&connection, command, patience).await? {
            Value::ServerError(error) => {
                let message = format!("{} {}", error.code(), error.details().unwrap_or_default());
                Err(self.console.refused(&connection, &message))
            }
            value => redis::from_redis_value(value)
                .map_err(|_| Fault::unknown("the server's reply makes no sense")),
        }
    }
}

/// Makes a request now, and returns its outcome as a future.
pub(super) fn answer<T: Send + 'static, F: FnOnce(Reply<T>)>(
    request: F,
) -> impl Future<Output = Result<T, Fault>> + use<T, F> {
    let (sender, receiver) = oneshot::channel();
    request(Reply::new(|outcome| drop(sender.send(outcome))));
    async { receiver.await.unwrap_or_else(|_| Err(Fault::silence())) }
}

fn status(resource: &Resource, result: &Value) -> Option<Option<LockStatus>> {
    let (rule, holders, waiters): (String, Vec<Value>, Vec<Value>) =
        redis::from_redis_value_ref(result).ok()?;
    let holders: Vec<_> = holders.iter().map(holding).collect::<Option<_>>()?;
    let waiters: Vec<_> = waiters.iter().filter_map(waiter).collect();
    let in_use = !holders.is_empty() || !waiters.is_empty();
    Some(in_use.then(|| LockStatus::new(resource, rule == "s", holders, waiters)))
}

fn holding(value: &Value) -> Option<Holding> {
    let (mut id, millis, label): (Vec<u8>, i64, Vec<u8>) =
        redis::from_redis_value_ref(value).ok()?;
    Some(Holding {
        holder: Holder::from_label(&label),
        expires_in: millis.try_into().ok().map(Duration::from_millis),
        finished: id.pop_if(|last| *last == b'-').is_some(),
        id,
    })
}

fn waiter(value: &Value) -> Option<Holder> {
    let (joined, label): (u64, Vec<u8>) = redis::from_redis_value_ref(value).ok()?;
    Some(Holder {
        since: SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(joined))?,
        ..Holder::from_label(&label)?
    })
}
