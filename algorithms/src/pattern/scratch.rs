//! Scratch that is used more than once, and set aside only if it is used at all.

use crate::{Builder, Side, Span};

/// A few equal buffers that a pipeline takes in turn, which bounds its memory and keeps it in cache.
pub(crate) struct Slots {
    slots: Vec<Option<Span>>,
    slot_bytes: u64,
}

impl Slots {
    /// Enough slots for a pipeline's stage not to wait for the next. It is even, so two interleaved pipelines never
    /// share a slot.
    pub(crate) const PIPELINE: u32 = 8;

    pub(crate) fn new(count: u32, slot_bytes: u64) -> Self {
        Self { slots: vec![None; count as usize], slot_bytes }
    }

    /// The first `len` bytes of the slot for `turn`.
    pub(crate) fn get(&mut self, plan: &mut Builder, turn: u32, len: u64) -> Span {
        let index = turn as usize % self.slots.len();
        self.slots[index].get_or_insert_with(|| plan.scratch(self.slot_bytes)).slice(0, len)
    }
}

/// Destinations for a known number of partial results. They alternate between the output and a spare buffer, so that
/// one can be sent while the next arrives, and the last is the output, so that nothing is copied.
pub(crate) struct Alternating {
    output: Span,
    spare: Slots,
    left: u32,
}

impl Alternating {
    pub(crate) fn new(output: Span, results: u32) -> Self {
        Self { output, spare: Slots::new(1, output.len), left: results }
    }

    pub(crate) fn next(&mut self, plan: &mut Builder) -> Span {
        self.left -= 1;
        if self.left.is_multiple_of(2) { self.output } else { self.spare(plan) }
    }

    pub(crate) fn spare(&mut self, plan: &mut Builder) -> Span {
        self.spare.get(plan, 0, self.output.len)
    }
}

impl Builder {
    /// Receives the `incoming` operand and combines it with `local`, which this round also sends, into `dst`. Where
    /// `dst` is `local` it cannot be written until the send is over, so the operand waits in the spare buffer.
    pub(crate) fn recv_reduce_beside_send(
        &mut self,
        from: u32,
        results: &mut Alternating,
        local: Span,
        incoming: Side,
    ) -> Span {
        let dst = results.next(self);
        if dst == local {
            let spare = results.spare(self);
            self.recv(from, spare);
            self.reduce_with(dst, local, spare, incoming);
        } else {
            self.recv_reduce(from, dst, local, incoming);
        }
        dst
    }
}
