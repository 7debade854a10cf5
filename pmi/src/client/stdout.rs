//! Making C's standard output line-buffered, so that a printed line survives the rank's death.
//!
//! Launchers give a rank a pipe, on which C would hold back kilobytes of output until the process exits cleanly. Unlike
//! no buffering at all, line buffering costs one write a line, and keeps lines whole under launchers that mix ranks' writes.

use std::sync::Once;

use crate::Launch;
use crate::detect::from_environment;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
}

/// Run by the dynamic loader. Under a launcher this covers what is printed before `MPI_Init`, and a program's own later
/// `setvbuf` still takes effect.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    if from_environment() != Launch::Alone {
        buffer_by_line();
    }
}

/// Only the first call acts. A stream that the program has made unbuffered stays so.
pub(super) fn buffer_by_line() {
    const SIZE: usize = libc::BUFSIZ as usize;
    static ONCE: Once = Once::new();
    // SAFETY: `stdout` is valid for the life of the process, and these calls lock it or only read it. The buffer is never
    // freed, so it outlives even the unloading of this library.
    ONCE.call_once(|| unsafe {
        if __fbufsize(stdout) != 1 {
            // On a stream that has been written to, glibc changes the mode fully only along with the buffer.
            libc::setvbuf(stdout, libc::malloc(SIZE).cast(), libc::_IOLBF, SIZE);
        }
    });
}
