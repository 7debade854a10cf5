//! Files.

use std::ffi::c_int;
use std::sync::{LazyLock, Mutex};

use rankwise_core::{self as core, ErrhandlerSlot};
use rankwise_io as io;

use super::{Part, Representation};
use crate::Abi;
use crate::handle::{Handle, Object, object};

/// What `MPI_File_set_view` was given.
#[derive(Clone)]
pub(crate) struct ViewTypes {
    pub(crate) etype: Part,
    pub(crate) filetype: Part,
    pub(crate) representation: Representation,
}

/// What an `MPI_File` leads to.
pub struct File {
    /// The split collective that has begun, with the name of the call that ends it. It goes before the file does.
    pub(crate) split: Mutex<Option<(&'static str, core::Request)>>,
    pub(crate) io: io::File,
    pub(crate) errhandler: ErrhandlerSlot,
    pub(crate) amode: c_int,
    pub(crate) types: Mutex<ViewTypes>,
}

object!(File);

/// The handle that C's pointer stands for.
pub fn file_handle<A: Abi>(file: usize) -> Handle<A, File> {
    Handle::from_bits(file)
}

impl File {
    /// The handler of `MPI_FILE_NULL`, which new files inherit.
    pub(crate) fn default_handler() -> &'static ErrhandlerSlot {
        static SLOT: LazyLock<ErrhandlerSlot> = LazyLock::new(|| ErrhandlerSlot::new(Some(core::Errhandler::RETURN)));
        &SLOT
    }

    /// Waits for the nonblocking accesses of the files that are still open.
    pub(crate) fn wait_for_all() {
        Self::table().search(|file| {
            file.io.wait_until_idle();
            false
        });
    }
}
