//! Telling when an RDMA write has landed whole.
//!
//! Few adapters promise the order in which one write's bytes land, so no flag among them can stand for the rest. So a
//! message begins with a checksum header: its number, its length and a checksum of both and of the payload, which the
//! reader tests on a private copy.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The bytes of the checksum header, before the payload.
pub(crate) const CHECKSUM_BYTES: usize = 16;

fn label(number: u64, len: usize) -> u64 {
    // Zeroed memory is no message.
    (number + 1) << 16 | len as u64
}

fn checksum(label: u64, payload: &[u8]) -> u64 {
    // Each step is a bijection of the state for a given word, and the other way round, so one stale word always shows.
    let mix = |state: u64, word: u64| {
        let mixed = (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
    };
    let (words, rest) = payload.as_chunks();
    let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    words.iter().map(|word| u64::from_ne_bytes(*word)).chain([last]).fold(mix(0, label), mix)
}

/// Writes the checksum header of `message`, whose payload of under 64 KiB is in place. Messages to one slot must have different numbers.
#[inline]
pub(crate) fn write_checksum(message: &mut [u8], number: u64) {
    let (header, payload) = message.split_at_mut(CHECKSUM_BYTES);
    let label = label(number, payload.len());
    header.copy_from_slice(bytemuck::bytes_of(&[label, checksum(label, payload)]));
}

/// The payload of message `number`, copied to `room`, if all of it has landed in `slot`.
#[inline]
pub(crate) fn read_checked<'a>(slot: &[AtomicU64], number: u64, room: &'a mut [u64]) -> Option<&'a [u8]> {
    let found = slot[0].load(Relaxed);
    let len = (found & 0xffff) as usize;
    if found != label(number, len) {
        return None;
    }
    let words = len.div_ceil(8);
    let copy = room.get_mut(..words)?;
    copy.iter_mut().zip(slot.get(2..2 + words)?).for_each(|(copy, word)| *copy = word.load(Relaxed));
    let payload = &bytemuck::cast_slice(copy)[..len];
    (slot[1].load(Relaxed) == checksum(found, payload)).then_some(payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_read_only_once_its_last_byte_has_landed_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut memory, mut room) = ([0u64; 32], [0; 30]);
        for number in 0..2000 {
            let mut message: Vec<u8> = (0..random.usize(CHECKSUM_BYTES..=256)).map(|_| random.u8(..2)).collect();
            write_checksum(&mut message, number);
            let mut order: Vec<_> = (0..message.len()).collect();
            random.shuffle(&mut order);
            for at in order {
                bytemuck::bytes_of_mut(&mut memory)[at] = message[at];
                let whole = bytemuck::bytes_of(&memory).starts_with(&message);
                assert_eq!(
                    read_checked(&memory.map(AtomicU64::new), number, &mut room),
                    whole.then_some(&message[CHECKSUM_BYTES..])
                );
            }
        }
    }
}
