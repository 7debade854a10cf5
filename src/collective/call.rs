//! A collective whose lengths have been checked, and its way into the core.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use rankwise_datatype::Layout;

use crate::error::ensure;
use crate::op::Operation;
use crate::raw::{self, Argument, Arguments, Block, Blocks, Buffer, Collective, Root};
use crate::{Class, Communicator, Element, Result, element};

/// How a slice is divided into blocks.
#[derive(Clone, Copy)]
pub(super) enum Parts<'a> {
    /// One block of this many elements.
    One(usize),
    /// A block of this many for each rank.
    Each(usize),
    /// A block of its own length for each rank.
    Counts(&'a [usize]),
}

#[derive(Clone, Copy)]
enum Side<'a> {
    Absent,
    InPlace,
    Slice(*const u8, Parts<'a>),
}

/// It borrows its slices for `'a`, the output exclusively, and the core reaches no further than the checked [`Parts`].
pub(super) struct Call<'a, T> {
    comm: &'a Communicator<'a>,
    collective: Collective,
    root: Root,
    send: Side<'a>,
    recv: Side<'a>,
    op: Option<&'a raw::Op>,
    layout: &'a Arc<Layout>,
    /// How many of `layout` make a `T`.
    scale: usize,
    slices: PhantomData<&'a mut [T]>,
}

impl<'a, T: Element> Call<'a, T> {
    #[inline(always)]
    pub(super) fn new(comm: &'a Communicator, collective: Collective) -> Self {
        let (send, recv, layout, scale) = (Side::Absent, Side::Absent, element::byte(), element::size::<T>());
        Self { comm, collective, root: Root::None, send, recv, op: None, layout, scale, slices: PhantomData }
    }

    #[inline(always)]
    pub(super) fn rooted(comm: &'a Communicator, collective: Collective, root: usize) -> Result<Self> {
        Ok(Self { root: Root::Rank(comm.member(root, Class::Root)?), ..Self::new(comm, collective) })
    }

    #[inline(always)]
    pub(super) fn combining(self, op: &'a impl Operation<T>) -> Self {
        let (op, layout) = op.bind();
        Self { op: Some(op), layout, scale: 1, ..self }
    }

    #[inline(always)]
    pub(super) fn send(self, data: &'a [T], parts: Parts<'a>) -> Result<Self> {
        self.check("send", data.len(), parts)?;
        Ok(Self { send: Side::Slice(data.as_ptr().cast(), parts), ..self })
    }

    #[inline(always)]
    pub(super) fn recv(self, data: &'a mut [T], parts: Parts<'a>) -> Result<Self> {
        self.check("receive", data.len(), parts)?;
        Ok(Self { recv: Side::Slice(data.as_mut_ptr().cast(), parts), ..self })
    }

    /// `data` is both the input and the output.
    #[inline(always)]
    pub(super) fn in_place(self, data: &'a mut [T], parts: Parts<'a>) -> Result<Self> {
        Self { send: Side::InPlace, ..self }.recv(data, parts)
    }

    /// The sides of a reduce_scatter, whose `counts` divide the input, though the core takes them with the output.
    #[inline(always)]
    pub(super) fn shares(self, send: &'a [T], recv: &'a mut [T], counts: &'a [usize]) -> Result<Self> {
        self.check("send", send.len(), Parts::Counts(counts))?;
        self.check("receive", recv.len(), Parts::One(counts[self.comm.rank()]))?;
        let recv = Side::Slice(recv.as_mut_ptr().cast(), Parts::Counts(counts));
        Self { recv, ..self }.send(send, Parts::One(send.len()))
    }

    /// Divides `len` elements equally among the ranks.
    #[inline(always)]
    pub(super) fn equal_parts(&self, len: usize) -> Result<Parts<'a>> {
        let (collective, ranks) = (self.collective, self.comm.size());
        ensure!(
            len.is_multiple_of(ranks),
            Count,
            "{collective}'s buffer has {len} elements, which do not make equal blocks for {ranks} ranks"
        );
        Ok(Parts::Each(len / ranks))
    }

    #[inline(always)]
    fn check(&self, side: &str, len: usize, parts: Parts) -> Result<()> {
        let (collective, ranks) = (self.collective, self.comm.size());
        match parts {
            Parts::One(count) => {
                ensure!(len == count, Count, "{collective}'s {side} buffer has {len} elements, but needs {count}");
            }
            Parts::Each(count) => ensure!(
                count.checked_mul(ranks) == Some(len),
                Count,
                "{collective}'s {side} buffer has {len} elements, but needs {count} for each of {ranks} ranks"
            ),
            Parts::Counts(counts) => {
                let (given, total) = (counts.len(), counts.iter().map(|&count| count as u128).sum::<u128>());
                ensure!(
                    given == ranks,
                    Count,
                    "{collective}'s {side} buffer has {given} counts, but needs one for each of {ranks} ranks"
                );
                ensure!(
                    total == len as u128,
                    Count,
                    "{collective}'s {side} buffer has {len} elements, but its counts add up to {total}"
                );
            }
        }
        Ok(())
    }

    /// Describes the blocks of `side`, if it has counts. Asked in order, it takes a constant time for each.
    #[inline(always)]
    fn blocks(&self, side: Side<'a>) -> impl Fn(usize) -> Result<Block<'a>> {
        let counts = if let Side::Slice(_, Parts::Counts(counts)) = side { counts } else { &[] };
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
    fn lower<R>(&self, enter: impl FnOnce(&Arguments) -> R) -> R {
        let (send_blocks, recv_blocks) = (self.blocks(self.send), self.blocks(self.recv));
        let (send_blocks, recv_blocks) = (|index| send_blocks(index), |index| recv_blocks(index));
        let argument = |side, block| match side {
            Side::Absent => Argument::Absent,
            Side::InPlace => Argument::InPlace,
            Side::Slice(base, Parts::One(count) | Parts::Each(count)) => {
                Argument::Buffer(Buffer { base, count: count * self.scale, layout: self.layout })
            }
            Side::Slice(base, Parts::Counts(_)) => Argument::Blocks(Blocks { base, block }),
        };
        let (send, recv) = (argument(self.send, &send_blocks), argument(self.recv, &recv_blocks));
        enter(&Arguments { collective: self.collective, root: self.root, send, recv, op: self.op })
    }

    #[inline(always)]
    pub(super) fn run(self) -> Result<()> {
        // SAFETY: the slices are borrowed until the call returns, and any bytes are a `T`.
        self.lower(|arguments| unsafe { self.comm.raw.collective(arguments) })
    }

    /// # Safety
    /// The slices stay allocated, and nothing else touches them, until the request has ended.
    #[inline(always)]
    pub(super) unsafe fn start(self) -> Result<raw::Request> {
        // SAFETY: the caller's promise, and any bytes are a `T`.
        self.lower(|arguments| unsafe { self.comm.raw.icollective(arguments) })
    }
}
