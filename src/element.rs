//! The types that can be sent.

use std::ops::DerefMut;

use rankwise_core as core;

use crate::Memory;

/// A type that is sent as its bytes: an integer, a float, an array of elements, or a plain struct that derives this.
///
/// `bool`, `char` and enums are not elements, since a peer could send bytes that are no value of theirs.
///
#[doc = example!(
    "#[derive(Clone, Copy, rankwise::Element)]"
    "#[repr(C)]"
    "struct Particle { position: [f64; 3], id: usize }"
    ""
    "let mut first = [Particle { position: [0.0; 3], id: rank }];"
    "world.bcast(&mut first, 0)?;"
    "assert_eq!(first[0].id, 0);"
)]
///
/// A struct with padding, a field that is no element or no fixed layout does not compile:
///
/// ```compile_fail,E0080
/// #[derive(Clone, Copy, rankwise::Element)]
/// #[repr(C)]
/// struct Padded { mass: f64, id: u32 }
/// ```
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, rankwise::Element)]
/// #[repr(C)]
/// struct Flag(bool);
/// ```
///
/// ```compile_fail
/// #[derive(Clone, Copy, rankwise::Element)]
/// struct Loose { mass: f64, id: u64 }
/// ```
///
/// # Safety
/// The type has no padding, and any bytes at all are a valid value of it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent",
    note = "send integers, floats, arrays of those, or a struct with `#[derive(rankwise::Element)]`"
)]
pub unsafe trait Element: Copy + Send + Sync + 'static {}

/// What a nonblocking or persistent call takes in place of a slice: a [`Vec`] or a [`Memory`].
///
/// Their elements stay where they are when they are moved, and are never freed if they are forgotten.
///
#[doc = example!(
    "let field = rankwise::Memory::<f64>::zeroed(1000)?;"
    "assert_eq!(world.ibcast(field, 0)?.wait()?.len(), 1000);"
)]
pub trait Buffer<T: Element>: DerefMut<Target = [T]> + Send + Sync + 'static + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

impl<T: Element> sealed::Sealed for Vec<T> {}
impl<T: Element> Buffer<T> for Vec<T> {}
impl<T: Element> sealed::Sealed for Memory<T> {}
impl<T: Element> Buffer<T> for Memory<T> {}

macro_rules! elements {
    ($($number:ty)+) => {$(
        // SAFETY: every bit pattern is a number.
        unsafe impl Element for $number {}
    )+};
}
elements!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);

// SAFETY: an array adds no padding to its elements.
unsafe impl<T: Element, const N: usize> Element for [T; N] {}

/// The size of an element, which is never 0.
#[inline(always)]
pub(crate) const fn size<T: Element>() -> usize {
    const { assert!(size_of::<T>() > 0, "an element must take at least one byte") };
    size_of::<T>()
}

/// A slice that is read.
#[inline(always)]
pub(crate) fn input<T: Element>(data: &[T]) -> core::Buffer<'static> {
    core::Buffer { base: data.as_ptr().cast(), count: data.len() * size::<T>(), layout: core::byte_layout() }
}

/// A slice that is written.
#[inline(always)]
pub(crate) fn output<T: Element>(data: &mut [T]) -> core::Buffer<'static> {
    core::Buffer { count: data.len() * size::<T>(), base: data.as_mut_ptr().cast(), layout: core::byte_layout() }
}
