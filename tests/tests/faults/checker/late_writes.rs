//! Whether a write that was in flight when its body was cut short lands under the next holder.

use super::{Holder, Rule, Verdict};

pub fn check(key: &str, holders: &[Holder], verdict: &mut Verdict) {
    for pair in holders.windows(2) {
        let (writer, next) = (pair[0].call, pair[1]);
        // A process that was killed may have finished the body and released it since its last entry.
        let (Some(lands), Some(_)) = (writer.write_lands, &writer.end) else { continue };
        verdict.writes_in_flight += 1;
        if next.inside.from < lands {
            verdict.flag(Rule::LateWrite, format!("{key:?}: {writer:?} under {:?}", next.call));
        }
    }
}
