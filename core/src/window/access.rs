//! Put, get and the accumulates.
//!
//! Each checks its epoch and its range before it touches any memory. With `wants_request`, it returns a request unless it
//! has completed at the origin already; otherwise the origin's buffers are in use until the next flush.

use std::ops::Range;
use std::sync::Arc;

use rankwise_datatype::{Layout, Primitive};
use rankwise_device::{Access, MappedPart, Region, RmaOperation as Operation, Route, Started, Update, UpdateKind};

use super::{Flavor, Target, Window};
use crate::buffer::{Buffer, product};
use crate::error::{Class, Error, Result};
use crate::request::Request;
use crate::staging::BounceBuffer;
use crate::status::StatusKind;
use crate::{ensure, memory_type, op};

/// `count` elements of `layout` in a window.
#[derive(Clone, Copy)]
pub struct TargetBuffer<'a> {
    /// The target's rank.
    pub rank: u32,
    /// Where the buffer begins, in the target's displacement units. In a dynamic window it is an address.
    pub displacement: isize,
    /// The number of elements.
    pub count: usize,
    /// One element.
    pub layout: &'a Arc<Layout>,
}

/// The first `len` packed bytes of a buffer that begins at `offset` in a target's part, and lies within that.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub(super) rank: u32,
    pub(super) target: &'a Target,
    pub(super) offset: usize,
    pub(super) layout: &'a Arc<Layout>,
    pub(super) len: usize,
}

impl Located<'_> {
    #[inline(always)]
    fn region(&self, part: &MappedPart) -> Region {
        // SAFETY: the bytes lie in the part, which lasts as long as the window. MPI's rules keep other accesses apart.
        unsafe { Region::typed(part.at(self.offset), self.layout, self.len) }
    }
}

impl TargetBuffer<'_> {
    #[inline(always)]
    fn bytes(&self) -> Result<usize> {
        product(self.count, self.layout.size())
    }

    /// The least range that holds its first `len` packed bytes, relative to its start. There is at least one.
    #[inline(never)]
    fn exact_span(&self, len: usize) -> Range<i128> {
        let (mut span, mut done) = (Range { start: i128::MAX, end: i128::MIN }, 0);
        while done < len {
            let (start, run) = self.layout.dense().map_or_else(|| self.layout.run_from(done), |start| (start, len));
            let run = run.min(len - done);
            span = span.start.min(start as i128)..span.end.max(start as i128 + run as i128);
            done += run;
        }
        span
    }

    /// Whether all its elements lie in `size` bytes if it begins at `offset`, as far as its true bounds tell.
    #[inline(always)]
    fn fits(&self, offset: isize, size: usize) -> Option<bool> {
        let (layout, last) = (self.layout, (self.count - 1).cast_signed().checked_mul(self.layout.extent())?);
        let first = offset.checked_add(layout.true_lower_bound())?;
        let (start, end) =
            (first.checked_add(last.min(0))?, first.checked_add(last.max(0))?.checked_add(layout.true_extent())?);
        Some(start >= 0 && end.cast_unsigned() <= size)
    }
}

#[cold]
fn too_long(sender: &str, sent: usize, receiver: &str, room: usize) -> Error {
    Error::new(
        Class::Truncate,
        format_args!("the {sender} has {sent} bytes, but the {receiver} has room for {room}; make their counts agree"),
    )
}

impl Window {
    /// Checks an access to the first `len` packed bytes of `buffer`. There is nothing to do if it has none.
    #[inline(always)]
    fn locate<'a>(&'a self, buffer: TargetBuffer<'a>, len: usize) -> Result<Option<Located<'a>>> {
        let TargetBuffer { rank, displacement, layout, .. } = buffer;
        let target = self.target(rank)?;
        if !self.is_open(target) {
            self.open_for_access(rank, target).map_err(|error| self.with_range(error, buffer, len))?;
        }
        if len == 0 {
            return Ok(None);
        }
        let offset = displacement.checked_mul(target.unit.cast_signed());
        if offset.and_then(|offset| buffer.fits(offset, target.size)) != Some(true) {
            self.check_exactly(buffer, len)?;
        }
        let offset = displacement.cast_unsigned().wrapping_mul(target.unit);
        Ok(Some(Located { rank, target, offset, layout, len }))
    }

    /// The bytes of the target's part that an access touches, and how messages say that.
    #[cold]
    fn describe_range(&self, buffer: TargetBuffer, len: usize) -> (Range<i128>, String) {
        let (target, rank) = (&self.targets[buffer.rank as usize], buffer.rank);
        let (offset, span) =
            (buffer.displacement as i128 * target.unit as i128, if len > 0 { buffer.exact_span(len) } else { 0..0 });
        let Range { start, end } = offset + span.start..offset + span.end;
        let text = match self.flavor {
            Flavor::Dynamic => format!("the access is to the addresses from {start:#x} up to {end:#x} of rank {rank}"),
            _ => format!(
                "the access is to the bytes from {start} up to {end} of rank {rank}, whose window has {} bytes in units of {}",
                target.size, target.unit
            ),
        };
        (start..end, text)
    }

    #[cold]
    fn with_range(&self, error: Error, buffer: TargetBuffer, len: usize) -> Error {
        Error::new(error.class(), format_args!("{error} ({})", self.describe_range(buffer, len).1))
    }

    /// True bounds take in members without data, and an access may touch only the start of its buffer.
    #[cold]
    fn check_exactly(&self, buffer: TargetBuffer, len: usize) -> Result<()> {
        let (range, text) = self.describe_range(buffer, len);
        let is_inside = range.start >= 0 && range.end <= self.targets[buffer.rank as usize].size as i128;
        ensure!(is_inside, RmaRange, "{text}; check the displacement, the count and the datatype");
        Ok(())
    }

    /// `MPI_Put` and `MPI_Rput`.
    ///
    /// # Safety
    /// The buffer contract.
    #[inline(always)]
    pub unsafe fn put(&self, origin: Buffer, target: TargetBuffer, wants_request: bool) -> Result<Option<Request>> {
        let (len, room) = (origin.bytes()?, target.bytes()?);
        if len > room {
            return Err(too_long("origin", len, "target", room));
        }
        let Some(at) = self.locate(target, len)? else { return Ok(None) };
        // SAFETY: the caller keeps the buffer until the operation has completed.
        self.carry_out(at, Operation::Put(unsafe { origin.region_of(len) }), wants_request)
    }

    /// `MPI_Get` and `MPI_Rget`.
    ///
    /// # Safety
    /// The buffer contract, for an output.
    #[inline(always)]
    pub unsafe fn get(&self, origin: Buffer, target: TargetBuffer, wants_request: bool) -> Result<Option<Request>> {
        let (len, room) = (target.bytes()?, origin.bytes()?);
        if len > room {
            return Err(too_long("target", len, "origin", room));
        }
        let Some(at) = self.locate(target, len)? else { return Ok(None) };
        // SAFETY: the caller keeps the buffer until the operation has completed.
        self.carry_out(at, Operation::Get(unsafe { origin.region_of(len) }), wants_request)
    }

    /// `MPI_Accumulate`, and with a `result` `MPI_Get_accumulate`. The operation is not compare-and-swap. There is no
    /// `origin` for `MPI_NO_OP`, and otherwise one.
    ///
    /// # Safety
    /// The buffer contract, with `result` as an output.
    #[inline(always)]
    pub unsafe fn accumulate(
        &self,
        (kind, origin): (UpdateKind, Option<Buffer>),
        result: Option<Buffer>,
        target: TargetBuffer,
        wants_request: bool,
    ) -> Result<Option<Request>> {
        assert!(kind != UpdateKind::CompareAndSwap && origin.is_none() == (kind == UpdateKind::NoOp));
        let (room, sent) = (target.bytes()?, origin.map(|origin| origin.bytes()).transpose()?);
        let len = sent.unwrap_or(room);
        if len > room {
            return Err(too_long("origin", len, "target", room));
        }
        if let Some(result_room) = result.map(|result| result.bytes()).transpose()?.filter(|&room| room < len) {
            return Err(too_long("target", len, "result", result_room));
        }
        let Some(at) = self.locate(target, len)? else { return Ok(None) };
        let update = bind(kind, target.layout, len)?;
        if origin.is_none() && result.is_none() {
            return Ok(None);
        }
        // SAFETY: the caller keeps both buffers until the operation has completed, and each has `len` bytes.
        let (operand, result) = unsafe { (origin.map(|it| it.region_of(len)), result.map(|it| it.region_of(len))) };
        self.carry_out(at, Operation::Update(update, operand.unwrap_or(Region::EMPTY), result), wants_request)
    }

    /// `MPI_Compare_and_swap`, on one element of the target's type. The other three buffers hold one each.
    ///
    /// # Safety
    /// The buffer contract, with `result` as an output.
    #[inline]
    pub unsafe fn compare_and_swap(
        &self,
        [new, expected, result]: [*const u8; 3],
        target: TargetBuffer,
        wants_request: bool,
    ) -> Result<Option<Request>> {
        let (layout, mut operand) = (target.layout, [0; 32]);
        let update = layout.uniform().filter(|&element| element.size() == layout.size() && is_comparable(element));
        let update = update.and_then(|element| Update::new(UpdateKind::CompareAndSwap, element));
        let update =
            update.ok_or_else(|| Error::new(Class::Type, "compare-and-swap takes an integer, a logical or a byte"))?;
        let len = layout.size();
        let Some(at) = self.locate(TargetBuffer { count: 1, ..target }, len)? else { return Ok(None) };
        // SAFETY: an element has no more than 16 bytes. The operand is copied before `carry_out` returns, and the caller
        // keeps the result until the operation has completed.
        let (operand, result) = unsafe {
            let start = operand.as_mut_ptr();
            Buffer { base: new, count: 1, layout }.pack(start)?;
            Buffer { base: expected, count: 1, layout }.pack(start.add(len))?;
            (Region::bytes(start, 2 * len), Region::typed(result, layout, len))
        };
        self.carry_out(at, Operation::Update(update, operand, Some(result)), wants_request)
    }

    #[inline(always)]
    fn carry_out(&self, at: Located, operation: Operation, wants_request: bool) -> Result<Option<Request>> {
        if memory_type::may_need_staging() {
            return self.carry_out_staged(at, operation, wants_request);
        }
        self.carry_out_in_host_memory(at, operation, wants_request)
    }

    /// An operation with a buffer on a GPU works on a host copy, and completes at the origin within its call.
    #[cold]
    fn carry_out_staged(&self, at: Located, mut operation: Operation, wants_request: bool) -> Result<Option<Request>> {
        let (input, output) = match &mut operation {
            Operation::Put(data) => (Some(data), None),
            Operation::Get(into) | Operation::Atomic(_, into) => (None, Some(into)),
            Operation::Update(_, operand, result) => (Some(operand), result.as_mut()),
        };
        let stage = |buffer: Option<&mut Region>, is_input| {
            // SAFETY: the bounce buffers are kept until the operation has completed at the origin.
            buffer.map_or(Ok(None), |it| unsafe { BounceBuffer::substitute(it, false, is_input) })
        };
        let (input, output) = (stage(input, true)?, stage(output, false)?);
        if input.is_none() && output.is_none() {
            return self.carry_out_in_host_memory(at, operation, wants_request);
        }
        self.carry_out_in_host_memory(at, operation, true)?.map(|request| request.wait().result()).transpose()?;
        output.map_or(Ok(()), |output| output.write_back(None)).map(|()| None)
    }

    #[inline(always)]
    fn carry_out_in_host_memory(
        &self,
        at: Located,
        operation: Operation,
        wants_request: bool,
    ) -> Result<Option<Request>> {
        match (&at.target.mapped, operation) {
            (_, Operation::Update(update, operand, result)) if self.is_for_adapter(at, &update) => {
                return self.update_through_adapter(at, update, operand, result).map(|()| None);
            }
            (Some(part), Operation::Put(data)) => at.region(part).copy_from(&data),
            (Some(part), Operation::Get(into)) => into.copy_from(&at.region(part)),
            (Some(part), Operation::Update(update, operand, result)) => {
                part.update(&update, &at.region(part), &operand, result.as_ref())
            }
            (_, operation) => return self.issue(at, self.route(at.rank, at.target), operation, wants_request),
        }
        self.comm().instance().count_mapped_operation();
        Ok(None)
    }

    #[inline(never)]
    pub(super) fn issue(
        &self,
        at: Located,
        route: Route,
        operation: Operation,
        wants_request: bool,
    ) -> Result<Option<Request>> {
        let Located { target, offset, layout, len, .. } = at;
        let access =
            Access { window: self.id, target: target.remote, route, offset, layout, len, operation, wants_request };
        match self.device().access(&access) {
            Started::Done(completion) => completion.error.map_or(Ok(None), |error| Err(Error::from_device(&error))),
            pending @ Started::Pending(_) => {
                Ok(Some(Request::new(self.comm().instance(), pending, StatusKind::Other, None)))
            }
        }
    }
}

/// The update of `len` packed bytes of `layout`. One that only copies also takes a type of mixed elements.
#[inline(always)]
fn bind(kind: UpdateKind, layout: &Layout, len: usize) -> Result<Update> {
    #[cold]
    fn undefined(kind: UpdateKind, layout: &Layout) -> Error {
        match (kind, layout.uniform().map(|element| Update::new(kind, element))) {
            (UpdateKind::Reduce(op), None | Some(None)) => op::undefined(op, layout),
            _ => Error::new(
                Class::Type,
                "the origin's data ends within an element of the target's; use the same basic type",
            ),
        }
    }
    let element = layout.uniform().or((!matches!(kind, UpdateKind::Reduce(_))).then_some(Primitive::Byte));
    let element = element.filter(|element| len == layout.size() || len.is_multiple_of(element.size()));
    element.and_then(|element| Update::new(kind, element)).ok_or_else(|| undefined(kind, layout))
}

fn is_comparable(element: Primitive) -> bool {
    use Primitive::*;
    matches!(element, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | Byte | Char)
        || matches!(element, Bool | Bool8 | Bool16 | Bool32 | Bool64 | Bool128)
}
