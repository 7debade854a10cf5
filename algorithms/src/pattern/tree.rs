//! Spanning trees of a team, of which a rank works out only its own edges.

use std::ops::Range;

use super::{Fold, Team, outward, powers};
use crate::Side;
use crate::registry::TreeType;

pub(crate) struct Child {
    pub(crate) peer: u32,
    /// The child's number in the team that the tree was laid on.
    pub(crate) member: u32,
    /// Where its operands go in a reduction.
    pub(crate) side: Side,
}

/// The caller's edges in a tree.
#[derive(Default)]
pub(crate) struct Tree {
    pub(crate) parent: Option<u32>,
    /// In the order in which a reduction combines them, the smallest subtree first. A broadcast serves them backwards.
    pub(crate) children: Vec<Child>,
}

impl Tree {
    /// The tree of the given type, rooted at member 0. Radix 1 gives a chain.
    pub(crate) fn of_type(team: &Team, kind: TreeType, radix: u32) -> Self {
        match kind {
            TreeType::Knomial1 if radix > 1 => Self::knomial_preorder(team, radix),
            TreeType::Knomial2 if radix > 1 => Self::knomial(team, radix),
            _ => Self::kary(team, radix),
        }
    }

    /// The k-nomial tree in which a member's parent is its number with the lowest nonzero digit cleared.
    pub(crate) fn knomial(team: &Team, radix: u32) -> Self {
        let me = team.me;
        let lowest = powers(radix, team.size).find(|power| !(me / power).is_multiple_of(radix));
        let end = me + knomial_subtree(me, team.size, radix);
        let children = powers(radix, end - me)
            .flat_map(|power| (me + power..end).step_by(power as usize).take(radix as usize - 1));
        Self::new(team, lowest.map(|power| me - me / power % radix * power), children)
    }

    /// The k-nomial tree numbered in preorder, with the largest subtrees first.
    fn knomial_preorder(team: &Team, radix: u32) -> Self {
        let subtrees = |top: u32, capacity: u32| {
            let sizes: Vec<_> = powers(radix, capacity).collect();
            let sizes = sizes.into_iter().rev().flat_map(|size| std::iter::repeat_n(size, radix as usize - 1));
            sizes.scan(top + 1, |next, size| {
                let first = std::mem::replace(next, next.saturating_add(size));
                (first < team.size).then_some((first, size))
            })
        };
        let (mut parent, mut top, mut capacity) = (None, 0, team.size);
        while let Some(below) = subtrees(top, capacity).take_while(|&(first, _)| first <= team.me).last() {
            parent = Some(top);
            (top, capacity) = below;
        }
        let children: Vec<_> = subtrees(top, capacity).map(|(first, _)| first).collect();
        Self::new(team, parent, children.into_iter().rev())
    }

    /// The tree numbered level by level, with `radix` children to a member.
    fn kary(team: &Team, radix: u32) -> Self {
        let first = team.me.saturating_mul(radix).saturating_add(1);
        let children = first..first.saturating_add(radix).min(team.size);
        Self::new(team, team.me.checked_sub(1).map(|before| before / radix), children.rev())
    }

    /// Two binary trees that hang from member 0, in which no other member has children twice.
    pub(crate) fn pair(team: &Team) -> [Self; 2] {
        let others = team.size - 1;
        let shift = |member: u32, by: u32| if member == 0 { 0 } else { (member - 1 + by) % others + 1 };
        let shifted = team.select(shift(team.me, others.saturating_sub(1)), team.size, |member| shift(member, 1));
        [Self::in_order(team), Self::in_order(&shifted)]
    }

    /// The binary tree on members 1 and up whose leaves are the odd ones, with its top a child of member 0.
    fn in_order(team: &Team) -> Self {
        let me = team.me;
        if me == 0 {
            return Self::new(team, None, powers(2, team.size).last());
        }
        let reach = 1 << me.trailing_zeros();
        let parent = if me & (reach << 1) == 0 && me + reach < team.size { me + reach } else { me - reach };
        let right = powers(2, reach.min(team.size - me)).last().map(|distance| me + distance);
        Self::new(team, Some(parent), right.into_iter().chain((reach > 1).then(|| me - reach / 2)))
    }

    /// A k-nomial tree for any `root` in which every subtree is a run of members, so that operands stay in order.
    ///
    /// At radix 2 it associates them as a folded butterfly does, whatever the root. Radix 1 gives a chain from each end.
    pub(crate) fn ordered(team: &Team, radix: u32, root: u32) -> Self {
        let me = team.me;
        if radix == 1 {
            let parent = (me != root).then(|| team.peer(if me < root { me + 1 } else { me - 1 }));
            let left = (0 < me && me <= root).then(|| (me - 1, Side::Left));
            let right = (root <= me && me + 1 < team.size).then_some((me + 1, Side::Right));
            let children = left.into_iter().chain(right).map(|(member, side)| Child::new(team, member, side));
            return Self { parent, children: children.collect() };
        }
        let fold = Fold::new(team, radix, root);
        let mut tree = fold.tree(team);
        for width in powers(fold.radix, fold.groups) {
            if tree.parent.is_none() {
                let first = fold.group_of(me) / (width * fold.radix) * (width * fold.radix);
                tree.merge(team, fold.radix, |part| fold.start(first + part * width), |range| fold.leader(range));
            }
        }
        tree
    }

    /// Adds a level at which `parts` adjacent runs of members become one. The caller leads one of them.
    pub(super) fn merge(
        &mut self,
        team: &Team,
        parts: u32,
        start: impl Fn(u32) -> u32,
        leader: impl Fn(Range<u32>) -> u32,
    ) {
        let top = leader(start(0)..start(parts));
        if top != team.me {
            self.parent = Some(team.peer(top));
            return;
        }
        let mine = (1..parts).take_while(|&part| start(part) <= team.me).count() as u32;
        let others =
            outward(mine, parts).map(|(part, side)| Child::new(team, leader(start(part)..start(part + 1)), side));
        self.children.extend(others);
    }

    fn new(team: &Team, parent: Option<u32>, children: impl IntoIterator<Item = u32>) -> Self {
        Self {
            parent: parent.map(|member| team.peer(member)),
            children: children.into_iter().map(|member| Child::new(team, member, Side::Right)).collect(),
        }
    }
}

impl Child {
    fn new(team: &Team, member: u32, side: Side) -> Self {
        Self { peer: team.peer(member), member, side }
    }
}

/// How many members the subtree of `member` has in [`Tree::knomial`]. They are `member` and those that follow it.
pub(crate) fn knomial_subtree(member: u32, size: u32, radix: u32) -> u32 {
    let full = powers(radix, size).find(|power| !(member / power).is_multiple_of(radix));
    full.unwrap_or(size).min(size - member)
}
