//! The procedures of `libmpifort.so.12`. Each converts its arguments and calls `libmpi.so.12`.
//!
//! Fortran passes every argument by reference, a null pointer for an optional one that is absent, and the lengths of its
//! strings last. Handles, statuses and logicals are laid out as in C, so arrays of them need no copy.
//!
//! Every `unsafe fn` here asks for the same: each pointer is the argument that MPI describes, and outlives the result.

mod by_hand;
mod descriptor;
mod integers;
mod predefined;
mod sentinels;
mod strings;

use std::ffi::c_int;

const SUCCESS: c_int = 0;
/// What `libmpi.so.12` calls an attribute that is an `integer(MPI_ADDRESS_KIND)`, and one that is an `integer`.
const ADDRESS_ATTRIBUTE: c_int = 1;
const INTEGER_ATTRIBUTE: c_int = 3;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, clashing_extern_declarations, reason = "it is generated")]
mod wrappers {
    use std::ffi::c_int;

    use crate::descriptor::{self, Buffer};
    use crate::integers::{Discarded, FileHandle, Indices, Length, Narrowed, PMPI_File_f2c, Widened};
    use crate::strings::{ArgumentLists, InputString, OutputString, Strings};
    use crate::{ADDRESS_ATTRIBUTE, INTEGER_ATTRIBUTE, by_hand, sentinels};

    #[inline(always)]
    unsafe fn store_error(code: c_int, ierror: *mut c_int) {
        if let Some(ierror) = unsafe { ierror.as_mut() } {
            *ierror = code;
        }
    }

    include!(concat!(env!("OUT_DIR"), "/wrappers.rs"));
}
