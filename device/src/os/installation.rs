//! Finding the `rankwise` command that belongs to this library.

use std::env;
use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rankwise_pmi::spawn::EXECUTABLE_VARIABLE;

/// The file that this code was loaded from, which is a library or a Rust program.
fn own_file() -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: if the call succeeds it has filled `info`, whose name is a string that lasts while this code is loaded.
    let name = unsafe {
        (libc::dladdr(own_file as *const _, info.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(info.assume_init().dli_fname))
    };
    Path::new(OsStr::from_bytes(name?.to_bytes())).canonicalize().ok()
}

/// The one that is installed with this library or built beside it, or else the job's launcher, or else the first on `PATH`.
pub(crate) fn rankwise_command() -> Option<PathBuf> {
    let beside = own_file()
        .into_iter()
        .flat_map(|file| ["../bin/rankwise", "rankwise", "../rankwise"].map(|relative| file.with_file_name(relative)));
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute()).map(|folder| folder.join("rankwise"));
    beside.chain(env::var_os(EXECUTABLE_VARIABLE).map(PathBuf::from)).chain(on_path).find(|path| path.is_file())
}
