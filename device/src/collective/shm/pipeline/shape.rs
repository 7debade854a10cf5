//! Who posts and who reads what, in a collective whose data goes straight from those who have it to those who need it.

use std::ops::Range;

use super::LocalRank;

/// What a reader does with the blocks of its sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::collective) enum Merge {
    /// The one block is the output.
    Copy,
    /// The blocks go side by side in the output.
    Concatenate,
    /// The blocks are combined in rank order.
    Reduce,
}

/// One member's role in a flat collective.
#[derive(Clone)]
pub(in crate::collective) struct Shape {
    pub(super) posts: bool,
    /// Whether all members post.
    pub(super) all_post: bool,
    /// Whether an input has a block for each member, rather than one for all.
    pub(super) is_personalized: bool,
    /// The members whose blocks it needs. Its own comes from its input.
    pub(super) sources: Range<usize>,
    pub(super) merge: Merge,
}

impl Shape {
    /// The root's input to the output of each member that `reads`.
    #[inline(always)]
    pub(in crate::collective) fn bcast(local: LocalRank, root: usize, reads: bool) -> Self {
        let sources = if reads && local.me != root { root..root + 1 } else { 0..0 };
        Self { posts: local.me == root, all_post: false, is_personalized: false, sources, merge: Merge::Copy }
    }

    #[inline(always)]
    pub(in crate::collective) fn scatter(local: LocalRank, root: usize) -> Self {
        Self {
            posts: local.me == root,
            all_post: false,
            is_personalized: true,
            sources: root..root + 1,
            merge: Merge::Copy,
        }
    }

    /// A gather or a reduction to `root`, or to all. With no bytes and no root it is a barrier.
    #[inline(always)]
    pub(in crate::collective) fn fan_in(local: LocalRank, root: Option<usize>, merge: Merge) -> Self {
        let sources = if root.is_none_or(|root| root == local.me) { 0..local.members } else { 0..0 };
        Self { posts: root != Some(local.me), all_post: root.is_none(), is_personalized: false, sources, merge }
    }

    /// An alltoall or a reduce_scatter.
    #[inline(always)]
    pub(in crate::collective) fn all_to_all(local: LocalRank, merge: Merge) -> Self {
        Self { posts: true, all_post: true, is_personalized: true, sources: 0..local.members, merge }
    }

    #[inline(always)]
    pub(in crate::collective) fn scan(local: LocalRank, inclusive: bool) -> Self {
        Self {
            posts: local.me + 1 < local.members,
            all_post: false,
            is_personalized: false,
            sources: 0..local.me + usize::from(inclusive),
            merge: Merge::Reduce,
        }
    }

    /// The same, with the sources' blocks side by side in the output.
    pub(in crate::collective) fn concatenating(self) -> Self {
        Self { merge: Merge::Concatenate, ..self }
    }

    pub(in crate::collective) fn is_personalized(&self) -> bool {
        self.is_personalized
    }

    /// How many blocks a post has a piece of. A member posts none for itself.
    #[inline(always)]
    pub(super) fn parts(&self, local: LocalRank) -> usize {
        if self.is_personalized { (local.members - 1).max(1) } else { 1 }
    }

    /// Which part of `poster`'s post is for `reader`.
    #[inline(always)]
    pub(super) fn part(&self, poster: usize, reader: usize) -> usize {
        if self.is_personalized { reader - usize::from(reader > poster) } else { 0 }
    }

    /// Whether, in place, the result would overwrite the member's own operand before that is used, or overlap it in
    /// part.
    #[inline(always)]
    pub(super) fn overwrites_operand(&self, local: LocalRank) -> bool {
        self.merge == Merge::Reduce && (local.me >= 2 || self.is_personalized)
    }
}
