//! Handles, and the objects that they lead to.

use std::cell::Cell;
use std::marker::PhantomData;

use crate::abi::{Abi, Kind, PREDEFINED_SLOTS};
use crate::class::Class;
use crate::error::{Error, Result, ensure, error, out_of_line};
use crate::lifecycle;
use crate::table::{Full, ReservedSlot, Table};

/// Something that a handle can lead to.
pub trait Object: Sized + 'static {
    /// Its kind.
    const KIND: Kind;

    /// Where the objects of this kind are kept.
    fn table() -> &'static Table<Self>;
}

/// Makes a type the [`Object`] of the [`Kind`] that has its name.
macro_rules! object {
    ($name:ident) => {
        impl $crate::handle::Object for $name {
            const KIND: $crate::Kind = $crate::Kind::$name;

            #[inline]
            fn table() -> &'static $crate::table::Table<Self> {
                static TABLE: $crate::table::Table<$name> = $crate::table::Table::new();
                &TABLE
            }
        }
    };
}
pub(crate) use object;

/// A handle as the program passed it, which may be valid or not.
///
/// MPI forbids a program to free an object while another of its threads is passing it to a call.
#[repr(transparent)]
pub struct Handle<A: Abi, T>(A::Handle, PhantomData<fn() -> T>);

impl<A: Abi, T> Clone for Handle<A, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A: Abi, T> Copy for Handle<A, T> {}

/// A handle that has been set aside, so that giving it an object cannot fail.
pub(crate) struct Reservation<A: Abi, T: Object>(ReservedSlot<T>, PhantomData<A>);

impl<A: Abi, T: Object> Reservation<A, T> {
    #[inline(always)]
    pub(crate) fn fill(self, object: T) -> Handle<A, T> {
        Handle::from_bits(self.0.fill(object, |slot| A::encode(T::KIND, slot)))
    }
}

impl Kind {
    /// What the kind is called, its null handle, and the class of error that a bad handle is.
    #[inline]
    fn description<A: Abi>(self) -> (&'static str, usize, Class) {
        match self {
            Self::Comm => ("communicator", A::COMM_NULL, Class::Comm),
            Self::Group => ("group", A::GROUP_NULL, Class::Group),
            Self::Datatype => ("datatype", A::DATATYPE_NULL, Class::Type),
            Self::Errhandler => ("error handler", A::ERRHANDLER_NULL, Class::Errhandler),
            Self::Info => ("info object", A::INFO_NULL, Class::Info),
            Self::Message => ("message", A::MESSAGE_NULL, Class::Request),
            Self::Op => ("operation", A::OP_NULL, Class::Op),
            Self::Request => ("request", A::REQUEST_NULL, Class::Request),
            Self::File => ("file", A::FILE_NULL, Class::File),
            Self::Win => ("window", A::WIN_NULL, Class::Win),
            Self::Session => ("session", A::SESSION_NULL, Class::Session),
        }
    }
}

impl<A: Abi, T> Handle<A, T> {
    #[inline]
    pub(crate) fn from_bits(bits: usize) -> Self {
        Self(A::handle(bits), PhantomData)
    }

    #[inline]
    pub(crate) fn bits(self) -> usize {
        A::bits(self.0)
    }
}

impl<A: Abi, T: Object> Handle<A, T> {
    #[inline]
    pub(crate) fn null() -> Self {
        Self::from_bits(T::KIND.description::<A>().1)
    }

    #[inline]
    pub(crate) fn is_null(self) -> bool {
        self.bits() == Self::null().bits()
    }

    /// Gives a new object a handle.
    #[inline(always)]
    pub(crate) fn new(object: T) -> Result<Self> {
        Ok(Self::reserve()?.fill(object))
    }

    /// Sets a handle aside for an object that is yet to be made.
    #[inline(always)]
    pub(crate) fn reserve() -> Result<Reservation<A, T>> {
        let noun = T::KIND.description::<A>().0;
        match T::table().reserve(A::SLOTS) {
            Ok(slot) => Ok(Reservation(slot, PhantomData)),
            Err(full) => Err(out_of_line(move || match full {
                Full::OutOfHandles => error!(NoMem, "every {noun} handle is in use; free some"),
                Full::OutOfMemory(bytes) => {
                    error!(
                        NoMem,
                        "cannot allocate {bytes} bytes for more {noun} handles; free some, or give the job more memory"
                    )
                }
            })),
        }
    }

    /// Gives predefined handles their objects.
    ///
    /// # Safety
    /// No other thread is using the library.
    pub(crate) unsafe fn define(predefined: impl IntoIterator<Item = (usize, T)>) {
        for (bits, object) in predefined {
            // SAFETY: no other thread is using the library, and so none is using this table.
            unsafe { T::table().define(A::slot(bits), bits, object) }
        }
    }

    /// The object, if the handle is valid. The reference must not outlive the call that was given the handle.
    #[inline]
    pub(crate) fn find<'call>(self) -> Option<&'call T> {
        T::table().get(A::slot(self.bits()), self.bits())
    }

    /// As [`find`](Self::find), with an error for a handle that is not valid.
    #[inline]
    pub(crate) fn get<'call>(self) -> Result<&'call T> {
        self.find().ok_or_else(|| self.invalid())
    }

    #[inline(always)]
    pub(crate) fn ensure_not_predefined(self) -> Result {
        let (is_created, (noun, _, class)) = (A::slot(self.bits()) >= PREDEFINED_SLOTS, T::KIND.description::<A>());
        ensure!(is_created || self.find().is_none(), (class), "a predefined {noun} cannot be freed");
        Ok(())
    }

    /// Takes a created object out of its table, and makes the program's handle null.
    ///
    /// # Safety
    /// The caller does not use a reference to the object afterwards.
    #[inline(always)]
    pub(crate) unsafe fn take(handle: &Cell<Self>) -> Result<T> {
        let this = handle.get();
        let slot = A::slot(this.bits());
        this.ensure_not_predefined()?;
        // SAFETY: this thread keeps no reference to the object, and MPI forbids other threads to be using it.
        let object = unsafe { T::table().remove(slot, this.bits()) }.ok_or_else(|| this.invalid())?;
        handle.set(Self::null());
        Ok(object)
    }

    /// Tables are empty before `MPI_Init` and after `MPI_Finalize`, so this is also where such calls are noticed.
    #[cold]
    pub(crate) fn invalid(self) -> Error {
        let (noun, _, class) = T::KIND.description::<A>();
        let is_of_world = T::KIND == Kind::Comm && [A::COMM_WORLD, A::COMM_SELF].contains(&self.bits());
        match if is_of_world { lifecycle::world_model().map(drop) } else { lifecycle::require_open() } {
            Err(error) if !matches!(T::KIND, Kind::Info | Kind::Session) => error,
            _ if self.is_null() => error!((class), "the {noun} is a null handle"),
            _ => error!((class), "{:#x} is no {noun} that is in use; was it freed, or never created?", self.bits()),
        }
    }
}
