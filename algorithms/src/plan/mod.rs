//! A plan: one rank's part in a collective, as steps on symbolic buffers and the order among them.

mod builder;
mod hazards;

pub use builder::{Builder, Done};

/// One of the three stretches of packed bytes that a plan works on.
///
/// `Send` and `Recv` are the user's arguments with their blocks end to end, in the order of ranks or neighbours, so
/// a plan sees no datatype and no displacement. A plan never writes to `Send`. It may use `Recv` for partial
/// results, but leaves alone what the collective does not define: exscan's on rank 0, and a null neighbour's block.
///
/// Bcast has only `Recv`. In place, there is no `Send` and the input comes from `Recv`, which in the reduce_scatters
/// is then the whole vector, with the result at its start. The in-place root of scatter(v) has only `Send`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// The user's input.
    Send,
    /// The user's output.
    Recv,
    /// [`Plan::scratch_bytes`] of memory, whose first contents do not matter.
    Scratch,
}

/// A range of packed bytes. In a reduction it holds whole elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// Where it lies.
    pub buffer: Buffer,
    /// Its first byte.
    pub offset: u64,
    /// Its length.
    pub len: u64,
}

impl Span {
    /// No bytes: the data of a message that only signals.
    pub const EMPTY: Self = Self::whole(Buffer::Scratch, 0);

    /// The first `len` bytes of `buffer`.
    pub const fn whole(buffer: Buffer, len: u64) -> Self {
        Self { buffer, offset: 0, len }
    }

    /// The offset just past it.
    pub const fn end(self) -> u64 {
        self.offset + self.len
    }

    /// The `len` bytes that begin `offset` bytes into it.
    ///
    /// # Panics
    /// If they are not all inside it.
    pub fn slice(self, offset: u64, len: u64) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "{len} bytes at {offset} lie outside {self:?}");
        Self { buffer: self.buffer, offset: self.offset + offset, len }
    }

    /// Its first `len` bytes, and the rest.
    pub(crate) fn split_at(self, len: u64) -> [Self; 2] {
        [self.slice(0, len), self.slice(len, self.len - len)]
    }

    /// Itself, unless it is the user's input.
    pub(crate) fn writable(self) -> Option<Self> {
        (self.buffer != Buffer::Send).then_some(self)
    }

    /// Whether it shares a byte with `other`.
    pub fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer && self.offset.max(other.offset) < self.end().min(other.end())
    }
}

/// An operand's place in `left op right`. MPI's user functions call the left one `in` and the right one `inout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The operand from the lower ranks.
    Left,
    /// The operand from the higher ranks.
    Right,
}

/// What a step does.
///
/// A message's `number` counts the plan's messages from its sender to its receiver, from 0. The two ends have the same
/// number and length, and no rank sends to itself. The spans of one step are of one length, and its `dst` is either
/// exactly one of its operands or apart from both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Sends `data`. It is complete when `data` may be reused, which may take the matching receive.
    Send {
        /// The receiver.
        to: u32,
        /// The bytes to send.
        data: Span,
        /// The message's number.
        number: u32,
    },
    /// Receives into `data`.
    Recv {
        /// The sender.
        from: u32,
        /// Where the bytes go.
        data: Span,
        /// The message's number.
        number: u32,
    },
    /// Receives an operand and combines it with `local`. Where `dst` is not `local`, the bytes may land in `dst` first.
    RecvReduce {
        /// The sender.
        from: u32,
        /// The message's number.
        number: u32,
        /// Where the result goes.
        dst: Span,
        /// The operand that is here already.
        local: Span,
        /// Which operand the message is.
        incoming: Side,
    },
    /// `dst = left op right`.
    Reduce {
        /// Where the result goes.
        dst: Span,
        /// The operand from the lower ranks.
        left: Span,
        /// The operand from the higher ranks.
        right: Span,
    },
    /// Copies between spans that do not overlap.
    Copy {
        /// Where the bytes go.
        dst: Span,
        /// Where they come from.
        src: Span,
    },
    /// No work: it only gathers dependencies.
    Join,
}

impl Action {
    /// The spans that it reads.
    pub fn reads(&self) -> impl Iterator<Item = Span> + use<> {
        let spans = match *self {
            Self::Send { data: span, .. } | Self::RecvReduce { local: span, .. } | Self::Copy { src: span, .. } => {
                [Some(span), None]
            }
            Self::Reduce { left, right, .. } => [Some(left), Some(right)],
            Self::Recv { .. } | Self::Join => [None, None],
        };
        spans.into_iter().flatten()
    }

    /// The span that it writes.
    pub fn writes(&self) -> Option<Span> {
        match *self {
            Self::Recv { data, .. } => Some(data),
            Self::RecvReduce { dst, .. } | Self::Reduce { dst, .. } | Self::Copy { dst, .. } => Some(dst),
            Self::Send { .. } | Self::Join => None,
        }
    }
}

/// An action, and how many steps must complete before it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// What it does.
    pub action: Action,
    /// The number of its predecessors, all of which have lower indexes.
    pub waits_for: u32,
}

/// One rank's steps. It is complete when all of them are, so one with no steps is complete at once.
///
/// Steps that are ready together are best started in the order listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    steps: Vec<Step>,
    /// Where each step's successors begin in `successors`, and then the end.
    starts: Vec<u32>,
    successors: Vec<u32>,
    roots: Vec<u32>,
    scratch_bytes: u64,
}

impl Plan {
    /// A plan from its actions and its edges `(before, after)`, which are distinct and sorted by `after`.
    pub(crate) fn new(actions: Vec<Action>, edges: &[(u32, u32)], scratch_bytes: u64) -> Self {
        let mut steps: Vec<_> = actions.into_iter().map(|action| Step { action, waits_for: 0 }).collect();
        let mut starts = vec![0; steps.len() + 1];
        for &(before, after) in edges {
            starts[before as usize] += 1;
            steps[after as usize].waits_for += 1;
        }
        for index in 0..steps.len() {
            starts[index + 1] += starts[index];
        }
        let mut successors = vec![0; edges.len()];
        for &(before, after) in edges.iter().rev() {
            starts[before as usize] -= 1;
            successors[starts[before as usize] as usize] = after;
        }
        let roots = (0..).zip(&steps).filter(|(_, step)| step.waits_for == 0).map(|(index, _)| index).collect();
        Self { steps, starts, successors, roots, scratch_bytes }
    }

    /// The steps.
    #[inline]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The steps that wait for step `index`, in order.
    #[inline]
    pub fn successors(&self, index: u32) -> &[u32] {
        &self.successors[self.starts[index as usize] as usize..self.starts[index as usize + 1] as usize]
    }

    /// The steps that wait for nothing, in order.
    #[inline]
    pub fn roots(&self) -> &[u32] {
        &self.roots
    }

    /// The size of [`Buffer::Scratch`].
    #[inline]
    pub fn scratch_bytes(&self) -> u64 {
        self.scratch_bytes
    }
}
