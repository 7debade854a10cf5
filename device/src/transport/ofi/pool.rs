//! Buffers for frames, registered once.

use std::ffi::c_void;

use libfabric_sys as sys;
use memmap2::MmapRaw;

use super::endpoint::{Context, Endpoint, MemoryRegion, Purpose};
use crate::error::Error;
use crate::memory::map_for_adapter;
use crate::os::lockable_bytes;

/// The fields are in the order in which they must go.
pub(super) struct Pool {
    pub(super) registration: Option<MemoryRegion>,
    memory: MmapRaw,
    stride: usize,
    descriptor: *mut c_void,
    contexts: Box<[Context]>,
    /// Buffers that the provider does not hold. The last one is the likeliest to be in the cache.
    pub(super) idle: Vec<usize>,
}

// SAFETY: the descriptor is only ever handed to the provider, under the device's lock.
unsafe impl Send for Pool {}

impl Pool {
    /// The size for each of the two pools. Where they are registered, they leave most of a small limit to others.
    pub(super) fn bytes(endpoint: &Endpoint) -> usize {
        const AMPLE: usize = 1 << 20;
        let limit = lockable_bytes().filter(|_| endpoint.info.needs(sys::FI_MR_LOCAL));
        limit.map_or(AMPLE, |limit| AMPLE.min(limit / 8))
    }

    pub(super) fn new(endpoint: &mut Endpoint, count: usize, bytes: usize) -> Result<Self, Error> {
        // An odd number of lines spreads the headers over the cache's sets.
        let stride = (bytes.div_ceil(64) | 1) * 64;
        let len = count * stride;
        let memory = map_for_adapter(len).map_err(|_| Error::NoMemory(len))?;
        let registered = endpoint.register(memory.as_mut_ptr(), len, sys::FI_SEND | sys::FI_RECV | sys::FI_WRITE);
        let registration = registered.map_err(|cause| {
            let kib = len >> 10;
            Error::Setup(format!(
                "cannot register {kib} KiB of buffers: {cause}; raise the locked-memory limit with `ulimit -l`"
            ))
        })?;
        let contexts = (0..count).map(|buffer| Context::new(Purpose::Receive { buffer })).collect();
        Ok(Self {
            descriptor: MemoryRegion::descriptor(registration.as_ref()),
            registration,
            memory,
            stride,
            contexts,
            idle: (0..count).rev().collect(),
        })
    }

    pub(super) fn is_all_idle(&self) -> bool {
        self.idle.len() == self.contexts.len()
    }

    #[inline]
    pub(super) fn start(&self, buffer: usize) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(buffer * self.stride)
    }

    #[inline]
    pub(super) fn descriptor(&self) -> *mut c_void {
        self.descriptor
    }

    /// The context of a buffer that has only ever been received into.
    #[inline]
    pub(super) fn receiving(&mut self, buffer: usize) -> *mut c_void {
        self.contexts[buffer].raw()
    }

    #[inline]
    pub(super) fn context(&mut self, buffer: usize, purpose: Purpose) -> *mut c_void {
        self.contexts[buffer].purpose = purpose;
        self.contexts[buffer].raw()
    }
}
