//! Hash slots.

use crc16::{State, XMODEM};

pub(super) const SLOTS: usize = 16384;

/// Only the text between the first braces is hashed, if there is any.
pub(super) fn of(key: &[u8]) -> usize {
    let tag = || {
        let inside = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
        Some(&inside[..inside.iter().position(|&byte| byte == b'}')?])
    };
    let hashed = tag().filter(|tag| !tag.is_empty()).unwrap_or(key);
    usize::from(State::<XMODEM>::calculate(hashed)) % SLOTS
}

/// Two bytes that, as a hash tag, put a key into `slot`. They are part of the stored layout.
pub(super) fn tag(slot: usize) -> [u8; 2] {
    // The checksum of two bytes is sixteen shifts, each of which can be undone.
    let unshift = |crc: u16, _| {
        if crc & 1 == 0 { crc >> 1 } else { (crc ^ 0x1021) >> 1 | 0x8000 }
    };
    let checksums = (slot..=u16::MAX.into()).step_by(SLOTS);
    let mut tags = checksums.map(|crc| (0..16).fold(crc as u16, unshift).to_be_bytes());
    tags.find(|tag| !tag.contains(&b'}')).expect("one of the four has no brace")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        for slot in 0..SLOTS {
            assert_eq!(of(&[b"a}:{", &tag(slot)[..], b"}{b}"].concat()), slot);
        }
    }
}
