//! A communicator, as the device knows it.

use std::sync::Arc;

use rankwise_algorithms::{Call, Controls, Form, Group, Key, Level, Neighbors, NodeMap};

use crate::executor::Schedule;
use crate::planner::{Origin, Planner};
use crate::{Error, Reducer, Region, Signature};

/// A context's separate spaces of tags. No message of one can match a receive of another.
#[derive(Clone, Copy)]
pub(crate) enum Channel {
    PointToPoint,
    Collective,
    /// Apart, since these keep their numbers while those of the others wrap around.
    Persistent,
    /// Among the hosts' leaders, within an override.
    Leaders,
    /// The agreement on an override's resources.
    Agreement,
    /// Messages that a matched probe has taken out of the others' reach.
    Claimed,
}

impl Channel {
    #[inline]
    pub(crate) fn of(self, context: u64) -> u64 {
        context << 3 | self as u64
    }
}

/// A rank's edges in a topology, in the order of its blocks. `None` is `MPI_PROC_NULL`.
#[derive(Clone, Debug, Default)]
pub struct Edges {
    /// The ranks that it receives from.
    pub sources: Vec<Option<u32>>,
    /// The ranks that it sends to.
    pub destinations: Vec<Option<u32>>,
    /// Whether they come in pairs, down and up along each dimension.
    pub cartesian: bool,
}

/// Who is in a communicator. Duplicates share one.
#[derive(Clone, Debug)]
pub struct Roster {
    /// The caller's rank.
    pub rank: u32,
    /// The process of each local rank, and then of each remote one.
    pub processes: Arc<[u32]>,
    /// The nodes of the local ranks.
    pub nodes: NodeMap,
    /// The caller's edges, if there is a topology.
    pub edges: Edges,
}

impl Roster {
    /// The size of the remote group, if there is one.
    #[inline]
    pub fn remote_size(&self) -> Option<u32> {
        Some(self.processes.len() as u32 - self.nodes.size()).filter(|&size| size > 0)
    }

    pub(crate) fn group(&self, level: Level) -> Group<'_> {
        let Edges { sources, destinations, cartesian } = &self.edges;
        let neighbors = Neighbors { sources, destinations, cartesian: *cartesian };
        Group { rank: self.rank, nodes: &self.nodes, remote_size: self.remote_size(), neighbors, level }
    }
}

/// A collective call whose arguments have been checked. The fields mean what those of a [`Call`] do.
///
/// A reduction's buffers are each one run of packed elements.
#[derive(Clone)]
pub struct Operation<'a> {
    /// Its shape.
    pub key: Key,
    /// The packed bytes of each block sent, where there is a list of them.
    pub send_counts: &'a [u64],
    /// The packed bytes of each block received, where there is a list of them.
    pub recv_counts: &'a [u64],
    /// The input.
    pub send: Region,
    /// The output.
    pub recv: Region,
    /// A reduction's operation.
    pub reducer: Option<Reducer>,
}

/// A group of processes with a context, whose collectives are numbered and planned.
pub(crate) struct Team {
    pub(crate) context: u64,
    pub(crate) roster: Arc<Roster>,
    level: Level,
    planner: Planner,
    /// The next number on each [`Channel`].
    numbers: [u32; 5],
}

impl Team {
    pub(crate) fn new(context: u64, roster: Arc<Roster>, level: Level, controls: Arc<Controls>) -> Self {
        Self { context, roster, level, planner: Planner::new(controls), numbers: [0; 5] }
    }

    pub(crate) fn controls(&self) -> &Arc<Controls> {
        self.planner.controls()
    }

    /// The context and number that the next collective on `channel` is known by.
    #[inline]
    pub(crate) fn next(&mut self, channel: Channel) -> (u64, u32) {
        let number = self.numbers[channel as usize];
        self.numbers[channel as usize] = number.wrapping_add(1);
        (channel.of(self.context), number)
    }

    /// As [`next`](Self::next), for a call of the program's or the core's.
    #[inline]
    pub(crate) fn admit(&mut self, form: Form) -> (u64, u32) {
        self.next(if form == Form::Persistent { Channel::Persistent } else { Channel::Collective })
    }

    /// The generic layer's way to do `operation`, and its algorithm's name.
    #[inline]
    pub(crate) fn schedule(
        &mut self,
        (context, number): (u64, u32),
        operation: &Operation,
        origin: Origin,
    ) -> Result<(Schedule, &'static str), Error> {
        let Operation { key, send_counts, recv_counts, ref reducer, .. } = *operation;
        let roster = &*self.roster;
        let (plan, name) =
            self.planner.plan(&Call { key, group: roster.group(self.level), send_counts, recv_counts }, origin)?;
        let signature = Signature::new(operation, roster.remote_size().is_some());
        let (peers, rank, reducer) = (roster.processes.clone(), roster.rank, reducer.clone());
        Ok((Schedule { plan, peers, rank, context, number, signature, reducer }, name))
    }
}
