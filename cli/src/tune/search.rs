//! Finding the best way to run one collective at one size. Every candidate is timed briefly, and the quickest is then
//! compared with the default in paired trials.
//!
//! Every decision uses times that are reduced over all ranks, so all ranks make the same calls.

use std::time::Instant;

use rankwise::op::{self, Max, Sum};
use rankwise::{Communicator, Result};
use rankwise_algorithms::{Collective, Form};
use rankwise_core::tuning;
use rankwise_device::{Layer, Usage};
use serde_json::json;

use super::candidate::Candidate;
use crate::bench::{Operation, Sample, Workload, batch, calls_lasting};

const TRIALS: usize = 9;
/// By chance alone, a candidate wins this many trials in one comparison out of fifty.
const MIN_WINS: usize = 8;
const MIN_SPEEDUP: f64 = 1.05;
/// A communicator's overrides serve from its fifth call.
const WARMUP_CALLS: usize = 5;

pub(super) struct Outcome {
    pub(super) collective: Collective,
    pub(super) bytes: usize,
    /// What serves by default, and its seconds.
    pub(super) default: (Usage, f64),
    /// The same for a challenger that is clearly quicker.
    pub(super) winner: Option<(Candidate, f64)>,
    /// Whether there was time to try every candidate.
    pub(super) tried_all: bool,
}

/// The seconds since `start` on the rank where that is longest.
pub(super) fn max_elapsed(world: &mut Communicator, start: Instant) -> Result<f64> {
    let mut seconds = [start.elapsed().as_secs_f64()];
    world.allreduce_in_place(&mut seconds, Max)?;
    Ok(seconds[0])
}

/// Makes the connections and plans, lets the overrides set up, and returns which layer and algorithm then serve the
/// call.
fn warm_up<T: Sample>(comm: &mut Communicator, work: &mut Workload<T>) -> Result<Usage>
where
    Sum: op::Operation<T>,
{
    (0..WARMUP_CALLS).try_for_each(|_| comm.barrier())?;
    batch(comm, work, work.calls_per_cycle(), false)?;
    let before = tuning::usage(comm.as_core());
    work.call(comm)?;
    Ok(tuning::usage(comm.as_core()).into_iter().find(|usage| !before.contains(usage)).expect("a call is counted"))
}

fn median(mut times: [f64; TRIALS]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[TRIALS / 2]
}

/// Whether the times of a challenger, each taken beside one of the default's, are better by more than noise.
fn is_clearly_quicker(challenger: [f64; TRIALS], default: [f64; TRIALS]) -> bool {
    let wins = challenger.iter().zip(default).filter(|&(&challenger, default)| challenger < default).count();
    wins >= MIN_WINS && median(challenger) * MIN_SPEEDUP <= median(default)
}

/// Takes about `seconds`.
pub(super) fn find_best<T: Sample>(
    world: &mut Communicator,
    operation: Operation,
    bytes: usize,
    seconds: f64,
) -> Result<Outcome>
where
    Sum: op::Operation<T>,
{
    let collective = Collective::ALL.into_iter().find(|collective| collective.name() == operation.name());
    let (collective, start) = (collective.expect("only collectives are tuned"), Instant::now());
    let mut work = Workload::<T>::new(operation, bytes, world.rank(), world.size())?;
    let candidates = Candidate::all(collective, world.size(), bytes);
    let mut default_comm = world.dup()?;
    let serving = warm_up(&mut default_comm, &mut work)?;

    // Half the time is for timing the candidates, with two batches each, and half for the paired trials.
    let calls = calls_lasting(&mut default_comm, &mut work, seconds / 5.0 / candidates.len() as f64, true)?;
    let (mut best, mut tried_all) = (None::<(Candidate, Communicator, f64)>, true);
    for candidate in candidates {
        if best.is_some() && max_elapsed(world, start)? > seconds * 0.6 {
            tried_all = false;
            break;
        }
        let file = json!({format!("collective={}", collective.name()): candidate.leaf(Form::Blocking)});
        let mut comm = world.dup()?;
        tuning::set_selection(comm.as_core(), candidate == Candidate::Device, &file.to_string())?;
        let Usage { layer, algorithm, .. } = warm_up(&mut comm, &mut work)?;
        let is_new = match &candidate {
            Candidate::Device => layer == Layer::Device && serving.layer == Layer::Generic,
            Candidate::Builtin => (layer, algorithm) != (serving.layer, serving.algorithm),
            Candidate::Generic(wanted, _) => algorithm == wanted.name(),
        };
        if is_new {
            let time = batch(&mut comm, &mut work, calls, true)?
                .in_calls
                .min(batch(&mut comm, &mut work, calls, true)?.in_calls);
            best = best.filter(|&(.., least)| least <= time).or(Some((candidate, comm, time)));
        }
    }

    let calls = calls_lasting(&mut default_comm, &mut work, seconds / 5.0 / TRIALS as f64, true)?;
    let [mut default, mut challenger] = [[f64::INFINITY; TRIALS]; 2];
    for trial in 0..TRIALS {
        let mut sides =
            [(Some(&mut default_comm), &mut default), (best.as_mut().map(|(_, comm, _)| comm), &mut challenger)];
        sides.rotate_left(trial % 2);
        for (comm, times) in sides {
            if let Some(comm) = comm {
                times[trial] = batch(comm, &mut work, calls, true)?.in_calls / calls as f64;
            }
        }
    }
    let winner =
        best.filter(|_| is_clearly_quicker(challenger, default)).map(|(candidate, ..)| (candidate, median(challenger)));
    Ok(Outcome { collective, bytes, default: (serving, median(default)), winner, tried_all })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_and_sizeable_gain_counts() {
        let default = [10.0, 20.0, 10.0, 30.0, 10.0, 10.0, 20.0, 10.0, 10.0];
        let scaled = |by: f64| default.map(|time| time * by);
        assert!(is_clearly_quicker(scaled(0.9), default));
        assert!(!is_clearly_quicker(scaled(0.97), default));
        let mut erratic = scaled(0.5);
        erratic[0] = 11.0;
        assert!(is_clearly_quicker(erratic, default));
        erratic[2] = 11.0;
        assert!(!is_clearly_quicker(erratic, default));
    }
}
