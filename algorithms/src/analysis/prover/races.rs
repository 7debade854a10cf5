//! Whether a plan's dependencies order every two steps that conflict.
//!
//! It works cell by cell and shares nothing with the builder, whose inference it checks.

use super::memory::Memory;
use super::{Fault, FaultKind};
use crate::{Buffer, Plan};

pub(super) fn check(process: u32, plan: &Plan, memory: &Memory) -> Result<(), Fault> {
    let mut writers = vec![None; memory.len()];
    // Each cell's readers since it was written, as lists in `readers`: a step, and the rest of the list.
    let mut first_readers: Vec<Option<u32>> = vec![None; memory.len()];
    let mut readers: Vec<(u32, Option<u32>)> = Vec::new();
    // For each step, the last one that was shown to follow it.
    let mut followers = vec![None; plan.steps().len()];
    for (index, step) in (0..).zip(plan.steps()) {
        let mut follows = |earlier: u32| {
            if followers[earlier as usize].replace(index) == Some(index)
                || earlier == index
                || precedes(plan, earlier, index)
            {
                return Ok(());
            }
            Err(Fault::at_step(
                FaultKind::Race,
                process,
                plan,
                index,
                &format!("nothing orders it after step {earlier}"),
            ))
        };
        // No step may write to `Send`.
        for cell in step.action.reads().filter(|span| span.buffer != Buffer::Send).flat_map(|span| memory.range(span)) {
            writers[cell].map_or(Ok(()), &mut follows)?;
            readers.push((index, first_readers[cell].replace(readers.len() as u32)));
        }
        for cell in step.action.writes().map_or(0..0, |span| memory.range(span)) {
            let mut next = first_readers[cell].take();
            // A reader has been shown to follow the writer.
            writers[cell].replace(index).filter(|_| next.is_none()).map_or(Ok(()), &mut follows)?;
            while let Some((reader, rest)) = next.map(|at| readers[at as usize]) {
                follows(reader)?;
                next = rest;
            }
        }
    }
    Ok(())
}

/// Whether a chain of dependencies leads from `earlier` to `later`.
fn precedes(plan: &Plan, earlier: u32, later: u32) -> bool {
    if plan.successors(earlier).binary_search(&later).is_ok() {
        return true;
    }
    let mut reached = vec![false; plan.steps().len()];
    reached[earlier as usize] = true;
    for step in earlier..later {
        if reached[step as usize] {
            plan.successors(step).iter().for_each(|&next| reached[next as usize] = true);
        }
    }
    reached[later as usize]
}
