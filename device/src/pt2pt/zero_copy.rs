//! Transfers whose data a transport moves between the program's buffers.
//!
//! This is where a transfer holds its registrations, is cut into operations that the transport can carry, and retries those
//! for which there was no room. A read is [striped](super::stripes) over the paths to its peer, and each stripe has a few
//! operations in flight at once.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::wire::{Packet, Rts};
use super::{Messaging, PendingOperation, Pt2pt, Stage};
use crate::am::{MALFORMED, Worker};
use crate::memory::memcheck;
use crate::peer::{Cause, PeerId};
use crate::settings::MOST_RAILS;
use crate::transport::{Posted, Registration, RemoteAddress, Token, Transport, Usage};

/// A flush tries no more refused operations than this. They go to the back, so all get their turn, and a flush takes no
/// longer for their number.
const MOST_REFUSALS: usize = 16;
/// The most operations that a stripe has in flight. Each has a slot of its transfer's.
const WINDOW: usize = 4;
const SLOTS: usize = WINDOW * MOST_RAILS;

/// The token of the operation in `slot` of the transfer `id`. A transfer of one operation uses slot 0.
pub(super) fn token(id: usize, slot: usize) -> Token {
    id * SLOTS + slot
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// A send that is registered, and waits for the answer to its RTS.
    Source,
    /// A receive that has matched, and waits to learn the paths to its peer.
    Unrouted(Rts),
    /// A receive that reads the buffer of the peer's `send`.
    Get {
        send: u32,
    },
    TaggedSend {
        tag: u64,
    },
    TaggedReceive,
    /// A receive of the tagged send that the peer has started [without a rendezvous](super::eager_zero_copy).
    EagerReceive {
        tag: u64,
    },
    /// An eager message whose payload the transport reads in place.
    Frame,
}

/// The part of a transfer that is meant for one path.
pub(super) struct Stripe {
    /// The whole buffer, for that path.
    pub(super) registration: Option<Registration>,
    /// The peer's whole buffer, for that path.
    pub(super) remote: RemoteAddress,
    pub(super) unposted: Range<usize>,
    /// Whether the first path carries it instead.
    pub(super) is_diverted: bool,
}

impl Stripe {
    pub(super) fn new(registration: Option<Registration>, unposted: Range<usize>) -> Self {
        Self { registration, remote: RemoteAddress::default(), unposted, is_diverted: false }
    }
}

pub(super) type Stripes = SmallVec<[Stripe; 2]>;
/// A sender's buffer, for each path after the first.
pub(super) type StripeAddresses = SmallVec<[RemoteAddress; 1]>;

pub(super) struct Progress {
    kind: Kind,
    stripes: Stripes,
    /// The slots whose operations are in flight, as bits.
    in_flight: u32,
    /// Whether it is among the pending operations or the retries, which must not have it twice.
    is_scheduled: bool,
    has_failed: bool,
    /// Whether the transport has declined a read, so that the data must come in frames.
    is_declined: bool,
}

impl Progress {
    /// Notes that the transport has taken the transfer's one operation.
    pub(super) fn set_in_flight(&mut self) {
        self.in_flight = 1;
    }

    /// Notes that the caller puts it among the pending operations.
    pub(super) fn set_scheduled(&mut self) {
        self.is_scheduled = true;
    }

    fn is_posted(&self) -> bool {
        self.stripes.iter().all(|stripe| stripe.unposted.is_empty())
    }
}

#[derive(Default)]
pub(super) struct ZeroCopyTable {
    /// By transfer.
    transfers: FxHashMap<usize, Progress>,
    /// Those whose next operation was refused.
    pub(super) retries: VecDeque<usize>,
    /// What came with the RTS of each striped send of a peer's, until a receive takes it or the peer reuses its id.
    pub(super) offered: FxHashMap<(PeerId, u32), StripeAddresses>,
}

impl ZeroCopyTable {
    /// How many transfers it has.
    pub(super) fn len(&self) -> usize {
        self.transfers.len()
    }

    pub(super) fn has_retries(&self) -> bool {
        !self.retries.is_empty()
    }

    pub(super) fn insert(&mut self, id: usize, kind: Kind, stripes: Stripes) -> &mut Progress {
        let progress =
            Progress { kind, stripes, in_flight: 0, is_scheduled: false, has_failed: false, is_declined: false };
        self.transfers.entry(id).insert_entry(progress).into_mut()
    }

    /// The registrations of a transfer's buffer, by path.
    pub(super) fn registrations(&self, id: usize) -> impl Iterator<Item = &Registration> {
        let stripes = self.transfers.get(&id).map_or(&[][..], |progress| &progress.stripes);
        stripes.iter().map_while(|stripe| stripe.registration.as_ref())
    }

    /// Forgets a transfer, and returns its stripes.
    pub(super) fn take(&mut self, id: usize) -> Stripes {
        self.transfers.remove(&id).map(|progress| progress.stripes).unwrap_or_default()
    }
}

impl Pt2pt {
    pub(super) fn begin_zero_copy(&mut self, id: usize, kind: Kind, stripes: Stripes) -> &mut Progress {
        self.transfers[id].stage = Stage::ZeroCopy;
        self.zero_copy.insert(id, kind, stripes)
    }

    pub(super) fn on_zero_copy_completion(&mut self, worker: &mut Worker, token: Token, result: Result<(), Cause>) {
        let id = token / SLOTS;
        let progress =
            self.zero_copy.transfers.get_mut(&id).expect("a transfer is kept while an operation is in flight");
        progress.in_flight &= !(1 << (token % SLOTS));
        if let Err(cause) = result {
            progress.has_failed = true;
            worker.fail_peer(self.transfers[id].peer, cause);
        }
        if !std::mem::replace(&mut progress.is_scheduled, true) {
            self.defer(worker, PendingOperation::AdvanceZeroCopy(id));
        }
    }
}

impl<T: Transport> Messaging<T> {
    /// Posts what operations of a transfer it can, or ends the transfer. Returns `false` if there is no room for some.
    pub(super) fn advance_zero_copy(&mut self, id: usize) -> bool {
        let peer = self.pt2pt.transfers[id].peer;
        let has_room = self.post_operations(id, peer);
        let progress = self.pt2pt.zero_copy.transfers.get_mut(&id).expect("its stage is zero-copy");
        let is_peer_lost = self.worker.failures().contains_key(&peer);
        progress.is_scheduled = !has_room && !is_peer_lost && !progress.is_declined;
        match progress.kind {
            _ if progress.is_scheduled => {
                self.pt2pt.zero_copy.retries.push_back(id);
                self.worker.needs_flush = true;
                return false;
            }
            _ if progress.in_flight != 0 => {}
            Kind::Unrouted(rts) => {
                self.end_zero_copy(id);
                self.pt2pt.transfers[id].stage = Stage::Matched(rts);
                self.start_rendezvous(id);
            }
            _ if progress.is_posted() && !progress.has_failed => self.finish_zero_copy(id),
            Kind::Get { send } if progress.is_declined && !is_peer_lost => {
                self.end_zero_copy(id);
                self.request_frames(id, send);
            }
            _ => self.fail_transfer(id),
        }
        true
    }

    /// Returns `false` if there is no room for some.
    fn post_operations(&mut self, id: usize, peer: PeerId) -> bool {
        let Self { transport, worker, pt2pt } = self;
        let progress = pt2pt.zero_copy.transfers.get_mut(&id).expect("its stage is zero-copy");
        if let Kind::Unrouted(_) = progress.kind {
            return transport.path_speeds(peer).is_some();
        }
        if let (Kind::EagerReceive { .. }, [Stripe { registration: unregistered @ None, .. }]) =
            (progress.kind, &mut progress.stripes[..])
        {
            let buffer = pt2pt.transfers[id].region.slice(0, pt2pt.transfers[id].completion.bytes).iovec();
            *unregistered = buffer.and_then(|buffer| transport.register(peer, buffer, Usage::Destination));
        }
        let (largest, mut has_room) = (worker.endpoint(peer).capabilities.largest_operation, true);
        for path in 0..progress.stripes.len() {
            while let Stripe { unposted, is_diverted, .. } = &progress.stripes[path]
                && !(unposted.is_empty() || progress.is_declined || worker.failures().contains_key(&peer))
                && let Some(slot) = (path * WINDOW..).take(WINDOW).find(|slot| progress.in_flight & 1 << slot == 0)
            {
                let (offset, len, carrier) =
                    (unposted.start, unposted.len().min(largest), if *is_diverted { 0 } else { path });
                let Stripe { registration, remote, .. } = &progress.stripes[carrier];
                let posted = match (progress.kind, registration) {
                    (Kind::Get { .. }, Some(local)) => {
                        transport.get(peer, (local, offset, len), remote.offset(offset), token(id, slot))
                    }
                    (Kind::TaggedSend { tag }, Some(local)) if len == unposted.len() => {
                        transport.tagged_send(peer, (local, len), tag, token(id, slot))
                    }
                    (Kind::EagerReceive { tag }, local) => {
                        let tag = local
                            .as_ref()
                            .and_then(|it| transport.tagged_receive(peer, it, Some(tag), token(id, slot)));
                        Ok(tag.map_or(Posted::NoRoom, |_| Posted::InFlight))
                    }
                    _ => Ok(Posted::Unsupported),
                };
                match (posted, progress.kind) {
                    (Ok(Posted::Completed), _) => progress.stripes[path].unposted.start += len,
                    (Ok(Posted::InFlight), _) => {
                        tracing::trace!(%peer, carrier, offset, len, "posted a zero-copy operation");
                        progress.stripes[path].unposted.start += len;
                        progress.in_flight |= 1 << slot;
                    }
                    (Ok(Posted::NoRoom), _) => {
                        has_room = false;
                        break;
                    }
                    (Ok(Posted::Unsupported), Kind::Get { .. }) if carrier > 0 => {
                        progress.stripes[path].is_diverted = true
                    }
                    (Ok(Posted::Unsupported), Kind::Get { .. }) => progress.is_declined = true,
                    // The peer has asked for a tagged send that this transport never offered.
                    (Ok(Posted::Unsupported), _) => worker.fail_peer(peer, MALFORMED.to_owned()),
                    (Err(cause), _) => worker.fail_peer(peer, cause),
                }
            }
        }
        has_room
    }

    /// Returns whether any refused operation has now been posted.
    pub(super) fn retry_zero_copy(&mut self) -> bool {
        let (waiting, mut refusals) = (self.pt2pt.zero_copy.retries.len(), 0);
        for _ in 0..waiting {
            let Some(id) = self.pt2pt.zero_copy.retries.pop_front_if(|_| refusals < MOST_REFUSALS) else { break };
            refusals += usize::from(!self.advance_zero_copy(id));
        }
        self.pt2pt.zero_copy.retries.len() < waiting
    }

    fn finish_zero_copy(&mut self, id: usize) {
        let (transfer, progress) = (&self.pt2pt.transfers[id], &self.pt2pt.zero_copy.transfers[&id]);
        transfer.region.contiguous().inspect(|&start| memcheck::arrived(start, transfer.completion.bytes));
        if let Kind::Get { send } = progress.kind {
            let used = progress.stripes.iter().enumerate().filter(|(_, stripe)| !stripe.is_diverted);
            self.worker.reply(transfer.peer, &Packet::Fin { send, paths: used.map(|(path, _)| 1 << path).sum() });
        }
        self.end_zero_copy(id);
        self.pt2pt.finish(&mut self.worker, id);
    }

    /// Hastens the completion of a transfer's operations, whose peer has failed. Returns `false` if none is in flight. The
    /// transfer must be neither among the pending operations nor among the retries.
    pub(super) fn abort_zero_copy(&mut self, id: usize) -> bool {
        let Some(progress) = self.pt2pt.zero_copy.transfers.get_mut(&id) else { return false };
        progress.is_scheduled = false;
        for slot in (0..SLOTS).filter(|slot| progress.in_flight & 1 << slot != 0) {
            self.transport.abort(self.pt2pt.transfers[id].peer, token(id, slot));
        }
        progress.in_flight != 0
    }

    /// Releases the registrations of a transfer that has no operation in flight, if it has any.
    pub(super) fn end_zero_copy(&mut self, id: usize) {
        for registration in self.pt2pt.zero_copy.take(id).into_iter().filter_map(|stripe| stripe.registration) {
            self.transport.deregister(self.pt2pt.transfers[id].peer, registration);
        }
    }
}
