//! Who posts and who reads what, in a collective whose data goes straight from those who have it to those who need it.

use std::ops::Range;

use super::Seat;

/// What a reader does with the blocks of its sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in super::super) enum Merge {
    /// The one block is the output.
    Place,
    /// They go side by side.
    Spread,
    /// They are combined, in order.
    Fold,
}

/// One member's part.
#[derive(Clone)]
pub(in super::super) struct Shape {
    pub(super) posts: bool,
    /// Whether all members post.
    pub(super) mutual: bool,
    /// Whether an input has a block for each member, rather than one for all.
    pub(super) dealt: bool,
    /// The members whose blocks it needs. Its own comes from its input.
    pub(super) sources: Range<usize>,
    pub(super) merge: Merge,
}

impl Shape {
    /// The root's input to the output of each member that `reads`.
    #[inline(always)]
    pub(in super::super) fn bcast(seat: Seat, root: usize, reads: bool) -> Self {
        let sources = if reads && seat.me != root { root..root + 1 } else { 0..0 };
        Self { posts: seat.me == root, mutual: false, dealt: false, sources, merge: Merge::Place }
    }

    #[inline(always)]
    pub(in super::super) fn scatter(seat: Seat, root: usize) -> Self {
        Self { posts: seat.me == root, mutual: false, dealt: true, sources: root..root + 1, merge: Merge::Place }
    }

    /// A gather or a reduction to `root`, or to all. With no bytes and no root it is a barrier.
    #[inline(always)]
    pub(in super::super) fn toward(seat: Seat, root: Option<usize>, merge: Merge) -> Self {
        let sources = if root.is_none_or(|root| root == seat.me) { 0..seat.members } else { 0..0 };
        Self { posts: root != Some(seat.me), mutual: root.is_none(), dealt: false, sources, merge }
    }

    /// An alltoall or a reduce_scatter.
    #[inline(always)]
    pub(in super::super) fn all_to_all(seat: Seat, merge: Merge) -> Self {
        Self { posts: true, mutual: true, dealt: true, sources: 0..seat.members, merge }
    }

    #[inline(always)]
    pub(in super::super) fn scan(seat: Seat, inclusive: bool) -> Self {
        Self {
            posts: seat.me + 1 < seat.members,
            mutual: false,
            dealt: false,
            sources: 0..seat.me + usize::from(inclusive),
            merge: Merge::Fold,
        }
    }

    /// How many blocks a post has a piece of. A member deals none to itself.
    #[inline(always)]
    pub(super) fn parts(&self, seat: Seat) -> usize {
        if self.dealt { (seat.members - 1).max(1) } else { 1 }
    }

    /// Which part of `poster`'s post is for `reader`.
    #[inline(always)]
    pub(super) fn part(&self, poster: usize, reader: usize) -> usize {
        if self.dealt { reader - usize::from(reader > poster) } else { 0 }
    }

    /// Whether, in place, the result would overwrite the member's own operand before its turn, or overlap it in part.
    #[inline(always)]
    pub(super) fn clobbers(&self, seat: Seat) -> bool {
        self.merge == Merge::Fold && (seat.me >= 2 || self.dealt)
    }
}
