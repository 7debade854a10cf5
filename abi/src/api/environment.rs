//! Start-up and shut-down, versions, clocks and memory.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use rankwise::Memory;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::error::{Result, ensure};
use crate::pointer::{Address, ArrayOut};
use crate::{Abi, guard, lifecycle};

pub fn init<A: Abi>() -> Result {
    lifecycle::start::<A>(A::THREAD_SINGLE)
}

pub fn init_thread<A: Abi>(required: c_int, provided: &Cell<c_int>) -> Result {
    let levels = [A::THREAD_SINGLE, A::THREAD_FUNNELED, A::THREAD_SERIALIZED];
    let level = levels.into_iter().find(|&level| level >= required).unwrap_or(A::THREAD_MULTIPLE);
    lifecycle::start::<A>(level)?;
    provided.set(level);
    Ok(())
}

pub fn initialized<A: Abi>(flag: &Cell<c_int>) -> Result {
    flag.set(lifecycle::started().is_some().into());
    Ok(())
}

pub fn finalize<A: Abi>() -> Result {
    lifecycle::stop()
}

pub fn finalized<A: Abi>(flag: &Cell<c_int>) -> Result {
    flag.set(lifecycle::started().is_some_and(|started| started.runtime.is_finalized()).into());
    Ok(())
}

/// Ends the whole job, whatever the communicator.
pub fn abort<A: Abi>(code: c_int) -> Result {
    guard::abort(code, &format!("the program called MPI_Abort with code {code}"))
}

pub fn query_thread<A: Abi>(provided: &Cell<c_int>) -> Result {
    provided.set(lifecycle::running()?.thread_level);
    Ok(())
}

pub fn is_thread_main<A: Abi>(flag: &Cell<c_int>) -> Result {
    flag.set((lifecycle::running()?.main_thread == thread::current().id()).into());
    Ok(())
}

pub fn get_version<A: Abi>(version: &Cell<c_int>, subversion: &Cell<c_int>) -> Result {
    version.set(A::VERSION);
    subversion.set(A::SUBVERSION);
    Ok(())
}

pub fn get_library_version<A: Abi>(version: ArrayOut<u8>, len: &Cell<c_int>) -> Result {
    len.set(version.write_text(A::MAX_LIBRARY_VERSION_STRING, rankwise::VERSION)?);
    Ok(())
}

pub fn abi_get_version<A: Abi>(major: &Cell<c_int>, minor: &Cell<c_int>) -> Result {
    major.set(A::ABI_VERSION.0);
    minor.set(A::ABI_VERSION.1);
    Ok(())
}

pub fn get_processor_name<A: Abi>(name: ArrayOut<u8>, len: &Cell<c_int>) -> Result {
    len.set(name.write_text(A::MAX_PROCESSOR_NAME, &rustix::system::uname().nodename().to_string_lossy())?);
    Ok(())
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// Counts from the host's boot, so ranks on one host can compare their times.
pub fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

/// What `alloc_mem` has handed out, by address.
static ALLOCATIONS: Mutex<BTreeMap<usize, Memory<u8>>> = Mutex::new(BTreeMap::new());

fn allocations() -> MutexGuard<'static, BTreeMap<usize, Memory<u8>>> {
    ALLOCATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn alloc_mem<A: Abi>(size: isize, base: Address) -> Result {
    let base = base.pointer_cell()?;
    ensure!(size >= 0, Arg, "size is {size}; it must not be negative");
    let mut memory = Memory::<u8>::zeroed(size.cast_unsigned())?;
    let start = memory.as_mut_ptr();
    allocations().insert(start.addr(), memory);
    base.set(start.cast());
    Ok(())
}

/// Like `free`, it accepts a null pointer.
pub fn free_mem<A: Abi>(base: Address) -> Result {
    let base = base.pointer;
    let memory = allocations().remove(&base.addr());
    ensure!(memory.is_some() || base.is_null(), Base, "{base:p} is not from MPI_Alloc_mem, or has been freed already");
    Ok(())
}

/// It exists for profilers to replace. Its further arguments are ignored, which the calling conventions allow.
pub fn pcontrol<A: Abi>() -> Result {
    Ok(())
}
