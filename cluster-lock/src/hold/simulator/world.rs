//! The processes, the network and the store of one history, taken forward one step at a time.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;

use super::after;
use super::caller::{Caller, History, Phase};
use super::checks::Ledger;
use super::network::{Client, Outbox, Responder};
use super::script::{Call, Script};
use super::store::{CLAIM, Request, Response, Store, Verb};
use crate::backend::{Fault, Listener, Notice};
use crate::hold::Engine;
use crate::runtime::simulated::Runtime;
use crate::runtime::{Clock, Moment};

pub struct World {
    pub script: Script,
    pub now: Moment,
    pub steps: u64,
    pub engines: Vec<Arc<Engine>>,
    pub callers: Vec<Caller>,
    pub store: Store,
    pub ledger: Ledger,
    /// By their time, and then by a random number.
    events: BTreeMap<(Moment, u64), Event>,
    outbox: Outbox,
    /// The key and the time of every request.
    requests: Vec<(usize, Moment)>,
    rng: Rng,
    runtime: Runtime,
}

/// What a scenario can make assertions about.
#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    pub calls: Vec<History>,
    pub requests: Vec<(usize, Moment)>,
    /// When the last process had nothing left to do.
    pub ended: Moment,
}

enum Event {
    Call(usize, Act),
    Arrival(Request, Option<Responder>),
    Reply(Request, Responder, Result<Response, Fault>),
    HandOver(Request),
    Forget,
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Start,
    /// A timer of the body's own rings.
    Tick,
    Park,
    Unpark,
    Drop,
}

/// What can happen next.
#[derive(Clone, Copy)]
enum Ready {
    Event,
    Keeper(usize),
    Call(usize),
}

impl World {
    /// Runs a script to its end, and panics if a check fails.
    pub fn run(script: Script) -> Report {
        // The destructors of a world that has failed could panic again, and hide the first cause.
        let mut world = ManuallyDrop::new(Self::new(script));
        while world.step() || world.advance() {}
        world.check_end();
        let Self { callers, requests, now, .. } = ManuallyDrop::into_inner(world);
        Report { calls: callers.into_iter().map(|it| it.history).collect(), requests, ended: now }
    }

    fn new(script: Script) -> Self {
        let processes = script.calls.iter().map(|call| call.process + 1).max().unwrap_or(0);
        let keys = script.calls.iter().map(|call| call.keys.end).max().unwrap_or(0);
        let (now, outbox) = (after(Duration::ZERO), Outbox::default());
        let engine = |process| {
            let backend = Box::new(Client { process, outbox: outbox.clone() });
            Arc::new(Engine::in_front_of(backend, Clock::Real, script.credits))
        };
        let mut world = Self {
            now,
            steps: 0,
            engines: (0..processes).map(engine).collect(),
            callers: script.calls.iter().map(|_| Caller::new()).collect(),
            store: Store::new(keys),
            ledger: Ledger::new(processes, keys),
            events: BTreeMap::new(),
            outbox,
            requests: Vec::new(),
            rng: Rng::with_seed(!script.seed),
            runtime: Runtime::start(processes, now),
            script: script.clone(),
        };
        for (index, call) in script.calls.iter().enumerate() {
            let parks =
                call.parked.iter().flat_map(|it| [(it.start, Act::Park), (it.end, Act::Unpark)]);
            let drop = call.dropped_at.map(|at| (at, Act::Drop));
            for (at, act) in parks.chain(drop).chain([(call.at, Act::Start)]) {
                world.schedule(after(at), Event::Call(index, act));
            }
        }
        if let Some(at) = script.forgets_at {
            world.schedule(after(at), Event::Forget);
        }
        world
    }

    /// The first moment from `at` on at which `process` is not frozen.
    pub fn thawed(&self, process: usize, at: Moment) -> Moment {
        match &self.script.freeze {
            Some((frozen, during)) if *frozen == process && at >= after(during.start) => {
                at.max(after(during.end))
            }
            _ => at,
        }
    }

    fn schedule(&mut self, at: Moment, event: Event) {
        let at = match &event {
            Event::Call(index, _) => self.thawed(self.script.calls[*index].process, at),
            Event::Reply(request, ..) | Event::HandOver(request) => {
                self.thawed(request.process, at)
            }
            Event::Arrival(..) | Event::Forget => at,
        };
        self.events.insert((at, self.rng.u64(..)), event);
    }

    fn keeper_due(&self, process: usize) -> Moment {
        self.thawed(process, self.runtime.keeper_due(process).max(self.now))
    }

    pub fn keeper_has_tasks(&self, process: usize) -> bool {
        self.runtime.keeper_due(process) == Moment::LONG_AGO
    }

    fn next_event(&self) -> Moment {
        self.events.first_key_value().map_or(Moment::NEVER, |(key, _)| key.0)
    }

    /// Whether the call would be polled now if it were woken.
    pub fn is_active(&self, index: usize) -> bool {
        let caller = &self.callers[index];
        caller.is_live()
            && !caller.parked
            && self.thawed(self.script.calls[index].process, self.now) == self.now
    }

    fn is_woken(&self, index: usize) -> bool {
        self.callers[index].woken.0.load(Relaxed)
    }

    /// Does one of the things that are due now, if there are any.
    fn step(&mut self) -> bool {
        let mut ready = Vec::new();
        if self.next_event() <= self.now {
            ready.push(Ready::Event);
        }
        let keepers = (0..self.engines.len()).filter(|&it| self.keeper_due(it) == self.now);
        ready.extend(keepers.map(Ready::Keeper));
        let calls = (0..self.callers.len()).filter(|&it| self.is_woken(it) && self.is_active(it));
        ready.extend(calls.map(Ready::Call));

        match self.rng.choice(ready) {
            None => return false,
            Some(Ready::Event) => {
                let (_, event) = self.events.pop_first().expect("one is due");
                self.handle(event);
            }
            Some(Ready::Keeper(process)) => {
                self.trace(format_args!("the keeper of process {process} runs"));
                self.in_process(process, |world| world.runtime.run_keeper(process, world.now));
            }
            Some(Ready::Call(index)) => self.poll(index),
        }
        true
    }

    /// Moves on to the next moment at which anything is due, if there is one.
    fn advance(&mut self) -> bool {
        for index in 0..self.callers.len() {
            let process = self.script.calls[index].process;
            if self.script.spurious_polls && self.ledger.changed[process] && self.is_active(index) {
                self.check_needs_no_wake_up(index);
                // It may have found something to do in the background.
                if self.step() {
                    return true;
                }
            }
        }
        self.ledger.changed.fill(false);

        let thaw = self.script.freeze.as_ref().map(|(_, during)| after(during.end));
        let keepers = (0..self.engines.len()).map(|process| self.keeper_due(process));
        let next =
            keepers.chain(thaw.filter(|&it| it > self.now)).fold(self.next_event(), Moment::min);
        self.check_nothing_is_overdue(next);
        if next < Moment::NEVER {
            self.now = next;
            self.runtime.advance_to(next);
        }
        next < Moment::NEVER
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Call(index, act) => self.act(index, act),
            Event::Arrival(request, responder) => {
                let response = self.store.handle(&request, self.now);
                self.trace(format_args!("the store answers {request} with {response:?}"));
                for waiter in std::mem::take(&mut self.store.hand_overs) {
                    if !self.script.drops_notice(&waiter, self.now, &mut self.rng) {
                        let at = self.script.arrival(&waiter, self.now, &mut self.rng);
                        self.schedule(at, Event::HandOver(waiter));
                    }
                }
                if let Some(responder) = responder {
                    let at = self.script.arrival(&request, self.now, &mut self.rng);
                    self.schedule(at, Event::Reply(request, responder, response));
                }
            }
            Event::Reply(request, responder, response) => {
                self.trace(format_args!("{request} ends with {response:?}"));
                if let (Ok(Response::Holds { .. }), Verb::Acquire(_) | Verb::Renew { .. }) =
                    (&response, request.verb)
                {
                    self.ledger.confirm(&request);
                }
                self.in_process(request.process, |_| responder(response));
            }
            Event::HandOver(request) => {
                self.trace(format_args!("{request} is handed the key"));
                self.ledger.confirm(&request);
                let Request { process, ticket, .. } = request;
                let notice = Notice::Granted { claim: CLAIM };
                self.in_process(process, |world| {
                    world.engines[process].notify(&ticket.resource, ticket.token, notice);
                });
            }
            Event::Forget => {
                self.trace(format_args!("the store forgets"));
                self.store.forget(self.now);
                self.ledger.note_restart(self.now);
            }
        }
    }

    fn act(&mut self, index: usize, act: Act) {
        self.trace(format_args!("call {index}: {act:?}"));
        let (call, caller) = (&self.script.calls[index], &mut self.callers[index]);
        match act {
            Act::Start if matches!(caller.phase, Phase::NotStarted) => {
                caller.start(call, &self.engines[call.process], self.now);
                self.poll(index);
            }
            Act::Start => {}
            Act::Tick if matches!(caller.phase, Phase::Inside(_)) => {
                caller.woken.0.store(true, Relaxed);
                self.schedule_tick(index);
            }
            Act::Tick => {}
            // A freeze can bring both to the same moment, so each goes by the time.
            Act::Park | Act::Unpark => {
                let now = self.now;
                caller.parked =
                    call.parked.iter().any(|it| (after(it.start)..after(it.end)).contains(&now));
                caller.since = now;
                if caller.parked {
                    self.ledger.note_parking(call, now);
                }
            }
            Act::Drop if matches!(caller.phase, Phase::Done) => {}
            Act::Drop => self.change_call(index, |caller, _, now, _| caller.end(None, now)),
        }
    }

    fn schedule_tick(&mut self, index: usize) {
        let call = &self.script.calls[index];
        if let Some((entered, _)) = self.callers[index].history.entered
            && self.now < entered + call.body
        {
            let at = (self.now + call.tick).min(entered + call.body);
            self.schedule(at, Event::Call(index, Act::Tick));
        }
    }

    pub fn poll(&mut self, index: usize) {
        self.change_call(index, Caller::poll);
        self.trace(format_args!("call {index} is polled: {:?}", self.callers[index].history));
    }

    fn change_call(&mut self, index: usize, change: fn(&mut Caller, &Call, Moment, u64)) {
        let was_inside = matches!(self.callers[index].phase, Phase::Inside(_));
        self.in_process(self.script.calls[index].process, |world| {
            change(&mut world.callers[index], &world.script.calls[index], world.now, world.steps);
        });
        let Caller { history, phase, .. } = &self.callers[index];
        let this_step = Some((self.now, self.steps));
        let (entered, polled) = (history.entered == this_step, history.last_poll == this_step);
        if (was_inside || entered) && !matches!(phase, Phase::Inside(_)) {
            self.ledger.note_exit(index, &self.script.calls[index], history, self.now);
        }
        if polled {
            self.check_body_poll(index);
        }
        if entered {
            self.check_entry(index);
            self.schedule_tick(index);
        }
    }

    /// Runs code of one process, puts the requests that it made on the network, and checks it.
    fn in_process(&mut self, process: usize, work: impl FnOnce(&mut Self)) {
        self.steps += 1;
        self.ledger.changed[process] = true;
        self.runtime.enter(process);
        work(self);
        let sent = std::mem::take(&mut *self.outbox.lock());
        for (request, responder) in sent {
            self.trace(format_args!("{request} is sent"));
            self.requests.push((request.key, self.now));
            let fate = self.script.fate(&request, self.now, &mut self.rng);
            let responder = match fate.fails {
                Some((at, fault)) => {
                    self.schedule(at, Event::Reply(request.clone(), responder, Err(fault)));
                    None
                }
                None => Some(responder),
            };
            if let Some(at) = fate.arrives {
                self.schedule(at, Event::Arrival(request, responder));
            }
        }
        self.check_process(process);
    }

    fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.script.trace {
            eprintln!("{:>10.6} {what}", self.now.since(after(Duration::ZERO)).as_secs_f64());
        }
    }
}
