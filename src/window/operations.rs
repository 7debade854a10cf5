//! Put, get and the accumulates.

use std::slice;
use std::sync::Arc;

use rankwise_core::{self as core, TargetBuffer, UpdateKind};
use rankwise_datatype::Layout;

use super::{Epoch, Synchronization, core_rank};
use crate::element::{input, output};
use crate::op::{Integer, Predefined};
use crate::{Buffer, Element, Pending, Result, universe};

/// The place of `origin`'s data at `index` of `rank`.
fn target<'a>(origin: core::Buffer<'a>, rank: usize, index: usize) -> Result<TargetBuffer<'a>> {
    universe::require_job()?;
    let displacement = index.try_into().unwrap_or(isize::MAX);
    Ok(TargetBuffer { rank: core_rank(rank)?, displacement, count: origin.count, layout: origin.layout })
}

fn typed<T>(base: *const T, count: usize, layout: &Arc<Layout>) -> core::Buffer<'_> {
    core::Buffer { base: base.cast(), count, layout }
}

fn wait(request: Option<core::Request>) -> Result<()> {
    request.map_or(Ok(()), |request| request.wait().result().map(drop))
}

impl<T: Element> Epoch<'_, T> {
    /// Writes `data` to the elements from `index` on.
    ///
    #[doc = example!("world.allocate_window(2 * size)?.fence()?.put(&[1.5, 2.5], 0, 2 * rank)?;")]
    pub fn put(&self, data: &[T], rank: usize, index: usize) -> Result<()> {
        // SAFETY: `data` is borrowed until the operation has completed at the origin.
        wait(unsafe { self.window.core().put(input(data), target(input(data), rank, index)?, true) }?)
    }

    /// Reads the elements from `index` on. They are there when it returns.
    ///
    #[doc = example!(
        "let mut row = [1; 10];"
        "world.allocate_window(100)?.fence()?.get(&mut row, 0, 20)?;"
        "assert_eq!(row, [0; 10]);"
    )]
    pub fn get(&self, into: &mut [T], rank: usize, index: usize) -> Result<()> {
        let into = output(into);
        // SAFETY: `into` is borrowed until the operation has completed, and any bytes are a `T`.
        wait(unsafe { self.window.core().get(into, target(into, rank, index)?, true) }?)
    }

    /// Starts a [`get`](Self::get), so that several can be in flight. It has ended once the epoch is closed.
    ///
    #[doc = example!(
        "let mut window = world.allocate_window::<f32>(100)?;"
        "let epoch = window.lock_all()?;"
        "let gets = Result::<Vec<_>, _>::from_iter((0..size).map(|from| epoch.iget(vec![0.0; 100], from, 0)))?;"
        "for get in gets {"
        "    assert_eq!(get.wait()?.len(), 100);"
        "}"
    )]
    pub fn iget<B: Buffer<T>>(&self, mut into: B, rank: usize, index: usize) -> Result<Pending<B>> {
        let buffer = output(&mut into);
        // SAFETY: the `Pending` keeps `into` until the operation has completed, and any bytes are a `T`.
        let request = unsafe { self.window.core().get(buffer, target(buffer, rank, index)?, true) }?;
        Ok(Pending::new(request.unwrap_or(core::Request::completed(core::Status::EMPTY)), into))
    }

    /// Combines `data` into the elements from `index` on, each atomically.
    ///
    #[doc = example!("world.allocate_window(2)?.lock_all()?.accumulate(&[rank, 1], op::Max, 0, 0)?;")]
    pub fn accumulate(&self, data: &[T], op: impl Predefined<T>, rank: usize, index: usize) -> Result<()> {
        self.update(data, None, op, rank, index)
    }

    /// [Accumulates](Self::accumulate) one value, and returns the element as it was.
    ///
    #[doc = example!(
        "let mut counter = world.allocate_window(1)?;"
        "let next_task = counter.lock_shared(0)?.fetch_and_op(1, op::Sum, 0, 0)?;"
        "assert!(next_task < size);"
    )]
    pub fn fetch_and_op(&self, value: T, op: impl Predefined<T>, rank: usize, index: usize) -> Result<T> {
        let mut former = value;
        self.update(slice::from_ref(&value), Some(&mut former), op, rank, index).map(|()| former)
    }

    /// There is a `former` only if `data` is one element.
    fn update(
        &self,
        data: &[T],
        former: Option<&mut T>,
        op: impl Predefined<T>,
        rank: usize,
        index: usize,
    ) -> Result<()> {
        let (&core::Op::Builtin(op), layout) = op.bind() else { unreachable!("a predefined operation is built in") };
        let (data, former) =
            (typed(data.as_ptr(), data.len(), layout), former.map(|it| typed(&raw mut *it, 1, layout)));
        let update = (UpdateKind::Reduce(op), Some(data));
        // SAFETY: both are borrowed until the operation has completed at the origin, and the layout is that of a `T`.
        wait(unsafe { self.window.core().accumulate(update, former, target(data, rank, index)?, true) }?)
    }

    /// Atomically replaces an element with `new` if it equals `expected`. Returns the element as it was.
    ///
    #[doc = example!(
        "let mut window = world.allocate_window(1)?;"
        "let mut winners = [usize::from(window.lock_all()?.compare_and_swap(0, rank + 1, 0, 0)? == 0)];"
        "world.allreduce_in_place(&mut winners, op::Sum)?;"
        "assert_eq!(winners, [1]);"
    )]
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, index: usize) -> Result<T>
    where
        T: Integer,
    {
        let mut former = expected;
        let buffers = [&raw const new, &raw const expected, &raw mut former].map(|buffer| buffer.cast());
        let target = target(typed(buffers[0], 1, T::layout()), rank, index)?;
        // SAFETY: each buffer is a `T`, and lasts until the operation has completed.
        wait(unsafe { self.window.core().compare_and_swap(buffers, target, true) }?).map(|()| former)
    }

    /// Waits until what this rank has written in the epoch is at its targets.
    ///
    #[doc = example!(
        "let mut window = world.allocate_window(size)?;"
        "let epoch = window.lock_all()?;"
        "epoch.put(&[rank], 0, rank)?;"
        "epoch.flush()?;"
        "world.barrier()?;"
        "let mut all = vec![0; size];"
        "epoch.get(&mut all, 0, 0)?;"
        "assert_eq!(all, Vec::from_iter(0..size));"
    )]
    pub fn flush(&self) -> Result<()> {
        universe::require_job()?;
        match self.synchronization {
            Synchronization::Lock(rank, _) => self.window.core().flush(rank, true),
            Synchronization::Fence | Synchronization::LockAll => self.window.core().flush_all(true),
        }
    }
}
