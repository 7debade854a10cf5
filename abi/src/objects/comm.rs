//! Communicators.

use std::cell::{Cell, UnsafeCell};
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rankwise_core::{self as raw, Runtime};

use super::{Errhandler, Info};
use crate::Abi;
use crate::attribute::Attributes;
use crate::buffered::Pool;
use crate::error::Result;
use crate::handle::{Handle, object};

/// What an `MPI_Comm` leads to: the core's communicator, and what only C programs attach to one.
pub struct Comm {
    /// Until an `MPI_Comm_idup` has completed, this is its parent's.
    core: UnsafeCell<Arc<raw::Comm>>,
    /// The error handler's handle, which is null until the program sets one.
    handler: AtomicUsize,
    /// Tells it from the others that have had its handle.
    pub(super) serial: usize,
    pub(crate) name: Mutex<Vec<u8>>,
    pub(crate) hints: Info,
    pub(crate) attributes: Attributes,
    pub(crate) pool: Arc<Pool>,
}

// SAFETY: `core` is written only by `adopt`, before MPI lets the program use the communicator.
unsafe impl Sync for Comm {}

object!(Comm);

impl Deref for Comm {
    type Target = Arc<raw::Comm>;

    #[inline]
    fn deref(&self) -> &Arc<raw::Comm> {
        // SAFETY: nothing writes it once the program may use the communicator.
        unsafe { &*self.core.get() }
    }
}

impl Comm {
    /// It takes a reference to `handler`, which whoever frees the communicator releases.
    pub(crate) fn new<A: Abi>(core: impl Into<Arc<raw::Comm>>, handler: Handle<A, Errhandler>, name: &str) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        handler.retain();
        Self {
            serial: MADE.fetch_add(1, Ordering::Relaxed),
            core: UnsafeCell::new(core.into()),
            handler: handler.bits().into(),
            name: Mutex::new(name.into()),
            hints: Info::default(),
            attributes: Attributes::default(),
            pool: Arc::default(),
        }
    }

    pub(crate) fn predefined<A: Abi>(runtime: &Runtime) -> [(usize, Self); 2] {
        [(A::COMM_WORLD, runtime.world(), "MPI_COMM_WORLD"), (A::COMM_SELF, runtime.alone(), "MPI_COMM_SELF")]
            .map(|(handle, core, name)| (handle, Self::new(core.clone(), Handle::<A, _>::null(), name)))
    }

    /// Completes an `MPI_Comm_idup`.
    ///
    /// # Safety
    /// No call is using the communicator.
    pub(crate) unsafe fn adopt(&self, core: raw::Comm) {
        // SAFETY: the caller's promise.
        unsafe { *self.core.get() = core.into() };
    }

    #[inline]
    pub(crate) fn has_own_handler<A: Abi>(&self) -> bool {
        self.handler.load(Ordering::Relaxed) != A::ERRHANDLER_NULL
    }

    #[inline]
    pub(crate) fn handler<A: Abi>(&self) -> Handle<A, Errhandler> {
        let own = Handle::from_bits(self.handler.load(Ordering::Relaxed));
        if own.is_null() { Handle::from_bits(A::ERRORS_ARE_FATAL) } else { own }
    }

    pub(crate) fn set_handler<A: Abi>(&self, handler: Handle<A, Errhandler>) {
        handler.retain();
        Handle::<A, Errhandler>::from_bits(self.handler.swap(handler.bits(), Ordering::Relaxed)).release();
    }
}

impl<A: Abi> Handle<A, Comm> {
    /// Hands the program what `make` makes of this communicator, with its error handler, or else `MPI_COMM_NULL`.
    pub(crate) fn derive<C: Into<Option<raw::Comm>>>(
        self,
        new: &Cell<Self>,
        make: impl FnOnce(&raw::Comm) -> rankwise_core::Result<C>,
    ) -> Result {
        let parent = self.get()?;
        Self::publish(make(parent)?.into(), parent.handler(), new)
    }

    pub(crate) fn publish(core: Option<raw::Comm>, handler: Handle<A, Errhandler>, new: &Cell<Self>) -> Result {
        new.set(core.map_or(Ok(Self::null()), |core| Self::new(Comm::new(core, handler, "")))?);
        Ok(())
    }
}
