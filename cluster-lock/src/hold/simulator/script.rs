//! What the callers of one history do, and what goes wrong around them.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::ms;
use crate::Release;
use crate::backend::{Rule, Terms};
use crate::hold::queue::Limiter;

/// All times count from the start of the history.
#[derive(Clone, Debug)]
pub struct Script {
    pub seed: u64,
    pub calls: Vec<Call>,
    /// They do not overlap.
    pub outages: Vec<Outage>,
    /// A process that does nothing at all for a while.
    pub freeze: Option<(usize, Range<Duration>)>,
    /// When the store loses everything.
    pub forgets_at: Option<Duration>,
    /// One way over a healthy link, in microseconds.
    pub latency: Range<u64>,
    pub credits: [usize; 4],
    /// Calls that nobody has woken are polled too, to see whether they should have been.
    pub spurious_polls: bool,
    pub trace: bool,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub process: usize,
    pub at: Duration,
    pub keys: Range<usize>,
    pub terms: Terms,
    pub timeout: Duration,
    pub duration: Duration,
    pub cooldown: Duration,
    pub release: Release,
    /// If the body returns, it marks its keys done for this long.
    pub once_per: Option<Duration>,
    /// How long the body takes, and how often it wakes meanwhile.
    pub body: Duration,
    pub tick: Duration,
    pub dropped_at: Option<Duration>,
    /// It is not polled at these times, whoever wakes it.
    pub parked: Vec<Range<Duration>>,
}

#[derive(Clone, Debug)]
pub struct Outage {
    pub during: Range<Duration>,
    pub link: Link,
    /// It hits only this process, and only these keys.
    pub process: Option<usize>,
    pub keys: Range<usize>,
}

/// What becomes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Healthy,
    /// Requests fail at once.
    Down,
    /// Requests are refused because of a setting.
    Rejecting,
    /// Requests time out, and all arrive when the outage ends.
    Stalled,
    /// Messages are dropped or delayed at random.
    Lossy,
    /// Each way takes this long.
    Slow(Duration),
}

/// Longer than all the outages of a random script, so that no leak can hide behind its expiry.
pub const LONG_LEASE: Duration = ms(30_000);

/// The key of a random script that is a concurrency limit.
const LIMIT: usize = 3;

impl Call {
    /// A plain lock on key 0, with the default options and a body of 10 ms.
    pub fn new(process: usize, at: u64) -> Self {
        Self {
            process,
            at: ms(at),
            keys: 0..1,
            terms: Terms { rule: Rule::Plain, lease: LONG_LEASE, at_least: Duration::ZERO },
            timeout: ms(120_000),
            duration: Duration::MAX,
            cooldown: ms(1000),
            release: Release::Wait,
            once_per: None,
            body: ms(10),
            tick: ms(400),
            dropped_at: None,
            parked: Vec::new(),
        }
    }

    /// The keys before [`LIMIT`] are locks.
    fn random(rng: &mut Rng, processes: usize, favourite: &Self) -> Self {
        let mut call = Self::new(rng.usize(..processes), 0);
        call.at = span(rng, 3000);
        (call.keys, call.terms.rule) = match rng.u8(..12) {
            0..4 => (0..1, Rule::Plain),
            4..6 => (0..1, Rule::Shared),
            6 => (if rng.bool() { 1..2 } else { 2..3 }, Rule::Plain),
            7..10 => (rng.usize(..2)..rng.usize(2..=LIMIT), pick(rng, [Rule::Plain, Rule::Shared])),
            _ => (LIMIT..LIMIT + 1, Rule::Permit { max: 2 }),
        };
        call.terms.lease = pick(rng, [LONG_LEASE, LONG_LEASE, ms(1000), ms(4000)]);
        call.terms.at_least = pick(rng, [0, 0, 0, 0, 0, 700].map(ms));
        // Only calls with equal terms share tickets and hand leases to each other.
        if rng.u8(..3) > 0 {
            (call.keys, call.terms) = (favourite.keys.clone(), favourite.terms);
        }
        call.timeout = pick(rng, [0, 0, 30, 1000, 6000, 6000].map(ms));
        call.duration = pick(rng, [Duration::MAX, Duration::MAX, Duration::MAX, ms(600)]);
        call.cooldown = pick(rng, [0, 0, 1000].map(ms));
        if call.terms.rule == Rule::Plain && call.terms.at_least.is_zero() && rng.u8(..5) == 0 {
            call.once_per = Some(pick(rng, [5, 700, 4000].map(ms)));
        }
        call.release = pick(rng, [Release::Wait, Release::Background]);
        call.body = span(rng, 5000);
        call.tick = ms(rng.u64(200..900));
        if rng.u8(..4) == 0 {
            call.dropped_at = Some(call.at + span(rng, 2000));
        }
        if rng.u8(..6) == 0 {
            let from = call.at + Duration::from_micros(1) + span(rng, 1000);
            call.parked.push(from..from + ms(rng.u64(..4000)));
        }
        call
    }
}

impl Script {
    /// Nothing goes wrong, and each message takes exactly 1 ms.
    pub fn new(calls: impl IntoIterator<Item = Call>) -> Self {
        Self {
            seed: 0,
            calls: calls.into_iter().collect(),
            outages: Vec::new(),
            freeze: None,
            forgets_at: None,
            latency: 1000..1001,
            credits: Limiter::REMOTE,
            spurious_polls: true,
            trace: false,
        }
    }

    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let processes = rng.usize(1..=3);
        let favourite = Call::random(rng, processes, &Call::new(0, 0));
        let favourite = Call { keys: 0..1, ..favourite };
        let favourite = match rng.u8(..5) {
            0 => Call { keys: LIMIT..LIMIT + 1, ..favourite }.with_rule(Rule::Permit { max: 2 }),
            1 => favourite.with_rule(Rule::Shared),
            2 => Call { keys: 0..LIMIT, ..favourite }.with_rule(Rule::Plain),
            _ => favourite.with_rule(Rule::Plain),
        };
        let calls = (0..rng.usize(2..=8)).map(|_| Call::random(rng, processes, &favourite));
        let mut script = Self { seed, ..Self::new(calls) };
        script.latency = 10..pick(rng, [200, 3000]);
        script.credits = pick(rng, [Limiter::REMOTE, [1; 4], [2, 1, 2, 1]]);
        script.spurious_polls = rng.bool();
        script.forgets_at = (rng.u8(..4) == 0).then(|| span(rng, 4000));
        if rng.u8(..5) < 2 {
            return script;
        }

        let mut end = Duration::ZERO;
        for _ in 0..rng.u8(1..=3) {
            let start = end + span(rng, 1500);
            end = start + ms(rng.u64(..4000));
            let slow = Link::Slow(ms(rng.u64(100..1100)));
            let links = [Link::Down, Link::Stalled, Link::Lossy, Link::Lossy, slow];
            let process = rng.bool().then(|| rng.usize(..processes));
            script.outages.push(Outage { process, ..Outage::new(pick(rng, links), start..end) });
        }
        if rng.u8(..3) == 0 {
            let start = span(rng, 3000);
            script.freeze = Some((rng.usize(..processes), start..start + ms(rng.u64(..5000))));
        }
        script
    }

    /// Whether the network and every process work throughout.
    pub fn is_calm(&self) -> bool {
        self.outages.is_empty() && self.freeze.is_none()
    }
}

impl Call {
    pub fn with_rule(self, rule: Rule) -> Self {
        Self { terms: Terms { rule, ..self.terms }, ..self }
    }
}

impl Outage {
    pub fn new(link: Link, during: Range<Duration>) -> Self {
        Self { during, link, process: None, keys: 0..usize::MAX }
    }
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

/// Races take microseconds and timers take seconds, so a span is drawn on one of three scales.
fn span(rng: &mut Rng, most_millis: u64) -> Duration {
    let most = pick(rng, [2, 50, most_millis]);
    Duration::from_micros(rng.u64(..most * 1000))
}
