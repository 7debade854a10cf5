//! Memory that stays registered with every rail until it is released, and operations on a peer's such memory.

use super::{Rails, RemoteKeys, pick};
use crate::memory::IoVec;
use crate::peer::{Cause, PeerId};
use crate::transport::rail::{Rail, Rights};
use crate::transport::{Posted, Rdma, Registration, Token, Usage};

/// Names memory that has been [pinned](Rails::pin).
#[derive(Clone, Copy)]
pub(crate) struct PinnedId(usize);

/// The origin's side of an operation on a window.
#[derive(Clone, Copy)]
pub(crate) enum LocalMemory<'a> {
    /// This many bytes at an offset of a buffer that is registered for the peer.
    Registered(&'a Registration, usize, usize),
    /// A part of pinned memory.
    Pinned(PinnedId, IoVec),
}

impl<R: Rail> Rails<R> {
    /// Registers exactly `buffer` with every rail, until it is unpinned or the network closes.
    pub(in crate::transport) fn pin(&mut self, buffer: IoVec, rights: Rights) -> Option<(PinnedId, RemoteKeys)> {
        let (mut keys, mut regions, start) = (RemoteKeys::default(), Vec::new(), buffer.start().addr());
        for (index, rail) in self.all().enumerate() {
            if matches!(rights, Rights::BounceBuffers) && !rail.needs_registration(Usage::Destination) {
                continue;
            }
            let region = rail.register(buffer.start(), buffer.len(), rights);
            let region = region.inspect_err(|cause| tracing::info!(cause, "cannot register memory for peers")).ok()?;
            let remote = rail.remote_address(&region, start, start);
            (keys.address, keys.rkeys[index]) = (remote.address, remote.rkey);
            regions.push(region);
        }
        Some((PinnedId(self.pinned.insert(regions)), keys))
    }

    pub(in crate::transport) fn unpin(&mut self, PinnedId(id): PinnedId) {
        self.pinned.remove(id);
    }

    /// Whether all atomics on this process's memory would go through one adapter. Two are not atomic with each other.
    pub(in crate::transport) fn has_atomics(&self) -> bool {
        self.others.is_empty() && self.first.has_atomics()
    }

    /// Posts an operation at `offset` of a peer's pinned memory, on the first path. The peer may be this process.
    pub(in crate::transport) fn access(
        &mut self,
        peer: PeerId,
        operation: Rdma,
        local: LocalMemory,
        (keys, offset): (&RemoteKeys, usize),
        token: Token,
    ) -> Result<Posted, Cause> {
        let pair = if peer == self.me { Some((0, 0)) } else { self.pair(peer, 0)?.map(|it| (it.own, it.remote)) };
        let Some((own, remote)) = pair else { return Ok(Posted::NoRoom) };
        let (rail, local) = match local {
            LocalMemory::Registered(registration, offset, len) => self.resolve(registration, offset, len),
            LocalMemory::Pinned(PinnedId(id), buffer) => {
                (pick(&mut self.first, &mut self.others, own), (buffer, self.pinned[id].get(own)))
            }
        };
        rail.rdma(peer, operation, local, keys.through(remote).offset(offset), token)
    }
}
