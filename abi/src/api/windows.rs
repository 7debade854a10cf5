//! Making windows, asking about them, and freeing them.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::{self as core, Flavor, Placement, WindowHints};

use crate::class::Class;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::integer::Integer;
use crate::objects::{Comm, Errhandler, ErrorTarget, Group, Info, Win};
use crate::pointer::{Address, ArrayOut, unsigned};
use crate::{Abi, lock};

type New<'call, A> = &'call Cell<Handle<A, Win>>;

/// Hands the program the window that `make` makes. Returns the base of its own part.
fn publish<A: Abi>(
    info: Handle<A, Info>,
    comm: Handle<A, Comm>,
    win: New<A>,
    make: impl FnOnce(&core::Comm, WindowHints) -> core::Result<core::Window>,
) -> Result<*mut u8> {
    let hints = WindowHints::new(if info.is_null() { None } else { Some(info.readable()?) })?;
    let (comm, reservation) = (comm.get()?, Handle::reserve()?);
    let window = Win::new::<A>(make(comm, hints)?)?;
    let base = window.placement(Some(window.rank()))?.base;
    win.set(reservation.fill(window));
    Ok(base)
}

fn size_and_unit(size: isize, unit: isize) -> Result<(usize, usize)> {
    Ok((unsigned(size, "size", Class::Size)?, unsigned(unit, "disp_unit", Class::Disp)?))
}

pub fn win_create<A: Abi>(
    base: Address,
    size: isize,
    unit: isize,
    info: Handle<A, Info>,
    comm: Handle<A, Comm>,
    win: New<A>,
) -> Result {
    let (size, unit) = size_and_unit(size, unit)?;
    // SAFETY: MPI forbids the program to free the memory before the window.
    publish(info, comm, win, |comm, hints| unsafe {
        comm.create_window(Placement { base: base.pointer, size, unit }, hints)
    })
    .map(drop)
}

pub fn win_create_dynamic<A: Abi>(info: Handle<A, Info>, comm: Handle<A, Comm>, win: New<A>) -> Result {
    publish(info, comm, win, core::Comm::create_dynamic_window).map(drop)
}

fn allocate<A: Abi>(
    is_shared: bool,
    (size, unit): (usize, usize),
    info: Handle<A, Info>,
    comm: Handle<A, Comm>,
    base: Address,
    win: New<A>,
) -> Result {
    let base = base.pointer_cell()?;
    base.set(
        publish(info, comm, win, |comm, hints| comm.allocate_window(size, unit, is_shared, hints))?.expose_provenance(),
    );
    Ok(())
}

pub fn win_allocate<A: Abi>(
    size: isize,
    unit: isize,
    info: Handle<A, Info>,
    comm: Handle<A, Comm>,
    base: Address,
    win: New<A>,
) -> Result {
    allocate(false, size_and_unit(size, unit)?, info, comm, base, win)
}

pub fn win_allocate_shared<A: Abi>(
    size: isize,
    unit: isize,
    info: Handle<A, Info>,
    comm: Handle<A, Comm>,
    base: Address,
    win: New<A>,
) -> Result {
    allocate(true, size_and_unit(size, unit)?, info, comm, base, win)
}

pub fn win_shared_query<A: Abi>(
    win: Handle<A, Win>,
    rank: c_int,
    size: &Cell<isize>,
    unit: Integer,
    base: Address,
) -> Result {
    let (win, base) = (win.get()?, base.pointer_cell()?);
    ensure!(win.flavor() != Flavor::Dynamic, RmaFlavor, "a dynamic window has no parts to ask about");
    let part = win.placement((rank != A::PROC_NULL).then_some(rank.cast_unsigned()))?;
    unit.set(part.unit)?;
    size.set(part.size.cast_signed());
    base.set(part.base.expose_provenance());
    Ok(())
}

pub fn win_attach<A: Abi>(win: Handle<A, Win>, base: Address, size: isize) -> Result {
    // SAFETY: MPI forbids the program to free the memory while it is attached.
    Ok(unsafe { win.get()?.attach(base.pointer, unsigned(size, "size", Class::Size)?) }?)
}

pub fn win_detach<A: Abi>(win: Handle<A, Win>, base: Address) -> Result {
    Ok(win.get()?.detach(base.pointer)?)
}

/// A window that has an open epoch stays. One whose peers have failed goes, and the call reports that.
pub fn win_free<A: Abi>(win: New<A>) -> Result {
    let target = ErrorTarget::of(win.get());
    let free = || -> Result {
        let this = win.get().get()?;
        this.require_no_epoch()?;
        this.attributes.clear(win.get().bits())?;
        let outcome = this.complete_and_meet();
        // SAFETY: `this` is not used again.
        drop(unsafe { Handle::take(win) }?);
        outcome?;
        Errhandler::destroy_unreferenced();
        Ok(())
    };
    free().map_err(|error| error.raised_on(target))
}

pub fn win_get_group<A: Abi>(win: Handle<A, Win>, group: &Cell<Handle<A, Group>>) -> Result {
    group.set(Group::handle(win.get()?.group().clone())?);
    Ok(())
}

pub fn win_set_info<A: Abi>(win: Handle<A, Win>, info: Handle<A, Info>) -> Result {
    let hints = &win.get()?.hints;
    if !info.is_null() {
        hints.update(info.readable()?);
    }
    Ok(())
}

pub fn win_get_info<A: Abi>(win: Handle<A, Win>, info: &Cell<Handle<A, Info>>) -> Result {
    super::info::publish(win.get()?.hints.to_info(), info)
}

pub fn win_set_name<A: Abi>(win: Handle<A, Win>, name: &[u8]) -> Result {
    let (win, name) = (win.get()?, name.trim_ascii_end());
    win.set_name(name);
    *lock(&win.name) = name.into();
    Ok(())
}

pub fn win_get_name<A: Abi>(win: Handle<A, Win>, out: ArrayOut<u8>, len: &Cell<c_int>) -> Result {
    let name = if win.is_null() { "MPI_WIN_NULL".into() } else { lock(&win.get()?.name).clone() };
    len.set(out.write_text(A::MAX_OBJECT_NAME, &name)?);
    Ok(())
}
