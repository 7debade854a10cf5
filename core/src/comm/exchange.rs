//! The core's own communication, on plain values. No setting steers it, and the statistics leave it out.

use std::sync::{Arc, LazyLock};

use bytemuck::Pod;
use rankwise_datatype::{Layout, Primitive};
use rankwise_device::{Label, Origin, Region};

use super::{Comm, PRIVATE};
use crate::Result;
use crate::point_to_point::Message;
use crate::{Argument, Arguments, Block, Blocks, Buffer, Collective, Mode, Request, Root};

static BYTE: LazyLock<Arc<Layout>> = LazyLock::new(|| Arc::new(Layout::primitive(Primitive::Byte)));

/// `values` as an output, whose blocks each hold `per_block` of them.
fn output<T: Pod>(values: &mut [T], per_block: usize) -> Argument<'static> {
    Argument::Buffer(Buffer { base: values.as_mut_ptr().cast(), count: per_block * size_of::<T>(), layout: &BYTE })
}

impl Comm {
    /// # Safety
    /// The buffer contract.
    unsafe fn privately<'a>(
        &self,
        collective: Collective,
        root: Root,
        send: Argument<'a>,
        recv: Argument<'a>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.collective_for(Origin::Library, &Arguments { collective, root, send, recv, op: None }) }
    }

    pub(super) fn share<T: Pod>(&self, root: u32, values: &mut [T]) -> Result<()> {
        // SAFETY: the values are borrowed until the call returns, and any bytes are valid for them.
        unsafe { self.privately(Collective::Bcast, Root::Rank(root), Argument::Absent, output(values, values.len())) }
    }

    /// Starts a [`share`](Self::share).
    ///
    /// # Safety
    /// The buffer contract.
    pub(super) unsafe fn start_sharing<T: Pod>(&self, root: u32, values: &mut [T]) -> Result<Request> {
        let (collective, root, recv) = (Collective::Bcast, Root::Rank(root), output(values, values.len()));
        // SAFETY: the caller's promise.
        unsafe {
            self.icollective_for(
                Origin::Library,
                &Arguments { collective, root, send: Argument::Absent, recv, op: None },
            )
        }
    }

    /// Every rank's `value`.
    pub(super) fn collect<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size() as usize];
        // SAFETY: there is a block for each rank, and any bytes are valid for it.
        unsafe { self.privately(Collective::Allgather, Root::None, Argument::InPlace, output(&mut all, 1)) }?;
        Ok(all)
    }

    /// Sends each rank its list, and returns those that came, end to end in the order of their senders.
    pub(super) fn deal<T: Pod>(&self, lists: &[Vec<T>]) -> Result<Vec<T>> {
        let sent: Vec<_> = lists.iter().map(Vec::len).collect();
        let mut received = sent.clone();
        // SAFETY: there is a length for each rank.
        unsafe { self.privately(Collective::Alltoall, Root::None, Argument::InPlace, output(&mut received, 1)) }?;

        let packed = |lengths: &[usize]| {
            let lengths = lengths.iter().map(|len| len * size_of::<T>());
            let blocks = lengths.scan(0, |end, count| {
                Some(Block { count, displacement: std::mem::replace(end, *end + count) as isize, layout: &BYTE })
            });
            let blocks: Vec<_> = blocks.collect();
            move |rank: usize| Ok(blocks[rank])
        };
        let (input, mut all) = (lists.concat(), vec![T::zeroed(); received.iter().sum()]);
        let send = Argument::Blocks(Blocks { base: input.as_ptr().cast(), block: &packed(&sent) });
        let recv = Argument::Blocks(Blocks { base: all.as_mut_ptr().cast(), block: &packed(&received) });
        // SAFETY: the blocks tile the two vectors.
        unsafe { self.privately(Collective::Alltoallv, Root::None, send, recv) }?;
        Ok(all)
    }

    /// Sends `ours` to `rank`, which does the same, and fills `theirs` with what it sent.
    pub(super) fn swap<T: Pod>(&self, rank: u32, tag: u32, ours: &[T], theirs: &mut [T]) -> Result<()> {
        let (peer, label) = (self.peer(rank)?, Label { context: self.context + PRIVATE, tag });
        // SAFETY: both slices are borrowed until both operations have ended.
        let (send, receive) = unsafe { (self.tell(peer, label, ours), self.hear(peer, label, theirs)) };
        send.wait().result().and(receive.wait().result()).map(drop)
    }

    /// Starts to send `values` to a process of the job.
    ///
    /// # Safety
    /// The buffer contract.
    pub(super) unsafe fn tell<T: Pod>(&self, to: u32, label: Label<u32>, values: &[T]) -> Request {
        // SAFETY: the caller's promise.
        let data = unsafe { Region::bytes(values.as_ptr().cast(), size_of_val(values)) };
        Message::Send { to, rank: self.rank(), label, data, mode: Mode::Standard }.request(self.device())
    }

    /// Starts to receive `values` from a process of the job.
    ///
    /// # Safety
    /// The buffer contract.
    pub(super) unsafe fn hear<T: Pod>(
        &self,
        from: u32,
        Label { context, tag }: Label<u32>,
        values: &mut [T],
    ) -> Request {
        // SAFETY: the caller's promise, and any bytes are valid for them.
        let into = unsafe { Region::bytes(values.as_mut_ptr().cast(), size_of_val(values)) };
        Message::Receive { from: Some(from), label: Label { context, tag: Some(tag) }, into }.request(self.device())
    }
}
