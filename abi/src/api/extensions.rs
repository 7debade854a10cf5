//! MPICH's extensions that its C++ and Fortran libraries call.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem;
use std::sync::Arc;

use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::objects::{Errhandler, ExtraState, Op, Request, UserFunction};
use crate::pointer::{Address, Callback};
use crate::{Abi, code, lifecycle};

/// The destructor runs once the program has freed the operation and no reduction uses it.
pub fn op_create_x<A: Abi>(
    function: Callback,
    destructor: Callback,
    commute: c_int,
    state: Address,
    op: &Cell<Handle<A, Op>>,
) -> Result {
    lifecycle::require_open()?;
    ensure!(function.address != 0, Arg, "user_fn_x is a null pointer");
    // SAFETY: the table declares this argument as an `MPIX_Destructor_function`.
    let state = Arc::new(unsafe { ExtraState::new(state, destructor) });
    let new = Op::User { function: UserFunction::Stateful(function, state.clone()), commutative: commute != 0 };
    // If the call fails, the state is still the program's, and its destructor must not run.
    op.set(Handle::new(new).inspect_err(|_| mem::forget(state))?);
    Ok(())
}

/// The destructor runs once the program has freed the handler and nothing can raise an error on it.
pub fn comm_create_errhandler_x<A: Abi>(
    function: Callback,
    destructor: Callback,
    state: Address,
    handler: &Cell<Handle<A, Errhandler>>,
) -> Result {
    lifecycle::define_error_handlers::<A>();
    ensure!(function.address != 0, Arg, "the handler's function is a null pointer");
    // SAFETY: the table declares this argument as an `MPIX_Destructor_function`.
    handler.set(Errhandler::create(function, || Some(unsafe { ExtraState::new(state, destructor) }))?);
    Ok(())
}

/// Whether a wait would return at once, as it does for a null or inactive request. It calls none of the request's
/// callbacks, and leaves it for the program to complete.
pub fn request_is_complete<A: Abi>(request: Handle<A, Request>) -> c_int {
    let Some((request, started)) = request.find().zip(lifecycle::started()) else { return 1 };
    request.core.test(&started.instance).into()
}

/// MPICH 4.0's `MPI_Remove_error_class`, which also removes the string.
pub fn delete_error_class<A: Abi>(class: c_int) -> Result {
    code::user_errors::<A>().set_text(class, &[])?;
    Ok(code::user_errors::<A>().remove(class, true)?)
}

/// MPICH 4.0's `MPI_Remove_error_code`, which also removes the string.
pub fn delete_error_code<A: Abi>(code: c_int) -> Result {
    code::user_errors::<A>().set_text(code, &[])?;
    Ok(code::user_errors::<A>().remove(code, false)?)
}

/// MPICH 4.0's `MPI_Remove_error_string`.
pub fn delete_error_string<A: Abi>(code: c_int) -> Result {
    Ok(code::user_errors::<A>().set_text(code, &[])?)
}
