//! Rankwise's C bindings, written once for every ABI: handles, argument decoding and calling conventions. What the
//! calls mean is in `rankwise-core`.
//!
//! A library is a thin crate that implements [`Abi`] and includes, with [`exports!`], the functions that `rankwise-abi-table` generates.
//! Each export wraps its raw arguments in safe types, calls its namesake in `api`, and lets
//! [`glue::guard`] turn the result into an error code.

mod abi;
mod class;
mod code;
mod collective;
mod error;
mod fallible;
mod guard;
mod handle;
mod integer;
mod lifecycle;
mod objects;
mod pointer;
mod table;
mod unchecked;

pub use abi::{Abi, Constants, Envelope, Kind, PREDEFINED_SLOTS, Status};

#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod profile;

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the job")
}

/// What the generated exports refer to.
pub mod glue {
    pub use std::ffi::c_int;

    pub use crate::guard::{guard, guard_tool};
    pub use crate::handle::Handle;
    pub use crate::integer::{AnyWidth, Width};
    pub use crate::objects::{
        Comm, Datatype, Errhandler, File, Form, Group, Info, Message, Op, Request, Session, Win, check_hints,
        file_handle,
    };
    pub use crate::pointer::{Address, Array, ArrayOut, Callback, StatusOut, cell, optional_cell, status_in, text};
    pub use crate::{Abi, Constants, api, profile};
}

/// Includes what a library's build script has generated, for the type that implements [`Abi`].
#[macro_export]
macro_rules! exports {
    ($abi:ident) => {
        #[allow(non_snake_case, unused_variables, unused_unsafe, clippy::all, reason = "generated")]
        #[allow(clippy::undocumented_unsafe_blocks, reason = "generated")]
        mod generated {
            use $crate::glue::*;

            use super::$abi as A;

            include!(concat!(env!("OUT_DIR"), "/generated.rs"));
        }
    };
}
