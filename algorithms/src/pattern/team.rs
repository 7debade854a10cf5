//! A numbered subset of a communicator's ranks, so that one algorithm can serve as a stage of another.

use super::powers;
use crate::Group;

/// Ranks numbered `0..size`, of which the caller is `me`.
pub(crate) struct Team<'a> {
    pub(crate) me: u32,
    pub(crate) size: u32,
    peers: Box<dyn Fn(u32) -> u32 + 'a>,
}

impl<'a> Team<'a> {
    /// The whole (local) group.
    pub(crate) fn all(group: &Group) -> Self {
        Self { me: group.rank, size: group.size(), peers: Box::new(|member| member) }
    }

    /// The ranks on the caller's node.
    pub(crate) fn node(group: &Group<'a>) -> Self {
        let ranks = group.nodes.ranks_on(group.nodes.node_of(group.rank));
        let peers = Box::new(|member| ranks[member as usize]);
        Self { me: group.nodes.local_rank(group.rank), size: ranks.len() as u32, peers }
    }

    /// The rank that `delegate` picks for each node, if the caller is one of them.
    pub(crate) fn delegates(group: &Group, delegate: impl Fn(u32) -> u32 + 'a) -> Option<Self> {
        let me = group.nodes.node_of(group.rank);
        (delegate(me) == group.rank).then(|| Self { me, size: group.nodes.node_count(), peers: Box::new(delegate) })
    }

    /// The two levels of a collective with a root: the caller's node with its delegate, and the delegates with the
    /// root's place among them. The root stands for its own node, which saves a hop.
    pub(crate) fn levels(group: &Group<'a>, root: u32) -> ((Self, u32), Option<(Self, u32)>) {
        let (nodes, home) = (group.nodes, group.nodes.node_of(root));
        let delegate = move |node| if node == home { root } else { nodes.leaders()[node as usize] };
        let local_root = nodes.local_rank(delegate(nodes.node_of(group.rank)));
        ((Self::node(group), local_root), Self::delegates(group, delegate).map(|team| (team, home)))
    }

    /// The team of `size` whose member `i` is this team's `pick(i)`.
    pub(crate) fn select<'b>(&'b self, me: u32, size: u32, pick: impl Fn(u32) -> u32 + 'b) -> Team<'b> {
        Team { me, size, peers: Box::new(move |member| self.peer(pick(member))) }
    }

    /// The same ranks, counted from `root`.
    pub(crate) fn rooted_at(&self, root: u32) -> Team<'_> {
        self.select(self.behind(root), self.size, move |member| (member + root) % self.size)
    }

    /// The same ranks, a power of `radix` in number, with the digits of their numbers reversed. A butterfly that
    /// starts with distant members then starts with adjacent ranks, and the other way round.
    pub(crate) fn digit_reversed(&self, radix: u32) -> Team<'_> {
        let reverse = move |member| reverse_digits(member, radix, self.size);
        self.select(reverse(self.me), self.size, reverse)
    }

    /// What a plan calls `member`.
    pub(crate) fn peer(&self, member: u32) -> u32 {
        (self.peers)(member)
    }

    /// The member `distance` places after the caller, round the ring.
    pub(crate) fn ahead(&self, distance: u32) -> u32 {
        (self.me + distance) % self.size
    }

    /// The member `distance` places before the caller, round the ring.
    pub(crate) fn behind(&self, distance: u32) -> u32 {
        (self.me + self.size - distance) % self.size
    }
}

/// `number`, which is below `limit`, a power of `radix`, with its digits in the opposite order.
pub(crate) fn reverse_digits(number: u32, radix: u32, limit: u32) -> u32 {
    powers(radix, limit).fold(0, |reversed, power| reversed * radix + number / power % radix)
}
