//! Moves bytes between a shape in memory and their packed form.
//!
//! Each function copies towards `packed` if `PACK`, and from it otherwise. All share one contract: `packed` is valid
//! for `len` bytes, `memory` is valid wherever the shape puts the packed bytes `offset..offset + len`, and the two do
//! not overlap. `memory` itself may point anywhere, so it moves by wrapping arithmetic.

use std::ptr::copy_nonoverlapping;

use super::list::{List, Part};
use super::shape::{Form, Shape, nth};

/// Copies part of an endless row of `shape`s that lie `stride` apart.
pub(super) unsafe fn repeated<const PACK: bool>(
    shape: &Shape,
    stride: isize,
    memory: *mut u8,
    offset: usize,
    mut packed: *mut u8,
    mut len: usize,
) {
    let origin = memory.wrapping_offset(shape.origin);
    let row = match shape.form {
        Form::Run => Some((shape.size, stride)),
        Form::Strided { block, stride: inner } if shape.continues_at(stride) => Some((block, inner)),
        _ => None,
    };
    if let Some((block, stride)) = row {
        // SAFETY: the row of shapes is exactly this row of blocks.
        return unsafe { strided::<PACK>(block, stride, origin, offset, packed, len) };
    }
    let mut memory = memory.wrapping_offset(nth(offset / shape.size, stride));
    let mut offset = offset % shape.size;
    while len > 0 {
        let step = len.min(shape.size - offset);
        // SAFETY: `step` is at most the remaining `len` and ends within this shape, so both sides are valid for it.
        unsafe { one::<PACK>(shape, memory, offset, packed, step) };
        (memory, offset, packed, len) = (memory.wrapping_offset(stride), 0, packed.wrapping_add(step), len - step);
    }
}

/// Copies part of one shape.
#[inline(always)]
unsafe fn one<const PACK: bool>(shape: &Shape, memory: *mut u8, offset: usize, packed: *mut u8, len: usize) {
    let memory = memory.wrapping_offset(shape.origin);
    // SAFETY: each arm touches only the bytes `offset..offset + len` of the shape, for which `memory` and `packed` are
    // valid.
    unsafe {
        match &shape.form {
            Form::Run => run::<PACK>(memory.wrapping_add(offset), packed, len),
            Form::Strided { block, stride } => strided::<PACK>(*block, *stride, memory, offset, packed, len),
            Form::Repeated { child, stride } => repeated::<PACK>(child, *stride, memory, offset, packed, len),
            Form::List(deep) if deep.is_deep() => segments::<PACK>(deep, memory, offset, packed, len),
            Form::List(parts) => list::<PACK>(parts.parts_from(offset), memory, offset, packed, len),
        }
    }
}

/// Copies part of a list that nests too deeply for recursion.
#[inline(never)]
unsafe fn segments<const PACK: bool>(deep: &List, memory: *mut u8, offset: usize, packed: *mut u8, len: usize) {
    let mut done = 0;
    while done < len {
        let segment = deep.segment(offset + done);
        let (parts, step) = (segment.list.parts_from(segment.offset), segment.len.min(len - done));
        // SAFETY: the segment holds the packed bytes from `offset + done` on, and `done + step` is at most `len`.
        unsafe { list::<PACK>(parts, memory.wrapping_offset(segment.origin), segment.offset, packed.add(done), step) };
        done += step;
    }
}

/// Copies part of a list, of which `parts[0]` holds the byte `offset`.
unsafe fn list<const PACK: bool>(parts: &[Part], memory: *mut u8, offset: usize, mut packed: *mut u8, mut len: usize) {
    let mut offset = offset - parts[0].start;
    for part in parts {
        let step = len.min(part.shape.size - offset);
        // SAFETY: `step` is at most the remaining `len` and ends within this shape, so both sides are valid for it.
        unsafe { one::<PACK>(&part.shape, memory, offset, packed, step) };
        (offset, packed, len) = (0, packed.wrapping_add(step), len - step);
        if len == 0 {
            break;
        }
    }
}

/// Copies part of an endless row of runs of `block` bytes that lie `stride` apart.
unsafe fn strided<const PACK: bool>(
    block: usize,
    stride: isize,
    mut memory: *mut u8,
    offset: usize,
    mut packed: *mut u8,
    mut len: usize,
) {
    if offset > 0 {
        memory = memory.wrapping_offset(nth(offset / block, stride));
        let skip = offset % block;
        let head = len.min(block - skip);
        // SAFETY: `head` is at most `len` and ends within the first block, so both sides are valid for it.
        unsafe { run::<PACK>(memory.wrapping_add(skip), packed, head) };
        (memory, packed, len) = (memory.wrapping_offset(stride), packed.wrapping_add(head), len - head);
    }
    let (count, tail) = (len / block, len % block);
    // SAFETY: `count` whole blocks and `tail` bytes of the next make the remaining `len` bytes, for which both sides
    // are valid.
    unsafe {
        // A constant size turns each block's copy into a move or two.
        match block {
            1 => blocks::<PACK>(1, stride, memory, packed, count),
            2 => blocks::<PACK>(2, stride, memory, packed, count),
            4 => blocks::<PACK>(4, stride, memory, packed, count),
            8 => blocks::<PACK>(8, stride, memory, packed, count),
            12 => blocks::<PACK>(12, stride, memory, packed, count),
            16 => blocks::<PACK>(16, stride, memory, packed, count),
            24 => blocks::<PACK>(24, stride, memory, packed, count),
            32 => blocks::<PACK>(32, stride, memory, packed, count),
            _ => blocks::<PACK>(block, stride, memory, packed, count),
        }
        run::<PACK>(memory.wrapping_offset(nth(count, stride)), packed.add(len - tail), tail);
    }
}

#[inline(always)]
unsafe fn blocks<const PACK: bool>(block: usize, stride: isize, memory: *mut u8, packed: *mut u8, count: usize) {
    for index in 0..count {
        // SAFETY: `memory` is valid for `count` blocks `stride` apart and `packed` for `count * block` bytes, and
        // `index` is below `count`.
        unsafe { run::<PACK>(memory.wrapping_offset(nth(index, stride)), packed.add(index * block), block) };
    }
}

/// Copies one run, without a call if it is short.
#[inline(always)]
unsafe fn run<const PACK: bool>(memory: *mut u8, packed: *mut u8, len: usize) {
    let (from, to) = if PACK { (memory, packed) } else { (packed, memory) };
    // SAFETY: both sides are valid for `len` bytes, and each arm's width is at most `len`.
    unsafe {
        match len {
            0 => {}
            1 => to.write(from.read()),
            2..4 => both_ends::<2>(from, to, len),
            4..8 => both_ends::<4>(from, to, len),
            8..16 => both_ends::<8>(from, to, len),
            16..32 => both_ends::<16>(from, to, len),
            32..=64 => both_ends::<32>(from, to, len),
            _ => copy_nonoverlapping(from, to, len),
        }
    }
}

/// Copies `WIDTH..=2 * WIDTH` bytes as two moves that may overlap.
#[inline(always)]
unsafe fn both_ends<const WIDTH: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both moves lie within `len` bytes.
    unsafe {
        copy_nonoverlapping(from, to, WIDTH);
        if len > WIDTH {
            copy_nonoverlapping(from.add(len - WIDTH), to.add(len - WIDTH), WIDTH);
        }
    }
}
