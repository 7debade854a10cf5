//! Buffering the short sends of a peer that has used its eager credits, and the other transfers that fill a queued message.
//!
//! Such a peer sends an RTS, as for a long message. If no receive matches it and the unexpected queue is within its
//! limit, this process fetches the data into the queue, which completes the send. It also returns the credits that the
//! peer's queued messages hold, so that the next sends are eager again. All peers share the one limit.

use super::unexpected::{Content, Dequeued, ENTRY_BYTES, INLINE_BYTES, Payload};
use super::{Envelope, Messaging, PendingOperation, Phase, Pt2pt, Transfer};
use crate::am::Worker;
use crate::context::{Channel, ContextId};
use crate::memory::Region;
use crate::peer::PeerId;

/// Where the data of a transfer goes once it has arrived, other than to the transfer's own caller.
#[derive(Clone, Copy)]
pub(super) enum Forward {
    /// To the message at this place in the unexpected queue.
    Queue(u32),
    /// To this receive, which has matched that message meanwhile.
    Receive(usize),
}

/// Short sends that wait because the unexpected queue is full.
pub(crate) struct HeldBack {
    /// Tells the oldest of them from any that comes to be the oldest later.
    pub(crate) oldest: u64,
    /// Sorted.
    pub(crate) senders: Vec<PeerId>,
    pub(crate) limit_bytes: usize,
}

impl Pt2pt {
    /// Takes a message out of the unexpected queue, after which those that are held back may fit.
    #[inline(always)]
    pub(super) fn dequeue(&mut self, worker: &mut Worker, place: u32) -> Dequeued {
        let dequeued = self.unexpected.remove(place);
        if self.unexpected.holds_back() && self.phase != Phase::Closed {
            self.defer(worker, PendingOperation::FetchHeldBack);
        }
        dequeued
    }

    /// Fetches the short sends that wait for room, as far as there is some.
    #[cold]
    pub(super) fn fetch_held_back(&mut self, worker: &mut Worker) {
        while let Some(place) = { self.unexpected.held_back().next() } {
            let (key, arrival) = self.unexpected.messages.get(place);
            let (peer, len) = (key.peer, arrival.content.len());
            let Some(room) = self.unexpected.room().checked_sub(ENTRY_BYTES.saturating_add(len)) else { return };
            let Some(id) = self.begin_buffering(worker, peer, len) else { return };
            self.transfers[id].forward = Some(Forward::Queue(place));
            let rts = self.unexpected.replace(place, Content::Arriving { transfer: id, len });
            self.accept_rts(worker, id, rts.expect("only an RTS is held back"));
            worker.endpoint(peer).credits.return_withheld(room);
        }
    }

    /// Makes a receive of `len` bytes from `peer` into memory of the queue's, unless there is none. The caller says where
    /// it [forwards](Forward) them.
    pub(super) fn begin_buffering(&mut self, worker: &mut Worker, peer: PeerId, len: usize) -> Option<usize> {
        let mut block = self.spare_boxes.pop().unwrap_or_default();
        *block = self.unexpected.pool.take(len).ok()?;
        // SAFETY: the transfer owns the block, and reads it only once it has ended.
        let region = unsafe { block.region() };
        let envelope = Envelope { channel: ContextId::WORLD.channel(Channel::Internal), ..Envelope::default() };
        let (id, ()) = self.begin(worker, (), || Transfer::new(peer, region, envelope));
        (self.transfers[id].completion.bytes, self.transfers[id].own_buffer) = (len, Some(block));
        Some(id)
    }

    /// Passes on the data of a transfer that has ended, or its failure.
    #[cold]
    pub(super) fn forward(&mut self, worker: &mut Worker, id: usize) {
        let transfer = &mut self.transfers[id];
        let (destination, mut buffer) = (transfer.forward.take(), transfer.own_buffer.take());
        let error = transfer.completion.error.clone();
        let region = std::mem::replace(&mut transfer.region, Region::EMPTY).slice(0, transfer.completion.bytes);
        match destination.expect("only a transfer that forwards comes here") {
            Forward::Receive(receive) => {
                match error {
                    None => self.transfers[receive].store(0, packed(&region)),
                    error => self.transfers[receive].completion.error = error,
                }
                self.finish(worker, receive);
            }
            // Its sender has failed, which a receive that names it will be told.
            Forward::Queue(place) if error.is_some() => drop(self.dequeue(worker, place)),
            Forward::Queue(place) => {
                let payload = match buffer.as_deref_mut().filter(|_| region.len() > INLINE_BYTES) {
                    Some(block) => Payload::Block(std::mem::take(block)),
                    None => self.keep_payload(&region),
                };
                self.unexpected.replace(place, Content::Here(payload));
            }
        }
        if let Some(mut block) = buffer {
            self.unexpected.pool.give(std::mem::take(&mut block));
            self.spare_boxes.push(block);
        }
    }

    /// A copy of a message that has no other place to go, so that dropping it is no option.
    pub(super) fn keep_payload(&mut self, region: &Region) -> Payload {
        self.unexpected
            .copy(packed(region))
            .unwrap_or_else(|| std::alloc::handle_alloc_error(std::alloc::Layout::for_value(packed(region))))
    }
}

impl<T> Messaging<T> {
    pub(crate) fn held_back(&self) -> Option<HeldBack> {
        let (unexpected, messages) = (&self.pt2pt.unexpected, &self.pt2pt.unexpected.messages);
        let oldest = messages.sequence(unexpected.held_back().next()?);
        let mut senders: Vec<_> = unexpected.held_back().map(|place| messages.get(place).0.peer).collect();
        senders.sort_unstable();
        senders.dedup();
        Some(HeldBack { oldest, senders, limit_bytes: unexpected.limit_bytes() })
    }
}

/// The bytes of a receive's buffer that has no gaps.
pub(super) fn packed(region: &Region) -> &[u8] {
    // SAFETY: the region's transfer has ended, so nothing writes it, and its owner has not been told so and still keeps it.
    unsafe { std::slice::from_raw_parts(region.at(0, region.len()), region.len()) }
}
