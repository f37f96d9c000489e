//! Whether holders keep their locks through outages of under half a lease.

use super::{LATENESS, Rule, Verdict};
use crate::history::{Fault, History, Outcome, RESTART_PAUSE, Span};

pub fn check(history: &History, verdict: &mut Verdict) {
    let shortest = history.shortest_resilient_lease;
    for call in history.calls.iter().filter(|call| call.lease >= shortest) {
        let Some((outcome, ended)) = &call.end else { continue };
        // A lease is handed on inside a process, so it may have suffered before this call asked.
        let life = Span { from: call.asked.saturating_sub(RESTART_PAUSE), to: *ended };
        let struck = |fault: &&Fault| {
            fault.process.is_none_or(|process| process == call.process) && fault.span.meets(life)
        };
        let faults: Vec<_> = history.faults().filter(struck).collect();
        if faults.iter().any(|fault| fault.kind.may_lose_keys()) {
            continue;
        }
        // Faults count as one outage from the start of the first to the end of the last.
        let outage = faults.iter().map(|fault| fault.span).reduce(Span::join);
        let outage = outage.map(|span| span.to - span.from).unwrap_or_default();
        // A busy machine prolongs any outage, because finding the server again takes round trips.
        if outage + LATENESS >= call.lease / 2 {
            continue;
        }
        if let Outcome::Lost(_) = outcome {
            verdict.flag(Rule::ShortOutage, format!("{call:?} under {faults:?}"));
        } else if let Some(inside) = call.inside {
            let outlasted = |it: &&Fault| inside.from < it.span.from && it.span.to < inside.to;
            verdict.outlasted_an_outage += usize::from(faults.iter().any(outlasted));
        }
    }
}
