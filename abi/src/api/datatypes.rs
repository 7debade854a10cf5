//! Datatypes' life and measurements, addresses, and packing.

use std::cell::Cell;
use std::ffi::c_int;
use std::slice;

use rankwise::raw::Buffer;

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::{Comm, Datatype};
use crate::pointer::{Address, unsigned};

pub fn type_commit<A: Abi>(datatype: &Cell<Handle<A, Datatype>>) -> Result {
    datatype.get().get().map(Datatype::commit)
}

/// Operations in progress and types built from this one share its layout, and keep that alive.
pub fn type_free<A: Abi>(datatype: &Cell<Handle<A, Datatype>>) -> Result {
    // SAFETY: this call holds no reference to it.
    unsafe { Handle::take(datatype) }.map(drop)
}

pub fn type_size<A: Abi>(datatype: Handle<A, Datatype>, size: &Cell<c_int>) -> Result {
    size.set(datatype.get()?.layout.size().try_into().unwrap_or(A::UNDEFINED));
    Ok(())
}

pub fn type_get_extent<A: Abi>(datatype: Handle<A, Datatype>, lower: &Cell<isize>, extent: &Cell<isize>) -> Result {
    let layout = &datatype.get()?.layout;
    lower.set(layout.lower_bound());
    extent.set(layout.extent());
    Ok(())
}

pub fn type_get_true_extent<A: Abi>(
    datatype: Handle<A, Datatype>,
    lower: &Cell<isize>,
    extent: &Cell<isize>,
) -> Result {
    let layout = &datatype.get()?.layout;
    lower.set(layout.true_lower_bound());
    extent.set(layout.true_extent());
    Ok(())
}

pub fn get_address<A: Abi>(location: Address, address: &Cell<isize>) -> Result {
    address.set(location.pointer.expose_provenance().cast_signed());
    Ok(())
}

pub fn aint_add(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

pub fn aint_diff(left: isize, right: isize) -> isize {
    left.wrapping_sub(right)
}

pub fn pack<A: Abi>(
    inbuf: Address,
    count: c_int,
    datatype: Handle<A, Datatype>,
    outbuf: Address,
    size: c_int,
    position: &Cell<c_int>,
    comm: Handle<A, Comm>,
) -> Result {
    comm.get()?;
    let data = inbuf.buffer(count, datatype)?;
    let bytes = data.bytes()?;
    if let Some(packed) = advance(outbuf, size, position, bytes)? {
        // SAFETY: the program vouches for both buffers, and `advance` checked the room.
        unsafe { data.layout.pack(data.base, 0, slice::from_raw_parts_mut(packed, bytes)) };
    }
    Ok(())
}

pub fn unpack<A: Abi>(
    inbuf: Address,
    size: c_int,
    position: &Cell<c_int>,
    outbuf: Address,
    count: c_int,
    datatype: Handle<A, Datatype>,
    comm: Handle<A, Comm>,
) -> Result {
    comm.get()?;
    let data = outbuf.buffer(count, datatype)?;
    let bytes = data.bytes()?;
    if let Some(packed) = advance(inbuf, size, position, bytes)? {
        // SAFETY: the program vouches for both buffers, and `advance` checked the room.
        unsafe { data.layout.unpack(outbuf.pointer, 0, slice::from_raw_parts(packed, bytes)) };
    }
    Ok(())
}

/// Moves `position` past `bytes` bytes of a packed buffer, and returns their address if there are any.
fn advance(buffer: Address, size: c_int, position: &Cell<c_int>, bytes: usize) -> Result<Option<*mut u8>> {
    let size = unsigned(size, "the packed buffer's size", Class::Arg)?;
    let (start, name) = (unsigned(position.get(), "position", Class::Arg)?, buffer.name);
    if bytes == 0 {
        return Ok(None);
    }
    ensure!(!buffer.pointer.is_null(), Buffer, "{name} is a null pointer");
    ensure!(
        start + bytes <= size,
        Truncate,
        "{bytes} bytes at position {start} do not fit in {name}, which has {size}"
    );
    position.set((start + bytes) as c_int);
    Ok(Some(buffer.pointer.wrapping_add(start)))
}

pub fn pack_size<A: Abi>(
    count: c_int,
    datatype: Handle<A, Datatype>,
    comm: Handle<A, Comm>,
    size: &Cell<c_int>,
) -> Result {
    comm.get()?;
    let (count, layout) = (unsigned(count, "incount", Class::Count)?, &datatype.get()?.layout);
    let bytes = Buffer { base: std::ptr::null(), count, layout }.bytes()?;
    size.set(
        bytes.try_into().map_err(|_| error!(ValueTooLarge, "{bytes} bytes do not fit an int; pack less at once"))?,
    );
    Ok(())
}
