//! Reduction operations.

mod operand;

use std::slice;
use std::sync::Arc;

use rankwise_datatype::{self as datatype, Kernel, Layout};
use rankwise_device::{self as device, Reducer, UserReduction};

use self::operand::Operand;
use crate::buffer::Buffer;
use crate::error::{Class, Error, Result};
use crate::memory::zeroed_copy_buffer;
use crate::memory_type;
use crate::staging::BounceBuffer;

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
    pub(crate) fn bind(&self, layout: &Arc<Layout>) -> Result<(Reducer, usize)> {
        match *self {
            Self::Builtin(op) => {
                match layout.uniform().and_then(|element| Some((element, Kernel::new(op, element)?))) {
                    Some((element, kernel)) => Ok((Reducer::Builtin { op, element, kernel }, element.size())),
                    None => Err(undefined(op, layout)),
                }
            }
            Self::Packed { ref reduction, .. } => Ok((Reducer::User(reduction.clone()), layout.size().max(1))),
            Self::User { ref function, .. } => Ok((
                Reducer::User(Arc::new(TypedFunction { function: function.clone(), layout: layout.clone() })),
                layout.size().max(1),
            )),
        }
    }
}

#[cold]
pub(crate) fn undefined(op: datatype::Op, layout: &Layout) -> Error {
    let kind = layout
        .uniform()
        .map_or("a datatype of mixed elements".to_owned(), |element| format!("elements of type {element:?}"));
    Error::new(
        Class::Op,
        format_args!("the operation {op:?} is not defined on {kind}; use another type, or an operation of your own"),
    )
}

/// The packed bytes of a type with gaps that are reduced in one piece, unless an element is larger.
const BATCH_BYTES: usize = 64 << 10;
/// The most elements that one call of a user's function can be told of.
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// Sets `inout` to `input op inout`, on `bytes` of packed elements.
///
/// # Safety
/// Both are valid for that many bytes, and do not overlap.
unsafe fn apply(reducer: &Reducer, inout: *mut u8, input: *const u8, bytes: usize) -> Result<()> {
    // SAFETY: the destination is exactly the right operand, and apart from the left one.
    unsafe {
        match reducer {
            Reducer::Builtin { kernel, .. } => kernel.apply(inout, input, inout, bytes),
            Reducer::User(user) => {
                user.apply(inout, input, inout, bytes).map_err(|error| Error::from_device(&error))?
            }
        }
    }
    Ok(())
}

/// Sets `inout` to `input op inout`, where `inout` is laid out as `input` is. Either may be on a GPU.
///
/// # Safety
/// The buffer contract, with `inout` as the output. The two do not overlap.
pub unsafe fn reduce_local(input: Buffer, inout: *mut u8, op: &Op) -> Result<()> {
    // SAFETY: the caller keeps both buffers valid and apart, and the bounce buffers outlast the packed operands.
    unsafe {
        let (mut left, mut right) = (input.region()?, Buffer { base: inout, ..input }.region()?);
        if !memory_type::needs_staging(&[&left, &right]) {
            return reduce_on_host(input, inout, op);
        }
        let ((reducer, _), bytes) = (op.bind(input.layout)?, left.len());
        let (_input, output) =
            (BounceBuffer::substitute(&mut left, true, true)?, BounceBuffer::substitute(&mut right, true, true)?);
        for ((left, _), (right, _)) in left.runs(bytes).zip(right.runs(bytes)) {
            apply(&reducer, right, left, bytes)?;
        }
        output.map_or(Ok(()), |output| output.write_back(None))
    }
}

/// [`reduce_local`] on host memory.
///
/// # Safety
/// The buffer contract, with `inout` as the output. The two do not overlap.
unsafe fn reduce_on_host(input: Buffer, inout: *mut u8, op: &Op) -> Result<()> {
    let (Buffer { base, count, layout }, bytes) = (input, input.bytes()?);
    if let Op::User { function, .. } = op {
        // The caller's own buffers are laid out as the function expects, so nothing is copied.
        for first in (0..if bytes == 0 { 0 } else { count }).step_by(MAX_ELEMENTS) {
            let offset = layout.extent().wrapping_mul(first.cast_signed());
            function(base.wrapping_offset(offset), inout.wrapping_offset(offset), MAX_ELEMENTS.min(count - first));
        }
        return Ok(());
    }
    let (reducer, element_bytes) = op.bind(layout)?;
    if bytes == 0 {
        return Ok(());
    }
    if let Some(start) = layout.dense() {
        // SAFETY: each buffer is one run of `bytes` bytes from `start` on.
        return unsafe { apply(&reducer, inout.wrapping_offset(start), base.wrapping_offset(start), bytes) };
    }
    let batch = bytes.min(BATCH_BYTES.next_multiple_of(element_bytes));
    let (mut left, mut right) = (zeroed_copy_buffer(batch)?, zeroed_copy_buffer(batch)?);
    for offset in (0..bytes).step_by(batch) {
        let len = batch.min(bytes - offset);
        // SAFETY: the packed range lies within both of the caller's buffers, and each copy has room for it.
        unsafe {
            layout.pack(base, offset, &mut left[..len]);
            layout.pack(inout, offset, &mut right[..len]);
            apply(&reducer, right.as_mut_ptr(), left.as_ptr(), len)?;
            layout.unpack(inout, offset, &right[..len]);
        }
    }
    Ok(())
}

/// A user's function with the layout in which it expects its operands.
struct TypedFunction {
    function: UserFunction,
    layout: Arc<Layout>,
}

impl TypedFunction {
    /// The displacement of the first byte, if the packed elements at `operands` can be given to the function as they are.
    /// They must fill their bounds, all of which the function may touch, and have the alignment that it may count on.
    fn in_place(&self, operands: [*const u8; 2]) -> Option<isize> {
        let start = self.layout.dense().filter(|&start| start == self.layout.lower_bound())?;
        // No element needs an alignment that does not divide its size.
        let alignment = self.layout.size().trailing_zeros().min(4);
        let is_aligned =
            |operand: &*const u8| operand.addr().wrapping_sub(start.cast_unsigned()).trailing_zeros() >= alignment;
        operands.iter().all(is_aligned).then_some(start)
    }
}

impl UserReduction for TypedFunction {
    unsafe fn apply(&self, dst: *mut u8, left: *const u8, right: *const u8, bytes: usize) -> Result<(), device::Error> {
        let (layout, size) = (&self.layout, self.layout.size());
        if dst.cast_const() != left
            && bytes / size <= MAX_ELEMENTS
            && let Some(start) = self.in_place([left, dst])
        {
            if dst.cast_const() != right {
                // SAFETY: `dst` is then apart from both operands.
                unsafe { dst.copy_from_nonoverlapping(right, bytes) };
            }
            (self.function)(left.wrapping_offset(-start), dst.wrapping_offset(-start), bytes / size);
            return Ok(());
        }
        let batch = (BATCH_BYTES / size.max(layout.extent().unsigned_abs())).clamp(1, bytes / size);
        let (input, inout) = (Operand::new(layout, batch)?, Operand::new(layout, batch)?);
        for offset in (0..bytes).step_by(batch * size) {
            let len = (batch * size).min(bytes - offset);
            // SAFETY: the packed operands have `len` bytes at `offset`, and `input` and `inout` hold `batch` elements.
            // Nothing else uses any of them while a slice of one lives.
            unsafe {
                layout.unpack(input.base, 0, slice::from_raw_parts(left.add(offset), len));
                layout.unpack(inout.base, 0, slice::from_raw_parts(right.add(offset), len));
                (self.function)(input.base, inout.base, len / size);
                layout.pack(inout.base, 0, slice::from_raw_parts_mut(dst.add(offset), len));
            }
        }
        Ok(())
    }
}
