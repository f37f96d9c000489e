//! Whether work resumes after faults, and calls are answered on time.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{LATENESS, Rule, Verdict};
use crate::history::{Call, FaultKind, History, Round, Span};

/// Time to reconnect, for a slow body or two to finish, and for a busy machine.
pub const RECOVERY: Duration = Duration::from_secs(12);
/// Admission may take this long whatever its `timeout`.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn check(history: &History, verdict: &mut Verdict) {
    let entered = |call: &Call| call.inside.map(|inside| inside.from);
    let mut calls: Vec<_> = history.calls.iter().collect();
    calls.sort_by_cached_key(|call| entered(call));
    for (index, round) in history.rounds.iter().enumerate() {
        let after = calls.partition_point(|call| entered(call) <= Some(round.healed));
        for name in stalled(round, &history.keys, calls[after..].iter().copied()) {
            verdict.flag(Rule::Progress, format!("{name} after round {index}"));
        }
    }

    for call in &history.calls {
        let Some(to) = entered(call).or(call.end.as_ref().map(|&(_, at)| at)) else {
            continue;
        };
        let wait = Span { from: call.asked, to };
        let due = call.asked + call.timeout.max(PATIENCE);
        let thawed_late = || {
            history.faults().any(|fault| {
                (fault.kind, fault.process) == (FaultKind::FreezeClient, Some(call.process))
                    && fault.span.meets(wait)
                    && to <= fault.span.to + LATENESS
            })
        };
        if to > due + LATENESS && !thawed_late() {
            verdict.flag(Rule::Deadline, format!("{call:?}"));
        }
    }
}

/// The keys and processes that none of `calls` shows to have recovered from `round` in time.
pub fn stalled<'a>(
    round: &Round,
    keys: &[String],
    calls: impl IntoIterator<Item = &'a Call>,
) -> Vec<String> {
    let mut keys: BTreeSet<_> = keys.iter().collect();
    let mut processes: BTreeSet<_> = round.processes.iter().collect();
    let in_time = round.healed..round.cleared + RECOVERY;
    for call in calls {
        if (call.inside).is_some_and(|inside| in_time.contains(&inside.from)) {
            keys.retain(|key| !call.keys.contains(key));
            processes.remove(&call.process);
        }
        if keys.is_empty() && processes.is_empty() {
            break;
        }
    }
    let keys = keys.iter().map(|key| format!("key {key:?}"));
    keys.chain(processes.iter().map(|process| format!("process {process}"))).collect()
}
