//! The operations of reductions: MPI's own, and closures.
//!
//! Integers wrap. [`Min`] and [`Max`] give NaN if either operand is one.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use rankwise_core as core;
use rankwise_datatype::{self as datatype, Layout, Primitive};
use rankwise_device::{self as device, UserReduction};

use self::sealed::{Bind, Native};
use crate::{Element, element};

/// An operation that is defined on `T`: one of this module's unit structs, or a reference to a [`Custom`].
///
#[doc = example!(
    "use rankwise::{Communicator, Element, Result, op::Operation};"
    ""
    "fn combine<T: Element>(comm: &mut Communicator, value: T, op: impl Operation<T>) -> Result<T> {"
    "    let mut data = [value];"
    "    comm.allreduce_in_place(&mut data, op).map(|()| data[0])"
    "}"
    "assert_eq!(combine(world, rank, op::Max)?, size - 1);"
)]
///
/// A pair that MPI does not define does not compile:
///
/// ```compile_fail,E0277
/// fn combine(world: &mut rankwise::Communicator) -> rankwise::Result<()> {
///     world.allreduce_in_place(&mut [1.0_f64], rankwise::op::BitAnd)
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operation on `{T}`",
    note = "for an operation of your own, pass a reference to a `rankwise::op::Custom`"
)]
pub trait Operation<T: Element>: Bind<T> {}

/// One of this module's unit structs that is defined on `T`. A [`Window`](crate::Window) accumulates only with these.
///
/// ```compile_fail,E0277
/// fn add(epoch: &rankwise::Epoch<u8>) -> rankwise::Result<()> {
///     epoch.accumulate(&[1], &rankwise::op::Custom::commutative(u8::saturating_add), 0, 0)
/// }
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not one of MPI's own operations on `{T}`")]
pub trait Predefined<T: Element>: Operation<T> {}

/// An integer of up to 64 bits, which a [`Window`](crate::Window) can compare and swap.
///
/// ```compile_fail,E0277
/// fn claim(epoch: &rankwise::Epoch<f64>) -> rankwise::Result<f64> {
///     epoch.compare_and_swap(0.0, 1.0, 0, 0)
/// }
/// ```
pub trait Integer: Element + Native {}

macro_rules! integers {
    ($($integer:ty)+) => {$(impl Integer for $integer {})+};
}
integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

mod sealed {
    use super::{Arc, Layout, core};

    pub trait Bind<T> {
        /// The operation, and the layout of one `T`.
        fn bind(&self) -> (&core::Op, &Arc<Layout>);
    }

    /// A type that the kernels know.
    pub trait Native {
        fn layout() -> &'static Arc<Layout>;
    }
}

macro_rules! native {
    ($($element:ty => $primitive:ident),+) => {$(
        impl Native for $element {
            #[inline(always)]
            fn layout() -> &'static Arc<Layout> {
                const { assert!(Primitive::$primitive.size() == size_of::<$element>()) };
                static LAYOUT: LazyLock<Arc<Layout>> = LazyLock::new(|| Layout::primitive(Primitive::$primitive).into());
                &LAYOUT
            }
        }
    )+};
}
native!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, isize => I64, f32 => F32, f64 => F64);
native!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, usize => U64);
native!([i32; 2] => TwoInt, [f32; 2] => TwoFloat, [f64; 2] => TwoDouble);

macro_rules! builtin {
    ($name:ident on $kind:ident, $meaning:literal, $mine:literal => $result:literal) => {
        #[doc = concat!($meaning, "\n")]
        #[doc = example!(
            concat!("let mut data = [", $mine, "];")
            concat!("world.allreduce_in_place(&mut data, op::", stringify!($name), ")?;")
            concat!("assert_eq!(data, [", $result, "]);")
        )]
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        builtin!($name: $kind);
    };
    ($name:ident: integers) => { builtin!($name for i8, i16, i32, i64, isize, u8, u16, u32, u64, usize); };
    ($name:ident: numbers) => { builtin!($name: integers); builtin!($name for f32, f64); };
    ($name:ident: pairs) => { builtin!($name for [i32; 2], [f32; 2], [f64; 2]); };
    ($name:ident for $($element:ty),+) => {$(
        impl Operation<$element> for $name {}
        impl Predefined<$element> for $name {}

        impl Bind<$element> for $name {
            #[inline(always)]
            fn bind(&self) -> (&core::Op, &Arc<Layout>) {
                (const { &core::Op::Builtin(datatype::Op::$name) }, <$element>::layout())
            }
        }
    )+};
}
builtin!(Sum on numbers, "The sum of integers or floats.", "1" => "size");
builtin!(Prod on numbers, "The product of integers or floats.", "2.0" => "2_f64.powi(size as i32)");
builtin!(Min on numbers, "The least of integers or floats.", "rank" => "0");
builtin!(Max on numbers, "The greatest of integers or floats.", "rank" => "size - 1");
builtin!(BitAnd on integers, "The bits that all integers have.", "rank" => "0");
builtin!(BitOr on integers, "The bits that any integer has.", "1 << rank" => "(1 << size) - 1");
builtin!(BitXor on integers, "The bits that an odd number of integers have.", "1" => "size % 2");
builtin!(LogicalAnd on integers, "Whether no integer is 0.", "u8::from(rank > 0)" => "0");
builtin!(LogicalOr on integers, "Whether any integer is not 0.", "u8::from(rank == 0)" => "1");
builtin!(LogicalXor on integers, "Whether an odd number of integers are not 0.", "1" => "size % 2");
builtin!(MinLoc on pairs, "The `[value, index]` of least value; the lower index breaks a tie.", "[5, rank as i32]" => "[5, 0]");
builtin!(MaxLoc on pairs, "The `[value, index]` of greatest value; the lower index breaks a tie.", "[5, rank as i32]" => "[5, 0]");

/// A closure as an operation. Make it once, and pass a reference to each reduction.
///
/// The closure must be associative. It may run on any thread that is in a call of Rankwise's, or on the progress thread,
/// and must not communicate. If it panics, the reduction returns an error.
///
#[doc = example!(
    "let saturating = op::Custom::commutative(u8::saturating_add);"
    "let mut data = [255, 0];"
    "world.allreduce_in_place(&mut data, &saturating)?;"
    "assert_eq!(data, [255, 0]);"
)]
#[derive(Clone)]
pub struct Custom<T> {
    op: core::Op,
    layout: Arc<Layout>,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Element> Custom<T> {
    /// An operation whose operands may be taken in any order, which allows the fastest algorithms.
    ///
    #[doc = example!(
        "let widest = op::Custom::commutative(|a: [f32; 2], b| [a[0].min(b[0]), a[1].max(b[1])]);"
        "world.allreduce_in_place(&mut [[0.5, 1.5]], &widest)?;"
    )]
    pub fn commutative(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::new(combine, true)
    }

    /// An operation whose first operand always comes from lower ranks than its second.
    ///
    #[doc = example!(
        "let mut last = [rank];"
        "world.allreduce_in_place(&mut last, &op::Custom::noncommutative(|_, right| right))?;"
        "assert_eq!(last, [size - 1]);"
    )]
    pub fn noncommutative(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::new(combine, false)
    }

    fn new(combine: impl Fn(T, T) -> T + Send + Sync + 'static, commutative: bool) -> Self {
        let op = core::Op::Packed { reduction: Arc::new(Closure(combine, PhantomData)), commutative };
        let layout = Layout::bytes(element::size::<T>()).expect("a type's size fits an isize");
        Self { op, layout: layout.into(), element: PhantomData }
    }
}

struct Closure<T, F>(F, PhantomData<fn(T) -> T>);

impl<T: Element, F: Fn(T, T) -> T + Send + Sync> UserReduction for Closure<T, F> {
    unsafe fn apply(&self, dst: *mut u8, left: *const u8, right: *const u8, bytes: usize) -> Result<(), device::Error> {
        let (dst, left, right) = (dst.cast::<T>(), left.cast::<T>(), right.cast::<T>());
        for index in 0..bytes / size_of::<T>() {
            // SAFETY: all three hold that many elements, and any bytes are a `T`.
            unsafe {
                let result = self.0(left.add(index).read_unaligned(), right.add(index).read_unaligned());
                dst.add(index).write_unaligned(result);
            }
        }
        Ok(())
    }
}

impl<T> fmt::Debug for Custom<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Custom").finish_non_exhaustive()
    }
}

impl<T: Element> Operation<T> for &Custom<T> {}

impl<T> Bind<T> for &Custom<T> {
    #[inline(always)]
    fn bind(&self) -> (&core::Op, &Arc<Layout>) {
        (&self.op, &self.layout)
    }
}
