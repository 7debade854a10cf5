//! Packed host copies of the buffers that the device cannot use: those on a GPU, and a reduction's if they have gaps.

use std::{alloc, mem, slice};

use rankwise_device::{Reducer, Region};

use crate::gpu::{self, Pinned};
use crate::{Buffer, Op, op};
use crate::{Class, Error, Result};

/// `len` zero bytes, unless memory has run out.
pub(crate) fn try_zeroed(len: usize) -> Option<Vec<u8>> {
    if len == 0 {
        return Some(Vec::new());
    }
    // SAFETY: the size is not zero.
    let start = unsafe { alloc::alloc_zeroed(alloc::Layout::array::<u8>(len).ok()?) };
    // SAFETY: the global allocator has given `len` initialized bytes, with the layout that a vector of as many has.
    (!start.is_null()).then(|| unsafe { Vec::from_raw_parts(start, len, len) })
}

/// Room for a packed copy of `len` bytes.
pub(crate) fn room_for_copy(len: usize) -> Result<Vec<u8>> {
    try_zeroed(len).ok_or_else(|| {
        let remedy = "use shorter vectors or give the job more memory";
        Error::new(Class::NoMem, format_args!("cannot allocate {len} bytes for a packed copy of a buffer; {remedy}"))
    })
}

enum Room {
    Heap { _memory: Vec<u8> },
    Pinned(Pinned),
}

/// A caller's buffer, and the copy that stands in for it.
pub(crate) struct Mirror {
    original: Region,
    copy: Region,
    room: Room,
}

impl Mirror {
    /// Points `buffer` at a copy if it is on a GPU, or has gaps and must be `packed`. The copy is `filled`, or is not.
    ///
    /// # Safety
    /// The mirror is kept for as long as `buffer` is used.
    pub(crate) unsafe fn substitute(buffer: &mut Region, packed: bool, filled: bool) -> Result<Option<Self>> {
        let (start, room) = match Pinned::room_for(buffer)? {
            Some(pinned) => (pinned.start(), Room::Pinned(pinned)),
            None if packed && !buffer.is_contiguous() => {
                let mut memory = room_for_copy(buffer.len())?;
                (memory.as_mut_ptr(), Room::Heap { _memory: memory })
            }
            None => return Ok(None),
        };
        // SAFETY: the room is that long, and the caller keeps it.
        let copy = unsafe { Region::bytes(start, buffer.len()) };
        match &room {
            _ if !filled => {}
            Room::Heap { .. } => copy.copy_from(buffer),
            // SAFETY: the room was made for this buffer, and is not yet in use.
            Room::Pinned(pinned) => unsafe { pinned.download(buffer) }?,
        }
        Ok(Some(Self { original: mem::replace(buffer, copy.clone()), copy, room }))
    }

    /// Stores the first `len` bytes of the copy, or all, in the caller's buffer. That must be an output.
    fn write_back(&self, len: Option<usize>) -> Result<()> {
        let len = len.unwrap_or(self.copy.len());
        match &self.room {
            Room::Heap { .. } => self.original.copy_from(&self.copy),
            // SAFETY: the room was made for this buffer, and the operation on it has ended.
            Room::Pinned(pinned) => unsafe { pinned.upload(&self.original, len) }?,
        }
        Ok(())
    }
}

/// What must outlive an operation, and what is left to do when it has ended.
#[derive(Default)]
pub(crate) struct Epilogue {
    /// The copy to write back.
    output: Option<Mirror>,
    /// Those that are only read.
    _inputs: [Option<Mirror>; 2],
    /// Dropping a user's function runs the user's code, so the last reference must not go under the device's lock.
    _reducer: Option<Reducer>,
    /// Whether it belongs to a send or a receive, and not to a collective.
    pub(crate) of_message: bool,
    /// Why the operation never started.
    failure: Option<Error>,
}

impl Epilogue {
    pub(crate) fn of_collective(
        output: Option<Mirror>,
        inputs: [Option<Mirror>; 2],
        reducer: Option<Reducer>,
    ) -> Box<Self> {
        Box::new(Self { output, _inputs: inputs, _reducer: reducer, ..Self::default() })
    }

    /// One that only reports `error`.
    pub(crate) fn failed(error: Error) -> Box<Self> {
        Box::new(Self { failure: Some(error), ..Self::default() })
    }

    /// Points the `buffer` of a send or a receive at a host copy, if it is on a GPU.
    ///
    /// # Safety
    /// The epilogue is kept for as long as `buffer` is used.
    pub(crate) unsafe fn of_message(buffer: &mut Region, receives: bool) -> Result<Option<Box<Self>>> {
        // SAFETY: the caller's promise.
        let Some(mirror) = unsafe { Mirror::substitute(buffer, false, !receives) }? else { return Ok(None) };
        let (output, input) = if receives { (Some(mirror), None) } else { (None, Some(mirror)) };
        Ok(Some(Box::new(Self { output, _inputs: [input, None], of_message: true, ..Self::default() })))
    }

    /// Writes back what a receive has taken, even if that was truncated, or all of a collective's output if it succeeded.
    pub(crate) fn run(&self, received: usize, failed: bool) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let output = self.output.as_ref().filter(|_| if self.of_message { received > 0 } else { !failed });
        output.map_or(Ok(()), |output| output.write_back(self.of_message.then_some(received)))
    }
}

/// Fills `to` with `from`, which is as long. Either may be on a GPU.
fn transfer(mut to: Region, mut from: Region) -> Result<()> {
    // SAFETY: both mirrors outlast the copy.
    let (output, _input) =
        unsafe { (Mirror::substitute(&mut to, false, false)?, Mirror::substitute(&mut from, false, true)?) };
    to.copy_from(&from);
    output.map_or(Ok(()), |output| output.write_back(None))
}

impl Buffer<'_> {
    /// Stores its packed bytes at `into`. Either may be on a GPU.
    ///
    /// # Safety
    /// The buffer contract, and `into` has room for [`bytes`](Self::bytes) apart from the buffer.
    pub unsafe fn pack(&self, into: *mut u8) -> Result<()> {
        let bytes = self.bytes()?;
        // SAFETY: the caller's promise.
        let (to, from) = unsafe { (Region::bytes(into, bytes), self.region_of(bytes)) };
        if gpu::holds(&[&to, &from]) {
            transfer(to, from)?;
        } else if bytes > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.layout.pack(self.base, 0, slice::from_raw_parts_mut(into, bytes)) };
        }
        Ok(())
    }

    /// Sets its first `bytes` packed bytes to those at `from`. Either may be on a GPU.
    ///
    /// # Safety
    /// The buffer contract for an output of that many bytes, and `from` has as many apart from the buffer.
    pub unsafe fn unpack(&self, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let (to, packed) = unsafe { (self.region_of(bytes), Region::bytes(from, bytes)) };
        if gpu::holds(&[&to, &packed]) {
            transfer(to, packed)?;
        } else if bytes > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.layout.unpack(self.base.cast_mut(), 0, slice::from_raw_parts(from, bytes)) };
        }
        Ok(())
    }
}

/// Sets `inout` to `input op inout`, where `inout` is laid out as `input` is. Either may be on a GPU.
///
/// # Safety
/// The buffer contract, with `inout` as the output. The two do not overlap.
pub unsafe fn reduce_local(input: Buffer, inout: *mut u8, op: &Op) -> Result<()> {
    // SAFETY: the caller's promise, and the mirrors outlast the use of the packed operands.
    unsafe {
        let (mut left, mut right) = (input.region()?, Buffer { base: inout, ..input }.region()?);
        if !gpu::holds(&[&left, &right]) {
            return op::reduce_local(input, inout, op);
        }
        let ((reducer, _), bytes) = (op.bind(input.layout)?, left.len());
        let (_input, output) =
            (Mirror::substitute(&mut left, true, true)?, Mirror::substitute(&mut right, true, true)?);
        for ((left, _), (right, _)) in left.runs(bytes).zip(right.runs(bytes)) {
            op::apply(&reducer, right, left, bytes)?;
        }
        output.map_or(Ok(()), |output| output.write_back(None))
    }
}
