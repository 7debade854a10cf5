//! Writing a plan as straight-line code.

use std::collections::BTreeMap;

use super::hazards::Hazards;
use super::{Action, Buffer, Plan, Side, Span};

/// The completion of a step, for a later one to wait for. The default has happened already.
#[derive(Clone, Copy, Debug, Default)]
pub struct Done(Option<u32>);

/// Collects steps, and orders those that touch the same bytes as they were written. All others may overlap.
///
/// A step on no bytes is left out; both ends of a message know its length, so they leave it out together. Two ranks
/// must write the messages between them in the same order. A send may wait for its receive, so a rank must not
/// receive into what it is sending to a peer that does the same.
#[derive(Debug, Default)]
pub struct Builder {
    actions: Vec<Action>,
    edges: Vec<(u32, u32)>,
    hazards: Hazards,
    /// The predecessors of the next step.
    waits: Vec<u32>,
    sent: BTreeMap<u32, u32>,
    received: BTreeMap<u32, u32>,
    scratch_bytes: u64,
}

impl Builder {
    /// Sets aside `len` bytes of scratch.
    pub fn scratch(&mut self, len: u64) -> Span {
        let span = Span { buffer: Buffer::Scratch, offset: self.scratch_bytes, len };
        self.scratch_bytes = span.offset.checked_add(len).expect("a plan's scratch fits 64 bits");
        span
    }

    /// Makes the next step wait for `steps` too, though it shares no bytes with them.
    pub fn after(&mut self, steps: impl IntoIterator<Item = Done>) -> &mut Self {
        self.waits.extend(steps.into_iter().filter_map(|done| done.0));
        self
    }

    /// One completion that stands for all of `steps`.
    pub fn join(&mut self, steps: impl IntoIterator<Item = Done>) -> Done {
        self.after(steps).skip()
    }

    /// Sends `data` to `to`.
    pub fn send(&mut self, to: u32, data: Span) -> Done {
        if data.len == 0 { self.skip() } else { self.message_to(to, data) }
    }

    /// Receives `data` from `from`.
    pub fn recv(&mut self, from: u32, data: Span) -> Done {
        if data.len == 0 { self.skip() } else { self.message_from(from, data) }
    }

    /// Sends an empty message.
    pub fn signal(&mut self, to: u32) -> Done {
        self.message_to(to, Span::EMPTY)
    }

    /// Receives an empty message.
    pub fn await_signal(&mut self, from: u32) -> Done {
        self.message_from(from, Span::EMPTY)
    }

    /// Receives the `incoming` operand from `from`, and combines it with `local` into `dst`.
    pub fn recv_reduce(&mut self, from: u32, dst: Span, local: Span, incoming: Side) -> Done {
        if dst.len == 0 {
            return self.skip();
        }
        let number = next_number(&mut self.received, from);
        self.push(Action::RecvReduce { from, number, dst, local, incoming })
    }

    /// `dst = left op right`.
    pub fn reduce(&mut self, dst: Span, left: Span, right: Span) -> Done {
        if dst.len == 0 { self.skip() } else { self.push(Action::Reduce { dst, left, right }) }
    }

    /// Combines `local` with `other`, which is the operand on `side`, into `dst`.
    pub fn reduce_with(&mut self, dst: Span, local: Span, other: Span, side: Side) -> Done {
        match side {
            Side::Left => self.reduce(dst, other, local),
            Side::Right => self.reduce(dst, local, other),
        }
    }

    /// Copies `src` to `dst`, unless they are the same span.
    pub fn copy(&mut self, dst: Span, src: Span) -> Done {
        if dst.len == 0 || dst == src { self.skip() } else { self.push(Action::Copy { dst, src }) }
    }

    /// The finished plan.
    pub fn finish(self) -> Plan {
        Plan::new(self.actions, &self.edges, self.scratch_bytes)
    }

    fn message_to(&mut self, to: u32, data: Span) -> Done {
        let number = next_number(&mut self.sent, to);
        self.push(Action::Send { to, data, number })
    }

    fn message_from(&mut self, from: u32, data: Span) -> Done {
        let number = next_number(&mut self.received, from);
        self.push(Action::Recv { from, data, number })
    }

    /// Stands for a step with no work, which is complete as soon as its predecessors are.
    fn skip(&mut self) -> Done {
        if self.waits.len() > 1 { self.push(Action::Join) } else { Done(self.waits.pop()) }
    }

    fn push(&mut self, action: Action) -> Done {
        let step = u32::try_from(self.actions.len()).expect("a plan has fewer than 2^32 steps");
        // Nothing writes to the user's input, so reading it orders nothing.
        for span in action.reads().filter(|span| span.len > 0 && span.buffer != Buffer::Send) {
            self.hazards.read(span, step, &mut self.waits);
        }
        if let Some(span) = action.writes().filter(|span| span.len > 0) {
            self.hazards.write(span, step, &mut self.waits);
        }
        self.waits.sort_unstable();
        self.waits.dedup();
        self.edges.extend(self.waits.drain(..).filter(|&before| before != step).map(|before| (before, step)));
        self.actions.push(action);
        Done(Some(step))
    }
}

fn next_number(counts: &mut BTreeMap<u32, u32>, peer: u32) -> u32 {
    let count = counts.entry(peer).or_default();
    *count += 1;
    *count - 1
}
