//! Virtual time, and a keeper for each of several simulated processes.
//!
//! While a [`Runtime`] exists, it stands in on its thread for the real clock, for
//! [`Wakeup`](super::Wakeup) and for [`defer`](super::defer). Nothing happens unless it is told to.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;

use super::Moment;
use super::wakeup::Timers;

type Task = Box<dyn FnOnce()>;
type Keeper = (Timers, VecDeque<Task>);

thread_local! {
    static PROCESS: Cell<Option<u8>> = const { Cell::new(None) };
    static NOW: Cell<Option<Moment>> = const { Cell::new(None) };
    /// A history that has failed leaves work here, whose destructors must not run without it.
    static KEEPERS: RefCell<ManuallyDrop<Vec<Keeper>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

pub(super) fn now() -> Option<Moment> {
    NOW.get()
}

pub(super) fn process() -> Option<u8> {
    PROCESS.get()
}

pub(super) fn timers<T>(process: u8, change: impl FnOnce(&mut Timers) -> T) -> T {
    KEEPERS.with_borrow_mut(|keepers| change(&mut keepers[usize::from(process)].0))
}

pub(super) fn defer(task: Task) {
    let process = usize::from(process().expect("no simulation is running"));
    KEEPERS.with_borrow_mut(|keepers| keepers[process].1.push_back(task));
}

pub(crate) struct Runtime(());

impl Runtime {
    pub fn start(processes: usize, now: Moment) -> Self {
        let keepers = (0..processes).map(|_| (Timers::new(), VecDeque::new())).collect();
        KEEPERS.set(ManuallyDrop::new(keepers));
        PROCESS.set(Some(0));
        NOW.set(Some(now));
        Self(())
    }

    pub fn advance_to(&self, now: Moment) {
        NOW.set(Some(now));
    }

    /// From here on, timers and tasks belong to this process.
    pub fn enter(&self, process: usize) {
        PROCESS.set(Some(process as u8));
    }

    /// When the keeper of `process` next has something to do.
    pub fn keeper_due(&self, process: usize) -> Moment {
        KEEPERS.with_borrow(|keepers| match &keepers[process] {
            (timers, tasks) if tasks.is_empty() => timers.next(),
            _ => Moment::LONG_AGO,
        })
    }

    /// Runs one task of that keeper, or else rings one timer that is due.
    pub fn run_keeper(&self, process: usize, now: Moment) {
        if let Some(task) = KEEPERS.with_borrow_mut(|keepers| keepers[process].1.pop_front()) {
            task();
        } else if let Some(waker) = timers(process as u8, |timers| timers.pop_due(now)) {
            waker.wake();
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        KEEPERS.with_borrow_mut(|keepers| **keepers = Vec::new());
        PROCESS.set(None);
        NOW.set(None);
    }
}
