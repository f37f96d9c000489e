//! Looking at the locks of this process.

use foldhash::HashMap;

use super::{Grant, Leases, Memory};
use crate::backend::{
    Admin, Cursor, Diagnosis, Holding, LockStatus, Notice, Page, Pattern, Reply, Resource, Rule,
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
    fn scan(&self, pattern: &Pattern, _: Option<Cursor>, reply: Reply<Page>) {
        let locks = self.leases.lock().statuses(|resource| pattern.matches(&resource.key));
        reply.send(Ok(Page { locks, next: None }));
    }

    fn inspect(&self, resource: &Resource, reply: Reply<Option<LockStatus>>) {
        let status = self.leases.lock().statuses(|other| other == resource).pop();
        reply.send(Ok(status));
    }

    fn revoke(&self, resource: &Resource, reply: Reply<Vec<Holding>>) {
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
        reply.send(Ok(status.map(|status| status.holders).unwrap_or_default()));
    }

    fn diagnose(&self, reply: Reply<Diagnosis>) {
        reply.send(Ok(Diagnosis {
            facts: vec![("topology", "memory: this process only".to_owned())],
            problems: Vec::new(),
        }));
    }
}
