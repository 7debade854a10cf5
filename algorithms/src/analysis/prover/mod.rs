//! The prover: it runs all ranks' plans on symbolic data.
//!
//! Messages match by number and no two unordered steps of a rank touch the same bytes, so every run computes the same
//! values and one run stands for all. In that run a send waits for its receive, the worst that a transport may do.
//!
//! Memory is kept in *cells*, the largest unit that divides every span, so time and space grow with the number of
//! cells and not with their size.

mod barrier;
mod memory;
mod races;
mod terms;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use super::Job;
use super::contract::{Contract, contracts};
use super::wiring::Wiring;
use crate::{Action, Buffer, Collective, Plan, Side, Span};
use memory::Memory;
use terms::{Term, Terms, Value};

/// What the prover can find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// Some step never completes if sends wait for their receives.
    Deadlock,
    /// A message lacks one of its ends, or they differ in length.
    StrayMessage,
    /// Two steps that no dependency orders touch the same bytes, and one writes them.
    Race,
    /// A step reads bytes that nothing has written.
    UnwrittenRead,
    /// A step leaves its buffer, writes where it may not, splits an element or has spans that do not fit together.
    BadAccess,
    /// An output does not hold exactly the right operands.
    WrongResult,
    /// The operands of an operation that does not commute are out of rank order.
    WrongOrder,
    /// Two ranks of an allreduce combine the operands differently.
    MixedAssociation,
    /// A rank may leave a barrier before another has entered it.
    EarlyExit,
}

/// Something wrong with a job's plans.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind:?} on process {process}: {detail}")]
pub struct Fault {
    /// Its kind.
    pub kind: FaultKind,
    /// Where it shows.
    pub process: u32,
    /// The step or the bytes concerned.
    pub detail: String,
}

impl Fault {
    pub(super) fn at_step(kind: FaultKind, process: u32, plan: &Plan, step: u32, why: &str) -> Self {
        Self { kind, process, detail: format!("step {step}, {:?}: {why}", plan.steps()[step as usize].action) }
    }
}

/// What a job's plans compute.
#[derive(Debug)]
pub struct Proof {
    terms: Terms,
    /// For each process, the terms in its output.
    outputs: Vec<Vec<Term>>,
}

impl Proof {
    /// The ways in which the output of `process` combines the processes' inputs, such as `((0 1) 2)`.
    pub fn associations(&self, process: u32) -> BTreeSet<String> {
        self.outputs[process as usize].iter().map(|&term| self.terms.show(term)).collect()
    }
}

/// Proves that `plans`, one for each process, carry out `job`. Operands must be in rank order unless the job's
/// operation commutes.
pub fn prove(job: &Job, plans: &[Plan]) -> Result<Proof, Fault> {
    let contracts = contracts(job);
    let cell_bytes = cell_bytes(job, plans, &contracts);
    let mut memories = Vec::new();
    for ((process, plan), contract) in (0..).zip(plans).zip(&contracts) {
        let memory = Memory::new(process, contract, plan, cell_bytes);
        memory.check_accesses(process, plan, job.key.element_bytes.max(1))?;
        races::check(process, plan, &memory)?;
        memories.push(memory);
    }
    let mut wiring = Wiring::new(job, plans)?;
    let order = wiring.order()?;
    if job.key.collective == Collective::Barrier {
        barrier::check(job, &wiring, &order)?;
    }

    let mut terms = Terms::new(job.processes());
    let (mut message, mut left, mut right) = (Vec::new(), Vec::new(), Vec::new());
    for place in order {
        let (memory, action) = (&mut memories[place.process as usize], wiring.action(place));
        let fault = |kind, why| wiring.fault(kind, place, why);
        let load = |span, into: &mut Vec<Value>| {
            memory.load(span, into).ok_or_else(|| fault(FaultKind::UnwrittenRead, "it reads unwritten bytes"))
        };
        let operands = match action {
            Action::Send { data: span, .. } | Action::Copy { src: span, .. } => {
                load(span, &mut message).map(|()| None)?
            }
            Action::Recv { .. } | Action::Join => None,
            Action::RecvReduce { local, incoming: Side::Left, .. } => {
                load(local, &mut right).map(|()| Some((&message, &right)))?
            }
            Action::RecvReduce { local, incoming: Side::Right, .. } => {
                load(local, &mut left).map(|()| Some((&left, &message)))?
            }
            Action::Reduce { left: one, right: other, .. } => {
                load(one, &mut left).and(load(other, &mut right)).map(|()| Some((&left, &right)))?
            }
        };
        let Some(dst) = action.writes() else { continue };
        for (index, cell) in memory.cells_mut(dst).iter_mut().enumerate() {
            let value =
                operands.map_or_else(|| Some(message[index]), |(left, right)| terms.combine(left[index], right[index]));
            *cell = Some(value.ok_or_else(|| fault(FaultKind::WrongResult, "it combines different elements"))?);
        }
    }

    let outputs = (0..)
        .zip(&contracts)
        .zip(&memories)
        .map(|((process, contract), memory)| check_output(job, process, contract, memory, &terms));
    let outputs = outputs.collect::<Result<_, _>>()?;
    if job.key.collective == Collective::Allreduce {
        check_one_association(job, &memories)?;
    }
    Ok(Proof { terms, outputs })
}

/// The greatest common divisor of every offset and length.
fn cell_bytes(job: &Job, plans: &[Plan], contracts: &[Contract]) -> u64 {
    let actions = plans.iter().flat_map(Plan::steps).map(|step| step.action);
    let used = actions.flat_map(|action| action.reads().chain(action.writes()));
    let promises = contracts.iter().flat_map(|contract| &contract.promises);
    let spans =
        used.chain(contracts.iter().map(|contract| contract.input)).chain(promises.clone().map(|promise| promise.span));
    let mut numbers = spans.flat_map(|span| [span.offset, span.len]).chain(promises.map(|promise| promise.offset));
    let divisor = numbers.try_fold(job.key.bytes, |mut divisor, mut number| {
        while divisor != 0 {
            (divisor, number) = (number % divisor, divisor);
        }
        (number != 1).then_some(number)
    });
    divisor.unwrap_or(1).max(1)
}

/// Gives the terms in the output of `process`.
fn check_output(
    job: &Job,
    process: u32,
    contract: &Contract,
    memory: &Memory,
    terms: &Terms,
) -> Result<Vec<Term>, Fault> {
    let mut found = Vec::new();
    for promise in &contract.promises {
        let mut checked = None;
        for (expected, &value) in (memory.cell_of(promise.offset)..).zip(memory.cells(promise.span)) {
            let fault = |kind| {
                let held = value
                    .map_or("nothing".into(), |value| format!("cell {} of {}", value.cell, terms.show(value.term)));
                let detail =
                    format!("{:?} holds {held}, not cell {expected} of processes {:?}", promise.span, promise.operands);
                Fault { kind, process, detail }
            };
            let term = value
                .filter(|value| value.cell as usize == expected)
                .ok_or_else(|| fault(FaultKind::WrongResult))?
                .term;
            if checked.replace(term) != Some(term) {
                match terms.is_in_order(term, promise.operands.clone()) {
                    None => return Err(fault(FaultKind::WrongResult)),
                    Some(false) if !job.key.commutative => return Err(fault(FaultKind::WrongOrder)),
                    Some(_) => found.push(term),
                }
            }
        }
    }
    Ok(found)
}

fn check_one_association(job: &Job, memories: &[Memory]) -> Result<(), Fault> {
    let output = |process: u32| memories[process as usize].cells(Span::whole(Buffer::Recv, job.key.bytes));
    (0..job.processes()).try_for_each(|process| {
        let first = job.near(process).start;
        let detail = || format!("its result is not associated as that of process {first}");
        (output(process) == output(first)).then_some(()).ok_or_else(|| Fault {
            kind: FaultKind::MixedAssociation,
            process,
            detail: detail(),
        })
    })
}
