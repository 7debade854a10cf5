//! Nonblocking operations, which own their buffers and are futures.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use rankwise_core as core;

use crate::{Result, universe};

/// How long the first poll makes progress itself. A short exchange ends in this time, and a busy runtime might not come
/// back to the task for much longer.
const FIRST_POLL: Duration = Duration::from_micros(10);
/// Until then the task asks to be polled again, since waking it from another thread costs tens of microseconds.
const SPIN_TIME: Duration = Duration::from_micros(100);

/// An operation in flight. It owns its buffers, and hands them back as an `O` when it is awaited or
/// [waited](Self::wait) for. If it fails, at its start or later, they are dropped.
///
/// The operation starts in the call that returns this, not at its first poll. It advances while any thread is in a call
/// of Rankwise's, while any task awaits an operation, and [in the background](crate::Universe::progress_in_background).
///
/// As a future it is `Send`, `Unpin` and `'static`, and runs on any executor. It polls for its first 100 µs, and then
/// leaves the waiting to a thread that sleeps on the transports' descriptors.
///
#[doc = example!(
    "# let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();"
    "# runtime.block_on(async {"
    "let sum = world.iallreduce_in_place(vec![1; 1000], op::Sum)?;"
    "// Compute something else here."
    "assert_eq!(sum.await?, [size; 1000]);"
    "# Ok::<(), rankwise::Error>(()) })?;"
)]
///
/// # Dropping
/// Dropping it never waits. A receive is cancelled, and is safe to use in a `select!` or a `timeout`: if it has matched a
/// message, the next matching receive gets that, ahead of those that came later. A send or a collective goes on in the
/// background, and [finalizing](crate::Universe::finalize) waits for it. The buffers are freed when it has ended; forgetting
/// it leaks them. To keep the operation and its buffers through a `timeout`, lend it:
///
#[doc = example!(
    "# let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();"
    "# runtime.block_on(async {"
    "let mut receive = world.irecv(vec![0], rank, 0)?;"
    "assert!(tokio::time::timeout(std::time::Duration::from_millis(1), &mut receive).await.is_err());"
    "world.send(&[7], rank, 0)?;"
    "assert_eq!(receive.await?.0, [7]);"
    "# Ok::<(), rankwise::Error>(()) })?;"
)]
///
/// # Buffers in flight
/// They can be neither read nor written, and nothing that is only borrowed can be put in flight:
///
/// ```compile_fail,E0382
/// fn peek(world: &mut rankwise::Communicator, data: Vec<u8>) -> rankwise::Result<u8> {
///     let receive = world.irecv(data, 0, 0)?;
///     Ok(data[0])
/// }
/// ```
///
/// ```compile_fail,E0505
/// fn meddle(world: &mut rankwise::Communicator, mut data: Vec<u8>) -> rankwise::Result<Vec<u8>> {
///     let first = &mut data[0];
///     let sum = world.iallreduce_in_place(data, rankwise::op::Sum)?;
///     *first = 1;
///     sum.wait()
/// }
/// ```
///
/// ```compile_fail,E0277
/// fn escape(world: &mut rankwise::Communicator, data: &mut [u8]) {
///     std::mem::forget(world.irecv(data, 0, 0));
/// }
/// ```
///
/// # Panics
/// If it is used again after it has been polled to its end.
#[must_use = "await it or wait for it, to get its buffers and to learn whether it failed"]
pub struct Pending<O: Send + 'static> {
    /// Both are empty once it has ended.
    state: Option<State>,
    output: Option<O>,
    on_complete: fn(&mut O, core::Status) -> Result<()>,
    /// When a poll first found it unfinished.
    first_poll: Option<Instant>,
}

enum State {
    /// With this future.
    Held(core::Request),
    /// With the progress thread.
    Parked(core::Parked),
}

const ENDED: &str = "the operation has handed back its buffers already";

impl<O: Send + 'static> Pending<O> {
    /// `output` owns the heap memory that `request` uses.
    #[inline]
    pub(crate) fn new(request: core::Request, output: O) -> Self {
        Self::with_callback(request, output, |_, status| status.result().map(drop))
    }

    /// As [`new`](Self::new), with a last step that completes `output` from the request's status.
    #[inline]
    pub(crate) fn with_callback(
        request: core::Request,
        output: O,
        on_complete: fn(&mut O, core::Status) -> Result<()>,
    ) -> Self {
        Self { state: Some(State::Held(request)), output: Some(output), on_complete, first_poll: None }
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
        let request = self.take_request();
        let ended = universe::has_left() || request.test(universe::instance());
        self.state = Some(State::Held(request));
        ended
    }

    /// Blocks until the operation has ended, and returns its buffers.
    ///
    #[doc = example!("assert_eq!(world.ibcast(vec![rank], 0)?.wait()?, [0]);")]
    #[inline]
    pub fn wait(mut self) -> Result<O> {
        let _call = crate::profile::begin(crate::profile::Function::Wait, None, None, None);
        self.finish()
    }

    #[inline]
    fn take_request(&mut self) -> core::Request {
        match self.state.take().expect(ENDED) {
            State::Held(request) => request,
            State::Parked(parked) => parked.unpark(),
        }
    }

    #[inline]
    fn finish(&mut self) -> Result<O> {
        let (request, mut output) = (self.take_request(), self.output.take().expect(ENDED));
        if let Err(error) = universe::require_job()
            && !request.has_ended(universe::instance())
        {
            // It will never end, and a peer may still access the buffers.
            mem::forget((request, output));
            return Err(error);
        }
        (self.on_complete)(&mut output, request.wait_and_advance(universe::instance())).map(|()| output)
    }
}

impl<O: Send + 'static> Unpin for Pending<O> {}

impl<O: Send + 'static> Future for Pending<O> {
    type Output = Result<O>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<O>> {
        if matches!(&self.state, Some(State::Parked(parked)) if parked.set_waker(context.waker())) {
            return Poll::Pending;
        }
        let waited = loop {
            if self.test() {
                return Poll::Ready(self.finish());
            }
            let waited = self.first_poll.get_or_insert_with(Instant::now).elapsed();
            if waited >= FIRST_POLL {
                break waited;
            }
        };
        if waited >= SPIN_TIME {
            // Cloning may panic, so it comes while the request is still in its place.
            let task = context.waker().clone();
            self.state = Some(self.take_request().park(task).map_or_else(State::Held, State::Parked));
        }
        if let Some(State::Held(_)) = self.state {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl<O: Send + 'static> Drop for Pending<O> {
    #[inline]
    fn drop(&mut self) {
        if self.state.is_some() {
            let request = self.take_request();
            request.discard_receive();
            request.detach(Box::new(self.output.take()));
        }
    }
}

impl<O: Send + 'static> fmt::Debug for Pending<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
