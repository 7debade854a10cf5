//! Operations that an adapter carries out, while the target's processor does nothing.
//!
//! A long buffer without gaps is registered and used in place. Any other goes through bounce buffers, which are
//! registered once.

use memmap2::MmapRaw;
use slab::Slab;

use super::{Access, Issue, OneSided, Operation, Registered, Route, WindowId};
use crate::am::FIRST_ONE_SIDED_TOKEN;
use crate::error::Error;
use crate::memory::{IoVec, Region, map_for_adapter, memcheck};
use crate::os::{keeps_pinned_pages_on_fork, unused_lockable_bytes};
use crate::peer::{Cause, PeerId};
use crate::transport::{LocalMemory, Network, PinnedId, Posted, Put, Rdma, Rights, Token, Transport, Usage};

const BOUNCE_BYTES: usize = 8 << 10;
const BOUNCE_BUFFERS: usize = 32;

struct BounceBuffers {
    memory: MmapRaw,
    pinned: PinnedId,
    idle: Vec<usize>,
}

impl BounceBuffers {
    fn new(network: &mut Network) -> Option<Self> {
        let memory = map_for_adapter(BOUNCE_BUFFERS * BOUNCE_BYTES).ok()?;
        // SAFETY: the memory is kept until the network has closed.
        let (pinned, _) =
            network.pin(unsafe { IoVec::new(memory.as_mut_ptr(), memory.len()) }, Rights::BounceBuffers)?;
        Some(Self { memory, pinned, idle: (0..BOUNCE_BUFFERS).collect() })
    }

    /// # Safety
    /// The adapter is not using this buffer.
    unsafe fn bytes(&mut self, buffer: usize) -> &mut [u8] {
        // SAFETY: it lies within the mapping, and nothing else uses it.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().add(buffer * BOUNCE_BYTES), BOUNCE_BYTES) }
    }
}

/// One operation of the adapter's, for `len` bytes at `offset` of a pending operation's buffer.
struct Part {
    peer: PeerId,
    operation: u64,
    offset: usize,
    len: usize,
    fetches: bool,
    bounce_buffer: Option<usize>,
}

#[derive(Default)]
pub(super) struct Native {
    bounce: Option<BounceBuffers>,
    parts: Slab<Part>,
    /// The parts that have completed within a poll.
    completed: Vec<(usize, Result<(), Cause>)>,
}

impl Native {
    pub(super) fn on_completion(&mut self, token: Token, result: Result<(), Cause>) {
        self.completed.push((token - FIRST_ONE_SIDED_TOKEN, result));
    }

    /// Fails all parts, once the network has closed.
    pub(super) fn fail_all(&mut self) {
        self.completed = self.parts.iter().map(|(part, _)| (part, Err("this rank has finalized".to_owned()))).collect();
    }
}

impl OneSided<'_> {
    /// Whether the network has an adapter that reads and writes by itself. All ranks get the same answer.
    pub(crate) fn has_adapter(&self) -> bool {
        let me = self.worker.peers.me();
        self.transport.network.as_ref().is_some_and(|network| network.capabilities(me).put == Put::Native)
    }

    /// Lets adapters reach this process's part of a window, and this process's adapter the others' parts. On `None`, peers
    /// reach its part by active messages. Unless the memory `is_shared`, a fork may move it.
    pub(crate) fn register(&mut self, id: WindowId, is_shared: bool) -> Option<Registered> {
        let network = self.transport.network.as_mut()?;
        if self.rma.native.bounce.is_none() {
            self.rma.native.bounce = Some(BounceBuffers::new(network)?);
        }
        let (window, mut registered) = (self.rma.window(id), Registered::default());
        registered.has_atomics = network.has_atomics();
        if window.size() > 0 {
            // Messages and new connections need locked memory too.
            if window.size() > unused_lockable_bytes() / 2 || !is_shared && !keeps_pinned_pages_on_fork() {
                return None;
            }
            // SAFETY: the memory is valid until the window is closed, which unpins it.
            let (pinned, keys) =
                network.pin(unsafe { IoVec::new(window.part.at(0), window.size()) }, Rights::Window)?;
            (window.pinned, registered.keys) = (Some(pinned), keys);
        }
        Some(registered)
    }

    /// Whether this process can issue native operations.
    pub(super) fn has_bounce_buffers(&self) -> bool {
        self.rma.native.bounce.is_some()
    }

    /// Issues an access to memory without gaps at `start`. Returns whether all of it has been.
    pub(super) fn issue_native(&mut self, issue: &mut Issue, start: usize) -> bool {
        let &Access { target, route: Route::Adapter(keys), len, ref operation, .. } = issue.access else {
            unreachable!("only an adapter's route is native")
        };
        let (peer, (rdma, buffer)) = (
            target.peer,
            match operation {
                Operation::Put(data) => (Rdma::Write, data),
                Operation::Get(into) => (Rdma::Read, into),
                Operation::Atomic(atomic, into) => (Rdma::Atomic(*atomic), into),
                Operation::Update(..) => unreachable!("an update is the target's to apply"),
            },
        );
        let fetches = rdma != Rdma::Write;
        let is_new = !issue.is_pending();
        if is_new && len > BOUNCE_BYTES && self.transport.path_speeds(peer).is_none() {
            return false;
        }
        let number = self.make_pending(issue, if fetches { buffer } else { &Region::EMPTY }, true);
        let Some(network) = &mut self.transport.network else { return false };
        let pending = self.rma.peers.entry(peer).get_or_insert_default().outgoing.operation(number);
        if let Some(memory) = buffer.iovec().filter(|_| is_new && len > BOUNCE_BYTES) {
            pending.registration =
                network.register(peer, memory, if fetches { Usage::Destination } else { Usage::Source });
        }
        let (Native { bounce, parts, .. }, largest) =
            (&mut self.rma.native, network.capabilities(peer).largest_operation);
        let bounce = bounce.as_mut().expect("the way is native only with bounce buffers");
        while issue.done < len {
            let (offset, rest) = (issue.done, (len - issue.done).min(largest));
            let (local, len, bounce_buffer) = match (&pending.registration, bounce.idle.last().copied()) {
                (Some(registration), _) => (LocalMemory::Registered(registration, offset, rest), rest, None),
                (None, None) => return false,
                (None, Some(idle)) => {
                    let (len, pinned) = (rest.min(BOUNCE_BYTES), bounce.pinned);
                    // SAFETY: the buffer is idle, and stays out of use until its part has completed.
                    let memory = unsafe {
                        let bytes = bounce.bytes(idle);
                        if !fetches {
                            buffer.read(offset, &mut bytes[..len]);
                        }
                        IoVec::new(bytes.as_mut_ptr(), if let Rdma::Atomic(_) = rdma { bytes.len() } else { len })
                    };
                    (LocalMemory::Pinned(pinned, memory), len, Some(idle))
                }
            };
            match network.access(peer, rdma, local, (keys, start + offset), FIRST_ONE_SIDED_TOKEN + parts.vacant_key())
            {
                Ok(Posted::InFlight) => {}
                Ok(_) => return false,
                Err(cause) => {
                    self.worker.fail_peer(peer, cause);
                    return false;
                }
            }
            bounce.idle.pop_if(|_| bounce_buffer.is_some());
            parts.insert(Part { peer, operation: number, offset, len, fetches, bounce_buffer });
            (pending.parts, issue.done) = (pending.parts + 1, offset + len);
        }
        true
    }

    /// Ends one part of a pending operation, and releases its registration with the last.
    #[inline]
    pub(super) fn finish_part(&mut self, peer: PeerId, number: u64, error: Option<Error>) {
        let outgoing = &mut self.rma.peer(peer).outgoing;
        let operation = outgoing.operation(number);
        if let Some(registration) = operation.registration.take_if(|_| operation.parts == 1)
            && let Some(network) = &mut self.transport.network
        {
            network.deregister(peer, registration);
        }
        outgoing.finish_part(self.worker, number, error);
    }

    /// Returns whether any part has completed.
    pub(super) fn retire_native(&mut self) -> bool {
        let busy = !self.rma.native.completed.is_empty();
        while let Some((part, result)) = self.rma.native.completed.pop() {
            let Part { peer, operation, offset, len, fetches, bounce_buffer } = self.rma.native.parts.remove(part);
            let output = &self.rma.peers.entry(peer).get_or_insert_default().outgoing.operation(operation).output;
            if let Some((buffer, bounce)) = bounce_buffer.zip(self.rma.native.bounce.as_mut()) {
                if fetches && result.is_ok() {
                    // SAFETY: its part has completed.
                    let data = unsafe { &bounce.bytes(buffer)[..len] };
                    memcheck::arrived(data.as_ptr(), len);
                    output.write(offset, data);
                }
                bounce.idle.push(buffer);
            } else if fetches {
                memcheck::arrived(output.at(offset, len), len);
            }
            let error = result.err().and_then(|cause| {
                self.worker.fail_peer(peer, cause);
                self.failure(peer)
            });
            self.finish_part(peer, operation, error);
        }
        busy
    }

    /// Hastens the completion of the parts whose target has failed.
    pub(super) fn abort_native(&mut self, peer: PeerId) {
        let Some(network) = &mut self.transport.network else { return };
        for (part, _) in self.rma.native.parts.iter().filter(|(_, part)| part.peer == peer) {
            network.abort(peer, FIRST_ONE_SIDED_TOKEN + part);
        }
    }
}
