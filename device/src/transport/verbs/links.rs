//! A process's connections, made at first use, and everything that is posted on them.

use std::time::Duration;

use verbs_sys as sys;

use super::adapter::{Adapter, Address, Pool};
use super::connection::{Connection, Holds, INLINE_BYTES, State};
use super::greeter::{Greeter, Greeting};
use crate::launcher::Launcher;
use crate::transport::{CONNECT_PATIENCE, Cause, Window, warn_unconnected};

pub(super) const ADDRESS_KEY: &str = "verbs";
/// The pauses between greetings double from the first of these to the second.
const GREETING_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(500)];

/// Where bytes go.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The peer's shared queue, for its protocol.
    Frame,
    /// The same, for its transport.
    Report,
    Write(Window),
}

/// The fields are in the order in which they must close.
pub(super) struct Links {
    pub(super) greeter: Greeter,
    connections: Vec<Option<Box<Connection>>>,
    pool: Pool,
    /// The pool's free buffers. The last one is the warmest.
    idle: Vec<u32>,
    /// The most buffers that one peer may hold, so that a slow one does not hold up the others.
    share: u32,
    /// How many more signalled requests the completion queue has room for.
    pub(super) budget: u32,
    /// Signalled requests that have not completed.
    pub(super) outstanding: u32,
    /// Peers whose connections are not open yet.
    pub(super) calling: Vec<u32>,
    pub(super) sent_bytes: u64,
    launcher: Launcher,
}

impl Links {
    /// `pool` has this many `buffers`.
    pub(super) fn new(greeter: Greeter, (pool, buffers): (Pool, u32), budget: u32, launcher: Launcher) -> Self {
        let (connections, idle) = ((0..launcher.size).map(|_| None).collect(), (0..buffers).rev().collect());
        let share = (buffers / 4).max(1);
        Self {
            greeter,
            connections,
            pool,
            idle,
            share,
            budget,
            outstanding: 0,
            calling: Vec::new(),
            sent_bytes: 0,
            launcher,
        }
    }

    /// Whether the job has such a process.
    pub(super) fn has(&self, peer: u32) -> bool {
        peer < self.launcher.size
    }

    #[inline]
    pub(super) fn get(&mut self, peer: u32) -> Option<&mut Connection> {
        self.connections.get_mut(peer as usize)?.as_deref_mut()
    }

    /// The peers that have connections, with the numbers of this process's pairs for them.
    pub(super) fn pairs(&self) -> Vec<(u32, u32)> {
        (0..)
            .zip(&self.connections)
            .filter_map(|(peer, connection)| Some((peer, connection.as_ref()?.pair.number())))
            .collect()
    }

    /// Names both ends in `cause`.
    #[cold]
    pub(super) fn blame(&self, peer: u32, cause: &str) -> Cause {
        let there = self.connections[peer as usize]
            .as_ref()
            .map_or(String::new(), |connection| format!(" to {}", connection.address));
        format!("{cause}, from {}{there}", self.greeter.address)
    }

    #[cold]
    fn create(&mut self, adapter: &Adapter, peer: u32) -> Result<(), Cause> {
        let published = self.launcher.lock().get(peer, ADDRESS_KEY).map_err(|error| error.to_string())?;
        let address: Address =
            bytemuck::try_pod_read_unaligned(&published).map_err(|_| "it runs another version of Rankwise")?;
        let connection = Connection::new(adapter, address)
            .map_err(|cause| format!("{cause}, from {} to {address}", self.greeter.address))?;
        self.connections[peer as usize] = Some(Box::new(connection));
        self.calling.push(peer);
        Ok(())
    }

    /// Whether a request to `peer` can be posted now. The first call starts to connect.
    #[inline]
    pub(super) fn has_room(&mut self, adapter: &Adapter, peer: u32) -> Result<bool, Cause> {
        let budget = self.budget;
        match self.get(peer) {
            Some(connection) if connection.state == State::Failed => Err("its connection has failed".into()),
            Some(connection) => Ok(connection.has_room() && budget > 0),
            None => self.create(adapter, peer).and_then(|()| self.call(peer)).map(|()| false),
        }
    }

    /// Greets `peer` if that is due.
    pub(super) fn call(&mut self, peer: u32) -> Result<(), Cause> {
        let connection = self.connections[peer as usize].as_mut().expect("only a connection calls");
        let (waited, [shortest, longest]) = (connection.since.elapsed(), GREETING_PAUSES);
        if waited < connection.due {
            return Ok(());
        }
        connection.due = waited + waited.clamp(shortest, longest);
        connection.greet(&mut self.greeter, self.launcher.rank)
    }

    pub(super) fn warn_of_silence(&mut self, matter: impl Fn(u32) -> bool) {
        for &peer in &self.calling {
            let connection = self.connections[peer as usize].as_mut().expect("only a connection calls");
            if connection.due > CONNECT_PATIENCE && matter(peer) && !std::mem::replace(&mut connection.warned, true) {
                let here = (self.launcher.rank, &self.greeter.address as _);
                warn_unconnected(here, (peer, &connection.address), "RANKWISE_VERBS_DEVICE");
            }
        }
    }

    pub(super) fn answer(&mut self, adapter: &Adapter, greeting: Greeting) -> Result<(), Cause> {
        if self.get(greeting.from).is_none() {
            self.create(adapter, greeting.from)?;
        }
        let connection = self.connections[greeting.from as usize].as_mut().expect("it has just been made");
        connection.hear(adapter, &self.greeter.address, greeting)?;
        if greeting.asks != 0 && connection.state != State::Failed {
            connection.greet(&mut self.greeter, self.launcher.rank)?;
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
        peer: u32,
        request: sys::ibv_send_wr,
        part: sys::ibv_sge,
        holds: Holds,
    ) -> Result<(), Cause> {
        // SAFETY: the caller's promise.
        let signalled = unsafe { self.get(peer).expect("it has room").post(peer, request, part, holds) };
        let signalled = u32::from(signalled.map_err(|cause| self.blame(peer, &cause))?);
        (self.budget, self.outstanding) = (self.budget - signalled, self.outstanding + signalled);
        Ok(())
    }

    /// Sends the `len` bytes that `fill` writes. Returns `false` if there is no room now.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        adapter: &Adapter,
        peer: u32,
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
        if let Target::Write(Window { address, key }) = target {
            (request.opcode, request.wr.rdma.remote_addr, request.wr.rdma.rkey) =
                (sys::IBV_WR_RDMA_WRITE, address, key as u32);
        } else {
            request.__bindgen_anon_1.imm_data = self.launcher.rank << 1 | u32::from(matches!(target, Target::Report));
        }
        let part = self.pool.part(buffer, len);
        // SAFETY: the buffer is idle and holds `len` bytes. Unless they go inline, it is kept until the completion.
        unsafe {
            fill(std::slice::from_raw_parts_mut(self.pool.start(buffer), len));
            self.post(peer, request, part, holds)?;
        }
        self.idle.pop_if(|_| holds != Holds::Nothing);
        self.sent_bytes += len as u64;
        Ok(true)
    }

    /// The oldest signalled request to `peer` has completed. Returns its token if it was a read.
    #[inline]
    pub(super) fn retire(&mut self, peer: u32) -> Option<u32> {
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
