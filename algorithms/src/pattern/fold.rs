//! Fitting a team of any size to a butterfly, which needs a power of its radix.

use std::ops::Range;

use super::{Team, Tree, powers};

/// A team cut into groups of consecutive members, as many as the largest power of the radix that fits. Each group
/// hands its data to its leader, the leaders run the butterfly, and each leader hands the result back.
#[derive(Clone, Copy)]
pub(crate) struct Fold {
    /// The radix, which is at most the team's size.
    pub(crate) radix: u32,
    pub(crate) groups: u32,
    size: u32,
    /// A member that leads its group. Other groups are led by their first members.
    root: u32,
}

impl Fold {
    pub(crate) fn new(team: &Team, radix: u32, root: u32) -> Self {
        Self::of_size(team.size, radix, root)
    }

    pub(super) fn of_size(size: u32, radix: u32, root: u32) -> Self {
        let radix = radix.min(size).max(2);
        Self { radix, groups: powers(radix, size + 1).last().unwrap_or(1), size, root }
    }

    /// The members of `group`.
    pub(crate) fn members(&self, group: u32) -> Range<u32> {
        self.start(group)..self.start(group + 1)
    }

    pub(crate) fn group_of(&self, member: u32) -> u32 {
        let (each, longer) = (self.size / self.groups, self.size % self.groups);
        if member < longer * (each + 1) { member / (each + 1) } else { (member - longer) / each }
    }

    /// The leaders, if the caller is one.
    pub(crate) fn leaders<'a>(self, team: &'a Team) -> Option<Team<'a>> {
        let leader = move |group| self.leader(self.members(group));
        let mine = self.group_of(team.me);
        (leader(mine) == team.me).then(|| team.select(mine, self.groups, leader))
    }

    /// The caller's group, as a tree of one level.
    pub(crate) fn tree(&self, team: &Team) -> Tree {
        let members = self.members(self.group_of(team.me));
        let mut tree = Tree::default();
        tree.merge(team, members.len() as u32, |part| members.start + part, |range| self.leader(range));
        tree
    }

    /// The first member of `group`.
    pub(super) fn start(&self, group: u32) -> u32 {
        group * (self.size / self.groups) + group.min(self.size % self.groups)
    }

    pub(super) fn leader(&self, members: Range<u32>) -> u32 {
        if members.contains(&self.root) { self.root } else { members.start }
    }
}
