use futures_util::FutureExt;

use super::*;
use crate::backend::{Admin, Kind, Notice, Terms};
use crate::key::Key;

#[derive(Default)]
struct Log(Mutex<Vec<&'static str>>);

impl Listener for Log {
    fn notify(&self, _: &Resource, _: Token, notice: Notice) {
        assert!(matches!(notice, Notice::Changed));
        self.0.lock().push("changed");
    }
}

#[test]
fn a_repeated_acquire_does_not_erase_a_revocation() {
    let log = Arc::new(Log::default());
    let listener = Arc::downgrade(&log);
    let memory = Memory::new(Setup { prefix: String::new(), lease: Duration::MAX, listener });
    let ticket = Arc::new(Ticket {
        resource: Resource { kind: Kind::Lock, scope: "".into(), key: Key::new("key").unwrap() },
        token: Token::new(),
        terms: Terms { rule: Rule::Plain, lease: Duration::MAX, at_least: Duration::ZERO },
        name: "".into(),
    });
    let acquire = |first| {
        let log = log.clone();
        let reply = Reply::new(move |_| log.0.lock().push("granted"));
        memory.acquire(ticket.clone(), Ask { queue: true, first }, reply);
    };

    acquire(true);
    drop(memory.revoke(ticket.resource.clone()));
    acquire(false);
    assert_eq!(*log.0.lock(), ["granted", "changed", "granted", "changed"]);
    let (reply, renewal) = Reply::channel();
    memory.renew(ticket, Default::default(), reply);
    assert!(matches!(renewal.now_or_never(), Some(Ok(None))));
}
