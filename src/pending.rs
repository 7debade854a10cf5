//! Nonblocking operations, which own their buffers.

use std::marker::PhantomData;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use crate::{Result, Universe, raw};

/// An operation in flight. It owns its buffers, and [`wait`](Self::wait) hands them back as an `O`.
///
/// The operation starts in the call that returns this, and advances during any call that waits, tests or probes. If it
/// fails, at its start or later, its buffers are dropped.
///
/// Dropping this does not wait for other ranks. A receive that has not matched is cancelled; one that has loses its message.
/// A send or a collective goes on, and ends at the latest in [`Universe::finalize`]. Forgetting it leaks the buffers.
///
#[doc = example!(
    "let sum = world.iallreduce_in_place(vec![1; 1000], op::Sum)?;"
    "// Compute something else here."
    "assert_eq!(sum.wait()?, [size; 1000]);"
)]
#[must_use = "wait for it, to get its buffers and to learn whether it failed"]
pub struct Pending<'u, O: Send + 'static> {
    /// Empty only while it is being consumed.
    flight: Option<(raw::Request, O)>,
    conclude: fn(&mut O, raw::Status) -> Result<()>,
    universe: PhantomData<&'u Universe>,
}

impl<O: Send + 'static> Pending<'_, O> {
    /// `output` owns the heap memory that `request` uses.
    #[inline]
    pub(crate) fn new(request: raw::Request, output: O) -> Self {
        Self::concluded_by(request, output, |_, status| status.result().map(drop))
    }

    /// As [`new`](Self::new), with a last step that completes `output` from the request's status.
    #[inline]
    pub(crate) fn concluded_by(
        request: raw::Request,
        output: O,
        conclude: fn(&mut O, raw::Status) -> Result<()>,
    ) -> Self {
        Self { flight: Some((request, output)), conclude, universe: PhantomData }
    }

    /// Makes progress once. Returns whether [`wait`](Self::wait) would now return at once.
    ///
    #[doc = example!(
        "let mut barrier = world.ibarrier()?;"
        "while !barrier.test() {"
        "    // Do a little work."
        "}"
        "barrier.wait()?;"
    )]
    #[inline]
    pub fn test(&mut self) -> bool {
        self.flight.as_ref().is_none_or(|(request, _)| request.test())
    }

    /// Waits for the operation to end, and returns its buffers.
    ///
    #[doc = example!("assert_eq!(world.ibcast(vec![rank], 0)?.wait()?, [0]);")]
    #[inline]
    pub fn wait(mut self) -> Result<O> {
        let (request, mut output) = self.flight.take().expect("an operation is waited for once");
        let status = request.wait();
        (self.conclude)(&mut output, status).map(|()| output)
    }
}

impl<O: Send + 'static> Drop for Pending<'_, O> {
    #[inline]
    fn drop(&mut self) {
        if let Some((request, buffers)) = self.flight.take() {
            adopt(Orphan { request, _buffers: Box::new(buffers) });
        }
    }
}

impl<O: Send + 'static> fmt::Debug for Pending<'_, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}

/// An operation that was dropped in flight.
struct Orphan {
    request: raw::Request,
    _buffers: Box<dyn Send>,
}

impl Orphan {
    fn finish(self) {
        // Nobody is left to hear of an error.
        let _ = self.request.wait();
    }
}

/// The lock is never held during progress, which may run the user's code.
struct Orphans {
    list: Vec<Orphan>,
    /// The length at which to free those that have ended. It doubles with what remains, so each costs a constant time.
    sweep_at: usize,
}

fn orphans() -> MutexGuard<'static, Orphans> {
    static ORPHANS: Mutex<Orphans> = Mutex::new(Orphans { list: Vec::new(), sweep_at: 0 });
    ORPHANS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cold]
fn adopt(orphan: Orphan) {
    orphan.request.cancel();
    let mut kept = orphans();
    kept.list.push(orphan);
    if kept.list.len() >= kept.sweep_at {
        let mut list = mem::take(&mut kept.list);
        drop(kept);
        list.extract_if(.., |orphan| orphan.request.test()).for_each(Orphan::finish);
        let mut kept = orphans();
        kept.list.append(&mut list);
        kept.sweep_at = 2 * kept.list.len();
    }
}

/// Waits for every operation that was dropped in flight.
pub(crate) fn finish_orphans() {
    let list = mem::take(&mut orphans().list);
    list.into_iter().for_each(Orphan::finish);
}
