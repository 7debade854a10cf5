//! Reduction operations.

use std::sync::Arc;

use rankwise_datatype::{self as datatype, Kernel, Layout};
use rankwise_device::{Reducer, Region, UserReduction};

use super::Buffer;
use crate::{Class, Error, Result};

/// `function(input, inout, count)` sets each of `count` elements of `inout` to `input op inout`. Both are in the layout of
/// the call's datatype, and `count` fits a C `int`. It may run on any thread that makes progress, with no lock held.
pub type UserFunction = Arc<dyn Fn(*const u8, *mut u8, usize) + Send + Sync>;

/// How a reduction combines elements.
#[derive(Clone)]
pub enum Op {
    /// One of MPI's own, on a type that is made of one primitive.
    Builtin(datatype::Op),
    /// The user's.
    User {
        /// Its code.
        function: UserFunction,
        /// Whether operands may be taken out of rank order.
        commutative: bool,
    },
    /// The user's, on packed elements. Binding it allocates nothing.
    Packed {
        /// Its code.
        reduction: Arc<dyn UserReduction>,
        /// Whether operands may be taken out of rank order.
        commutative: bool,
    },
}

impl Op {
    /// The operation on packed elements of `layout`, and the size of the pieces that it cannot split.
    #[inline(always)]
    pub(super) fn bind(&self, layout: &Arc<Layout>) -> Result<(Reducer, usize)> {
        match *self {
            Self::Builtin(op) => {
                match layout.uniform().and_then(|element| Some((element, Kernel::new(op, element)?))) {
                    Some((element, kernel)) => Ok((Reducer::Builtin { op, element, kernel }, element.size())),
                    None => Err(undefined(op, layout)),
                }
            }
            Self::Packed { ref reduction, .. } => Ok((Reducer::User(reduction.clone()), layout.size().max(1))),
            Self::User { ref function, .. } => Ok((
                Reducer::User(Arc::new(Bound { function: function.clone(), layout: layout.clone() })),
                layout.size().max(1),
            )),
        }
    }
}

#[cold]
fn undefined(op: datatype::Op, layout: &Layout) -> Error {
    let kind = layout
        .uniform()
        .map_or("a datatype of mixed elements".to_owned(), |element| format!("elements of type {element:?}"));
    Error::new(
        Class::Op,
        format_args!("the operation {op:?} is not defined on {kind}; use another type, or an operation of your own"),
    )
}

/// Sets `inout` to `input op inout`, where `inout` is laid out as `input` is.
///
/// # Safety
/// The buffer contract, with `inout` as the output. The two do not overlap.
pub(super) unsafe fn reduce_local(input: Buffer, inout: *mut u8, op: &Op) -> Result<()> {
    let ((reducer, _), bytes) = (op.bind(input.layout)?, input.bytes()?);
    // SAFETY: the caller's promise. Packed copies are of `bytes` bytes, and outlive their regions.
    unsafe {
        let apply = |dst: *mut u8, left: *const u8| match &reducer {
            _ if bytes == 0 => {}
            Reducer::Builtin { kernel, .. } => kernel.apply(dst, left, dst, bytes),
            Reducer::User(user) => user.apply(dst, left, dst, bytes),
        };
        if let Some(start) = input.layout.dense() {
            apply(inout.wrapping_offset(start), input.base.wrapping_offset(start));
            return Ok(());
        }
        let [mut left, mut right] = [vec![0; bytes], vec![0; bytes]];
        input.layout.pack(input.base, 0, &mut left);
        input.layout.pack(inout, 0, &mut right);
        apply(right.as_mut_ptr(), left.as_ptr());
        input.layout.unpack(inout, 0, &right);
    }
    Ok(())
}

/// A user's function with the layout in which it expects its operands.
struct Bound {
    function: UserFunction,
    layout: Arc<Layout>,
}

/// The packed bytes that are unpacked for one call of a user's function, unless an element is larger.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is reached through pointers")] [u8; 64]);

impl Bound {
    /// Memory that spans the true bounds of `count` elements, and their base address, which may lie outside it.
    fn room_for(&self, count: usize) -> (Vec<Line>, *mut u8) {
        let (layout, line) = (&self.layout, size_of::<Line>() as isize);
        let reach = (count as isize - 1) * layout.extent();
        let low = (layout.true_lower_bound() + reach.min(0)).div_euclid(line) * line;
        let high = layout.true_lower_bound() + layout.true_extent() + reach.max(0);
        let mut memory = vec![Line([0; 64]); high.abs_diff(low).div_ceil(size_of::<Line>())];
        let base = memory.as_mut_ptr().cast::<u8>().wrapping_offset(-low);
        (memory, base)
    }
}

impl UserReduction for Bound {
    unsafe fn apply(&self, dst: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
        let size = self.layout.size();
        // No element needs an alignment that does not divide its size.
        let aligned = |address: *const u8| address.addr().trailing_zeros() >= size.trailing_zeros().min(4);
        let direct = self.layout.dense().filter(|_| dst.cast_const() != left && aligned(dst) && aligned(left));
        if let Some(start) = direct.filter(|_| bytes / size <= i32::MAX as usize) {
            if dst.cast_const() != right {
                // SAFETY: `dst` is then apart from both operands.
                unsafe { dst.copy_from_nonoverlapping(right, bytes) };
            }
            return (self.function)(left.wrapping_offset(-start), dst.wrapping_offset(-start), bytes / size);
        }
        let batch = (BATCH_BYTES / size.max(self.layout.extent().unsigned_abs())).clamp(1, bytes / size);
        let [(_input, input), (_inout, inout)] = [(); 2].map(|()| self.room_for(batch));
        for offset in (0..bytes).step_by(batch * size) {
            let len = (batch * size).min(bytes - offset);
            // SAFETY: the caller vouches for the packed operands, and each room holds `batch` elements.
            let [input_view, inout_view, left, right, dst] = unsafe {
                let (typed, packed) = (
                    |base| Region::typed(base, &self.layout, len),
                    |base: *const u8| Region::bytes(base.add(offset), len),
                );
                [typed(input), typed(inout), packed(left), packed(right), packed(dst)]
            };
            input_view.copy_from(&left);
            inout_view.copy_from(&right);
            (self.function)(input, inout, len / size);
            dst.copy_from(&inout_view);
        }
    }
}
