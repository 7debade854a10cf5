//! Who writes to whom: the edges of a hypercube, whose corners each have at most one spare member attached.
//!
//! Both ends know a link by one number: its dimension, or for a spare member the one after the last dimension.

/// One member's action on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Write(usize),
    /// Replaces the member's value with the one that comes.
    Take(usize),
    /// Combines the two.
    Merge(usize),
}

/// A member's place.
#[derive(Clone, Copy)]
pub(super) struct Corner {
    pub(super) me: u32,
    pub(super) members: u32,
}

impl Corner {
    fn dimensions(self) -> usize {
        self.members.ilog2() as usize
    }

    /// The most links that a member has.
    pub(super) fn links(self) -> usize {
        self.dimensions() + usize::from(!self.members.is_power_of_two())
    }

    fn is_spare(self) -> bool {
        self.me >> self.dimensions() > 0
    }

    /// The member at the other end of `link`, if the caller has that link.
    pub(super) fn neighbor(self, link: usize) -> Option<u32> {
        Some(self.me ^ 1 << link)
            .filter(|&other| other < self.members && (link == self.dimensions() || !self.is_spare()))
    }

    /// Recursive doubling. No member ends it before all have begun.
    pub(super) fn exchange(self, steps: &mut Vec<Step>) {
        let last = self.dimensions();
        if self.is_spare() {
            return steps.extend([Step::Write(last), Step::Take(last)]);
        }
        steps.extend(self.neighbor(last).map(|_| Step::Merge(last)));
        steps.extend((0..last).flat_map(|link| [Step::Write(link), Step::Merge(link)]));
        steps.extend(self.neighbor(last).map(|_| Step::Write(last)));
    }

    /// A binomial tree.
    pub(super) fn tree(self, root: u32, steps: &mut Vec<Step>) {
        let last = self.dimensions();
        if self.is_spare() {
            return steps.push(if self.me == root { Step::Write(last) } else { Step::Take(last) });
        }
        let parent = ((self.me ^ root).trailing_zeros() as usize).min(last);
        steps.extend((self.me != root).then_some(Step::Take(parent)));
        steps.extend((0..parent).rev().map(Step::Write));
        steps.extend(self.neighbor(last).filter(|&spare| spare != root).map(|_| Step::Write(last)));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// The members whose values each ends with. Every write must be read, and no value counted twice.
    fn play(members: u32, pattern: impl Fn(Corner, &mut Vec<Step>)) -> Vec<u64> {
        let corners = (0..members).map(|me| Corner { me, members });
        let mut scripts = vec![Vec::new(); members as usize];
        corners.clone().zip(&mut scripts).for_each(|(corner, steps)| pattern(corner, steps));
        let (mut values, mut slots): (Vec<u64>, _) = ((0..members).map(|me| 1 << me).collect(), HashMap::new());
        for corner in corners.cycle().take(64 * members as usize) {
            let (steps, value) = (&mut scripts[corner.me as usize], &mut values[corner.me as usize]);
            match steps.first().copied() {
                Some(Step::Write(link)) => {
                    assert!(link < corner.links());
                    assert_eq!(slots.insert((corner.neighbor(link).unwrap(), link), *value), None);
                }
                Some(step @ (Step::Take(link) | Step::Merge(link))) => {
                    let Some(theirs) = slots.remove(&(corner.me, link)) else { continue };
                    *value = if step == Step::Take(link) { theirs } else { *value + theirs };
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
            assert_eq!(play(members, Corner::exchange), vec![(1 << members) - 1; members as usize]);
            for root in 0..members {
                assert_eq!(play(members, |corner, steps| corner.tree(root, steps)), vec![1 << root; members as usize]);
            }
        }
    }
}
