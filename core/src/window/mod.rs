//! Windows: MPI's one-sided communication, in the unified memory model.
//!
//! `create` makes them, `epochs` has the synchronization calls, and `access` the operations. An operation on a part that
//! this process has mapped is done here, with no lock. The device carries out the others.

mod access;
mod adapter_atomics;
mod create;
mod epochs;
mod hints;
mod layout;

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use rankwise_device::{
    ControlBlock, Device, MappedLocks, MappedPart, Mapping, Region, RemoteKeys, RemoteWindow, Route, WindowId,
};

pub use self::access::TargetBuffer;
use self::epochs::Epochs;
pub use self::hints::WindowHints;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::group::Group;
use crate::{ensure, memory_type};

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// `MPI_Win_create`: the program's own.
    Create,
    /// `MPI_Win_allocate`.
    Allocate,
    /// `MPI_Win_allocate_shared`.
    Shared,
    /// `MPI_Win_create_dynamic`: what the program attaches.
    Dynamic,
}

/// Where a rank's part of a window lies.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// Its first byte.
    pub base: *mut u8,
    /// Its bytes.
    pub size: usize,
    /// The bytes that one displacement stands for.
    pub unit: usize,
}

/// What this process knows of one rank's part.
struct Target {
    /// The `epochs::Access` that this process has to it.
    access: AtomicU8,
    /// That of a dynamic window is all of the address space, since only the target knows what is attached.
    size: usize,
    unit: usize,
    mapped: Option<MappedPart>,
    remote: RemoteWindow,
    /// The part's address in its own process.
    address: u64,
    reach: Reach,
}

/// What else than active messages reaches a part that is not mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Nothing,
    SameHost,
    Adapter,
}

/// What a process holds for a window, and gives up in this order.
struct Resources {
    /// It serves the window's collectives, and keeps the instance.
    comm: Comm,
    id: Option<WindowId>,
    has_progress_thread: bool,
    /// The memory of an allocated window, with the control blocks of the ranks that share it.
    mapping: Option<Mapping>,
    /// The control block of any other.
    control: Arc<ControlBlock>,
}

impl Drop for Resources {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.comm.device().close_window(id);
        }
        if self.has_progress_thread {
            self.comm.device().release_progress_thread();
        }
        self.comm.release_other_jobs();
    }
}

/// Memory that the ranks of a group let each other access.
///
/// Call [`complete_and_meet`](Self::complete_and_meet) before it is dropped, or else the peers' later accesses fail.
pub struct Window {
    targets: Box<[Target]>,
    epochs: Epochs,
    /// There are some if every rank has mapped every part. Otherwise each target keeps its own lock.
    mapped_locks: Option<MappedLocks>,
    /// By rank, if any part is registered.
    keys: Vec<RemoteKeys>,
    /// Whether all accumulates on elements of 8 bytes go through the targets' adapters.
    uses_adapter_atomics: bool,
    flavor: Flavor,
    id: WindowId,
    /// Its info hints.
    pub hints: WindowHints,
    resources: Resources,
}

impl Window {
    #[inline(always)]
    fn comm(&self) -> &Comm {
        &self.resources.comm
    }

    #[inline(always)]
    fn device(&self) -> &Device {
        self.comm().device()
    }

    #[inline(always)]
    fn target(&self, rank: u32) -> Result<&Target> {
        #[cold]
        fn out_of_range(rank: u32, size: usize) -> Error {
            Error::new(Class::Rank, format_args!("rank {} is out of range; use 0 to {}", rank.cast_signed(), size - 1))
        }
        self.targets.get(rank as usize).ok_or_else(|| out_of_range(rank, self.targets.len()))
    }

    fn route(&self, rank: u32, target: &Target) -> Route<'_> {
        match target.reach {
            Reach::Nothing => Route::Messages,
            Reach::SameHost => Route::SameHost(target.address),
            Reach::Adapter => Route::Adapter(&self.keys[rank as usize]),
        }
    }

    /// Its ranks.
    pub fn group(&self) -> &Group {
        self.comm().group()
    }

    /// The caller's rank.
    pub fn rank(&self) -> u32 {
        self.comm().rank()
    }

    /// Where its memory comes from.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// Gives it the name by which reports of a stuck job call it.
    pub fn set_name(&self, name: &[u8]) {
        self.device().name_window(self.id, String::from_utf8_lossy(name).into_owned());
    }

    /// Where the part of `rank` lies in this process. Unless all ranks have mapped the window, only the caller's own has bytes,
    /// since `MPI_Win_lock_all` does not lock the others. Without a rank, it is the first part that has any.
    pub fn placement(&self, rank: Option<u32>) -> Result<Placement> {
        let target = match rank {
            Some(rank) => self.target(rank)?,
            None => self.targets.iter().find(|target| target.size > 0).unwrap_or(&self.targets[0]),
        };
        // As in MPICH, an empty part has an address only where the parts are contiguous.
        let mapped = target.mapped.filter(|_| target.size > 0 || !self.hints.allows_gaps());
        let is_own = std::ptr::eq(target, &self.targets[self.rank() as usize]);
        let mapped = mapped.filter(|_| is_own || self.mapped_locks.is_some());
        let (base, size) = mapped.map_or((std::ptr::null_mut(), 0), |part| (part.at(0), target.size));
        Ok(Placement { base, size, unit: target.unit })
    }

    fn require_dynamic(&self) -> Result<()> {
        ensure!(
            self.flavor == Flavor::Dynamic,
            RmaFlavor,
            "only a window from MPI_Win_create_dynamic takes attached memory"
        );
        Ok(())
    }

    /// `MPI_Win_attach`. Regions may overlap.
    ///
    /// # Safety
    /// The memory stays valid until it is detached or the window is dropped, and peers may read and write it.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        self.require_dynamic()?;
        let start = base.expose_provenance();
        let end = start.checked_add(size).filter(|_| size == 0 || !base.is_null());
        let end =
            end.ok_or_else(|| Error::new(Class::RmaAttach, format_args!("there are no {size} bytes at {base:p}")))?;
        require_host_memory(base, size, Class::RmaAttach)?;
        // SAFETY: the caller keeps the memory for as long as it is attached.
        unsafe { self.device().attach(self.id, start..end) };
        Ok(())
    }

    /// `MPI_Win_detach`. As in MPICH, an address at which nothing is attached is ignored.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.require_dynamic().map(|()| self.device().detach(self.id, base.addr()))
    }
}

fn require_host_memory(base: *mut u8, size: usize, class: Class) -> Result<()> {
    // SAFETY: no operation is given the region.
    if memory_type::needs_staging(&[&unsafe { Region::bytes(base, size) }]) {
        return Err(Error::new(
            class,
            "a window's memory cannot be on a GPU or an array section with gaps; expose contiguous host memory",
        ));
    }
    Ok(())
}
