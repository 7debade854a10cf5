//! What an accumulate does to the elements at its target.

use std::{ptr, slice};

use rankwise_datatype::{Kernel, Op, Primitive};

use crate::memory::copy;

/// The operation of an accumulate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateKind {
    /// One of MPI's reductions.
    Reduce(Op),
    /// `MPI_REPLACE`.
    Replace,
    /// `MPI_NO_OP`, which has no operand.
    NoOp,
    /// Its operand is the new element, and then the one to compare with.
    CompareAndSwap,
}

/// An operation on elements of one type, each of which it changes atomically.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    kind: UpdateKind,
    element: Primitive,
    kernel: Option<Kernel>,
}

const OTHER_KINDS: [UpdateKind; 3] = [UpdateKind::Replace, UpdateKind::NoOp, UpdateKind::CompareAndSwap];

impl Update {
    /// There is none if MPI forbids the pair.
    #[inline]
    pub fn new(kind: UpdateKind, element: Primitive) -> Option<Self> {
        let kernel = if let UpdateKind::Reduce(op) = kind { Some(Kernel::new(op, element)?) } else { None };
        Some(Self { kind, element, kernel })
    }

    /// Its operation.
    pub fn kind(&self) -> UpdateKind {
        self.kind
    }

    /// The type of its elements.
    pub fn element(&self) -> Primitive {
        self.element
    }

    pub(super) fn to_wire(self) -> [u8; 2] {
        let kind = match self.kind {
            UpdateKind::Reduce(op) => OTHER_KINDS.len() + op as usize,
            other => OTHER_KINDS.iter().take_while(|&&kind| kind != other).count(),
        };
        [kind as u8, self.element as u8]
    }

    pub(super) fn from_wire([kind, element]: [u8; 2]) -> Option<Self> {
        let kind = match usize::from(kind).checked_sub(OTHER_KINDS.len()) {
            Some(op) => UpdateKind::Reduce(*Op::ALL.get(op)?),
            None => OTHER_KINDS[usize::from(kind)],
        };
        Self::new(kind, *Primitive::ALL.get(usize::from(element))?)
    }

    /// The bytes of operand that go with `len` bytes at the target.
    #[inline]
    pub fn operand_len(&self, len: usize) -> usize {
        match self.kind {
            UpdateKind::NoOp => 0,
            UpdateKind::CompareAndSwap => 2 * len,
            _ => len,
        }
    }

    /// The bytes that lie between the two members of an element, at the target. Only `MPI_SHORT_INT` has any.
    #[inline]
    pub(super) fn inner_gap(&self) -> usize {
        if self.element == Primitive::ShortInt { 2 } else { 0 }
    }

    /// Updates `len` bytes of whole packed elements, and stores their former values at `result` unless that is null.
    ///
    /// # Safety
    /// `target` and `result` are writable for `len` bytes, and `operand` is readable for [its length](Self::operand_len).
    #[inline(always)]
    pub unsafe fn apply(&self, target: *mut u8, operand: *const u8, result: *mut u8, len: usize) {
        // SAFETY: each pointer is used for no more than the caller gives, and `copy` allows for overlap.
        unsafe {
            if !result.is_null() {
                copy(target, result, len);
            }
            match (self.kernel, self.kind) {
                (Some(kernel), _) => kernel.apply(target, target, operand, len),
                (_, UpdateKind::Replace) => copy(operand, target, len),
                (_, UpdateKind::CompareAndSwap)
                    if slice::from_raw_parts(target, len) == slice::from_raw_parts(operand.add(len), len) =>
                {
                    copy(operand, target, len);
                }
                _ => {}
            }
        }
    }

    /// As [`apply`](Self::apply), to one element that has an [inner gap](Self::inner_gap) at the target.
    ///
    /// # Safety
    /// As for `apply`, and `target` has the gap besides.
    pub(super) unsafe fn apply_around_gap(&self, target: *mut u8, operand: *const u8, result: *mut u8) {
        let mut packed = [0u8; 6];
        let packed = packed.as_mut_ptr();
        // SAFETY: the element is a `short` at 0 and an `int` at 4, and `packed` holds both.
        unsafe {
            ptr::copy(target, packed, 2);
            ptr::copy(target.add(4), packed.add(2), 4);
            self.apply(packed, operand, result, 6);
            if self.kind != UpdateKind::NoOp {
                ptr::copy(packed, target, 2);
                ptr::copy(packed.add(2), target.add(4), 4);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rankwise_datatype::Layout;

    use super::*;

    #[test]
    fn every_update_survives_the_wire() {
        for kind in Op::ALL.map(UpdateKind::Reduce).into_iter().chain(OTHER_KINDS) {
            for update in Primitive::ALL.into_iter().filter_map(|element| Update::new(kind, element)) {
                let read = Update::from_wire(update.to_wire()).unwrap();
                assert_eq!((read.kind, read.element), (kind, update.element));
            }
        }
    }

    #[test]
    fn inner_gaps_are_those_of_the_layouts() {
        for element in Primitive::ALL {
            let (update, layout) = (Update::new(UpdateKind::NoOp, element).unwrap(), Layout::primitive(element));
            assert_eq!(update.inner_gap(), layout.true_extent().cast_unsigned() - layout.size(), "{element:?}");
        }
    }
}
