//! First-in, first-out queues by key, in which a look-up costs the same however many other keys wait.

use crate::slab::Slab;

/// Stands for any process in a [`Key`].
pub(crate) const ANY_PEER: u32 = u32::MAX;
/// Stands for any tag in a [`Key`].
pub(crate) const ANY_TAG: u64 = u64::MAX;

const NONE: u32 = u32::MAX;

/// The messages that a receive takes or, with no wildcard, a message's own address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub(crate) context: u64,
    pub(crate) tag: u64,
    /// The sender's rank in the job.
    pub(crate) peer: u32,
}

impl Key {
    #[inline]
    pub(super) fn is_wild(&self) -> bool {
        self.peer == ANY_PEER || self.tag == ANY_TAG
    }

    /// Whether it takes any sender's messages in `context`.
    pub(super) fn is_open_in(&self, context: u64) -> bool {
        self.peer == ANY_PEER && self.context == context
    }

    #[inline(always)]
    pub(super) fn covers(&self, message: &Self) -> bool {
        self.context == message.context
            && (self.peer == ANY_PEER || self.peer == message.peer)
            && (self.tag == ANY_TAG || self.tag == message.tag)
    }

    #[inline]
    fn hash(&self) -> usize {
        let mixed = self.context.rotate_left(24) ^ self.tag ^ u64::from(self.peer) << 16;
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
    key: Key,
    age: u64,
    in_bucket: Links,
    /// Used only where the queues are `ORDERED`.
    in_all: Links,
    value: T,
}

/// A chained hash table whose chains keep the order of insertion. If `ORDERED`, so does one list of all entries.
pub(super) struct Queues<T, const ORDERED: bool> {
    nodes: Slab<Node<T>>,
    buckets: Vec<Links>,
    all: Links,
    clock: u64,
}

impl<T, const ORDERED: bool> Default for Queues<T, ORDERED> {
    fn default() -> Self {
        Self { nodes: Slab::default(), buckets: vec![UNLINKED; 64], all: UNLINKED, clock: 0 }
    }
}

#[inline(always)]
fn append<T>(nodes: &mut Slab<Node<T>>, list: &mut Links, place: u32, links: fn(&mut Node<T>) -> &mut Links) {
    match std::mem::replace(&mut list.before, place) {
        NONE => list.after = place,
        last => {
            links(&mut nodes[last]).after = place;
            links(&mut nodes[place]).before = last;
        }
    }
}

#[inline(always)]
fn unlink<T>(nodes: &mut Slab<Node<T>>, list: &mut Links, gone: Links, links: fn(&mut Node<T>) -> &mut Links) {
    match gone.before {
        NONE => list.after = gone.after,
        before => links(&mut nodes[before]).after = gone.after,
    }
    match gone.after {
        NONE => list.before = gone.before,
        after => links(&mut nodes[after]).before = gone.before,
    }
}

impl<T, const ORDERED: bool> Queues<T, ORDERED> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.len() == 0
    }

    #[inline]
    fn bucket(&self, key: &Key) -> usize {
        key.hash() & (self.buckets.len() - 1)
    }

    /// Returns the entry's place.
    #[inline(always)]
    pub(super) fn push(&mut self, key: Key, value: T) -> u32 {
        if self.nodes.len() == self.buckets.len() {
            self.grow();
        }
        self.clock += 1;
        let place = self.nodes.insert(Node { key, age: self.clock, in_bucket: UNLINKED, in_all: UNLINKED, value });
        let bucket = self.bucket(&key);
        append(&mut self.nodes, &mut self.buckets[bucket], place, |node| &mut node.in_bucket);
        if ORDERED {
            append(&mut self.nodes, &mut self.all, place, |node| &mut node.in_all);
        }
        place
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![UNLINKED; self.buckets.len() * 4];
        for chain in std::mem::replace(&mut self.buckets, larger) {
            let mut place = chain.after;
            while place != NONE {
                let next = std::mem::replace(&mut self.nodes[place].in_bucket, UNLINKED).after;
                let bucket = self.bucket(&self.nodes[place].key);
                append(&mut self.nodes, &mut self.buckets[bucket], place, |node| &mut node.in_bucket);
                place = next;
            }
        }
    }

    /// The place of the oldest entry with exactly this key.
    #[inline(always)]
    pub(super) fn first(&self, key: &Key) -> Option<u32> {
        let mut place = self.buckets[self.bucket(key)].after;
        while place != NONE {
            let node = &self.nodes[place];
            if node.key == *key {
                return Some(place);
            }
            place = node.in_bucket.after;
        }
        None
    }

    /// Smaller for entries that were pushed earlier.
    pub(super) fn age(&self, place: u32) -> u64 {
        self.nodes[place].age
    }

    /// Every entry with its place and key, in no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Key, &T)> {
        self.nodes.iter().map(|(place, node)| (place, &node.key, &node.value))
    }

    pub(super) fn get(&self, place: u32) -> &T {
        &self.nodes[place].value
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, place: u32) -> (Key, T) {
        let node = self.nodes.remove(place);
        let bucket = self.bucket(&node.key);
        unlink(&mut self.nodes, &mut self.buckets[bucket], node.in_bucket, |node| &mut node.in_bucket);
        if ORDERED {
            unlink(&mut self.nodes, &mut self.all, node.in_all, |node| &mut node.in_all);
        }
        (node.key, node.value)
    }
}

impl<T> Queues<T, true> {
    /// The place of the oldest entry that `pattern` covers. With a wildcard, this passes over all older entries.
    #[inline(always)]
    pub(super) fn first_covered(&self, pattern: &Key) -> Option<u32> {
        if self.is_empty() {
            return None;
        }
        if !pattern.is_wild() {
            return self.first(pattern);
        }
        let listed = |place| (place != NONE).then_some(place);
        std::iter::successors(listed(self.all.after), |&place| listed(self.nodes[place].in_all.after))
            .find(|&place| pattern.covers(&self.nodes[place].key))
    }
}

/// Receives that wait for a message.
#[derive(Default)]
pub(super) struct Posted {
    queues: Queues<u32, false>,
    wild: usize,
}

impl Posted {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, pattern: Key, receive: u32) -> u32 {
        self.wild += usize::from(pattern.is_wild());
        self.queues.push(pattern, receive)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, place: u32) -> u32 {
        let (pattern, receive) = self.queues.remove(place);
        self.wild -= usize::from(pattern.is_wild());
        receive
    }

    pub(super) fn pattern(&self, place: u32) -> Key {
        self.queues.nodes[place].key
    }

    /// Takes the oldest receive that covers `message`. Only four patterns can.
    #[inline(always)]
    pub(super) fn take(&mut self, message: &Key) -> Option<u32> {
        let place = if self.wild == 0 { self.queues.first(message) } else { self.oldest_of_four(*message) }?;
        Some(self.remove(place))
    }

    fn oldest_of_four(&self, message: Key) -> Option<u32> {
        [(message.peer, message.tag), (ANY_PEER, message.tag), (message.peer, ANY_TAG), (ANY_PEER, ANY_TAG)]
            .into_iter()
            .filter_map(|(peer, tag)| self.queues.first(&Key { peer, tag, ..message }))
            .min_by_key(|&place| self.queues.age(place))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn keys(wild: bool) -> impl Strategy<Value = Vec<Key>> {
        let key = (0..2u64, 0..12u64, 0..4u32).prop_map(move |(context, tag, peer)| Key {
            context,
            tag: if wild && tag == 0 { ANY_TAG } else { tag },
            peer: if wild && peer == 0 { ANY_PEER } else { peer },
        });
        prop::collection::vec(key, 0..400)
    }

    proptest! {
        #[test]
        fn both_tables_match_as_a_list_would(patterns in keys(true), messages in keys(false)) {
            let (mut posted, mut list) = (Posted::default(), (0..).zip(patterns.clone()).collect::<Vec<_>>());
            for &(id, pattern) in &list { posted.push(pattern, id); }
            for message in &messages {
                let expected = list.iter().position(|(_, pattern)| pattern.covers(message)).map(|at| list.remove(at).0);
                prop_assert_eq!(posted.take(message), expected);
            }

            let (mut arrived, mut list) = (Queues::<u32, true>::default(), (0..).zip(messages).collect::<Vec<_>>());
            for &(id, message) in &list { arrived.push(message, id); }
            for pattern in &patterns {
                let expected = list.iter().position(|(_, message)| pattern.covers(message)).map(|at| list.remove(at).0);
                prop_assert_eq!(arrived.first_covered(pattern).map(|place| arrived.remove(place).1), expected);
            }
        }
    }
}
