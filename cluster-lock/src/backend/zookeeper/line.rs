//! Whose turn it is, judged by the nodes in a folder.
//!
//! A node is admitted by the nodes ahead of it alone. Those can only leave, so it stays admitted.

use super::layout::parse_node_name;
use crate::backend::Rule;

/// The server's counter sticks at `i32::MAX`, and then gives many nodes one number. So none may
/// get that far: they stay out until the folder has emptied, and its successor counts from zero.
const LAST_SEQUENCE: u32 = i32::MAX as u32 - 1;

/// The nodes of a folder, in order of arrival.
pub(super) struct Line(Vec<Place>);

pub(super) struct Place {
    pub name: String,
    pub rule: Rule,
    sequence: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Admitted {
        /// A waiter behind may be counting on this node's [`Cue::Stirs`].
        awaited: bool,
    },
    Waiting(Cue),
    /// The node is not in the line.
    Missing,
}

/// What a waiter watches for. A release wakes only those that it may admit.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cue {
    /// This node goes.
    Leaves(String),
    /// This node goes, or writes to say that it has its permit.
    Stirs(String),
    /// Any node comes or goes. For the first waiter for a permit, since any holder may free one.
    Anything,
}

impl Line {
    pub fn new(names: Vec<String>) -> Self {
        let place = |name: String| {
            let (rule, sequence) = parse_node_name(&name)?;
            (sequence <= LAST_SEQUENCE).then_some(Place { name, rule, sequence })
        };
        let mut places: Vec<_> = names.into_iter().filter_map(place).collect();
        places.sort_unstable_by_key(|place| place.sequence);
        Self(places)
    }

    pub fn first(&self) -> Option<&Place> {
        self.0.first()
    }

    pub fn turn_of(&self, name: &str) -> Turn {
        let Some(position) = self.0.iter().position(|place| place.name == name) else {
            return Turn::Missing;
        };
        let rule = self.0[position].rule;
        let awaited = matches!(rule, Rule::Permit { .. }) && position + 1 < self.0.len();
        self.cue(position, rule).map_or(Turn::Admitted { awaited }, Turn::Waiting)
    }

    /// Whether a node that joined now would be admitted at once.
    pub fn has_room_for(&self, rule: Rule) -> bool {
        self.cue(self.0.len(), rule).is_none()
    }

    /// What a node at `position` must wait for, if anything.
    fn cue(&self, position: usize, rule: Rule) -> Option<Cue> {
        let ahead = &self.0[..position];
        let leaves = |place: &Place| Cue::Leaves(place.name.clone());
        match rule {
            Rule::Plain => ahead.last().map(leaves),
            Rule::Shared => ahead.iter().rfind(|place| place.rule != rule).map(leaves),
            Rule::Permit { max } if position < max as usize => None,
            Rule::Permit { max } => Some(match ahead.last() {
                Some(last) if position > max as usize && last.rule == rule => {
                    Cue::Stirs(last.name.clone())
                }
                _ => Cue::Anything,
            }),
        }
    }

    /// The holders and the waiters.
    pub fn split(self) -> (Vec<Place>, Vec<Place>) {
        let (mut position, mut only_readers) = (0, true);
        self.0.into_iter().partition(|place| {
            position += 1;
            only_readers &= place.rule == Rule::Shared;
            match place.rule {
                Rule::Plain => position == 1,
                Rule::Shared => only_readers,
                Rule::Permit { max } => position <= max,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_from_a_counter_that_has_run_out_admit_nobody() {
        let names = ["plain-a-2147483647", "plain-b-2147483647", "plain-c--2147483648"];
        let line = Line::new(names.map(String::from).to_vec());
        assert!(names.iter().all(|name| line.turn_of(name) == Turn::Missing));
    }

    #[test]
    fn a_permit_does_not_wait_on_a_waiter_with_a_lower_limit() {
        let names = ["max2-a-0", "max2-b-1", "max1-c-2", "max2-d-3"];
        let line = Line::new(names.map(String::from).to_vec());
        assert_eq!(line.turn_of("max2-d-3"), Turn::Waiting(Cue::Anything));
    }
}
