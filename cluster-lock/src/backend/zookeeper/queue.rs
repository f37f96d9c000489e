//! Whose turn it is, judged by the nodes in a folder.
//!
//! A node is admitted by the nodes ahead of it alone. Those can only leave, so it stays admitted.

use super::layout::parse_node_name;
use crate::backend::Rule;

/// The server's counter sticks at `i32::MAX`, and then gives many nodes one number. So none may
/// get that far: they stay out until the folder has emptied, and its successor counts from zero.
const LAST_SEQUENCE: u32 = i32::MAX as u32 - 1;

/// The nodes of a folder, in order of arrival.
pub(super) struct NodeQueue(Vec<QueuedNode>);

pub(super) struct QueuedNode {
    pub name: String,
    pub rule: Rule,
    sequence: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum NodeState {
    Admitted {
        /// A waiter behind may be counting on this node's [`WatchTarget::Change`].
        awaited: bool,
    },
    Waiting(WatchTarget),
    /// The node is not in the queue.
    Missing,
}

/// What a waiter watches for. A release wakes only those that it may admit.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum WatchTarget {
    /// This node goes.
    Deletion(String),
    /// This node goes, or writes to say that it has its permit.
    Change(String),
    /// Any node comes or goes. For the first waiter for a permit, since any holder may free one.
    Children,
}

impl NodeQueue {
    pub fn new(names: Vec<String>) -> Self {
        let node = |name: String| {
            let (rule, sequence) = parse_node_name(&name)?;
            (sequence <= LAST_SEQUENCE).then_some(QueuedNode { name, rule, sequence })
        };
        let mut nodes: Vec<_> = names.into_iter().filter_map(node).collect();
        nodes.sort_unstable_by_key(|node| node.sequence);
        Self(nodes)
    }

    pub fn first(&self) -> Option<&QueuedNode> {
        self.0.first()
    }

    pub fn state_of(&self, name: &str) -> NodeState {
        let Some(position) = self.0.iter().position(|node| node.name == name) else {
            return NodeState::Missing;
        };
        let rule = self.0[position].rule;
        let awaited = matches!(rule, Rule::Permit { .. }) && position + 1 < self.0.len();
        self.blocker(position, rule).map_or(NodeState::Admitted { awaited }, NodeState::Waiting)
    }

    /// Whether a node that joined now would be admitted at once.
    pub fn has_room_for(&self, rule: Rule) -> bool {
        self.blocker(self.0.len(), rule).is_none()
    }

    /// What a node at `position` must wait for, if anything.
    fn blocker(&self, position: usize, rule: Rule) -> Option<WatchTarget> {
        let ahead = &self.0[..position];
        let leaves = |node: &QueuedNode| WatchTarget::Deletion(node.name.clone());
        match rule {
            Rule::Plain => ahead.last().map(leaves),
            Rule::Shared => ahead.iter().rfind(|node| node.rule != rule).map(leaves),
            Rule::Permit { max } if position < max as usize => None,
            Rule::Permit { max } => Some(match ahead.last() {
                Some(last) if position > max as usize && last.rule == rule => {
                    WatchTarget::Change(last.name.clone())
                }
                _ => WatchTarget::Children,
            }),
        }
    }

    /// The holders and the waiters.
    pub fn split(self) -> (Vec<QueuedNode>, Vec<QueuedNode>) {
        let (mut position, mut only_readers) = (0, true);
        self.0.into_iter().partition(|node| {
            position += 1;
            only_readers &= node.rule == Rule::Shared;
            match node.rule {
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
        let queue = NodeQueue::new(names.map(String::from).to_vec());
        assert!(names.iter().all(|name| queue.state_of(name) == NodeState::Missing));
    }

    #[test]
    fn a_permit_does_not_wait_on_a_waiter_with_a_lower_limit() {
        let names = ["max2-a-0", "max2-b-1", "max1-c-2", "max2-d-3"];
        let queue = NodeQueue::new(names.map(String::from).to_vec());
        assert_eq!(queue.state_of("max2-d-3"), NodeState::Waiting(WatchTarget::Children));
    }
}
