//! Checking how a deployment is set up.

use redis::{Value, from_redis_value_ref};

use crate::backend::redis::address::Shape;
use crate::backend::redis::connection::Node;
use crate::backend::redis::dial::{Info, InfoSupport, TIMEOUT};
use crate::backend::redis::fault::{is_denial, is_unsupported};
use crate::backend::redis::lacks::Lack;
use crate::backend::redis::script::Job;
use crate::backend::redis::script::source::PROBE;
use crate::backend::redis::topology::Topology;
use crate::backend::{Diagnosis, Fault, Reply};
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
    let mut found = Diagnosis::default();
    found.fact("topology", shape);
    check_scripts(topology, &mut found).await?;
    for primary in &primaries {
        check_server(primary, &mut found).await?;
    }
    for lack in Lack::ALL.into_iter().filter(|&lack| topology.context.lacks.has(lack)) {
        let (summary, fix) = lack.problem();
        found.minor(summary, fix);
    }
    Ok(found)
}

async fn check_scripts(topology: &Topology, found: &mut Diagnosis) -> Result<(), Fault> {
    let subject = [topology.context.keys.unique("probe"), Vec::new(), Vec::new()];
    let (reply, probe) = Reply::<Vec<String>>::channel();
    topology
        .submit(Job::new(&PROBE, subject, reply, |result, _| from_redis_value_ref(result).ok()));
    match probe.await {
        Err(fault) if is_denial(&fault.cause) => found.serious(
            format!("scripts cannot run, so no lock can be taken ({})", fault.cause),
            "grant the user +eval +evalsha and the keys under the prefix",
        ),
        denied => {
            let (wake_ups, needed): (Vec<_>, Vec<_>) =
                denied?.into_iter().partition(|it| it.starts_with("pub"));
            if !needed.is_empty() {
                let fix = format!(
                    "grant it +{}, or use a service that allows them in scripts",
                    needed.join(" +")
                );
                found.serious("the user may not run commands that locks and limits need", fix);
            }
            if !wake_ups.is_empty() {
                topology.context.lacks.note(Lack::WakeUps, &topology.context.address.dialer);
            }
        }
    }
    Ok(())
}

async fn check_server(node: &Node, found: &mut Diagnosis) -> Result<(), Fault> {
    let Node { primary, console, .. } = node;
    let socket = console.socket(TIMEOUT).await?;
    let wanted = primary.policy(&socket, Clock::Real.now())?.replication.wanted();
    if let Err(fault) = primary.await_quorum(TIMEOUT).await {
        found.serious(fault.cause, "let the client reach every Sentinel or primary");
    }
    if socket.info == InfoSupport::Answers {
        describe(node, &Info(console.query(&socket, redis::cmd("INFO")).await?), wanted, found);
    } else {
        found.minor(
            "the server does not answer INFO, so each process waits 2.5 s for its first lock, and each lock takes a script call of its own",
            "grant the user +info; behind a proxy, check the servers themselves",
        );
    }
    if socket.info == InfoSupport::HangsUp {
        return Ok(());
    }

    let denial = async |command: &mut redis::Cmd| {
        let fault = console.query::<Value>(&socket, command.take()).await.err();
        fault.map(|fault| fault.cause).filter(|cause| is_denial(cause))
    };
    match denial(redis::cmd("WAIT").arg(0).arg(1)).await.filter(|_| wanted > 0) {
        Some(cause) if !is_unsupported(&cause) => found.serious(
            "the user may not run WAIT, so no replica can confirm a lock",
            "grant it +wait",
        ),
        Some(_) => primary.context.lacks.note(Lack::Wait, &primary.locator),
        None => {}
    }
    if denial(redis::cmd("SCAN").arg(0).arg("COUNT").arg(1)).await.is_some() {
        found.minor("the user may not run SCAN, so locks cannot be listed", "grant it +scan");
    }
    if let Ok(mut subscriber) = primary.locator.dialer().await?.subscriber().await
        && subscriber.subscribe(primary.context.keys.unique("inbox")).await.is_err()
    {
        primary.context.lacks.note(Lack::WakeUps, &primary.locator);
    }
    Ok(())
}

fn describe(node: &Node, info: &Info, wanted: u32, found: &mut Diagnosis) {
    let (online, server) = (info.replicas(), &node.primary.locator);
    let release = info.field("redis_version").unwrap_or_default();
    let valkey = info.field("valkey_version").map(|version| format!("Valkey {version}"));
    found.fact("version", valkey.unwrap_or_else(|| format!("Redis {release}")));
    found.fact("replicas", format!("{online} online, {wanted} must confirm a lock"));
    info.field("maxmemory_policy").into_iter().for_each(|it| found.fact("eviction policy", it));

    if online < wanted {
        found.serious(
            format!("{server} has {online} replicas online, but {wanted} must confirm each lock"),
            "bring its replicas back, or lower CLUSTER_LOCK_REPLICAS",
        );
    } else if online > 0 && node.primary.context.address.replicas == Some(0) {
        let summary = "no replica confirms a lock, so a failover can lose it";
        found.minor(summary, "set CLUSTER_LOCK_REPLICAS to auto");
    }
    info.eviction_problem().into_iter().for_each(|(summary, fix)| found.serious(summary, fix));
}
