//! Which options each attribute takes, and what to say about any other.

use crate::diagnostics::{listed, nearest};
use crate::kind::Kind::{self, Concurrency, Lock, Rate};

const ALL: &[Kind] = &[Lock, Concurrency, Rate];

const OPTIONS: &[(&str, &[Kind])] = &[
    ("keys", &[Lock]),
    ("max", &[Concurrency]),
    ("limit", &[Rate]),
    ("per", &[Rate]),
    ("timeout", ALL),
    ("duration", &[Lock, Concurrency]),
    ("lease", &[Lock, Concurrency]),
    ("at_least", &[Lock]),
    ("once_per", &[Lock]),
    ("shared", &[Lock]),
    ("cooldown", &[Lock, Concurrency]),
    ("on_drop", &[Lock, Concurrency]),
    ("on_lost", &[Lock, Concurrency]),
    ("on_unconfirmed", &[Lock, Concurrency]),
    ("release", &[Lock, Concurrency]),
    ("algorithm", &[Rate]),
    ("burst", &[Rate]),
    ("cost", &[Rate]),
    ("on_unavailable", &[Concurrency, Rate]),
    ("blocking", ALL),
    ("when", ALL),
    ("fallback", ALL),
    ("client", ALL),
    ("name", ALL),
    ("crate", ALL),
];

/// Options of Spring's lock annotations, in lower case and without underscores, and ours for each.
const FROM_SPRING: &[(&str, &str)] = &[
    ("waittime", "timeout"),
    ("acquiretimeout", "timeout"),
    ("invalidtime", "duration"),
    ("expire", "duration"),
    ("leasetime", "duration"),
    ("lockatmostfor", "duration"),
    ("lockatleastfor", "at_least"),
    ("condition", "when"),
];

/// The options that an attribute cannot do without, in its constructor's order, each with an example.
pub fn required(kind: Kind) -> &'static [(&'static str, &'static str)] {
    match kind {
        Lock => &[],
        Concurrency => &[("max", "max = 10")],
        Rate => &[("limit", "limit = 2, per = 30"), ("per", "limit = 2, per = 30")],
    }
}

pub fn is_known(name: &str) -> bool {
    OPTIONS.iter().any(|(option, _)| *option == name)
}

pub fn check(name: &str, kind: Kind) -> Result<(), String> {
    let ours: Vec<_> = OPTIONS
        .iter()
        .filter(|(_, kinds)| kinds.contains(&kind))
        .map(|(option, _)| *option)
        .collect();
    if ours.contains(&name) {
        return Ok(());
    }
    if let Some((_, kinds)) = OPTIONS.iter().find(|(option, _)| *option == name) {
        let kinds: Vec<_> = kinds.iter().map(Kind::to_string).collect();
        return Err(format!("`{name}` is an option of {}, not of {kind}", kinds.join(" and ")));
    }
    let plain = name.to_lowercase().replace('_', "");
    let from_spring =
        FROM_SPRING.iter().find(|(spring, option)| *spring == plain && ours.contains(option));
    let fix = if plain == "key" || plain == "value" {
        format!("the key comes first, with no `{name} =`")
    } else if let Some((_, option)) = from_spring {
        format!("here it is called `{option}`")
    } else if let Some(near) = nearest(name, &ours) {
        format!("did you mean `{near}`?")
    } else {
        format!("{kind} takes {}", listed(ours))
    };
    Err(format!("unknown option `{name}`; {fix}"))
}
