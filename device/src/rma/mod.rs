//! One-sided communication (RMA): windows, and the ways in which an operation reaches one.
//!
//! | The target's memory is | Put and get | Accumulate |
//! |---|---|---|
//! | Mapped by the origin | A copy (`mapped`) | The origin applies it, under the target's spin lock |
//! | On the origin's host | The kernel's single copy if long, and otherwise active messages | Active messages |
//! | Registered with an adapter | RDMA write and read (`native`) | Active messages, or the adapter's atomics if asked for |
//! | Anything else | Active messages | Active messages |
//!
//! The active messages are [records](wire), which `origin` batches into frames and `target` carries out in order. The data
//! of a record is copied as it is issued, so only reads and an adapter's operations outlast their call.

mod attached;
mod lock_queue;
mod mapped;
mod mapping;
mod native;
mod origin;
mod segment;
mod synchronization;
mod target;
mod update;
mod window;
mod wire;

use std::any::Any;

use rustc_hash::FxHashMap;

use self::lock_queue::Waiter;
pub use self::mapped::{ControlBlock, MappedLocks, MappedPart};
pub use self::mapping::{Mapping, MappingSocket};
use self::native::Native;
use self::origin::Outgoing;
pub use self::origin::{Access, Operation, Route};
pub(crate) use self::origin::{Flush, Issue};
pub use self::synchronization::{LockMode, Notice};
pub(crate) use self::synchronization::{Release, WindowWait};
use self::target::Replies;
pub use self::update::{Update, UpdateKind};
use self::window::Window;
pub use self::window::{Exposure, Registered, RemoteWindow, WindowId};
use self::wire::Record;
use crate::am::{Fault, MALFORMED, Message, OneSidedHandlers, Reader, Worker};
use crate::error::Error;
use crate::memory::FRAGMENT_ALIGN;
use crate::peer::{Cause, PeerId, PerPeer};
use crate::pt2pt::Messaging;
use crate::transport::{Router, Token, Transport};

/// How the operations that this process has issued were carried out.
#[derive(Clone, Copy, Debug, Default)]
pub struct RmaCounters {
    /// By an adapter or by the origin's processor.
    pub native: u64,
    /// By the target.
    pub active_message: u64,
}

/// What is kept for a peer, whichever windows the two share.
#[derive(Default)]
struct Peer {
    outgoing: Outgoing,
    replies: Replies,
    is_in_backlog: bool,
}

/// The state of one-sided communication. It is made with the process's first window.
#[derive(Default)]
pub(crate) struct Rma {
    windows: FxHashMap<WindowId, Window>,
    last_window: WindowId,
    peers: PerPeer<Box<Peer>>,
    /// The peers for which records wait to be sent.
    backlog: Vec<PeerId>,
    native: Native,
    pub(crate) counters: RmaCounters,
}

impl Rma {
    /// That of `worker`, if its process has made a window.
    pub(crate) fn of(worker: &Worker) -> Option<&Self> {
        (worker.one_sided.as_deref()? as &dyn Any).downcast_ref()
    }

    #[inline]
    fn peer(&mut self, peer: PeerId) -> &mut Peer {
        self.peers.entry(peer).get_or_insert_default()
    }

    #[inline]
    fn window(&mut self, id: WindowId) -> &mut Window {
        self.windows.get_mut(&id).expect("a window's id is used until it is closed")
    }

    /// Has the next pass of progress send what waits for `peer`.
    #[inline]
    fn schedule(&mut self, worker: &mut Worker, peer: PeerId) {
        worker.has_one_sided_work = true;
        if !std::mem::replace(&mut self.peer(peer).is_in_backlog, true) {
            self.backlog.push(peer);
        }
    }
}

impl OneSidedHandlers for Rma {
    fn on_message(&mut self, worker: &mut Worker, Message { from, flags, body, .. }: Message) -> Result<(), Fault> {
        let mut input = Reader(body);
        while !input.0.is_empty() {
            let record = Record::read(&mut input).ok_or(MALFORMED)?;
            let payload = input.0.split_off(..record.payload_len()).ok_or(MALFORMED)?;
            match record {
                Record::Access { window, action, segment } => {
                    self.on_access(worker, from, window, (action, segment), payload)?
                }
                Record::Lock { window, mode, may_overtake, reply_to } => {
                    self.on_lock(worker, window, Waiter { peer: from, mode, may_overtake, reply_to, told: None })
                }
                Record::Notice { window, notice } => self.on_notice(worker, from, window, notice),
                Record::LockState { window, state } => self.on_lock_state(from, window, state),
                Record::Data { .. } => self.peer(from).outgoing.on_data(worker, payload)?,
                Record::Refused(refusal) => self.peer(from).outgoing.on_refusal(worker, from, refusal)?,
                Record::Ack => self.peer(from).outgoing.on_ack(),
            }
        }
        if flags & wire::WANTS_ACK != 0 {
            self.reply(worker, from, Record::Ack);
        }
        Ok(())
    }

    fn on_completion(&mut self, worker: &mut Worker, token: Token, result: Result<(), Cause>) {
        self.native.on_completion(token, result);
        worker.has_one_sided_work = true;
    }
}

/// The state of one-sided communication, with the layers that it sends through.
pub(crate) struct OneSided<'a> {
    rma: &'a mut Rma,
    worker: &'a mut Worker,
    transport: &'a mut Router,
}

impl OneSided<'_> {
    /// Runs `body`, which must not poll the transport.
    #[inline]
    pub(crate) fn with<R>(messaging: &mut Messaging<Router>, body: impl FnOnce(&mut OneSided) -> R) -> R {
        let Messaging { worker, transport, .. } = messaging;
        worker.one_sided.get_or_insert_with(|| Box::new(Rma::default()));
        let result = worker.with_one_sided(|handlers, worker| {
            let rma = (handlers as &mut dyn Any).downcast_mut().expect("only this module sets the handlers");
            body(&mut OneSided { rma, worker, transport })
        });
        result.expect("they have just been set")
    }

    /// Ends the operations that an adapter has completed, and sends what there is room for. Returns whether anything
    /// happened.
    pub(crate) fn progress(&mut self) -> bool {
        let mut busy = self.retire_native();
        for place in (0..self.rma.backlog.len()).rev() {
            let peer = self.rma.backlog[place];
            let is_down = self.failure(peer).is_some();
            busy |= !is_down && self.send_replies(peer) | self.send_batch(peer);
            let state = self.rma.peer(peer);
            if is_down || state.replies.is_empty() && !state.outgoing.has_unsent() {
                state.is_in_backlog = false;
                self.rma.backlog.swap_remove(place);
            }
        }
        self.worker.has_one_sided_work = !self.rma.backlog.is_empty();
        busy
    }

    /// Why nothing more can be exchanged with `peer`, if that is so.
    #[inline]
    fn failure(&self, peer: PeerId) -> Option<Error> {
        if self.worker.is_closed() {
            return Some(Error::Finalized);
        }
        self.worker.failures().get(&peer).map(|cause| Error::Peer { peer, cause: cause.clone() })
    }

    /// The most payload in one frame to `peer`, and the least into which a long one is cut.
    #[inline]
    fn frame_sizes(&mut self, peer: PeerId) -> FrameSizes {
        let capabilities = &self.worker.open(peer, || self.transport.capabilities(peer)).capabilities;
        FrameSizes { frame: capabilities.frame_bytes, fragment: capabilities.fragment_bytes }
    }

    /// Ends the operations whose target has failed, and the waits for the locks that it held.
    #[cold]
    pub(crate) fn on_peer_failure(&mut self, peer: PeerId) {
        let Some(error) = self.failure(peer) else { return };
        let state = self.rma.peer(peer);
        state.replies = Replies::default();
        state.outgoing.fail(self.worker, &error);
        self.abort_native(peer);
        for window in Vec::from_iter(self.rma.windows.keys().copied()) {
            self.rma.window(window).lock.forget_waiter(peer);
            self.rma.grant_locks(self.worker, window);
        }
    }

    /// Ends the operations that other threads still wait for, once the device has closed. Unless the network `is_shut`,
    /// those that an adapter has never end.
    pub(crate) fn fail_unfinished(&mut self, is_shut: bool) {
        for state in self.rma.peers.values_mut() {
            state.outgoing.fail(self.worker, &Error::Finalized);
        }
        if is_shut {
            self.rma.native.fail_all();
            self.retire_native();
        }
    }
}

#[derive(Clone, Copy)]
struct FrameSizes {
    frame: usize,
    fragment: usize,
}

impl FrameSizes {
    /// The most that the next record of an operation of `len` bytes carries, when `rest` of them are left. An operation
    /// is cut between elements, and early enough that its target can start on it while the rest is written.
    #[inline]
    fn piece(self, len: usize, rest: usize) -> usize {
        let most = (len / 4).clamp(self.fragment, self.frame);
        if rest <= most { rest } else { most - most % FRAGMENT_ALIGN }
    }

    /// Whether a payload is worth a frame of its own, which saves copying it into a batch.
    #[inline]
    fn goes_alone(self, len: usize) -> bool {
        len >= self.fragment / 4
    }

    /// Whether a batch of `len` bytes has room for a record with this `payload`. A frame has room for one record's header
    /// besides its payload.
    #[inline]
    fn batch_has_room(self, len: usize, payload: usize) -> bool {
        len + payload <= self.frame
    }
}
