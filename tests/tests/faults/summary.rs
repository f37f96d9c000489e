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
    let counters = || history.counters.iter();
    let excused = (verdict.excused.iter()).flat_map(|(excuse, &count)| vec![excuse; count]);
    let mut lines = vec![
        format!("faults      {}", tally(history.faults().map(|it| it.kind))),
        format!("calls       {}", tally(ended)),
        format!("killed      {}", killed.count()),
        format!(
            "bodies      {}",
            tally(calls().filter(|it| it.inside.is_some()).map(|it| it.mode))
        ),
        format!("tokens      {}", calls().filter_map(|it| it.token).count()),
        format!(
            "store       {} writes, {} outdated tokens rejected",
            counters().map(|it| it.accepted_writes).sum::<u64>(),
            counters().map(|it| it.rejected).sum::<u64>(),
        ),
        format!("excused     {}", tally(excused)),
        format!("violations  {}", tally(verdict.violations.iter().map(|it| it.0))),
    ];
    let shown = verdict.violations.iter().take(SHOWN);
    lines.extend(shown.map(|(rule, evidence)| format!("{rule:?}: {evidence}")));
    lines.join("\n")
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
