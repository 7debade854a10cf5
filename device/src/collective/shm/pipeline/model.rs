//! The choice among the algorithms, by a model of their costs.
//!
//! The model counts the cache lines that the busiest member reads from other cores. Those reads overlap, so waiting for a flag
//! counts as many of them.

use rankwise_algorithms::{Collective, Key};

use super::{Output, Pipeline};
use crate::collective::shm::team::ShmTeam;

/// The lines that a core reads in the time that one flag takes to cross between two.
const FLAG: usize = 16;
/// Up to this many bytes from all members together, a flat reduction is quicker than a divided one.
const SHORT_REDUCTION: usize = 16 << 10;
/// The most bytes to which one of two members applies a user's function, before they divide that work.
const SHORT_FOR_USER: usize = 8 << 10;

/// The lines of a post. Short data shares the flag's.
const fn lines(bytes: usize) -> usize {
    if bytes <= 32 { 1 } else { 1 + bytes.div_ceil(64) }
}

const fn flat_cost(members: usize, bytes: usize) -> usize {
    FLAG + (members - 1) * lines(bytes)
}

/// With groups of √p, of which each posts `merged` bytes.
const fn tree_cost(members: usize, bytes: usize, merged: usize) -> usize {
    let group = members.isqrt();
    2 * FLAG + (group - 1) * lines(bytes) + (members.div_ceil(group) - 1) * lines(merged)
}

/// The fewest members among which a tree can pay.
const FEWEST_IN_TREE: usize = {
    let mut members = 2;
    while tree_cost(members, 0, 0) >= flat_cost(members, 0) {
        members += 1;
    }
    members
};

/// Whether a host with this many members does any call by a tree.
#[inline(always)]
pub(crate) fn uses_trees(members: usize) -> bool {
    members >= FEWEST_IN_TREE
}

/// The cost of the tree, and of what would run in its place.
fn costs(members: usize, bytes: usize, output: Output) -> [usize; 2] {
    let merged = if output == Output::Concatenation { bytes * members.isqrt() } else { bytes };
    let other = match output {
        Output::Total(_) if is_long(members, bytes) => 2 * FLAG + 2 * (members - 1) * lines(bytes.div_ceil(members)),
        Output::Prefix(_) if is_long(members, bytes) => (members - 1) * (FLAG + lines(bytes)),
        _ => flat_cost(members, bytes),
    };
    [tree_cost(members, bytes, merged), other]
}

#[inline]
pub(in crate::collective::shm) fn prefers_tree(members: usize, bytes: usize, output: Output) -> bool {
    // No group has over 2√p members.
    let fits = || bytes <= ShmTeam::POST_BYTES / if output == Output::Concatenation { 2 * members.isqrt() } else { 1 };
    uses_trees(members) && fits() && matches!(costs(members, bytes, output), [tree, other] if tree < other)
}

/// Whether a reduction is worth dividing. Between two members there is nothing to divide.
#[inline(always)]
pub(super) fn is_long(members: usize, bytes: usize) -> bool {
    members > 2 && bytes.saturating_mul(members) > SHORT_REDUCTION
}

/// Whether one member should apply a user's function to all operands. Among more members, a tree saves more of that work.
#[inline(always)]
pub(in crate::collective) fn is_short_for_user(members: usize, bytes: usize) -> bool {
    members > 1 && bytes <= SHORT_FOR_USER / (members - 1) / members.ilog2() as usize
}

/// The name that the statistics give a call's algorithm.
pub(in crate::collective) fn name_for(key: &Key, members: usize) -> &'static str {
    use Collective::*;
    let (bytes, is_tree) =
        (key.bytes as usize, |output| key.builtin_op && prefers_tree(members, key.bytes as usize, output));
    match key.collective {
        Barrier | Allgather if is_tree(Output::Concatenation) => "shm_tree",
        Reduce | Allreduce if is_tree(Output::Total(None)) => "shm_tree",
        Scan | Exscan if is_tree(Output::Prefix(true)) => "shm_tree",
        Reduce | Allreduce
            if if key.builtin_op { is_long(members, bytes) } else { !is_short_for_user(members, bytes) } =>
        {
            "shm_split"
        }
        Scan | Exscan if key.builtin_op && is_long(members, bytes) => "shm_chain",
        _ => Pipeline::FLAT,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The manual gives these figures.
    #[test]
    fn short_calls_among_many_members_take_a_tree() {
        assert_eq!(FEWEST_IN_TREE, 27);
        assert_eq!([8, 64, 128].map(|members| costs(members, 8, Output::Total(None))), [[36, 23], [46, 79], [53, 143]]);
        let longest =
            |members, output| (0..40_000).step_by(8).take_while(|&it| prefers_tree(members, it, output)).last();
        assert_eq!([8, 64, 128].map(|members| longest(members, Output::Total(None))), [None, Some(448), Some(704)]);
        assert!(!prefers_tree(128, 4096, Output::Concatenation) && prefers_tree(128, 4096, Output::Prefix(true)));
    }
}
