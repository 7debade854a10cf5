//! Reading a status.

use std::cell::Cell;
use std::ffi::c_int;

use crate::error::Result;
use crate::handle::Handle;
use crate::objects::Datatype;
use crate::{Abi, Status};

fn or_undefined<A: Abi>(count: Option<usize>) -> c_int {
    count.and_then(|count| count.try_into().ok()).unwrap_or(A::UNDEFINED)
}

pub fn get_count<A: Abi>(status: &A::Status, datatype: Handle<A, Datatype>, count: &Cell<c_int>) -> Result {
    let (bytes, size) = (status.bytes(), datatype.get()?.layout.size());
    count.set(or_undefined::<A>(bytes.is_multiple_of(size).then(|| bytes.checked_div(size).unwrap_or(0))));
    Ok(())
}

pub fn get_elements<A: Abi>(status: &A::Status, datatype: Handle<A, Datatype>, count: &Cell<c_int>) -> Result {
    count.set(or_undefined::<A>(datatype.get()?.layout.basic_elements(status.bytes())));
    Ok(())
}

pub fn test_cancelled<A: Abi>(status: &A::Status, flag: &Cell<c_int>) -> Result {
    flag.set(status.is_cancelled().into());
    Ok(())
}
