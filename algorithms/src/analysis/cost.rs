//! Estimating a job's time, by playing its plans on a simple machine.
//!
//! Each rank sends one message at a time and receives one at a time, and beside that copies or reduces one span at a
//! time, all in the order in which steps become ready.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::wiring::{Place, Wiring};
use super::{Fault, Job};
use crate::Collective::*;
use crate::{Action, Buffer, Plan};

/// The way between two ranks. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// How long an empty message occupies its sender.
    pub send: f64,
    /// How long it occupies its receiver.
    pub receive: f64,
    /// How much longer it takes to arrive.
    pub latency: f64,
    /// What each byte adds at both ends.
    pub per_byte: f64,
    /// Longer messages wait for their receive, and for a round trip.
    pub eager_bytes: u64,
}

/// The costs of a machine, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Between hosts.
    pub network: Link,
    /// Inside a host.
    pub local: Link,
    /// Copying a byte.
    pub copy: f64,
    /// Reducing a byte.
    pub reduce: f64,
}

/// One message of a job.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// The sending process.
    pub from: u32,
    /// The receiving process.
    pub to: u32,
    /// Its length.
    pub bytes: u64,
    /// Whether it is an operand that the receiver combines as it arrives.
    pub reduced: bool,
    /// When it leaves.
    pub start: f64,
}

/// A job's time on a machine, and its messages in the order in which they were scheduled.
#[derive(Clone, Debug)]
pub struct Cost {
    /// When the last rank finishes.
    pub time: f64,
    /// Every message.
    pub messages: Vec<Message>,
    /// The most bytes that one rank sends, or receives.
    pub busiest_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Complete,
    /// A receive has both started and arrived.
    Deliver,
    Start,
    /// A long message may leave.
    Cleared,
    /// A message has left, so the next may.
    Sent,
}

#[derive(Clone, Default)]
struct Rank {
    /// The message that is leaving, and those that wait to.
    outbox: VecDeque<Place>,
    /// When it can next receive.
    receiving: f64,
    /// When it can next copy or reduce.
    computing: f64,
    sent_bytes: u64,
    received_bytes: u64,
}

struct Simulation<'a> {
    machine: &'a Machine,
    job: &'a Job,
    wiring: Wiring<'a>,
    /// Times are never negative, so their bits order as they do.
    events: BinaryHeap<Reverse<(u64, Event, Place)>>,
    ranks: Vec<Rank>,
    started: Vec<bool>,
    /// For each receive, when its message is there.
    arrivals: Vec<Option<f64>>,
    messages: Vec<Message>,
}

impl Machine {
    /// Round figures for TCP between hosts and shared memory inside them. The built-in selection is made for it.
    pub const TCP: Self = Self {
        network: Link { send: 5000.0, receive: 2000.0, latency: 2000.0, per_byte: 0.18, eager_bytes: 64 << 10 },
        local: Link { send: 100.0, receive: 100.0, latency: 200.0, per_byte: 0.1, eager_bytes: 64 << 10 },
        copy: 0.04,
        reduce: 0.06,
    };

    /// Every message takes one unit and all else is free, so that time counts rounds.
    pub const ROUNDS: Self = {
        let link = Link { send: 1.0, receive: 1.0, latency: 0.0, per_byte: 0.0, eager_bytes: u64::MAX };
        Self { network: link, local: link, copy: 0.0, reduce: 0.0 }
    };

    /// The cost of `plans`, one for each process of `job`. It fails if their messages do not pair up.
    pub fn cost(&self, job: &Job, plans: &[Plan]) -> Result<Cost, Fault> {
        let wiring = Wiring::new(job, plans)?;
        let simulation = Simulation {
            machine: self,
            job,
            events: wiring.roots().map(|place| Reverse((0, Event::Start, place))).collect(),
            ranks: vec![Rank::default(); plans.len()],
            started: vec![false; wiring.len()],
            arrivals: vec![None; wiring.len()],
            messages: Vec::new(),
            wiring,
        };
        Ok(simulation.run())
    }
}

impl Simulation<'_> {
    fn run(mut self) -> Cost {
        let mut now = 0.0;
        while let Some(Reverse((time, event, place))) = self.events.pop() {
            now = f64::from_bits(time);
            match event {
                Event::Start => self.start(now, place),
                Event::Cleared => self.enqueue(now, place),
                Event::Sent => {
                    let outbox = &mut self.ranks[place.process as usize].outbox;
                    outbox.pop_front();
                    if let Some(&next) = outbox.front() {
                        self.transfer(now, next);
                    }
                    self.schedule(now, Event::Complete, place);
                }
                Event::Deliver => self.compute(now, place),
                Event::Complete => {
                    for next in self.wiring.successors(place) {
                        if self.wiring.release(next) {
                            self.schedule(now, Event::Start, next);
                        }
                    }
                }
            }
        }
        let busiest_bytes = self.ranks.iter().map(|rank| rank.sent_bytes.max(rank.received_bytes)).max().unwrap_or(0);
        Cost { time: now, messages: self.messages, busiest_bytes }
    }

    fn schedule(&mut self, time: f64, event: Event, place: Place) {
        self.events.push(Reverse((time.to_bits(), event, place)));
    }

    fn link(&self, one: Place, other: Place) -> Link {
        if self.job.share_a_host(one.process, other.process) { self.machine.local } else { self.machine.network }
    }

    fn bytes(&self, place: Place) -> u64 {
        let action = self.wiring.action(place);
        action.reads().chain(action.writes()).next().map_or(0, |span| span.len)
    }

    fn start(&mut self, now: f64, place: Place) {
        let Some(partner) = self.wiring.partner(place) else { return self.compute(now, place) };
        self.started[self.wiring.index(place)] = true;
        let (link, sends) = (self.link(place, partner), matches!(self.wiring.action(place), Action::Send { .. }));
        if self.bytes(place) > link.eager_bytes {
            if self.started[self.wiring.index(partner)] {
                self.schedule(
                    now + 2.0 * (link.send + link.latency),
                    Event::Cleared,
                    if sends { place } else { partner },
                );
            }
        } else if sends {
            self.enqueue(now, place);
        } else if let Some(arrival) = self.arrivals[self.wiring.index(place)] {
            self.schedule(now.max(arrival), Event::Deliver, place);
        }
    }

    fn enqueue(&mut self, now: f64, send: Place) {
        let outbox = &mut self.ranks[send.process as usize].outbox;
        outbox.push_back(send);
        if outbox.len() == 1 {
            self.transfer(now, send);
        }
    }

    fn transfer(&mut self, now: f64, send: Place) {
        let recv = self.wiring.partner(send).expect("a send has its receive");
        let (link, bytes, from, to) = (self.link(send, recv), self.bytes(send), send.process, recv.process);
        let start = now.max(self.ranks[to as usize].receiving);
        let moved = start + bytes as f64 * link.per_byte;
        let sender = &mut self.ranks[from as usize];
        sender.sent_bytes = sender.sent_bytes.saturating_add(bytes);
        let receiver = &mut self.ranks[to as usize];
        (receiver.receiving, receiver.received_bytes) =
            (moved + link.receive, receiver.received_bytes.saturating_add(bytes));

        let arrival = moved + link.send + link.latency;
        self.arrivals[self.wiring.index(recv)] = Some(arrival);
        self.schedule(moved + link.send, Event::Sent, send);
        if self.started[self.wiring.index(recv)] {
            self.schedule(arrival, Event::Deliver, recv);
        }
        let action = self.wiring.action(recv);
        let combines_it = |next| match (action, self.wiring.action(next)) {
            (Action::Recv { data, .. }, Action::Reduce { left, right, .. }) => {
                data.buffer == Buffer::Scratch && (data.overlaps(left) || data.overlaps(right))
            }
            _ => false,
        };
        let reduced = matches!(action, Action::RecvReduce { .. }) || self.wiring.successors(recv).any(combines_it);
        self.messages.push(Message { from, to, bytes, reduced, start });
    }

    /// Does whatever local work the step has, and completes it.
    fn compute(&mut self, now: f64, place: Place) {
        let per_byte = match self.wiring.action(place) {
            Action::Copy { .. } => self.machine.copy,
            Action::Reduce { .. } | Action::RecvReduce { .. } => self.machine.reduce,
            _ => return self.schedule(now, Event::Complete, place),
        };
        let end = now.max(self.ranks[place.process as usize].computing) + self.bytes(place) as f64 * per_byte;
        self.ranks[place.process as usize].computing = end;
        self.schedule(end, Event::Complete, place);
    }
}

/// What no algorithm can beat. One algorithm may not reach both figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The time on [`Machine::ROUNDS`].
    pub rounds: u32,
    /// [`Cost::busiest_bytes`].
    pub busiest_bytes: u64,
}

/// The lower bound for a job within one group whose blocks are equal. None is known here for other jobs.
pub fn lower_bound(job: &Job) -> Option<Bound> {
    let (ranks, bytes, collective) = (job.processes(), job.key.bytes, job.key.collective);
    if job.remote.is_some() || collective.is_neighborhood() {
        return None;
    }
    let others = u64::from(ranks - 1);
    let busiest_bytes = match collective {
        Barrier => 0,
        Bcast | Reduce | Scan | Exscan => bytes * others.min(1),
        // Each element needs 2(p-1) transfers, which p ranks share.
        Allreduce => (2 * u128::from(bytes) * u128::from(others) / u128::from(ranks)) as u64,
        _ => bytes * others,
    };
    // What one rank knows at most doubles in a round.
    let rounds = if bytes > 0 || collective == Barrier { ranks.next_power_of_two().ilog2() } else { 0 };
    Some(Bound { rounds, busiest_bytes })
}
