//! What a call asks for, and how it will use it.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::backend::{Kind, Name, Resource, Rule, Terms};
use crate::hold::Engines;
use crate::key::Key;
use crate::{Holder, OnLost, OnUnavailable, Release};

/// Everything that a call asks for.
pub(crate) struct Plan {
    pub engines: Engines,
    /// The chain holds keys for the client with this identity only.
    pub client: u64,
    pub form: Form,
    /// Sorted, so that two calls cannot each hold a key that the other waits for.
    pub keys: SmallVec<[Key; 1]>,
    pub name: Name,
    /// What a leader tells others about itself.
    pub value: Option<Arc<str>>,
    pub terms: Terms,
    pub timeout: Duration,
    pub duration: Duration,
    pub cooldown: Duration,
    pub on_lost: OnLost,
    pub on_unavailable: OnUnavailable,
    pub release: Release,
    /// The body is not polled while a lease is unconfirmed.
    pub pauses: bool,
}

impl Plan {
    /// What the backend stores as the holder's name.
    pub(super) fn stored_name(&self) -> Name {
        match &self.value {
            Some(value) => Holder::join_value(&self.name, value).into(),
            None => self.name.clone(),
        }
    }

    pub(super) fn resource(&self, key: &Key) -> Resource {
        let (kind, scope) = match self.terms.rule {
            Rule::Plain | Rule::Shared => (Kind::Lock, Name::default()),
            Rule::Permit { .. } => (Kind::Permits, self.name.clone()),
        };
        Resource { kind, scope, key: key.clone() }
    }
}

/// What runs under a hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// A future that is dropped with its caller.
    Future,
    /// A future that runs to its end though its caller is dropped.
    FutureToEnd,
    /// A closure, which nothing can pause or stop.
    Blocking,
    Guard,
    /// A guard whose drop waits for the release.
    BlockingGuard,
}

impl Form {
    /// A body can enter what its call chain holds, and a guard cannot.
    pub(super) fn is_body(self) -> bool {
        !matches!(self, Self::Guard | Self::BlockingGuard)
    }

    /// Such a body would be left without the locks that it was started under, so it keeps them.
    pub(super) fn outlives_its_caller(self) -> bool {
        matches!(self, Self::FutureToEnd | Self::Blocking)
    }
}
