//! Whether the tokens of one key rise.

use super::{Holder, Rule, Verdict};
use crate::history::Mode;

/// A plain holder is ordered with every other by when they entered. Readers and permits can be
/// inside together, so among them "earlier" means that one had its token before the other entered.
pub fn check(key: &str, holders: &[Holder], verdict: &mut Verdict) {
    let fenced = || (holders.iter()).filter_map(|holder| Some((holder, holder.call.token?)));
    let mut by_receipt: Vec<_> = fenced().map(|(_, (token, at))| (at, token)).collect();
    by_receipt.sort();
    let mut by_receipt = by_receipt.into_iter().peekable();

    let (mut before_plain, mut before_others) = (None, None);
    for (holder, (token, _)) in fenced() {
        while let Some((_, given)) = by_receipt.next_if(|&(at, _)| at < holder.inside.from) {
            before_others = before_others.max(Some(given));
        }
        let is_plain = holder.call.mode == Mode::Plain;
        let earlier = if is_plain { before_plain } else { before_others };
        if let Some(earlier) = earlier.filter(|&earlier| earlier >= token) {
            let evidence = format!("{key:?} had given {earlier} before {:?}", holder.call);
            verdict.flag(Rule::Fencing, evidence);
        }
        if i64::try_from(token).is_err() {
            verdict.flag(Rule::Fencing, format!("{token} does not fit a BIGINT"));
        }
        before_plain = before_plain.max(Some(token));
        if is_plain {
            before_others = before_others.max(Some(token));
        }
    }
}
