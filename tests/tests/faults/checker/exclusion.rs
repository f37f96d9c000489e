//! Who was inside together. No fault excuses an overlap.
//!
//! A body is inside from its first poll to its last. So one that is paused and never goes on has
//! left, and one that does go on was inside all along.

use super::{Holder, Rule, Verdict};
use crate::history::Mode;

pub fn check(key: &str, holders: &[Holder], verdict: &mut Verdict) {
    let mut inside: Vec<Holder> = Vec::new();
    // A body that was polled only once has no span that the library vouched for.
    for &next in holders.iter().filter(|it| it.inside.from < it.inside.to) {
        inside.retain(|holder| holder.inside.to > next.inside.from);
        inside.push(next);
        if !fits(next, &inside) {
            let calls: Vec<_> = inside.iter().map(|holder| holder.call).collect();
            verdict.flag(Rule::Exclusion, format!("{key:?} held by {calls:?}"));
        }
    }
}

/// Whether `holder` may be one of `inside`.
fn fits(holder: Holder, inside: &[Holder]) -> bool {
    match holder.call.mode {
        Mode::Plain => inside.len() == 1,
        Mode::Shared => inside.iter().all(|other| other.call.mode == Mode::Shared),
        Mode::Permit { max } => inside.len() <= max,
    }
}
