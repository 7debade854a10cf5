//! The datatypes that MPI names.

use std::ffi::c_char;

use rankwise_datatype::{Layout, Primitive};

use super::definition::External32;
use super::{Datatype, Definition};
use crate::Abi;

impl Datatype {
    /// The handle and object of each.
    pub(crate) fn predefined<A: Abi>() -> Vec<(usize, Self)> {
        let (half, brain) = (A::MPIX_C_FLOAT16, A::MPIX_BFLOAT16);
        // MPI allows no reduction on `MPI_CHAR`, but MPICH does, and programs count on it.
        let c_char = if c_char::MIN == 0 { Primitive::U8 } else { Primitive::I8 };
        let primitives: [(Primitive, &[usize]); _] = [
            (c_char, &[A::CHAR]),
            (Primitive::I8, &[A::SIGNED_CHAR, A::INT8_T, A::INTEGER1]),
            (Primitive::I16, &[A::SHORT, A::INT16_T, A::INTEGER2]),
            (Primitive::I32, &[A::INT, A::INT32_T, A::INTEGER, A::INTEGER4]),
            (Primitive::I64, &[A::LONG, A::LONG_LONG, A::INT64_T, A::INTEGER8]),
            (Primitive::I64, &[A::AINT, A::OFFSET, A::COUNT]),
            (Primitive::I128, &[A::INTEGER16]),
            (Primitive::U8, &[A::UNSIGNED_CHAR, A::UINT8_T]),
            (Primitive::U16, &[A::UNSIGNED_SHORT, A::UINT16_T]),
            (Primitive::U32, &[A::UNSIGNED, A::UINT32_T]),
            (Primitive::U64, &[A::UNSIGNED_LONG, A::UNSIGNED_LONG_LONG, A::UINT64_T]),
            (Primitive::F16, &[A::REAL2]),
            (Primitive::F16, half.as_slice()),
            (Primitive::Brain16, brain.as_slice()),
            (Primitive::F32, &[A::FLOAT, A::REAL, A::REAL4]),
            (Primitive::F64, &[A::DOUBLE, A::DOUBLE_PRECISION, A::REAL8]),
            (Primitive::LongDouble, &[A::LONG_DOUBLE]),
            (Primitive::F128, &[A::REAL16]),
            (Primitive::ComplexF16, &[A::COMPLEX4]),
            (Primitive::ComplexF128, &[A::COMPLEX32]),
            (Primitive::ComplexF32, &[A::C_FLOAT_COMPLEX, A::CXX_FLOAT_COMPLEX, A::COMPLEX, A::COMPLEX8]),
            (Primitive::ComplexF64, &[A::C_DOUBLE_COMPLEX, A::CXX_DOUBLE_COMPLEX, A::DOUBLE_COMPLEX, A::COMPLEX16]),
            (Primitive::ComplexLongDouble, &[A::C_LONG_DOUBLE_COMPLEX, A::CXX_LONG_DOUBLE_COMPLEX]),
            (Primitive::Bool, &[A::C_BOOL, A::CXX_BOOL]),
            (Primitive::Bool8, &[A::LOGICAL1]),
            (Primitive::Bool16, &[A::LOGICAL2]),
            (Primitive::Bool32, &[A::LOGICAL, A::LOGICAL4]),
            (Primitive::Bool64, &[A::LOGICAL8]),
            (Primitive::Bool128, &[A::LOGICAL16]),
            (Primitive::WideChar, &[A::WCHAR]),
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
        let data = primitives.into_iter().flat_map(|(primitive, handles)| {
            handles.iter().map(move |&handle| {
                (
                    handle,
                    Layout::primitive(primitive),
                    External32::Basic(primitive, external32_size::<A>(handle, primitive)),
                )
            })
        });
        let empty = Layout::bytes(0).expect("no bytes fit anywhere");
        let markers =
            A::LB.into_iter().chain(A::UB).map(|handle| (handle, empty.clone(), External32::Derived(vec![], 0)));
        let datatype = |(handle, layout, external32): (usize, Layout, External32)| {
            let datatype = Self::permanent(Definition { layout: layout.into(), contents: None, external32 });
            *crate::lock(&datatype.name) = Self::name_of::<A>(handle).into();
            (handle, datatype)
        };
        data.chain(markers).map(datatype).collect()
    }

    /// Of two names for one handle, MPICH gives the one that the table lists last.
    fn name_of<A: Abi>(handle: usize) -> &'static str {
        let names = A::DATATYPE_NAMES.iter().filter(|(known, _)| *known == handle);
        names.map(|(_, name)| *name).next_back().unwrap_or_default()
    }
}

/// `external32` gives a `long` four bytes and a wide character two.
fn external32_size<A: Abi>(handle: usize, primitive: Primitive) -> usize {
    match primitive {
        _ if handle == A::LONG || handle == A::UNSIGNED_LONG => 4,
        Primitive::LongInt => 8,
        Primitive::WideChar => 2,
        _ => primitive.size(),
    }
}
