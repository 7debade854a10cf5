//! The RC queue pair to one peer: its attributes, and the accounting of its send queue.

use std::collections::VecDeque;

use verbs_sys as sys;

use super::adapter::{Adapter, Address};
use super::objects::{QueuePair, Work};
use crate::peer::{Cause, PeerId};
use crate::transport::Token;

/// The most that is asked for inline.
pub(super) const INLINE_BYTES: usize = 256;
/// The depth of a send queue, where the device allows it.
pub(super) const DEPTH: u32 = 64;
/// Of requests that hold nothing, one in this many is signalled, to free the queue.
const SIGNAL_EVERY: u32 = 16;

/// What a request holds until it completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holds {
    Nothing,
    Buffer(u32),
    /// The buffer of the read, write or atomic with this token.
    Operation(Token),
}

pub(super) struct RcQueuePair {
    pub(super) pair: QueuePair,
    /// Free places in the send queue.
    room: u32,
    /// Requests since the last signalled one.
    unsignalled: u32,
    /// For each signalled request, what it holds and how many places its completion frees.
    signalled: VecDeque<(Holds, u32)>,
    /// How many of the pool's buffers it holds.
    pub(super) buffers: u32,
    /// The id by which the peer knows this process.
    pub(super) alias: u32,
}

impl RcQueuePair {
    pub(super) fn new(adapter: &Adapter) -> Result<Self, Cause> {
        let room = DEPTH.min(adapter.port.limits.max_qp_wr as u32);
        let cap = sys::ibv_qp_cap {
            max_send_wr: room,
            max_send_sge: 1,
            max_inline_data: INLINE_BYTES as u32,
            ..Default::default()
        };
        let pair = adapter.create_queue_pair(cap, None)?;
        Ok(Self { pair, room, unsignalled: 0, signalled: VecDeque::new(), buffers: 0, alias: 0 })
    }

    /// Connects it to the queue pair `dest_qp_num` at `peer`. Both ends start from the packet sequence number `psn`.
    pub(super) fn connect(
        &self,
        adapter: &Adapter,
        (own, peer): (&Address, &Address),
        dest_qp_num: u32,
        psn: u32,
    ) -> Result<(), Cause> {
        let reads = own.reads.min(peer.reads);
        let receiving = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTR,
            path_mtu: own.mtu.min(peer.mtu).into(),
            dest_qp_num,
            rq_psn: psn,
            ah_attr: adapter.address_attributes(peer),
            max_dest_rd_atomic: reads,
            // 0.64 ms between tries at a peer that has no receive posted.
            min_rnr_timer: 12,
            ..Default::default()
        };
        let path = sys::IBV_QP_AV | sys::IBV_QP_PATH_MTU | sys::IBV_QP_DEST_QPN | sys::IBV_QP_RQ_PSN;
        self.pair.enter(receiving, path | sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER)?;
        // Seven tries of about 1 s each for an acknowledgement; soft-RoCE takes one more to mean for ever. A peer that is
        // only slow to receive is waited for without end.
        let sending = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTS,
            sq_psn: psn,
            timeout: 18,
            retry_cnt: 6,
            rnr_retry: 7,
            max_rd_atomic: reads,
            ..Default::default()
        };
        let tries = sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT | sys::IBV_QP_RNR_RETRY;
        self.pair.enter(sending, tries | sys::IBV_QP_SQ_PSN | sys::IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// Makes everything in the send queue complete with an error.
    pub(super) fn fail(&self) {
        // It fails only on a device that is gone, which touches no memory either.
        let _ = self.pair.enter(sys::ibv_qp_attr { qp_state: sys::IBV_QPS_ERR, ..Default::default() }, 0);
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.room > 0
    }

    /// Whether no completion is due. Requests that are not signalled are inline.
    pub(super) fn holds_nothing(&self) -> bool {
        self.signalled.is_empty()
    }

    /// Whether every request is known to have completed.
    pub(super) fn is_idle(&self) -> bool {
        self.signalled.is_empty() && self.unsignalled == 0
    }

    /// Posts a request where there [is room](Self::has_room). Returns whether it is signalled, which the caller can demand
    /// in the request's flags.
    ///
    /// # Safety
    /// What it `holds` keeps the memory that `sge` names; if nothing, the request is inline.
    #[inline(always)]
    pub(super) unsafe fn post(
        &mut self,
        peer: PeerId,
        mut request: sys::ibv_send_wr,
        sge: sys::ibv_sge,
        holds: Holds,
    ) -> Result<bool, Cause> {
        let signalled = holds != Holds::Nothing
            || request.send_flags & sys::IBV_SEND_SIGNALED != 0
            || self.unsignalled + 1 == SIGNAL_EVERY
            || self.room == 1;
        request.wr_id = if signalled { Work::Signalled(peer) } else { Work::Unsignalled(peer) }.id();
        request.send_flags = if signalled { sys::IBV_SEND_SIGNALED } else { 0 }
            | if holds == Holds::Nothing { sys::IBV_SEND_INLINE } else { 0 };
        // SAFETY: either the request is inline, or `holds` is recorded below and keeps its memory until it is retired.
        unsafe { self.pair.post(request, sge) }?;
        (self.room, self.unsignalled) = (self.room - 1, self.unsignalled + 1);
        if signalled {
            self.signalled.push_back((holds, std::mem::take(&mut self.unsignalled)));
            self.buffers += u32::from(matches!(holds, Holds::Buffer(_)));
        }
        Ok(signalled)
    }

    /// The oldest signalled request has completed, and with it the unsignalled ones before it.
    #[inline]
    pub(super) fn retire(&mut self) -> Option<Holds> {
        let (holds, places) = self.signalled.pop_front()?;
        self.room += places;
        self.buffers -= u32::from(matches!(holds, Holds::Buffer(_)));
        Some(holds)
    }
}
