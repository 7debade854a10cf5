//! An access that one rank carries out alone.
//!
//! A write takes one system call for each run in the file. A read takes short gaps along with its data (data sieving).

use std::ops::Range;

use rankwise_core::Result;

use crate::memory::{Memory, scratch};
use crate::storage::Storage;
use crate::view::View;

/// The most that is packed, unpacked or sieved at a time.
const BUFFER_BYTES: usize = 1 << 20;
/// Reading a longer gap costs more than another system call.
const LONGEST_GAP: u64 = 8 << 10;

/// The pieces in which `len` bytes of `memory` are handled.
fn pieces(memory: &Memory, len: usize) -> impl Iterator<Item = Range<usize>> {
    let step = if memory.in_place(0..len).is_some() { len.max(1) } else { BUFFER_BYTES };
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// Writes the start of `memory` as the `packed` bytes of `view`.
pub(crate) fn write(storage: &Storage, view: &View, packed: Range<usize>, memory: &Memory) -> Result<usize> {
    let mut buffer = Vec::new();
    for piece in pieces(memory, packed.len()) {
        let mut data = match memory.in_place(piece.clone()) {
            // SAFETY: the memory is readable, and nothing writes it during the access.
            Some(bytes) => unsafe { &*bytes },
            None => {
                memory.pack(piece.start, scratch(&mut buffer, piece.len())?);
                &buffer[..piece.len()]
            }
        };
        for (offset, len) in view.runs(packed.start + piece.start..packed.start + piece.end) {
            storage.write_at(data.split_off(..len).expect("the runs add up to the piece"), offset)?;
        }
    }
    Ok(packed.len())
}

/// The reverse of [`write`]. It stops at the first byte that lies beyond the file, and returns how many came before.
pub(crate) fn read(storage: &Storage, view: &View, packed: Range<usize>, memory: &Memory) -> Result<usize> {
    let (mut buffer, mut sieve) = (Vec::new(), Vec::new());
    for piece in pieces(memory, packed.len()) {
        let start = packed.start + piece.start;
        let done = match memory.in_place(piece.clone()) {
            // SAFETY: the memory is writable, and nothing else uses it during the access.
            Some(bytes) => read_packed(storage, view, start, unsafe { &mut *bytes }, &mut sieve)?,
            None => {
                let done = read_packed(storage, view, start, scratch(&mut buffer, piece.len())?, &mut sieve)?;
                memory.unpack(piece.start, &buffer[..done]);
                done
            }
        };
        if done < piece.len() {
            return Ok(piece.start + done);
        }
    }
    Ok(packed.len())
}

fn read_packed(storage: &Storage, view: &View, start: usize, out: &mut [u8], sieve: &mut Vec<u8>) -> Result<usize> {
    let mut done = 0;
    while done < out.len() {
        let first = start + done;
        let (offset, span, len) = next_stretch(view, first..start + out.len());
        let found = if span == len {
            storage.read_at(&mut out[done..][..len], offset)?
        } else {
            let image = scratch(sieve, span)?;
            let present = storage.read_at(image, offset)?;
            let found = view.first_from(offset + present as u64, first..first + len) - first;
            view.extract(first, (offset, image), &mut out[done..][..found]);
            found
        };
        done += found;
        if found < len {
            break;
        }
    }
    Ok(done)
}

/// What one system call reads of `packed`: its place, its length in the file, and how many packed bytes it has. That is
/// one run, or ascending runs with short gaps that fit the buffer.
fn next_stretch(view: &View, packed: Range<usize>) -> (u64, usize, usize) {
    let offset = view.offset_of(packed.start);
    let (mut span, mut len) = (0, 0);
    for segment in view.segments(packed) {
        let start = segment.offset.wrapping_sub(offset);
        let is_near = start.checked_sub(span as u64).is_some_and(|gap| gap <= LONGEST_GAP);
        let room = BUFFER_BYTES.checked_sub((start as usize).saturating_add(segment.block));
        let Some(room) = room.filter(|_| is_near) else {
            return if len == 0 { (offset, segment.block, segment.block) } else { (offset, span, len) };
        };
        let is_dense = segment.count > 1
            && segment.is_ascending()
            && segment.stride as usize - segment.block <= LONGEST_GAP as usize;
        let count = if is_dense { segment.count.min(room / segment.stride as usize + 1) } else { 1 };
        (span, len) = ((segment.start_of(count - 1) - offset) as usize + segment.block, len + count * segment.block);
        if count < segment.count {
            break;
        }
    }
    (offset, span, len)
}
