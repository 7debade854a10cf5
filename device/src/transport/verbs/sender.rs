//! Posting work requests, with what all queue pairs share for that: the send pool, and the room in the completion queue.

use verbs_sys as sys;

use super::adapter::Pool;
use super::queue_pair::{Holds, INLINE_BYTES, RcQueuePair};
use crate::peer::{Cause, PeerId};
use crate::transport::{AtomicOperation, Rdma, RemoteAddress, Token};

/// What a send holds. It goes in the immediate data, with the id by which the receiver knows the sender.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// A frame for the active-message layer.
    Frame,
    RingUpdate,
    /// The last request on a queue pair that is being closed.
    Fin,
}

impl Content {
    #[inline]
    pub(super) fn with_sender_of(immediate: u32) -> (Self, PeerId) {
        let content = match immediate & 3 {
            0 => Self::Frame,
            1 => Self::RingUpdate,
            _ => Self::Fin,
        };
        (content, PeerId::of_rank(immediate >> 2))
    }
}

/// Where bytes go.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The peer's shared receive queue.
    Send(Content),
    Write(RemoteAddress),
}

pub(super) struct Sender {
    pool: Pool,
    /// The pool's free buffers. The last one is the likeliest to be in the cache.
    idle: Vec<u32>,
    /// The most buffers that one peer may hold, so that a slow one does not hold up the others.
    share: u32,
    /// How many signalled requests the completion queue has room for, and how many have not completed.
    most_outstanding: u32,
    pub(super) outstanding: u32,
    pub(super) sent_bytes: u64,
    pub(super) me: PeerId,
}

impl Sender {
    /// `pool` has this many `buffers`.
    pub(super) fn new(pool: Pool, buffers: u32, most_outstanding: u32, me: PeerId) -> Self {
        let (idle, share) = ((0..buffers).rev().collect(), (buffers / 4).max(1));
        Self { pool, idle, share, most_outstanding, outstanding: 0, sent_bytes: 0, me }
    }

    #[inline]
    fn has_room(&self, queue_pair: &RcQueuePair) -> bool {
        queue_pair.has_room() && self.outstanding < self.most_outstanding
    }

    /// Sends the `len` bytes that `fill` writes. Returns `false` if there is no room now.
    #[inline(always)]
    pub(super) fn transmit(
        &mut self,
        (peer, queue_pair): (PeerId, &mut RcQueuePair),
        target: Target,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        let (true, Some(&buffer)) = (self.has_room(queue_pair), self.idle.last()) else { return Ok(false) };
        let is_inline = len <= queue_pair.pair.inline_bytes.min(INLINE_BYTES);
        if !is_inline && queue_pair.buffers >= self.share {
            return Ok(false);
        }
        let mut request = sys::ibv_send_wr { opcode: sys::IBV_WR_SEND_WITH_IMM, ..Default::default() };
        match target {
            Target::Send(content) => {
                request.__bindgen_anon_1.imm_data = queue_pair.alias << 2 | content as u32;
                request.send_flags = if content == Content::Fin { sys::IBV_SEND_SIGNALED } else { 0 };
            }
            Target::Write(RemoteAddress { address, rkey }) => {
                request.opcode = sys::IBV_WR_RDMA_WRITE;
                (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (address, rkey as u32);
            }
        }
        let (sge, holds) = (self.pool.sge(buffer, len), if is_inline { Holds::Nothing } else { Holds::Buffer(buffer) });
        // SAFETY: the buffer is idle and holds `len` bytes. Unless they go inline, it is kept until the completion.
        self.outstanding += u32::from(unsafe {
            fill(std::slice::from_raw_parts_mut(self.pool.start(buffer), len));
            queue_pair.post(peer, request, sge, holds)
        }?);
        self.idle.pop_if(|_| !is_inline);
        self.sent_bytes += len as u64;
        Ok(true)
    }

    /// Posts a read, a write or an atomic. Returns `false` if there is no room now.
    ///
    /// # Safety
    /// The memory that `local` names stays valid until `token` is [retired](Self::retire).
    pub(super) unsafe fn rdma(
        &mut self,
        (peer, queue_pair): (PeerId, &mut RcQueuePair),
        operation: Rdma,
        local: sys::ibv_sge,
        remote: RemoteAddress,
        token: Token,
    ) -> Result<bool, Cause> {
        if !self.has_room(queue_pair) {
            return Ok(false);
        }
        let (opcode, operands) = match operation {
            Rdma::Read => (sys::IBV_WR_RDMA_READ, None),
            Rdma::Write => (sys::IBV_WR_RDMA_WRITE, None),
            Rdma::Atomic(AtomicOperation::FetchAndAdd(term)) => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, Some((term, 0))),
            Rdma::Atomic(AtomicOperation::CompareAndSwap(old, new)) => {
                (sys::IBV_WR_ATOMIC_CMP_AND_SWP, Some((old, new)))
            }
        };
        let mut request = sys::ibv_send_wr { opcode, ..Default::default() };
        if let Some(operands) = operands {
            (request.wr.atomic.remote_addr, request.wr.atomic.rkey) = (remote.address, remote.rkey as u32);
            (request.wr.atomic.compare_add, request.wr.atomic.swap) = operands;
        } else {
            (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (remote.address, remote.rkey as u32);
        }
        // SAFETY: the token stands for the memory, which the caller keeps until it is retired.
        self.outstanding += u32::from(unsafe { queue_pair.post(peer, request, local, Holds::Operation(token)) }?);
        self.sent_bytes += if operation == Rdma::Write { local.length.into() } else { 0 };
        Ok(true)
    }

    /// The oldest signalled request on `queue_pair` has completed. Returns its token, if it has one.
    #[inline]
    pub(super) fn retire(&mut self, queue_pair: &mut RcQueuePair) -> Option<Token> {
        let holds = queue_pair.retire()?;
        self.outstanding -= 1;
        match holds {
            Holds::Nothing => None,
            Holds::Buffer(buffer) => {
                self.idle.push(buffer);
                None
            }
            Holds::Operation(token) => Some(token),
        }
    }
}
