//! Epochs: fences, post-start-complete-wait, locks and flushes.
//!
//! Threads may lock different targets, and issue operations and flushes, at once. So the state that those read is in
//! atomics, and no lock is held while a call waits.

use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rankwise_device::{LockMode, Notice, RemoteWindow};

use super::{Target, Window};
use crate::collective::{Argument, Arguments};
use crate::error::{Class, Error, Result};
use crate::group::Group;
use crate::{Collective, Root, ensure};

/// Of the synchronization calls that need no progress of their own, one in this many makes some.
const CALLS_PER_PASS: u32 = 64;

/// The access epoch that is open on the whole window.
mod mode {
    /// None, though single targets may be locked.
    pub(super) const NONE: u8 = 0;
    /// `MPI_Win_start`, which has marked its targets.
    pub(super) const STARTED: u8 = 1;
    /// `MPI_Win_lock_all`, which takes a target's lock at the first operation on it.
    pub(super) const LOCKING_ALL: u8 = 2;
    /// From here on, every target may be accessed. This is `MPI_Win_lock_all` with all locks taken.
    pub(super) const LOCKED_ALL: u8 = 3;
    /// The same, with `MPI_MODE_NOCHECK`.
    pub(super) const UNCHECKED_ALL: u8 = 4;
    pub(super) const FENCED: u8 = 5;
}

/// The access epoch that is open on one target.
mod access {
    pub(super) const NONE: u8 = 0;
    pub(super) const STARTED: u8 = 1;
    pub(super) const SHARED: u8 = 2;
    pub(super) const EXCLUSIVE: u8 = 3;
    /// Locked with `MPI_MODE_NOCHECK`, so no lock is held.
    pub(super) const UNCHECKED: u8 = 4;
}

#[derive(Default)]
pub(super) struct Epochs {
    mode: AtomicU8,
    /// How many targets `MPI_Win_lock` has locked.
    locked: AtomicU32,
    /// Counts the calls towards the next pass of progress. It is a hint, so threads may race for it.
    calls: AtomicU32,
    groups: Mutex<Groups>,
}

#[derive(Default)]
struct Groups {
    /// The targets of `MPI_Win_start`, or those that `MPI_Win_lock_all` has locked so far.
    access: Vec<u32>,
    /// The origins of `MPI_Win_post`.
    exposure: Option<Vec<RemoteWindow>>,
}

#[cold]
fn sync_error(message: impl std::fmt::Display) -> Error {
    Error::new(Class::RmaSync, message)
}

#[inline(always)]
fn from_device(result: Result<(), rankwise_device::Error>) -> Result<()> {
    result.map_err(|error| Error::from_device(&error))
}

impl Window {
    fn groups(&self) -> MutexGuard<'_, Groups> {
        self.epochs.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    fn mode(&self) -> u8 {
        self.epochs.mode.load(Relaxed)
    }

    /// Whether an operation on `target` can be issued with no more ado.
    #[inline(always)]
    pub(super) fn is_open(&self, target: &Target) -> bool {
        self.mode() >= mode::LOCKED_ALL || target.access.load(Acquire) != access::NONE
    }

    /// For a target that [is not open](Self::is_open): takes its lock if `MPI_Win_lock_all` has put that off.
    #[cold]
    pub(super) fn open_for_access(&self, rank: u32, target: &Target) -> Result<()> {
        match self.mode() {
            mode::LOCKING_ALL => {}
            mode::STARTED => return Err(sync_error(format_args!("rank {rank} is not in the group of MPI_Win_start"))),
            _ => {
                return Err(sync_error(format_args!(
                    "no epoch is open on rank {rank}; call MPI_Win_fence, MPI_Win_start, MPI_Win_lock or MPI_Win_lock_all first"
                )));
            }
        }
        from_device(self.device().lock(self.id, target.remote, LockMode::Shared, rank != self.rank()))?;
        let mut groups = self.groups();
        if target.access.swap(access::SHARED, Release) == access::NONE {
            groups.access.push(rank);
        }
        Ok(())
    }

    /// An error unless the window has no access epoch but a fence's, which ends by itself.
    fn require_no_access_epoch(&self) -> Result<()> {
        match self.mode() {
            mode::NONE | mode::FENCED if self.epochs.locked.load(Relaxed) == 0 => Ok(()),
            _ => Err(self.open_epoch_error()),
        }
    }

    #[cold]
    fn open_epoch_error(&self) -> Error {
        sync_error(match self.mode() {
            mode::STARTED => "the epoch of MPI_Win_start is still open; call MPI_Win_complete first",
            mode::NONE | mode::FENCED => "a rank is still locked; call MPI_Win_unlock first",
            _ => "the epoch of MPI_Win_lock_all is still open; call MPI_Win_unlock_all first",
        })
    }

    /// An error if an epoch is open that must be closed before the window is freed.
    pub fn require_no_epoch(&self) -> Result<()> {
        self.require_no_access_epoch()?;
        ensure!(
            self.groups().exposure.is_none(),
            RmaSync,
            "the epoch of MPI_Win_post is still open; call MPI_Win_wait first"
        );
        Ok(())
    }

    /// Orders this process's loads and stores of mapped memory. A rank may poll with such calls alone, so now and then this
    /// makes progress, lets another rank have the core, and looks whether `target` has failed.
    #[inline(always)]
    fn order_memory(&self, target: Option<&Target>) -> Result<()> {
        fence(SeqCst);
        self.advance_now_and_then(target)
    }

    #[inline(always)]
    fn advance_now_and_then(&self, target: Option<&Target>) -> Result<()> {
        #[cold]
        fn advance(window: &Window, target: Option<&Target>) -> Result<()> {
            from_device(window.device().advance_polling(window.id, target.map(|target| target.remote.peer)))
        }
        let calls = self.epochs.calls.load(Relaxed).wrapping_add(1);
        self.epochs.calls.store(calls, Relaxed);
        if calls.is_multiple_of(CALLS_PER_PASS) { advance(self, target) } else { Ok(()) }
    }

    /// Completes the operations at all targets.
    #[inline]
    fn complete_all(&self, is_remote: bool) -> Result<()> {
        if self.mapped_locks.is_some() { Ok(()) } else { from_device(self.device().flush_all(self.id, is_remote)) }
    }

    /// Completes this rank's operations, and waits until all ranks have done so. This is the collective part of
    /// `MPI_Win_free`.
    pub fn complete_and_meet(&self) -> Result<()> {
        let completed = self.complete_all(true);
        let (send, recv) = (Argument::Absent, Argument::Absent);
        let barrier = Arguments { collective: Collective::Barrier, root: Root::None, send, recv, op: None };
        // SAFETY: a barrier has no buffers.
        let met = unsafe { self.comm().collective(&barrier) };
        completed.and(met.inspect_err(|_| self.device().refuse_single_copies()))
    }

    /// `MPI_Win_fence`. An epoch follows unless it `is_last`.
    pub fn fence(&self, is_last: bool) -> Result<()> {
        self.require_no_access_epoch()?;
        self.epochs.mode.store(if is_last { mode::NONE } else { mode::FENCED }, Relaxed);
        self.complete_and_meet()
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<u32>> {
        let ranks = group.translate(&Vec::from_iter(0..group.size()), self.group())?;
        let outsider = || Error::new(Class::Group, "the group has members that are not in the window's group");
        ranks.into_iter().collect::<Option<_>>().ok_or_else(outsider)
    }

    fn remotes(&self, ranks: &[u32]) -> Vec<RemoteWindow> {
        ranks.iter().map(|&rank| self.targets[rank as usize].remote).collect()
    }

    /// `MPI_Win_post`. It `is_checked` unless the program asserts `MPI_MODE_NOCHECK`.
    pub fn post(&self, group: &Group, is_checked: bool) -> Result<()> {
        let origins = self.remotes(&self.ranks_of(group)?);
        {
            let exposure = &mut self.groups().exposure;
            ensure!(exposure.is_none(), RmaSync, "the epoch of MPI_Win_post is still open; call MPI_Win_wait first");
            *exposure = Some(origins.clone());
        }
        if is_checked { from_device(self.device().post(self.id, &origins)) } else { Ok(()) }
    }

    /// `MPI_Win_start`. If it `is_checked`, it waits until all targets have posted.
    pub fn start(&self, group: &Group, is_checked: bool) -> Result<()> {
        self.require_no_access_epoch()?;
        let ranks = self.ranks_of(group)?;
        if is_checked {
            self.device()
                .take_notices(self.id, Notice::Post, &self.remotes(&ranks), true)
                .map_or(Ok(()), from_device)?;
        }
        ranks.iter().for_each(|&rank| self.targets[rank as usize].access.store(access::STARTED, Release));
        self.groups().access = ranks;
        self.epochs.mode.store(mode::STARTED, Relaxed);
        Ok(())
    }

    /// Closes the access epoch of a group, with a `notice` to each of its targets.
    fn close_group(&self, notice: Notice) -> Result<()> {
        let ranks = std::mem::take(&mut self.groups().access);
        ranks.iter().for_each(|&rank| self.targets[rank as usize].access.store(access::NONE, Relaxed));
        self.epochs.mode.store(mode::NONE, Relaxed);
        from_device(self.device().flush(self.id, &self.remotes(&ranks), Some(notice), true))
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Result<()> {
        ensure!(self.mode() == mode::STARTED, RmaSync, "no epoch has been started; call MPI_Win_start first");
        self.close_group(Notice::Complete)
    }

    /// `MPI_Win_wait` if it `is_blocking`, and otherwise `MPI_Win_test`. Returns whether the epoch has ended.
    pub fn wait(&self, is_blocking: bool) -> Result<bool> {
        let origins = self.groups().exposure.clone();
        let origins = origins.ok_or_else(|| sync_error("no epoch has been posted; call MPI_Win_post first"))?;
        let Some(outcome) = self.device().take_notices(self.id, Notice::Complete, &origins, is_blocking) else {
            return Ok(false);
        };
        self.groups().exposure = None;
        from_device(outcome).map(|()| true)
    }

    #[inline(always)]
    fn count_locked(&self, change: i32) {
        let locked = &self.epochs.locked;
        if self.comm().instance().is_threaded() {
            locked.fetch_add(change.cast_unsigned(), Relaxed);
        } else {
            locked.store(locked.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }

    #[inline(always)]
    fn acquire(&self, rank: u32, target: &Target, lock: LockMode) -> Result<()> {
        #[inline(never)]
        fn wait(window: &Window, rank: usize, target: &Target, lock: LockMode) -> Result<()> {
            from_device(match &window.mapped_locks {
                Some(locks) => window.device().lock_mapped(window.id, (locks, window.comm().peers()), rank, lock),
                None => window.device().lock(window.id, target.remote, lock, false),
            })
        }
        let is_taken = self.mapped_locks.as_ref().is_some_and(|locks| locks.try_lock(rank as usize, lock, false));
        if is_taken { Ok(()) } else { wait(self, rank as usize, target, lock) }
    }

    /// `MPI_Win_lock`. It returns with the lock held, unless the program asserts that it need not be `checked`.
    #[inline]
    pub fn lock(&self, rank: u32, lock: LockMode, is_checked: bool) -> Result<()> {
        let target = self.target(rank)?;
        match self.mode() {
            mode::NONE => {}
            mode::FENCED => self.epochs.mode.store(mode::NONE, Relaxed),
            _ => return Err(self.open_epoch_error()),
        }
        if target.access.load(Relaxed) != access::NONE {
            return Err(sync_error(format_args!("rank {rank} is locked already; call MPI_Win_unlock first")));
        }
        let access = match lock {
            _ if !is_checked => access::UNCHECKED,
            LockMode::Shared => access::SHARED,
            LockMode::Exclusive => access::EXCLUSIVE,
        };
        if is_checked {
            self.acquire(rank, target, lock)?;
        }
        target.access.store(access, Release);
        self.count_locked(1);
        Ok(())
    }

    /// `MPI_Win_unlock`.
    #[inline]
    pub fn unlock(&self, rank: u32) -> Result<()> {
        let target = self.target(rank)?;
        let lock = match (self.mode(), target.access.load(Relaxed)) {
            (mode::NONE, access::SHARED) => Some(LockMode::Shared),
            (mode::NONE, access::EXCLUSIVE) => Some(LockMode::Exclusive),
            (mode::NONE, access::UNCHECKED) => None,
            _ => return Err(sync_error(format_args!("rank {rank} is not locked; call MPI_Win_lock first"))),
        };
        let outcome = match (&self.mapped_locks, lock) {
            (Some(locks), Some(lock)) => {
                locks.unlock(rank as usize, lock);
                self.advance_now_and_then(Some(target))
            }
            (_, None) => self.flush_target(target, true),
            (None, Some(_)) => {
                from_device(self.device().flush(self.id, slice::from_ref(&target.remote), Some(Notice::Unlock), true))
            }
        };
        target.access.store(access::NONE, Relaxed);
        self.count_locked(-1);
        outcome
    }

    /// `MPI_Win_lock_all`. A target that keeps its own lock is asked for it only at the first operation, so the window
    /// connects to no rank that it does not touch.
    pub fn lock_all(&self, is_checked: bool) -> Result<()> {
        self.require_no_access_epoch()?;
        match &self.mapped_locks {
            _ if !is_checked => self.epochs.mode.store(mode::UNCHECKED_ALL, Relaxed),
            Some(locks) => {
                for (rank, target) in (0..).zip(&self.targets) {
                    let undo = |_: &Error| (0..rank as usize).for_each(|taken| locks.unlock(taken, LockMode::Shared));
                    self.acquire(rank, target, LockMode::Shared).inspect_err(undo)?;
                }
                self.epochs.mode.store(mode::LOCKED_ALL, Relaxed);
            }
            None => {
                self.epochs.mode.store(mode::LOCKING_ALL, Relaxed);
                // The program may load and store its own part with no further call.
                let opened = self.open_for_access(self.rank(), &self.targets[self.rank() as usize]);
                opened.inspect_err(|_| self.epochs.mode.store(mode::NONE, Relaxed))?;
            }
        }
        Ok(())
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        match (self.mode(), &self.mapped_locks) {
            (mode::LOCKING_ALL, _) => return self.close_group(Notice::Unlock),
            (mode::LOCKED_ALL, Some(locks)) => {
                (0..self.targets.len()).for_each(|rank| locks.unlock(rank, LockMode::Shared))
            }
            (mode::UNCHECKED_ALL, _) => {}
            _ => return Err(sync_error("the window is not locked; call MPI_Win_lock_all first")),
        }
        self.epochs.mode.store(mode::NONE, Relaxed);
        self.complete_all(true).and(self.order_memory(None))
    }

    #[inline(always)]
    fn require_some_epoch(&self) -> Result<()> {
        if self.mode() == mode::NONE && self.epochs.locked.load(Relaxed) == 0 {
            return Err(sync_error("a flush needs an epoch; call MPI_Win_lock or MPI_Win_lock_all first"));
        }
        Ok(())
    }

    #[inline(always)]
    fn flush_target(&self, target: &Target, is_remote: bool) -> Result<()> {
        match target.mapped {
            Some(_) if is_remote => self.order_memory(Some(target)),
            Some(_) => self.advance_now_and_then(Some(target)),
            None => self.flush_unmapped(target, is_remote),
        }
    }

    #[inline(never)]
    pub(super) fn flush_unmapped(&self, target: &Target, is_remote: bool) -> Result<()> {
        from_device(self.device().flush(self.id, slice::from_ref(&target.remote), None, is_remote))?;
        // A flush after the kernel's copy has had nothing to wait for.
        self.advance_now_and_then(None)
    }

    /// `MPI_Win_flush` if it `is_remote`, and otherwise `MPI_Win_flush_local`.
    #[inline(always)]
    pub fn flush(&self, rank: u32, is_remote: bool) -> Result<()> {
        let target = self.target(rank)?;
        self.require_some_epoch()?;
        self.flush_target(target, is_remote)
    }

    /// `MPI_Win_flush_all` if it `is_remote`, and otherwise `MPI_Win_flush_local_all`.
    pub fn flush_all(&self, is_remote: bool) -> Result<()> {
        self.require_some_epoch()?;
        self.complete_all(is_remote).and(self.order_memory(None))
    }

    /// `MPI_Win_sync`.
    pub fn sync(&self) -> Result<()> {
        self.order_memory(None)
    }
}
