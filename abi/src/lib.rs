//! Rankwise's C layer, written once for every ABI.
//!
//! A library is a thin crate that implements [`Abi`] and includes the exports that `rankwise-abi-table` generates.
//! Each export wraps its raw arguments in safe types, calls its namesake in `api`, and lets
//! [`glue::guard`] turn the result into an error code.

mod abi;
mod class;
mod code;
mod collective;
mod error;
mod guard;
mod handle;
mod lifecycle;
mod objects;
mod pointer;
mod table;

pub use abi::{Abi, Constants, Kind, PREDEFINED_SLOTS, Status};

#[doc(hidden)]
pub mod api;

/// What the generated exports refer to.
pub mod glue {
    pub use std::ffi::c_int;

    pub use crate::guard::guard;
    pub use crate::handle::Handle;
    pub use crate::objects::{Comm, Datatype, Errhandler, Form, Group, Op, Request, UserFunction};
    pub use crate::pointer::{Address, Array, ArrayOut, StatusOut, cell, status_in};
    pub use crate::{Abi, Constants, api};
}
