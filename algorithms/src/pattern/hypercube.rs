//! Recursive doubling and binomial trees over one fixed set of links, for callers that keep a resource for each link.
//!
//! The members are [folded](Fold) into a power of two of groups, of one or two members each, and the groups' leaders form a
//! hypercube. Both ends know a link by one number: its dimension, or inside a group the number after the last dimension.

use super::{Fold, knomial_subtree};

/// One member's action on the link with this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkStep {
    /// Sends the member's value.
    Send(usize),
    /// Replaces the member's value with the one that arrives.
    Receive(usize),
    /// Combines the member's value with the one that arrives.
    Reduce(usize),
}

/// One member's view of a folded hypercube. It has at most ⌈log₂ p⌉ links.
#[derive(Clone, Copy)]
pub struct Hypercube {
    me: u32,
    size: u32,
    fold: Fold,
    group: u32,
    /// The other member of the caller's group, if there is one.
    partner: Option<u32>,
}

impl Hypercube {
    /// The view of member `me` of `size`.
    pub fn new(me: u32, size: u32) -> Self {
        let fold = Fold::of_size(size, 2, 0);
        let group = fold.group_of(me);
        Self { me, size, fold, group, partner: fold.members(group).find(|&member| member != me) }
    }

    /// The caller's number.
    pub fn me(self) -> u32 {
        self.me
    }

    fn dimensions(self) -> usize {
        self.fold.groups.ilog2() as usize
    }

    /// The most links that any member has.
    pub fn links(self) -> usize {
        self.dimensions() + usize::from(self.size > self.fold.groups)
    }

    fn is_leader(self) -> bool {
        self.partner.is_none_or(|partner| self.me < partner)
    }

    /// The member at the other end of `link`, if the caller has that link.
    pub fn neighbor(self, link: usize) -> Option<u32> {
        if link == self.dimensions() {
            return self.partner;
        }
        self.is_leader().then(|| self.fold.start(self.group ^ 1 << link))
    }

    /// Appends the caller's steps in an allreduce. No member finishes them before all have begun.
    pub fn recursive_doubling(self, steps: &mut Vec<LinkStep>) {
        let last = self.dimensions();
        if !self.is_leader() {
            return steps.extend([LinkStep::Send(last), LinkStep::Receive(last)]);
        }
        steps.extend(self.partner.map(|_| LinkStep::Reduce(last)));
        steps.extend((0..last).flat_map(|link| [LinkStep::Send(link), LinkStep::Reduce(link)]));
        steps.extend(self.partner.map(|_| LinkStep::Send(last)));
    }

    /// Appends the caller's steps in a broadcast from `root`.
    pub fn binomial_tree(self, root: u32, steps: &mut Vec<LinkStep>) {
        let last = self.dimensions();
        if !self.is_leader() {
            return steps.push(if self.me == root { LinkStep::Send(last) } else { LinkStep::Receive(last) });
        }
        // Numbering the groups by XOR with the root's keeps every edge of the tree on a link. A subtree of 2^d groups hangs
        // from link d, so a root that is not a leader reaches its leader over the last link.
        let subtree = knomial_subtree(self.group ^ self.fold.group_of(root), self.fold.groups, 2);
        let parent = subtree.ilog2() as usize;
        steps.extend((self.me != root).then_some(LinkStep::Receive(parent)));
        steps.extend((0..parent).rev().map(LinkStep::Send));
        steps.extend(self.partner.filter(|&partner| partner != root).map(|_| LinkStep::Send(last)));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// The members whose values each ends with. Every write must be read, and no value counted twice.
    fn simulate(members: u32, pattern: impl Fn(Hypercube, &mut Vec<LinkStep>)) -> Vec<u64> {
        let views = (0..members).map(|me| Hypercube::new(me, members));
        let mut scripts = vec![Vec::new(); members as usize];
        views.clone().zip(&mut scripts).for_each(|(view, steps)| pattern(view, steps));
        let (mut values, mut slots): (Vec<u64>, _) = ((0..members).map(|me| 1 << me).collect(), HashMap::new());
        for view in views.cycle().take(64 * members as usize) {
            let (steps, value) = (&mut scripts[view.me as usize], &mut values[view.me as usize]);
            match steps.first().copied() {
                Some(LinkStep::Send(link)) => {
                    assert!(link < view.links());
                    assert_eq!(slots.insert((view.neighbor(link).unwrap(), link), *value), None);
                }
                Some(step @ (LinkStep::Receive(link) | LinkStep::Reduce(link))) => {
                    let Some(theirs) = slots.remove(&(view.me, link)) else { continue };
                    *value = if step == LinkStep::Receive(link) { theirs } else { *value + theirs };
                }
                None => continue,
            }
            steps.remove(0);
        }
        assert!(slots.is_empty() && scripts.iter().all(Vec::is_empty));
        values
    }

    #[test]
    fn every_member_gets_what_it_should() {
        for members in 2..=40 {
            assert_eq!(simulate(members, Hypercube::recursive_doubling), vec![(1 << members) - 1; members as usize]);
            for root in 0..members {
                assert_eq!(
                    simulate(members, |view, steps| view.binomial_tree(root, steps)),
                    vec![1 << root; members as usize]
                );
            }
        }
    }
}
