//! A run in a few lines.

use std::collections::BTreeMap;
use std::fmt::Debug;

use crate::checker::Verdict;
use crate::history::History;

/// How many violations are shown in full.
const SHOWN: usize = 5;

pub fn summary(history: &History, verdict: &Verdict) -> String {
    let calls = || history.calls.iter();
    let outcomes = calls().map(|call| call.end.as_ref().map(|(outcome, _)| outcome));
    let (killed, ended) = (outcomes.clone().filter(Option::is_none), outcomes.flatten());
    let bodies = || calls().filter(|it| it.inside.is_some());
    let counters = || history.counters.iter();
    let mut lines = vec![
        format!("faults      {}", tally(history.faults().map(|it| it.kind))),
        format!("calls       {}", tally(ended)),
        format!("killed      {}", killed.count()),
        format!("bodies      {}", tally(bodies().map(|it| it.mode))),
        format!("tokens      {}", calls().filter_map(|it| it.token).count()),
        format!(
            "store       {} writes, {} outdated tokens rejected",
            counters().map(|it| it.accepted_writes).sum::<u64>(),
            counters().map(|it| it.rejected).sum::<u64>(),
        ),
        format!(
            "short-lived {} processes, {} bodies",
            history.short_lived.len(),
            bodies().filter(|it| history.short_lived.contains(&it.process)).count(),
        ),
        format!("outages     {} bodies outlasted a short one", verdict.outlasted_an_outage),
        format!("in flight   {} writes of bodies that were cut short", verdict.writes_in_flight),
        format!("violations  {}", tally(verdict.violations.iter().map(|it| it.0))),
    ];
    let shown = verdict.violations.iter().take(SHOWN);
    lines.extend(shown.map(|(rule, evidence)| format!("{rule:?}: {evidence}")));
    lines.join("\n")
}

/// A row of the table that scripts/fault-test prints.
pub fn table_row(name: &str, history: &History, verdict: &Verdict) -> String {
    let counts = [
        history.faults().count(),
        history.calls.len(),
        history.calls.iter().filter(|it| it.inside.is_some()).count(),
        history.calls.iter().filter_map(|it| it.token).count(),
        history.short_lived.len(),
        verdict.violations.len(),
    ];
    format!("| {name} | {} |", counts.map(|count| count.to_string()).join(" | "))
}

/// The total, and the count of each kind.
fn tally<T: Debug + Ord>(items: impl Iterator<Item = T>) -> String {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_insert(0) += 1);
    match counts.values().sum::<usize>() {
        0 => "0".to_owned(),
        total => format!("{total} {counts:?}"),
    }
}
