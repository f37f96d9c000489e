//! Which of the three attributes is being expanded.

use std::fmt::{self, Display};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Lock,
    Concurrency,
    Rate,
}

impl Kind {
    /// The attribute's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "cluster_lock",
            Self::Concurrency => "concurrency_limit",
            Self::Rate => "rate_limit",
        }
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`#[{}]`", self.name())
    }
}
