//! One process's buffers, and the rules for touching them.

use std::ops::Range;

use super::terms::Value;
use super::{Fault, FaultKind};
use crate::analysis::contract::Contract;
use crate::{Action, Buffer, Plan, Span};

/// The cells of `Send`, `Recv` and `Scratch`, end to end.
pub(super) struct Memory {
    cells: Vec<Option<Value>>,
    writable: Vec<bool>,
    /// Each buffer's first cell, and its length in bytes.
    buffers: [(usize, u64); 3],
    cell_bytes: u64,
}

impl Memory {
    pub(super) fn new(process: u32, contract: &Contract, plan: &Plan, cell_bytes: u64) -> Self {
        let outputs = contract.promises.iter().map(|promise| promise.span);
        let scratch = Span::whole(Buffer::Scratch, plan.scratch_bytes() / cell_bytes * cell_bytes);
        let mut count = 0;
        let buffers = [Buffer::Send, Buffer::Recv, Buffer::Scratch].map(|buffer| {
            let spans = outputs.clone().chain([contract.input, scratch]).filter(|span| span.buffer == buffer);
            let (first, len) = (count, spans.map(Span::end).max().unwrap_or(0));
            count += (len / cell_bytes) as usize;
            (first, len)
        });
        let mut memory = Self { cells: vec![None; count], writable: vec![false; count], buffers, cell_bytes };
        for (cell, value) in (0..).zip(memory.cells_mut(contract.input)) {
            *value = Some(Value { term: process, cell });
        }
        for span in outputs.chain([scratch]) {
            let range = memory.range(span);
            memory.writable[range].fill(true);
        }
        memory
    }

    /// Checks each step of `plan` on its own. The other methods take only spans that have passed.
    pub(super) fn check_accesses(&self, process: u32, plan: &Plan, element_bytes: u64) -> Result<(), Fault> {
        (0..).zip(plan.steps()).try_for_each(|(index, step)| match self.misuse(step.action, element_bytes) {
            Some(why) => Err(Fault::at_step(FaultKind::BadAccess, process, plan, index, why)),
            None => Ok(()),
        })
    }

    fn misuse(&self, action: Action, element_bytes: u64) -> Option<&'static str> {
        for span in action.reads().chain(action.writes()) {
            if span.end() > self.buffers[span.buffer as usize].1 {
                return Some("it leaves its buffer");
            }
            if element_bytes > 1
                && !(span.offset.is_multiple_of(element_bytes) && span.len.is_multiple_of(element_bytes))
            {
                return Some("it splits an element");
            }
        }
        let dst = action.writes()?;
        if self.writable[self.range(dst)].contains(&false) {
            return Some("it writes to bytes that must be left alone");
        }
        let may_alias = !matches!(action, Action::Copy { .. });
        let fits = |operand: Span| operand.len == dst.len && (may_alias && operand == dst || !operand.overlaps(dst));
        (!action.reads().all(fits)).then_some("its spans differ in length, or overlap")
    }

    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    pub(super) fn cell_of(&self, offset: u64) -> usize {
        (offset / self.cell_bytes) as usize
    }

    /// The cells of `span`, among those of all buffers.
    pub(super) fn range(&self, span: Span) -> Range<usize> {
        let first = self.buffers[span.buffer as usize].0 + self.cell_of(span.offset);
        first..first + self.cell_of(span.len)
    }

    pub(super) fn cells(&self, span: Span) -> &[Option<Value>] {
        &self.cells[self.range(span)]
    }

    pub(super) fn cells_mut(&mut self, span: Span) -> &mut [Option<Value>] {
        let range = self.range(span);
        &mut self.cells[range]
    }

    /// Puts the values of `span` in `into`, unless some are unwritten.
    pub(super) fn load(&self, span: Span, into: &mut Vec<Value>) -> Option<()> {
        let cells = self.cells(span);
        into.clear();
        into.extend(cells.iter().flatten());
        (into.len() == cells.len()).then_some(())
    }
}
