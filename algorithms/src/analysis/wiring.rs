//! All ranks' plans as one graph, with each send tied to its receive.

use super::{Fault, FaultKind, Job};
use crate::{Action, Plan};

/// A step of some process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) process: u32,
    pub(super) step: u32,
}

pub(super) struct Wiring<'a> {
    plans: &'a [Plan],
    /// The index of each process's first step among all steps.
    firsts: Vec<usize>,
    /// For each step, the other end of its message.
    partners: Vec<Option<Place>>,
    /// For each step, how many of its predecessors have yet to complete.
    waiting: Vec<u32>,
}

impl<'a> Wiring<'a> {
    pub(super) fn new(job: &Job, plans: &'a [Plan]) -> Result<Self, Fault> {
        assert_eq!(plans.len(), job.processes() as usize, "each process has a plan");
        let mut wiring = Self { plans, firsts: Vec::new(), partners: Vec::new(), waiting: Vec::new() };
        for plan in plans {
            wiring.firsts.push(wiring.waiting.len());
            wiring.waiting.extend(plan.steps().iter().map(|step| step.waits_for));
        }
        wiring.partners.resize(wiring.waiting.len(), None);

        // For each receiver, the ends of its messages: sender, number, whether it is the receive, length, step.
        let mut ends = vec![Vec::new(); plans.len()];
        for place in wiring.places() {
            let (peer, number, len, receives) = match wiring.action(place) {
                Action::Send { to, data, number } => (to, number, data.len, false),
                Action::Recv { from, data, number } | Action::RecvReduce { from, dst: data, number, .. } => {
                    (from, number, data.len, true)
                }
                _ => continue,
            };
            let Some(peer) = job.process_of(place.process, peer).filter(|&peer| peer != place.process) else {
                return Err(wiring.fault(FaultKind::StrayMessage, place, "its peer is no other rank"));
            };
            let (sender, receiver) = if receives { (peer, place.process) } else { (place.process, peer) };
            ends[receiver as usize].push(((sender, number), receives, len, place));
        }
        for mut ends in ends {
            ends.sort_unstable_by_key(|&(message, receives, ..)| (message, receives));
            for message in ends.chunk_by(|one, other| one.0 == other.0) {
                let &[(_, false, sent, send), (_, true, expected, recv)] = message else {
                    return Err(wiring.fault(FaultKind::StrayMessage, message[0].3, "it has no single other end"));
                };
                if sent != expected {
                    return Err(wiring.fault(FaultKind::StrayMessage, recv, &format!("the message has {sent} bytes")));
                }
                for (one, other) in [(send, recv), (recv, send)] {
                    let index = wiring.index(one);
                    wiring.partners[index] = Some(other);
                }
            }
        }
        Ok(wiring)
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn index(&self, place: Place) -> usize {
        self.firsts[place.process as usize] + place.step as usize
    }

    pub(super) fn places(&self) -> impl Iterator<Item = Place> + use<'a> {
        (0..)
            .zip(self.plans)
            .flat_map(|(process, plan)| (0..plan.steps().len() as u32).map(move |step| Place { process, step }))
    }

    /// The steps that wait for nothing.
    pub(super) fn roots(&self) -> impl Iterator<Item = Place> + use<'a> {
        (0..).zip(self.plans).flat_map(|(process, plan)| plan.roots().iter().map(move |&step| Place { process, step }))
    }

    pub(super) fn action(&self, place: Place) -> Action {
        self.plans[place.process as usize].steps()[place.step as usize].action
    }

    pub(super) fn partner(&self, place: Place) -> Option<Place> {
        self.partners[self.index(place)]
    }

    pub(super) fn successors(&self, Place { process, step }: Place) -> impl Iterator<Item = Place> + use<'a> {
        self.plans[process as usize].successors(step).iter().map(move |&step| Place { process, step })
    }

    /// Notes that a predecessor of `place` has completed, and tells whether it was the last.
    pub(super) fn release(&mut self, place: Place) -> bool {
        let index = self.index(place);
        self.waiting[index] -= 1;
        self.waiting[index] == 0
    }

    /// An order in which all steps can complete even if every send waits for its receive, which then follows it at once.
    pub(super) fn order(&mut self) -> Result<Vec<Place>, Fault> {
        let mut order = Vec::with_capacity(self.len());
        let mut started = vec![false; self.len()];
        let mut ready: Vec<_> = self.roots().collect();
        while let Some(place) = ready.pop() {
            started[self.index(place)] = true;
            let before = order.len();
            match self.partner(place) {
                Some(partner) if !started[self.index(partner)] => {}
                Some(partner) if matches!(self.action(place), Action::Send { .. }) => order.extend([place, partner]),
                Some(partner) => order.extend([partner, place]),
                None => order.push(place),
            }
            for &done in &order[before..] {
                ready.extend(self.successors(done).filter(|&next| self.release(next)));
            }
        }
        let is_stuck = |&place: &Place| {
            started[self.index(place)] && self.partner(place).is_some_and(|other| !started[self.index(other)])
        };
        match self.places().find(is_stuck) {
            Some(place) => Err(self.fault(FaultKind::Deadlock, place, "its other end never starts")),
            None => Ok(order),
        }
    }

    pub(super) fn fault(&self, kind: FaultKind, place: Place, why: &str) -> Fault {
        Fault::at_step(kind, place.process, &self.plans[place.process as usize], place.step, why)
    }
}
