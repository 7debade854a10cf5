//! Gatherv, and allgatherv on one host. Each rank hands on a *record*: the length of its block, and the block if that is short.
//!
//! In a gatherv a long block goes as a message, for which the root posts a receive at once if it has room for so long a block.

use std::sync::Arc;

use rankwise_algorithms::{Buffer, Builder, Key, Plan, Span};

use crate::collective::component::{Call, CallState, Stage};
use crate::collective::shm::{Data, UnequalBlocks};
use crate::collective::team::CollectiveId;
use crate::collective::{Layers, Operation, RankMap};
use crate::error::Error;
use crate::memory::{Region, Stores};
use crate::pt2pt::{Pattern, Receive};

const LENGTH_BYTES: usize = size_of::<u64>();

/// One rank's view of a call.
pub(in crate::collective) struct Records<'a> {
    operation: &'a Operation<'a>,
    ranks: &'a RankMap,
    /// `None` in an allgatherv.
    root: Option<u32>,
    input: Region,
    /// The longest block that is short.
    limit: usize,
}

impl<'a> Records<'a> {
    /// For records of up to `record_bytes`.
    #[inline(always)]
    pub(in crate::collective) fn new(operation: &'a Operation<'a>, ranks: &'a RankMap, record_bytes: usize) -> Self {
        let root = operation.key.root.rank();
        Self { operation, ranks, root, input: operation.input(ranks), limit: record_bytes - LENGTH_BYTES }
    }

    #[inline(always)]
    pub(in crate::collective) fn sends(&self) -> bool {
        self.root != Some(self.ranks.rank)
    }

    #[inline(always)]
    pub(in crate::collective) fn receives(&self) -> bool {
        self.root.is_none_or(|root| root == self.ranks.rank)
    }

    /// On a rank that receives, each rank with the offset and the length of its room.
    #[inline(always)]
    fn rooms(&self) -> impl Iterator<Item = (u32, usize, usize)> {
        let mut end = 0;
        (0..).zip(self.operation.recv_counts).map(move |(rank, &room)| {
            end += room as usize;
            (rank, end - room as usize, room as usize)
        })
    }

    #[inline(always)]
    fn long_rooms(&self) -> impl Iterator<Item = (u32, usize, usize)> {
        self.rooms().filter(|&(rank, _, room)| rank != self.ranks.rank && room > self.limit)
    }

    /// Whether the caller's own block is long.
    #[inline(always)]
    pub(in crate::collective) fn is_long(&self) -> bool {
        self.input.len() > self.limit
    }

    /// Whether the caller of a gatherv sends a long block, or has room for one.
    #[inline(always)]
    pub(in crate::collective) fn has_messages(&self) -> bool {
        self.root.is_some() && if self.sends() { self.is_long() } else { self.long_rooms().next().is_some() }
    }

    #[inline(always)]
    pub(in crate::collective) fn record_len(&self) -> usize {
        LENGTH_BYTES + if self.is_long() { 0 } else { self.input.len() }
    }

    #[inline(always)]
    pub(in crate::collective) fn write_record(&self, out: &mut [u8], stores: Stores) {
        let (length, block) = out[..self.record_len()].split_at_mut(LENGTH_BYTES);
        length.copy_from_slice(&(self.input.len() as u64).to_ne_bytes());
        self.input.read_with(0, block, stores);
    }

    /// The long blocks of an allgatherv, if there are any.
    pub(in crate::collective) fn long_blocks<'r>(
        &self,
        record_of: impl Fn(usize) -> &'r [u8],
    ) -> Option<UnequalBlocks> {
        let long_len = |rank: u32| {
            let len = if rank == self.ranks.rank { self.input.len() } else { self.parse(record_of(rank as usize)).0 };
            if len > self.limit { len } else { 0 }
        };
        let longest =
            self.rooms().map(|(rank, ..)| long_len(rank)).max().filter(|&len| len > 0 && self.root.is_none())?;
        let (input, Operation { key, recv, .. }) = (self.input.slice(0, long_len(self.ranks.rank)), self.operation);
        let places = self.rooms().map(|(rank, start, room)| start..start + room.min(long_len(rank))).collect();
        Some(UnequalBlocks { data: Data { bytes: longest, ..Data::new(input, recv.clone(), key.in_place) }, places })
    }

    /// The length of a record's block, and the block if it is short.
    #[inline(always)]
    pub(in crate::collective) fn parse<'r>(&self, record: &'r [u8]) -> (usize, Option<&'r [u8]>) {
        let (&length, rest) = record.split_first_chunk().expect("a record has a length");
        let len = u64::from_ne_bytes(length) as usize;
        (len, (len <= self.limit).then(|| &rest[..len]))
    }

    /// Stores the short blocks, and a root's own. Returns the ranks of a gatherv whose block and room are not both short or
    /// both long, each with whether its room is long. Those must be [settled](Self::settle).
    #[inline(always)]
    pub(in crate::collective) fn store<'r>(
        &self,
        record_of: impl Fn(usize) -> &'r [u8],
        state: &mut CallState,
    ) -> Vec<(u32, bool)> {
        let (Operation { key, send, recv, .. }, mut unsettled) = (self.operation, Vec::new());
        for (sender, start, room) in self.rooms() {
            if sender == self.ranks.rank {
                if !key.in_place && (self.root.is_some() || !self.is_long()) {
                    recv.slice(start, room).copy_from(send);
                }
                continue;
            }
            let (sent, block) = self.parse(record_of(sender as usize));
            block.inspect(|block| recv.write(start, &block[..sent.min(room)]));
            if self.root.is_some() && block.is_some() == (room > self.limit) {
                unsettled.push((sender, block.is_some()));
            }
            if sent > room {
                state.fail(Box::new(Error::Truncated { sender, sent, room }));
            }
        }
        unsettled
    }

    /// Withdraws the receives of blocks that were short after all, and discards the long blocks that have no room.
    pub(in crate::collective) fn settle(&self, unsettled: Vec<(u32, bool)>, id: CollectiveId, layers: &mut Layers) {
        for (sender, has_long_room) in unsettled {
            let pattern = Pattern { channel: id.channel, tag: id.tag(0), peer: self.ranks.processes[sender as usize] };
            if has_long_room {
                layers.messaging.cancel_posted(&pattern);
            } else {
                let _ = layers
                    .messaging
                    .receive(Receive { signature: Some(id.signature), ..Receive::new(pattern, Region::EMPTY) }, ());
            }
        }
    }

    fn plan(&self) -> Plan {
        let mut plan = Builder::default();
        if let Some(root) = self.root.filter(|_| self.sends()) {
            plan.send(root, Span::whole(Buffer::Send, self.input.len() as u64));
        }
        for (sender, start, room) in self.long_rooms() {
            plan.recv(sender, Span { buffer: Buffer::Recv, offset: start as u64, len: room as u64 });
        }
        plan.finish()
    }
}

/// The plan for the long blocks of the latest call that had any, with that call's key and counts.
#[derive(Default)]
pub(in crate::collective) struct LongBlocks(Option<(Key, Vec<u64>, Arc<Plan>)>);

impl LongBlocks {
    /// Queues the launch of the call's messages. Returns the stage that waits for them, if there are any.
    pub(in crate::collective) fn launch(&mut self, call: &mut Call, record_bytes: usize) -> Option<Stage> {
        let (Operation { key, recv_counts, send, recv, .. }, records) =
            (call.operation, Records::new(call.operation, &call.team.ranks, record_bytes));
        records.has_messages().then(|| {
            let same = self.0.take().filter(|(known, counts, _)| known == key && counts == recv_counts);
            let (.., plan) =
                self.0.insert(same.unwrap_or_else(|| (*key, recv_counts.to_vec(), Arc::new(records.plan()))));
            call.stages
                .push_back(Stage::Launch(call.team.bind(call.id, plan.clone(), None), (send.clone(), recv.clone())));
            Stage::Await
        })
    }
}
