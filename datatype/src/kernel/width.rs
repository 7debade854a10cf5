//! The loop over elements, compiled once for each instruction set.

use super::scalar::Combine;
use super::{Function, Op, select};
use crate::Primitive;

/// The loop as one instruction set runs it.
pub(super) trait Width {
    /// See [`Kernel::apply`](super::Kernel::apply). The processor must have the instruction set.
    unsafe extern "C" fn apply<C: Combine<T>, T>(dst: *mut u8, left: *const u8, right: *const u8, bytes: usize);
}

/// An instruction set, and the kernels that use it.
pub(super) struct InstructionSet {
    pub(super) name: &'static str,
    pub(super) select: fn(Op, Primitive) -> Option<Function>,
}

macro_rules! width {
    ($width:ident $(, $features:literal)?) => {
        enum $width {}

        impl Width for $width {
            $(#[target_feature(enable = $features)])?
            unsafe extern "C" fn apply<C: Combine<T>, T>(
                dst: *mut u8,
                left: *const u8,
                right: *const u8,
                bytes: usize,
            ) {
                // SAFETY: each pointer is valid for `bytes` bytes, and so for this many `T`s, at any alignment.
                unsafe { apply::<C, T>(dst.cast(), left.cast(), right.cast(), bytes / size_of::<T>()) }
            }
        }
    };
}

width!(Baseline);
#[cfg(target_arch = "x86_64")]
width!(Avx2, "avx2");
#[cfg(target_arch = "x86_64")]
width!(Avx512, "avx512f,avx512bw,avx512dq,avx512vl");

/// The instruction sets that this processor has, best first.
pub(super) fn available() -> impl Iterator<Item = InstructionSet> {
    #[cfg(target_arch = "x86_64")]
    let optional = {
        use std::arch::is_x86_feature_detected as has;
        let has_avx512 = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        let avx512 = has_avx512.then_some(InstructionSet { name: "AVX-512", select: select::<Avx512> });
        let avx2 = has!("avx2").then_some(InstructionSet { name: "AVX2", select: select::<Avx2> });
        // On Skylake's Xeons, which lack VBMI2, wide arithmetic on floats slows all that the core does next.
        let throttles = has_avx512 && !has!("avx512vbmi2");
        [throttles.then_some(InstructionSet { name: "AVX2, and SSE2 for floats", select: cool }), avx512, avx2]
    };
    #[cfg(not(target_arch = "x86_64"))]
    let optional = [None];

    let name = if cfg!(target_arch = "aarch64") { "NEON" } else { "baseline" };
    optional.into_iter().flatten().chain([InstructionSet { name, select: select::<Baseline> }])
}

#[cfg(target_arch = "x86_64")]
fn cool(op: Op, primitive: Primitive) -> Option<Function> {
    match primitive.real().unwrap_or(primitive) {
        Primitive::F32 | Primitive::F64 => select::<Baseline>(op, primitive),
        _ => select::<Avx2>(op, primitive),
    }
}

#[inline(always)]
unsafe fn apply<C: Combine<T>, T>(dst: *mut T, left: *const T, right: *const T, count: usize) {
    // The compiler's overlap test sends equal pointers to a scalar loop, unless it can see that they are one.
    // SAFETY: all three pointers are valid for `count` elements, and an arm replaces one only by an equal one.
    unsafe {
        if count == 1 {
            each::<C, T>(dst, left, right, 1);
        } else if dst.cast_const() == left {
            each::<C, T>(dst, dst, right, count);
        } else if dst.cast_const() == right {
            each::<C, T>(dst, left, dst, count);
        } else {
            each::<C, T>(dst, left, right, count);
        }
    }
}

#[inline(always)]
unsafe fn each<C: Combine<T>, T>(dst: *mut T, left: *const T, right: *const T, count: usize) {
    for index in 0..count {
        // SAFETY: all three hold `count` elements, and both operands are read before the result is written.
        unsafe {
            let result = C::combine(left.add(index).read_unaligned(), right.add(index).read_unaligned());
            dst.add(index).write_unaligned(result);
        }
    }
}
