//! Registering memory with the rails. They share one cache, since only one can watch a mapping.

use bytemuck::{Pod, Zeroable};

use super::{Rails, pick};
use crate::memory::{Access, IoVec, Request};
use crate::peer::PeerId;
use crate::settings::MOST_RAILS;
use crate::transport::rail::{Local, Rail, Rights};
use crate::transport::{Registration, RemoteAddress, Usage};

/// How peers name registered memory, through any of its owner's rails.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteKeys {
    pub(super) address: u64,
    pub(super) rkeys: [u64; MOST_RAILS],
}

impl RemoteKeys {
    pub(crate) fn offset(self, bytes: usize) -> Self {
        Self { address: self.address + bytes as u64, ..self }
    }

    #[inline]
    pub(super) fn through(&self, rail: usize) -> RemoteAddress {
        RemoteAddress { address: self.address, rkey: self.rkeys[rail] }
    }
}

impl<R: Rail> Rails<R> {
    /// Readies `buffer` for operations on any of the [paths](Self::paths) to `peer`.
    pub(in crate::transport) fn register_on(
        &mut self,
        (peer, path): (PeerId, usize),
        buffer: IoVec,
        usage: Usage,
    ) -> Option<Registration> {
        let index = self.own_rail(peer, path).ok()??;
        let rail = pick(&mut self.first, &mut self.others, index);
        let mut registration = Registration { rail: index as u8, path: path as u8, ..Registration::by_address(buffer) };
        if usage == Usage::Source && path == 0 && !rail.may_register_source() {
            return None;
        }
        if rail.needs_registration(usage) {
            let access = if usage == Usage::Source { Access::Read } else { Access::Write };
            let request = Request { buffer, access, rail: registration.rail, is_optional: path > 0 };
            let lease = self
                .cache
                .acquire(request, |start, len, access| rail.register(start, len, Rights::Transfer(access)))?;
            let (region, start) = self.cache.get(&lease);
            registration.remote = rail.remote_address(region, start, buffer.start().addr());
            registration.lease = Some(lease);
        } else {
            // The peer has no use for it, and has no business knowing this process's addresses.
            registration.remote = RemoteAddress::default();
        }
        Some(registration)
    }

    /// The rail with which `local` is registered, and `len` bytes at `offset` of it.
    pub(super) fn resolve(
        &mut self,
        local: &Registration,
        offset: usize,
        len: usize,
    ) -> (&mut R, Local<'_, R::Region>) {
        let region = local.lease.as_ref().map(|lease| self.cache.get(lease).0);
        (pick(&mut self.first, &mut self.others, local.rail.into()), (local.buffer.slice(offset, len), region))
    }
}
