//! Logical operations on Fortran's `LOGICAL`, for a compiler whose `.TRUE.` and `.FALSE.` are not 1 and 0.
//!
//! Intel's, for one, has -1 for `.TRUE.`. Every operand other than `.FALSE.` counts as true.

use std::sync::OnceLock;

use super::scalar::{self, Combine};
use super::{Function, Op};

/// The bytes of `.FALSE.` and `.TRUE.`.
type Values = [Box<[u8]>; 2];

/// For each size from 1 to 16 bytes. They are `None` if they are 0 and 1.
static VALUES: [OnceLock<Option<Values>>; 5] = [const { OnceLock::new() }; 5];

fn values(size: usize) -> Option<&'static Values> {
    VALUES[size.ilog2() as usize].get()?.as_ref()
}

pub(super) fn set(yes: &[u8], no: &[u8]) {
    let size = yes.len();
    assert!(no.len() == size && size.is_power_of_two(), "a LOGICAL has 1, 2, 4, 8 or 16 bytes");
    let mut one = vec![0; size];
    one[if cfg!(target_endian = "little") { 0 } else { size - 1 }] = 1;
    let is_standard = yes == one && no.iter().all(|&byte| byte == 0);
    VALUES[size.ilog2() as usize].get_or_init(|| (!is_standard).then(|| [no.into(), yes.into()]));
}

/// Whether the kernels of integers would give wrong results for the `LOGICAL` of `size` bytes.
pub(super) fn is_nonstandard(size: usize) -> bool {
    values(size).is_some()
}

/// The kernel for a size that [`is_nonstandard`], or `None` if the operation is not a logical one.
pub(super) fn select(op: Op, size: usize) -> Option<Function> {
    fn of_size<C: Combine<u8>>(size: usize) -> Function {
        [apply::<C, 1>, apply::<C, 2>, apply::<C, 4>, apply::<C, 8>, apply::<C, 16>][size.ilog2() as usize]
    }
    match op {
        Op::LogicalAnd => Some(of_size::<scalar::LogicalAnd>(size)),
        Op::LogicalOr => Some(of_size::<scalar::LogicalOr>(size)),
        Op::LogicalXor => Some(of_size::<scalar::LogicalXor>(size)),
        _ => None,
    }
}

/// See [`Kernel::apply`](super::Kernel::apply).
unsafe extern "C" fn apply<C: Combine<u8>, const SIZE: usize>(
    dst: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) {
    let values = values(SIZE).expect("the kernel is selected only once they are set");
    let values = values.each_ref().map(|value| <[u8; SIZE]>::try_from(&**value).expect("they are kept by size"));
    for offset in (0..bytes).step_by(SIZE) {
        // SAFETY: the operands are valid for `bytes` bytes, a multiple of `SIZE`, and an array of bytes needs no alignment.
        let operands = [left, right].map(|operand| unsafe { operand.add(offset).cast::<[u8; SIZE]>().read() });
        let [left, right] = operands.map(|operand| u8::from(operand != values[0]));
        // SAFETY: `dst` is as long. It may equal an operand, whose element has been read already.
        unsafe { dst.add(offset).cast::<[u8; SIZE]>().write(values[usize::from(C::combine(left, right))]) };
    }
}
