//! The predefined reduction operations, on packed elements.

mod logical;
mod scalar;
#[cfg(test)]
mod tests;
mod width;

use std::sync::LazyLock;

use half::{bf16, f16};

use self::scalar::{Combine, Pair};
use self::width::{InstructionSet, Width};
use crate::Primitive;

/// A predefined reduction operation.
///
/// Integers wrap. A floating-point result that is not a number is always the same quiet NaN. `Max` and `Min` give
/// that NaN if either operand is one, and order -0 before +0, so swapping the operands never changes a bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `MPI_MAX`.
    Max,
    /// `MPI_MIN`.
    Min,
    /// `MPI_SUM`.
    Sum,
    /// `MPI_PROD`.
    Prod,
    /// `MPI_LAND`.
    LogicalAnd,
    /// `MPI_LOR`.
    LogicalOr,
    /// `MPI_LXOR`.
    LogicalXor,
    /// `MPI_BAND`.
    BitAnd,
    /// `MPI_BOR`.
    BitOr,
    /// `MPI_BXOR`.
    BitXor,
    /// `MPI_MINLOC`. A NaN beats any number, and the lower index breaks a tie.
    MinLoc,
    /// `MPI_MAXLOC`. A NaN beats any number, and the lower index breaks a tie.
    MaxLoc,
}

impl Op {
    /// Every operation. `op as usize` is its index.
    pub const ALL: [Self; 12] = {
        use Op::*;
        [Max, Min, Sum, Prod, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, MinLoc, MaxLoc]
    };
}

type Function = unsafe extern "C" fn(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);

/// One operation on one primitive type, in the instructions that suit the processor best.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(Function);

static BEST: LazyLock<InstructionSet> =
    LazyLock::new(|| width::available().next().expect("the baseline is always available"));

/// The name of the instructions that kernels use here, such as `AVX-512`, `NEON` or `baseline`.
pub fn instruction_set() -> &'static str {
    BEST.name
}

impl Kernel {
    /// The kernel for `op` on `primitive`, or `None` if MPI forbids the pair.
    #[inline]
    pub fn new(op: Op, primitive: Primitive) -> Option<Self> {
        (BEST.select)(op, primitive).map(Self)
    }

    /// Gives the bytes of `.TRUE.` and `.FALSE.` in the Fortran `LOGICAL` of their size, for the kernels that are made
    /// from now on. They are 1 and 0 until then, and only the first call for a size has an effect.
    ///
    /// # Panics
    /// Unless both have 1, 2, 4, 8 or 16 bytes.
    pub fn set_fortran_logicals(yes: &[u8], no: &[u8]) {
        logical::set(yes, no);
    }

    /// Sets `dst = left op right` for each packed element. No pointer needs to be aligned.
    ///
    /// # Safety
    ///
    /// All three must be valid for `bytes` bytes, which is a whole number of elements.
    /// `dst` must either equal an operand or be disjoint from it.
    #[inline]
    pub unsafe fn apply(self, dst: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
        // SAFETY: the function needs what this method's contract asks of the three pointers, and its instruction set,
        // which was detected on this processor before the kernel was made.
        unsafe { (self.0)(dst, left, right, bytes) }
    }
}

/// Declares the kernels of a type that Rust lacks, and a function that picks among them.
macro_rules! in_c {
    ($select:ident: $($op:pat, $is_complex:pat => $kernel:ident;)+) => {
        fn $select(op: Op, is_complex: bool) -> Option<Function> {
            unsafe extern "C" {
                $(fn $kernel(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);)+
            }
            match (op, is_complex) {
                $(($op, $is_complex) => Some($kernel),)+
                _ => None,
            }
        }
    };
}

in_c! { long_double:
    Op::Sum, _ => rankwise_long_double_sum;
    Op::Prod, false => rankwise_long_double_prod;
    Op::Prod, true => rankwise_long_double_complex_prod;
    Op::Max, false => rankwise_long_double_max;
    Op::Min, false => rankwise_long_double_min;
}

in_c! { long_double_pair:
    Op::MaxLoc, _ => rankwise_long_double_maxloc;
    Op::MinLoc, _ => rankwise_long_double_minloc;
}

in_c! { quad:
    Op::Sum, _ => rankwise_quad_sum;
    Op::Prod, false => rankwise_quad_prod;
    Op::Prod, true => rankwise_quad_complex_prod;
    Op::Max, false => rankwise_quad_max;
    Op::Min, false => rankwise_quad_min;
}

/// The table of what MPI allows.
fn select<W: Width>(op: Op, primitive: Primitive) -> Option<Function> {
    use Primitive as P;

    /// Picks among the listed operations, each on the element type beside it.
    macro_rules! among {
        ($($($op:ident)|+ => $element:ty),+) => {
            match op {
                $($(Op::$op => function::<W, scalar::$op, $element>(),)+)+
                _ => return None,
            }
        };
    }
    macro_rules! integer {
        ($ordered:ty, $bits:ty) => {
            among!(
                Max | Min => $ordered,
                Sum | Prod | LogicalAnd | LogicalOr | LogicalXor | BitAnd | BitOr | BitXor => $bits
            )
        };
    }

    Some(match primitive {
        P::I8 => integer!(i8, u8),
        P::I16 => integer!(i16, u16),
        P::I32 => integer!(i32, u32),
        P::I64 => integer!(i64, u64),
        P::I128 => integer!(i128, u128),
        P::U8 => integer!(u8, u8),
        P::U16 => integer!(u16, u16),
        P::U32 => integer!(u32, u32),
        P::U64 => integer!(u64, u64),
        P::F16 => among!(Max | Min | Sum | Prod => f16),
        P::Brain16 => among!(Max | Min | Sum | Prod => bf16),
        P::F32 => among!(Max | Min | Sum | Prod => f32),
        P::F64 => among!(Max | Min | Sum | Prod => f64),
        P::ComplexF16 => among!(Sum => f16, Prod => [f16; 2]),
        P::ComplexF32 => among!(Sum => f32, Prod => [f32; 2]),
        P::ComplexF64 => among!(Sum => f64, Prod => [f64; 2]),
        P::Bool8 | P::Bool16 | P::Bool32 | P::Bool64 | P::Bool128 if logical::is_nonstandard(primitive.size()) => {
            logical::select(op, primitive.size())?
        }
        P::Bool | P::Bool8 => among!(LogicalAnd | LogicalOr | LogicalXor => u8),
        P::Bool16 => among!(LogicalAnd | LogicalOr | LogicalXor => u16),
        P::Bool32 => among!(LogicalAnd | LogicalOr | LogicalXor => u32),
        P::Bool64 => among!(LogicalAnd | LogicalOr | LogicalXor => u64),
        P::Bool128 => among!(LogicalAnd | LogicalOr | LogicalXor => u128),
        P::Byte => among!(BitAnd | BitOr | BitXor => u8),
        P::ShortInt => among!(MinLoc | MaxLoc => Pair<i16, i32>),
        P::TwoInt => among!(MinLoc | MaxLoc => Pair<i32, i32>),
        P::LongInt => among!(MinLoc | MaxLoc => Pair<i64, i32>),
        P::FloatInt => among!(MinLoc | MaxLoc => Pair<f32, i32>),
        P::DoubleInt => among!(MinLoc | MaxLoc => Pair<f64, i32>),
        P::TwoFloat => among!(MinLoc | MaxLoc => Pair<f32, f32>),
        P::TwoDouble => among!(MinLoc | MaxLoc => Pair<f64, f64>),
        P::LongDouble | P::ComplexLongDouble => long_double(op, primitive.real().is_some())?,
        P::F128 | P::ComplexF128 => quad(op, primitive.real().is_some())?,
        P::LongDoubleInt => long_double_pair(op, false)?,
        P::Char | P::WideChar => return None,
    })
}

fn function<W: Width, C: Combine<T>, T>() -> Function {
    W::apply::<C, T>
}
