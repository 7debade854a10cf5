//! MPI-IO, on any POSIX file system. It is for this workspace's crates, and may change in any release.
//!
//! A [`View`] maps the packed bytes of an access to places in the file. `independent` carries an access out on one rank, and
//! `two_phase` through aggregators. Every collective call begins with an `agreement`, in which the ranks compare their calls
//! and learn of each other's errors.
//!
//! No byte of a file is ever written that the program has not given, so holes need no lock.

mod access;
mod agreement;
mod file;
mod hints;
mod independent;
mod memory;
mod mode;
mod open_file;
mod shared_pointer;
mod storage;
mod two_phase;
mod view;
mod worker;

pub use access::{Access, Direction, Position};
pub use file::{File, Whence};
pub use mode::Mode;
pub use storage::delete;
pub use view::View;

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
