//! Reading and writing files, in all forms.

use std::cell::Cell;

use rankwise_core::{self as core, Buffer, Status, byte_layout, zeroed_copy_buffer};
use rankwise_io::Direction::{self, Read, Write};
use rankwise_io::{Access, Position};

use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::{Datatype, ErrorTarget, File, NewRequest, Request};
use crate::pointer::{Address, StatusOut};
use crate::{Abi, lock, unchecked};

/// An address, a count and a datatype.
type Data<A> = (Address, isize, Handle<A, Datatype>);
/// The last step of an access, which is told the bytes that were moved in the file, and gives those in memory.
type Finish = Box<dyn FnOnce(usize) -> core::Result<usize> + Send>;

/// The buffer that the file's data is in. If the representation converts, that is a copy, which the last step owns.
fn prepare<'call, A: Abi>(
    file: &File,
    direction: Direction,
    (address, count, datatype): Data<A>,
) -> Result<(Buffer<'call>, Finish)> {
    unchecked::report();
    let (data, representation) = (address.buffer(count, datatype)?, lock(&file.types).representation.clone());
    let bytes = data.bytes()?;
    if !representation.converts(direction) || bytes == 0 {
        return Ok((data, Box::new(Ok)));
    }
    let (part, guard, section) = (datatype.part()?, datatype.get()?.guard(), data.hold_section());
    let len = representation.layout_of::<A>(&part)?.size().checked_mul(data.count);
    let len = len.ok_or_else(|| error!(Count, "{count} elements are more bytes than an address space holds"))?;
    let mut copy = if direction == Write {
        // SAFETY: MPI requires the buffer to be valid until the access has completed.
        unsafe { representation.to_file(data, datatype, len) }?
    } else {
        zeroed_copy_buffer(len)?
    };
    let (converted, base, count) =
        (Buffer { base: copy.as_mut_ptr(), count: len, layout: byte_layout() }, address.opaque(), data.count);
    let finish = move |moved: usize| {
        let (_kept, definition) = ((guard, section), &part.definition);
        if direction == Write {
            return Ok(if moved == copy.len() { bytes } else { 0 });
        }
        let data = Buffer { base: std::ptr::with_exposed_provenance(base), count, layout: &definition.layout };
        // SAFETY: MPI requires the buffer to be valid until the access has completed.
        Ok(unsafe { representation.to_memory(data, (datatype, definition), (&mut copy[..moved], len)) }?)
    };
    Ok((converted, Box::new(finish)))
}

/// A rank that could not prepare still takes part in a collective, with its error.
fn parts_of(prepared: Result<(Buffer, Finish)>) -> (core::Result<Buffer>, Finish) {
    match prepared {
        Ok((buffer, finish)) => (Ok(buffer), finish),
        Err(error) => (Err(error.into()), Box::new(Ok)),
    }
}

fn run<A: Abi>(fh: Handle<A, File>, access: Access, data: Data<A>, status: StatusOut<A>) -> Result {
    let file = fh.get()?;
    let (buffer, finish) = parts_of(prepare(file, access.direction, data));
    // SAFETY: MPI requires the program's buffer to be valid during the call, and `finish` keeps any copy.
    let outcome = unsafe { file.io.access(access, buffer) }.and_then(finish);
    status.report(Status { bytes: outcome.clone().unwrap_or(0), error: outcome.err(), ..Status::EMPTY })
}

fn start<A: Abi>(file: &File, access: Access, data: Data<A>) -> Result<core::Request> {
    let (buffer, finish) = parts_of(prepare(file, access.direction, data));
    // SAFETY: MPI requires the program's buffer to be valid until the access has completed, and `finish` keeps any copy.
    // Freeing such a request waits for it.
    Ok(unsafe { file.io.start(access, buffer, finish) }?)
}

fn start_with_request<A: Abi>(
    fh: Handle<A, File>,
    access: Access,
    data: Data<A>,
    out: &Cell<Handle<A, Request>>,
) -> Result {
    let (file, request) = (fh.get()?, NewRequest::reserve(out, ErrorTarget::of(fh))?);
    request.publish(start(file, access, data)?)
}

fn begin<A: Abi>(fh: Handle<A, File>, access: Access, data: Data<A>, end: &'static str) -> Result {
    let file = fh.get()?;
    let open = lock(&file.split).as_ref().map(|&(end, _)| end);
    ensure!(
        open.is_none(),
        Io,
        "the file has a split collective under way; call MPI_File{} first",
        &open.unwrap_or(end)[4..]
    );
    let request = start(file, access, data)?;
    *lock(&file.split) = Some((end, request));
    Ok(())
}

fn end<A: Abi>(fh: Handle<A, File>, name: &str, status: StatusOut<A>) -> Result {
    let begun = lock(&fh.get()?.split).take_if(|(end, _)| *end == name);
    let (_, request) = begun.ok_or_else(|| error!(Io, "the matching split collective has not begun on the file"))?;
    status.report(request.wait())
}

/// Defines the forms of an access: blocking, then nonblocking, then the two halves of a split one.
macro_rules! accesses {
    ($($parameters:tt $access:expr => $blocking:ident, $nonblocking:tt, $split:tt;)+) => {$(
        accesses!(@blocking $parameters $access => $blocking);
        accesses!(@nonblocking $parameters $access => $nonblocking);
        accesses!(@split $parameters $access => $split);
    )+};
    (@blocking ($($offset:ident)?) $access:expr => $name:ident) => {
        pub fn $name<A: Abi>(
            fh: Handle<A, File>, $($offset: isize,)? buf: Address, count: isize, datatype: Handle<A, Datatype>, status: StatusOut<A>,
        ) -> Result {
            run(fh, $access, (buf, count, datatype), status)
        }
    };
    (@$form:ident $parameters:tt $access:expr => _) => {};
    (@nonblocking ($($offset:ident)?) $access:expr => $name:ident) => {
        pub fn $name<A: Abi>(
            fh: Handle<A, File>, $($offset: isize,)? buf: Address, count: isize, datatype: Handle<A, Datatype>,
            request: &Cell<Handle<A, Request>>,
        ) -> Result {
            start_with_request(fh, $access, (buf, count, datatype), request)
        }
    };
    (@split ($($offset:ident)?) $access:expr => ($begin:ident, $end:ident)) => {
        pub fn $begin<A: Abi>(
            fh: Handle<A, File>, $($offset: isize,)? buf: Address, count: isize, datatype: Handle<A, Datatype>,
        ) -> Result {
            begin(fh, $access, (buf, count, datatype), stringify!($end))
        }

        pub fn $end<A: Abi>(fh: Handle<A, File>, status: StatusOut<A>) -> Result {
            end(fh, stringify!($end), status)
        }
    };
}

fn alone(direction: Direction, position: Position) -> Access {
    Access { direction, position, is_collective: false }
}

fn together(direction: Direction, position: Position) -> Access {
    Access { direction, position, is_collective: true }
}

accesses! {
    () alone(Read, Position::Individual) => file_read, file_iread, _;
    () alone(Write, Position::Individual) => file_write, file_iwrite, _;
    () alone(Read, Position::Shared) => file_read_shared, file_iread_shared, _;
    () alone(Write, Position::Shared) => file_write_shared, file_iwrite_shared, _;
    (offset) alone(Read, Position::At(offset as i64)) => file_read_at, file_iread_at, _;
    (offset) alone(Write, Position::At(offset as i64)) => file_write_at, file_iwrite_at, _;
    () together(Read, Position::Individual) => file_read_all, file_iread_all, (file_read_all_begin, file_read_all_end);
    () together(Write, Position::Individual) => file_write_all, file_iwrite_all, (file_write_all_begin, file_write_all_end);
    () together(Read, Position::Shared) => file_read_ordered, _, (file_read_ordered_begin, file_read_ordered_end);
    () together(Write, Position::Shared) => file_write_ordered, _, (file_write_ordered_begin, file_write_ordered_end);
    (offset) together(Read, Position::At(offset as i64))
        => file_read_at_all, file_iread_at_all, (file_read_at_all_begin, file_read_at_all_end);
    (offset) together(Write, Position::At(offset as i64))
        => file_write_at_all, file_iwrite_at_all, (file_write_at_all_begin, file_write_at_all_end);
}
