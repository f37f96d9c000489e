//! Elections.

use std::cell::RefCell;

use super::prelude::*;

pub fn add_all(suite: &mut Suite) {
    add!(suite.calm, ONCE:
        a_deposed_leader_stands_again_with_a_higher_token,
        a_shutdown_ends_a_term_at_once,
        others_can_read_the_value,
        a_bad_key_or_value_is_refused,
    );
}

async fn a_deposed_leader_stands_again_with_a_higher_token(site: &Site) {
    let (room, tokens) = (Room::default(), RefCell::new(Vec::new()));
    let term = || {
        room.during(async {
            assert_eq!(room.inside(), 1, "two leaders");
            let token = fencing_token().await.unwrap();
            tokens.borrow_mut().push(token);
            // The first two terms last until they are revoked.
            if tokens.borrow().len() <= 2 {
                pending::<()>().await;
            }
            token
        })
    };
    let candidates = try_join_all([(); 3].map(|()| site.node().elect("key").run(term)));
    let depose = async {
        for terms in 1..=2 {
            eventually("a leader has its token", || tokens.borrow().len() == terms).await;
            site.stranger.revoke("key").await.unwrap();
        }
    };
    let mut last =
        soon("each leads to the end", async { join!(candidates, depose).0 }).await.unwrap();
    last.sort();
    assert_eq!(last, tokens.borrow()[2..]);
    assert!(tokens.borrow().is_sorted_by(|earlier, later| earlier < later));
}

async fn a_shutdown_ends_a_term_at_once(site: &Site) {
    let (leader, candidate, room) = (site.node(), site.node(), Room::default());
    let inside = room.clone();
    let term = tokio::spawn(leader.elect("key").run(move || {
        let inside = inside.clone();
        async move { inside.during(pending::<()>()).await }
    }));
    eventually("the first leads", || room.inside() == 1).await;
    let waiting = tokio::spawn(candidate.elect("key").run(forbidden));
    let next = tokio::spawn(site.node().elect("key").run(|| async { Instant::now() }));
    sleep(SETTLE).await;
    candidate.shutdown("1h").await;
    assert_error!(waiting.await.unwrap(), ShuttingDown);

    let asked = Instant::now();
    soon("the grace is not waited out", leader.shutdown("1h")).await;
    assert_error!(term.await.unwrap(), ShuttingDown);
    let gap = next.await.unwrap().unwrap() - asked;
    assert!((COOLDOWN - ms(2)..COOLDOWN + SLACK).contains(&gap), "{gap:?}");
}

async fn others_can_read_the_value(site: &Site) {
    let leader = || site.stranger.leader("key");
    for value in ["", "10.0.0.7:80", "a b\n\0value 1", &"é".repeat(512)] {
        assert_eq!(leader().await.unwrap(), None);
        let election = site.node().elect("key").name("the relay").value(value);
        let found = election.run(leader).await.unwrap().unwrap().unwrap();
        assert_eq!((&*found.value, &*found.holder.name), (value, "the relay"));
        assert_eq!(found.holder.pid, std::process::id());
    }
}

async fn a_bad_key_or_value_is_refused(site: &Site) {
    let a = site.node();
    let error = assert_error!(a.elect("key").value("x".repeat(1025)).run(forbidden).await, Config);
    assert!(error.to_string().contains("value"), "{error}");
    assert_error!(a.elect("").run(forbidden).await, Key);
    assert_error!(a.leader("").await, Key);
}
