//! The fabric interface, and the transports behind it.
//!
//! A transport offers operations and reports its [`Capabilities`]. It knows nothing of matching, of rendezvous or of MPI.

mod adapters;
mod capabilities;
pub(crate) mod checksum;
mod fallback;
mod interface;
mod job_key;
mod loopback;
mod network;
mod nic;
pub(crate) mod ofi;
mod rail;
mod rails;
mod router;
mod selection;
pub(crate) mod shm;
pub(crate) mod verbs;

use std::fmt::Display;
use std::os::fd::RawFd;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

pub(crate) use self::capabilities::{Capabilities, HEADER_BYTES, Put, ZeroCopy};
pub(crate) use self::job_key::JobKey;
pub(crate) use self::network::Network;
pub use self::nic::Nic;
pub(crate) use self::rail::Rights;
pub use self::rails::RemoteKeys;
pub(crate) use self::rails::{LocalMemory, PinnedId};
pub(crate) use self::router::Router;
pub use self::selection::Discovered;
pub(crate) use self::selection::{Opening, Placement, Proposal};
use crate::memory::{IoVec, Lease, ShareKey, Stores};
use crate::peer::{Cause, PeerId};

/// The caller's name for an operation, by which its completion is reported. It has one operation in flight at a time.
pub(crate) type Token = usize;

/// How a peer names registered memory in a get or a put.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RemoteAddress {
    pub(crate) address: u64,
    pub(crate) rkey: u64,
}

impl RemoteAddress {
    pub(crate) fn offset(self, bytes: usize) -> Self {
        Self { address: self.address.wrapping_add(bytes as u64), ..self }
    }
}

/// An operation of an adapter's on a peer's memory. Each completes once it has had its effect there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rdma {
    Read,
    Write,
    /// Its local memory is three words: for the former value, and for the transport to keep the operands in.
    Atomic(AtomicOperation),
}

/// An adapter's atomic operation on 8 aligned bytes. It returns their former value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOperation {
    /// Adds this, and wraps around.
    FetchAndAdd(u64),
    /// Stores the second value if it finds the first.
    CompareAndSwap(u64, u64),
}

/// What memory is registered for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// The peer will get it, or it will be sent to the peer with a tag. It may be read-only.
    Source,
    /// This process will get into it, or post it as a tagged receive.
    Destination,
}

/// Memory that a transport has registered. It stays so until it is given to [`Transport::deregister`].
pub(crate) struct Registration {
    pub(crate) buffer: IoVec,
    /// For a [`Usage::Source`] that peers get.
    pub(crate) remote: RemoteAddress,
    /// `None` where the transport needs no registration.
    lease: Option<Lease>,
    /// The path to the peer that it is for, and this process's rail of that path.
    path: u8,
    rail: u8,
}

impl Registration {
    /// For a transport that reaches any memory by its virtual address.
    pub(crate) fn by_address(buffer: IoVec) -> Self {
        let remote = RemoteAddress { address: buffer.start().expose_provenance() as u64, rkey: 0 };
        Self { buffer, remote, lease: None, path: 0, rail: 0 }
    }

    /// The same, with the key by which the host's other processes can map the memory, if they can.
    fn shareable(buffer: IoVec) -> Self {
        let mut registration = Self::by_address(buffer);
        registration.remote.rkey = ShareKey::of(buffer).map_or(0, ShareKey::bits);
        registration
    }
}

/// What has become of an operation that a transport was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Posted {
    /// It has completed within the call.
    Completed,
    /// [`Handler::on_completion`] will follow.
    InFlight,
    /// There is no room now, and polling makes room.
    NoRoom,
    /// The transport cannot do it, so the data must go in active messages.
    Unsupported,
}

/// Where a transport reports what it finds when polled.
pub(crate) trait Handler {
    /// A frame has arrived. Returns whether more are wanted now; the transport may bring more regardless.
    fn on_frame(&mut self, capabilities: &Capabilities, bytes: &[u8]) -> bool;

    /// The operation `token` has completed, and the transport no longer touches its memory.
    fn on_completion(&mut self, token: Token, result: Result<(), Cause>);

    /// Frames for `peer` may have been lost.
    fn on_peer_failure(&mut self, peer: PeerId, cause: Cause);
}

/// A blocking receive, which [`Transport::poll_one`] shows a frame to before the handler sees it.
pub(crate) trait Receiver<H> {
    /// Returns whether it has consumed the frame.
    fn try_receive(&mut self, handler: &mut H, frame: &[u8]) -> bool;
}

/// What a [`Transport::poll_one`] has found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Polled {
    Nothing,
    /// The receiver has consumed a frame.
    Received,
    /// Something else has reached the handler, or waits for a full poll.
    Other,
}

/// The operations of a fabric. No method blocks on a peer.
///
/// Every transport delivers *frames*, which carry the active messages: reliably, whole, and in any order. The other
/// operations are optional, and the layers above fall back on active messages where one is lacking.
pub(crate) trait Transport: Sized {
    fn capabilities(&self, peer: PeerId) -> Capabilities;

    /// Sends a frame of `len` bytes, which `fill` builds in the transport's own buffer. Returns `false` if there is no
    /// room now.
    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause>;

    /// Sends a frame of a fixed header and a payload, by the quickest way. On `false`, [`send`](Self::send) tells why not.
    /// The header is asked for late, so that it takes no registers while the transport is chosen.
    #[inline(always)]
    fn inject<H: Pod>(&mut self, peer: PeerId, header: impl Fn() -> H, payload: IoVec) -> bool {
        fallback::inject(self, peer, header(), payload)
    }

    /// Sends a frame whose payload is read where it is, until the operation completes.
    fn send_zero_copy(&mut self, _: PeerId, _header: &[u8], _payload: IoVec, _: Token) -> Result<Posted, Cause> {
        Ok(Posted::Unsupported)
    }

    /// Reports what has arrived or completed. Returns whether anything has.
    fn poll(&mut self, handler: &mut impl Handler) -> bool;

    /// A poll that shows the first frame to `receiver`, and gives it to `handler` only if that does not consume it.
    #[inline(always)]
    fn poll_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        fallback::poll_one(handler, receiver, |interceptor| self.poll(interceptor))
    }

    /// The rate of each path to `peer`, in any one unit. A transport that has only one may give none. `None` means that
    /// they are not known yet, and that the caller should try again later.
    fn path_speeds(&mut self, _: PeerId) -> Option<&[u32]> {
        Some(&[])
    }

    /// Readies `buffer` for operations on the first path to `peer`. On `None`, its data must go in active messages.
    fn register(&mut self, peer: PeerId, buffer: IoVec, usage: Usage) -> Option<Registration>;

    /// The same for gets on another of the [paths](Self::path_speeds). On `None`, the first must carry its share, and so
    /// too if a get on it is [unsupported](Posted::Unsupported).
    fn register_stripe(&mut self, _: PeerId, _path: usize, _: IoVec, _: Usage) -> Option<Registration> {
        None
    }

    /// Counts `bytes` that the peer has got from `source`.
    fn note_read(&mut self, _: PeerId, _source: &Registration, _bytes: usize) {}

    /// Ends a registration that no operation is using.
    fn deregister(&mut self, _: PeerId, _: Registration) {}

    /// An RDMA read from `remote` into `len` bytes at `offset` of `local`, on the path that both are registered for.
    fn get(
        &mut self,
        peer: PeerId,
        local: (&Registration, usize, usize),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause>;

    /// A tag for a tagged send that does not wait for its receive. Until that is posted, the transport keeps the data or
    /// takes nothing more from the sender.
    fn eager_tag(&mut self, _: PeerId) -> Option<u64> {
        None
    }

    /// Posts a receive into all of `local`, for the peer's [eager `tag`](Self::eager_tag) or else for a new one, and returns
    /// the tag. On `None`, nothing has been posted.
    fn tagged_receive(&mut self, _: PeerId, _local: &Registration, _tag: Option<u64>, _: Token) -> Option<u64> {
        None
    }

    /// Sends the first `len` bytes of `local` to the peer's [tagged receive](Self::tagged_receive).
    fn tagged_send(&mut self, _: PeerId, _local: (&Registration, usize), _tag: u64, _: Token) -> Result<Posted, Cause> {
        Ok(Posted::Unsupported)
    }

    /// Hastens the completion of an operation in flight to a peer that has failed.
    fn abort(&mut self, _: PeerId, _: Token) {}

    /// Pushes out what the transport holds back. Returns whether all frames and puts have left; if not, poll and call again.
    fn flush(&mut self) -> bool {
        true
    }
}

/// What a thread sleeps on while it waits for a transport.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WaitObject {
    /// Becomes readable when there is work.
    pub(crate) fd: Option<RawFd>,
    /// Whether work may also come without waking anybody, so that a sleep must be short.
    pub(crate) needs_polling: bool,
}

/// How long a first connection may take before that is worth a warning.
const CONNECT_WARNING_TIME: Duration = Duration::from_secs(20);

/// A peer that cannot be reached looks just like one that is computing, so this is only a warning.
fn warn_unconnected((me, here): (PeerId, &dyn Display), (peer, there): (PeerId, &dyn Display), setting: &str) {
    eprintln!(
        "rankwise: rank {me} at {here} has had no connection to rank {peer} at {there} for {} s. Unless that rank is busy \
         outside MPI, check the route, or name another interface with {setting}",
        CONNECT_WARNING_TIME.as_secs()
    );
}
