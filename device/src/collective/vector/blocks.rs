//! The blocks that one rank sends and receives in a vector collective, and their *list*: where each ends, and then all of them.

use rankwise_algorithms::Collective;

use crate::collective::component::CallState;
use crate::collective::{Operation, RankMap};
use crate::error::Error;
use crate::memory::{Region, Stores};

/// The offset at which a block ends, among those of its list.
type End = u16;

/// One rank's view of a call other than a gatherv.
pub(in crate::collective) struct Blocks<'a> {
    operation: &'a Operation<'a>,
    ranks: &'a RankMap,
    /// Whether the input has a block for each receiver, rather than one for all.
    is_personalized: bool,
    has_edges: bool,
    /// The one rank that sends, in a scatterv.
    pub(in crate::collective) root: Option<u32>,
    input: Region,
}

impl<'a> Blocks<'a> {
    #[inline(always)]
    pub(in crate::collective) fn new(operation: &'a Operation<'a>, ranks: &'a RankMap) -> Self {
        use Collective::*;
        let key = &operation.key;
        let is_personalized = !matches!(key.collective, Allgatherv | NeighborAllgather | NeighborAllgatherv);
        Self {
            operation,
            ranks,
            is_personalized,
            has_edges: key.collective.is_neighborhood(),
            root: key.root.rank(),
            input: operation.input(ranks),
        }
    }

    /// Whether the caller has an input.
    #[inline(always)]
    pub(in crate::collective) fn sends(&self) -> bool {
        self.root.is_none_or(|root| root == self.ranks.rank)
    }

    /// How many blocks an input has. It is the same on all ranks.
    #[inline(always)]
    pub(in crate::collective) fn count(&self) -> usize {
        match (self.is_personalized, self.has_edges) {
            (false, _) => 1,
            (true, false) => self.ranks.processes.len(),
            (true, true) => self.ranks.edges.destinations.len(),
        }
    }

    #[inline(always)]
    fn input_len(&self, index: usize) -> usize {
        let Operation { key, send_counts, recv_counts, .. } = self.operation;
        let counts = if key.in_place && self.root.is_none() { recv_counts } else { send_counts };
        if self.is_personalized { counts.get(index).copied().unwrap_or(key.bytes) as usize } else { self.input.len() }
    }

    /// As [`input_len`](Self::input_len), or 0 for a block that no other rank needs.
    #[inline(always)]
    pub(in crate::collective) fn sent_len(&self, index: usize) -> usize {
        let (me, destinations) = (self.ranks.rank, &self.ranks.edges.destinations);
        let is_other = |rank: &Option<u32>| rank.is_some_and(|rank| rank != me);
        let is_needed = match (self.is_personalized, self.has_edges) {
            (false, false) => true,
            (false, true) => destinations.iter().any(is_other),
            (true, false) => index != me as usize,
            (true, true) => is_other(&destinations[index]),
        };
        if is_needed { self.input_len(index) } else { 0 }
    }

    /// The offset in the input and the [length](Self::sent_len) of each block.
    #[inline(always)]
    fn sent(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut end = 0;
        (0..self.count()).map(move |index| {
            let start = end;
            end += self.input_len(index);
            (start, self.sent_len(index))
        })
    }

    /// Copies each block to the start of one of `places`.
    pub(in crate::collective) fn spread<'p>(&self, places: impl Iterator<Item = &'p mut [u8]>) {
        self.sent().zip(places).for_each(|((start, len), place)| self.input.read(start, &mut place[..len]));
    }

    /// The length of the caller's list.
    #[inline(always)]
    pub(in crate::collective) fn list_len(&self) -> usize {
        (0..self.count()).map(|index| size_of::<End>() + self.sent_len(index)).sum()
    }

    /// Writes the list, which is shorter than 64 KiB, at the start of `out`.
    #[inline(always)]
    pub(in crate::collective) fn write_list(&self, out: &mut [u8], stores: Stores) {
        let ((ends, data), mut end) = (out.split_at_mut(self.count() * size_of::<End>()), 0);
        for ((start, len), listed) in self.sent().zip(ends.as_chunks_mut().0) {
            self.input.read_with(start, &mut data[end..end + len], stores);
            end += len;
            *listed = (end as End).to_ne_bytes();
        }
    }

    /// One block of another rank's `list`.
    #[inline(always)]
    pub(in crate::collective) fn in_list<'l>(&self, list: &'l [u8], index: usize) -> &'l [u8] {
        let (ends, data) = list.split_at(self.count() * size_of::<End>());
        let end = |index: usize| usize::from(End::from_ne_bytes(ends.as_chunks().0[index]));
        &data[index.checked_sub(1).map_or(0, end)..end(index)]
    }

    /// Fills the output. `block_of` gives another rank's block from that rank and the block's index in its input.
    #[inline(always)]
    pub(in crate::collective) fn store<'l>(&self, block_of: impl Fn(usize, usize) -> &'l [u8], state: &mut CallState) {
        let (Operation { key, recv, recv_counts, .. }, me, mut end) = (self.operation, self.ranks.rank, 0);
        let sources = &self.ranks.edges.sources;
        let places = if self.has_edges { sources.len() } else { self.root.map_or(self.ranks.processes.len(), |_| 1) };
        #[expect(clippy::needless_range_loop, reason = "only a topology has sources")]
        for place in 0..places {
            let room = recv_counts.get(place).copied().or(key.recv_bytes).unwrap_or(key.bytes) as usize;
            let start = end;
            end += room;
            let Some(sender) = (if self.has_edges { sources[place] } else { self.root.or(Some(place as u32)) }) else {
                continue;
            };
            let index = match (self.is_personalized, self.has_edges) {
                (false, _) => 0,
                (true, false) => me as usize,
                // What a neighbour sends up a dimension arrives from below.
                (true, true) => place ^ 1,
            };
            let sent = if sender != me {
                let block = block_of(sender as usize, index);
                recv.write(start, &block[..block.len().min(room)]);
                block.len()
            } else if key.in_place {
                0
            } else {
                let (from, len) = ((0..index).map(|before| self.input_len(before)).sum(), self.input_len(index));
                recv.slice(start, room).copy_from(&self.input.slice(from, len.min(room)));
                len
            };
            if sent > room {
                state.fail(Box::new(Error::Truncated { sender, sent, room }));
            }
        }
    }
}
