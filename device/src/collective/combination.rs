//! Combining operands that are in this process's memory, in rank order. A user's function does so with no lock held.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rankwise_datatype::Kernel;

use crate::error::Error;
use crate::memory::{Region, UserReduction, copy};
use crate::request::RequestId;

/// `to` becomes the combination of `count` operands of its length, which begin `stride` bytes apart in `operands`.
///
/// It may be exactly the last operand or the one before, and is apart from all others.
#[derive(Clone)]
pub(super) struct Combination {
    pub(super) to: Region,
    pub(super) operands: Region,
    pub(super) stride: usize,
    pub(super) count: usize,
    /// An operand that lies elsewhere, and its place among them.
    pub(super) own: Option<(usize, Region)>,
}

impl Combination {
    /// `to = left op right`.
    pub(super) fn of_two([to, left, right]: [Region; 3]) -> Self {
        Self { to, operands: left, stride: 0, count: 2, own: Some((1, right)) }
    }

    fn run<E>(&self, apply: impl Fn(*mut u8, *const u8, *const u8, usize) -> Result<(), E>) -> Result<(), E> {
        let (Some(last), len @ 1..) = (self.count.checked_sub(1), self.to.len()) else { return Ok(()) };
        let operand = |place| match &self.own {
            Some((own_place, own)) if *own_place == place => own.at(0, len),
            _ => self.operands.at(place * self.stride, len),
        };
        let (to, mut right) = (self.to.at(0, len), operand(last).cast_const());
        if last == 0 {
            // SAFETY: `at` has checked both ranges.
            unsafe { copy(right, to, len) };
        }
        (0..last).rev().try_for_each(|place| apply(to, operand(place), std::mem::replace(&mut right, to), len))
    }

    pub(super) fn run_kernel(&self, kernel: Kernel) {
        let Ok(()) = self.run(|to, left, right, len| {
            // SAFETY: the three have `len` bytes, and `to` is one of the others or apart from both.
            unsafe { kernel.apply(to, left, right, len) };
            Ok::<_, std::convert::Infallible>(())
        });
    }
}

/// Who waits for a [`Callback`].
#[derive(Clone, Copy)]
pub(super) enum Waiting {
    /// This step of this run of the executor's.
    Step(usize, u32),
    Request(RequestId),
}

/// A combination by the user's code, to be run with no lock held.
pub(crate) struct Callback {
    pub(super) waiting: Waiting,
    pub(super) function: Arc<dyn UserReduction>,
    pub(super) combination: Combination,
}

/// A [`Callback`] that has run.
pub(crate) struct Called(pub(super) Waiting, pub(super) Option<Box<Error>>);

impl Callback {
    pub(crate) fn run(self) -> Called {
        // SAFETY: the three have `len` bytes, `to` is one of the others or apart from both, and nothing else touches them
        // before the waiter is told.
        let apply = |to, left, right, len| unsafe { self.function.apply(to, left, right, len) };
        let ran = catch_unwind(AssertUnwindSafe(|| self.combination.run(apply)));
        Called(self.waiting, ran.unwrap_or(Err(Error::Callback)).err().map(Box::new))
    }
}
