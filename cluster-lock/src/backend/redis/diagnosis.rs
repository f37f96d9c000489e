//! Checking how a server is set up.

use redis::InfoDict;

use super::Redis;
use super::job::{Job, Script};
use super::oversight::answer;
use crate::backend::{Diagnosis, Fault, FaultKind, Kind, Name, Problem, Resource};
use crate::key::Key;

static PROBE: Script = Script::new(include_str!("probe.lua"));

pub(super) async fn examine(redis: &Redis) -> Result<Diagnosis, Fault> {
    let mut found = Diagnosis::default();
    let denied = match denied_commands(redis).await {
        Err(fault) if is_denial(&fault) => {
            found.problems.push(serious(
                format!(
                    "scripts cannot run, so no lock can be taken ({})",
                    fault.cause
                ),
                "grant the user +eval +evalsha and the keys under the prefix",
            ));
            Vec::new()
        }
        denied => denied?,
    };
    let (wake_ups, needed): (Vec<_>, Vec<_>) = denied
        .iter()
        .partition(|command| command.starts_with("pub"));
    if !needed.is_empty() {
        let grants: Vec<_> = needed.iter().map(|command| format!("+{command}")).collect();
        found.problems.push(serious(
            "the user may not run commands that locks need",
            format!("grant it {}", grants.join(" ")),
        ));
    }
    if !wake_ups.is_empty() {
        found.problems.push(minor(
            "the user may not use channels, so waiters poll",
            "grant it +publish +subscribe +pubsub|numsub and the channels under the prefix",
        ));
    }

    found.facts.push(("topology", "one server".to_owned()));
    match redis.command::<InfoDict>(redis::cmd("INFO")).await {
        Ok(info) => describe(&info, &mut found),
        Err(_) => found.problems.push(minor(
            "the server does not answer INFO, so its replicas and eviction policy are unknown",
            "grant the user +info; behind a proxy, check the servers themselves",
        )),
    }
    Ok(found)
}

/// Locks have a time to live, so every policy but `noeviction` may pick them.
pub(super) fn eviction(info: &InfoDict) -> Option<Problem> {
    let policy: String = info.get("maxmemory_policy")?;
    (policy != "noeviction" && info.get::<u64>("maxmemory") != Some(0)).then(|| {
        serious(
            format!(
                "the eviction policy {} can drop a held lock when memory is full",
                policy.escape_debug()
            ),
            "set maxmemory-policy to noeviction, or keep locks on a server of their own",
        )
    })
}

fn describe(info: &InfoDict, found: &mut Diagnosis) {
    let field = |name| info.get::<String>(name);
    let version = [("Valkey", "valkey_version"), ("Redis", "redis_version")]
        .into_iter()
        .find_map(|(product, name)| Some(format!("{product} {}", field(name)?)));
    let facts = [
        ("version", version),
        ("replicas", field("connected_slaves")),
        ("eviction policy", field("maxmemory_policy")),
    ];
    found.facts.extend(
        facts
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    found.problems.extend(eviction(info));
}

async fn denied_commands(redis: &Redis) -> Result<Vec<String>, Fault> {
    let resource = Resource {
        kind: Kind::Lock,
        scope: Name::default(),
        key: Key::whole(),
    };
    answer(|reply| {
        let read = |result: &redis::Value, _: &super::job::Batch<'_>| {
            redis::from_redis_value_ref(result).ok()
        };
        redis.submit(Job::new(
            &PROBE,
            &redis.server.layout,
            &resource,
            |_| {},
            |_| {},
            reply,
            read,
        ));
    })
    .await
}

fn is_denial(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Rejected { .. }) && fault.cause.contains("NOPERM")
}

fn serious(summary: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem {
        serious: true,
        ..minor(summary, fix)
    }
}

fn minor(summary: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem {
        summary: summary.into(),
        fix: fix.into(),
        serious: false,
    }
}
