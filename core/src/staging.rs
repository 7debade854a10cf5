//! Staging: packed host copies of the buffers that the device cannot use: those on a GPU or in an array section, and a
//! reduction's if they have gaps.

use std::sync::Arc;
use std::{mem, slice};

use rankwise_device::{Reducer, Region};

use crate::error::Result;
use crate::gpu::Pinned;
use crate::memory::zeroed_copy_buffer;
use crate::memory_type::{self, Section};

enum Backing {
    Heap { memory: Vec<u8>, section: Option<Arc<Section>> },
    Pinned(Pinned),
}

/// A packed host copy that the device uses in place of a caller's buffer.
pub(crate) struct BounceBuffer {
    original: Region,
    copy: Region,
    backing: Backing,
}

impl BounceBuffer {
    /// Points `buffer` at a copy if it is on a GPU or in a section, or has gaps and must be `packed`. If `copy_in`, the
    /// copy starts with the buffer's data.
    ///
    /// # Safety
    /// The bounce buffer is kept for as long as `buffer` is used.
    pub(crate) unsafe fn substitute(buffer: &mut Region, packed: bool, copy_in: bool) -> Result<Option<Self>> {
        let section = if memory_type::may_need_staging() { Section::of(buffer)? } else { None };
        let (start, backing) = match if section.is_some() { None } else { Pinned::for_buffer(buffer)? } {
            Some(pinned) => (pinned.start(), Backing::Pinned(pinned)),
            None if section.is_some() || packed && !buffer.is_contiguous() => {
                let mut memory = zeroed_copy_buffer(buffer.len())?;
                (memory.as_mut_ptr(), Backing::Heap { memory, section })
            }
            None => return Ok(None),
        };
        // SAFETY: the backing memory is that long, and the caller keeps it.
        let copy = unsafe { Region::bytes(start, buffer.len()) };
        match &backing {
            _ if !copy_in => {}
            Backing::Heap { section: None, .. } => copy.copy_from(buffer),
            Backing::Heap { section: Some(section), .. } => {
                // SAFETY: the memory is that long, and is not yet in use.
                section.read(buffer, unsafe { slice::from_raw_parts_mut(start, copy.len()) })?;
            }
            // SAFETY: the pinned memory was made for this buffer, and is not yet in use.
            Backing::Pinned(pinned) => unsafe { pinned.download(buffer) }?,
        }
        Ok(Some(Self { original: mem::replace(buffer, copy.clone()), copy, backing }))
    }

    /// Stores the first `len` bytes of the copy, or all, in the caller's buffer. That must be an output.
    pub(crate) fn write_back(&self, len: Option<usize>) -> Result<()> {
        let len = len.unwrap_or(self.copy.len());
        match &self.backing {
            Backing::Heap { section: None, .. } => self.original.copy_from(&self.copy),
            Backing::Heap { section: Some(section), memory } => section.write(&self.original, &memory[..len])?,
            // SAFETY: the pinned memory was made for this buffer, and the operation on it has ended.
            Backing::Pinned(pinned) => unsafe { pinned.upload(&self.original, len) }?,
        }
        Ok(())
    }
}

/// An operation's bounce buffers and reduction function, which are kept until it has ended.
#[derive(Default)]
pub(crate) struct Staging {
    /// The copy to write back.
    output: Option<BounceBuffer>,
    /// Those that are only read.
    _inputs: [Option<BounceBuffer>; 2],
    /// Dropping a user's function runs the user's code, so the last reference must not go under the device's lock.
    _reducer: Option<Reducer>,
    /// Whether it belongs to a send or a receive, and not to a collective.
    pub(crate) is_message: bool,
}

impl Staging {
    pub(crate) fn writes_to_section(&self) -> bool {
        matches!(self.output, Some(BounceBuffer { backing: Backing::Heap { section: Some(_), .. }, .. }))
    }

    pub(crate) fn of_collective(
        output: Option<BounceBuffer>,
        inputs: [Option<BounceBuffer>; 2],
        reducer: Option<Reducer>,
    ) -> Box<Self> {
        Box::new(Self { output, _inputs: inputs, _reducer: reducer, ..Self::default() })
    }

    /// Points the `buffer` of a send or a receive at a host copy, if it needs one.
    ///
    /// # Safety
    /// The staging is kept for as long as `buffer` is used.
    pub(crate) unsafe fn of_message(buffer: &mut Region, receives: bool) -> Result<Option<Box<Self>>> {
        // SAFETY: the staging owns the bounce buffer, and the caller keeps it while `buffer` is used.
        let Some(bounce) = unsafe { BounceBuffer::substitute(buffer, false, !receives) }? else { return Ok(None) };
        let (output, input) = if receives { (Some(bounce), None) } else { (None, Some(bounce)) };
        Ok(Some(Box::new(Self { output, _inputs: [input, None], is_message: true, ..Self::default() })))
    }

    /// Writes back what a receive has taken, even if that was truncated, or all of a collective's output if it succeeded.
    pub(crate) fn write_back(&self, received: usize, failed: bool) -> Result<()> {
        let output = self.output.as_ref().filter(|_| if self.is_message { received > 0 } else { !failed });
        output.map_or(Ok(()), |output| output.write_back(self.is_message.then_some(received)))
    }
}

/// Fills `to` with `from`, which is as long. Either may be on a GPU.
pub(crate) fn copy_through_host(mut to: Region, mut from: Region) -> Result<()> {
    // SAFETY: both bounce buffers outlast the copy.
    let (output, _input) = unsafe {
        (BounceBuffer::substitute(&mut to, false, false)?, BounceBuffer::substitute(&mut from, false, true)?)
    };
    to.copy_from(&from);
    output.map_or(Ok(()), |output| output.write_back(None))
}
