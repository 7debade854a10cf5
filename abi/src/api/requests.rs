//! Starting, completing and freeing requests.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise::raw::Poll;

use crate::class::Class;
use crate::error::{Error, Result, error};
use crate::handle::Handle;
use crate::objects::Request;
use crate::pointer::{ArrayOut, StatusOut, unsigned};
use crate::{Abi, code, lifecycle};

type Slot<A> = Cell<Handle<A, Request>>;

/// Whether a call waits for requests to complete, or just looks.
#[derive(Clone, Copy, PartialEq)]
enum Patience {
    Wait,
    Test,
}

impl Patience {
    #[inline(always)]
    fn until<R>(self, ready: impl Fn(&Poll) -> Option<R>) -> Result<Option<R>> {
        let runtime = lifecycle::running()?.runtime;
        Ok(if self == Self::Wait { Some(runtime.wait_until(ready)) } else { runtime.test(ready) })
    }
}

/// The program's requests, all valid, and whether any is active.
#[inline(always)]
fn checked<'call, A: Abi>(count: c_int, requests: &ArrayOut<Handle<A, Request>>) -> Result<(&'call [Slot<A>], bool)> {
    let slots = requests.first(unsigned(count, "count", Class::Count)?)?;
    let mut any_is_active = false;
    for slot in slots {
        any_is_active |= slot.get().if_active()?.is_some();
    }
    Ok((slots, any_is_active))
}

/// Whether a checked request has completed, or `None` if it is not active.
#[inline(always)]
fn progress<A: Abi>(slot: &Slot<A>, poll: &Poll) -> Option<bool> {
    slot.get().find().filter(|request| request.active().is_some()).map(|request| request.is_complete(poll))
}

/// Waits for each request in turn. If any fails, every status gets its own request's error code.
#[inline(always)]
fn wait_each<'call, A: Abi>(
    slots: impl Iterator<Item = &'call Slot<A>>,
    status: impl Fn(usize) -> StatusOut<'call, A>,
) -> Result {
    let mut first_error = None;
    for (position, slot) in slots.enumerate() {
        match Request::wait(slot, status(position)) {
            Ok(()) if first_error.is_none() => {}
            Ok(()) => status(position).set_error(A::SUCCESS),
            Err(error) => note_failure(error, position, &status, &mut first_error)?,
        }
    }
    first_error.map_or(Ok(()), Err)
}

/// Records a failure among several requests, unless it will end the job, which must not wait for the others.
#[cold]
fn note_failure<'call, A: Abi>(
    error: Error,
    position: usize,
    status: &dyn Fn(usize) -> StatusOut<'call, A>,
    first_error: &mut Option<Error>,
) -> Result {
    if error.0.route.is_some_and(|route| route.is_fatal::<A>()) {
        return Err(error);
    }
    let Error(failure) = error;
    if first_error.is_none() {
        (0..position).for_each(|earlier| status(earlier).set_error(A::SUCCESS));
        *first_error = Some(error!(InStatus, "{}", failure.message).routed(failure.route));
    }
    status(position).set_error(code::issue::<A>(failure.class, failure.message));
    Ok(())
}

#[inline(always)]
pub fn wait<A: Abi>(request: &Slot<A>, status: StatusOut<A>) -> Result {
    Request::wait(request, status)
}

pub fn test<A: Abi>(request: &Slot<A>, flag: &Cell<c_int>, status: StatusOut<A>) -> Result {
    let is_complete = match request.get().if_active()? {
        Some(request) => Patience::Test.until(|poll| request.is_complete(poll).then_some(()))?.is_some(),
        None => true,
    };
    flag.set(is_complete.into());
    if is_complete { Request::wait(request, status) } else { Ok(()) }
}

#[inline]
pub fn waitall<A: Abi>(count: c_int, requests: ArrayOut<Handle<A, Request>>, statuses: ArrayOut<A::Status>) -> Result {
    let (slots, _) = checked(count, &requests)?;
    wait_each(slots.iter(), StatusOut::each_of(&statuses, slots.len())?)
}

pub fn testall<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    flag: &Cell<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    let (slots, _) = checked(count, &requests)?;
    let all =
        Patience::Test.until(|poll| slots.iter().all(|slot| progress(slot, poll) != Some(false)).then_some(()))?;
    flag.set(all.is_some().into());
    all.map_or(Ok(()), |()| waitall(count, requests, statuses))
}

/// Completes the first request that can be. Raises `flag` unless some are active and none has completed.
fn any<A: Abi>(
    patience: Patience,
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    which: &Cell<c_int>,
    flag: &Cell<c_int>,
    status: StatusOut<A>,
) -> Result {
    let (slots, any_is_active) = checked(count, &requests)?;
    let find = |poll: &Poll| slots.iter().position(|slot| progress(slot, poll) == Some(true));
    let found = if any_is_active { patience.until(find)? } else { None };
    which.set(found.map_or(A::UNDEFINED, |index| index as c_int));
    flag.set((found.is_some() || !any_is_active).into());
    if !any_is_active {
        status.set_empty();
    }
    found.map_or(Ok(()), |index| Request::wait(&slots[index], status))
}

pub fn waitany<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    which: &Cell<c_int>,
    status: StatusOut<A>,
) -> Result {
    any(Patience::Wait, count, requests, which, &Cell::default(), status)
}

pub fn testany<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    which: &Cell<c_int>,
    flag: &Cell<c_int>,
    status: StatusOut<A>,
) -> Result {
    any(Patience::Test, count, requests, which, flag, status)
}

/// Completes every request that can be.
fn some<A: Abi>(
    patience: Patience,
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    outcount: &Cell<c_int>,
    indices: ArrayOut<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    let (slots, any_is_active) = checked(count, &requests)?;
    if !any_is_active {
        outcount.set(A::UNDEFINED);
        return Ok(());
    }
    let (indices, status) = (indices.first(slots.len())?, StatusOut::each_of(&statuses, slots.len())?);
    let list = |poll: &Poll| {
        let mut found = 0;
        for index in (0..slots.len()).filter(|&index| progress(&slots[index], poll) == Some(true)) {
            indices[found].set(index as c_int);
            found += 1;
        }
        (found > 0).then_some(found)
    };
    let found = patience.until(list)?.unwrap_or(0);
    outcount.set(found as c_int);
    wait_each(indices[..found].iter().map(|index| &slots[index.get() as usize]), status)
}

pub fn waitsome<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    outcount: &Cell<c_int>,
    indices: ArrayOut<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    some(Patience::Wait, count, requests, outcount, indices, statuses)
}

pub fn testsome<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    outcount: &Cell<c_int>,
    indices: ArrayOut<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    some(Patience::Test, count, requests, outcount, indices, statuses)
}

pub fn start<A: Abi>(request: &Slot<A>) -> Result {
    let request = request.get().get()?;
    request.start().map_err(|error| request.blame(error))
}

pub fn startall<A: Abi>(count: c_int, requests: ArrayOut<Handle<A, Request>>) -> Result {
    checked(count, &requests)?.0.iter().try_for_each(start)
}

/// Only a receive that has not matched is ever cancelled.
pub fn cancel<A: Abi>(request: &Slot<A>) -> Result {
    if let Some(active) = request.get().get()?.active() {
        active.cancel();
    }
    Ok(())
}

pub fn request_free<A: Abi>(request: &Slot<A>) -> Result {
    Request::free(request)
}
