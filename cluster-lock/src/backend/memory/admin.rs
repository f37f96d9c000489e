//! Looking at the locks of this process.

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::ok;

use super::{Grant, Leases, Memory};
use crate::backend::{
    Admin, Cursor, Diagnosis, Holding, LockStatus, Notice, Outcome, Page, Pattern, Resource, Rule,
};
use crate::runtime::Clock;

impl Leases {
    fn statuses(&self, wanted: impl Fn(&Resource) -> bool) -> Vec<LockStatus> {
        let now = Clock::Tokio.now();
        let held = self.held.values().map(|grant| (grant, None));
        let released = self.kept.lock();
        let kept = released.values().flatten().filter(|(_, until)| *until > now);
        let kept = kept.map(|(grant, until)| (grant, Some(until.since(now))));

        let mut statuses = HashMap::default();
        for (grant, expires_in) in
            held.chain(kept).filter(|(grant, _)| wanted(&grant.ticket.resource))
        {
            let Grant { ticket, .. } = grant;
            let new = || {
                LockStatus::new(
                    &ticket.resource,
                    ticket.terms.rule == Rule::Shared,
                    Vec::new(),
                    Vec::new(),
                )
            };
            statuses.entry(&ticket.resource).or_insert_with(new).holders.push(Holding {
                holder: Some(grant.holder()),
                expires_in,
                finished: expires_in.is_some(),
                done: grant.done,
                id: ticket.token.to_hex().into(),
            });
        }
        statuses.into_values().collect()
    }
}

impl Admin for Memory {
    fn scan(&self, pattern: Pattern, _: Option<Cursor>) -> Outcome<'_, Page> {
        let locks = self.leases.lock().statuses(|resource| pattern.matches(&resource.key));
        ok(Page { locks, next: None }).boxed()
    }

    fn inspect(&self, resource: Resource) -> Outcome<'_, Option<LockStatus>> {
        ok(self.leases.lock().statuses(|other| *other == resource).pop()).boxed()
    }

    fn revoke(&self, resource: Resource) -> Outcome<'_, Vec<Holding>> {
        let resource = &resource;
        let mut leases = self.leases.lock();
        let status = leases.statuses(|other| other == resource).pop();
        let mut tokens = Vec::new();
        for grant in leases.held.values_mut().filter(|grant| grant.ticket.resource == *resource) {
            grant.revoked = true;
            tokens.push(grant.ticket.token);
        }
        for (grant, until) in leases.kept.lock().get_mut(resource).into_iter().flatten() {
            (*until, grant.done) = (grant.cooldown_until.min(*until), false);
        }
        drop(leases);

        // These leases are never renewed unless their holders are told to.
        if let Some(listener) = self.listener.upgrade() {
            tokens.into_iter().for_each(|token| listener.notify(resource, token, Notice::Changed));
        }
        ok(status.map(|status| status.holders).unwrap_or_default()).boxed()
    }

    fn diagnose(&self) -> Outcome<'_, Diagnosis> {
        let facts = vec![("topology", "memory: this process only".to_owned())];
        ok(Diagnosis { facts, problems: Vec::new() }).boxed()
    }
}
