//! The tests' end of the `actor` program.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use crate::{Child, Rule};

/// Starts an [`Actor`] with the given environment variables. Only a test knows the program's path.
#[macro_export]
macro_rules! actor {
    ($variables:expr) => {
        $crate::Actor::spawn(
            ::std::process::Command::new(env!("CARGO_BIN_EXE_actor")).envs($variables),
        )
    };
}

/// A process that holds locks through its global client, on command.
#[derive(Debug)]
pub struct Actor(Child);

impl Actor {
    pub fn spawn(command: &mut Command) -> Self {
        Self(Child::spawn(command))
    }

    /// Starts a call, which waits for admission and then stays inside.
    pub fn call(&self, rule: Rule, key: &str) {
        self.say(serde_json::json!([rule, key]));
    }

    /// Waits for a call's body to start, and returns its fencing token.
    pub async fn entered(&mut self) -> u64 {
        let line = self.hear().await;
        let token = line.strip_prefix("entered ").and_then(|token| token.parse().ok());
        token.unwrap_or_else(|| panic!("the actor did not enter: {line}"))
    }

    pub async fn hold(&mut self, rule: Rule, key: &str) -> u64 {
        self.call(rule, key);
        self.entered().await
    }

    /// Ends the one call that is inside, and asserts that it had kept its lock.
    pub async fn leave(&mut self) {
        assert_eq!(self.ask("leave").await, "writing");
        assert_eq!(self.hear().await, "left");
    }
}

impl Deref for Actor {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Actor {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}
