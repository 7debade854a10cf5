//! Communicators.

use std::cell::{Cell, UnsafeCell};
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rankwise_core::{
    self as core, AttachedBuffer, Attributes, CommHints, Errhandler, ErrhandlerSlot, ObjectKind, World,
};

use crate::Abi;
use crate::api::tools::{self, Event};
use crate::error::Result;
use crate::handle::{Handle, object};

/// What an `MPI_Comm` leads to: the core's communicator, and what a program attaches to it.
pub struct Comm {
    /// Until an `MPI_Comm_idup` has completed, this is its parent's.
    core: UnsafeCell<Arc<core::Comm>>,
    pub(crate) errhandler: ErrhandlerSlot,
    /// Tells it from the others that have had its handle.
    pub(super) serial: usize,
    pub(crate) name: Mutex<Vec<u8>>,
    pub(crate) hints: CommHints,
    pub(crate) attributes: Attributes,
    pub(crate) buffer: Arc<AttachedBuffer>,
}

// SAFETY: `core` is written only by `Handle::completion`, before MPI lets the program use the communicator.
unsafe impl Sync for Comm {}

object!(Comm);

impl Deref for Comm {
    type Target = Arc<core::Comm>;

    #[inline]
    fn deref(&self) -> &Arc<core::Comm> {
        // SAFETY: nothing writes it once the program may use the communicator.
        unsafe { &*self.core.get() }
    }
}

impl Comm {
    pub(crate) fn new(core: impl Into<Arc<core::Comm>>, handler: Option<Errhandler>, name: &str) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Self {
            serial: MADE.fetch_add(1, Ordering::Relaxed),
            core: UnsafeCell::new(core.into()),
            errhandler: ErrhandlerSlot::new(handler),
            name: Mutex::new(name.into()),
            hints: CommHints::default(),
            attributes: Attributes::new(ObjectKind::Comm),
            buffer: Arc::default(),
        }
    }

    pub(crate) fn predefined<A: Abi>(world: &World) -> [(usize, Self); 2] {
        [(A::COMM_WORLD, &world.comm_world, "MPI_COMM_WORLD"), (A::COMM_SELF, &world.comm_self, "MPI_COMM_SELF")]
            .map(|(handle, core, name)| (handle, Self::new(core.clone(), None, name)))
    }
}

/// The handle and the serial number of the intercommunicator to this job's parents.
static PARENT: OnceLock<(usize, usize)> = OnceLock::new();

impl<A: Abi> Handle<A, Comm> {
    /// What gives this communicator its own core, once an `MPI_Comm_idup` or an `MPIX_Comm_ishrink` has made that.
    ///
    /// # Safety
    /// It runs in the first call that reports the request complete. Until then MPI forbids the program to use the communicator.
    pub(crate) unsafe fn completion(self) -> impl FnOnce(core::Comm) + Send {
        // SAFETY: no call is using the communicator, so nothing refers to the field.
        move |core| self.find().map_or((), |comm| unsafe { *comm.core.get() = core.into() })
    }

    pub(crate) fn set_parent(core: core::Comm) -> Result {
        let handle = Self::new(Comm::new(core, None, "MPI_COMM_PARENT"))?;
        let serial = handle.get()?.serial;
        PARENT.get_or_init(|| (handle.bits(), serial));
        Ok(())
    }

    /// It is null if the job was not spawned, and once the program has freed it.
    pub(crate) fn parent() -> Self {
        let parent = PARENT.get().map(|&(bits, serial)| (Self::from_bits(bits), serial));
        parent
            .filter(|(handle, serial)| handle.find().is_some_and(|comm| comm.serial == *serial))
            .map_or(Self::null(), |it| it.0)
    }

    /// Hands the program what `make` makes of this communicator, with its error handler, or else `MPI_COMM_NULL`.
    pub(crate) fn create_child<C: Into<Option<core::Comm>>>(
        self,
        new: &Cell<Self>,
        make: impl FnOnce(&core::Comm) -> core::Result<C>,
    ) -> Result {
        let parent = self.get()?;
        Self::publish(make(parent)?.into(), parent.errhandler.get(), new)
    }

    pub(crate) fn publish(core: Option<core::Comm>, handler: Errhandler, new: &Cell<Self>) -> Result {
        new.set(core.map_or(Ok(Self::null()), |core| Self::created(core.into(), handler))?);
        Ok(())
    }

    pub(crate) fn created(core: Arc<core::Comm>, handler: Errhandler) -> Result<Self> {
        let elements = [core.rank(), core.size()].map(u32::cast_signed);
        Self::new(Comm::new(core, Some(handler), ""))
            .inspect(|_| tools::raise::<A>(Event::CommunicatorCreated, elements))
    }
}
