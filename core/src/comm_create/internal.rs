//! The communication that makes communicators and windows and serves files, on plain values. No setting chooses its
//! algorithms, and the statistics leave it out.

use std::sync::{Arc, LazyLock};

use bytemuck::Pod;
use rankwise_datatype::{Layout, Primitive};
use rankwise_device::{ContextId, Destination, Origin, Pattern, PeerId, Region};

use crate::buffer::{Buffer, byte_layout};
use crate::collective::{Argument, Arguments, Block, Blocks};
use crate::comm::Comm;
use crate::error::Result;
use crate::instance::Instance;
use crate::op::Op;
use crate::point_to_point::{Message, Mode};
use crate::request::Request;
use crate::{Collective, Root};

/// `values` as an output, whose blocks each hold `per_block` of them.
fn output<T: Pod>(values: &mut [T], per_block: usize) -> Argument<'static> {
    let count = per_block * size_of::<T>();
    Argument::Buffer(Buffer { base: values.as_mut_ptr().cast(), count, layout: byte_layout() })
}

fn arguments<'a>(collective: Collective, root: Root, send: Argument<'a>, recv: Argument<'a>) -> Arguments<'a> {
    Arguments { collective, root, send, recv, op: None }
}

pub(crate) fn bcast<T: Pod>(comm: &Comm, root: u32, values: &mut [T]) -> Result<()> {
    let call = arguments(Collective::Bcast, Root::Rank(root), Argument::Absent, output(values, values.len()));
    // SAFETY: the values are borrowed until the call returns, and any bytes are valid for them.
    unsafe { comm.collective_for(Origin::Library, &call) }
}

/// # Safety
/// `values` stay allocated, and nothing else touches them, until the request has ended.
pub(super) unsafe fn ibcast<T: Pod>(comm: &Comm, root: u32, values: &mut [T]) -> Result<Request> {
    let call = arguments(Collective::Bcast, Root::Rank(root), Argument::Absent, output(values, values.len()));
    // SAFETY: the caller keeps the values until the request has ended, and any bytes are valid for them.
    unsafe { comm.icollective_for(Origin::Library, &call) }
}

/// Every rank's `value`.
pub(crate) fn allgather<T: Pod>(comm: &Comm, value: T) -> Result<Vec<T>> {
    let mut all = vec![value; comm.size() as usize];
    let call = arguments(Collective::Allgather, Root::None, Argument::InPlace, output(&mut all, 1));
    // SAFETY: there is a block for each rank, and any bytes are valid for it.
    unsafe { comm.collective_for(Origin::Library, &call) }?;
    Ok(all)
}

/// The `bytes` of `root`, whose length the others need not know.
pub(super) fn bcast_bytes(comm: &Comm, root: u32, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let mut len = [bytes.len()];
    bcast(comm, root, &mut len)?;
    bytes.resize(len[0], 0);
    bcast(comm, root, &mut bytes).map(|()| bytes)
}

/// Every rank's `bytes`, whose lengths may differ.
pub(super) fn allgather_bytes(comm: &Comm, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let lengths = allgather(comm, bytes.len())?;
    let room = lengths.iter().copied().fold(1, usize::max);
    let mut all = vec![0; room * lengths.len()];
    all[room * comm.rank() as usize..][..bytes.len()].copy_from_slice(bytes);
    let call = arguments(Collective::Allgather, Root::None, Argument::InPlace, output(&mut all, room));
    // SAFETY: there is a block for each rank, and any bytes are valid for it.
    unsafe { comm.collective_for(Origin::Library, &call) }?;
    Ok(all.chunks(room).zip(lengths).map(|(block, len)| block[..len].to_vec()).collect())
}

/// Sends each rank its value, and puts the one from that rank in its place.
pub(crate) fn alltoall<T: Pod>(comm: &Comm, values: &mut [T]) -> Result<()> {
    assert_eq!(values.len(), comm.size() as usize);
    let call = arguments(Collective::Alltoall, Root::None, Argument::InPlace, output(values, 1));
    // SAFETY: there is a value for each rank, and any bytes are valid for it.
    unsafe { comm.collective_for(Origin::Library, &call) }
}

/// Replaces each value with the greatest that any rank has in its place.
pub(crate) fn allreduce_max(comm: &Comm, values: &mut [i64]) -> Result<()> {
    static LAYOUT: LazyLock<Arc<Layout>> = LazyLock::new(|| Layout::primitive(Primitive::I64).into());
    let recv = Argument::Buffer(Buffer { base: values.as_mut_ptr().cast(), count: values.len(), layout: &LAYOUT });
    let op = Some(&Op::Builtin(rankwise_datatype::Op::Max));
    let call = Arguments { op, ..arguments(Collective::Allreduce, Root::None, Argument::InPlace, recv) };
    // SAFETY: the values are borrowed until the call returns.
    unsafe { comm.collective_for(Origin::Library, &call) }
}

/// Sends each rank its list, and returns those that came, end to end in the order of their senders.
pub(super) fn alltoallv<T: Pod>(comm: &Comm, lists: &[Vec<T>]) -> Result<Vec<T>> {
    let sent: Vec<_> = lists.iter().map(Vec::len).collect();
    let mut received = sent.clone();
    alltoall(comm, &mut received)?;

    let packed = |lengths: &[usize]| {
        let lengths = lengths.iter().map(|len| len * size_of::<T>());
        let blocks = lengths.scan(0, |end, count| {
            Some(Block { count, displacement: std::mem::replace(end, *end + count) as isize, layout: byte_layout() })
        });
        let blocks: Vec<_> = blocks.collect();
        move |rank: usize| Ok(blocks[rank])
    };
    let (input, mut all) = (lists.concat(), vec![T::zeroed(); received.iter().sum()]);
    let send = Argument::Blocks(Blocks { base: input.as_ptr().cast(), block: &packed(&sent) });
    let recv = Argument::Blocks(Blocks { base: all.as_mut_ptr().cast(), block: &packed(&received) });
    // SAFETY: the blocks tile the two vectors.
    unsafe { comm.collective_for(Origin::Library, &arguments(Collective::Alltoallv, Root::None, send, recv)) }?;
    Ok(all)
}

/// Another process, with the context and the tag of the messages to and from it. This needs no communicator.
#[derive(Clone, Copy)]
pub(super) struct Partner<'a> {
    pub(super) instance: &'a Instance,
    pub(super) process: PeerId,
    pub(super) context_and_tag: (ContextId, u32),
}

impl Partner<'_> {
    pub(super) fn send<T: Pod>(self, values: &[T]) -> Result<()> {
        // SAFETY: the values are borrowed until the send has ended.
        unsafe { self.isend(values) }.wait().result().map(drop)
    }

    pub(super) fn recv<T: Pod>(self, values: &mut [T]) -> Result<()> {
        // SAFETY: the values are borrowed until the receive has ended, and any bytes are valid for them.
        let into = unsafe { Region::bytes(values.as_mut_ptr().cast(), size_of_val(values)) };
        let (context, tag) = self.context_and_tag;
        let pattern = Pattern::new(context, Some(self.process), Some(tag));
        Message::Receive { pattern, into }.complete(self.instance).result().map(drop)
    }

    /// Sends `ours` to the partner, which does the same, and fills `theirs` with what it sent.
    pub(super) fn sendrecv<T: Pod>(self, ours: &[T], theirs: &mut [T]) -> Result<()> {
        // SAFETY: `ours` is borrowed until the send has ended, which is waited for even if the receive fails.
        let send = unsafe { self.isend(ours) };
        let received = self.recv(theirs);
        send.wait().result().and(received)
    }

    /// # Safety
    /// `values` stay allocated and unchanged until the request has ended.
    unsafe fn isend<T: Pod>(self, values: &[T]) -> Request {
        // SAFETY: the caller keeps the values until the request has ended.
        let data = unsafe { Region::bytes(values.as_ptr().cast(), size_of_val(values)) };
        let (context, tag) = self.context_and_tag;
        let to = Destination { peer: self.process, context, tag, source_rank: self.instance.job_rank() };
        Message::Send { to, data, mode: Mode::Standard }.start(self.instance)
    }
}
