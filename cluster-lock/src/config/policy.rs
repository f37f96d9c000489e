//! What a call does when things go wrong.

/// What happens to a body whose lease or `duration` ends before it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLost {
    /// Drop the body at its await, and return `Lost` or `Expired`.
    #[default]
    Cancel,
    /// Let it run on unguarded, log a warning, and return its result.
    Finish,
}

/// What a limit does while its backend is down. Locks always refuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnUnavailable {
    /// Return `Unavailable`.
    #[default]
    Refuse,
    /// Run the body without the limit, and log a warning.
    Run,
}
