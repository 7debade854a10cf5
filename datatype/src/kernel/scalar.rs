//! What each operation does to one pair of elements.
//!
//! Every rule is exact and leaves the compiler no choice, so vector code gives the same bits as scalar code.

use std::cmp::Ordering;

use half::{bf16, f16};

/// An operation on elements of type `T`.
pub(super) trait Combine<T> {
    fn combine(left: T, right: T) -> T;
}

pub(super) enum Max {}
pub(super) enum Min {}
pub(super) enum Sum {}
pub(super) enum Prod {}
pub(super) enum LogicalAnd {}
pub(super) enum LogicalOr {}
pub(super) enum LogicalXor {}
pub(super) enum BitAnd {}
pub(super) enum BitOr {}
pub(super) enum BitXor {}
pub(super) enum MinLoc {}
pub(super) enum MaxLoc {}

/// Implements a list of operations for each of some types.
macro_rules! rules {
    ($($element:ty),+ => $rules:tt) => { $(rules!(@one $element, $rules);)+ };
    (@one $element:ty, { $($op:ty: |$left:pat_param, $right:pat_param| $result:expr,)+ }) => {$(
        impl Combine<$element> for $op {
            #[inline(always)]
            fn combine($left: $element, $right: $element) -> $element {
                $result
            }
        }
    )+};
}

// Signed integers share these with the unsigned ones, since the bits are the same.
rules!(u8, u16, u32, u64, u128 => {
    Sum: |a, b| a.wrapping_add(b),
    Prod: |a, b| a.wrapping_mul(b),
    LogicalAnd: |a, b| ((a != 0) & (b != 0)).into(),
    LogicalOr: |a, b| ((a != 0) | (b != 0)).into(),
    LogicalXor: |a, b| ((a != 0) ^ (b != 0)).into(),
    BitAnd: |a, b| a & b,
    BitOr: |a, b| a | b,
    BitXor: |a, b| a ^ b,
});

rules!(i8, i16, i32, i64, i128, u8, u16, u32, u64 => {
    Max: |a, b| a.max(b),
    Min: |a, b| a.min(b),
});

macro_rules! float_rules {
    ($($float:ident),+) => {$(
        impl Canonical for $float {
            #[inline(always)]
            fn canonical(self) -> Self {
                if self.is_nan() { Self::NAN } else { self }
            }
        }

        // The two selections differ only for a NaN or for zeros of both signs, where the sign bit settles it.
        rules!($float => {
            Sum: |a, b| (a + b).canonical(),
            Prod: |a, b| (a * b).canonical(),
            Max: |a, b| {
                let bits = (if a > b { a } else { b }).to_bits() & (if b > a { b } else { a }).to_bits();
                if a.is_nan() | b.is_nan() { $float::NAN } else { $float::from_bits(bits) }
            },
            Min: |a, b| {
                let bits = (if a < b { a } else { b }).to_bits() | (if b < a { b } else { a }).to_bits();
                if a.is_nan() | b.is_nan() { $float::NAN } else { $float::from_bits(bits) }
            },
        });

        rules!([$float; 2] => {
            Prod: |[a, b], [c, d]| [(a * c - b * d).canonical(), (a * d + b * c).canonical()],
        });
    )+};
}

trait Canonical {
    /// Replaces any NaN with one quiet NaN. Which operand's payload survives depends on the instruction chosen.
    fn canonical(self) -> Self;
}

float_rules!(f16, bf16, f32, f64);

/// A value and its index, as they lie when packed.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Pair<V, I>(V, I);

impl<V: Copy + PartialOrd, I: Copy + PartialOrd> Pair<V, I> {
    /// The pair whose value is further towards `wanted`. A NaN beats any number, and the lower index breaks a tie.
    #[inline(always)]
    fn best(left: Self, right: Self, wanted: Ordering) -> Self {
        let (Self(a, i), Self(b, j)) = (left, right);
        let is_nan = |value: V| value.partial_cmp(&value).is_none();
        let right_wins = match b.partial_cmp(&a) {
            None if is_nan(a) != is_nan(b) => is_nan(b),
            None | Some(Ordering::Equal) => j < i,
            Some(order) => order == wanted,
        };
        if right_wins { right } else { left }
    }
}

rules!(Pair<i16, i32>, Pair<i32, i32>, Pair<i64, i32>, Pair<f32, i32>, Pair<f64, i32>,
    Pair<f32, f32>, Pair<f64, f64> => {
    MinLoc: |a, b| Pair::best(a, b, Ordering::Less),
    MaxLoc: |a, b| Pair::best(a, b, Ordering::Greater),
});
