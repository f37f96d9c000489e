//! Listing, inspecting and revoking.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use redis::Value;

use crate::Holder;
use crate::backend::redis::connection::Node;
use crate::backend::redis::dial::{InfoSupport, TIMEOUT};
use crate::backend::redis::fault;
use crate::backend::redis::script::Job;
use crate::backend::redis::script::source::ADMIN;
use crate::backend::redis::topology::Topology;
use crate::backend::{Cursor, Fault, Holding, LockStatus, Page, Pattern, Reply, Resource};

/// How many keys one `SCAN` looks at.
const PAGE: usize = 1000;

// Orders for `admin.lua`, each for the first thousand holders. The last digit of `inspect` says
// which keys of others count as locks.
const INSPECT_OURS: &str = "inspect x 0 1000 0";
const INSPECT_EXPIRING: &str = "inspect x 0 1000 1";
pub const INSPECT_ANY: &str = "inspect x 0 1000 2";
pub const REVOKE: &str = "revoke x 0 1000 0";

/// Where a listing has got to.
#[derive(Clone)]
struct Position {
    /// The scans that are left, each a primary and a glob. The last is under way.
    scans: Vec<(Arc<Node>, Vec<u8>)>,
    cursor: u64,
}

pub async fn scan(
    topology: &Topology,
    pattern: Pattern,
    cursor: Option<Cursor>,
) -> Result<Page, Fault> {
    let mut at = match cursor.and_then(|cursor| cursor.0.downcast_ref().cloned()) {
        Some(at) => at,
        None => first_position(topology, &pattern).await?,
    };
    let (keys, (node, glob)) =
        (&topology.context.keys, at.scans.last().ok_or_else(fault::garbled)?);
    let mut scan = redis::cmd("SCAN");
    scan.arg(at.cursor).arg("MATCH").arg(glob).arg("COUNT").arg(PAGE).arg("TYPE").arg("string");
    let socket = node.console.socket(TIMEOUT).await?;
    let (cursor, found): (u64, Vec<Vec<u8>>) = node.console.query(&socket, scan).await?;

    // Without a prefix, another library's lock looks just like an entry in a cache.
    let order = if keys.prefix().is_empty() { INSPECT_OURS } else { INSPECT_EXPIRING };
    let resources = found.iter().filter_map(|key| keys.resource(key));
    let resources = resources.filter(|resource| pattern.matches(&resource.key));
    let statuses = resources.map(|resource| look(topology, order, resource));
    let statuses = try_join_all(statuses.collect::<Vec<_>>()).await?;

    at.cursor = cursor;
    at.scans.pop_if(|_| cursor == 0);
    Ok(Page {
        locks: statuses.into_iter().flatten().filter(|status| !status.holders.is_empty()).collect(),
        next: (!at.scans.is_empty()).then(|| Cursor(Arc::new(at))),
    })
}

async fn first_position(topology: &Topology, pattern: &Pattern) -> Result<Position, Fault> {
    let start = pattern.literal_start();
    // With no start, the glob for locks takes in the permits too.
    let globs = &topology.context.keys.globs(&start)[..if start.is_empty() { 1 } else { 2 }];
    let mut scans = Vec::new();
    for node in topology.primaries().await? {
        if node.console.socket(TIMEOUT).await?.info == InfoSupport::HangsUp {
            let cause = format_args!(
                "{} is a proxy that cannot list keys; list those of each server behind it",
                node.primary.locator
            );
            return Err(fault::rejected(node.primary.setting(), cause));
        }
        scans.extend(globs.iter().map(|glob| (node.clone(), glob.clone())));
    }
    Ok(Position { scans, cursor: 0 })
}

pub fn look(
    topology: &Topology,
    order: &str,
    of: Resource,
) -> impl Future<Output = Result<Option<LockStatus>, Fault>> + use<> {
    let (reply, outcome) = Reply::channel();
    let mut subject = [Vec::new(), order.into(), Vec::new()];
    topology.context.keys.write_key(&of, &mut subject[0]);
    topology.submit(Job::new(&ADMIN, subject, reply, move |result, _| status(&of, result)));
    outcome
}

fn status(resource: &Resource, result: &Value) -> Option<Option<LockStatus>> {
    let (rule, holders, waiters): (String, Vec<Value>, Vec<Value>) =
        redis::from_redis_value_ref(result).ok()?;
    let holders: Vec<_> =
        holders.iter().map(|it| holding(it, rule == "d")).collect::<Option<_>>()?;
    let waiters: Vec<_> = waiters.iter().filter_map(waiter).collect();
    let in_use = !holders.is_empty() || !waiters.is_empty();
    Some(in_use.then(|| LockStatus::new(resource, rule == "s", holders, waiters)))
}

fn holding(value: &Value, done: bool) -> Option<Holding> {
    let (mut id, millis, label): (Vec<u8>, i64, Vec<u8>) =
        redis::from_redis_value_ref(value).ok()?;
    Some(Holding {
        holder: Holder::from_label(&label),
        expires_in: millis.try_into().ok().map(Duration::from_millis),
        finished: id.pop_if(|last| *last == b'-').is_some(),
        done,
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
