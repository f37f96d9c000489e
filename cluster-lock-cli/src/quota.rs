//! `cluster-lock quota`

use clap::ValueEnum;
use cluster_lock::{Client, Quota, RateLimit};
use serde::Serialize;

use crate::args::{Algorithm, Format, QuotaAction, QuotaId};
use crate::failure::{Failure, Status};
use crate::print::{self, json};

#[derive(Serialize)]
struct Report<'a> {
    name: &'a str,
    key: Option<&'a str>,
    found: bool,
    limit: Option<u32>,
    remaining: Option<u32>,
    reset_after_ms: Option<u128>,
}

pub async fn quota(client: &Client, action: QuotaAction) -> Result<(), Failure> {
    match action {
        QuotaAction::Show { id, limit, burst, format } => {
            let mut limit = rate_limit(client, &id, id.algorithm, limit);
            if let Some(burst) = burst {
                limit = limit.burst(burst);
            }
            ensure_found(client, &id, format).await?;
            let quota = limit.peek().await?;
            let (left, all, time) = (quota.remaining, quota.limit, print::span(quota.reset_after));
            print::out(&match format.json {
                true => report(&id, true, Some(quota)),
                false => {
                    format!("{} has {left} of {all} left, and is full in {time}\n", title(&id))
                }
            })?;
        }
        QuotaAction::Reset { id, format } => {
            ensure_found(client, &id, format).await?;
            rate_limit(client, &id, id.algorithm, 1).reset().await?;
            print::out(&match format.json {
                true => report(&id, true, None),
                false => format!("{} was reset\n", title(&id)),
            })?;
        }
    }
    Ok(())
}

/// A wrong name, `per` or algorithm leads to a quota that nobody uses, which would look full.
async fn ensure_found(client: &Client, id: &QuotaId, format: Format) -> Result<(), Failure> {
    let is_in_use = async |algorithm| {
        // Under the lowest limit a bucket refills the slowest, so none is overlooked.
        let quota = rate_limit(client, id, algorithm, 1).peek().await;
        quota.map(|quota| quota.remaining == 0)
    };
    if is_in_use(id.algorithm).await? {
        return Ok(());
    }
    let mut hint = "either it is full, or the key, --name or --per is not the limit's".to_owned();
    for &other in Algorithm::value_variants() {
        if other != id.algorithm && is_in_use(other).await? {
            hint = format!("there is one with --algorithm {}", word(other));
        }
    }
    if format.json {
        print::out(&report(id, false, None))?;
    }
    let (title, algorithm, per) = (title(id), word(id.algorithm), &id.per);
    let message = format!("found no {algorithm} quota per {per} for {title}; {hint}");
    Err(Failure::new(Status::Problems, message))
}

fn rate_limit(client: &Client, id: &QuotaId, algorithm: Algorithm, limit: u32) -> RateLimit {
    let (name, per) = (id.name.clone().unwrap_or_default(), id.per.as_str());
    let limit = match &id.key {
        Some(key) => client.rate_limit(key, limit, per).name(name),
        None => client.keyless_rate_limit(name, limit, per),
    };
    limit.algorithm(match algorithm {
        Algorithm::Sliding => cluster_lock::Algorithm::Sliding,
        Algorithm::Fixed => cluster_lock::Algorithm::Fixed,
        Algorithm::Bucket => cluster_lock::Algorithm::Bucket,
    })
}

fn word(algorithm: Algorithm) -> String {
    algorithm.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn title(id: &QuotaId) -> String {
    let parts = [&id.key, &id.name].into_iter().flatten();
    parts.map(|part| format!("{part:?}")).collect::<Vec<_>>().join(" of ")
}

fn report(id: &QuotaId, found: bool, quota: Option<Quota>) -> String {
    let report = Report {
        name: id.name.as_deref().unwrap_or_default(),
        key: id.key.as_deref(),
        found,
        limit: quota.map(|quota| quota.limit),
        remaining: quota.map(|quota| quota.remaining),
        reset_after_ms: quota.map(|quota| quota.reset_after.as_millis()),
    };
    json::line(&report) + "\n"
}
