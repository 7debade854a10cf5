//! Long messages: the receiver reads the sender's memory, in pieces that the device can carry.

use std::collections::{HashMap, VecDeque};

use verbs_sys as sys;

use super::adapter::Adapter;
use super::connection::Holds;
use super::links::Links;
use super::objects::Registration;
use crate::memory::{Access, Cache, Lease, Registrations};
use crate::transport::{Cause, Intake, Memory, Sink, Window};

struct Transfer {
    lease: Lease,
    memory: Memory,
    /// For a read: from whom, from where, and how much has been asked for. Its pieces go one at a time.
    source: Option<(u32, Window, usize)>,
}

pub(super) struct Reads {
    transfers: HashMap<u32, Transfer, rustc_hash::FxBuildHasher>,
    cache: Cache<Registration>,
    /// Reads whose next piece has yet to be posted.
    waiting: VecDeque<u32>,
    largest: usize,
    pub(super) offered_bytes: u64,
}

// SAFETY: the memory named here is kept by its owner's promise, whichever thread progresses it.
unsafe impl Send for Reads {}

impl Reads {
    pub(super) fn new(cache: Cache<Registration>, largest: usize) -> Self {
        Self { transfers: HashMap::default(), cache, waiting: VecDeque::new(), largest, offered_bytes: 0 }
    }

    pub(super) fn registrations(&self) -> Registrations {
        self.cache.totals()
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn lease(&mut self, adapter: &Adapter, memory: Memory, access: Access) -> Option<Lease> {
        self.cache.acquire(memory, access, |memory, access| {
            adapter.register(
                memory,
                sys::IBV_ACCESS_REMOTE_READ | if access == Access::Write { sys::IBV_ACCESS_LOCAL_WRITE } else { 0 },
            )
        })
    }

    pub(super) fn offer(&mut self, adapter: &Adapter, token: u32, memory: Memory) -> Option<Window> {
        let lease = self.lease(adapter, memory, Access::Read)?;
        let key = self.cache.get(&lease).0.remote_key().into();
        self.transfers.insert(token, Transfer { lease, memory, source: None });
        self.offered_bytes += memory.len as u64;
        Some(Window { address: memory.start.addr() as u64, key })
    }

    /// Follow with [`post_waiting`](Self::post_waiting).
    pub(super) fn accept(
        &mut self,
        adapter: &Adapter,
        peer: u32,
        token: u32,
        memory: Memory,
        window: Window,
    ) -> Intake {
        let Some(lease) = self.lease(adapter, memory, Access::Write) else { return Intake::Declined };
        self.transfers.insert(token, Transfer { lease, memory, source: Some((peer, window, 0)) });
        self.waiting.push_back(token);
        Intake::Fetching
    }

    /// Ends an offer. Returns `false` for a read, which ends only with its connection.
    pub(super) fn withdraw(&mut self, token: u32) -> bool {
        let is_offer = self.transfers.get(&token).is_none_or(|transfer| transfer.source.is_none());
        if is_offer {
            self.end(token);
        }
        is_offer
    }

    fn end(&mut self, token: u32) {
        if let Some(transfer) = self.transfers.remove(&token) {
            self.cache.release(transfer.lease);
        }
    }

    fn post(&mut self, adapter: &Adapter, links: &mut Links, token: u32) -> Result<bool, Cause> {
        let Some(Transfer { lease, memory, source: Some((peer, window, posted)) }) = self.transfers.get_mut(&token)
        else {
            unreachable!("only a read waits")
        };
        if !links.has_room(adapter, *peer)? {
            return Ok(false);
        }
        let len = (memory.len - *posted).min(self.largest);
        let mut request = sys::ibv_send_wr { opcode: sys::IBV_WR_RDMA_READ, ..Default::default() };
        (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (window.address + *posted as u64, window.key as u32);
        let part = self.cache.get(lease).0.part(memory.start.wrapping_add(*posted), len);
        // SAFETY: the protocol keeps the memory, and the transfer its registration, until the completion.
        unsafe { links.post(*peer, request, part, Holds::Read(token)) }?;
        *posted += len;
        Ok(true)
    }

    /// Posts what there is room for. A read that fails ends if there is a `sink` to tell, and else waits for one.
    pub(super) fn post_waiting(
        &mut self,
        adapter: &Adapter,
        links: &mut Links,
        mut sink: Option<&mut dyn Sink>,
    ) -> bool {
        /// Refused reads go to the back, so all get their turn, and a poll takes no longer for their number.
        const MOST_REFUSALS: usize = 16;
        let (before, mut refusals) = (self.waiting.len(), 0);
        for _ in 0..before {
            if refusals == MOST_REFUSALS {
                break;
            }
            let token = self.waiting.pop_front().expect("it was counted");
            match (self.post(adapter, links, token), &mut sink) {
                (Ok(true), _) => {}
                (Err(cause), Some(sink)) => self.complete(token, Err(cause), *sink),
                _ => {
                    self.waiting.push_back(token);
                    refusals += 1;
                }
            }
        }
        self.waiting.len() < before
    }

    /// A piece has completed.
    pub(super) fn complete(&mut self, token: u32, result: Result<(), Cause>, sink: &mut dyn Sink) {
        let Transfer { memory, source, .. } = &self.transfers[&token];
        if result.is_ok() && source.is_some_and(|(.., posted)| posted < memory.len) {
            return self.waiting.push_back(token);
        }
        self.end(token);
        sink.moved(token, result);
    }
}
