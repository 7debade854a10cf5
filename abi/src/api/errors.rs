//! Error handlers, classes and strings.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::ErrhandlerSlot;

use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::{Comm, Errhandler, Win};
use crate::pointer::{ArrayOut, Callback};
use crate::{Abi, code, lifecycle, unchecked};

pub fn comm_create_errhandler<A: Abi>(function: Callback, handler: &Cell<Handle<A, Errhandler>>) -> Result {
    lifecycle::define_error_handlers::<A>();
    ensure!(function.address != 0, Arg, "the handler's function is a null pointer");
    handler.set(Errhandler::create(function, || None)?);
    Ok(())
}

pub(super) fn set_handler<A: Abi>(slot: &ErrhandlerSlot, handler: Handle<A, Errhandler>) -> Result {
    slot.set(Some(handler.handler()?));
    Errhandler::destroy_unreferenced();
    Ok(())
}

pub(super) fn get_handler<A: Abi>(slot: &ErrhandlerSlot, handler: &Cell<Handle<A, Errhandler>>) -> Result {
    let current = slot.get();
    current.add_handle();
    handler.set(Errhandler::handle_of(current).expect("a handler keeps its handle"));
    Ok(())
}

pub fn comm_set_errhandler<A: Abi>(comm: Handle<A, Comm>, handler: Handle<A, Errhandler>) -> Result {
    set_handler(&comm.get()?.errhandler, handler)
}

pub fn comm_get_errhandler<A: Abi>(comm: Handle<A, Comm>, handler: &Cell<Handle<A, Errhandler>>) -> Result {
    get_handler(&comm.get()?.errhandler, handler)
}

pub fn win_set_errhandler<A: Abi>(win: Handle<A, Win>, handler: Handle<A, Errhandler>) -> Result {
    set_handler(&win.get()?.errhandler, handler)
}

pub fn win_get_errhandler<A: Abi>(win: Handle<A, Win>, handler: &Cell<Handle<A, Errhandler>>) -> Result {
    get_handler(&win.get()?.errhandler, handler)
}

/// A program frees what `MPI_Comm_get_errhandler` gives it, though the predefined handlers themselves stay.
pub fn errhandler_free<A: Abi>(handler: &Cell<Handle<A, Errhandler>>) -> Result {
    lifecycle::define_error_handlers::<A>();
    handler.get().handler()?.free_handle();
    handler.set(Handle::null());
    Errhandler::destroy_unreferenced();
    Ok(())
}

pub fn comm_call_errhandler<A: Abi>(comm: Handle<A, Comm>, code: c_int) -> Result {
    comm.get().and_then(|_| raise_for_program::<A>(code))
}

pub fn win_call_errhandler<A: Abi>(win: Handle<A, Win>, code: c_int) -> Result {
    win.get().and_then(|_| raise_for_program::<A>(code))
}

/// The handler gets `code`, and the call returns success.
pub(super) fn raise_for_program<A: Abi>(code: c_int) -> Result {
    let text = code::text::<A>(code).unwrap_or_default();
    let mut error = error!(Other, "the program raised error code {code}: {}", String::from_utf8_lossy(&text));
    (error.0.handler_code, error.0.code) = (Some(code), Some(A::SUCCESS));
    Err(error)
}

pub fn error_class<A: Abi>(code: c_int, class: &Cell<c_int>) -> Result {
    unchecked::forget();
    class.set(code::class::<A>(code)?);
    Ok(())
}

pub fn error_string<A: Abi>(code: c_int, text: ArrayOut<u8>, len: &Cell<c_int>) -> Result {
    unchecked::forget();
    len.set(text.write_text(A::MAX_ERROR_STRING, &code::text::<A>(code)?)?);
    Ok(())
}

pub fn add_error_class<A: Abi>(class: &Cell<c_int>) -> Result {
    class.set(code::user_errors::<A>().add(None));
    Ok(())
}

pub fn add_error_code<A: Abi>(class: c_int, code: &Cell<c_int>) -> Result {
    ensure!(code::class::<A>(class)? == class, Arg, "{class} is an error code, not a class");
    code.set(code::user_errors::<A>().add(Some(class)));
    Ok(())
}

pub fn add_error_string<A: Abi>(code: c_int, text: &[u8]) -> Result {
    ensure!(text.len() <= A::MAX_ERROR_STRING as usize, Arg, "the string is longer than MPI_MAX_ERROR_STRING");
    Ok(code::user_errors::<A>().set_text(code, text)?)
}

pub fn remove_error_class<A: Abi>(class: c_int) -> Result {
    Ok(code::user_errors::<A>().remove(class, true)?)
}

pub fn remove_error_code<A: Abi>(code: c_int) -> Result {
    Ok(code::user_errors::<A>().remove(code, false)?)
}

pub fn remove_error_string<A: Abi>(code: c_int) -> Result {
    Ok(code::user_errors::<A>().set_text(code, &[])?)
}
