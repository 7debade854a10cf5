//! Sends from the library's own copy of the data, and the buffers that programs attach to pay for them.
//!
//! An attached buffer is only a budget. The copies are on the heap, so no send fails for want of one contiguous gap.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rankwise_core::{self as raw, Buffer, Mode, Poll};

use crate::error::{Result, ensure, error};
use crate::objects::Datatype;
use crate::{Abi, lifecycle, lock};

/// A send that has started, with the memory that it reads.
pub(crate) struct Sending {
    pub(crate) request: raw::Request,
    pub(crate) copy: Vec<u8>,
}

impl Sending {
    pub(crate) fn are_complete(sends: &[Arc<Self>], poll: &Poll) -> bool {
        sends.iter().all(|send| poll.is_complete(&send.request))
    }
}

pub(crate) fn zeroed(bytes: usize) -> Result<Vec<u8>> {
    bytemuck::try_zeroed_vec(bytes).map_err(|()| error!(NoMem, "there is no memory for a copy of {bytes} bytes"))
}

/// The packed bytes of `data`.
pub(crate) fn packed_copy(data: Buffer) -> Result<Vec<u8>> {
    let mut copy = zeroed(data.bytes()?)?;
    // SAFETY: the program vouches for its buffer.
    unsafe { data.pack(copy.as_mut_ptr()) }?;
    Ok(copy)
}

/// Packed bytes as a buffer, which the caller keeps alive.
pub(crate) fn as_buffer<A: Abi>(packed: &[u8]) -> Result<Buffer<'static>> {
    Ok(Buffer { base: packed.as_ptr(), count: packed.len(), layout: Datatype::packed::<A>()? })
}

/// The place for one attached buffer.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Option<Attached>>);

/// The process's pool, which serves the communicators that have no buffer of their own.
pub(crate) static SHARED: Pool = Pool(Mutex::new(None));

struct Attached {
    address: usize,
    /// There is none for `MPI_BUFFER_AUTOMATIC`.
    size: Option<usize>,
    used: usize,
    /// What was in use after the last look at all sends.
    swept: usize,
    /// Oldest first.
    sends: VecDeque<Arc<Sending>>,
}

impl Attached {
    fn cost<A: Abi>(bytes: usize) -> usize {
        bytes + A::BSEND_OVERHEAD as usize
    }

    fn has_room(&self, cost: usize) -> bool {
        self.size.is_none_or(|size| self.used + cost <= size)
    }

    /// Forgets the sends that have ended: the oldest ones, and the others too if there is no room for `cost`, or twice
    /// as much is in use as after the last time.
    fn reclaim<A: Abi>(&mut self, cost: usize) -> Result {
        let is_tight = !self.has_room(cost) || self.used / 2 > self.swept;
        let ended = lifecycle::running()?.runtime.test(|poll| {
            let ended = self.sends.iter().map(|send| poll.is_complete(&send.request));
            Some(ended.take_while(|&has_ended| has_ended || is_tight).collect::<Vec<_>>())
        });
        for (index, _) in ended.iter().flat_map(|ended| ended.iter().enumerate()).rev().filter(|(_, ended)| **ended) {
            self.used -= self.sends.remove(index).map_or(0, |send| Self::cost::<A>(send.copy.len()));
        }
        self.swept = if is_tight { self.used } else { self.swept.min(self.used) };
        Ok(())
    }
}

impl Pool {
    pub(crate) fn attach(&self, address: usize, size: Option<usize>) -> Result {
        let mut attached = lock(&self.0);
        ensure!(attached.is_none(), Buffer, "a buffer is attached already; detach it first");
        *attached = Some(Attached { address, size, used: 0, swept: 0, sends: VecDeque::new() });
        Ok(())
    }

    /// Waits for the sends, and returns the buffer's address and size, which are 0 if there is none.
    pub(crate) fn detach(&self) -> Result<(usize, usize)> {
        let Some(attached) = lock(&self.0).take() else { return Ok((0, 0)) };
        wait_for(&Vec::from(attached.sends))?;
        Ok((attached.address, attached.size.unwrap_or(0)))
    }

    /// The sends that may not have ended.
    pub(crate) fn sends(&self) -> Vec<Arc<Sending>> {
        lock(&self.0).iter().flat_map(|attached| attached.sends.iter().cloned()).collect()
    }

    /// Starts a buffered send on `comm`, whose pool this is.
    pub(crate) fn send<A: Abi>(&self, comm: &raw::Comm, data: Buffer, to: Option<u32>, tag: u32) -> Result {
        if to.is_none() {
            return Ok(());
        }
        let mut attached = Some(lock(&self.0)).filter(|own| own.is_some()).unwrap_or_else(|| lock(&SHARED.0));
        let attached =
            attached.as_mut().ok_or_else(|| error!(Buffer, "no buffer is attached; call MPI_Buffer_attach first"))?;
        let cost = Attached::cost::<A>(data.bytes()?);
        attached.reclaim::<A>(cost)?;
        let free = attached.size.unwrap_or(usize::MAX) - attached.used;
        ensure!(
            attached.has_room(cost),
            Buffer,
            "the message needs {cost} bytes with MPI_BSEND_OVERHEAD, but the attached buffer has {free} free"
        );
        let copy = packed_copy(data)?;
        // SAFETY: the pool keeps the copy until the send has ended.
        let request = unsafe { comm.isend(as_buffer::<A>(&copy)?, to, tag, Mode::Standard) }?;
        attached.used += cost;
        attached.sends.push_back(Arc::new(Sending { request, copy }));
        Ok(())
    }
}

pub(crate) fn wait_for(sends: &[Arc<Sending>]) -> Result {
    let runtime = lifecycle::running()?.runtime;
    for send in sends {
        runtime.wait_until(|poll| poll.is_complete(&send.request).then_some(()));
    }
    Ok(())
}
