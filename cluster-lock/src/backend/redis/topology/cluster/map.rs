//! Asking a cluster which primary owns each slot.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::Value;

use super::slot::SLOTS;
use crate::backend::hosts::Host;
use crate::backend::redis::topology::peers::Peers;
use crate::backend::redis::{dial, fault};
use crate::backend::{Fault, FaultKind};
use crate::runtime::Clock;

/// A node that takes longer to answer no longer keeps the next from being asked.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) struct Range {
    pub slots: RangeInclusive<usize>,
    pub primary: Host,
    pub replicas: Vec<Host>,
}

impl Peers {
    /// The map according to the first of `hosts` that has one.
    pub(super) async fn first_map(&self, hosts: &[Host]) -> Result<Vec<Range>, Fault> {
        let (mut hosts, mut asked, mut faults) =
            (hosts.iter(), FuturesUnordered::new(), Vec::new());
        loop {
            asked.extend(hosts.next().map(|host| self.map(host)));
            match Clock::Real.within(HEAD_START, asked.next()).await {
                Some(Some(Ok(ranges))) => return Ok(ranges),
                Some(Some(Err(fault))) => faults.push(fault),
                Some(None) => return Err(fault::most_telling(faults)),
                None => {}
            }
        }
    }

    pub(super) async fn map(&self, host: &Host) -> Result<Vec<Range>, Fault> {
        let server = format!("Redis at {host}");
        let answer = self.ask(host, redis::cmd("CLUSTER").arg("SLOTS")).await;
        let ranges: Vec<Vec<Value>> = answer.map_err(|error| match error.detail() {
            Some(detail) if detail.contains("cluster support disabled") => fault::rejected(
                self.setting,
                format!("{server} is not part of a cluster; write {}://", self.template.scheme()),
            ),
            // It was the URL's database that was refused, during the dial.
            Some(detail) if detail.contains("SELECT") => dial::of_dial(self.setting, &server, &error),
            _ if fault::is_unsupported(&error.to_string()) => fault::rejected(
                self.setting,
                format!("{server} has no CLUSTER SLOTS; if it is a proxy, such as Envoy, name the servers behind it"),
            ),
            _ => dial::of_dial(self.setting, &server, &error),
        })?;
        let ranges: Vec<_> = ranges.iter().filter_map(|fields| range(fields, host)).collect();
        if ranges.is_empty() {
            return Err(Fault::new(FaultKind::Down, format_args!("{server} knows of no slots")));
        }
        Ok(ranges)
    }
}

fn range(fields: &[Value], asked: &Host) -> Option<Range> {
    let [first, last, primary, replicas @ ..] = fields else {
        return None;
    };
    let slot = |value| redis::from_redis_value_ref(value).ok().filter(|slot| *slot < SLOTS);
    let host = |node: &Value| {
        let [name, port, ..] = node.as_sequence()? else {
            return None;
        };
        let name: Option<String> = redis::from_redis_value_ref(name).ok()?;
        Some(named(&name.unwrap_or_default(), redis::from_redis_value_ref(port).ok()?, asked))
    };
    Some(Range {
        slots: slot(first)?..=slot(last)?,
        primary: host(primary)?,
        replicas: replicas.iter().filter_map(host).collect(),
    })
}

/// A node that leaves a name out means the one that it was reached by.
pub(super) fn named(name: &str, port: u16, speaker: &Host) -> Host {
    let name = if name.is_empty() { &speaker.name } else { name };
    Host { name: name.to_owned(), port }
}
