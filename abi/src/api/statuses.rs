//! Reading and setting a status.

use std::cell::Cell;
use std::ffi::c_int;

use crate::class::Class;
use crate::error::{Result, error};
use crate::handle::Handle;
use crate::integer::Integer;
use crate::objects::Datatype;
use crate::pointer::{StatusOut, unsigned};
use crate::{Abi, Status};

pub fn get_count<A: Abi>(status: &A::Status, datatype: Handle<A, Datatype>, count: Integer) -> Result {
    let (bytes, size) = (status.bytes(), datatype.get()?.layout.size());
    count.set_or_undefined::<A>(bytes.is_multiple_of(size).then(|| bytes.checked_div(size).unwrap_or(0)));
    Ok(())
}

pub fn get_elements<A: Abi>(status: &A::Status, datatype: Handle<A, Datatype>, count: Integer) -> Result {
    count.set_or_undefined::<A>(datatype.get()?.layout.basic_elements(status.bytes()));
    Ok(())
}

pub fn get_elements_x<A: Abi>(status: &A::Status, datatype: Handle<A, Datatype>, count: &Cell<isize>) -> Result {
    get_elements(status, datatype, Integer::Large(count))
}

pub fn status_set_elements<A: Abi>(status: StatusOut<A>, datatype: Handle<A, Datatype>, count: isize) -> Result {
    let bytes = datatype.get()?.layout.bytes_of_basic_elements(unsigned(count, "count", Class::Count)?);
    let bytes = bytes.ok_or_else(|| error!(Count, "no message of that datatype holds {count} elements"))?;
    status.edit(|status| status.set_outcome(bytes, status.is_cancelled()))
}

pub fn test_cancelled<A: Abi>(status: &A::Status, flag: &Cell<c_int>) -> Result {
    flag.set(status.is_cancelled().into());
    Ok(())
}

pub fn status_set_cancelled<A: Abi>(status: StatusOut<A>, flag: c_int) -> Result {
    status.edit(|status| status.set_outcome(status.bytes(), flag != 0))
}

macro_rules! fields {
    ($($field:ident: $get:ident, $set:ident;)+) => {$(
        pub fn $get<A: Abi>(status: &A::Status, value: &Cell<c_int>) -> Result {
            value.set(status.envelope().$field);
            Ok(())
        }

        pub fn $set<A: Abi>(status: StatusOut<A>, value: c_int) -> Result {
            status.edit(|status| status.envelope_mut().$field = value)
        }
    )+};
}

fields! {
    source: status_get_source, status_set_source;
    tag: status_get_tag, status_set_tag;
    error: status_get_error, status_set_error;
}
