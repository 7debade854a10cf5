//! Datatypes, and the buffers that they describe.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::sync::{Arc, Mutex};

use rankwise_core::{Attributes, Buffer, ObjectKind};
use rankwise_datatype::Layout;

use super::{Definition, Part};
use crate::class::Class;
use crate::error::{Result, ensure};
use crate::handle::{Handle, Object, object};
use crate::pointer::{Address, unsigned};
use crate::{Abi, lock};

/// What an `MPI_Datatype` leads to.
pub struct Datatype {
    pub(crate) layout: Arc<Layout>,
    is_committed: AtomicBool,
    /// Its size, if it is committed and its elements are one run from a buffer's address on. Otherwise it is negative.
    plain_size: AtomicIsize,
    pub(crate) definition: Arc<Definition>,
    pub(crate) name: Mutex<Vec<u8>>,
    pub(crate) attributes: Attributes,
    is_permanent: bool,
    /// The program's reference to a handle that it can free, until it does.
    guard: Mutex<Option<Arc<HandleGuard>>>,
}

object!(Datatype);

/// Keeps a datatype's handle valid. A reduction holds one too, since it passes the handle to the program's function.
pub(crate) struct HandleGuard {
    slot: usize,
    handle: usize,
}

impl Drop for HandleGuard {
    fn drop(&mut self) {
        // SAFETY: the program has freed the handle, and no reduction is left to pass it on.
        drop(unsafe { Datatype::table().remove(self.slot, self.handle) });
    }
}

impl Datatype {
    fn new(definition: Arc<Definition>, is_committed: bool) -> Self {
        let new = Self {
            layout: definition.layout.clone(),
            is_committed: false.into(),
            plain_size: AtomicIsize::new(-1),
            definition,
            name: Mutex::default(),
            attributes: Attributes::new(ObjectKind::Datatype),
            is_permanent: false,
            guard: Mutex::default(),
        };
        if is_committed {
            new.commit();
        }
        new
    }

    /// One that is committed and cannot be freed.
    pub(crate) fn permanent(definition: Definition) -> Self {
        Self { is_permanent: true, ..Self::new(definition.into(), true) }
    }

    /// A new handle, which the program frees.
    pub(crate) fn handle<A: Abi>(definition: Arc<Definition>, is_committed: bool) -> Result<Handle<A, Self>> {
        let handle = Handle::<A, _>::new(Self::new(definition, is_committed))?;
        *lock(&handle.get()?.guard) = Some(HandleGuard { slot: A::slot(handle.bits()), handle: handle.bits() }.into());
        Ok(handle)
    }

    /// The layout of `MPI_PACKED`.
    pub(crate) fn packed<A: Abi>() -> Result<&'static Arc<Layout>> {
        Handle::<A, Self>::from_bits(A::PACKED).committed()
    }

    pub(crate) fn guard(&self) -> Option<Arc<HandleGuard>> {
        lock(&self.guard).clone()
    }

    pub(crate) fn free<A: Abi>(handle: &Cell<Handle<A, Self>>) -> Result {
        let this = handle.get().get()?;
        ensure!(!this.is_permanent, Type, "a predefined datatype cannot be freed");
        this.attributes.clear(handle.get().bits())?;
        let guard = lock(&this.guard).take().ok_or_else(|| handle.get().invalid())?;
        handle.set(Handle::null());
        drop(guard);
        Ok(())
    }

    pub(crate) fn commit(&self) {
        self.is_committed.store(true, Ordering::Relaxed);
        if self.layout.dense() == Some(0) {
            self.plain_size.store(self.layout.size().cast_signed(), Ordering::Relaxed);
        }
    }

    pub(crate) fn is_predefined(&self) -> bool {
        self.is_permanent
    }

    #[inline]
    pub(crate) fn is_committed(&self) -> bool {
        self.is_committed.load(Ordering::Relaxed)
    }
}

impl<A: Abi> Handle<A, Datatype> {
    /// The layout of a datatype that may be used to move data.
    #[inline]
    pub(crate) fn committed<'call>(self) -> Result<&'call Arc<Layout>> {
        let datatype = self.get()?;
        ensure!(datatype.is_committed(), Type, "the datatype is not committed; call MPI_Type_commit on it first");
        Ok(&datatype.layout)
    }

    /// As [`committed`](Self::committed). MPICH does not look at the datatype of no elements, so programs pass one that
    /// is not committed, a null handle, or an entry of an array that they never set.
    #[inline(always)]
    pub(crate) fn committed_for<'call>(self, count: usize) -> Result<&'call Arc<Layout>> {
        match self.find() {
            Some(datatype) if datatype.is_committed() => Ok(&datatype.layout),
            _ => self.substitute(count),
        }
    }

    #[cold]
    fn substitute<'call>(self, count: usize) -> Result<&'call Arc<Layout>> {
        match self.find() {
            _ if count > 0 => self.committed(),
            Some(datatype) => Ok(&datatype.layout),
            None => Self::from_bits(A::BYTE).committed(),
        }
    }

    /// The datatype as a part of another.
    pub(crate) fn part(self) -> Result<Part> {
        let datatype = self.get()?;
        Ok(Part { definition: datatype.definition.clone(), predefined: datatype.is_permanent.then(|| self.bits()) })
    }
}

impl Address {
    /// This address and a number of bytes, if the three are valid and that is all there is to them.
    #[inline(always)]
    pub(crate) fn plain<A: Abi>(self, count: isize, datatype: Handle<A, Datatype>) -> Option<(*const u8, usize)> {
        let size = datatype.find()?.plain_size.load(Ordering::Relaxed);
        if self.pointer.is_null() || self.is_in_place::<A>() {
            std::hint::cold_path();
            return (count == 0 && size >= 0).then_some((std::ptr::dangling(), 0));
        }
        if count | size < 0 {
            return None;
        }
        Some((self.pointer, count.checked_mul(size)?.cast_unsigned()))
    }

    /// Checks this address, a count and a datatype together.
    #[inline(always)]
    pub(crate) fn buffer<'call, A: Abi>(self, count: isize, datatype: Handle<A, Datatype>) -> Result<Buffer<'call>> {
        let count = unsigned(count, "count", Class::Count)?;
        let layout = datatype.committed_for(count)?;
        self.ensure_holds::<A>(count, layout, 0)?;
        Ok(Buffer { base: self.pointer, count, layout })
    }

    /// Checks that `count` elements can be `displacement` from here. Null is `MPI_BOTTOM`, which needs absolute ones,
    /// and nothing lies in the first page.
    #[inline(always)]
    pub(crate) fn ensure_holds<A: Abi>(self, count: usize, layout: &Layout, displacement: isize) -> Result {
        if (self.pointer.is_null() || self.is_in_place::<A>()) && count > 0 && layout.size() > 0 {
            let name = self.name;
            ensure!(self.pointer.is_null(), Buffer, "{name} cannot be MPI_IN_PLACE in this call");
            ensure!(
                !(0..4096).contains(&layout.run_from(0).0.wrapping_add(displacement)),
                Buffer,
                "{name} is a null pointer"
            );
        }
        Ok(())
    }

    /// Lets a buffer that the call will not touch on this rank be null.
    #[inline(always)]
    pub(crate) fn unused_if(self, is_unused: bool) -> Self {
        // A dangling byte would be at 1, which is `MPI_IN_PLACE` in the standard ABI.
        let pointer = std::ptr::dangling_mut::<u64>().cast();
        if is_unused && self.pointer.is_null() { Self { pointer, ..self } } else { self }
    }
}
