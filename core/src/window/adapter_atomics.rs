//! Accumulates through an adapter's atomics, for a window whose program promises that each is on one element.
//!
//! An adapter's atomics are not atomic with a processor's. So in such a window every accumulate on an aligned element of 8
//! bytes goes through the target's adapter, from the target's own host and from the target itself too. Each completes
//! within its call, which keeps them in order.

use rankwise_datatype::{Op, Primitive};
use rankwise_device::{AtomicOperation, Region, RmaOperation as Operation, Route, Update, UpdateKind};

use super::Window;
use super::access::Located;
use crate::buffer::byte_layout;
use crate::error::Result;
use crate::memory::zeroed_copy_buffer;

const WORD: usize = size_of::<u64>();

impl Located<'_> {
    /// Where each of its words lies in the target's part.
    fn words(self) -> impl Iterator<Item = usize> {
        (0..self.len).step_by(WORD).map(move |packed| self.offset.wrapping_add_signed(self.layout.run_from(packed).0))
    }
}

impl Window {
    #[inline(always)]
    pub(super) fn is_for_adapter(&self, at: Located, update: &Update) -> bool {
        #[inline(never)]
        fn is_aligned(at: Located) -> bool {
            at.words().all(|offset| (at.target.address as usize + offset).is_multiple_of(WORD))
        }
        self.uses_adapter_atomics && update.element().size() == WORD && is_aligned(at)
    }

    #[inline(never)]
    pub(super) fn update_through_adapter(
        &self,
        at: Located,
        update: Update,
        operand: Region,
        result: Option<Region>,
    ) -> Result<()> {
        let (mut operands, mut former) = (zeroed_copy_buffer(operand.len())?, zeroed_copy_buffer(at.len)?);
        // SAFETY: the vector outlives the copy.
        unsafe { Region::bytes(operands.as_mut_ptr(), operands.len()) }.copy_from(&operand);
        let operand_len = update.operand_len(WORD);
        for (index, (offset, former)) in at.words().zip(former.as_chunks_mut().0).enumerate() {
            let word = Located { offset, layout: byte_layout(), len: WORD, ..at };
            *former = self.update_word(word, &update, &operands[index * operand_len..][..operand_len])?.to_ne_bytes();
        }
        // SAFETY: the vector outlives the copy.
        result.inspect(|result| result.copy_from(&unsafe { Region::bytes(former.as_ptr(), former.len()) }));
        Ok(())
    }

    /// Returns the former value.
    fn update_word(&self, word: Located, update: &Update, operand: &[u8]) -> Result<u64> {
        let value = |index: usize| u64::from_ne_bytes(operand.as_chunks().0[index]);
        match (update.kind(), update.element()) {
            (UpdateKind::NoOp, _) => self.atomic(word, AtomicOperation::FetchAndAdd(0)),
            (UpdateKind::Reduce(Op::Sum), Primitive::I64 | Primitive::U64) => {
                self.atomic(word, AtomicOperation::FetchAndAdd(value(0)))
            }
            (UpdateKind::CompareAndSwap, _) => self.atomic(word, AtomicOperation::CompareAndSwap(value(1), value(0))),
            _ => {
                let mut expected = 0u64;
                loop {
                    let mut new = expected.to_ne_bytes();
                    // SAFETY: both hold one element, and there is no result.
                    unsafe { update.apply(new.as_mut_ptr(), operand.as_ptr(), std::ptr::null_mut(), WORD) };
                    match self.atomic(word, AtomicOperation::CompareAndSwap(expected, u64::from_ne_bytes(new)))? {
                        found if found == expected => return Ok(found),
                        found => expected = found,
                    }
                }
            }
        }
    }

    fn atomic(&self, word: Located, atomic: AtomicOperation) -> Result<u64> {
        let mut former = [0; WORD];
        // SAFETY: the request is waited for before the array is used again.
        let operation = Operation::Atomic(atomic, unsafe { Region::bytes(former.as_mut_ptr(), WORD) });
        let request = self.issue(word, Route::Adapter(&self.keys[word.rank as usize]), operation, true)?;
        request.map(|request| request.wait().result()).transpose()?;
        Ok(u64::from_ne_bytes(former))
    }
}
