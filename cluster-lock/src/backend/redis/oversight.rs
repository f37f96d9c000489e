//! Listing, inspecting and revoking.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use redis::Value;

use super::job::Job;
use super::node::Node;
use super::script::{Script, on_locks};
use super::server::Manner;
use super::{Redis, diagnosis, fault};
use crate::Holder;
use crate::backend::{
    Cursor, Diagnosis, Fault, Holding, LockStatus, Oversight, Page, Pattern, Reply, Resource,
};
use crate::runtime::keeper;

static SCRIPT: Script = on_locks!("oversight.lua");

/// How many keys one `SCAN` looks at.
const PAGE: usize = 1000;

// Orders for `oversight.lua`, each for the first thousand holders. The last digit of `inspect` says
// which keys of others count as locks.
const INSPECT_OURS: &str = "inspect x 0 1000 0";
const INSPECT_EXPIRING: &str = "inspect x 0 1000 1";
const INSPECT_ANY: &str = "inspect x 0 1000 2";
const REVOKE: &str = "revoke x 0 1000 0";

/// Where a listing has got to.
#[derive(Clone)]
struct Position {
    /// The scans that are left, each a primary and a glob. The last is under way.
    scans: Vec<(Arc<Node>, Vec<u8>)>,
    cursor: u64,
}

impl Oversight for Redis {
    fn scan(&self, pattern: &Pattern, cursor: Option<Cursor>, reply: Reply<Page>) {
        let position = cursor.and_then(|cursor| cursor.0.downcast_ref().cloned());
        let (this, pattern) = (self.clone(), pattern.clone());
        keeper().spawn(async move { reply.send(this.page(&pattern, position).await) });
    }

    fn inspect(&self, resource: &Resource, reply: Reply<Option<LockStatus>>) {
        self.look(INSPECT_ANY, resource, reply);
    }

    fn revoke(&self, resource: &Resource, reply: Reply<Vec<Holding>>) {
        let holders =
            |status: Option<LockStatus>| status.map(|status| status.holders).unwrap_or_default();
        self.look(REVOKE, resource, Reply::new(move |status| reply.send(status.map(holders))));
    }

    fn diagnose(&self, reply: Reply<Diagnosis>) {
        let this = self.clone();
        keeper().spawn(async move { reply.send(diagnosis::examine(&this).await) });
    }
}

impl Redis {
    async fn first_position(&self, pattern: &Pattern) -> Result<Position, Fault> {
        let start = pattern.literal_start();
        // With no start, the glob for locks takes in the permits too.
        let globs = &self.layout().globs(&start)[..if start.is_empty() { 1 } else { 2 }];
        let mut scans = Vec::new();
        for node in self.topology.primaries().await? {
            if node.console().await?.manner == Manner::HangsUp {
                let cause = format_args!(
                    "{} is a proxy that cannot list keys; list those of each server behind it",
                    node.server.site
                );
                return Err(fault::rejected(node.server.setting(), cause));
            }
            scans.extend(globs.iter().map(|glob| (node.clone(), glob.clone())));
        }
        Ok(Position { scans, cursor: 0 })
    }

    async fn page(&self, pattern: &Pattern, at: Option<Position>) -> Result<Page, Fault> {
        let mut at = match at {
            Some(at) => at,
            None => self.first_position(pattern).await?,
        };
        let (layout, (node, glob)) = (self.layout(), at.scans.last().ok_or_else(fault::garbled)?);
        let mut scan = redis::cmd("SCAN");
        scan.arg(at.cursor).arg("MATCH").arg(glob).arg("COUNT").arg(PAGE).arg("TYPE").arg("string");
        let (cursor, keys): (u64, Vec<Vec<u8>>) = node.command(scan).await?;

        // Without a prefix, another library's lock looks just like an entry in a cache.
        let order = if layout.prefix().is_empty() { INSPECT_OURS } else { INSPECT_EXPIRING };
        let resources = keys.iter().filter_map(|key| layout.resource(key));
        let statuses = resources
            .filter(|resource| pattern.matches(&resource.key))
            .map(|resource| answer(move |reply| self.look(order, &resource, reply)));
        let statuses = try_join_all(statuses.collect::<Vec<_>>()).await?;

        at.cursor = cursor;
        at.scans.pop_if(|_| cursor == 0);
        Ok(Page {
            locks: statuses
                .into_iter()
                .flatten()
                .filter(|status| !status.holders.is_empty())
                .collect(),
            next: (!at.scans.is_empty()).then(|| Cursor(Arc::new(at))),
        })
    }

    fn look(&self, order: &'static str, resource: &Resource, reply: Reply<Option<LockStatus>>) {
        let subject = (resource.clone(), order);
        self.submit(Job::new(&SCRIPT, subject, reply, |(of, _), result, _| status(of, result)));
    }
}

/// Makes a request now, and returns its outcome as a future.
pub(super) fn answer<T: Send + 'static, F: FnOnce(Reply<T>)>(
    request: F,
) -> impl Future<Output = Result<T, Fault>> + use<T, F> {
    let (reply, outcome) = Reply::channel();
    request(reply);
    outcome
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
