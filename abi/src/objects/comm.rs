//! Communicators.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rankwise::raw::{self, Runtime};

use super::Errhandler;
use crate::Abi;
use crate::error::Result;
use crate::handle::{Handle, object};

/// What an `MPI_Comm` leads to: the core's communicator, and what only C programs attach to one.
pub struct Comm {
    core: Arc<raw::Comm>,
    /// The error handler's handle, which is null until the program sets one.
    handler: AtomicUsize,
}

object!(Comm);

impl Deref for Comm {
    type Target = raw::Comm;

    #[inline]
    fn deref(&self) -> &raw::Comm {
        &self.core
    }
}

impl Comm {
    pub(crate) fn predefined<A: Abi>(runtime: &Runtime) -> [(usize, Self); 2] {
        [(A::COMM_WORLD, runtime.world()), (A::COMM_SELF, runtime.alone())]
            .map(|(handle, core)| (handle, Self { core: core.clone(), handler: A::ERRHANDLER_NULL.into() }))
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
        self.handler.store(handler.bits(), Ordering::Relaxed);
    }
}

impl<A: Abi> Handle<A, Comm> {
    /// Hands the program what `make` makes of this communicator, with its error handler, or else `MPI_COMM_NULL`.
    pub(crate) fn derive<C: Into<Option<raw::Comm>>>(
        self,
        new: &Cell<Self>,
        make: impl FnOnce(&raw::Comm) -> rankwise::Result<C>,
    ) -> Result {
        let parent = self.get()?;
        new.set(match make(parent)?.into() {
            Some(core) => Self::new(Comm { core: core.into(), handler: parent.handler::<A>().bits().into() })?,
            None => Self::null(),
        });
        Ok(())
    }
}
