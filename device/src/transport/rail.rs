//! What a network transport does on one adapter's port. [`Rails`](super::rails::Rails) makes a
//! [`Transport`](super::Transport) of one or more, whose methods say what those of the same names do here.

use super::{Capabilities, Handler, JobKey, Polled, Posted, Rdma, Receiver, RemoteAddress, Token, Usage, WaitObject};
use crate::memory::{Access, IoVec, Stores};
use crate::peer::{Addresses, Cause, PeerId};

/// What registered memory is for.
#[derive(Clone, Copy)]
pub(crate) enum Rights {
    /// A long message.
    Transfer(Access),
    PutTarget,
    /// Peers read it, write it and use atomics on it.
    Window,
    /// This process's own operations on windows.
    BounceBuffers,
}

/// A buffer, with the region that covers it unless the rail needs none.
pub(crate) type Local<'a, Region> = (IoVec, Option<&'a Region>);

pub(crate) trait Rail: Sized {
    /// Registered memory, which is deregistered when this is dropped. That must be before the rail is.
    type Region;

    fn capabilities(&self) -> Capabilities;

    /// What a peer needs in order to reach this rail.
    fn own_address(&self) -> &[u8];

    /// For each peer, that of the one rail of its that this rail talks to.
    fn addresses(&mut self) -> &mut Addresses;

    /// Accepts from now on what `peer` sends, which has this rank in the job with this key.
    fn admit(&mut self, peer: PeerId, key_and_rank: (JobKey, u32));

    /// Lets go of what it has for a process of another job that has ended.
    fn forget(&mut self, peer: PeerId);

    /// Says that another rail reaches `peer` too. If this one cannot connect, only its own operations are to fail.
    fn make_optional(&mut self, _: PeerId) {}

    /// Whether it is known to have had a connection to `peer`, though it may have closed that since.
    fn has_connected(&mut self, _: PeerId) -> bool {
        false
    }

    /// The bytes that it has sent or put.
    fn sent_bytes(&self) -> u64;

    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause>;

    fn send_zero_copy(&mut self, _: PeerId, _header: &[u8], _payload: IoVec, _: Token) -> Result<Posted, Cause> {
        Ok(Posted::Unsupported)
    }

    fn poll(&mut self, handler: &mut impl Handler) -> bool;

    fn poll_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled;

    /// Whether a buffer must be registered for this.
    fn needs_registration(&self, _: Usage) -> bool {
        true
    }

    /// Whether a buffer may be registered for a peer to read yet.
    fn may_register_source(&self) -> bool {
        true
    }

    fn register(&mut self, start: *mut u8, len: usize, rights: Rights) -> Result<Self::Region, Cause>;

    /// How a peer names the byte at `address` of a `region` that begins at `start`.
    fn remote_address(&self, region: &Self::Region, start: usize, address: usize) -> RemoteAddress;

    /// Whether it takes [`Rdma::Atomic`].
    fn has_atomics(&self) -> bool;

    fn rdma(
        &mut self,
        peer: PeerId,
        operation: Rdma,
        local: Local<Self::Region>,
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause>;

    /// An RDMA write of the `len` bytes that `fill` builds, no more than a frame's. Returns `false` if there is no room now.
    fn put(
        &mut self,
        peer: PeerId,
        remote: RemoteAddress,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool, Cause>;

    fn eager_tag(&mut self) -> Option<u64> {
        None
    }

    fn tagged_receive(&mut self, _: PeerId, _into: Local<Self::Region>, _tag: Option<u64>, _: Token) -> Option<u64> {
        None
    }

    fn tagged_send(&mut self, _: PeerId, _from: Local<Self::Region>, _tag: u64, _: Token) -> Result<Posted, Cause> {
        Ok(Posted::Unsupported)
    }

    fn abort(&mut self, peer: PeerId, token: Token);

    fn flush(&mut self) -> bool;

    /// Asks to be woken by what arrives from now on.
    fn request_wakeup(&mut self) {}

    /// What to sleep on, or `None` if there is work.
    fn arm(&mut self) -> Option<WaitObject>;

    /// Notes the launcher's report that `peer` has died, or that its host is lost.
    fn note_death(&mut self, peer: PeerId);

    /// Hastens the failure of what is under way to `peers`, which are all the processes of a host that is lost. An adapter
    /// gives up within seconds by itself.
    fn disconnect_host(&self, _peers: &[PeerId]) {}

    /// Deals with the failures that only a timeout shows. Call it a few times a second.
    fn check_timeouts(&mut self, _: &mut impl Handler) {}

    /// Warns, once each, of the peers that `matter` and to which a connection has long been tried in vain.
    fn warn_of_unconnected(&mut self, matter: impl Fn(PeerId) -> bool);

    /// Ends every operation, so that registered memory can go. The rail is only dropped after this.
    fn shut(&mut self);
}
