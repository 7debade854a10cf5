//! The types that can be sent.

use std::sync::{Arc, LazyLock};

use rankwise_datatype::{Layout, Primitive};

use crate::raw::Buffer;

/// A type that is sent as its bytes: an integer, a float, an array of elements, or a plain struct of your own.
///
/// `bool`, `char` and enums are not elements, since a peer could send bytes that are no value of theirs.
///
/// # Safety
/// The type has no padding, and any bytes at all are a valid value of it.
///
#[doc = example!(
    "#[derive(Clone, Copy)]"
    "#[repr(C)]"
    "struct Particle { position: [f64; 3], id: u64 }"
    ""
    "// SAFETY: the fields are elements, with no padding between or after them."
    "unsafe impl rankwise::Element for Particle {}"
    ""
    "world.bcast(&mut [Particle { position: [0.0; 3], id: 7 }], 0)?;"
)]
///
/// ```compile_fail,E0277
/// fn share(world: &mut rankwise::Communicator) -> rankwise::Result<()> {
///     world.bcast(&mut [true], 0)
/// }
/// ```
pub unsafe trait Element: Copy + Send + Sync + 'static {}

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

/// The layout of all data that is only moved.
#[inline(always)]
pub(crate) fn byte() -> &'static Arc<Layout> {
    static BYTE: LazyLock<Arc<Layout>> = LazyLock::new(|| Arc::new(Layout::primitive(Primitive::Byte)));
    &BYTE
}

/// A slice that is read.
#[inline(always)]
pub(crate) fn input<T: Element>(data: &[T]) -> Buffer<'static> {
    Buffer { base: data.as_ptr().cast(), count: data.len() * size::<T>(), layout: byte() }
}

/// A slice that is written.
#[inline(always)]
pub(crate) fn output<T: Element>(data: &mut [T]) -> Buffer<'static> {
    Buffer { count: data.len() * size::<T>(), base: data.as_mut_ptr().cast(), layout: byte() }
}
