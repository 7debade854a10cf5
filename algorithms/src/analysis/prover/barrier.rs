//! Whether every rank of a barrier has heard, at some remove, from every rank that it must wait for.
//!
//! Here the worst transport is the eager one, so the completion of a send tells its sender nothing.

use super::{Fault, FaultKind};
use crate::Action;
use crate::analysis::Job;
use crate::analysis::wiring::{Place, Wiring};

pub(super) fn check(job: &Job, wiring: &Wiring, order: &[Place]) -> Result<(), Fault> {
    let mut heard = vec![vec![false; job.processes() as usize]; job.processes() as usize];
    // The processes known to have entered when each step starts.
    let mut known = vec![heard[0].clone(); wiring.len()];
    let merge = |into: &mut Vec<bool>, from: &[bool]| into.iter_mut().zip(from).for_each(|(into, from)| *into |= from);
    for &place in order {
        let mut entered = std::mem::take(&mut known[wiring.index(place)]);
        entered[place.process as usize] = true;
        let receiver = wiring.partner(place).filter(|_| matches!(wiring.action(place), Action::Send { .. }));
        for next in wiring.successors(place).chain(receiver) {
            merge(&mut known[wiring.index(next)], &entered);
        }
        merge(&mut heard[place.process as usize], &entered);
    }
    (0..).zip(&heard).try_for_each(|(process, heard)| {
        match job.far(process).find(|&other| other != process && !heard[other as usize]) {
            Some(other) => Err(Fault {
                kind: FaultKind::EarlyExit,
                process,
                detail: format!("it never hears from process {other}"),
            }),
            None => Ok(()),
        }
    })
}
