//! What a process does before it aborts: it saves the program's buffered output, and makes sure that it will end.
//!
//! The program's other threads go on meanwhile, and may hold any lock. One that waits for input holds the lock of its
//! C stream for as long as it waits, so `fflush(NULL)`, which locks every stream, would never return.

use std::ffi::c_int;
use std::thread;
use std::time::{Duration, Instant};

use libc::FILE;

/// How long another thread may keep a stream locked while it has unwritten output.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the process has to tell the launcher and to run its exit handlers.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

unsafe extern "C" {
    static stdout: *mut FILE;
    static stderr: *mut FILE;
    fn ftrylockfile(stream: *mut FILE) -> c_int;
    fn funlockfile(stream: *mut FILE);
    /// The number of bytes of output in the stream's buffer.
    fn __fpending(stream: *mut FILE) -> usize;
}

/// Writes what C's streams have buffered, since the launcher may kill the process before it exits. From then on the
/// process has [`EXIT_TIMEOUT`] to exit, and ends with `code` if it does not.
pub(super) fn prepare(code: i32) {
    // These come before the time limit starts, since whoever reads them may be slow.
    // SAFETY: the C library never frees the standard streams, even when the program closes them.
    unsafe {
        flush(stdout);
        flush(stderr);
    }
    start_watchdog(code);
    flush_open_streams();
}

/// `exit` waits for locks too, in the program's handlers and in some releases of the C library.
fn start_watchdog(code: i32) {
    // A status is one byte, and a failure must not become a success.
    let status = if code != 0 && code % 256 == 0 { 1 } else { code };
    // Without the thread, the process still ends unless one of those locks is held.
    let _ = thread::Builder::new().stack_size(64 << 10).spawn(move || {
        thread::sleep(EXIT_TIMEOUT);
        // SAFETY: it runs none of the program's code, so it may be called while another thread is in `exit`.
        unsafe { libc::_exit(status) }
    });
}

/// # Safety
/// The stream is not freed during the call.
unsafe fn flush(stream: *mut FILE) {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    // SAFETY: the stream is valid. `__fpending` takes no lock and changes nothing, and the stream is unlocked only after
    // this thread has locked it.
    unsafe {
        while __fpending(stream) > 0 && Instant::now() < deadline {
            if ftrylockfile(stream) == 0 {
                libc::fflush(stream);
                return funlockfile(stream);
            }
            thread::sleep(Duration::from_micros(100));
        }
    }
}

/// Walks glibc's list of open streams.
#[cfg(target_env = "gnu")]
fn flush_open_streams() {
    use std::ffi::c_void;

    unsafe extern "C" {
        fn _IO_list_lock();
        fn _IO_list_unlock();
        fn _IO_iter_begin() -> *mut c_void;
        fn _IO_iter_end() -> *mut c_void;
        fn _IO_iter_next(iterator: *mut c_void) -> *mut c_void;
        fn _IO_iter_file(iterator: *mut c_void) -> *mut FILE;
    }

    // SAFETY: `fclose` takes a stream off the list before it frees it, which it cannot do while the list is locked.
    unsafe {
        _IO_list_lock();
        let mut iterator = _IO_iter_begin();
        while iterator != _IO_iter_end() {
            flush(_IO_iter_file(iterator));
            iterator = _IO_iter_next(iterator);
        }
        _IO_list_unlock();
    }
}

/// Other C libraries do not list their streams, so those that the program opened are left for `exit` to flush.
#[cfg(not(target_env = "gnu"))]
fn flush_open_streams() {}
