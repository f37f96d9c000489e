//! Redis Cluster: each job goes to the primary of its key's slot.
//!
//! The map of slots is fetched at first use and after a redirection. While a primary fails, or its
//! replicas cannot vouch for it, all primaries are also polled, at most five times a second.

mod map;
mod redirect;
mod slot;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join};
use futures_util::stream::FuturesUnordered;
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};
use redis::Value;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use self::redirect::Redirect;
use super::peers::Peers;
use crate::backend::hosts::{Host, Hosts};
use crate::backend::redis::connection::Node;
use crate::backend::redis::dial::Dialer;
use crate::backend::redis::locator::Locator;
use crate::backend::redis::primary::Context;
use crate::backend::redis::replication::{Quorum, Stake};
use crate::backend::redis::script::{Job, lock};
use crate::backend::{Fault, FaultKind};
use crate::runtime::{Clock, Moment, keeper};

/// The shortest time between maps, however many slots are moving.
const MAP_GAP: Duration = Duration::from_millis(20);
const POLL_GAP: Duration = Duration::from_millis(200);
/// For this long after no node gave a map, the cluster is known to be down.
const KNOWN_DOWN: Duration = Duration::from_secs(3);
/// A node without slots is kept this long after it was last named. It may be getting its first.
const LINGER: Duration = Duration::from_secs(10);

pub(super) struct Cluster {
    context: Arc<Context>,
    seeds: Hosts,
    peers: Peers,
    /// Ranges of slots, in order. Empty until the first map.
    owners: RwLock<Vec<Owner>>,
    directory: Mutex<Directory>,
    map_wanted: Arc<Notify>,
    poll_wanted: Arc<Notify>,
    /// Started at first use, and aborted with the client.
    tasks: OnceCell<JoinSet<((), ())>>,
}

type Owner = (RangeInclusive<usize>, Member);

#[derive(Clone)]
struct Member {
    shard: Arc<Shard>,
    node: Arc<Node>,
}

/// The locator of one primary.
struct Shard {
    cluster: Weak<Cluster>,
    host: Host,
    dialer: Dialer,
    /// Its term counts the times that it has become the owner of any slots.
    quorum: watch::Sender<Quorum>,
}

#[derive(Default)]
struct Directory {
    /// With when each was last named.
    members: HashMap<Host, (Member, Moment)>,
    primaries: Vec<Host>,
    replicas: Vec<Host>,
    /// The node that a redirection named, which knows best.
    hint: Option<Host>,
    waiting: Vec<Job>,
    maps: usize,
    /// Why the last attempt found no map, and when.
    failure: Option<(Fault, Moment)>,
}

impl Cluster {
    pub fn new(context: &Arc<Context>, seeds: &Hosts) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            seeds: seeds.clone(),
            peers: Peers::new(context.address.setting, context.address.dialer.clone()),
            owners: RwLock::default(),
            directory: Mutex::default(),
            map_wanted: Arc::default(),
            poll_wanted: Arc::default(),
            tasks: OnceCell::new(),
        })
    }

    pub fn submit(self: &Arc<Self>, job: Job) {
        if let Some(job) = self.dispatch(job) {
            self.await_map(job, None);
        }
    }

    pub async fn primaries(self: &Arc<Self>) -> Result<Vec<Arc<Node>>, Fault> {
        self.refresh().await?;
        let primaries = self.directory.lock().primaries.clone();
        Ok(primaries.iter().map(|host| self.member(host).node).collect())
    }

    /// Gives the job back if its slot has no known owner.
    fn dispatch(&self, mut job: Job) -> Option<Job> {
        let (slot, owners) = (slot::of(&job.key(&self.context.keys)), self.owners.read());
        let owner = owners.get(owners.partition_point(|(slots, _)| *slots.end() < slot));
        let Some((_, owner)) = owner.filter(|(slots, _)| slots.contains(&slot)) else {
            return Some(job);
        };
        let node = owner.node.clone();
        drop(owners);
        job.route.tag = Some(slot::tag(slot));
        node.submit(job);
        None
    }

    fn await_map(self: &Arc<Self>, job: Job, hint: Option<Host>) {
        self.start();
        let mut directory = self.directory.lock();
        directory.hint = hint.or(directory.hint.take());
        self.map_wanted.notify_one();
        match directory.failure.clone() {
            Some((fault, at)) if Clock::Real.now() < at + KNOWN_DOWN => {
                drop(directory);
                job.fail(fault);
            }
            _ => directory.waiting.push(job),
        }
    }

    fn start(self: &Arc<Self>) {
        self.tasks.get_or_init(|| {
            let (mut tasks, this) = (JoinSet::new(), Arc::downgrade(self));
            // Polls overlap, so that a silent primary delays none.
            let poll = async |this: Arc<Self>| drop(keeper().spawn(this.poll()));
            let maps = serve(this.clone(), self.map_wanted.clone(), MAP_GAP, Self::route_waiting);
            tasks.spawn_on(
                join(maps, serve(this, self.poll_wanted.clone(), POLL_GAP, poll)),
                keeper(),
            );
            tasks
        });
    }

    fn member(self: &Arc<Self>, host: &Host) -> Member {
        let new = || {
            let (cluster, dialer) = (Arc::downgrade(self), self.context.address.dialer.to(host));
            let (host, quorum) = (host.clone(), watch::Sender::default());
            let shard = Arc::new(Shard { cluster, host, dialer, quorum });
            (Member { node: Node::new(&self.context, shard.clone()), shard }, Moment::LONG_AGO)
        };
        let mut directory = self.directory.lock();
        let (member, last_named) = directory.members.entry(host.clone()).or_insert_with(new);
        *last_named = Clock::Real.now();
        member.clone()
    }

    /// Fetches a map for the jobs that wait for one.
    async fn route_waiting(self: Arc<Self>) {
        let outcome = self.refresh().await;
        let jobs = std::mem::take(&mut self.directory.lock().waiting);
        let unowned = || Fault::new(FaultKind::Down, "no node of the cluster owns the key's slot");
        for job in jobs {
            match &outcome {
                Ok(()) => self.dispatch(job).into_iter().for_each(|job| job.fail(unowned())),
                Err(fault) => job.fail(fault.clone()),
            }
        }
    }

    async fn refresh(self: &Arc<Self>) -> Result<(), Fault> {
        self.start();
        let outcome = self.peers.first_map(&self.hosts_to_ask()).await;
        let outcome = outcome.map(|ranges| self.install(ranges));
        self.directory.lock().failure =
            outcome.clone().err().map(|fault| (fault, Clock::Real.now()));
        outcome
    }

    /// Best first. The primaries take turns, since any one may be out of date.
    fn hosts_to_ask(&self) -> Vec<Host> {
        let mut directory = self.directory.lock();
        let (hint, Directory { primaries, replicas, maps, .. }) =
            (directory.hint.take(), &*directory);
        let (later, first) = primaries.split_at(maps % primaries.len().max(1));
        let hosts = hint.iter().chain(first).chain(later).chain(replicas).chain(&self.seeds.0);
        let mut seen = HashSet::new();
        hosts.filter(|&host| seen.insert(host)).cloned().collect()
    }

    fn install(self: &Arc<Self>, mut ranges: Vec<map::Range>) {
        let now = Clock::Real.now();
        ranges.sort_by_key(|range| *range.slots.start());
        let owners = ranges.iter().map(|range| (range.slots.clone(), self.member(&range.primary)));
        let owners = owners.collect();

        let (mut directory, mut seen) = (self.directory.lock(), HashSet::new());
        let primaries = ranges.iter().map(|range| &range.primary).filter(|&host| seen.insert(host));
        let primaries: Vec<_> = primaries.cloned().collect();
        for host in primaries.iter().filter(|host| !directory.primaries.contains(host)) {
            let quorum = &directory.members[host].0.shard.quorum;
            quorum.send_modify(|quorum| {
                *quorum = Quorum { term: quorum.term + 1, ..Quorum::default() }
            });
        }
        directory.primaries = primaries;
        directory.replicas = ranges.iter().flat_map(|range| range.replicas.clone()).collect();
        directory.maps += 1;
        directory.members.retain(|_, (_, last_named)| now < *last_named + LINGER);
        self.peers.retain(|host| directory.members.contains_key(host));
        drop(directory);
        let _dropped_after_the_lock = std::mem::replace(&mut *self.owners.write(), owners);
    }

    /// Asks every primary for its map, and notes each member that a majority names.
    async fn poll(self: Arc<Self>) {
        self.map_wanted.notify_one();
        let (polled_at, voters) = (Clock::Real.now(), self.directory.lock().primaries.clone());
        let no_votes = |(member, _): &(Member, _)| (member.shard.clone(), 0, 0);
        let mut tally: Vec<_> = self.directory.lock().members.values().map(no_votes).collect();
        let ask = |host| self.peers.map(host);
        let mut answers: FuturesUnordered<_> = voters.iter().map(ask).collect();
        while let Some(answer) = answers.next().await {
            let Ok(ranges) = answer else { continue };
            let named: HashMap<_, _> =
                ranges.iter().map(|it| (&it.primary, it.replicas.len() as u32)).collect();
            for (shard, votes, replicas) in &mut tally {
                // No map lists a node that is getting its first slot, and nobody can replace it.
                let unlisted = (shard.quorum.borrow().term == 0).then_some(&0);
                let Some(&listed) = named.get(&shard.host).or(unlisted) else { continue };
                (*votes, *replicas) = (*votes + 1, listed.max(*replicas));
                if *votes > voters.len() / 2 && polled_at >= shard.quorum.borrow().polled_at {
                    shard
                        .quorum
                        .send_modify(|it| (it.polled_at, it.replicas) = (polled_at, *replicas));
                }
            }
        }
    }
}

/// Does `work` whenever it is `wanted`, with a `gap` after each time.
async fn serve<F: Future<Output = ()>>(
    cluster: Weak<Cluster>,
    wanted: Arc<Notify>,
    gap: Duration,
    work: impl Fn(Arc<Cluster>) -> F,
) {
    loop {
        wanted.notified().await;
        let Some(cluster) = cluster.upgrade() else { return };
        work(cluster).await;
        Clock::Real.sleep(gap).await;
    }
}

impl Locator for Shard {
    fn dialer(&self) -> BoxFuture<'_, Result<Dialer, Fault>> {
        self.dialer.dialer()
    }

    fn quorum(&self) -> Option<&watch::Sender<Quorum>> {
        Some(&self.quorum)
    }

    fn recheck(&self) {
        self.cluster.upgrade().inspect(|cluster| cluster.poll_wanted.notify_one());
    }

    /// A list of keys meets the shards one by one, and must not wait out their pauses in turn.
    fn note_pause(&self) {
        let Some(cluster) = self.cluster.upgrade() else { return };
        let last_slot = |(slots, it): &Owner| (it.shard.host.clone(), *slots.end());
        let slots: HashMap<_, _> = cluster.owners.read().iter().map(last_slot).collect();
        for tag in slots.into_values().map(slot::tag) {
            cluster
                .submit(lock::probe(&cluster.context.keys.root_with(Some(tag)), Stake::Admission));
        }
    }

    /// Few slots are candidates, so that a new client's search is short. The highest come first,
    /// because `redis-cli` moves a primary's lowest.
    fn marker_tags(&self) -> Result<[Vec<u8>; 2], Fault> {
        let owners = self.cluster.upgrade().map(|it| it.owners.read().clone()).unwrap_or_default();
        let owned = owners.into_iter().filter(|(_, owner)| owner.shard.host == self.host);
        let mut slots: [Vec<_>; 2] =
            owned.flat_map(|it| it.0).rev().partition(|it| it % 128 == 0).into();
        slots.sort_by_key(Vec::is_empty);
        if slots[0].is_empty() {
            return Err(Fault::new(FaultKind::NotYet, "the key's slot is moving to a new primary"));
        }
        Ok(slots.map(|slots| slots.into_iter().flat_map(slot::tag).collect()))
    }

    fn reroute(&self, jobs: Vec<Job>, reply: &Value) -> Vec<Job> {
        let redirect = Redirect::of(reply, jobs.len(), &self.host);
        let (Some(cluster), Some(redirect)) = (self.cluster.upgrade(), redirect) else {
            return jobs;
        };
        for job in jobs.into_iter().filter_map(|job| redirect.prepare(job)) {
            match &redirect {
                Redirect::Moved(owner) => cluster.await_map(job, Some(owner.clone())),
                Redirect::Ask(target) => cluster.member(target).node.submit(job),
                Redirect::Split | Redirect::Next(_) => cluster.submit(job),
            }
        }
        Vec::new()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dialer.fmt(f)
    }
}
