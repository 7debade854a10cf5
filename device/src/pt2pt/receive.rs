//! Receives and probes. A receive takes the first of three ways that is open to it:
//!
//! 1. The fast path of a blocking receive: it polls for a short message, and copies that straight from the transport.
//! 2. It takes a message from the unexpected queue.
//! 3. It is posted, and a handler matches it later.

use super::buffering::Forward;
use super::matching::Pattern;
use super::unexpected::{Content, Dequeued, Payload};
use super::wire::{EAGER, PlainEager};
use super::{Caller, Envelope, Messaging, Pt2pt, Stage, Starter, Transfer};
use crate::am::{Dispatcher, Worker};
use crate::context::{Channel, ChannelId, ContextId, Signature};
use crate::memory::{FRAGMENT_ALIGN, Fold, IoVec, Region, copy, memcheck};
use crate::peer::PeerId;
use crate::request::{Completion, Started};
use crate::transport::{Polled, Receiver, Transport};

/// A longer message may come in several frames, which would be copied twice if they came before the receive was posted.
const LONGEST_POLLED: usize = 8 * FRAGMENT_ALIGN;

/// The arguments of a receive.
pub(crate) struct Receive {
    pub(crate) pattern: Pattern,
    pub(crate) region: Region,
    /// The signature that a collective's message must carry.
    pub(crate) signature: Option<Signature>,
    /// With a fold, the data always comes in frames.
    pub(crate) fold: Option<Fold>,
}

impl Receive {
    /// One that is no step of a collective.
    #[inline(always)]
    pub(crate) fn new(pattern: Pattern, region: Region) -> Self {
        Self { pattern, region, signature: None, fold: None }
    }

    #[inline(always)]
    fn into_transfer(self) -> Transfer {
        let Self { pattern, region, signature, fold } = self;
        let envelope = Envelope { channel: pattern.channel, signature, ..Envelope::default() };
        Transfer { fold, ..Transfer::new(pattern.peer, region, envelope) }
    }
}

/// A message that a matched probe has taken out of reach of all other probes and receives.
#[derive(Debug)]
pub struct MatchedMessage(Pattern);

impl MatchedMessage {
    /// The pattern that it alone has.
    pub fn into_pattern(self) -> Pattern {
        self.0
    }
}

/// A receive on the fast path.
struct PollingReceive {
    pattern: Pattern,
    into: IoVec,
    /// The sender's rank, the tag and the length, once it has the message.
    received: (u32, u32, usize),
}

impl Receiver<Dispatcher<'_, Pt2pt>> for PollingReceive {
    #[inline(always)]
    fn try_receive(&mut self, dispatcher: &mut Dispatcher<Pt2pt>, frame: &[u8]) -> bool {
        memcheck::arrived(frame.as_ptr(), frame.len());
        let Some((headers, payload)) = frame.split_at_checked(size_of::<PlainEager>()) else { return false };
        let PlainEager { header, rank, channel, tag } = bytemuck::pod_read_unaligned(headers);
        let Some(peer) = header.sender_if_plain(EAGER) else { return false };
        if !self.pattern.covers(&Pattern { channel, tag, peer })
            || payload.len() > self.into.len()
            || !dispatcher.worker.consume_eager(peer, &header, payload.len())
        {
            return false;
        }
        self.received = (rank, tag as u32, payload.len());
        // SAFETY: the payload fits, and the `IoVec` is that of a receive, so it is writable and nothing else uses it.
        unsafe { copy(payload.as_ptr(), self.into.start(), payload.len()) };
        true
    }
}

impl<T: Transport> Messaging<T> {
    /// The fast path of a blocking receive: polls once, and up to `spins` times more. Returns the sender's rank, the tag
    /// and the length. On `None`, go on to [`receive`](Self::receive).
    ///
    /// Taking a message straight from the transport keeps MPI's order while no other receive is posted and no unexpected
    /// message matches. Whatever else arrives is handled as usual, and ends the attempt.
    #[inline(always)]
    pub(crate) fn poll_receive(
        &mut self,
        pattern: Pattern,
        into: IoVec,
        spins: impl FnOnce() -> u32,
    ) -> Option<(u32, u32, usize)> {
        if into.len() > LONGEST_POLLED
            || self.pt2pt.unfinished > 0
            || self.worker.needs_flush
            || self.pt2pt.has_unexpected(pattern)
        {
            return None;
        }
        let mut receive = PollingReceive { pattern, into, received: (0, 0, 0) };
        let is_received = match self.poll_one(&mut receive) {
            Polled::Received => true,
            Polled::Nothing => self.spin_for(&mut receive, spins()) == Polled::Received,
            Polled::Other => false,
        };
        // After anything else, the slow path flushes.
        if !is_received {
            return None;
        }
        self.flush();
        Some(receive.received)
    }

    #[inline(always)]
    fn poll_one(&mut self, receive: &mut PollingReceive) -> Polled {
        self.transport.poll_one(&mut Dispatcher { worker: &mut self.worker, protocol: &mut self.pt2pt }, receive)
    }

    /// It is not inlined, since setting up the loop would delay a message that has arrived.
    #[inline(never)]
    fn spin_for(&mut self, receive: &mut PollingReceive, spins: u32) -> Polled {
        for _ in 0..spins {
            std::hint::spin_loop();
            match self.poll_one(receive) {
                Polled::Nothing => {}
                polled => return polled,
            }
        }
        Polled::Nothing
    }

    /// Whether a receive with `pattern` would only be posted: no message is here for it, and no failure rules one out.
    #[inline(always)]
    pub(crate) fn must_post(&mut self, pattern: Pattern) -> bool {
        self.is_sound() && !self.pt2pt.has_unexpected(pattern)
    }

    /// Starts a receive that [must be posted](Self::must_post).
    #[inline(always)]
    pub(crate) fn post<S: Starter>(&mut self, receive: Receive, starter: S) -> S::Id {
        self.pt2pt.post(&mut self.worker, receive, starter).1
    }

    /// Starts a receive.
    #[inline(always)]
    pub(crate) fn receive<S: Starter>(&mut self, receive: Receive, starter: S) -> Started<S::Id> {
        if self.pt2pt.has_unexpected(receive.pattern) {
            // In a tuple, the arguments are stored for this call alone.
            return self.receive_unexpected((receive, starter));
        }
        if let Some(failure) = self.failure_of(&receive.pattern) {
            return Started::Done(failure);
        }
        Started::Pending(self.post(receive, starter))
    }

    /// Starts a receive whose message can be [restored](Self::restore) until its request is freed. Its buffer has no gaps.
    /// If its message is too long, the buffer is left alone.
    pub(crate) fn receive_restorable(&mut self, pattern: Pattern, into: Region) -> Started {
        assert!(into.is_contiguous(), "a restored message is copied from one run of bytes");
        let (found, receive) = (self.pt2pt.unexpected.messages.first_covered(&pattern), Receive::new(pattern, into));
        let Some(place) = found.filter(|_| self.pt2pt.refusal(pattern.channel, false).is_none()) else {
            return self.failure_of(&pattern).map(Started::Done).unwrap_or_else(|| {
                let (id, request) = self.pt2pt.post(&mut self.worker, receive, Caller);
                self.pt2pt.transfers[id].is_restorable = true;
                Started::Pending(request)
            });
        };
        let make = || Transfer { is_restorable: true, ..receive.into_transfer() };
        let (id, request) = self.pt2pt.begin(&mut self.worker, Caller, make);
        self.pt2pt.match_unexpected(&mut self.worker, place, id);
        self.flush();
        Started::Pending(request)
    }

    /// Gives an unexpected message to a new receive, which needs no transfer if the data is here.
    #[inline(never)]
    fn receive_unexpected<S: Starter>(&mut self, (receive, starter): (Receive, S)) -> Started<S::Id> {
        let Self { pt2pt, worker, .. } = self;
        if let Some(error) = pt2pt.refusal(receive.pattern.channel, false) {
            return Started::Done(Completion::failed(error));
        }
        let place = pt2pt.unexpected.messages.first_covered(&receive.pattern).expect("the caller has found it");
        let (dequeued, mut transfer) = (pt2pt.dequeue(worker, place), receive.into_transfer());
        let Dequeued { key, sequence, ref arrival, .. } = dequeued;
        transfer.on_match(key.peer, &arrival.envelope(&key), arrival.content.len(), sequence);
        let started = if let Content::Here(payload) = dequeued.arrival.content {
            transfer.store(0, payload.bytes());
            pt2pt.release_payload(worker, key.peer, payload, dequeued.arrival.is_restored);
            Started::Done(transfer.completion)
        } else {
            let (id, known_as) = pt2pt.begin(worker, starter, || transfer);
            pt2pt.take_content(worker, id, dequeued);
            Started::Pending(known_as)
        };
        self.flush();
        started
    }

    /// Describes the message that a receive with `pattern` would take now.
    pub(crate) fn probe(&mut self, pattern: &Pattern) -> Option<Completion> {
        let found = self
            .pt2pt
            .unexpected
            .messages
            .first_covered(pattern)
            .filter(|_| self.pt2pt.refusal(pattern.channel, false).is_none());
        let Some(place) = found else { return self.failure_of(pattern) };
        let (key, arrival) = self.pt2pt.unexpected.messages.get(place);
        let Envelope { rank, tag, .. } = arrival.envelope(key);
        Some(Completion { rank, tag: tag as u32, bytes: arrival.content.len(), ..Completion::default() })
    }

    /// Moves that message under a key of its own, so that only a receive with that key finds it.
    pub(crate) fn take_matched(&mut self, pattern: &Pattern) -> Option<MatchedMessage> {
        let pt2pt = &mut self.pt2pt;
        let place = pt2pt.unexpected.messages.first_covered(pattern)?;
        let Dequeued { key, arrival, rts, .. } = pt2pt.unexpected.remove(place);
        pt2pt.matched_probes += 1;
        let key = Pattern { channel: ContextId::WORLD.channel(Channel::Matched), tag: pt2pt.matched_probes, ..key };
        match rts {
            Some(rts) => _ = pt2pt.unexpected.push_rts(key, arrival, rts),
            None => {
                let place = pt2pt.unexpected.push(key, arrival);
                pt2pt.note_place(place);
            }
        }
        Some(MatchedMessage(key))
    }
}

impl Pt2pt {
    #[inline(always)]
    fn has_unexpected(&mut self, Pattern { channel, tag, peer }: Pattern) -> bool {
        /// The pattern comes in parts, which lets the caller keep it in registers.
        #[inline(never)]
        fn look(pt2pt: &mut Pt2pt, channel: ChannelId, tag: u64, peer: PeerId) -> bool {
            pt2pt.unexpected.messages.first_covered(&Pattern { channel, tag, peer }).is_some()
        }
        !self.unexpected.messages.is_empty() && look(self, channel, tag, peer)
    }

    /// Puts a receive in the posted queue. Returns its id, and what its starter knows it by.
    #[inline(always)]
    fn post<S: Starter>(&mut self, worker: &mut Worker, receive: Receive, starter: S) -> (usize, S::Id) {
        let pattern = receive.pattern;
        let (id, known_as) = self.begin(
            worker,
            starter,
            #[inline(always)]
            || receive.into_transfer(),
        );
        self.transfers[id].stage = Stage::Posted(self.posted.push(pattern, id));
        (id, known_as)
    }

    /// Gives the unexpected message at `place` to the receive `id`, which is not posted.
    pub(super) fn match_unexpected(&mut self, worker: &mut Worker, place: u32, id: usize) {
        let dequeued = self.dequeue(worker, place);
        let Dequeued { key, sequence, ref arrival, .. } = dequeued;
        self.transfers[id].on_match(key.peer, &arrival.envelope(&key), arrival.content.len(), sequence);
        self.take_content(worker, id, dequeued);
    }

    /// Frees what an unexpected message held. A restored message has returned its eager credits before.
    #[inline(always)]
    fn release_payload(&mut self, worker: &mut Worker, sender: PeerId, payload: Payload, is_restored: bool) {
        if !is_restored {
            worker.release_queued_eager(sender, payload.bytes().len());
        }
        self.unexpected.recycle(payload);
    }

    fn take_content(&mut self, worker: &mut Worker, id: usize, Dequeued { key, arrival, rts, .. }: Dequeued) {
        match arrival.content {
            Content::Here(payload) => {
                self.transfers[id].store(0, payload.bytes());
                self.release_payload(worker, key.peer, payload, arrival.is_restored);
                self.finish(worker, id);
            }
            Content::AtSender { .. } => {
                self.accept_rts(worker, id, rts.expect("an RTS leaves the queue with its message"))
            }
            Content::Arriving { transfer, len } => {
                if !arrival.is_restored {
                    worker.release_queued_eager(key.peer, len);
                }
                self.transfers[id].stage = Stage::Following(transfer);
                self.transfers[transfer].forward = Some(Forward::Receive(id));
            }
        }
    }
}
