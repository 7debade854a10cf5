//! Tag matching: the posted queue, and the structure of the unexpected queue.
//!
//! Both are hash tables of first-in, first-out chains, so a look-up costs the same however many other keys wait.

use std::collections::BTreeMap;
use std::hint::cold_path;

use super::Envelope;
use crate::context::{Channel, ChannelId, ContextId};
use crate::memory::Table;
use crate::peer::PeerId;

/// `MPI_ANY_TAG`, in a [`Pattern`].
pub(crate) const ANY_TAG: u64 = u64::MAX;

const NONE: u32 = u32::MAX;

/// The messages that a receive takes or, with no wildcard, a message's own key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub(crate) channel: ChannelId,
    pub(crate) tag: u64,
    /// The sender.
    pub(crate) peer: PeerId,
}

impl Pattern {
    /// That of one of the program's receives. `None` is `MPI_ANY_SOURCE` or `MPI_ANY_TAG`.
    #[inline(always)]
    pub fn new(context: ContextId, source: Option<PeerId>, tag: Option<u32>) -> Self {
        Self {
            channel: context.channel(Channel::PointToPoint),
            tag: tag.map_or(ANY_TAG, u64::from),
            peer: source.unwrap_or(PeerId::ANY),
        }
    }

    #[inline(always)]
    pub(super) fn of_message(peer: PeerId, envelope: &Envelope) -> Self {
        Self { channel: envelope.channel, tag: envelope.tag, peer }
    }

    #[inline]
    pub(super) fn is_wild(&self) -> bool {
        self.peer == PeerId::ANY || self.tag == ANY_TAG
    }

    /// The patterns with wildcards that cover it.
    #[inline(always)]
    fn wild_patterns(self) -> [Self; 3] {
        [(PeerId::ANY, self.tag), (self.peer, ANY_TAG), (PeerId::ANY, ANY_TAG)].map(|(peer, tag)| Self {
            peer,
            tag,
            ..self
        })
    }

    /// All four patterns that cover it.
    fn patterns(self) -> impl Iterator<Item = Self> {
        std::iter::once(self).chain(self.wild_patterns())
    }

    #[inline(always)]
    pub(super) fn covers(&self, message: &Self) -> bool {
        // The hints keep an exact match down to three comparisons.
        if self.peer != message.peer {
            cold_path();
            if self.peer != PeerId::ANY {
                return false;
            }
        }
        if self.tag != message.tag {
            cold_path();
            if self.tag != ANY_TAG {
                return false;
            }
        }
        self.channel == message.channel
    }

    #[inline]
    fn hash(&self) -> usize {
        let mixed = self.channel.bits().rotate_left(24) ^ self.tag ^ u64::from(self.peer.number()) << 16;
        let product = u128::from(mixed) * 0x9e37_79b9_7f4a_7c15;
        (product as u64 ^ (product >> 64) as u64) as usize
    }
}

/// A node's neighbours in a list, or a list's last and first nodes.
#[derive(Clone, Copy)]
struct Links {
    before: u32,
    after: u32,
}

const UNLINKED: Links = Links { before: NONE, after: NONE };

struct Node<T> {
    key: Pattern,
    age: u64,
    links: Links,
    value: T,
}

/// A chained hash table whose chains keep the order of insertion.
struct Queues<T> {
    nodes: Table<Node<T>>,
    buckets: Vec<Links>,
    clock: u64,
}

impl<T> Default for Queues<T> {
    fn default() -> Self {
        Self { nodes: Table::default(), buckets: vec![UNLINKED; 64], clock: 0 }
    }
}

#[inline(always)]
fn append<T>(nodes: &mut Table<Node<T>>, chain: &mut Links, place: u32) {
    match std::mem::replace(&mut chain.before, place) {
        NONE => chain.after = place,
        last => {
            nodes[last as usize].links.after = place;
            nodes[place as usize].links.before = last;
        }
    }
}

impl<T> Queues<T> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.nodes.len() == 0
    }

    #[inline]
    fn bucket(&self, key: &Pattern) -> usize {
        key.hash() & (self.buckets.len() - 1)
    }

    /// Returns the entry's place.
    #[inline(always)]
    fn push(&mut self, key: Pattern, value: T) -> u32 {
        if self.nodes.len() >= self.buckets.len() {
            self.grow();
        }
        self.clock += 1;
        let place = self.nodes.insert_with(|_| Node { key, age: self.clock, links: UNLINKED, value }) as u32;
        let bucket = self.bucket(&key);
        append(&mut self.nodes, &mut self.buckets[bucket], place);
        place
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![UNLINKED; self.buckets.len() * 4];
        for chain in std::mem::replace(&mut self.buckets, larger) {
            let mut place = chain.after;
            while place != NONE {
                let next = std::mem::replace(&mut self.nodes[place as usize].links, UNLINKED).after;
                let bucket = self.bucket(&self.nodes[place as usize].key);
                append(&mut self.nodes, &mut self.buckets[bucket], place);
                place = next;
            }
        }
    }

    /// The place of the oldest entry with exactly this key.
    #[inline(always)]
    fn first(&self, key: &Pattern) -> Option<u32> {
        let mut place = self.buckets[self.bucket(key)].after;
        while place != NONE {
            let node = &self.nodes[place as usize];
            if node.key == *key {
                return Some(place);
            }
            place = node.links.after;
        }
        None
    }

    #[inline(always)]
    fn remove(&mut self, place: u32) -> Node<T> {
        let node = self.nodes.remove(place as usize);
        let bucket = self.bucket(&node.key);
        match node.links.before {
            NONE => self.buckets[bucket].after = node.links.after,
            before => self.nodes[before as usize].links.after = node.links.after,
        }
        match node.links.after {
            NONE => self.buckets[bucket].before = node.links.before,
            after => self.nodes[after as usize].links.before = node.links.before,
        }
        node
    }
}

/// Messages that wait for a receive.
///
/// Each of the three kinds of wildcard has an index, from the first time that it is looked up among some messages.
pub(super) struct MessageQueue<T> {
    /// With each message, its place in each index.
    messages: Queues<(T, [u32; 3])>,
    indexes: [Option<Queues<u32>>; 3],
    /// The places of messages that have come back from a receive, by each pattern that covers them and by sequence number.
    /// They are in no chain and no index, since finding their position there would take linear time.
    restored: BTreeMap<(Pattern, u64), u32>,
}

impl<T> Default for MessageQueue<T> {
    fn default() -> Self {
        Self { messages: Queues::default(), indexes: Default::default(), restored: BTreeMap::new() }
    }
}

impl<T> MessageQueue<T> {
    /// The memory of one entry and its bucket.
    pub(super) const ENTRY_BYTES: usize = size_of::<Option<Node<(T, [u32; 3])>>>() + size_of::<Links>();

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// The sequence number of a message that arrives now and is not queued.
    #[inline(always)]
    pub(super) fn next_sequence(&mut self) -> u64 {
        self.messages.clock += 1;
        self.messages.clock
    }

    /// Returns the message's place.
    #[inline(always)]
    pub(super) fn push(&mut self, key: Pattern, message: T) -> u32 {
        let place = self.messages.push(key, (message, [NONE; 3]));
        for (kind, (index, pattern)) in self.indexes.iter_mut().zip(key.wild_patterns()).enumerate() {
            if let Some(index) = index {
                self.messages.nodes[place as usize].value.1[kind] = index.push(pattern, place);
            }
        }
        place
    }

    /// Queues a message ahead of those that arrived after number `sequence`, and returns its place.
    pub(super) fn restore(&mut self, key: Pattern, sequence: u64, message: T) -> u32 {
        let node = Node { key, age: sequence, links: UNLINKED, value: (message, [NONE; 3]) };
        let place = self.messages.nodes.insert_with(|_| node) as u32;
        self.restored.extend(key.patterns().map(|pattern| ((pattern, sequence), place)));
        place
    }

    /// Returns the message with its key and its sequence number.
    #[inline(always)]
    pub(super) fn remove(&mut self, place: u32) -> (Pattern, u64, T) {
        if !self.restored.is_empty()
            && let Some(removed) = self.remove_restored(place)
        {
            return removed;
        }
        let Node { key, age, value: (message, places), .. } = self.messages.remove(place);
        for (index, place) in self.indexes.iter_mut().zip(places) {
            if let Some(index) = index {
                index.remove(place);
            }
        }
        (key, age, message)
    }

    #[cold]
    fn remove_restored(&mut self, place: u32) -> Option<(Pattern, u64, T)> {
        let Node { key, age, .. } = self.messages.nodes[place as usize];
        key.patterns().try_for_each(|pattern| self.restored.remove(&(pattern, age)).map(drop))?;
        Some((key, age, self.messages.nodes.remove(place as usize).value.0))
    }

    #[inline(always)]
    pub(super) fn get(&self, place: u32) -> (&Pattern, &T) {
        let node = &self.messages.nodes[place as usize];
        (&node.key, &node.value.0)
    }

    pub(super) fn get_mut(&mut self, place: u32) -> &mut T {
        &mut self.messages.nodes[place as usize].value.0
    }

    /// The message's place in the order of arrival.
    pub(super) fn sequence(&self, place: u32) -> u64 {
        self.messages.nodes[place as usize].age
    }

    /// Every message with its place and key, in no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Pattern, &T)> {
        self.messages.nodes.iter().map(|(place, node)| (place as u32, &node.key, &node.value.0))
    }

    /// The place of the oldest message that `pattern` covers.
    #[inline(always)]
    pub(super) fn first_covered(&mut self, pattern: &Pattern) -> Option<u32> {
        if self.is_empty() {
            return None;
        }
        let first = if pattern.is_wild() { self.first_in_index(*pattern) } else { self.messages.first(pattern) };
        if self.restored.is_empty() { first } else { self.older_restored(*pattern, first).or(first) }
    }

    /// The oldest restored message that `pattern` covers, if it is older than the one at `other`.
    #[cold]
    fn older_restored(&self, pattern: Pattern, other: Option<u32>) -> Option<u32> {
        let before = other.map_or(u64::MAX, |place| self.sequence(place));
        self.restored.range((pattern, 0)..(pattern, before)).next().map(|(_, &place)| place)
    }

    fn first_in_index(&mut self, pattern: Pattern) -> Option<u32> {
        let kind = usize::from(pattern.peer == PeerId::ANY) + 2 * usize::from(pattern.tag == ANY_TAG) - 1;
        let index = self.indexes[kind].get_or_insert_with(|| {
            let chained =
                self.messages.nodes.iter().filter(|(_, node)| !self.restored.contains_key(&(node.key, node.age)));
            let mut places: Vec<_> = chained.map(|(place, node)| (node.age, place as u32)).collect();
            places.sort_unstable();
            let mut index = Queues::default();
            for (_, place) in places {
                let node = &mut self.messages.nodes[place as usize];
                node.value.1[kind] = index.push(node.key.wild_patterns()[kind], place);
            }
            index
        });
        index.first(&pattern).map(|found| index.nodes[found as usize].value)
    }
}

/// Receives that wait for a message.
#[derive(Default)]
pub(super) struct PostedQueue {
    queues: Queues<usize>,
    wild: usize,
}

impl PostedQueue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, pattern: Pattern, receive: usize) -> u32 {
        self.wild += usize::from(pattern.is_wild());
        self.queues.push(pattern, receive)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, place: u32) -> usize {
        let Node { key: pattern, value: receive, .. } = self.queues.remove(place);
        self.wild -= usize::from(pattern.is_wild());
        receive
    }

    pub(super) fn len(&self) -> usize {
        self.queues.nodes.len()
    }

    pub(super) fn pattern(&self, place: u32) -> Pattern {
        self.queues.nodes[place as usize].key
    }

    /// Takes the oldest receive that covers `message`. Only four patterns can.
    #[inline(always)]
    pub(super) fn take(&mut self, message: &Pattern) -> Option<usize> {
        let place = if self.wild == 0 { self.queues.first(message) } else { self.oldest_of_four(*message) }?;
        Some(self.remove(place))
    }

    fn oldest_of_four(&self, message: Pattern) -> Option<u32> {
        message
            .patterns()
            .filter_map(|pattern| self.queues.first(&pattern))
            .min_by_key(|&place| self.queues.nodes[place as usize].age)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn keys(wild: bool) -> impl Strategy<Value = Vec<Pattern>> {
        let key = (0..2u64, 0..12u64, 0..4u32).prop_map(move |(channel, tag, peer)| Pattern {
            channel: bytemuck::cast(channel),
            tag: if wild && tag == 0 { ANY_TAG } else { tag },
            peer: if wild && peer == 0 { PeerId::ANY } else { PeerId::of_rank(peer) },
        });
        prop::collection::vec(key, 0..400)
    }

    proptest! {
        #[test]
        fn both_tables_match_as_a_list_would(patterns in keys(true), messages in keys(false)) {
            let (mut posted, mut list) = (PostedQueue::default(), (0..).zip(patterns.clone()).collect::<Vec<_>>());
            for &(id, pattern) in &list { posted.push(pattern, id); }
            for message in &messages {
                let expected = list.iter().position(|(_, pattern)| pattern.covers(message)).map(|at| list.remove(at).0);
                prop_assert_eq!(posted.take(message), expected);
            }

            // Messages go on arriving after the indexes have been made.
            let (mut arrived, mut list, mut coming) = (MessageQueue::default(), Vec::new(), (0..).zip(messages));
            let mut taken = Vec::new();
            for (turn, pattern) in patterns.iter().enumerate() {
                // Now and then some messages go back, in another order than the one in which they were taken.
                while turn % 7 == 0 && !taken.is_empty() {
                    let (key, sequence, id) = taken.swap_remove(turn % taken.len());
                    arrived.restore(key, sequence, id);
                    list.insert(list.partition_point(|&(other, _)| other < id), (id, key));
                }
                for (id, message) in coming.by_ref().take(5) {
                    arrived.push(message, id);
                    list.push((id, message));
                }
                let expected = list.iter().position(|(_, message)| pattern.covers(message)).map(|at| list.remove(at).0);
                let found = arrived.first_covered(pattern).map(|place| arrived.remove(place));
                prop_assert_eq!(found.map(|(.., id)| id), expected);
                taken.extend(found.filter(|_| turn % 3 > 0));
            }
        }
    }
}
