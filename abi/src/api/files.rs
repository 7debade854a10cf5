//! Opening and closing files, their views, their pointers and their other settings.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::{self as core, ErrhandlerSlot};
use rankwise_io::{self as io, Mode, View, Whence};

use super::errors::{get_handler, raise_for_program, set_handler};
use crate::error::{Error, Result, ensure, error};
use crate::handle::Handle;
use crate::integer::Width;
use crate::objects::{
    Comm, Datatype, Errhandler, ErrorTarget, File, Group, Info, Representation, UserRepresentation, ViewTypes,
    file_handle,
};
use crate::pointer::{Address, ArrayOut, Callback};
use crate::{Abi, lifecycle, lock, unchecked};

type Fh<A> = Handle<A, File>;

fn hints<'call, A: Abi>(info: Handle<A, Info>) -> Result<Option<&'call core::Info>> {
    if info.is_null() { Ok(None) } else { info.readable().map(Some) }
}

/// A mode that does not say exactly once how the file is accessed neither reads nor writes, which no file takes.
fn mode_of<A: Abi>(amode: c_int) -> Mode {
    let has = |flag| amode & flag != 0;
    let access = amode & (A::MODE_RDONLY | A::MODE_WRONLY | A::MODE_RDWR);
    Mode {
        read: access == A::MODE_RDONLY || access == A::MODE_RDWR,
        write: access == A::MODE_WRONLY || access == A::MODE_RDWR,
        create: has(A::MODE_CREATE),
        exclusive: has(A::MODE_EXCL),
        delete_on_close: has(A::MODE_DELETE_ON_CLOSE),
        sequential: has(A::MODE_SEQUENTIAL),
        append: has(A::MODE_APPEND),
    }
}

pub fn file_open<A: Abi>(
    comm: Handle<A, Comm>,
    name: &[u8],
    amode: c_int,
    info: Handle<A, Info>,
    out: &Cell<usize>,
) -> Result {
    out.set(A::FILE_NULL);
    unchecked::report();
    let (comm, reservation, byte) =
        (comm.get()?, Fh::<A>::reserve()?, Handle::<A, Datatype>::from_bits(A::BYTE).part()?);
    let file = File {
        split: None.into(),
        io: io::File::open(comm, name, mode_of::<A>(amode), hints(info)?)?,
        errhandler: ErrhandlerSlot::new(Some(File::default_handler().get())),
        amode,
        types: ViewTypes { etype: byte.clone(), filetype: byte, representation: Representation::Native }.into(),
    };
    out.set(reservation.fill(file).bits());
    Ok(())
}

/// The file goes even if the call fails, and its error then goes to the handler that it had.
pub fn file_close<A: Abi>(fh: &Cell<usize>) -> Result {
    let handle = Cell::new(file_handle::<A>(fh.get()));
    let (file, target) = (handle.get().get()?, ErrorTarget::of(handle.get()));
    unchecked::report();
    let unfinished = lock(&file.split).take().map_or(Ok(()), |(_, request)| request.wait().result().map(drop));
    let closed = file.io.close().and(unfinished);
    // SAFETY: `file` is not used again.
    drop(unsafe { Handle::take(&handle) }?);
    fh.set(A::FILE_NULL);
    closed.map_err(|error| Error::from(error).raised_on(target.map(ErrorTarget::closed::<A>)))?;
    Errhandler::destroy_unreferenced();
    Ok(())
}

pub fn file_delete<A: Abi>(name: &[u8], info: Handle<A, Info>) -> Result {
    lifecycle::require_open().and(hints(info))?;
    Ok(io::delete(name)?)
}

fn handler_slot<'call, A: Abi>(fh: Fh<A>) -> Result<&'call ErrhandlerSlot> {
    if fh.is_null() { lifecycle::require_open().map(|()| File::default_handler()) } else { Ok(&fh.get()?.errhandler) }
}

pub fn file_set_errhandler<A: Abi>(fh: Fh<A>, handler: Handle<A, Errhandler>) -> Result {
    set_handler(handler_slot(fh)?, handler)
}

pub fn file_get_errhandler<A: Abi>(fh: Fh<A>, handler: &Cell<Handle<A, Errhandler>>) -> Result {
    get_handler(handler_slot(fh)?, handler)
}

pub fn file_call_errhandler<A: Abi>(fh: Fh<A>, code: c_int) -> Result {
    handler_slot(fh).and_then(|_| raise_for_program::<A>(code))
}

pub fn file_get_amode<A: Abi>(fh: Fh<A>, amode: &Cell<c_int>) -> Result {
    fh.get().map(|file| amode.set(file.amode))
}

pub fn file_get_group<A: Abi>(fh: Fh<A>, group: &Cell<Handle<A, Group>>) -> Result {
    Group::handle(fh.get()?.io.group().clone()).map(|handle| group.set(handle))
}

pub fn file_get_info<A: Abi>(fh: Fh<A>, info: &Cell<Handle<A, Info>>) -> Result {
    super::info::publish(fh.get()?.io.info(), info)
}

pub fn file_set_info<A: Abi>(fh: Fh<A>, info: Handle<A, Info>) -> Result {
    Ok(fh.get()?.io.set_info(hints(info)?)?)
}

pub fn file_get_atomicity<A: Abi>(fh: Fh<A>, flag: &Cell<c_int>) -> Result {
    fh.get().map(|file| flag.set(file.io.is_atomic().into()))
}

pub fn file_set_atomicity<A: Abi>(fh: Fh<A>, flag: c_int) -> Result {
    Ok(fh.get()?.io.set_atomicity(flag != 0)?)
}

pub fn file_sync<A: Abi>(fh: Fh<A>) -> Result {
    Ok(fh.get()?.io.sync()?)
}

fn store(result: core::Result<i64>, out: &Cell<isize>) -> Result {
    Ok(result.map(|value| out.set(value as isize))?)
}

pub fn file_get_size<A: Abi>(fh: Fh<A>, size: &Cell<isize>) -> Result {
    store(fh.get()?.io.size().map(u64::cast_signed), size)
}

pub fn file_set_size<A: Abi>(fh: Fh<A>, size: isize) -> Result {
    Ok(fh.get()?.io.set_size(size as i64)?)
}

pub fn file_preallocate<A: Abi>(fh: Fh<A>, size: isize) -> Result {
    Ok(fh.get()?.io.preallocate(size as i64)?)
}

/// As in MPICH, the types need not be committed.
pub fn file_set_view<A: Abi>(
    fh: Fh<A>,
    displacement: isize,
    etype: Handle<A, Datatype>,
    filetype: Handle<A, Datatype>,
    name: &[u8],
    info: Handle<A, Info>,
) -> Result {
    let (file, info) = (fh.get()?, hints(info)?);
    let is_current = file.amode & A::MODE_SEQUENTIAL != 0 && displacement == A::DISPLACEMENT_CURRENT.cast_signed();
    let displacement = if is_current { file.io.current_displacement()? } else { displacement as i64 };
    let describe = || -> Result<_> {
        let types =
            ViewTypes { etype: etype.part()?, filetype: filetype.part()?, representation: Representation::find(name)? };
        let [etype, filetype] = [&types.etype, &types.filetype].map(|part| types.representation.layout_of::<A>(part));
        Ok((View::new(displacement, etype?.size(), filetype?)?, types))
    };
    match describe() {
        Ok((view, types)) => Ok(file.io.set_view(Ok(view), name, info).map(|()| *lock(&file.types) = types)?),
        Err(error) => {
            // The other ranks learn of it, and this one keeps its class.
            let _ = file.io.set_view(Err(core::Error::new(core::Class::Arg, &error.0.message)), name, info);
            Err(error)
        }
    }
}

pub fn file_get_view<A: Abi>(
    fh: Fh<A>,
    displacement: &Cell<isize>,
    etype: &Cell<Handle<A, Datatype>>,
    filetype: &Cell<Handle<A, Datatype>>,
    name: ArrayOut<u8>,
) -> Result {
    let file = fh.get()?;
    let types = lock(&file.types).clone();
    name.write_text(A::MAX_DATAREP_STRING, types.representation.name())?;
    displacement.set(file.io.view().displacement() as isize);
    etype.set(types.etype.handle()?);
    filetype.set(types.filetype.handle()?);
    Ok(())
}

pub fn file_get_type_extent<A: Abi>(fh: Fh<A>, datatype: Handle<A, Datatype>, extent: &Cell<isize>) -> Result {
    let representation = lock(&fh.get()?.types).representation.clone();
    representation.layout_of::<A>(&datatype.part()?).map(|layout| extent.set(layout.extent()))
}

pub fn file_get_byte_offset<A: Abi>(fh: Fh<A>, offset: isize, displacement: &Cell<isize>) -> Result {
    store(fh.get()?.io.byte_offset(offset as i64), displacement)
}

pub fn file_get_position<A: Abi>(fh: Fh<A>, offset: &Cell<isize>) -> Result {
    store(fh.get()?.io.position(), offset)
}

pub fn file_get_position_shared<A: Abi>(fh: Fh<A>, offset: &Cell<isize>) -> Result {
    store(fh.get()?.io.shared_position(), offset)
}

fn whence_of<A: Abi>(whence: c_int) -> Result<Whence> {
    let known = [(A::SEEK_SET, Whence::Start), (A::SEEK_CUR, Whence::Current), (A::SEEK_END, Whence::End)];
    let found = known.into_iter().find_map(|(number, it)| (number == whence).then_some(it));
    found.ok_or_else(|| error!(Arg, "whence is {whence}; use MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END"))
}

pub fn file_seek<A: Abi>(fh: Fh<A>, offset: isize, whence: c_int) -> Result {
    Ok(fh.get()?.io.seek(offset as i64, whence_of::<A>(whence)?)?)
}

pub fn file_seek_shared<A: Abi>(fh: Fh<A>, offset: isize, whence: c_int) -> Result {
    Ok(fh.get()?.io.seek_shared(offset as i64, whence_of::<A>(whence)?)?)
}

fn register<A: Abi>(name: &[u8], [read, write, extent]: [Callback; 3], state: Address, width: Width) -> Result {
    lifecycle::require_open()?;
    let (len, most) = (name.len(), A::MAX_DATAREP_STRING as usize - 1);
    ensure!((1..=most).contains(&len), Arg, "the name has {len} characters; it must have 1 to {most}");
    ensure!(extent.address != 0, Arg, "dtype_file_extent_fn is a null pointer");
    Representation::register(UserRepresentation {
        name: name.into(),
        read,
        write,
        extent,
        state: state.opaque(),
        width,
    })
}

pub fn register_datarep<A: Abi>(
    name: &[u8],
    read: Callback,
    write: Callback,
    extent: Callback,
    state: Address,
) -> Result {
    register::<A>(name, [read, write, extent], state, Width::Plain)
}

pub fn register_datarep_c<A: Abi>(
    name: &[u8],
    read: Callback,
    write: Callback,
    extent: Callback,
    state: Address,
) -> Result {
    register::<A>(name, [read, write, extent], state, Width::Large)
}
