//! What the protocol keeps for each peer that it has dealt with.

use std::collections::VecDeque;

use super::flow::{Budget, Flow};
use super::wire::{Body, Envelope, HEADER_BYTES};
use crate::copy::Stores;
use crate::spare::Block;
use crate::transport::{Cause, Memory, Path, Transport};

/// An eager message of which only some frames have come.
pub(super) enum Assembly {
    /// It has matched this receive.
    Into(u32),
    /// It is matched once whole, which keeps order, since no other envelope from its sender can come between.
    Apart { envelope: Envelope, block: Block, filled: usize },
}

/// Sends in the order of their calls, from which any can be removed in constant time.
#[derive(Default)]
pub(super) struct SendQueue {
    /// A send that was removed leaves `None`, but never at the front.
    sends: VecDeque<Option<u32>>,
    /// The position of the front. Positions count on as sends leave, and wrap.
    front: u32,
}

impl SendQueue {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.sends.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = u32> {
        self.sends.iter().flatten().copied()
    }

    pub(super) fn front(&self) -> Option<u32> {
        *self.sends.front()?
    }

    /// Returns the send's position.
    pub(super) fn push_back(&mut self, send: u32) -> u32 {
        self.sends.push_back(Some(send));
        self.front.wrapping_add(self.sends.len() as u32 - 1)
    }

    pub(super) fn pop_front(&mut self) {
        self.remove(self.front);
    }

    pub(super) fn remove(&mut self, position: u32) {
        self.sends[position.wrapping_sub(self.front) as usize] = None;
        while self.sends.pop_front_if(|send| send.is_none()).is_some() {
            self.front = self.front.wrapping_add(1);
        }
    }
}

pub(super) struct Link {
    pub(super) path: Path,
    /// The longest message that is copied into one frame.
    short_bytes: usize,
    pub(super) flow: Flow,
    /// Sends whose envelopes, or eager data, have yet to leave, in the order of their calls.
    pub(super) sends: SendQueue,
    /// Accepted sends whose data leaves in frames.
    pub(super) streams: VecDeque<u32>,
    /// Answers to the peer's offers.
    pub(super) answers: VecDeque<Body>,
    /// Frames that overtook an earlier one, with their numbers.
    pub(super) early: Vec<(u16, Block)>,
    pub(super) assembly: Option<Assembly>,
    /// Whether it is on the protocol's list of links with something to send.
    pub(super) listed: bool,
    pub(super) lost: Option<Cause>,
    /// Whether the peer has said that it is in finalize.
    pub(super) is_finalizing: bool,
}

impl Link {
    /// Whether a standard send of `len` bytes may leave now, in one frame.
    #[inline(always)]
    pub(super) fn is_clear_for(&self, len: usize) -> bool {
        len <= self.short_bytes
            && self.sends.is_empty()
            && self.flow.may_send_data()
            && self.flow.allows(len)
            && self.lost.is_none()
    }

    /// Forgets all that waits to be sent or has arrived in part.
    pub(super) fn clear(&mut self) {
        (self.sends, self.streams, self.answers, self.early, self.assembly) = Default::default();
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.lost.is_none()
            && (self.flow.is_overdue()
                || !(self.sends.is_empty() && self.streams.is_empty() && self.answers.is_empty()))
    }

    /// Sends one frame, whose `len` bytes of payload `fill` writes. The caller has checked the credits.
    #[inline(always)]
    pub(super) fn emit(
        &mut self,
        transport: &mut impl Transport,
        (from, to): (u32, u32),
        body: &Body,
        len: usize,
        fill: impl FnOnce(&mut [u8], Stores),
    ) -> Result<bool, Cause> {
        let prefix = self.flow.prefix(from);
        let sent = transport.send(
            to,
            body.header_len() + len,
            #[inline(always)]
            |frame, stores| fill(body.write(prefix, frame), stores),
        )?;
        if sent {
            self.flow.sent(!matches!(body, Body::Credit));
        }
        Ok(sent)
    }

    /// Sends a whole message in one frame, from where its `payload` lies. The caller has checked the credits.
    pub(super) fn lend(
        &mut self,
        transport: &mut impl Transport,
        (from, to): (u32, u32),
        send: u32,
        envelope: Envelope,
        payload: Memory,
    ) -> Result<bool, Cause> {
        let (body, mut room) = (Body::Eager(envelope), [0; HEADER_BYTES]);
        let header = &mut room[..body.header_len()];
        body.write(self.flow.prefix(from), header);
        let sent = transport.lend(to, send, header, payload)?;
        if sent {
            self.flow.sent(true);
            self.flow.spend(payload.len);
        }
        Ok(sent)
    }
}

/// One pointer for each process of the job, and a link for each that has been used.
pub(super) struct Links {
    links: Vec<Option<Box<Link>>>,
    pub(super) budget: Budget,
    /// Peers for which something waits to be sent.
    pub(super) backlog: Vec<u32>,
}

impl Links {
    pub(super) fn new(processes: u32, budget_bytes: usize) -> Self {
        let links = (0..processes).map(|_| None).collect();
        Self { links, budget: Budget::new(budget_bytes, processes), backlog: Vec::new() }
    }

    #[inline]
    pub(super) fn has(&self, peer: u32) -> bool {
        (peer as usize) < self.links.len()
    }

    #[inline(always)]
    pub(super) fn open(&mut self, peer: u32, path: impl FnOnce() -> Path) -> &mut Link {
        #[cold]
        fn new(path: Path, budget: &Budget) -> Box<Link> {
            Box::new(Link {
                path,
                short_bytes: path.piece_bytes.min(path.eager_bytes).min(path.copied_bytes),
                flow: Flow::new(path.window, budget),
                sends: SendQueue::default(),
                streams: VecDeque::new(),
                answers: VecDeque::new(),
                early: Vec::new(),
                assembly: None,
                listed: false,
                lost: None,
                is_finalizing: false,
            })
        }
        self.links[peer as usize].get_or_insert_with(|| new(path(), &self.budget))
    }

    #[inline]
    pub(super) fn get(&self, peer: u32) -> Option<&Link> {
        self.links.get(peer as usize)?.as_deref()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, peer: u32) -> Option<&mut Link> {
        self.links.get_mut(peer as usize)?.as_deref_mut()
    }

    #[inline(always)]
    pub(super) fn of(&mut self, peer: u32) -> &mut Link {
        self.get_mut(peer).expect("a link is opened by the first frame in either direction")
    }

    pub(super) fn widen(&mut self, peer: u32) {
        if let Some(link) = &mut self.links[peer as usize] {
            link.flow.widen(&mut self.budget);
        }
    }

    /// Puts `peer` in the backlog.
    #[inline(never)]
    pub(super) fn list(&mut self, peer: u32) {
        if !std::mem::replace(&mut self.of(peer).listed, true) {
            self.backlog.push(peer);
        }
    }

    /// Has no link send or act on anything again.
    pub(super) fn close(&mut self) {
        self.backlog.clear();
        for link in self.links.iter_mut().flatten() {
            link.clear();
            link.lost.get_or_insert_with(|| "this rank has finalized".to_owned());
        }
    }

    /// Returns the allowance of a message that has left the unexpected queue.
    #[inline(always)]
    pub(super) fn release_queued(&mut self, peer: u32, len: usize) {
        let flow = &mut self.of(peer).flow;
        flow.release_queued(len);
        if flow.is_overdue() {
            self.list(peer);
        }
    }

    /// Returns the allowance of an eager message that has been matched on arrival.
    #[inline(always)]
    pub(super) fn release(&mut self, peer: u32, len: usize) {
        let flow = &mut self.of(peer).flow;
        flow.release(len);
        if flow.is_overdue() {
            self.list(peer);
        }
    }
}
