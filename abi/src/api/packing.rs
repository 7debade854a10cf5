//! Packing, in this machine's representation and in `external32`.

use std::cell::Cell;

use rankwise_core::Buffer;

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::integer::Integer;
use crate::objects::{Comm, Datatype};
use crate::pointer::{Address, unsigned};

/// The address of the `bytes` bytes at `position` in a packed buffer, if there are any.
fn locate(buffer: Address, size: isize, position: isize, bytes: usize) -> Result<Option<*mut u8>> {
    let size = unsigned(size, "the packed buffer's size", Class::Arg)?;
    let (start, name) = (unsigned(position, "position", Class::Arg)?, buffer.name);
    if bytes == 0 {
        return Ok(None);
    }
    ensure!(!buffer.pointer.is_null(), Buffer, "{name} is a null pointer");
    ensure!(
        start + bytes <= size,
        Truncate,
        "{bytes} bytes at position {start} do not fit in {name}, which has {size}"
    );
    Ok(Some(buffer.pointer.wrapping_add(start)))
}

/// Moves `position` past bytes that [`locate`] has found, once they have been copied. A call that fails leaves it alone.
fn advance(position: Integer, bytes: usize) -> Result {
    position.set(position.get().cast_unsigned() + bytes)
}

/// How many of `wanted` bytes a packed buffer has from `position` on. Programs unpack with the count that they have room
/// for, as they receive, since MPICH then stops at the end of the data.
fn available(size: isize, position: isize, wanted: usize) -> usize {
    // A position outside the buffer is left for `locate` to report.
    if (0..=size).contains(&position) { wanted.min(size.abs_diff(position)) } else { wanted }
}

pub fn pack<A: Abi>(
    inbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    outbuf: Address,
    size: isize,
    position: Integer,
    comm: Handle<A, Comm>,
) -> Result {
    comm.get()?;
    let data = inbuf.buffer(count, datatype)?;
    let bytes = data.bytes()?;
    if let Some(packed) = locate(outbuf, size, position.get(), bytes)? {
        // SAFETY: MPI requires both buffers to be valid and apart during the call, and `locate` checked the room.
        unsafe { data.pack(packed) }?;
    }
    advance(position, bytes)
}

pub fn unpack<A: Abi>(
    inbuf: Address,
    size: isize,
    position: Integer,
    outbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    comm: Handle<A, Comm>,
) -> Result {
    comm.get()?;
    let data = outbuf.buffer(count, datatype)?;
    let bytes = available(size, position.get(), data.bytes()?);
    if let Some(packed) = locate(inbuf, size, position.get(), bytes)? {
        // SAFETY: MPI requires both buffers to be valid and apart during the call, and `locate` checked the room.
        unsafe { data.unpack(packed, bytes) }?;
    }
    advance(position, bytes)
}

pub fn pack_size<A: Abi>(count: isize, datatype: Handle<A, Datatype>, comm: Handle<A, Comm>, size: Integer) -> Result {
    comm.get()?;
    let (count, layout) = (unsigned(count, "incount", Class::Count)?, &datatype.get()?.layout);
    size.set_or_undefined::<A>(count.checked_mul(layout.size()));
    Ok(())
}

fn external_size<A: Abi>(representation: &[u8], count: isize, datatype: Handle<A, Datatype>) -> Result<usize> {
    ensure!(representation == b"external32", UnsupportedDatarep, "datarep must be \"external32\"");
    let bytes = unsigned(count, "count", Class::Count)?.checked_mul(datatype.get()?.definition.external32_size());
    let bytes = bytes.filter(|&bytes| isize::try_from(bytes).is_ok());
    bytes.ok_or_else(|| error!(Count, "{count} elements are more bytes than an address space holds"))
}

pub fn pack_external_size<A: Abi>(
    representation: &[u8],
    count: isize,
    datatype: Handle<A, Datatype>,
    size: &Cell<isize>,
) -> Result {
    size.set(external_size(representation, count, datatype)?.cast_signed());
    Ok(())
}

pub fn pack_external<A: Abi>(
    representation: &[u8],
    inbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    outbuf: Address,
    size: isize,
    position: &Cell<isize>,
) -> Result {
    let (data, bytes) = (inbuf.buffer(count, datatype)?, external_size(representation, count, datatype)?);
    let Some(out) = locate(outbuf, size, position.get(), bytes)? else { return Ok(()) };
    // SAFETY: MPI requires the input to be readable during the call.
    let external = datatype.get()?.definition.to_external32(data.count, &unsafe { data.packed_copy() }?)?;
    // SAFETY: MPI requires the output to have `size` writable bytes, and `locate` checked the room.
    unsafe { Buffer::of_bytes(&external).pack(out) }?;
    advance(Integer::Large(position), bytes)
}

pub fn unpack_external<A: Abi>(
    representation: &[u8],
    inbuf: Address,
    size: isize,
    position: &Cell<isize>,
    outbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
) -> Result {
    let (data, bytes) = (outbuf.buffer(count, datatype)?, external_size(representation, count, datatype)?);
    let bytes = available(size, position.get(), bytes);
    let Some(base) = locate(inbuf, size, position.get(), bytes)? else { return Ok(()) };
    // SAFETY: MPI requires the input to have `size` readable bytes, and `locate` checked that these are among them.
    let external = unsafe { Buffer { base, count: bytes, layout: Datatype::packed::<A>()? }.packed_copy() }?;
    let packed = datatype.get()?.definition.to_native(&external)?;
    // SAFETY: MPI requires the output to be writable, and these are its first packed bytes.
    unsafe { data.unpack(packed.as_ptr(), packed.len()) }?;
    advance(Integer::Large(position), bytes)
}
