//! The program's own operations, and reductions within one process.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;

use rankwise_core as core;

use crate::Abi;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::objects::{Datatype, Op, UserFunction};
use crate::pointer::{Address, Callback};

fn create<A: Abi>(function: UserFunction, commute: c_int, op: &Cell<Handle<A, Op>>) -> Result {
    crate::lifecycle::require_open()?;
    op.set(Handle::new(Op::User { function, commutative: commute != 0 })?);
    Ok(())
}

pub fn op_create<A: Abi>(function: Callback, commute: c_int, op: &Cell<Handle<A, Op>>) -> Result {
    // SAFETY: the variant has MPI's type for the argument.
    create(UserFunction::Plain(unsafe { function.required() }?, OnceLock::new()), commute, op)
}

pub fn op_create_c<A: Abi>(function: Callback, commute: c_int, op: &Cell<Handle<A, Op>>) -> Result {
    // SAFETY: the variant has MPI's type for the argument.
    create(UserFunction::Large(unsafe { function.required() }?), commute, op)
}

pub fn op_commutative<A: Abi>(op: Handle<A, Op>, commute: &Cell<c_int>) -> Result {
    commute.set(matches!(op.get()?, Op::Builtin(_) | Op::User { commutative: true, .. }).into());
    Ok(())
}

pub fn op_free<A: Abi>(op: &Cell<Handle<A, Op>>) -> Result {
    // SAFETY: this call holds no reference to it, and operations in progress have their own copies.
    unsafe { Handle::take(op) }.map(drop)
}

pub fn reduce_local<A: Abi>(
    inbuf: Address,
    inoutbuf: Address,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
) -> Result {
    let (input, output) = (inbuf.buffer(count, datatype)?, inoutbuf.buffer(count, datatype)?);
    ensure!(input.base != output.base || input.bytes()? == 0, Buffer, "inbuf and inoutbuf are the same buffer");
    // SAFETY: MPI requires both buffers to be valid, and not to overlap, during the call.
    Ok(unsafe { core::reduce_local(input, inoutbuf.pointer, &*op.get()?.on(datatype)?) }?)
}
