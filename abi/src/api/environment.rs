//! Start-up and shut-down, versions, clocks and memory.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::thread;

use rankwise_core::Allocation;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::Info;
use crate::pointer::{Address, ArrayOut, unsigned};
use crate::{Abi, guard, lifecycle, lock};

pub fn init<A: Abi>() -> Result {
    lifecycle::initialize::<A>(A::THREAD_SINGLE)
}

pub fn init_thread<A: Abi>(required: c_int, provided: &Cell<c_int>) -> Result {
    let levels = [A::THREAD_SINGLE, A::THREAD_FUNNELED, A::THREAD_SERIALIZED];
    let level = levels.into_iter().find(|&level| level >= required).unwrap_or(A::THREAD_MULTIPLE);
    lifecycle::initialize::<A>(level)?;
    provided.set(level);
    Ok(())
}

pub fn initialized<A: Abi>(flag: &Cell<c_int>) -> Result {
    flag.set(lifecycle::initialized().is_some().into());
    Ok(())
}

pub fn finalize<A: Abi>() -> Result {
    lifecycle::finalize::<A>()
}

pub fn finalized<A: Abi>(flag: &Cell<c_int>) -> Result {
    flag.set(lifecycle::is_finalized().into());
    Ok(())
}

/// Ends the whole job, whatever the communicator.
pub fn abort<A: Abi>(code: c_int) -> Result {
    guard::abort(code, &format!("the program called MPI_Abort with code {code}"))
}

pub fn query_thread<A: Abi>(provided: &Cell<c_int>) -> Result {
    lifecycle::require_open()?;
    provided
        .set(lifecycle::world_model().map_or(lifecycle::thread_level_of_sessions::<A>(), |world| world.thread_level));
    Ok(())
}

pub fn is_thread_main<A: Abi>(flag: &Cell<c_int>) -> Result {
    flag.set((lifecycle::world_model()?.main_thread == thread::current().id()).into());
    Ok(())
}

pub fn get_version<A: Abi>(version: &Cell<c_int>, subversion: &Cell<c_int>) -> Result {
    version.set(A::VERSION);
    subversion.set(A::SUBVERSION);
    Ok(())
}

pub fn get_library_version<A: Abi>(version: ArrayOut<u8>, len: &Cell<c_int>) -> Result {
    len.set(version.write_text(A::MAX_LIBRARY_VERSION_STRING, rankwise_core::VERSION.as_bytes())?);
    Ok(())
}

pub fn get_processor_name<A: Abi>(name: ArrayOut<u8>, len: &Cell<c_int>) -> Result {
    len.set(name.write_text(A::MAX_PROCESSOR_NAME, rustix::system::uname().nodename().to_bytes())?);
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
static ALLOCATIONS: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());

pub fn alloc_mem<A: Abi>(size: isize, info: Handle<A, Info>, base: Address) -> Result {
    let (base, size) = (base.pointer_cell()?, unsigned(size, "size", Class::Arg)?);
    let alignment = info.hint("mpi_minimum_memory_alignment")?.map_or(Some(1), |text| {
        String::from_utf8_lossy(&text).trim().parse::<usize>().ok().filter(|alignment| alignment.is_power_of_two())
    });
    let alignment = alignment.ok_or_else(|| error!(Arg, "mpi_minimum_memory_alignment is not a power of two"))?;
    let mut memory = Allocation::zeroed::<u8>(size + (alignment - 1))?;
    let start = memory.as_mut_ptr().expose_provenance().next_multiple_of(alignment);
    lock(&ALLOCATIONS).insert(start, memory);
    base.set(start);
    Ok(())
}

/// Like `free`, it accepts a null pointer.
pub fn free_mem<A: Abi>(base: Address) -> Result {
    let base = base.pointer;
    let memory = lock(&ALLOCATIONS).remove(&base.addr());
    ensure!(memory.is_some() || base.is_null(), Base, "{base:p} is not from MPI_Alloc_mem, or has been freed already");
    Ok(())
}

/// It exists for profilers to replace. Its further arguments are ignored, which the calling conventions allow.
pub fn pcontrol<A: Abi>() -> Result {
    Ok(())
}

pub fn get_hw_resource_info<A: Abi>(info: &Cell<Handle<A, Info>>) -> Result {
    lifecycle::require_open()?;
    super::info::publish(rankwise_core::Resource::bindings(), info)
}

pub fn gpu_query_support<A: Abi>(kind: c_int, is_supported: &Cell<c_int>) -> Result {
    let kinds = [A::MPIX_GPU_SUPPORT_CUDA, A::MPIX_GPU_SUPPORT_HIP, A::MPIX_GPU_SUPPORT_ZE];
    ensure!(kinds.contains(&Some(kind)), Arg, "gpu_type is {kind}, which is no MPIX_GPU_SUPPORT_ constant");
    is_supported.set(if Some(kind) == A::MPIX_GPU_SUPPORT_CUDA { query_cuda_support() } else { query_other_gpu() });
    Ok(())
}

/// The core finds the driver whenever the program has loaded it.
pub fn query_cuda_support() -> c_int {
    1
}

pub fn query_other_gpu() -> c_int {
    0
}
