//! Timing a workload in batches.

use std::time::{Duration, Instant};

use rankwise::op::{self, Max, Sum};
use rankwise::{Communicator, Result};

use super::options::{Operation, Options};
use super::workload::{Sample, Workload};

/// Odd, so that the median is one of them.
const BATCHES: usize = 7;

/// One operation at one size.
pub(super) struct Measurement {
    pub(super) operation: Operation,
    pub(super) bytes: usize,
    pub(super) calls_per_batch: usize,
    /// Each batch's time for one operation, in rising order.
    pub(super) seconds: [f64; BATCHES],
}

impl Measurement {
    pub(super) fn median(&self) -> f64 {
        self.seconds[BATCHES / 2]
    }
}

/// All ranks call this, and get the same answer.
pub(super) fn measure<T: Sample>(
    comm: &mut Communicator,
    operation: Operation,
    bytes: usize,
    options: &Options,
) -> Result<Measurement>
where
    Sum: op::Operation<T>,
{
    let mut work = Workload::<T>::new(operation, bytes, comm.rank(), comm.size())?;
    // A first call from each root makes the connections and the plans, and has its result checked.
    for _ in 0..work.calls_per_cycle() {
        batch(comm, &mut work, 1, false)?;
    }
    let calls = calls_lasting(comm, &mut work, options.time.as_secs_f64() / BATCHES as f64, options.rewrite)?;
    let mut seconds = [0.0; BATCHES];
    for time in &mut seconds {
        *time = batch(comm, &mut work, calls, options.rewrite)?.in_calls / (calls * work.operations_per_call()) as f64;
    }
    seconds.sort_by(f64::total_cmp);
    Ok(Measurement { operation, bytes: work.bytes(), calls_per_batch: calls, seconds })
}

/// How many calls make a batch of about `seconds`, in whole cycles through the roots.
pub(crate) fn calls_lasting<T: Sample>(
    comm: &mut Communicator,
    work: &mut Workload<T>,
    seconds: f64,
    rewrite: bool,
) -> Result<usize>
where
    Sum: op::Operation<T>,
{
    // Batches grow until one is long enough to scale from.
    let mut cycles = 1;
    loop {
        let Batch { whole, .. } = batch(comm, work, cycles * work.calls_per_cycle(), rewrite)?;
        if whole >= seconds / 4.0 {
            return Ok(((cycles as f64 * seconds / whole) as usize).max(1) * work.calls_per_cycle());
        }
        cycles *= 4;
    }
}

/// The slowest rank's seconds.
pub(crate) struct Batch {
    pub(crate) in_calls: f64,
    /// With the rewriting between the calls.
    whole: f64,
}

pub(crate) fn batch<T: Sample>(
    comm: &mut Communicator,
    work: &mut Workload<T>,
    calls: usize,
    rewrite: bool,
) -> Result<Batch>
where
    Sum: op::Operation<T>,
{
    work.rewrite();
    work.clear_output();
    comm.barrier()?;
    let (start, mut rewriting) = (Instant::now(), Duration::ZERO);
    for call in 0..calls {
        if rewrite && call > 0 {
            let start = Instant::now();
            work.touch();
            // Or a rank that is done first would count the others' rewriting as part of its call.
            comm.barrier()?;
            rewriting += start.elapsed();
        }
        work.call(comm)?;
    }
    let whole = start.elapsed();
    let mut times = [whole - rewriting, whole].map(|time| time.as_secs_f64());
    // No rank checks, and so competes for a core, while another is still on the clock.
    comm.allreduce_in_place(&mut times, Max)?;
    work.check()?;
    Ok(Batch { in_calls: times[0], whole: times[1] })
}
