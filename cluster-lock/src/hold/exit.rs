//! Shortening this process's leases when it exits without a shutdown.
//!
//! The hook runs after `main` has returned or in `process::exit`, when the thread's locals may
//! already be destroyed. So it only waits, and the keeper does the work.

use std::future::poll_fn;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};

use futures_util::future::join_all;

use super::Engine;
use super::engine::REMOTE;
use super::queue::EXIT_WAIT;
use crate::runtime::{is_forked, keeper};

// `dtor` requires the word `unsafe` in its attribute, because the hook runs after `main`. It adds
// no unsafe code to this crate.
dtor::declarative::dtor! {
    #[dtor(unsafe)]
    fn hook() {
        at_exit();
    }
}

fn at_exit() {
    static DONE: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());

    // The leases in a forked child's table are its parent's.
    if is_forked() {
        return;
    }
    let engines: Vec<_> = REMOTE.lock().iter().filter_map(Weak::upgrade).collect();
    engines.iter().for_each(|engine| engine.refuse(None));
    if engines.iter().all(|engine| engine.table.slots().is_empty()) {
        // Dropping the last handle to an engine would run its backend's destructors here.
        return std::mem::forget(engines);
    }
    keeper().spawn(async move {
        join_all(engines.iter().map(give_up_leases)).await;
        *DONE.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
        DONE.1.notify_one();
    });
    let done = DONE.0.lock().unwrap_or_else(PoisonError::into_inner);
    drop(DONE.1.wait_timeout_while(done, EXIT_WAIT, |done| !*done));
}

async fn give_up_leases(engine: &Arc<Engine>) {
    let (slots, gone) = (engine.table.slots(), engine.clock.now() + EXIT_WAIT);
    for slot in &slots {
        // The slot hears of the exit first. Otherwise a stopped call could free its key while
        // other threads still run its work.
        let occupants = slot.occupants(None);
        slot.exit();
        occupants.iter().for_each(|occupant| occupant.stop_silently());
    }
    for slot in &slots {
        for release in slot.releases().into_iter().filter(|it| it.is_sent_before(gone)) {
            poll_fn(|cx| slot.poll_released(&release, cx.waker())).await;
        }
    }
}
