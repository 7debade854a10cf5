//! Transfers whose data a transport moves between the program's buffers.
//!
//! This is where a transfer holds its registration, is cut into operations that the transport can carry, and retries those
//! for which there was no room. Its operations go one at a time, under the transfer's id as their token.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::wire::Packet;
use super::{Messaging, PendingOperation, Pt2pt, Stage};
use crate::am::{MALFORMED, Worker};
use crate::memory::memcheck;
use crate::peer::Cause;
use crate::transport::{Posted, Registration, RemoteAddress, Transport};

/// A flush tries no more refused operations than this. They go to the back, so all get their turn, and a flush takes no
/// longer for their number.
const MOST_REFUSALS: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// A send that is registered, and waits for the answer to its RTS.
    Source,
    /// A receive that reads the buffer of the peer's `send`.
    Get {
        remote: RemoteAddress,
        send: u32,
    },
    TaggedSend {
        tag: u64,
    },
    TaggedReceive,
    /// An eager message whose payload the transport reads in place.
    Frame,
}

pub(super) struct Progress {
    kind: Kind,
    registration: Option<Registration>,
    len: usize,
    /// The bytes of the operations that have been posted.
    posted: usize,
    is_in_flight: bool,
}

impl Progress {
    /// Notes that the transport has taken an operation of `len` bytes.
    pub(super) fn set_in_flight(&mut self, len: usize) {
        (self.posted, self.is_in_flight) = (self.posted + len, true);
    }
}

#[derive(Default)]
pub(super) struct ZeroCopyTable {
    /// By transfer.
    transfers: FxHashMap<usize, Progress>,
    /// Those whose next operation was refused.
    pub(super) retries: VecDeque<usize>,
}

impl ZeroCopyTable {
    pub(super) fn has_retries(&self) -> bool {
        !self.retries.is_empty()
    }

    pub(super) fn insert_source(&mut self, send: usize, source: Registration) {
        let progress =
            Progress { kind: Kind::Source, registration: Some(source), len: 0, posted: 0, is_in_flight: false };
        self.transfers.insert(send, progress);
    }

    /// The remote address of a transfer's buffer, if that is registered.
    pub(super) fn remote(&self, id: usize) -> Option<RemoteAddress> {
        Some(self.transfers.get(&id)?.registration.as_ref()?.remote)
    }

    /// Whether the transport may be touching the transfer's buffer.
    pub(super) fn is_in_flight(&self, id: usize) -> bool {
        self.transfers.get(&id).is_some_and(|progress| progress.is_in_flight)
    }

    /// Forgets a transfer, and returns its registration.
    pub(super) fn take_registration(&mut self, id: usize) -> Option<Registration> {
        self.transfers.remove(&id)?.registration
    }
}

impl Pt2pt {
    pub(super) fn begin_zero_copy(
        &mut self,
        id: usize,
        kind: Kind,
        registration: Option<Registration>,
        len: usize,
    ) -> &mut Progress {
        self.transfers[id].stage = Stage::ZeroCopy;
        let progress = Progress { kind, registration, len, posted: 0, is_in_flight: false };
        self.zero_copy.transfers.entry(id).insert_entry(progress).into_mut()
    }

    pub(super) fn on_zero_copy_completion(&mut self, worker: &mut Worker, id: usize, result: Result<(), Cause>) {
        let progress =
            self.zero_copy.transfers.get_mut(&id).expect("a transfer is kept while its operation is in flight");
        progress.is_in_flight = false;
        if let Err(cause) = result {
            progress.posted = 0;
            worker.fail_peer(self.transfers[id].peer, cause);
        }
        self.defer(worker, PendingOperation::AdvanceZeroCopy(id));
    }
}

impl<T: Transport> Messaging<T> {
    /// Posts the next operation of a transfer that has none in flight, or completes it. Returns `false` if there is no room.
    pub(super) fn advance_zero_copy(&mut self, id: usize) -> bool {
        let peer = self.pt2pt.transfers[id].peer;
        loop {
            let progress = self.pt2pt.zero_copy.transfers.get_mut(&id).expect("its stage is zero-copy");
            let (kind, offset) = (progress.kind, progress.posted);
            if offset == progress.len {
                self.finish_zero_copy(id, kind);
                return true;
            }
            if self.worker.failures().contains_key(&peer) {
                self.fail_transfer(id);
                return true;
            }
            let len = (progress.len - offset).min(self.worker.endpoint(peer).capabilities.largest_operation);
            let posted = match (kind, &progress.registration) {
                (Kind::Get { remote, .. }, Some(local)) => {
                    self.transport.get(peer, (local, offset, len), remote.offset(offset), id)
                }
                (Kind::TaggedSend { tag }, Some(local)) if len == progress.len => {
                    self.transport.tagged_send(peer, (local, len), tag, id)
                }
                _ => Ok(Posted::Unsupported),
            };
            match (posted, kind) {
                (Ok(Posted::Completed), _) => progress.posted += len,
                (Ok(Posted::InFlight), _) => {
                    tracing::trace!(%peer, offset, len, "posted a zero-copy operation");
                    progress.set_in_flight(len);
                    return true;
                }
                (Ok(Posted::NoRoom), _) => {
                    self.pt2pt.zero_copy.retries.push_back(id);
                    self.worker.needs_flush = true;
                    return false;
                }
                (Ok(Posted::Unsupported), Kind::Get { send, .. }) => {
                    self.end_zero_copy(id);
                    self.request_frames(id, send);
                    return true;
                }
                // The peer has asked for a tagged send that this transport never offered.
                (Ok(Posted::Unsupported), _) => self.worker.fail_peer(peer, MALFORMED.to_owned()),
                (Err(cause), _) => self.worker.fail_peer(peer, cause),
            }
        }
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

    fn finish_zero_copy(&mut self, id: usize, kind: Kind) {
        self.end_zero_copy(id);
        let transfer = &self.pt2pt.transfers[id];
        transfer.region.contiguous().inspect(|&start| memcheck::arrived(start, transfer.completion.bytes));
        if let Kind::Get { send, .. } = kind {
            self.worker.reply(transfer.peer, &Packet::Fin { send });
        }
        self.pt2pt.finish(&mut self.worker, id);
    }

    /// Releases the registration of a transfer that has no operation in flight, if it has one.
    pub(super) fn end_zero_copy(&mut self, id: usize) {
        if let Some(registration) = self.pt2pt.zero_copy.take_registration(id) {
            self.transport.deregister(self.pt2pt.transfers[id].peer, registration);
        }
    }
}
