//! Which faults strike whom, when and for how long. It follows from the seed alone.

use std::time::Duration;

use fastrand::Rng;
use testbed::ms;

use crate::history::FaultKind;
use crate::worker::up_to;
use crate::{client, links};

/// The lease of each client: some outlast the faults and some do not. The first is long enough to
/// be renewed on the schedule of the default lease. Its client is never killed, to save waiting.
pub const LEASES: [Duration; 5] = [ms(12_000), ms(6000), ms(3000), ms(1000), ms(500)];

const CLIENT_FAULTS: usize = 3;
const LATEST_START: Duration = ms(500);
const LONGEST_FAULT: Duration = ms(2500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Strike {
    pub kind: FaultKind,
    pub after: Duration,
    pub length: Duration,
    /// Decides whatever else is open, such as which server it hits.
    pub pick: usize,
}

/// One round: a fault for the backend, and one each for some of the clients.
#[derive(Debug, PartialEq)]
pub struct Plan {
    pub backend: Strike,
    pub clients: [Option<Strike>; LEASES.len()],
}

/// Enough rounds for `faults` faults. Kinds are dealt like cards, the first time in order.
pub fn plans(seed: u64, backend_faults: &[FaultKind], faults: usize) -> Vec<Plan> {
    let mut rng = Rng::with_seed(seed);
    let mut backend_deck = deck(backend_faults, rng.fork());
    let mut client_deck = deck(&[&client::FAULTS[..], &links::FAULTS].concat(), rng.fork());
    let mut process_deck = deck(&client::FAULTS, rng.fork());
    let plan = |_| {
        let backend = backend_deck.next().expect("an endless deck");
        // A fault of a client's links would end its part in a partition when it heals.
        let is_partition = backend.kind == FaultKind::IsolatePrimary;
        let deck = if is_partition { &mut process_deck } else { &mut client_deck };
        let mut clients = [None; LEASES.len()];
        for mut strike in deck.take(CLIENT_FAULTS) {
            // Some holders should still be away when the pause after a loss ends.
            if backend.kind.may_lose_keys() {
                strike.length *= 2;
            }
            let first = usize::from(strike.kind == FaultKind::KillClient);
            let spared: Vec<_> =
                (first..LEASES.len()).filter(|&client| clients[client].is_none()).collect();
            clients[spared[strike.pick % spared.len()]] = Some(strike);
        }
        Plan { backend, clients }
    };
    (0..faults.div_ceil(CLIENT_FAULTS + 1)).map(plan).collect()
}

fn deck(kinds: &[FaultKind], mut rng: Rng) -> impl Iterator<Item = Strike> + use<> {
    let kinds = kinds.to_vec();
    let mut cards: Vec<_> = kinds.iter().rev().copied().collect();
    std::iter::from_fn(move || {
        if cards.is_empty() {
            cards.extend(&kinds);
            rng.shuffle(&mut cards);
        }
        Some(Strike {
            kind: cards.pop()?,
            after: up_to(LATEST_START, &mut rng),
            length: up_to(LONGEST_FAULT, &mut rng),
            pick: rng.u16(..).into(),
        })
    })
}

#[test]
fn the_seed_decides_the_faults() {
    let plans = |seed| plans(seed, &[FaultKind::RestartEmpty], 100);
    assert_eq!(plans(7), plans(7));
    assert_ne!(plans(7), plans(8));
}
