//! A call's arguments as spans and teams, so that no algorithm repeats the rules for counts or for working in place.

use crate::pattern::{Blocks, Team};
use crate::{Buffer, Call, Root, Span};

impl<'a> Call<'a> {
    /// The (local) group.
    pub(crate) fn team(&self) -> Team<'a> {
        Team::all(&self.group)
    }

    /// The root's rank in a call within one group.
    pub(crate) fn root(&self) -> u32 {
        match self.key.root {
            Root::Rank(root) => root,
            Root::Here | Root::None => panic!("{} within a group needs a root", self.key.collective),
        }
    }

    /// What a plan calls `rank` of the other side: the remote group if there is one, or else the caller's own.
    pub(crate) fn far_peer(&self, rank: u32) -> u32 {
        if self.group.remote_size.is_some() { self.group.size() + rank } else { rank }
    }

    /// The number of ranks on the other side.
    pub(crate) fn far_size(&self) -> u32 {
        self.group.remote_size.unwrap_or(self.group.size())
    }

    /// An empty type has no elements to keep whole.
    pub(crate) fn element_bytes(&self) -> u64 {
        self.key.element_bytes.max(1)
    }

    /// The caller's single block of input.
    pub(crate) fn input(&self) -> Span {
        Span::whole(self.input_buffer(), self.key.bytes)
    }

    /// The caller's single block of output.
    pub(crate) fn output(&self) -> Span {
        Span::whole(Buffer::Recv, self.key.bytes)
    }

    /// Where the caller's contribution to a gathered vector starts. With counts, its place there may be longer.
    pub(crate) fn own_block(&self, gathered: &Blocks) -> Span {
        let place = gathered.get(self.group.rank);
        if self.key.in_place { place } else { Span::whole(Buffer::Send, self.key.bytes) }
    }

    pub(crate) fn input_buffer(&self) -> Buffer {
        if self.key.in_place { Buffer::Recv } else { Buffer::Send }
    }

    /// The blocks that the caller sends to `peers` peers.
    pub(crate) fn send_blocks(&self, peers: u32) -> Blocks {
        self.blocks(Buffer::Send, self.send_counts, peers, self.key.bytes)
    }

    /// The blocks that the caller receives from `peers` peers.
    pub(crate) fn recv_blocks(&self, peers: u32) -> Blocks {
        self.blocks(Buffer::Recv, self.recv_counts, peers, self.key.recv_bytes.unwrap_or(self.key.bytes))
    }

    fn blocks(&self, buffer: Buffer, counts: &[u64], peers: u32, bytes: u64) -> Blocks {
        if self.key.collective.has_counts() {
            Blocks::listed(buffer, counts.iter().copied())
        } else {
            Blocks::equal(buffer, peers, bytes)
        }
    }
}
