//! Following the primary that a majority of the Sentinels name.
//!
//! A deposed primary may go on answering for many seconds, so waiting for an error is not enough.
//! Every Sentinel is polled several times a second.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use redis::RedisResult;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::peers::Peers;
use crate::backend::Fault;
use crate::backend::hosts::Host;
use crate::backend::redis::address::Address;
use crate::backend::redis::address::several::Sentinels;
use crate::backend::redis::dial::{self, Dialer};
use crate::backend::redis::fault;
use crate::backend::redis::locator::Locator;
use crate::backend::redis::replication::Quorum;
use crate::runtime::{Clock, Moment, keeper};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// What a Sentinel says besides the address is long, and seldom changes.
const DETAILS_LAST: Duration = Duration::from_secs(3);

pub(super) struct Monitor {
    shared: Arc<Shared>,
    /// Started at first use, and aborted with the client.
    task: OnceCell<JoinSet<()>>,
}

struct Shared {
    address: Address,
    url: Sentinels,
    peers: Peers,
    reports: Mutex<HashMap<Host, Report>>,
    /// Until a majority agrees, the first that any of them names. `None` before any has answered.
    primary: watch::Sender<Option<Result<Host, Fault>>>,
    quorum: watch::Sender<Quorum>,
}

/// What one Sentinel says.
#[derive(Clone)]
struct Report {
    asked_at: Moment,
    primary: Host,
    replicas: u32,
    /// How many Sentinels there are, and where the others are if the URL lacks some.
    sentinels: usize,
    others: Vec<Host>,
}

type Fields = HashMap<String, String>;

impl Monitor {
    pub fn new(address: &Address, url: &Sentinels) -> Self {
        // Sentinels share the certificates of the data servers, but not their credentials.
        let template = address.dialer.with_login(url.login.clone());
        let shared = Shared {
            peers: Peers::new(address.setting, template),
            address: address.clone(),
            url: url.clone(),
            reports: Mutex::default(),
            primary: watch::Sender::default(),
            quorum: watch::Sender::default(),
        };
        Self { shared: shared.into(), task: OnceCell::new() }
    }

    fn start(&self) -> JoinSet<()> {
        let (shared, mut task) = (self.shared.clone(), JoinSet::new());
        let keep_polling = async move {
            // Polls overlap, so that a silent Sentinel delays none.
            let mut polls = JoinSet::new();
            loop {
                polls.spawn(shared.clone().poll());
                Clock::Real.sleep(POLL_EVERY).await;
                while polls.try_join_next().is_some() {}
            }
        };
        task.spawn_on(keep_polling, keeper());
        task
    }
}

impl Locator for Monitor {
    fn dialer(&self) -> BoxFuture<'_, Result<Dialer, Fault>> {
        self.task.get_or_init(|| self.start());
        async {
            let mut named = self.shared.primary.subscribe();
            let named = named.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            Ok(self.shared.address.dialer.to(&named.ok_or_else(Fault::silence)??))
        }
        .boxed()
    }

    fn quorum(&self) -> Option<&watch::Sender<Quorum>> {
        Some(&self.shared.quorum)
    }
}

impl fmt::Display for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.shared.primary.borrow() {
            Some(Ok(primary)) => write!(f, "Redis at {primary}"),
            _ => self.shared.address.fmt(f),
        }
    }
}

impl Shared {
    async fn poll(self: Arc<Self>) {
        let listed: HashSet<_> = self.url.hosts.0.iter().cloned().collect();
        let announced: HashSet<_> =
            self.reports.lock().values().flat_map(|it| it.others.clone()).collect();
        let polled_at = Clock::Real.now();
        self.peers.retain(|host| listed.contains(host) || announced.contains(host));
        let ask = |host| self.ask(host, listed.len()).map(move |report| (host, report));
        let mut answers: FuturesUnordered<_> = listed.union(&announced).map(ask).collect();

        let (mut reports, mut faults) = (Vec::<(&Host, Report)>::new(), Vec::new());
        while let Some((host, answer)) = answers.next().await {
            let Ok(report) = answer.map_err(|fault| faults.push(fault)) else { continue };
            self.reports.lock().insert(host.clone(), report.clone());
            let primary = report.primary.clone();
            reports.push((host, report));
            let agreeing = || reports.iter().filter(|(_, report)| report.primary == primary);
            // One Sentinel may be in both sets under two names, so each is counted apart.
            let votes = |voters: &HashSet<_>| agreeing().filter(|it| voters.contains(it.0)).count();
            let all = agreeing().map(|it| it.1.sentinels).fold(listed.len(), usize::max);
            let replicas = agreeing().map(|it| it.1.replicas).fold(0, u32::max);
            let elected = votes(&listed).max(votes(&announced)) > all / 2;

            // The term changes with the address, so that a poll never vouches for another server.
            self.quorum.send_if_modified(|quorum| {
                let is_latest = elected && polled_at >= quorum.polled_at;
                self.primary.send_if_modified(|named| {
                    let known = named.as_ref().and_then(|named| named.as_ref().ok());
                    let changes = known.is_none_or(|known| is_latest && *known != primary);
                    if changes {
                        quorum.term += u64::from(known.is_some());
                        *named = Some(Ok(primary.clone()));
                    }
                    changes
                });
                if is_latest {
                    (quorum.polled_at, quorum.replicas) = (polled_at, replicas);
                }
                is_latest
            });
        }
        if !matches!(*self.primary.borrow(), Some(Ok(_))) {
            self.primary.send_replace(Some(Err(fault::most_telling(faults))));
        }
    }

    async fn ask(&self, host: &Host, listed: usize) -> Result<Report, Fault> {
        self.query(host, listed).await.map_err(|error| {
            let (title, words) = (format!("the Sentinel at {host}"), error.to_string());
            let problem = if words.contains("No such master") {
                &format!("knows no primary named {:?}", self.url.name)
            } else if words.contains("unknown command") {
                "is not a Sentinel"
            } else if dial::is_bad_login(&error) {
                "rejects the user name or password; Sentinels take theirs from \
                 ?sentinel_username=…&sentinel_password=… or `sentinel_credentials`"
            } else {
                return dial::of_dial(self.peers.setting, title, &error);
            };
            fault::rejected(self.peers.setting, format_args!("{title} {problem}"))
        })
    }

    async fn query(&self, host: &Host, listed: usize) -> RedisResult<Report> {
        let about = |word| redis::cmd("SENTINEL").arg(word).arg(&self.url.name).take();
        let address = self.peers.ask(host, &about("GET-MASTER-ADDR-BY-NAME")).await?;
        let (name, port): (String, u16) = Option::unwrap_or_default(address);
        let (primary, asked_at) = (Host { name, port }, Clock::Real.now());
        let is_current =
            |it: &&Report| it.primary == primary && asked_at < it.asked_at + DETAILS_LAST;
        if let Some(report) = self.reports.lock().get(host).filter(is_current) {
            return Ok(report.clone());
        }
        // This fails if it knows no such primary.
        let state: Fields = self.peers.ask(host, &about("MASTER")).await?;
        let count = |field| state.get(field).and_then(|count| count.parse().ok()).unwrap_or(0_u32);
        let sentinels = 1 + count("num-other-sentinels") as usize;
        let others: Vec<Fields> = if sentinels > listed {
            self.peers.ask(host, &about("SENTINELS")).await?
        } else {
            Vec::new()
        };
        let place = |it: &Fields| {
            Some(Host { name: it.get("ip")?.clone(), port: it.get("port")?.parse().ok()? })
        };
        let others = others.iter().filter_map(place).collect();
        Ok(Report { asked_at, primary, replicas: count("num-slaves"), sentinels, others })
    }
}
