//! What a rate limit asks of a backend.

/// A quota, and what one call spends of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {}

/// The answer to [`Backend::spend`](super::Backend::spend).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Verdict {}
