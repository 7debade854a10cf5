//! Spawning, ports and published names. Most of their arguments mean something only at the root, and are read only there.

use std::cell::Cell;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;

use rankwise_core::{self as core, ProcessSets, Program};

use crate::class::Class;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::objects::{Comm, Info};
use crate::pointer::{Array, ArrayOut, text, unsigned};
use crate::{Abi, lifecycle};

type New<'call, A> = &'call Cell<Handle<A, Comm>>;
/// A string that may be null, or anything at all on a rank that is not the root.
type RootText = Array<u8>;

impl RootText {
    fn text<'call>(self) -> Result<&'call [u8]> {
        // SAFETY: MPI requires the root to pass a string.
        unsafe { text(self.pointer, self.name) }
    }
}

fn hints<'call, A: Abi>(info: Handle<A, Info>) -> Result<Option<&'call Info>> {
    (!info.is_null()).then(|| info.readable()).transpose()
}

fn root_of<A: Abi>(comm: Handle<A, Comm>, root: c_int) -> Result<u32> {
    let size = comm.get()?.size();
    ensure!((0..size.cast_signed()).contains(&root), Root, "root is {root}; use 0 to {}", size - 1);
    Ok(root.cast_unsigned())
}

/// `arguments` is null, or ends with a null pointer.
fn program<'call, A: Abi>(
    command: RootText,
    arguments: Array<*const u8>,
    ranks: c_int,
    info: Handle<A, Info>,
) -> Result<Program<'call>> {
    let pointers = (0..).map_while(|index| arguments.at(index).ok().filter(|pointer| !pointer.is_null()));
    Ok(Program {
        command: command.text()?,
        arguments: pointers.map(|pointer| RootText { pointer, name: "argv" }.text()).collect::<Result<_>>()?,
        ranks: unsigned(ranks, "maxprocs", Class::Arg)? as u32,
        hints: hints(info)?,
    })
}

/// Either all the processes start, or none. After a failure only the root knows how many `codes` there are.
fn spawn<'call, A: Abi>(
    (root, comm): (c_int, Handle<A, Comm>),
    programs: impl Fn() -> Result<Vec<Program<'call>>>,
    new: New<A>,
    codes: &ArrayOut<c_int>,
) -> Result {
    let root = root_of(comm, root)?;
    new.set(Handle::null());
    let spawned = comm.create_child(new, |comm| comm.spawn(root, || Ok(programs()?)));
    let (count, code) = match (&spawned, new.get().find().and_then(|children| children.remote_group())) {
        (Ok(()), Some(children)) => (children.size(), A::SUCCESS),
        _ if comm.get()?.rank() == root => {
            (programs().iter().flatten().map(|program| program.ranks).sum(), A::ERR_SPAWN)
        }
        _ => (0, A::ERR_SPAWN),
    };
    if codes.address() != A::ERRCODES_IGNORE {
        codes.first(count as usize)?.iter().for_each(|place| place.set(code));
    }
    spawned
}

pub fn comm_spawn<A: Abi>(
    command: RootText,
    arguments: ArrayOut<u8>,
    ranks: c_int,
    info: Handle<A, Info>,
    root: c_int,
    comm: Handle<A, Comm>,
    new: New<A>,
    codes: ArrayOut<c_int>,
) -> Result {
    spawn((root, comm), || Ok(vec![program(command, arguments.of_pointers(), ranks, info)?]), new, &codes)
}

pub fn comm_spawn_multiple<A: Abi>(
    count: c_int,
    commands: ArrayOut<u8>,
    arguments: ArrayOut<u8>,
    ranks: Array<c_int>,
    infos: Array<Handle<A, Info>>,
    root: c_int,
    comm: Handle<A, Comm>,
    new: New<A>,
    codes: ArrayOut<c_int>,
) -> Result {
    let (commands, lists) = (commands.of_pointers::<u8>(), arguments.of_pointers::<*const u8>());
    let nth = |index| {
        let command = RootText { pointer: commands.at(index)?, name: commands.name };
        let arguments = Array { pointer: lists.at(index).unwrap_or(std::ptr::null()), name: lists.name };
        program(command, arguments, ranks.at(index)?, infos.at(index)?)
    };
    spawn((root, comm), || (0..unsigned(count, "count", Class::Arg)?).map(nth).collect(), new, &codes)
}

pub fn comm_get_parent<A: Abi>(parent: New<A>) -> Result {
    lifecycle::require_open().map(|()| parent.set(Handle::parent()))
}

pub fn open_port<A: Abi>(name: ArrayOut<u8>) -> Result {
    lifecycle::require_open()?;
    name.first(1)?;
    name.write_text(A::MAX_PORT_NAME, core::open_port()?.as_bytes()).map(drop)
}

pub fn close_port<A: Abi>(name: &[u8]) -> Result {
    Ok(core::close_port(name)?)
}

pub fn comm_accept<A: Abi>(
    name: RootText,
    info: Handle<A, Info>,
    root: c_int,
    comm: Handle<A, Comm>,
    new: New<A>,
) -> Result {
    let root = root_of(comm, root)?;
    comm.create_child(new, |comm| comm.accept(root, || Ok(hints(info).and(name.text())?)))
}

pub fn comm_connect<A: Abi>(
    name: RootText,
    info: Handle<A, Info>,
    root: c_int,
    comm: Handle<A, Comm>,
    new: New<A>,
) -> Result {
    let root = root_of(comm, root)?;
    comm.create_child(new, |comm| comm.connect(root, || Ok((name.text()?, hints(info)?))))
}

pub fn comm_join<A: Abi>(fd: c_int, new: New<A>) -> Result {
    ensure!(fd >= 0, Arg, "fd is {fd}, which is no socket");
    let own = ProcessSets::of_job()?.group(ProcessSets::NAMES[1].as_bytes(), A::SESSION_NULL)?;
    let alone = core::Comm::from_group(lifecycle::instance()?, &own, b"")?.expect("the process is in its own group");
    // SAFETY: MPI requires the descriptor to stay open during the call. One that is not open only makes a system call fail.
    let joined = alone.join(unsafe { BorrowedFd::borrow_raw(fd) })?;
    let handler = Handle::<A, Comm>::from_bits(A::COMM_SELF).find().map(|comm| comm.errhandler.get());
    Handle::publish(Some(joined), handler.unwrap_or(core::Errhandler::FATAL), new)
}

pub fn publish_name<A: Abi>(service: &[u8], port: &[u8]) -> Result {
    Ok(core::publish_name(lifecycle::instance()?, service, port)?)
}

pub fn unpublish_name<A: Abi>(service: &[u8]) -> Result {
    Ok(core::unpublish_name(lifecycle::instance()?, service)?)
}

pub fn lookup_name<A: Abi>(service: &[u8], port: ArrayOut<u8>) -> Result {
    port.write_text(A::MAX_PORT_NAME, &core::lookup_name(lifecycle::instance()?, service)?).map(drop)
}
