//! Judges a history against docs/guarantees.md. It uses nothing from the library.

mod exclusion;
mod fencing;
mod late_writes;
mod liveness;
mod outages;
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use liveness::{RECOVERY, stalled};

use crate::history::{Call, History, Outcome, Span};

/// How late a busy machine may run a timer.
const LATENESS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// No more bodies are inside than the key admits.
    Exclusion,
    /// What a body had sent when it was cut short lands before the next holder begins.
    LateWrite,
    /// No body goes on past its `duration`.
    Duration,
    /// A later holder has a greater token.
    Fencing,
    /// Every write that the store accepted has raised its counter.
    NoLostUpdate,
    /// After each round of faults, every key and every process is in use again.
    Progress,
    /// An outage of under half a lease costs no holder its lock.
    ShortOutage,
    /// Admission ends on time.
    Deadline,
    /// Calls fail only with errors that a fault explains.
    KnownErrors,
    NothingLeft,
}

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<(Rule, String)>,
    /// How many bodies were inside before a short outage and went on after it.
    pub outlasted_an_outage: usize,
    /// How often a key went to the next holder from one that had left a write in flight.
    pub writes_in_flight: usize,
}

impl Verdict {
    /// The rules that were broken, each once.
    pub fn broken(&self) -> Vec<Rule> {
        let mut rules: Vec<_> = self.violations.iter().map(|&(rule, _)| rule).collect();
        rules.sort();
        rules.dedup();
        rules
    }

    fn flag(&mut self, rule: Rule, evidence: String) {
        self.violations.push((rule, evidence));
    }
}

/// A call whose body ran.
#[derive(Clone, Copy)]
struct Holder<'a> {
    call: &'a Call,
    inside: Span,
}

pub fn check(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    for (key, holders) in holders_by_key(history) {
        exclusion::check(key, &holders, &mut verdict);
        late_writes::check(key, &holders, &mut verdict);
        fencing::check(key, &holders, &mut verdict);
    }
    liveness::check(history, &mut verdict);
    outages::check(history, &mut verdict);

    for call in &history.calls {
        if (call.inside).is_some_and(|inside| inside.to > inside.from + call.duration) {
            verdict.flag(Rule::Duration, format!("{call:?}"));
        }
        if let Some((Outcome::Unexpected(_), _)) = call.end {
            verdict.flag(Rule::KnownErrors, format!("{call:?}"));
        }
    }
    for counter in &history.counters {
        if counter.value != counter.accepted_writes {
            verdict.flag(Rule::NoLostUpdate, format!("{counter:?}"));
        }
    }
    for leftover in &history.leftovers {
        verdict.flag(Rule::NothingLeft, leftover.clone());
    }
    verdict
}

/// The holders of each key, in the order in which they entered.
fn holders_by_key(history: &History) -> BTreeMap<&str, Vec<Holder<'_>>> {
    let mut holders: Vec<_> = (history.calls.iter())
        .filter_map(|call| call.inside.map(|inside| Holder { call, inside }))
        .collect();
    holders.sort_by_key(|holder| holder.inside.from);
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for holder in holders {
        for key in &holder.call.keys {
            by_key.entry(key.as_str()).or_default().push(holder);
        }
    }
    by_key
}
