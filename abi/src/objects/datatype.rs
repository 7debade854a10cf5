//! Datatypes, and the buffers that they describe.

use std::ffi::{c_char, c_int};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rankwise::raw::Buffer;
use rankwise_datatype::{Layout, Primitive};

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure};
use crate::handle::{Handle, object};
use crate::pointer::{Address, unsigned};

/// What an `MPI_Datatype` leads to.
pub struct Datatype {
    pub(crate) layout: Arc<Layout>,
    is_committed: AtomicBool,
}

object!(Datatype);

impl Datatype {
    pub(crate) fn new(layout: impl Into<Arc<Layout>>, is_committed: bool) -> Self {
        Self { layout: layout.into(), is_committed: is_committed.into() }
    }

    pub(crate) fn commit(&self) {
        self.is_committed.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_committed(&self) -> bool {
        self.is_committed.load(Ordering::Relaxed)
    }

    /// The handle and object of each predefined datatype.
    pub(crate) fn predefined<A: Abi>() -> impl Iterator<Item = (usize, Self)> {
        // MPI allows no reduction on `MPI_CHAR`, but MPICH does, and programs count on it.
        let c_char = if c_char::MIN == 0 { Primitive::U8 } else { Primitive::I8 };
        let primitives: [(Primitive, &[usize]); _] = [
            (c_char, &[A::CHAR]),
            (Primitive::I8, &[A::SIGNED_CHAR, A::INT8_T, A::INTEGER1, A::LOGICAL1]),
            (Primitive::I16, &[A::SHORT, A::INT16_T, A::INTEGER2, A::LOGICAL2]),
            (Primitive::I32, &[A::INT, A::INT32_T, A::WCHAR, A::INTEGER, A::INTEGER4, A::LOGICAL, A::LOGICAL4]),
            (Primitive::I64, &[A::LONG, A::LONG_LONG, A::INT64_T, A::INTEGER8, A::LOGICAL8]),
            (Primitive::I64, &[A::AINT, A::OFFSET, A::COUNT]),
            (Primitive::U8, &[A::UNSIGNED_CHAR, A::UINT8_T]),
            (Primitive::U16, &[A::UNSIGNED_SHORT, A::UINT16_T]),
            (Primitive::U32, &[A::UNSIGNED, A::UINT32_T]),
            (Primitive::U64, &[A::UNSIGNED_LONG, A::UNSIGNED_LONG_LONG, A::UINT64_T]),
            (Primitive::F32, &[A::FLOAT, A::REAL, A::REAL4]),
            (Primitive::F64, &[A::DOUBLE, A::DOUBLE_PRECISION, A::REAL8]),
            (Primitive::LongDouble, &[A::LONG_DOUBLE]),
            (Primitive::ComplexF32, &[A::C_FLOAT_COMPLEX, A::CXX_FLOAT_COMPLEX, A::COMPLEX, A::COMPLEX8]),
            (Primitive::ComplexF64, &[A::C_DOUBLE_COMPLEX, A::CXX_DOUBLE_COMPLEX, A::DOUBLE_COMPLEX, A::COMPLEX16]),
            (Primitive::ComplexLongDouble, &[A::C_LONG_DOUBLE_COMPLEX, A::CXX_LONG_DOUBLE_COMPLEX]),
            (Primitive::Bool, &[A::C_BOOL, A::CXX_BOOL]),
            (Primitive::Byte, &[A::BYTE]),
            (Primitive::Char, &[A::CHARACTER, A::PACKED]),
            (Primitive::ShortInt, &[A::SHORT_INT]),
            (Primitive::TwoInt, &[A::TWO_INT, A::TWO_INTEGER]),
            (Primitive::LongInt, &[A::LONG_INT]),
            (Primitive::FloatInt, &[A::FLOAT_INT]),
            (Primitive::DoubleInt, &[A::DOUBLE_INT]),
            (Primitive::LongDoubleInt, &[A::LONG_DOUBLE_INT]),
            (Primitive::TwoFloat, &[A::TWO_REAL]),
            (Primitive::TwoDouble, &[A::TWO_DOUBLE_PRECISION]),
        ];
        primitives.into_iter().flat_map(|(primitive, handles)| {
            handles.iter().map(move |&handle| (handle, Self::new(Layout::primitive(primitive), true)))
        })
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
}

impl Address {
    /// Checks this address, a count and a datatype together.
    #[inline(always)]
    pub(crate) fn buffer<'call, A: Abi>(self, count: c_int, datatype: Handle<A, Datatype>) -> Result<Buffer<'call>> {
        let (count, layout) = (unsigned(count, "count", Class::Count)?, datatype.committed()?);
        self.ensure_holds::<A>(count, layout)?;
        Ok(Buffer { base: self.pointer, count, layout })
    }

    /// Checks that `count` elements can be here. Null is `MPI_BOTTOM`, which needs absolute displacements.
    #[inline(always)]
    pub(crate) fn ensure_holds<A: Abi>(self, count: usize, layout: &Layout) -> Result {
        if (self.pointer.is_null() || self.is_in_place::<A>()) && count > 0 && layout.size() > 0 {
            let name = self.name;
            ensure!(self.pointer.is_null(), Buffer, "{name} cannot be MPI_IN_PLACE in this call");
            ensure!(layout.true_lower_bound() != 0, Buffer, "{name} is a null pointer");
        }
        Ok(())
    }

    /// Lets a buffer that the call will not touch on this rank be null.
    #[inline(always)]
    pub(crate) fn unused_if(self, is_unused: bool) -> Self {
        if is_unused && self.pointer.is_null() { Self { pointer: std::ptr::dangling_mut(), ..self } } else { self }
    }
}
