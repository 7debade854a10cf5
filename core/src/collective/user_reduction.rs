//! Short reductions by a user's function on one host: the device gathers the operands, and the caller combines them in rank
//! order, with no lock held.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rankwise_algorithms::{Collective, Key, Root};
use rankwise_device::{self as device, Completion, Operation, Origin, Reducer, Region, Started};

use super::staging::{RecvAccess, needs_copies};
use crate::comm::Comm;
use crate::error::{Class, Result};
use crate::request::Request;
use crate::status::StatusKind;

impl Comm {
    /// As [`device::gather_for_operands`], where the gate is open. All ranks get the same answer.
    #[inline]
    pub(super) fn gather_for_operands(&self, key: &Key, origin: Origin) -> Option<Collective> {
        let is_offered = origin == Origin::Program && !self.is_inter() && !self.ranks.spans_jobs;
        device::gather_for_operands(key, &self.ranks.nodes)
            .filter(|_| is_offered && self.instance().controls().device_allowed(key.collective, key.form))
    }

    #[inline(never)]
    pub(super) fn gather_and_combine(&self, operation: &mut Operation, gather: Collective) -> Result<()> {
        let (Operation { key, reducer, send, recv, .. }, mut staging) = (&mut *operation, None);
        if needs_copies(reducer.as_ref(), [send, recv]) {
            // SAFETY: the staging is kept until the collective has ended, below.
            let staged = unsafe { RecvAccess::of(self, key).stage(reducer.as_ref(), [send, recv]) };
            if staged.as_ref().is_err_and(|error| error.class() == Class::NoMem) {
                self.fail_collectives(send.len().max(recv.len()));
            }
            staging = staged?;
        }
        // Its elements give operands the alignment that a function may count on.
        thread_local!(static CACHE: Cell<Vec<u128>> = const { Cell::new(Vec::new()) });
        let mut memory = CACHE.try_with(Cell::take).unwrap_or_default();
        let completion = self.combine_in(&mut memory, operation, gather);
        // While a thread ends, there is nowhere to keep it.
        let _ = CACHE.try_with(|cache| cache.set(memory));
        if staging.is_none() && completion.error.is_none() {
            return Ok(());
        }
        Request::new(self.instance(), Started::Done(completion), StatusKind::Other, staging).wait().result().map(drop)
    }

    fn combine_in(&self, memory: &mut Vec<u128>, reduction: &Operation, gather: Collective) -> Completion {
        let Operation { key, send, recv, reducer: Some(Reducer::User(function)), .. } = reduction else {
            unreachable!("only a user's function is applied here")
        };
        let (bytes, needs_result) = (key.bytes as usize, key.root == Root::None || key.root == Root::Rank(self.rank()));
        let total = if needs_result { bytes * self.size() as usize } else { 0 };
        memory.resize(memory.len().max(total.div_ceil(size_of::<u128>())), 0);
        let operands = memory.as_mut_ptr().cast::<u8>();
        let gathering = Operation {
            key: Key { root: key.root, ..Key::new(gather, key.bytes) },
            send: if key.in_place { recv } else { send }.clone(),
            // SAFETY: the memory has that many bytes, and is left alone until the call has completed.
            recv: unsafe { Region::bytes(operands, total) },
            ..reduction.clone()
        };
        let completion = self.device().complete_collective(|device| self.gate(device, &gathering, Origin::Program));
        if completion.error.is_some() || total == 0 {
            return completion;
        }
        let last = operands.wrapping_add(total - bytes);
        // SAFETY: each operand has `bytes` bytes and is apart from the last, which takes the result.
        let combine = |rank: usize| unsafe { function.apply(last, operands.add(rank * bytes), last, bytes) };
        let combined = catch_unwind(AssertUnwindSafe(|| (0..self.size() as usize - 1).rev().try_for_each(combine)));
        // SAFETY: these bytes are part of the memory, which outlives the copy.
        recv.copy_from(&unsafe { Region::bytes(last, bytes) });
        combined.unwrap_or(Err(device::Error::Callback)).map_or_else(Completion::failed, |()| completion)
    }
}
