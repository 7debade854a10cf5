//! Windows, and the guards that open and close their epochs.

mod operations;

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, thread};

use rankwise_core::{self as core, LockMode, ensure};

use crate::{Class, Communicator, Element, Error, Pending, Result, element, universe};

/// An array on each rank, which the other ranks read and write without its help.
///
/// Every access goes through a guard, which borrows the window until it is closed or dropped. An [`Epoch`] reaches any
/// rank's elements by copying them. A [`Local`] lends this rank's as a slice, while it keeps all others out.
///
#[doc = example!(
    "let mut window = world.allocate_window::<usize>(size)?;"
    "let epoch = window.fence()?;"
    "epoch.put(&[rank + 1], 0, rank)?;"
    "epoch.close()?;"
    "if rank == 0 {"
    "    assert_eq!(*window.local()?, Vec::from_iter(1..=size));"
    "}"
)]
///
/// So the slice cannot be kept into an epoch in which peers may write it:
///
/// ```compile_fail,E0499
/// fn peek(window: &mut rankwise::Window<u8>) -> rankwise::Result<u8> {
///     let local = window.local()?;
///     let epoch = window.fence()?;
///     Ok(local[0])
/// }
/// ```
///
/// If a guard is forgotten, or an epoch fails to close, peers may still be writing. The window then opens no more epochs.
///
/// # Dropping
/// Dropping it never waits. Peers can go on using its memory, which is freed once all ranks have dropped their windows.
/// [Finalizing](crate::Universe::finalize) waits for that.
pub struct Window<T> {
    core: Option<Box<core::Window>>,
    /// For the barrier that frees the window. On the window's own communicator, that could match a peer's fence.
    comm: Communicator,
    /// Set from before an epoch opens until it has closed without an error.
    is_in_epoch: bool,
    element: PhantomData<T>,
}

impl Communicator {
    /// A [`Window`] to which this rank gives `len` elements, which begin as zeros. Ranks may give different numbers. This is a
    /// collective.
    ///
    #[doc = example!("assert_eq!(world.allocate_window::<f64>(rank)?.local()?.len(), rank);")]
    pub fn allocate_window<T: Element>(&mut self, len: usize) -> Result<Window<T>> {
        const { assert!(align_of::<T>() <= 4096, "a window's memory is aligned only to a page") };
        // A size that overflows is one that no rank can allocate, so that the call fails on all.
        let (size, unit) = (len.saturating_mul(element::size::<T>()), element::size::<T>());
        let core = self.parent()?.allocate_window(size, unit, false, core::WindowHints::default())?;
        Ok(Window { core: Some(Box::new(core)), comm: self.dup()?, is_in_epoch: false, element: PhantomData })
    }
}

#[derive(Clone, Copy)]
enum Synchronization {
    Fence,
    Lock(u32, LockMode),
    LockAll,
}

fn core_rank(rank: usize) -> Result<u32> {
    let rank = i32::try_from(rank).map_err(|_| Error::new(Class::Rank, format_args!("rank {rank} is out of range")))?;
    Ok(rank.cast_unsigned())
}

impl<T: Element> Window<T> {
    fn open(&mut self, synchronization: Synchronization) -> Result<Epoch<'_, T>> {
        universe::require_job()?;
        ensure!(!self.is_in_epoch, RmaSync, "an earlier epoch was forgotten or has failed; make a new window");
        match synchronization {
            Synchronization::Fence => {
                // A fence that fails here may have succeeded on other ranks.
                self.is_in_epoch = true;
                self.core().fence(false)
            }
            Synchronization::Lock(rank, mode) => self.core().lock(rank, mode, true),
            Synchronization::LockAll => self.core().lock_all(true),
        }?;
        self.is_in_epoch = true;
        Ok(Epoch { window: self, synchronization })
    }

    /// Opens an epoch in which all ranks access each other. Opening and closing it are collectives.
    ///
    #[doc = example!(
        "let mut window = world.allocate_window(1)?;"
        "window.fence()?.accumulate(&[1], op::Sum, (rank + 1) % size, 0)?;"
        "assert_eq!(*window.local()?, [1]);"
    )]
    pub fn fence(&mut self) -> Result<Epoch<'_, T>> {
        self.open(Synchronization::Fence)
    }

    /// Waits until no other rank has locked `rank`, and opens an epoch on it alone. The target need not be in any call.
    ///
    #[doc = example!(
        "let (mut window, mut count) = (world.allocate_window::<u32>(1)?, [0]);"
        "let epoch = window.lock(0)?;"
        "epoch.get(&mut count, 0, 0)?;"
        "epoch.put(&[count[0] + 1], 0, 0)?;"
        "epoch.close()?;"
    )]
    pub fn lock(&mut self, rank: usize) -> Result<Epoch<'_, T>> {
        self.open(Synchronization::Lock(core_rank(rank)?, LockMode::Exclusive))
    }

    /// As [`lock`](Self::lock), but others may hold a shared lock at the same time.
    ///
    #[doc = example!("world.allocate_window(1)?.lock_shared(0)?.get(&mut [0.0], 0, 0)?;")]
    pub fn lock_shared(&mut self, rank: usize) -> Result<Epoch<'_, T>> {
        self.open(Synchronization::Lock(core_rank(rank)?, LockMode::Shared))
    }

    /// Opens an epoch with a shared lock on every rank. It is not a collective.
    ///
    #[doc = example!(
        "let ticket = world.allocate_window(1)?.lock_all()?.fetch_and_op(1, op::Sum, 0, 0)?;"
        "assert!(ticket < size);"
    )]
    pub fn lock_all(&mut self) -> Result<Epoch<'_, T>> {
        self.open(Synchronization::LockAll)
    }

    /// [Locks](Self::lock) this rank's own elements, and lends them.
    ///
    #[doc = example!("world.allocate_window(100)?.local()?.fill(rank);")]
    pub fn local(&mut self) -> Result<Local<'_, T>> {
        let rank = self.core().rank();
        let core::Placement { base, size, unit } = self.core().placement(Some(rank))?;
        let elements =
            NonNull::slice_from_raw_parts(NonNull::new(base.cast()).unwrap_or(NonNull::dangling()), size / unit);
        Ok(Local { _epoch: self.open(Synchronization::Lock(rank, LockMode::Exclusive))?, elements })
    }

    /// Waits until all ranks have freed or dropped their windows, and frees the memory.
    ///
    #[doc = example!("world.allocate_window::<u8>(1 << 20)?.free()?;")]
    pub fn free(mut self) -> Result<()> {
        self.begin_free()?.wait().map(drop)
    }
}

impl<T> Window<T> {
    fn core(&self) -> &core::Window {
        self.core.as_ref().expect("only freeing the window takes it")
    }

    fn begin_free(&mut self) -> Result<Pending<Option<Box<core::Window>>>> {
        self.comm.ibarrier_keeping(self.core.take())
    }
}

impl<T> Drop for Window<T> {
    fn drop(&mut self) {
        if self.core.is_some() {
            drop(self.begin_free());
        }
    }
}

/// An open epoch of a [`Window`]. Its operations name a rank, and the index of an element there.
///
/// An operation has finished with its arguments when it returns. What it writes is at the target once the epoch has been
/// [flushed](Self::flush) or closed. Accumulates on an element are atomic with each other, and those of one rank take
/// effect in order. Any other accesses to an element that may overlap in time give unspecified values.
///
/// Dropping it closes the epoch, but loses any error.
#[must_use = "dropping it closes the epoch at once"]
pub struct Epoch<'a, T> {
    window: &'a mut Window<T>,
    synchronization: Synchronization,
}

impl<T> Epoch<'_, T> {
    /// Completes the operations at their targets, and closes the epoch.
    ///
    #[doc = example!("world.allocate_window::<u8>(0)?.fence()?.close()?;")]
    pub fn close(self) -> Result<()> {
        ManuallyDrop::new(self).end()
    }

    fn end(&mut self) -> Result<()> {
        universe::require_job()?;
        let core = self.window.core();
        match self.synchronization {
            Synchronization::Fence => core.fence(true),
            Synchronization::Lock(rank, _) => core.unlock(rank),
            Synchronization::LockAll => core.unlock_all(),
        }?;
        self.window.is_in_epoch = false;
        Ok(())
    }
}

impl<T> Drop for Epoch<'_, T> {
    fn drop(&mut self) {
        // A rank that panics must get as far as ending the job, and the others may never come to the fence.
        if !(thread::panicking() && matches!(self.synchronization, Synchronization::Fence)) {
            let _ = self.end();
        }
    }
}

/// This rank's elements of a [`Window`], as a slice. Other ranks wait for them until this is dropped.
pub struct Local<'a, T> {
    _epoch: Epoch<'a, T>,
    elements: NonNull<[T]>,
}

impl<T> Deref for Local<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: as for `deref_mut`.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for Local<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the window keeps the memory, and any bytes are a `T`. A peer accesses it only under a lock, which the
        // epoch excludes, or between two fences, of which this rank is outside.
        unsafe { self.elements.as_mut() }
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").finish_non_exhaustive()
    }
}

impl<T: fmt::Debug> fmt::Debug for Local<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Job;
    use crate::{Class, Communicator, Result, op};

    /// Runs `body` on ranks of which two share memory and the third is reached over tcp.
    fn on_two_hosts(body: fn(&mut Communicator) -> Result<()>) {
        Job::new(3).env("MPIR_CVAR_NUM_CLIQUES", "2").env("FI_PROVIDER", "tcp").env("FI_TCP_IFACE", "lo").run(body);
    }

    #[test]
    fn a_local_slice_keeps_peers_out() {
        on_two_hosts(|world| {
            let mut window = world.allocate_window::<u64>(1)?;
            for _ in 0..200 {
                window.lock_all()?.accumulate(&[1], op::Sum, 0, 0)?;
                let mut local = window.local()?;
                let before = local[0];
                std::thread::yield_now();
                local[0] = before + 1;
            }
            world.barrier()?;
            assert_eq!(window.local()?[0], if world.rank() == 0 { 800 } else { 200 });
            window.free()
        });
    }

    #[test]
    fn a_dropped_window_serves_peers_until_all_have_dropped_theirs() {
        on_two_hosts(|world| {
            let mut window = Some(world.allocate_window(1000)?);
            window.as_mut().unwrap().local()?.fill(7u32);
            window.take_if(|_| world.rank() == 0);
            world.barrier()?;
            let Some(mut window) = window else { return Ok(()) };
            let pending = window.lock_shared(0)?.iget(vec![0; 1000], 0, 0)?;
            assert_eq!(pending.wait()?, [7; 1000]);
            Ok(())
        });
    }

    #[test]
    fn misuse_is_an_error() {
        on_two_hosts(|world| {
            let too_large = world.allocate_window::<u64>(if world.rank() == 1 { usize::MAX } else { 1 });
            assert_eq!(too_large.unwrap_err().class(), Class::NoMem);
            let mut window = world.allocate_window::<u16>(4)?;
            assert_eq!(window.lock(3).unwrap_err().class(), Class::Rank);
            let epoch = window.lock_shared(0)?;
            assert_eq!(epoch.put(&[1, 2], 0, 3).unwrap_err().class(), Class::RmaRange);
            assert_eq!(epoch.put(&[1], 0, usize::MAX).unwrap_err().class(), Class::RmaRange);
            assert_eq!(epoch.put(&[1], 1, 0).unwrap_err().class(), Class::RmaSync);
            epoch.close()?;
            std::mem::forget(window.fence()?);
            assert_eq!(window.local().unwrap_err().class(), Class::RmaSync);
            Ok(())
        });
    }
}
