//! The operation of a reduction, as the device applies it to packed operands.

use std::sync::Arc;

use rankwise_algorithms::Side;
use rankwise_datatype::{Kernel, Op, Primitive};

use super::Region;
use crate::error::Error;

/// A multiple of the packed size of every element that a [`Kernel`] takes, and of a cache line. Data cut at multiples of
/// it can be reduced piece by piece.
pub(crate) const FRAGMENT_ALIGN: usize = 960;

/// A reduction that calls the user's code. The device holds no lock meanwhile.
pub trait UserReduction: Send + Sync {
    /// `dst = left op right`, on `bytes` of whole packed elements. An error fails the reduction on the ranks that
    /// need this result.
    ///
    /// # Safety
    /// All three are valid for `bytes`, and `dst` is either exactly one of the others or apart from both.
    unsafe fn apply(&self, dst: *mut u8, left: *const u8, right: *const u8, bytes: usize) -> Result<(), Error>;
}

/// How a reduction combines its operands.
#[derive(Clone)]
pub enum Reducer {
    /// One of MPI's operations.
    Builtin {
        /// Which.
        op: Op,
        /// The type of the elements.
        element: Primitive,
        /// Its code for that type.
        kernel: Kernel,
    },
    /// The user's.
    User(Arc<dyn UserReduction>),
}

/// Turns a receive into `buffer = local op message`, or the other way round, straight out of the transport's memory.
#[derive(Clone)]
pub(crate) struct Fold {
    pub(crate) kernel: Kernel,
    pub(crate) local: Region,
    pub(crate) incoming: Side,
}

impl Fold {
    /// Combines `piece`, which begins `offset` bytes into the message.
    #[inline]
    pub(crate) fn apply(&self, into: &Region, offset: usize, piece: &[u8]) {
        let (dst, local) = (into.at(offset, piece.len()), self.local.at(offset, piece.len()).cast_const());
        let (left, right) = match self.incoming {
            Side::Left => (piece.as_ptr(), local),
            Side::Right => (local, piece.as_ptr()),
        };
        // SAFETY: `at` checked the ranges, and a plan's `dst` is its local operand or apart from it.
        unsafe { self.kernel.apply(dst, left, right, piece.len()) }
    }
}
