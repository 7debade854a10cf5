//! The registration of callers' buffers, for both network transports.

use crate::settings::Settings;
use crate::slab::Slab;
use crate::transport::{Cause, Memory};

/// What an adapter does with registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// It reads it, for this process or a peer. The memory may be read-only.
    Read,
    /// It also writes it for this process.
    Write,
}

/// How the look-ups of callers' buffers ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registrations {
    /// The buffer was registered already.
    pub hits: u64,
    /// It had to be registered.
    pub misses: u64,
}

/// One transfer's hold on a registration.
pub(crate) struct Lease(u32);

/// Registrations, each an `R` that deregisters when dropped.
pub(crate) struct Cache<R> {
    entries: Slab<(R, usize)>,
    totals: Registrations,
}

impl<R> Cache<R> {
    pub(crate) fn new(_: &Settings, _rank: u32) -> Self {
        Self { entries: Slab::default(), totals: Registrations::default() }
    }

    /// A registration that covers `memory`, made by `register` if need be. On `None`, use the pools.
    pub(crate) fn acquire(
        &mut self,
        memory: Memory,
        access: Access,
        mut register: impl FnMut(Memory, Access) -> Result<R, Cause>,
    ) -> Option<Lease> {
        let registration = register(memory, access).ok()?;
        self.totals.misses += 1;
        Some(Lease(self.entries.insert((registration, memory.start.addr()))))
    }

    /// The registration, and the address of its first byte.
    pub(crate) fn get(&self, lease: &Lease) -> (&R, usize) {
        let (registration, start) = &self.entries[lease.0];
        (registration, *start)
    }

    pub(crate) fn release(&mut self, lease: Lease) {
        self.entries.remove(lease.0);
    }

    pub(crate) fn totals(&self) -> Registrations {
        self.totals
    }
}
