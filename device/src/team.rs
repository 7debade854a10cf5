//! A communicator, as the device knows it.

use std::sync::Arc;

use rankwise_algorithms::{Call, Collective, Controls, Form, Group, Key, Level, Neighbors, NodeMap, Root};

use crate::executor::Schedule;
use crate::ledger::{Discrepancy, Ledger};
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

    /// The communicator's context, from that of one of its channels.
    #[inline]
    pub(crate) fn context_of(channel: u64) -> u64 {
        channel >> 3
    }
}

/// What reports call the communicator with this context.
pub(crate) fn name_of(context: u64) -> String {
    if context == 0 { "MPI_COMM_WORLD".to_owned() } else { format!("communicator {context:#x}") }
}

/// What a collective and its messages are known by.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub(crate) context: u64,
    pub(crate) number: u32,
    pub(crate) signature: Signature,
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

impl Operation<'_> {
    /// The bytes of a rank's block, or in a reduce_scatter of the average one.
    #[inline(always)]
    pub(crate) fn block_bytes(&self) -> u64 {
        match self.key.collective {
            Collective::ReduceScatter => self.recv_counts.iter().sum::<u64>() / self.recv_counts.len() as u64,
            _ => self.key.bytes,
        }
    }

    /// The bytes that the caller contributes.
    pub(crate) fn input(&self, roster: &Roster) -> Region {
        let (Self { key, send, recv, recv_counts, .. }, rank) = (self, roster.rank as usize);
        let is_root = key.root == Root::Here || key.root == Root::Rank(roster.rank) && roster.remote_size().is_none();
        match key.collective {
            Collective::Bcast if is_root => recv.clone(),
            Collective::Scatter | Collective::Scatterv => send.clone(),
            _ if !key.in_place => send.clone(),
            Collective::Gather | Collective::Allgather => recv.slice(rank * key.bytes as usize, key.bytes as usize),
            Collective::Gatherv | Collective::Allgatherv => {
                recv.slice(recv_counts[..rank].iter().sum::<u64>() as usize, recv_counts[rank] as usize)
            }
            _ => recv.clone(),
        }
    }
}

/// A group of processes with a context, whose collectives are numbered and planned.
pub(crate) struct Team {
    pub(crate) context: u64,
    pub(crate) roster: Arc<Roster>,
    level: Level,
    planner: Planner,
    pub(crate) ledger: Ledger,
    /// The next number on each [`Channel`] but that of collectives, which the ledger counts.
    numbers: [u32; 5],
}

impl Team {
    pub(crate) fn new(context: u64, roster: Arc<Roster>, level: Level, controls: Arc<Controls>) -> Self {
        Self { context, roster, level, planner: Planner::new(controls), ledger: Ledger::default(), numbers: [0; 5] }
    }

    pub(crate) fn steer(&mut self, controls: Arc<Controls>) {
        self.planner = Planner::new(controls);
    }

    pub(crate) fn controls(&self) -> &Arc<Controls> {
        self.planner.controls()
    }

    /// Names the next collective on `channel`.
    #[inline]
    pub(crate) fn next(&mut self, channel: Channel, signature: Signature) -> Name {
        let number = self.numbers[channel as usize];
        self.numbers[channel as usize] = number.wrapping_add(1);
        Name { context: channel.of(self.context), number, signature }
    }

    /// The signature that `operation` has if it is the next to be [admitted](Self::admit).
    #[inline(always)]
    pub(crate) fn sign(&self, operation: &Operation, between_groups: bool, origin: Origin) -> Signature {
        self.ledger.date(Signature::new(operation, between_groups, origin))
    }

    /// Records and names a call of the program's or the core's.
    #[inline(always)]
    pub(crate) fn admit(&mut self, form: Form, signature: Signature) -> Name {
        let number = self.ledger.record(signature) as u32;
        if form == Form::Persistent {
            return self.next(Channel::Persistent, signature);
        }
        Name { context: Channel::Collective.of(self.context), number, signature }
    }

    /// The number of processes, in both groups if there are two.
    pub(crate) fn members(&self) -> u32 {
        self.roster.processes.len() as u32
    }

    /// The process that lies `distance` further round a ring of all members. Both groups see the same ring.
    pub(crate) fn after(&self, distance: u32) -> u32 {
        self.roster.processes[((self.roster.rank + distance) % self.members()) as usize]
    }

    /// Says which collective has this number. People count from 1.
    pub(crate) fn place(&self, number: Option<u64>) -> String {
        let which = number.map_or("a collective".to_owned(), |number| format!("collective {}", number.wrapping_add(1)));
        let size = if self.context == 0 { String::new() } else { format!(" of {} ranks", self.members()) };
        format!("{which} on {}{size}", name_of(self.context))
    }

    /// Adds to an [`Error::Dissent`] where it arose.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let Error::Dissent { here, there, peer } = error else { return error };
        self.contrast(self.ledger.number_of(here), [here, there], peer)
    }

    /// The error for a ledger of `peer`'s that differs.
    pub(crate) fn accuse(&self, peer: u32, discrepancy: Discrepancy) -> Error {
        match discrepancy {
            Discrepancy::At { number, here, there } => self.contrast(Some(number), [here, there], peer),
            Discrepancy::Ended { after, here } => {
                let [ended, other] = if here { [self.after(0), peer] } else { [peer, self.after(0)] };
                let (place, end) = (self.place(Some(after)), Signature::END.name());
                Error::Mismatch(format!("{place} is {end} on rank {ended}, but rank {other} has made more collectives"))
            }
        }
    }

    fn contrast(&self, number: Option<u64>, [here, there]: [Signature; 2], peer: u32) -> Error {
        let (place, me) = (self.place(number), self.after(0));
        let text = here.contrast(there, &place, [me, peer]).filter(|_| here.past == there.past);
        Error::Mismatch(text.unwrap_or_else(|| {
            format!("ranks {me} and {peer} have disagreed about some call before {place}; add barriers to find which")
        }))
    }

    /// The generic layer's way to do `operation`, and its algorithm's name.
    #[inline]
    pub(crate) fn schedule(
        &mut self,
        Name { context, number, signature }: Name,
        operation: &Operation,
        origin: Origin,
    ) -> Result<(Schedule, &'static str), Error> {
        let Operation { key, send_counts, recv_counts, ref reducer, .. } = *operation;
        let roster = &*self.roster;
        let (plan, name) =
            self.planner.plan(&Call { key, group: roster.group(self.level), send_counts, recv_counts }, origin)?;

        let (peers, rank, reducer) = (roster.processes.clone(), roster.rank, reducer.clone());
        Ok((Schedule { plan, peers, rank, context, number, signature, reducer }, name))
    }
}
