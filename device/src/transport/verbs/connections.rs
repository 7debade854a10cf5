//! A process's connections, made at first use, and everything that is posted on them.

use std::time::Duration;

use verbs_sys as sys;

use super::adapter::{Adapter, Address, Pool};
use super::connection_manager::{ConnectionManager, ConnectionRequest};
use super::queue_pair::{Connection, Holds, INLINE_BYTES, State};
use crate::peer::{Addresses, Cause, PeerId, PerPeer};
use crate::transport::{CONNECT_WARNING_TIME, RemoteAddress, Token, warn_unconnected};

/// The pauses between connection requests double from the first of these to the second.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(500)];

/// Where bytes go.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The peer's shared receive queue, for its active-message layer.
    Frame,
    /// The same, for its transport.
    RingUpdate,
    Write(RemoteAddress),
}

/// The fields are in the order in which they must close.
pub(super) struct Connections {
    pub(super) manager: ConnectionManager,
    by_peer: PerPeer<Box<Connection>>,
    pool: Pool,
    /// The pool's free buffers. The last one is the likeliest to be in the cache.
    idle: Vec<u32>,
    /// The most buffers that one peer may hold, so that a slow one does not hold up the others.
    share: u32,
    /// How many more signalled requests the completion queue has room for.
    pub(super) budget: u32,
    /// Signalled requests that have not completed.
    pub(super) outstanding: u32,
    /// Peers whose connections are not open yet.
    pub(super) connecting: Vec<PeerId>,
    pub(super) sent_bytes: u64,
    pub(super) addresses: Addresses,
    me: PeerId,
}

impl Connections {
    /// `pool` has this many `buffers`.
    pub(super) fn new(manager: ConnectionManager, (pool, buffers): (Pool, u32), budget: u32, me: PeerId) -> Self {
        let (by_peer, addresses, connecting) = Default::default();
        let (idle, share) = ((0..buffers).rev().collect(), (buffers / 4).max(1));
        Self { manager, by_peer, pool, idle, share, budget, outstanding: 0, connecting, sent_bytes: 0, addresses, me }
    }

    #[inline]
    pub(super) fn get(&mut self, peer: PeerId) -> Option<&mut Connection> {
        self.by_peer.get_mut(peer).map(|connection| &mut **connection)
    }

    /// The peers that have connections, with the numbers of this process's queue pairs for them.
    pub(super) fn queue_pairs(&self) -> Vec<(PeerId, u32)> {
        self.by_peer.iter().map(|(peer, connection)| (peer, connection.pair.number())).collect()
    }

    /// Names both ends in `cause`.
    #[cold]
    pub(super) fn describe_failure(&self, peer: PeerId, cause: &str) -> Cause {
        let there = self.by_peer.get(peer).map_or(String::new(), |connection| format!(" to {}", connection.address));
        format!("{cause}, from {}{there}", self.manager.address)
    }

    #[cold]
    fn create(&mut self, adapter: &Adapter, peer: PeerId, address: Address) -> Result<(), Cause> {
        let connection = Connection::new(adapter, address)
            .map_err(|cause| format!("{cause}, from {} to {address}", self.manager.address))?;
        *self.by_peer.entry(peer) = Some(Box::new(connection));
        self.connecting.push(peer);
        Ok(())
    }

    /// Whether a work request to `peer` can be posted now. The first call starts to connect.
    #[inline]
    pub(super) fn has_room(&mut self, adapter: &Adapter, peer: PeerId) -> Result<bool, Cause> {
        let budget = self.budget;
        match self.get(peer) {
            Some(connection) if connection.state == State::Failed => Err("its connection has failed".into()),
            Some(connection) => Ok(connection.has_room() && budget > 0),
            None => self.connect(adapter, peer).map(|()| false),
        }
    }

    /// Starts to connect, once the peer's address has been fetched.
    #[cold]
    fn connect(&mut self, adapter: &Adapter, peer: PeerId) -> Result<(), Cause> {
        let Some(published) = self.addresses.resolve(peer)? else { return Ok(()) };
        let address = bytemuck::try_pod_read_unaligned(published).map_err(|_| "it runs another version of Rankwise")?;
        self.create(adapter, peer, address)?;
        self.request_connection(peer)
    }

    /// Sends `peer` a connection request if one is due.
    pub(super) fn request_connection(&mut self, peer: PeerId) -> Result<(), Cause> {
        let connection = self.by_peer.get_mut(peer).expect("its queue pair has been created");
        let (waited, [shortest, longest]) = (connection.since.elapsed(), RETRY_PAUSES);
        // A request that could not leave must not lengthen the pause.
        if waited < connection.due || !self.manager.has_room() {
            return Ok(());
        }
        connection.due = waited + waited.clamp(shortest, longest);
        connection.send_request(&mut self.manager, self.me)
    }

    pub(super) fn warn_of_unconnected(&mut self, matter: impl Fn(PeerId) -> bool) {
        for &peer in &self.connecting {
            let connection = self.by_peer.get_mut(peer).expect("its queue pair has been created");
            if connection.due > CONNECT_WARNING_TIME && matter(peer) && !std::mem::replace(&mut connection.warned, true)
            {
                warn_unconnected(
                    (self.me, &self.manager.address),
                    (peer, &connection.address),
                    "RANKWISE_VERBS_DEVICE",
                );
            }
        }
    }

    /// Acts on a connection request from `peer`.
    pub(super) fn accept(&mut self, adapter: &Adapter, peer: PeerId, request: ConnectionRequest) -> Result<(), Cause> {
        if self.get(peer).is_none() {
            self.create(adapter, peer, request.address)?;
        }
        let connection = self.by_peer.get_mut(peer).expect("its queue pair has been created");
        connection.on_request(adapter, &self.manager.address, request)?;
        if request.asks != 0 && connection.state != State::Failed {
            connection.send_request(&mut self.manager, self.me)?;
        }
        Ok(())
    }

    /// Posts a request to a peer that [has room](Self::has_room).
    ///
    /// # Safety
    /// As for [`Connection::post`].
    #[inline]
    pub(super) unsafe fn post(
        &mut self,
        peer: PeerId,
        request: sys::ibv_send_wr,
        sge: sys::ibv_sge,
        holds: Holds,
    ) -> Result<(), Cause> {
        // SAFETY: this function asks of its caller what `Connection::post` does.
        let signalled = unsafe { self.get(peer).expect("it has room").post(peer, request, sge, holds) };
        let signalled = u32::from(signalled.map_err(|cause| self.describe_failure(peer, &cause))?);
        (self.budget, self.outstanding) = (self.budget - signalled, self.outstanding + signalled);
        Ok(())
    }

    /// Sends the `len` bytes that `fill` writes. Returns `false` if there is no room now.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        adapter: &Adapter,
        peer: PeerId,
        target: Target,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause> {
        let (true, Some(&buffer), share) = (self.has_room(adapter, peer)?, self.idle.last(), self.share) else {
            return Ok(false);
        };
        let connection = self.get(peer).expect("it has room");
        let holds =
            if len <= connection.pair.inline_bytes.min(INLINE_BYTES) { Holds::Nothing } else { Holds::Buffer(buffer) };
        if holds != Holds::Nothing && connection.buffers >= share {
            return Ok(false);
        }
        let mut request = sys::ibv_send_wr { opcode: sys::IBV_WR_SEND_WITH_IMM, ..Default::default() };
        if let Target::Write(RemoteAddress { address, rkey }) = target {
            (request.opcode, request.wr.rdma.remote_addr, request.wr.rdma.rkey) =
                (sys::IBV_WR_RDMA_WRITE, address, rkey as u32);
        } else {
            request.__bindgen_anon_1.imm_data = self.me.number() << 1 | u32::from(matches!(target, Target::RingUpdate));
        }
        let sge = self.pool.sge(buffer, len);
        // SAFETY: the buffer is idle and holds `len` bytes. Unless they go inline, it is kept until the completion.
        unsafe {
            fill(std::slice::from_raw_parts_mut(self.pool.start(buffer), len));
            self.post(peer, request, sge, holds)?;
        }
        self.idle.pop_if(|_| holds != Holds::Nothing);
        self.sent_bytes += len as u64;
        Ok(true)
    }

    /// The oldest signalled request to `peer` has completed. Returns its token if it was a read.
    #[inline]
    pub(super) fn retire(&mut self, peer: PeerId) -> Option<Token> {
        let holds = self.get(peer)?.retire()?;
        (self.budget, self.outstanding) = (self.budget + 1, self.outstanding - 1);
        match holds {
            Holds::Nothing => None,
            Holds::Buffer(buffer) => {
                self.idle.push(buffer);
                None
            }
            Holds::Read(token) => Some(token),
        }
    }
}
