//! Checking a collective's slices, and turning them into the core's arguments.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use rankwise_core::{self as core, Argument, Arguments, Block, Blocks, Buffer, Collective, Significance, ensure};
use rankwise_datatype::Layout;

use crate::op::Operation;
use crate::{Class, Communicator, Element, Result, Root, element, universe};

/// How a slice is divided into blocks.
#[derive(Clone, Copy)]
pub(super) enum Parts<'a> {
    /// One block of this many elements.
    One(usize),
    /// A block of this many for each rank or neighbour.
    Each(usize),
    /// A block for each, all of any one length.
    Equal,
    /// A block of its own length for each.
    Counts(&'a [usize]),
}

#[derive(Clone, Copy)]
enum Side<'a> {
    Absent,
    InPlace,
    /// The elements in each block.
    Uniform(*const u8, usize),
    Listed(*const u8, &'a [usize]),
}

/// It borrows its slices for `'a`, the output exclusively, and the core reaches no further than the checked [`Parts`].
pub(super) struct Call<'a, T> {
    comm: &'a Communicator,
    collective: Collective,
    root: core::Root,
    /// The sides that mean something on this rank. The others are ignored.
    pub(super) sides: Significance,
    /// How many blocks the send and the receive side have.
    blocks: (usize, usize),
    send: Side<'a>,
    recv: Side<'a>,
    op: Option<&'a core::Op>,
    layout: &'a Arc<Layout>,
    /// How many of `layout` make a `T`.
    scale: usize,
    slices: PhantomData<&'a mut [T]>,
}

impl<'a, T: Element> Call<'a, T> {
    #[inline(always)]
    pub(super) fn new(comm: &'a Communicator, collective: Collective) -> Result<Self> {
        Self::rooted(comm, collective, Root::Elsewhere)
    }

    #[inline(always)]
    pub(super) fn rooted(comm: &'a Communicator, collective: Collective, root: impl Into<Root>) -> Result<Self> {
        universe::require_job()?;
        let root = match root.into() {
            Root::Rank(rank) => core::Root::Rank(comm.peer(rank, Class::Root)?),
            Root::Here => core::Root::Here,
            Root::Elsewhere => core::Root::None,
        };
        Ok(Self {
            comm,
            collective,
            root,
            sides: comm.core.significance(collective, root)?,
            blocks: comm.core.block_counts(collective, false)?,
            send: Side::Absent,
            recv: Side::Absent,
            op: None,
            layout: core::byte_layout(),
            scale: element::size::<T>(),
            slices: PhantomData,
        })
    }

    #[inline(always)]
    pub(super) fn with_op(self, op: &'a impl Operation<T>) -> Self {
        let (op, layout) = op.bind();
        Self { op: Some(op), layout, scale: 1, ..self }
    }

    #[inline(always)]
    pub(super) fn send(self, data: &'a [T], parts: Parts<'a>) -> Result<Self> {
        if !self.sides.send {
            return Ok(self);
        }
        Ok(Self { send: self.check("send", data, parts, self.blocks.0)?, ..self })
    }

    #[inline(always)]
    pub(super) fn recv(self, data: &'a mut [T], parts: Parts<'a>) -> Result<Self> {
        if !self.sides.recv {
            return Ok(self);
        }
        Ok(Self { recv: self.check("receive", &raw mut *data, parts, self.blocks.1)?, ..self })
    }

    /// `data` is both the input and the output.
    #[inline(always)]
    pub(super) fn in_place(self, data: &'a mut [T], parts: Parts<'a>) -> Result<Self> {
        Self { send: Side::InPlace, ..self }.recv(data, parts)
    }

    /// The sides of a reduce_scatter, whose `counts` divide the input, though the core takes them with the output.
    #[inline(always)]
    pub(super) fn reduce_scatter_sides(self, send: &'a [T], recv: &'a mut [T], counts: &'a [usize]) -> Result<Self> {
        self.check("send", send, Parts::Counts(counts), self.blocks.0)?;
        self.check("receive", recv, Parts::One(counts[self.comm.rank()]), 1)?;
        let (send, recv) =
            (Side::Uniform(send.as_ptr().cast(), send.len()), Side::Listed(recv.as_mut_ptr().cast(), counts));
        Ok(Self { send, recv, ..self })
    }

    /// Checks that the block which this rank sends itself fills its place. The core allows a place to be longer, as C does.
    #[inline(always)]
    pub(super) fn check_own_block(self) -> Result<Self> {
        let own = |side| match side {
            Side::Absent | Side::InPlace => None,
            Side::Uniform(_, count) => Some(count),
            Side::Listed(_, counts) => counts.get(self.comm.rank()).copied(),
        };
        if let Some((given, taken)) = own(self.send).zip(own(self.recv)).filter(|_| !self.comm.core.is_inter()) {
            let collective = self.collective;
            ensure!(
                given >= taken,
                Count,
                "{collective} has this rank send {given} elements, but receive its own as {taken}"
            );
        }
        Ok(self)
    }

    /// Blocks as long as this rank's own, which is `count`. Those of another group may have another length.
    #[inline(always)]
    pub(super) fn blocks_like_own(&self, count: usize) -> Parts<'a> {
        if self.comm.core.is_inter() { Parts::Equal } else { Parts::Each(count) }
    }

    /// `data` as a side of `blocks` blocks, if `parts` fill it.
    #[inline(always)]
    fn check(&self, side: &str, data: *const [T], parts: Parts<'a>, blocks: usize) -> Result<Side<'a>> {
        let (collective, base, len) = (self.collective, data.cast(), data.len());
        let whom = if collective.is_neighborhood() { "neighbours" } else { "ranks" };
        match parts {
            Parts::One(count) => {
                ensure!(len == count, Count, "{collective}'s {side} buffer has {len} elements, but needs {count}");
                Ok(Side::Uniform(base, count))
            }
            Parts::Each(count) => {
                ensure!(
                    count.checked_mul(blocks) == Some(len),
                    Count,
                    "{collective}'s {side} buffer has {len} elements, but needs {count} for each of {blocks} {whom}"
                );
                Ok(Side::Uniform(base, count))
            }
            Parts::Equal => {
                ensure!(
                    len.is_multiple_of(blocks),
                    Count,
                    "{collective}'s {side} buffer has {len} elements, which do not make equal blocks for {blocks} {whom}"
                );
                Ok(Side::Uniform(base, len.checked_div(blocks).unwrap_or(0)))
            }
            Parts::Counts(counts) => {
                let (given, total) = (counts.len(), counts.iter().map(|&count| count as u128).sum::<u128>());
                ensure!(
                    given == blocks,
                    Count,
                    "{collective}'s {side} buffer has {given} counts, but needs one for each of {blocks} {whom}"
                );
                ensure!(
                    total == len as u128,
                    Count,
                    "{collective}'s {side} buffer has {len} elements, but its counts add up to {total}"
                );
                Ok(Side::Listed(base, counts))
            }
        }
    }

    /// Describes the blocks of `side`, if it has counts. Asked in order, it takes a constant time for each.
    #[inline(always)]
    fn describe(&self, side: Side<'a>) -> impl Fn(usize) -> Result<Block<'a>> {
        let counts = if let Side::Listed(_, counts) = side { counts } else { &[] };
        let cursor = Cell::new((0, 0));
        move |index| {
            let (from, passed) = Some(cursor.get()).filter(|&(from, _)| from <= index).unwrap_or((0, 0));
            let before = passed + counts[from..index].iter().sum::<usize>();
            cursor.set((index, before));
            let displacement = (before * size_of::<T>()).cast_signed();
            Ok(Block { count: counts[index] * self.scale, displacement, layout: self.layout })
        }
    }

    #[inline(always)]
    fn with_arguments<R>(&self, enter: impl FnOnce(&Arguments) -> R) -> R {
        let (send_blocks, recv_blocks) = (self.describe(self.send), self.describe(self.recv));
        let (send_blocks, recv_blocks) = (|index| send_blocks(index), |index| recv_blocks(index));
        let argument = |side, block| match side {
            Side::Absent => Argument::Absent,
            Side::InPlace => Argument::InPlace,
            Side::Uniform(base, count) => {
                Argument::Buffer(Buffer { base, count: count * self.scale, layout: self.layout })
            }
            Side::Listed(base, _) => Argument::Blocks(Blocks { base, block }),
        };
        let (send, recv) = (argument(self.send, &send_blocks), argument(self.recv, &recv_blocks));
        enter(&Arguments { collective: self.collective, root: self.root, send, recv, op: self.op })
    }

    #[inline(always)]
    fn begin(&self, is_blocking: bool) -> Option<core::profile::Call> {
        let block = |side| {
            if let Side::Uniform(_, count) = side { Some(count * self.scale * self.layout.size()) } else { None }
        };
        crate::profile::begin_collective(self.collective, is_blocking, &self.comm.core, || {
            block(self.recv).or(block(self.send))
        })
    }

    #[inline(always)]
    pub(super) fn run(self) -> Result<()> {
        let _call = self.begin(true);
        // SAFETY: the slices are borrowed until the call returns, and any bytes are a `T`.
        self.with_arguments(|arguments| unsafe { self.comm.core.collective(arguments) })
    }

    /// # Safety
    /// The slices stay allocated, and nothing else touches them, until the request has ended.
    #[inline(always)]
    pub(super) unsafe fn start(self) -> Result<core::Request> {
        let _call = self.begin(false);
        // SAFETY: the caller keeps the slices until the request has ended, and any bytes are a `T`.
        self.with_arguments(|arguments| unsafe { self.comm.core.icollective(arguments) })
    }

    /// The slices are not touched until the result is started.
    pub(super) fn prepare(self) -> Result<core::Request> {
        self.with_arguments(|arguments| self.comm.core.collective_init(arguments))
    }
}
