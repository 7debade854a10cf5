//! Copying, for the cases in which the C library's `memcpy` is not the quickest.

use std::mem::MaybeUninit;
use std::ptr;

/// `ptr::copy`, with no call for the lengths of a few scalars.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Moves the first and the last `T`, which between them cover the range.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both lie in the range, and are read before either is written.
        unsafe {
            let (head, tail) = (
                from.cast::<MaybeUninit<T>>().read_unaligned(),
                from.add(last).cast::<MaybeUninit<T>>().read_unaligned(),
            );
            to.cast::<MaybeUninit<T>>().write_unaligned(head);
            to.add(last).cast::<MaybeUninit<T>>().write_unaligned(tail);
        }
    }
    // SAFETY: both ranges are valid for `len` bytes, and each arm's `T` is no longer than `len`.
    unsafe {
        match len {
            8..=16 => ends::<u64>(from, to, len),
            4..8 => ends::<u32>(from, to, len),
            0 => {}
            PIECE.. if is_just_ahead(from, to, len) => copy_in_pieces(from, to, len),
            _ => ptr::copy(from, to, len),
        }
    }
}

/// The most that the C library never copies with `rep movsb`.
const PIECE: usize = 2048;

/// Whether `to` lies a few bytes further into its page than `from`, as after a header, and not within the source.
/// On AMD's Zen 3, `rep movsb` is then 25 times slower.
#[inline(always)]
fn is_just_ahead(from: *const u8, to: *mut u8, len: usize) -> bool {
    let distance = to.addr().wrapping_sub(from.addr());
    (1..32).contains(&(distance % 4096)) && distance >= len
}

/// # Safety
/// As for [`ptr::copy`], and `to` must not lie within the source.
#[inline(never)]
unsafe fn copy_in_pieces(from: *const u8, to: *mut u8, len: usize) {
    for at in (0..len).step_by(PIECE) {
        // SAFETY: the pieces tile the range, and none writes what a later one reads.
        unsafe { ptr::copy(from.add(at), to.add(at), PIECE.min(len - at)) };
    }
}

/// How to write memory that another core reads next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stores {
    Cached,
    /// Straight to memory, without first fetching each line from the core that read it last.
    Streaming,
}

impl Stores {
    /// # Safety
    /// As for [`ptr::copy_nonoverlapping`].
    #[inline(always)]
    pub(crate) unsafe fn copy(self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: both ranges are valid for `len` bytes and do not overlap, which is all that either function needs.
        unsafe { if self == Self::Cached { copy(from, to, len) } else { stream(from, to, len) } }
    }
}

/// Copies with [`Stores::Streaming`] where the processor has them. They are complete before any later store.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the three parts tile the range, and the middle one is of whole, aligned lines.
    unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        let start = to.align_offset(64).min(len);
        let end = len - (len - start) % 64;
        ptr::copy_nonoverlapping(from, to, start);
        ptr::copy_nonoverlapping(from.add(end), to.add(end), len - end);
        for line in (start..end).step_by(64) {
            for at in [line, line + 16, line + 32, line + 48] {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        _mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: both ranges are valid for `len` bytes and do not overlap.
    unsafe {
        ptr::copy_nonoverlapping(from, to, len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_copy_exactly_their_range_at_any_length_and_alignment() {
        let source: Vec<u8> = (1..=255).cycle().take(400).collect();
        for (start, len) in (0..65).flat_map(|start| (0..300).map(move |len| (start, len))) {
            for method in [copy, stream] {
                let (mut got, mut expected) = ([0; 400], [0; 400]);
                expected[start..start + len].copy_from_slice(&source[3..3 + len]);
                // SAFETY: both ranges are in bounds.
                unsafe { method(source[3..].as_ptr(), got[start..].as_mut_ptr(), len) };
                assert_eq!(got, expected, "{len} bytes at {start}");
            }
        }
    }

    #[test]
    fn long_copies_are_right_at_any_distance_overlapping_or_not() {
        let (from, original): (usize, Vec<u8>) = (9000, (1..=251).cycle().take(24_000).collect());
        let places = [-8192, -4096, 0, 4096, 8192].into_iter().flat_map(|pages| pages - 1..=pages + 32);
        for (distance, len) in places.flat_map(|distance| [PIECE, PIECE + 1, 5000].map(|len| (distance, len))) {
            let (to, mut got, mut expected) = (from.strict_add_signed(distance), original.clone(), original.clone());
            expected.copy_within(from..from + len, to);
            let base = got.as_mut_ptr();
            // SAFETY: both ranges are in bounds.
            unsafe { copy(base.add(from), base.add(to), len) };
            assert!(got == expected, "{len} bytes, moved by {distance}");
        }
    }
}
