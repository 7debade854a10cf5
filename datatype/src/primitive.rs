//! The element types that the predefined operations know.

/// A basic type, or a value-and-index pair for [`MinLoc`](crate::Op::MinLoc) and [`MaxLoc`](crate::Op::MaxLoc).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// `int8_t`.
    I8,
    /// `int16_t`.
    I16,
    /// `int32_t`.
    I32,
    /// `int64_t`.
    I64,
    /// A signed integer of 128 bits.
    I128,
    /// `uint8_t`.
    U8,
    /// `uint16_t`.
    U16,
    /// `uint32_t`.
    U32,
    /// `uint64_t`.
    U64,
    /// IEEE 754's binary16.
    F16,
    /// bfloat16.
    Brain16,
    /// `float`.
    F32,
    /// `double`.
    F64,
    /// `long double`.
    LongDouble,
    /// IEEE 754's binary128.
    F128,
    /// A complex number of two [`F16`](Self::F16).
    ComplexF16,
    /// A complex number of two [`F128`](Self::F128).
    ComplexF128,
    /// `float _Complex`.
    ComplexF32,
    /// `double _Complex`.
    ComplexF64,
    /// `long double _Complex`.
    ComplexLongDouble,
    /// `_Bool`, which takes the logical operations only.
    Bool,
    /// A Fortran `LOGICAL` of 8 bits.
    Bool8,
    /// A Fortran `LOGICAL` of 16 bits.
    Bool16,
    /// A Fortran `LOGICAL` of 32 bits.
    Bool32,
    /// A Fortran `LOGICAL` of 64 bits.
    Bool64,
    /// A Fortran `LOGICAL` of 128 bits.
    Bool128,
    /// A raw byte, which takes the bitwise operations only.
    Byte,
    /// A byte of text, which takes no operation.
    Char,
    /// `wchar_t`, which takes no operation.
    WideChar,
    /// A `short` and an `int`.
    ShortInt,
    /// Two `int`s.
    TwoInt,
    /// A `long` and an `int`.
    LongInt,
    /// A `float` and an `int`.
    FloatInt,
    /// A `double` and an `int`.
    DoubleInt,
    /// A `long double` and an `int`.
    LongDoubleInt,
    /// Two `float`s, the second being the index.
    TwoFloat,
    /// Two `double`s, the second being the index.
    TwoDouble,
}

impl Primitive {
    /// Every primitive. `primitive as usize` is its index.
    #[rustfmt::skip]
    pub const ALL: [Self; 37] = {
        use Primitive::*;
        [
            I8, I16, I32, I64, I128, U8, U16, U32, U64, F16, Brain16, F32, F64, LongDouble, F128, ComplexF16, ComplexF128,
            ComplexF32, ComplexF64, ComplexLongDouble, Bool, Bool8, Bool16, Bool32, Bool64, Bool128, Byte, Char, WideChar,
            ShortInt, TwoInt, LongInt, FloatInt, DoubleInt, LongDoubleInt, TwoFloat, TwoDouble,
        ]
    };

    /// The packed size in bytes. A pair has no padding when packed, so a [`DoubleInt`](Self::DoubleInt) takes 12.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool | Self::Bool8 | Self::Byte | Self::Char => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Brain16 | Self::Bool16 => 2,
            Self::I32 | Self::U32 | Self::F32 | Self::ComplexF16 | Self::Bool32 | Self::WideChar => 4,
            Self::ShortInt => 6,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 | Self::Bool64 => 8,
            Self::TwoInt | Self::FloatInt | Self::TwoFloat => 8,
            Self::LongInt | Self::DoubleInt => 12,
            Self::I128 | Self::F128 | Self::Bool128 | Self::LongDouble | Self::ComplexF64 | Self::TwoDouble => 16,
            Self::LongDoubleInt => 20,
            Self::ComplexLongDouble | Self::ComplexF128 => 32,
        }
    }

    /// The types of a pair's value and index, or `None` for a basic type.
    pub const fn members(self) -> Option<(Self, Self)> {
        Some(match self {
            Self::ShortInt => (Self::I16, Self::I32),
            Self::TwoInt => (Self::I32, Self::I32),
            Self::LongInt => (Self::I64, Self::I32),
            Self::FloatInt => (Self::F32, Self::I32),
            Self::DoubleInt => (Self::F64, Self::I32),
            Self::LongDoubleInt => (Self::LongDouble, Self::I32),
            Self::TwoFloat => (Self::F32, Self::F32),
            Self::TwoDouble => (Self::F64, Self::F64),
            _ => return None,
        })
    }

    /// The type of a complex number's two parts.
    pub(crate) const fn real(self) -> Option<Self> {
        Some(match self {
            Self::ComplexF16 => Self::F16,
            Self::ComplexF32 => Self::F32,
            Self::ComplexF64 => Self::F64,
            Self::ComplexF128 => Self::F128,
            Self::ComplexLongDouble => Self::LongDouble,
            _ => return None,
        })
    }

    /// The alignment that C gives the type.
    pub(crate) fn alignment(self) -> usize {
        self.members().map_or(self.real().unwrap_or(self).size(), |(value, index)| value.size().max(index.size()))
    }
}

const _: () = {
    let mut index = 0;
    while index < Primitive::ALL.len() {
        assert!(Primitive::ALL[index] as usize == index);
        index += 1;
    }
};
