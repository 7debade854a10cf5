//! The calls that open and close epochs on a window, and the flushes.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::LockMode;

use crate::Abi;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::objects::{Group, Win};

/// Whether `assertions` has `wanted`. Those that a call has no use for are ignored, as in MPICH.
#[inline(always)]
fn asserts<A: Abi>(assertions: c_int, wanted: c_int) -> Result<bool> {
    let known = A::MODE_NOCHECK | A::MODE_NOSTORE | A::MODE_NOPUT | A::MODE_NOPRECEDE | A::MODE_NOSUCCEED;
    ensure!(assertions & !known == 0, Assert, "assert is {assertions}; use 0 or the MPI_MODE_NO constants");
    Ok(assertions & wanted != 0)
}

/// Runs `call` on the target's rank, unless that is `MPI_PROC_NULL`. A negative rank is out of range as an unsigned number.
#[inline(always)]
pub(super) fn on_target<A: Abi, R: Default>(
    win: Handle<A, Win>,
    rank: c_int,
    call: impl FnOnce(&Win, u32) -> rankwise_core::Result<R>,
) -> Result<R> {
    let win = win.get()?;
    if rank == A::PROC_NULL { Ok(R::default()) } else { Ok(call(win, rank.cast_unsigned())?) }
}

pub fn win_fence<A: Abi>(assertions: c_int, win: Handle<A, Win>) -> Result {
    Ok(win.get()?.fence(asserts::<A>(assertions, A::MODE_NOSUCCEED)?)?)
}

pub fn win_post<A: Abi>(group: Handle<A, Group>, assertions: c_int, win: Handle<A, Win>) -> Result {
    Ok(win.get()?.post(group.get()?, !asserts::<A>(assertions, A::MODE_NOCHECK)?)?)
}

pub fn win_start<A: Abi>(group: Handle<A, Group>, assertions: c_int, win: Handle<A, Win>) -> Result {
    Ok(win.get()?.start(group.get()?, !asserts::<A>(assertions, A::MODE_NOCHECK)?)?)
}

pub fn win_complete<A: Abi>(win: Handle<A, Win>) -> Result {
    Ok(win.get()?.complete()?)
}

pub fn win_wait<A: Abi>(win: Handle<A, Win>) -> Result {
    Ok(win.get()?.wait(true).map(drop)?)
}

pub fn win_test<A: Abi>(win: Handle<A, Win>, flag: &Cell<c_int>) -> Result {
    flag.set(win.get()?.wait(false)?.into());
    Ok(())
}

#[inline(always)]
pub fn win_lock<A: Abi>(lock_type: c_int, rank: c_int, assertions: c_int, win: Handle<A, Win>) -> Result {
    let is_known = lock_type == A::LOCK_SHARED || lock_type == A::LOCK_EXCLUSIVE;
    ensure!(is_known, LockType, "lock_type is {lock_type}; use MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE");
    let mode = if lock_type == A::LOCK_SHARED { LockMode::Shared } else { LockMode::Exclusive };
    let is_checked = !asserts::<A>(assertions, A::MODE_NOCHECK)?;
    on_target(
        win,
        rank,
        #[inline(always)]
        |win, rank| win.lock(rank, mode, is_checked),
    )
}

#[inline(always)]
pub fn win_unlock<A: Abi>(rank: c_int, win: Handle<A, Win>) -> Result {
    on_target(
        win,
        rank,
        #[inline(always)]
        |win, rank| win.unlock(rank),
    )
}

pub fn win_lock_all<A: Abi>(assertions: c_int, win: Handle<A, Win>) -> Result {
    Ok(win.get()?.lock_all(!asserts::<A>(assertions, A::MODE_NOCHECK)?)?)
}

pub fn win_unlock_all<A: Abi>(win: Handle<A, Win>) -> Result {
    Ok(win.get()?.unlock_all()?)
}

#[inline(always)]
pub fn win_flush<A: Abi>(rank: c_int, win: Handle<A, Win>) -> Result {
    on_target(
        win,
        rank,
        #[inline(always)]
        |win, rank| win.flush(rank, true),
    )
}

#[inline(always)]
pub fn win_flush_local<A: Abi>(rank: c_int, win: Handle<A, Win>) -> Result {
    on_target(
        win,
        rank,
        #[inline(always)]
        |win, rank| win.flush(rank, false),
    )
}

pub fn win_flush_all<A: Abi>(win: Handle<A, Win>) -> Result {
    Ok(win.get()?.flush_all(true)?)
}

pub fn win_flush_local_all<A: Abi>(win: Handle<A, Win>) -> Result {
    Ok(win.get()?.flush_all(false)?)
}

pub fn win_sync<A: Abi>(win: Handle<A, Win>) -> Result {
    Ok(win.get()?.sync()?)
}
