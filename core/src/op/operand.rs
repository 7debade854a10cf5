//! Memory in which a user's function gets an operand, laid out as its datatype says.

use memmap2::{Advice, MmapMut, MmapOptions};
use rankwise_datatype::Layout;
use rankwise_device::Error;

use crate::memory::try_zeroed;

/// The base address is a multiple of this, so each member is as aligned as its displacement.
const ALIGNMENT: usize = 64;
/// A longer operand gets a mapping of its own, in which only the pages that are touched take memory.
const LONGEST_ON_HEAP: usize = 256 << 10;
/// No C object is this long. Bounds that reach so far from the data are a mere stride, or were given to a type of
/// absolute addresses.
const LONGEST_OBJECT: i128 = 1 << 40;

enum Backing {
    Heap { _memory: Vec<u8> },
    Mapping { _memory: MmapMut },
}

/// Zeroed memory for some elements of a datatype.
///
/// It spans their bounds as well as their true bounds, because a function may assign whole C structs of which the
/// datatype names only some members.
pub(super) struct Operand {
    /// The address from which displacements count. It may lie outside the memory.
    pub(super) base: *mut u8,
    _backing: Backing,
}

impl Operand {
    pub(super) fn new(layout: &Layout, count: usize) -> Result<Self, Error> {
        let (low, high) = span(layout, count);
        let len = usize::try_from(high - low + ALIGNMENT as i128).unwrap_or(usize::MAX);
        let (start, backing) = allocate(len).ok_or(Error::NoMemory(len))?;
        let base = start.wrapping_sub(low as usize);
        Ok(Self { base: base.wrapping_add(base.addr().wrapping_neg() % ALIGNMENT), _backing: backing })
    }
}

/// The displacements at which the memory for `count` elements begins and ends. An extent may be negative.
fn span(layout: &Layout, count: usize) -> (i128, i128) {
    let [lower, extent, true_lower, true_extent] =
        [layout.lower_bound(), layout.extent(), layout.true_lower_bound(), layout.true_extent()].map(|it| it as i128);
    let data = (true_lower, true_lower + true_extent);
    let both = (data.0.min(lower + extent.min(0)), data.1.max(lower + extent.max(0)));
    let (low, high) = if both.1 - both.0 < LONGEST_OBJECT { both } else { data };
    let last = (count as i128 - 1) * extent;
    (low + last.min(0), high + last.max(0))
}

fn allocate(len: usize) -> Option<(*mut u8, Backing)> {
    if len <= LONGEST_ON_HEAP {
        let mut memory = try_zeroed(len)?;
        return Some((memory.as_mut_ptr(), Backing::Heap { _memory: memory }));
    }
    let mut memory = MmapOptions::new().len(len).no_reserve_swap().map_anon().ok()?;
    // A huge page would take 2 MiB for each scattered member. A kernel that refuses the advice has none to give.
    let _ = memory.advise(Advice::NoHugePage);
    Some((memory.as_mut_ptr(), Backing::Mapping { _memory: memory }))
}
