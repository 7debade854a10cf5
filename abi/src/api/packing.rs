//! Packing, in this machine's representation and in `external32`.

use std::cell::Cell;

use rankwise::raw::Buffer;

use crate::Abi;
use crate::buffered::{as_buffer, packed_copy, zeroed};
use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::integer::Integer;
use crate::objects::{Comm, Datatype};
use crate::pointer::{Address, unsigned};

/// Moves `position` past `bytes` bytes of a packed buffer, and returns their address if there are any.
fn advance(buffer: Address, size: isize, position: Integer, bytes: usize) -> Result<Option<*mut u8>> {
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
    position.set(start + bytes)?;
    Ok(Some(buffer.pointer.wrapping_add(start)))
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
    if let Some(packed) = advance(outbuf, size, position, bytes)? {
        // SAFETY: the program vouches for both buffers, and `advance` checked the room.
        unsafe { data.pack(packed) }?;
    }
    Ok(())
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
    let bytes = data.bytes()?;
    if let Some(packed) = advance(inbuf, size, position, bytes)? {
        // SAFETY: the program vouches for both buffers, and `advance` checked the room.
        unsafe { data.unpack(packed, bytes) }?;
    }
    Ok(())
}

pub fn pack_size<A: Abi>(count: isize, datatype: Handle<A, Datatype>, comm: Handle<A, Comm>, size: Integer) -> Result {
    comm.get()?;
    let (count, layout) = (unsigned(count, "incount", Class::Count)?, &datatype.get()?.layout);
    size.set_or_undefined::<A>(count.checked_mul(layout.size()));
    Ok(())
}

fn external_size<A: Abi>(representation: &[u8], count: isize, datatype: Handle<A, Datatype>) -> Result<usize> {
    ensure!(representation == b"external32", UnsupportedDatarep, "datarep must be \"external32\"");
    let bytes = unsigned(count, "count", Class::Count)?.checked_mul(datatype.get()?.definition.portable_size());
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
    let Some(out) = advance(outbuf, size, Integer::Large(position), bytes)? else { return Ok(()) };
    let (packed, mut external) = (packed_copy(data)?, zeroed(bytes)?);
    let (mut read, mut written) = (0, 0);
    datatype.get()?.definition.visit(data.count, &mut |primitive, size, count| {
        primitive.to_external32(size, &packed[read..], &mut external[written..][..count * size]);
        (read, written) = (read + count * primitive.size(), written + count * size);
    });
    // SAFETY: the program vouches for its buffer, and `advance` checked the room.
    Ok(unsafe { as_buffer::<A>(&external)?.pack(out) }?)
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
    let Some(base) = advance(inbuf, size, Integer::Large(position), bytes)? else { return Ok(()) };
    let external = packed_copy(Buffer { base, count: bytes, layout: Datatype::packed::<A>()? })?;
    let (mut packed, mut read, mut written) = (zeroed(data.bytes()?)?, 0, 0);
    datatype.get()?.definition.visit(data.count, &mut |primitive, size, count| {
        primitive.from_external32(size, &external[read..][..count * size], &mut packed[written..]);
        (read, written) = (read + count * size, written + count * primitive.size());
    });
    // SAFETY: the program vouches for its buffer.
    Ok(unsafe { data.unpack(packed.as_ptr(), packed.len()) }?)
}
