//! Error handlers, for any kind of object. They belong to the process, since a session needs one before it starts.
//!
//! A request may outlive its communicator and still need that communicator's handler. Counting those references would
//! slow every send, so a handler is a number that can be copied freely, and an unreferenced one lasts until the binding
//! calls [`Errhandler::destroy_unreferenced`].

use std::any::Any;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The program's function for an error handler. No lock is held while it runs, or while it is dropped.
pub trait ErrorCallback: Any + Send + Sync {
    /// Reports error `code` on the object that has this handle. Returns whether the failed call still returns the error.
    fn call(&self, object: usize, code: i32) -> bool;

    /// The function's address, if it has no state. Such a handler is never destroyed. Once the program has freed it, it
    /// serves the next handler of the same function, so that creating and freeing handlers takes no more memory.
    fn stateless_address(&self) -> Option<usize>;
}

/// An error handler: a predefined one, or the number of one that the program has created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errhandler(usize);

const FIRST_CREATED: usize = 4;

/// The handlers that the program has created, in the order of their numbers.
static CREATED: Mutex<Vec<Created>> = Mutex::new(Vec::new());

struct Created {
    /// There is none once the handler has been destroyed. The next handler then takes its number.
    callback: Option<Arc<dyn ErrorCallback>>,
    /// How many handles to it the program has yet to free.
    handles: usize,
    /// How many objects have it in their slots.
    objects: usize,
}

fn created() -> MutexGuard<'static, Vec<Created>> {
    CREATED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Errhandler {
    /// `MPI_ERRORS_ARE_FATAL`.
    pub const FATAL: Self = Self(0);
    /// `MPI_ERRORS_ABORT`, which also ends the whole job.
    pub const ABORT: Self = Self(1);
    /// `MPI_ERRORS_RETURN`.
    pub const RETURN: Self = Self(2);
    /// C++'s `MPI::ERRORS_THROW_EXCEPTIONS`. The call returns its error, and the C++ binding throws it.
    pub const THROW: Self = Self(3);

    /// A handler that calls `callback`, to which the program has one handle.
    pub fn create(callback: impl ErrorCallback) -> Self {
        let (mut all, address) = (created(), callback.stateless_address());
        let is_reusable = |old: &Created| match &old.callback {
            Some(callback) => old.handles == 0 && address.is_some() && callback.stateless_address() == address,
            None => address.is_none(),
        };
        let index = all.iter().position(is_reusable).unwrap_or(all.len());
        if index == all.len() {
            all.push(Created { callback: None, handles: 0, objects: 0 });
        }
        all[index].callback.get_or_insert_with(|| Arc::new(callback));
        all[index].handles = 1;
        Self(FIRST_CREATED + index)
    }

    /// Runs `action` on its entry, unless it is predefined.
    fn with_entry<R>(self, action: impl FnOnce(&mut Created) -> R) -> Option<R> {
        self.0.checked_sub(FIRST_CREATED).map(|index| action(&mut created()[index]))
    }

    /// Whether it ends the job.
    pub fn is_fatal(self) -> bool {
        self == Self::FATAL || self == Self::ABORT
    }

    /// Whether the program may use it: it is predefined, or the program has not freed all its handles to it.
    pub fn has_handle(self) -> bool {
        self.with_entry(|entry| entry.handles > 0).unwrap_or(true)
    }

    /// Counts a handle that the program gets.
    pub fn add_handle(self) {
        self.with_entry(|entry| entry.handles += 1);
    }

    /// Counts a handle that the program frees.
    pub fn free_handle(self) {
        self.with_entry(|entry| entry.handles = entry.handles.saturating_sub(1));
    }

    /// The program's function, if it has one.
    pub fn callback(self) -> Option<Arc<dyn ErrorCallback>> {
        self.with_entry(|entry| entry.callback.clone())?
    }

    /// Reports an error to a handler that is not fatal. Returns whether the failed call still returns the error.
    /// The program's function may throw a C++ exception through this.
    pub fn call(self, object: usize, code: i32) -> bool {
        self.callback().is_none_or(|callback| callback.call(object, code))
    }

    /// Drops the callbacks, and so the state, of the handlers that neither the program nor any object has. The binding
    /// calls it when no request or matched message exists, and at finalize.
    pub fn destroy_unreferenced() {
        let destroyed: Vec<_> = (created().iter_mut().filter(|entry| entry.handles + entry.objects == 0))
            .filter_map(|entry| entry.callback.take_if(|callback| callback.stateless_address().is_none()))
            .collect();
        // The destructors run here, with no lock held.
        drop(destroyed);
    }
}

/// The error handler of one communicator, window, file or session. It counts as a reference to that handler.
pub struct ErrhandlerSlot(AtomicUsize);

const UNSET: usize = usize::MAX;

impl ErrhandlerSlot {
    /// A slot with this handler, or one that is not set.
    pub fn new(handler: Option<Errhandler>) -> Self {
        let slot = Self(UNSET.into());
        slot.set(handler);
        slot
    }

    /// Whether it has been given a handler.
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed) != UNSET
    }

    /// Its handler, which is [`Errhandler::FATAL`] until it is set.
    #[inline]
    pub fn get(&self) -> Errhandler {
        match self.0.load(Relaxed) {
            UNSET => Errhandler::FATAL,
            number => Errhandler(number),
        }
    }

    /// Changes its handler, or unsets it.
    pub fn set(&self, handler: Option<Errhandler>) {
        handler.and_then(|new| new.with_entry(|entry| entry.objects += 1));
        let old = self.0.swap(handler.map_or(UNSET, |new| new.0), Relaxed);
        if old != UNSET {
            Errhandler(old).with_entry(|entry| entry.objects -= 1);
        }
    }
}

impl Drop for ErrhandlerSlot {
    fn drop(&mut self) {
        self.set(None);
    }
}
