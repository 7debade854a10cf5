//! Collectives that are set up once and run many times.

use std::fmt;

use rankwise_core as core;

use crate::{Buffer, Element, Pending, Result, universe};

/// A collective with its buffers and its plan, from a [`Communicator`](crate::Communicator)'s `_init` calls.
///
/// Setting it up is a collective call. After that it needs no communicator, and ranks may start different ones in any
/// order. Each run reads the [input](Self::input_mut) afresh.
///
#[doc = example!(
    "let mut sum = world.allreduce_init(vec![0], vec![0], op::Sum)?;"
    "for step in 0..3 {"
    "    sum.input_mut()[0] = step;"
    "    sum = sum.start()?.wait()?;"
    "    assert_eq!(sum.output(), [step * size]);"
    "}"
)]
///
/// While it is in flight, it is out of reach:
///
/// ```compile_fail,E0382
/// fn meddle(mut sum: rankwise::Persistent<f64>) -> rankwise::Result<()> {
///     let flight = sum.start()?;
///     sum.input_mut()[0] = 1.0;
///     flight.wait().map(drop)
/// }
/// ```
pub struct Persistent<T: Element> {
    prepared: core::Request,
    input: *mut [T],
    output: *mut [T],
    _buffers: Box<dyn Send + Sync>,
}

// SAFETY: the pointers are to elements that it owns, which are `Send`.
unsafe impl<T: Element> Send for Persistent<T> {}
// SAFETY: a shared reference only reads the elements, which are `Sync`.
unsafe impl<T: Element> Sync for Persistent<T> {}

impl<T: Element> Persistent<T> {
    /// # Safety
    /// `prepared` touches nothing but `buffers`, of which the first is its input and the last its output.
    pub(crate) unsafe fn new<const N: usize>(prepared: core::Request, mut buffers: [impl Buffer<T>; N]) -> Self {
        let slices = buffers.each_mut().map(|buffer| &raw mut **buffer);
        Self { prepared, input: slices[0], output: slices[N - 1], _buffers: Box::new(buffers) }
    }

    /// The send buffer, or the one buffer of a broadcast or a call in place.
    pub fn input_mut(&mut self) -> &mut [T] {
        // SAFETY: it owns the elements, and is not in flight while it can be borrowed.
        unsafe { &mut *self.input }
    }

    /// The receive buffer, or the one buffer of a broadcast or a call in place.
    pub fn output(&self) -> &[T] {
        // SAFETY: it owns the elements, and is not in flight while it can be borrowed.
        unsafe { &*self.output }
    }

    /// Starts it. The [`Pending`] hands it back.
    #[inline]
    pub fn start(self) -> Result<Pending<Self>> {
        universe::require_job()?;
        // SAFETY: the `Pending` keeps it until this run has ended.
        Ok(Pending::new(unsafe { self.prepared.start_run() }?, self))
    }

    /// Starts it and waits for it.
    ///
    #[doc = example!(
        "let mut product = world.allreduce_in_place_init(vec![1], op::Sum)?;"
        "product.run()?;"
        "product.run()?;"
        "assert_eq!(product.output(), [size * size]);"
    )]
    #[inline]
    pub fn run(&mut self) -> Result<()> {
        universe::require_job()?;
        // SAFETY: it is borrowed exclusively until this run has ended.
        unsafe { self.prepared.start_run() }?.wait_and_advance(universe::instance()).result().map(drop)
    }
}

impl<T: Element> fmt::Debug for Persistent<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").finish_non_exhaustive()
    }
}
