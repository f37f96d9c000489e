//! Whether a write that was in flight when its body was cut short lands under the next holder.

use super::{Holder, Rule, Verdict};

pub fn check(key: &str, holders: &[Holder], verdict: &mut Verdict) {
    for pair in holders.windows(2) {
        let (writer, next) = (pair[0].call, pair[1]);
        let Some(lands) = writer.write_lands else { continue };
        verdict.writes_in_flight += 1;
        if next.inside.from < lands {
            verdict.flag(Rule::LateWrite, format!("{key:?}: {writer:?} under {:?}", next.call));
        }
    }
}
