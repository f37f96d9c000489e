//! Checking how a deployment is set up.

use redis::Value;

use crate::backend::redis::address::Shape;
use crate::backend::redis::connection::Node;
use crate::backend::redis::dial::{Info, InfoSupport, TIMEOUT};
use crate::backend::redis::fault::is_denial;
use crate::backend::redis::script::Job;
use crate::backend::redis::script::source::PROBE;
use crate::backend::redis::topology::Topology;
use crate::backend::{Diagnosis, Fault, Kind, Name, Problem, Reply, Resource};
use crate::key::Key;
use crate::runtime::Clock;

pub async fn diagnose(topology: &Topology) -> Result<Diagnosis, Fault> {
    let primaries = topology.primaries().await?;
    let shape = match topology.context.address.shape {
        Shape::Single => "one server".to_owned(),
        #[cfg(feature = "sentinel")]
        Shape::Sentinel(ref url) => format!("Sentinel, {} in the URL", url.hosts.0.len()),
        #[cfg(feature = "cluster")]
        Shape::Cluster(_) => format!("Cluster, {} primaries", primaries.len()),
    };
    let mut found = Diagnosis { facts: vec![("topology", shape)], problems: Vec::new() };
    check_scripts(topology, &mut found).await?;
    for primary in &primaries {
        check_server(primary, &mut found).await?;
    }
    Ok(found)
}

async fn check_scripts(topology: &Topology, found: &mut Diagnosis) -> Result<(), Fault> {
    let resource = Resource {
        kind: Kind::Lock,
        scope: Name::default(),
        key: Key::new("probe").expect("a legal key"),
    };
    let (reply, probe) = Reply::<Vec<String>>::channel();
    topology.submit(Job::new(&PROBE, (resource, ""), reply, |_, result, _| {
        redis::from_redis_value_ref(result).ok()
    }));
    let denied = match probe.await {
        Err(fault) if is_denial(&fault.cause) => {
            found.report(serious(
                format!("scripts cannot run, so no lock can be taken ({})", fault.cause),
                "grant the user +eval +evalsha and the keys under the prefix",
            ));
            return Ok(());
        }
        denied => denied?,
    };
    let (wake_ups, needed): (Vec<_>, Vec<_>) =
        denied.iter().partition(|command| command.starts_with("pub"));
    if !needed.is_empty() {
        let grants: Vec<_> = needed.iter().map(|command| format!("+{command}")).collect();
        found.report(serious(
            "the user may not run commands that locks and limits need",
            format!("grant it {}", grants.join(" ")),
        ));
    }
    if !wake_ups.is_empty() {
        found.report(no_channels());
    }
    Ok(())
}

async fn check_server(node: &Node, found: &mut Diagnosis) -> Result<(), Fault> {
    let (primary, socket) = (&node.primary, node.console.socket(TIMEOUT).await?);
    let wanted = primary.policy(&socket, Clock::Real.now()).map_or(0, |it| it.replication.wanted());
    if let Err(fault) = primary.await_quorum(TIMEOUT).await {
        found.report(serious(&*fault.cause, "let the client reach every Sentinel or primary"));
    }
    if socket.info == InfoSupport::Answers {
        describe(node, &Info(node.console.query(redis::cmd("INFO")).await?), wanted, found);
    } else {
        found.report(minor(
            "the server does not answer INFO, so each process waits 2.5 s for its first lock, and each lock takes a script call of its own",
            "grant the user +info; behind a proxy, check the servers themselves",
        ));
    }
    if socket.info == InfoSupport::HangsUp {
        return Ok(());
    }

    let denies = async |command: &mut redis::Cmd| {
        node.console
            .query::<Value>(command.take())
            .await
            .is_err_and(|fault| is_denial(&fault.cause))
    };
    if wanted > 0 && denies(redis::cmd("WAIT").arg(0).arg(1)).await {
        found.report(serious(
            "the user may not run WAIT, so no replica can confirm a lock",
            "grant it +wait",
        ));
    }
    if denies(redis::cmd("SCAN").arg(0).arg("COUNT").arg(1)).await {
        found.report(minor(
            "the user may not run SCAN, so locks cannot be listed",
            "grant it +scan",
        ));
    }
    let subscribe = async {
        let mut subscriber = primary.locator.dialer().await.ok()?.subscriber().await.ok()?;
        subscriber.subscribe(primary.context.keys.unique("inbox")).await.err()
    };
    if subscribe.await.is_some() {
        found.report(no_channels());
    }
    Ok(())
}

fn describe(node: &Node, info: &Info, wanted: u32, found: &mut Diagnosis) {
    let field = |name| info.field(name);
    let version = [("Valkey", "valkey_version"), ("Redis", "redis_version")]
        .into_iter()
        .find_map(|(product, name)| Some(format!("{product} {}", field(name)?)));
    let online = info.replicas();
    let facts = [
        ("version", version),
        ("replicas", Some(format!("{online} online, {wanted} must confirm a lock"))),
        ("eviction policy", field("maxmemory_policy")),
    ];
    // Shards that are alike are described once.
    for fact in facts.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        if !found.facts.contains(&fact) {
            found.facts.push(fact);
        }
    }

    let release = field("redis_version").unwrap_or_default();
    let release: Vec<u32> = release.split('.').map_while(|number| number.parse().ok()).collect();
    if !release.is_empty() && release < vec![6, 2] {
        found.report(serious("the server is older than Redis 6.2", "upgrade it"));
    }
    if online < wanted {
        found.report(serious(
            format!(
                "{} has {online} replicas online, but {wanted} must confirm each lock",
                node.primary.locator
            ),
            "bring its replicas back, or lower CLUSTER_LOCK_REPLICAS",
        ));
    } else if online > 0 && wanted == 0 {
        found.report(minor(
            "no replica confirms a lock, so a failover can lose it",
            "set CLUSTER_LOCK_REPLICAS to auto",
        ));
    }
    info.eviction_problem().into_iter().for_each(|problem| found.report(problem));
}

impl Diagnosis {
    fn report(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

fn no_channels() -> Problem {
    minor(
        "the user may not use channels, so waiters poll",
        "grant it +publish +subscribe +ping +pubsub|numsub and the channels under the prefix",
    )
}

fn serious(summary: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { serious: true, ..minor(summary, fix) }
}

fn minor(summary: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { summary: summary.into(), fix: fix.into(), serious: false }
}
