//! Error handlers, classes and strings.

use std::cell::Cell;
use std::ffi::c_int;

use crate::class::Class;
use crate::error::{Result, error};
use crate::handle::Handle;
use crate::objects::{Comm, Errhandler};
use crate::pointer::ArrayOut;
use crate::{Abi, code};

pub fn comm_set_errhandler<A: Abi>(comm: Handle<A, Comm>, handler: Handle<A, Errhandler>) -> Result {
    handler.get()?;
    comm.get()?.set_handler(handler);
    Ok(())
}

pub fn comm_get_errhandler<A: Abi>(comm: Handle<A, Comm>, handler: &Cell<Handle<A, Errhandler>>) -> Result {
    handler.set(comm.get()?.handler());
    Ok(())
}

/// A program frees what `MPI_Comm_get_errhandler` gives it, though the predefined handlers themselves stay.
pub fn errhandler_free<A: Abi>(handler: &Cell<Handle<A, Errhandler>>) -> Result {
    handler.get().get()?;
    handler.set(Handle::null());
    Ok(())
}

fn class_of<A: Abi>(code: c_int) -> Result<Class> {
    code::class::<A>(code).ok_or_else(|| error!(Arg, "{code} is not an error code"))
}

pub fn error_class<A: Abi>(code: c_int, class: &Cell<c_int>) -> Result {
    class.set(class_of::<A>(code)?.number::<A>());
    Ok(())
}

pub fn error_string<A: Abi>(code: c_int, text: ArrayOut<u8>, len: &Cell<c_int>) -> Result {
    let class = class_of::<A>(code)?;
    len.set(text.write_text(A::MAX_ERROR_STRING, code::message(code).as_deref().unwrap_or(class.meaning()))?);
    Ok(())
}
