//! The predefined reduction operations, on packed elements.

mod scalar;
#[cfg(test)]
mod tests;
mod width;

use std::sync::LazyLock;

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

/// One operation on one primitive type, in the widest instructions that the processor has.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(Function);

static WIDEST: LazyLock<InstructionSet> =
    LazyLock::new(|| width::available().next().expect("the baseline is always available"));

/// The name of the instructions that kernels use here: `AVX-512`, `AVX2`, `NEON` or `baseline`.
pub fn instruction_set() -> &'static str {
    WIDEST.name
}

impl Kernel {
    /// The kernel for `op` on `primitive`, or `None` if MPI forbids the pair.
    #[inline]
    pub fn new(op: Op, primitive: Primitive) -> Option<Self> {
        (WIDEST.select)(op, primitive).map(Self)
    }

    /// Sets `dst = left op right` for each packed element. No pointer needs to be aligned.
    ///
    /// # Safety
    ///
    /// All three must be valid for `bytes` bytes, which is a whole number of elements.
    /// `dst` must either equal an operand or be disjoint from it.
    #[inline]
    pub unsafe fn apply(self, dst: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
        // SAFETY: the caller's promise, and the processor was seen to have the function's instructions.
        unsafe { (self.0)(dst, left, right, bytes) }
    }
}

unsafe extern "C" {
    fn rankwise_long_double_sum(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);
    fn rankwise_long_double_prod(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);
    fn rankwise_long_double_max(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);
    fn rankwise_long_double_min(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);
    fn rankwise_long_double_complex_prod(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);
    fn rankwise_long_double_maxloc(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);
    fn rankwise_long_double_minloc(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);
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

    Some(match (primitive, op) {
        (P::I8, _) => integer!(i8, u8),
        (P::I16, _) => integer!(i16, u16),
        (P::I32, _) => integer!(i32, u32),
        (P::I64, _) => integer!(i64, u64),
        (P::U8, _) => integer!(u8, u8),
        (P::U16, _) => integer!(u16, u16),
        (P::U32, _) => integer!(u32, u32),
        (P::U64, _) => integer!(u64, u64),
        (P::F32, _) => among!(Max | Min | Sum | Prod => f32),
        (P::F64, _) => among!(Max | Min | Sum | Prod => f64),
        (P::ComplexF32, _) => among!(Sum => f32, Prod => [f32; 2]),
        (P::ComplexF64, _) => among!(Sum => f64, Prod => [f64; 2]),
        (P::Bool, _) => among!(LogicalAnd | LogicalOr | LogicalXor => u8),
        (P::Byte, _) => among!(BitAnd | BitOr | BitXor => u8),
        (P::ShortInt, _) => among!(MinLoc | MaxLoc => Pair<i16, i32>),
        (P::TwoInt, _) => among!(MinLoc | MaxLoc => Pair<i32, i32>),
        (P::LongInt, _) => among!(MinLoc | MaxLoc => Pair<i64, i32>),
        (P::FloatInt, _) => among!(MinLoc | MaxLoc => Pair<f32, i32>),
        (P::DoubleInt, _) => among!(MinLoc | MaxLoc => Pair<f64, i32>),
        (P::TwoFloat, _) => among!(MinLoc | MaxLoc => Pair<f32, f32>),
        (P::TwoDouble, _) => among!(MinLoc | MaxLoc => Pair<f64, f64>),
        (P::LongDouble | P::ComplexLongDouble, Op::Sum) => rankwise_long_double_sum,
        (P::LongDouble, Op::Prod) => rankwise_long_double_prod,
        (P::LongDouble, Op::Max) => rankwise_long_double_max,
        (P::LongDouble, Op::Min) => rankwise_long_double_min,
        (P::ComplexLongDouble, Op::Prod) => rankwise_long_double_complex_prod,
        (P::LongDoubleInt, Op::MaxLoc) => rankwise_long_double_maxloc,
        (P::LongDoubleInt, Op::MinLoc) => rankwise_long_double_minloc,
        (P::LongDouble | P::ComplexLongDouble | P::LongDoubleInt | P::Char, _) => return None,
    })
}

fn function<W: Width, C: Combine<T>, T>() -> Function {
    W::apply::<C, T>
}
