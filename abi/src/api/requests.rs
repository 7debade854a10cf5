//! Starting, completing and freeing requests.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::{self as core, Poll};

use crate::class::Class;
use crate::error::{Error, Result, error};
use crate::handle::Handle;
use crate::objects::{GeneralizedFunctions, NewRequest, Request};
use crate::pointer::{Address, Array, ArrayOut, Callback, StatusOut, unsigned};
use crate::{Abi, fallible, lifecycle};

type Slot<A> = Cell<Handle<A, Request>>;

/// Whether a call waits for requests to complete, or just looks.
#[derive(Clone, Copy, PartialEq)]
enum Blocking {
    Wait,
    Test,
}

impl Blocking {
    #[inline(always)]
    fn until<R>(self, ready: impl Fn(&Poll) -> Option<R>) -> Result<Option<R>> {
        let instance = lifecycle::instance()?;
        Ok(if self == Self::Wait { Some(instance.wait_until(ready)) } else { instance.test(ready) })
    }
}

/// Whether a call completes the requests that have ended, or leaves them for another.
#[derive(Clone, Copy)]
enum Action {
    Complete,
    GetStatus,
}

impl Action {
    #[inline(always)]
    fn report<A: Abi>(self, slot: &Slot<A>, status: StatusOut<A>) -> Result {
        match self {
            Self::Complete => Request::wait(slot, status),
            Self::GetStatus => Request::get_status(slot.get(), status),
        }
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
fn is_complete_if_active<A: Abi>(slot: &Slot<A>, poll: &Poll) -> Option<bool> {
    slot.get().find().filter(|request| request.core.is_active()).map(|request| request.core.is_complete(poll))
}

/// Reports on each request in turn. If any fails, or if `always_sets_error`, every status gets its own request's error code.
#[inline(always)]
fn report_each<'call, A: Abi>(
    (action, always_sets_error): (Action, bool),
    slots: impl Iterator<Item = &'call Slot<A>>,
    status: impl Fn(usize) -> StatusOut<'call, A>,
) -> Result {
    let mut first_error = None;
    for (position, slot) in slots.enumerate() {
        match action.report(slot, status(position)) {
            Ok(()) if first_error.is_none() && !always_sets_error => {}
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
    if error.0.target.is_some_and(|target| target.is_fatal::<A>()) {
        return Err(error);
    }
    let Error(failure) = error;
    let mut summary = error!(InStatus, "{}", failure.message).raised_on(failure.target);
    status(position).set_error(*summary.0.handler_code.insert(failure.into_code::<A>()));
    if first_error.is_none() {
        (0..position).for_each(|earlier| status(earlier).set_error(A::SUCCESS));
        *first_error = Some(summary);
    }
    Ok(())
}

#[inline(always)]
pub fn wait<A: Abi>(request: &Slot<A>, status: StatusOut<A>) -> Result {
    Request::wait(request, status)?;
    advance_others();
    Ok(())
}

/// Completing a request that has ended makes no progress, yet every blocking call must advance the other operations.
#[inline(always)]
fn advance_others() {
    if let Ok(instance) = lifecycle::instance() {
        instance.advance_others();
    }
}

pub fn test<A: Abi>(request: &Slot<A>, flag: &Cell<c_int>, status: StatusOut<A>) -> Result {
    let is_complete = match request.get().if_active()? {
        Some(request) => Blocking::Test.until(|poll| request.core.is_complete(poll).then_some(()))?.is_some(),
        None => true,
    };
    flag.set(is_complete.into());
    if is_complete { Request::wait(request, status) } else { Ok(()) }
}

pub fn request_get_status<A: Abi>(request: Handle<A, Request>, flag: &Cell<c_int>, status: StatusOut<A>) -> Result {
    if request.if_active()?.is_none() {
        flag.set(1);
        status.set_empty();
        return Ok(());
    }
    // Another thread may complete the request meanwhile, so it is looked up again under the device's lock.
    let slot = Cell::new(request);
    let is_complete =
        Blocking::Test.until(|poll| (is_complete_if_active(&slot, poll) != Some(false)).then_some(()))?.is_some();
    flag.set(is_complete.into());
    if is_complete { Request::get_status(request, status) } else { Ok(()) }
}

/// MPICH sets each status's error field here even when all went well, though in no other call, and programs check it.
#[inline]
pub fn waitall<A: Abi>(count: c_int, requests: ArrayOut<Handle<A, Request>>, statuses: ArrayOut<A::Status>) -> Result {
    let (slots, _) = checked(count, &requests)?;
    report_each((Action::Complete, true), slots.iter(), StatusOut::each_of(&statuses, slots.len())?)?;
    advance_others();
    Ok(())
}

fn all<A: Abi>(
    action: Action,
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    flag: &Cell<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    let (slots, _) = checked(count, &requests)?;
    lifecycle::instance()?.advance_before_scan(slots.len());
    let all = Blocking::Test
        .until(|poll| slots.iter().all(|slot| is_complete_if_active(slot, poll) != Some(false)).then_some(()))?;
    flag.set(all.is_some().into());
    all.map_or(Ok(()), |()| report_each((action, false), slots.iter(), StatusOut::each_of(&statuses, slots.len())?))
}

pub fn testall<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    flag: &Cell<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    all(Action::Complete, count, requests, flag, statuses)
}

/// Passes a copy of an array that must not change to a function that may change its argument.
fn with_copy<A: Abi>(
    count: c_int,
    requests: Array<Handle<A, Request>>,
    call: impl FnOnce(ArrayOut<Handle<A, Request>>) -> Result,
) -> Result {
    let mut copy = fallible::collect(requests.first(unsigned(count, "count", Class::Count)?)?.iter().copied())?;
    // SAFETY: the copy has `count` entries, and outlives the call.
    call(unsafe { ArrayOut::new(copy.as_mut_ptr(), requests.name) })
}

pub fn request_get_status_all<A: Abi>(
    count: c_int,
    requests: Array<Handle<A, Request>>,
    flag: &Cell<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    with_copy(count, requests, |requests| all(Action::GetStatus, count, requests, flag, statuses))
}

/// Reports on the first request that has ended. Raises `flag` unless some are active and none has completed.
fn any<A: Abi>(
    (blocking, action): (Blocking, Action),
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    which: &Cell<c_int>,
    flag: &Cell<c_int>,
    status: StatusOut<A>,
) -> Result {
    let (slots, any_is_active) = checked(count, &requests)?;
    let find = |poll: &Poll| slots.iter().position(|slot| is_complete_if_active(slot, poll) == Some(true));
    let found = if any_is_active { blocking.until(find)? } else { None };
    which.set(found.map_or(A::UNDEFINED, |index| index as c_int));
    flag.set((found.is_some() || !any_is_active).into());
    if !any_is_active {
        advance_others();
        status.set_empty();
    }
    found.map_or(Ok(()), |index| action.report(&slots[index], status))
}

pub fn waitany<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    which: &Cell<c_int>,
    status: StatusOut<A>,
) -> Result {
    any((Blocking::Wait, Action::Complete), count, requests, which, &Cell::default(), status)
}

pub fn testany<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    which: &Cell<c_int>,
    flag: &Cell<c_int>,
    status: StatusOut<A>,
) -> Result {
    any((Blocking::Test, Action::Complete), count, requests, which, flag, status)
}

pub fn request_get_status_any<A: Abi>(
    count: c_int,
    requests: Array<Handle<A, Request>>,
    which: &Cell<c_int>,
    flag: &Cell<c_int>,
    status: StatusOut<A>,
) -> Result {
    with_copy(count, requests, |requests| {
        any((Blocking::Test, Action::GetStatus), count, requests, which, flag, status)
    })
}

/// Reports on every request that has ended.
fn some<A: Abi>(
    (blocking, action): (Blocking, Action),
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    outcount: &Cell<c_int>,
    indices: ArrayOut<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    let (slots, any_is_active) = checked(count, &requests)?;
    if !any_is_active {
        advance_others();
        outcount.set(A::UNDEFINED);
        return Ok(());
    }
    let (indices, status) = (indices.first(slots.len())?, StatusOut::each_of(&statuses, slots.len())?);
    let list = |poll: &Poll| {
        let mut found = 0;
        for index in (0..slots.len()).filter(|&index| is_complete_if_active(&slots[index], poll) == Some(true)) {
            indices[found].set(index as c_int);
            found += 1;
        }
        (found > 0).then_some(found)
    };
    lifecycle::instance()?.advance_before_scan(slots.len());
    // A wait looks before it makes progress, and would leave out those whose data is at hand.
    let found = match Blocking::Test.until(list)? {
        None if blocking == Blocking::Wait => blocking.until(list)?,
        found => found,
    };
    let found = found.unwrap_or(0);
    outcount.set(found as c_int);
    report_each((action, false), indices[..found].iter().map(|index| &slots[index.get() as usize]), status)
}

pub fn waitsome<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    outcount: &Cell<c_int>,
    indices: ArrayOut<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    some((Blocking::Wait, Action::Complete), count, requests, outcount, indices, statuses)
}

pub fn testsome<A: Abi>(
    count: c_int,
    requests: ArrayOut<Handle<A, Request>>,
    outcount: &Cell<c_int>,
    indices: ArrayOut<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    some((Blocking::Test, Action::Complete), count, requests, outcount, indices, statuses)
}

pub fn request_get_status_some<A: Abi>(
    count: c_int,
    requests: Array<Handle<A, Request>>,
    outcount: &Cell<c_int>,
    indices: ArrayOut<c_int>,
    statuses: ArrayOut<A::Status>,
) -> Result {
    let mode = (Blocking::Test, Action::GetStatus);
    with_copy(count, requests, |requests| some(mode, count, requests, outcount, indices, statuses))
}

pub fn start<A: Abi>(request: &Slot<A>) -> Result {
    request.get().get()?.start(false)
}

pub fn startall<A: Abi>(count: c_int, requests: ArrayOut<Handle<A, Request>>) -> Result {
    let started = checked(count, &requests)?.0.iter().try_for_each(|request| request.get().get()?.start(true));
    lifecycle::instance()?.end_batch();
    started
}

pub fn cancel<A: Abi>(request: &Slot<A>) -> Result {
    Request::cancel(request.get())
}

pub fn request_free<A: Abi>(request: &Slot<A>) -> Result {
    Request::free(request)
}

pub fn grequest_start<A: Abi>(
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: Address,
    request: &Slot<A>,
) -> Result {
    let (instance, request) = (lifecycle::instance()?, NewRequest::reserve(request, None)?);
    let functions = GeneralizedFunctions::<A>::new([query, free, cancel], state.opaque());
    request.publish(core::Request::generalized(instance, functions))
}

pub fn grequest_complete<A: Abi>(request: Handle<A, Request>) -> Result {
    Request::complete_generalized(request)
}
