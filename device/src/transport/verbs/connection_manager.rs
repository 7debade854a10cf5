//! The connection manager's UD queue pair, which carries the datagrams that set up and close RC queue pairs.
//! [`lifecycle`](super::lifecycle) says which are sent.

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use verbs_sys as sys;

use super::adapter::{Adapter, Address, Pool};
use super::lifecycle::Announcement;
use super::objects::{Owned, QueuePair, Work};
use crate::peer::{Cause, PeerId};
use crate::transport::JobKey;

/// The most datagrams that are being sent at once.
pub(super) const SEND_SLOTS: u32 = 64;
/// A received datagram begins with room for its routing header.
const ROUTING_BYTES: usize = 40;
const DATAGRAM_BYTES: usize = JobKey::BYTES + size_of::<Datagram>();
pub(super) const SLOT_BYTES: usize = ROUTING_BYTES + DATAGRAM_BYTES;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Datagram {
    /// The sender's rank in the job.
    pub(super) from: u32,
    /// The id by which the sender knows the receiver. Within a job that is the receiver's rank.
    pub(super) alias: u32,
    pub(super) announcement: Announcement,
    /// The sender's, so that the receiver need not fetch it from the launcher.
    pub(super) address: Address,
}

/// The fields are in the order in which they must close.
pub(super) struct ConnectionManager {
    pair: QueuePair,
    /// The slots for receiving, and then those for sending.
    pool: Pool,
    idle: Vec<u32>,
    /// Every datagram begins with it. Queue pairs connect only through datagrams, so frames need none.
    job_key: JobKey,
    /// The processes of other jobs whose datagrams are accepted, by their keys and ranks.
    pub(super) other_jobs: FxHashMap<(JobKey, u32), PeerId>,
    pub(super) address: Address,
}

impl ConnectionManager {
    /// Opens it, with this many `receives` always posted.
    pub(super) fn open(adapter: &Adapter, receives: u32, job_key: JobKey) -> Result<Self, Cause> {
        // It keeps out a stray datagram meant for an earlier owner of the queue pair's number. The top bit is privileged.
        let key = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) as u32 >> 1;
        let pool = adapter.pool(receives + SEND_SLOTS, SLOT_BYTES, 0)?;
        let cap = sys::ibv_qp_cap {
            max_send_wr: SEND_SLOTS,
            max_recv_wr: receives,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let pair = adapter.create_queue_pair(cap, Some(key))?;
        pair.enter(sys::ibv_qp_attr { qp_state: sys::IBV_QPS_RTR, ..Default::default() }, 0)?;
        pair.enter(sys::ibv_qp_attr { qp_state: sys::IBV_QPS_RTS, ..Default::default() }, sys::IBV_QP_SQ_PSN)?;
        let port = &adapter.port;
        let reads = port.limits.max_qp_rd_atom.min(port.limits.max_qp_init_rd_atom).clamp(1, 16) as u8;
        let (lid, mtu, requires_grh) =
            (port.attributes.lid, port.attributes.active_mtu as u8, port.path_end().requires_grh.into());
        let address = Address { gid: port.path_end().gid, pair: pair.number(), key, lid, mtu, reads, requires_grh };
        let (idle, other_jobs) = ((receives..receives + SEND_SLOTS).collect(), FxHashMap::default());
        let manager = Self { pair, pool, idle, job_key, other_jobs, address };
        (0..receives).try_for_each(|slot| manager.listen(slot))?;
        Ok(manager)
    }

    fn listen(&self, slot: u32) -> Result<(), Cause> {
        // SAFETY: the pool outlives the queue pair.
        unsafe { self.pair.post_receive(Work::DatagramReceived(slot), self.pool.sge(slot, SLOT_BYTES)) }
    }

    /// Returns `false` if there is no room now.
    pub(super) fn send(
        &mut self,
        peer: &Address,
        handle: &Owned<sys::ibv_ah>,
        message: Datagram,
    ) -> Result<bool, Cause> {
        let Some(slot) = self.idle.pop() else { return Ok(false) };
        let (wr_id, send_flags) = (Work::DatagramSent(slot).id(), sys::IBV_SEND_SIGNALED);
        let mut request = sys::ibv_send_wr { wr_id, opcode: sys::IBV_WR_SEND, send_flags, ..Default::default() };
        (request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey) = (handle.raw(), peer.pair, peer.key);
        // SAFETY: the slot is idle until the completion, and connections keep their address handles for as long as the queue pair lives.
        unsafe {
            let bytes = std::slice::from_raw_parts_mut(self.pool.start(slot), DATAGRAM_BYTES);
            self.job_key.prefix(bytes).copy_from_slice(bytemuck::bytes_of(&message));
            self.pair.post(request, self.pool.sge(slot, DATAGRAM_BYTES)).map(|()| true)
        }
    }

    pub(super) fn sent(&mut self, slot: u32) {
        self.idle.push(slot);
    }

    /// The datagram that has come in `slot`, with its sender, if that is known. The slot then listens again.
    pub(super) fn read(&self, slot: u32, len: u32) -> Result<Option<(PeerId, Datagram)>, Cause> {
        // SAFETY: the receive has completed, so the adapter has let go of the slot.
        let bytes = unsafe { std::slice::from_raw_parts(self.pool.start(slot), SLOT_BYTES) };
        let datagram = bytes.get(ROUTING_BYTES..len as usize).and_then(JobKey::split).and_then(|(key, bytes)| {
            let datagram: Datagram = bytemuck::try_pod_read_unaligned(bytes).ok()?;
            let own = Some(PeerId::of_rank(datagram.from)).filter(|_| key == self.job_key);
            let peer = own.or_else(|| self.other_jobs.get(&(key, datagram.from)).copied())?;
            (peer.number().max(datagram.alias) < PeerId::LIMIT).then_some((peer, datagram))
        });
        self.listen(slot)?;
        Ok(datagram)
    }
}
