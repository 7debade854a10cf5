//! Put, get and the accumulates, with and without a request.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::{self as core, Buffer, Status, TargetBuffer, UpdateKind};

use super::epochs::on_target;
use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::objects::{Datatype, ErrorTarget, NewRequest, Op, Request, Win};
use crate::pointer::{Address, unsigned};

/// An address, a count and a datatype.
type Origin<A> = (Address, isize, Handle<A, Datatype>);
/// A rank, a displacement, a count and a datatype.
type Target<A> = (c_int, isize, isize, Handle<A, Datatype>);
/// The request of an operation that has been asked for one, unless it has completed.
type Issued = Result<Option<core::Request>>;

/// A buffer that is not used for `MPI_PROC_NULL` may then be null.
#[inline(always)]
fn buffer<'call, A: Abi>((address, count, datatype): Origin<A>, (rank, ..): Target<A>) -> Result<Buffer<'call>> {
    address.unused_if(rank == A::PROC_NULL).buffer(count, datatype)
}

#[inline(always)]
fn issue<A: Abi>(
    (rank, displacement, count, datatype): Target<A>,
    win: Handle<A, Win>,
    call: impl FnOnce(&Win, TargetBuffer) -> core::Result<Option<core::Request>>,
) -> Issued {
    let count = unsigned(count, "target_count", Class::Count)?;
    let layout = datatype.committed_for(count)?;
    on_target(
        win,
        rank,
        #[inline(always)]
        |win, rank| call(win, TargetBuffer { rank, displacement, count, layout }),
    )
}

#[inline(always)]
fn with_request<A: Abi>(win: Handle<A, Win>, out: &Cell<Handle<A, Request>>, issue: impl FnOnce() -> Issued) -> Result {
    let request = NewRequest::reserve(out, ErrorTarget::of(win))?;
    request.publish(issue()?.unwrap_or(core::Request::completed(Status::EMPTY)))
}

#[inline(always)]
fn issue_put<A: Abi>(origin: Origin<A>, target: Target<A>, win: Handle<A, Win>, wants_request: bool) -> Issued {
    let origin = buffer(origin, target)?;
    // SAFETY: MPI forbids the program to change or free the buffer until the operation has completed.
    issue(
        target,
        win,
        #[inline(always)]
        |win, target| unsafe { win.put(origin, target, wants_request) },
    )
}

#[inline(always)]
fn issue_get<A: Abi>(origin: Origin<A>, target: Target<A>, win: Handle<A, Win>, wants_request: bool) -> Issued {
    let origin = buffer(origin, target)?;
    // SAFETY: MPI forbids the program to touch or free the buffer until the operation has completed.
    issue(
        target,
        win,
        #[inline(always)]
        |win, target| unsafe { win.get(origin, target, wants_request) },
    )
}

/// The origin's arguments mean nothing for `MPI_NO_OP`.
#[inline(always)]
fn issue_accumulate<A: Abi>(
    (origin, result): (Origin<A>, Option<Origin<A>>),
    target: Target<A>,
    op: Handle<A, Op>,
    win: Handle<A, Win>,
    wants_request: bool,
) -> Issued {
    let kind = op.get()?.for_accumulate()?;
    let origin = if kind == UpdateKind::NoOp { None } else { Some(buffer(origin, target)?) };
    let result = if let Some(result) = result { Some(buffer(result, target)?) } else { None };
    // SAFETY: MPI forbids the program to touch or free the buffers until the operation has completed.
    issue(
        target,
        win,
        #[inline(always)]
        |win, target| unsafe { win.accumulate((kind, origin), result, target, wants_request) },
    )
}

#[inline(always)]
pub fn put<A: Abi>(
    origin: Address,
    origin_count: isize,
    origin_type: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    count: isize,
    datatype: Handle<A, Datatype>,
    win: Handle<A, Win>,
) -> Result {
    issue_put((origin, origin_count, origin_type), (rank, displacement, count, datatype), win, false).map(drop)
}

pub fn rput<A: Abi>(
    origin: Address,
    origin_count: isize,
    origin_type: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    count: isize,
    datatype: Handle<A, Datatype>,
    win: Handle<A, Win>,
    request: &Cell<Handle<A, Request>>,
) -> Result {
    with_request(win, request, || {
        issue_put((origin, origin_count, origin_type), (rank, displacement, count, datatype), win, true)
    })
}

#[inline(always)]
pub fn get<A: Abi>(
    origin: Address,
    origin_count: isize,
    origin_type: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    count: isize,
    datatype: Handle<A, Datatype>,
    win: Handle<A, Win>,
) -> Result {
    issue_get((origin, origin_count, origin_type), (rank, displacement, count, datatype), win, false).map(drop)
}

pub fn rget<A: Abi>(
    origin: Address,
    origin_count: isize,
    origin_type: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    count: isize,
    datatype: Handle<A, Datatype>,
    win: Handle<A, Win>,
    request: &Cell<Handle<A, Request>>,
) -> Result {
    with_request(win, request, || {
        issue_get((origin, origin_count, origin_type), (rank, displacement, count, datatype), win, true)
    })
}

#[inline(always)]
pub fn accumulate<A: Abi>(
    origin: Address,
    origin_count: isize,
    origin_type: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    win: Handle<A, Win>,
) -> Result {
    issue_accumulate(((origin, origin_count, origin_type), None), (rank, displacement, count, datatype), op, win, false)
        .map(drop)
}

pub fn raccumulate<A: Abi>(
    origin: Address,
    origin_count: isize,
    origin_type: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    win: Handle<A, Win>,
    request: &Cell<Handle<A, Request>>,
) -> Result {
    with_request(win, request, || {
        issue_accumulate(
            ((origin, origin_count, origin_type), None),
            (rank, displacement, count, datatype),
            op,
            win,
            true,
        )
    })
}

#[inline(always)]
pub fn get_accumulate<A: Abi>(
    origin: Address,
    origin_count: isize,
    origin_type: Handle<A, Datatype>,
    result: Address,
    result_count: isize,
    result_type: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    win: Handle<A, Win>,
) -> Result {
    issue_accumulate(
        ((origin, origin_count, origin_type), Some((result, result_count, result_type))),
        (rank, displacement, count, datatype),
        op,
        win,
        false,
    )
    .map(drop)
}

pub fn rget_accumulate<A: Abi>(
    origin: Address,
    origin_count: isize,
    origin_type: Handle<A, Datatype>,
    result: Address,
    result_count: isize,
    result_type: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    count: isize,
    datatype: Handle<A, Datatype>,
    op: Handle<A, Op>,
    win: Handle<A, Win>,
    request: &Cell<Handle<A, Request>>,
) -> Result {
    with_request(win, request, || {
        issue_accumulate(
            ((origin, origin_count, origin_type), Some((result, result_count, result_type))),
            (rank, displacement, count, datatype),
            op,
            win,
            true,
        )
    })
}

#[inline(always)]
pub fn fetch_and_op<A: Abi>(
    origin: Address,
    result: Address,
    datatype: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    op: Handle<A, Op>,
    win: Handle<A, Win>,
) -> Result {
    let buffers = ((origin, 1, datatype), Some((result, 1, datatype)));
    issue_accumulate(buffers, (rank, displacement, 1, datatype), op, win, false).map(drop)
}

pub fn compare_and_swap<A: Abi>(
    origin: Address,
    compare: Address,
    result: Address,
    datatype: Handle<A, Datatype>,
    rank: c_int,
    displacement: isize,
    win: Handle<A, Win>,
) -> Result {
    ensure!(datatype.get()?.is_predefined(), Type, "compare-and-swap takes a predefined datatype");
    let target = (rank, displacement, 1, datatype);
    let base = |address| buffer((address, 1, datatype), target).map(|buffer| buffer.base);
    let buffers = [base(origin)?, base(compare)?, base(result)?];
    // SAFETY: MPI forbids the program to touch or free the buffers until the operation has completed.
    issue(target, win, |win, target| unsafe { win.compare_and_swap(buffers, target, false) }).map(drop)
}
