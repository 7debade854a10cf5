//! Which rank reads or writes which bytes, and in which round. It has no I/O, and needs no other rank's view.
//!
//! The file is cut into chunks at multiples of their size, and those are dealt to the aggregators in turn. In round `r`,
//! each of `a` aggregators handles one of the chunks from `r * a` on.

use std::collections::HashMap;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::hints::Hints;
use crate::view::View;

/// A host's aggregators share its link, or its lock on the file, so more would gain little.
const AGGREGATORS_A_HOST: usize = 2;
/// A chunk that fits the processor's cache is the quickest to assemble, but a remote file system wants long requests.
const LOCAL_CHUNK: u64 = 1 << 20;
const REMOTE_CHUNK: u64 = 8 << 20;
const LONGEST_CHUNK: u64 = 1 << 30;

/// The file domains.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Domains {
    pub(crate) aggregators: Vec<u32>,
    pub(crate) chunk_bytes: u64,
}

/// Ascending blocks of one length at equal distances, within a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ChunkSegment {
    pub(crate) offset: u32,
    pub(crate) block: u32,
    /// It is no less than `block`.
    pub(crate) stride: u32,
    pub(crate) count: u32,
}

impl ChunkSegment {
    pub(crate) fn bytes(&self) -> usize {
        self.block as usize * self.count as usize
    }

    pub(crate) fn span(&self) -> Range<usize> {
        let start = self.offset as usize;
        start..start + (self.count as usize - 1) * self.stride as usize + self.block as usize
    }
}

/// What one rank has in one chunk.
#[derive(Debug)]
pub(crate) struct Piece {
    pub(crate) aggregator: u32,
    pub(crate) packed: Range<usize>,
    pub(crate) segments: Vec<ChunkSegment>,
}

impl Domains {
    /// For ranks on these `nodes`, and a file system with this block size that may be remote.
    pub(crate) fn choose(nodes: &[u32], (block_bytes, is_remote): (u64, bool), hints: &Hints) -> Self {
        let [stripe_bytes, targets] = hints.stripes();
        let unit = stripe_bytes.unwrap_or(block_bytes).clamp(1, LONGEST_CHUNK);
        let default = if is_remote { REMOTE_CHUNK } else { LOCAL_CHUNK };
        let chunk_bytes = match hints.buffer_bytes() {
            Some(given) if given < unit => given,
            Some(given) => given - given % unit,
            // With a stripe for a chunk, and an aggregator for each target, no two share a target's lock.
            None if stripe_bytes.is_some() && targets.is_some() && unit >= LOCAL_CHUNK => unit,
            None => default.next_multiple_of(unit),
        };

        // The first rank of every host comes before the second of any.
        let mut seen = HashMap::new();
        let turn_of = |node| *seen.entry(node).and_modify(|turn| *turn += 1).or_insert(0);
        let mut ranks = Vec::from_iter(nodes.iter().map(turn_of).zip(0..));
        ranks.sort_unstable();
        let natural = ranks.partition_point(|&(turn, _)| turn < AGGREGATORS_A_HOST);
        let aligned = targets.map(|targets| targets as usize * (natural / targets as usize).max(1));
        let count = hints.aggregators().map(|given| given as usize).or(aligned).unwrap_or(natural);
        Self { aggregators: ranks.into_iter().take(count).map(|(_, rank)| rank).collect(), chunk_bytes }
    }

    pub(crate) fn round_of(&self, offset: u64) -> u64 {
        offset / self.chunk_bytes / self.aggregators.len() as u64
    }

    /// Where the chunk of `rank` begins in a round, if that is an aggregator.
    pub(crate) fn chunk_of(&self, rank: u32, round: u64) -> Option<u64> {
        let place = self.aggregators.iter().position(|&aggregator| aggregator == rank)?;
        Some((round * self.aggregators.len() as u64 + place as u64) * self.chunk_bytes)
    }

    /// The first round in which any of the ascending `packed` bytes of `view` lies.
    pub(crate) fn next_round(&self, view: &View, packed: &Range<usize>) -> Option<u64> {
        (!packed.is_empty()).then(|| self.round_of(view.offset_of(packed.start)))
    }

    /// Takes those that lie in `round` off the start of `packed`.
    pub(crate) fn take_pieces(&self, view: &View, packed: &mut Range<usize>, round: u64) -> Vec<Piece> {
        let mut pieces = Vec::new();
        while self.next_round(view, packed) == Some(round) {
            let chunk = view.offset_of(packed.start) / self.chunk_bytes;
            let start = chunk * self.chunk_bytes;
            let most = packed.start..packed.end.min(packed.start + self.chunk_bytes as usize);
            let taken = packed.start..view.first_from(start + self.chunk_bytes, most);
            let segments = view.segments(taken.clone()).map(|it| ChunkSegment {
                offset: (it.offset - start) as u32,
                block: it.block as u32,
                stride: if it.count > 1 { it.stride as u32 } else { it.block as u32 },
                count: it.count as u32,
            });
            let aggregator = self.aggregators[(chunk % self.aggregators.len() as u64) as usize];
            packed.start = taken.end;
            pieces.push(Piece { aggregator, segments: segments.collect(), packed: taken });
        }
        pieces
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rankwise_core::Info;

    use super::*;
    use crate::view::tests::views;

    fn chosen(nodes: &[u32], file_system: (u64, bool), given: &[(&str, &str)]) -> (Vec<u32>, u64) {
        let info = Info::default();
        given.iter().for_each(|&(key, value)| info.set(key, value));
        let Domains { aggregators, chunk_bytes } =
            Domains::choose(nodes, file_system, &Hints::default().with(Some(&info)));
        (aggregators, chunk_bytes)
    }

    #[test]
    fn aggregators_spread_over_hosts_and_chunks_follow_the_file_system() {
        let (nodes, local, gpfs) = ([7, 7, 7, 3, 3, 3, 5], (4096, false), (16 << 20, true));
        assert_eq!(chosen(&nodes, local, &[]), (vec![0, 3, 6, 1, 4], 1 << 20));
        assert_eq!(chosen(&nodes, gpfs, &[("cb_nodes", "2")]), (vec![0, 3], 16 << 20));
        assert_eq!(chosen(&nodes, local, &[("cb_nodes", "99"), ("cb_buffer_size", "10000")]).1, 8192);
        assert_eq!(
            chosen(&nodes, gpfs, &[("cb_nodes", "none"), ("cb_buffer_size", "100")]),
            (vec![0, 3, 6, 1, 4], 100)
        );
        let stripes = [("striping_unit", "2097152"), ("striping_factor", "2")];
        assert_eq!(chosen(&nodes, gpfs, &stripes), (vec![0, 3, 6, 1], 2 << 20));
    }

    proptest! {
        #[test]
        fn each_byte_goes_to_the_owner_of_its_chunk_in_its_round(
            (view, places) in views(),
            (start, len) in (0..300usize, 0..300usize),
            (aggregators, chunk_bytes) in (1..5u32, 1..200u64),
        ) {
            let domains = Domains { aggregators: (0..aggregators).rev().collect(), chunk_bytes };
            let (mut left, mut planned, mut rounds) = (start..start + len, Vec::new(), Vec::new());
            while let Some(round) = domains.next_round(&view, &left) {
                rounds.push(round);
                for Piece { aggregator, packed, segments } in domains.take_pieces(&view, &mut left, round) {
                    prop_assert_eq!(packed.start, start + planned.len());
                    let chunk = domains.chunk_of(aggregator, round).unwrap();
                    for it in segments {
                        prop_assert!(it.span().end as u64 <= chunk_bytes);
                        let bytes = (0..it.count).flat_map(|index| (0..it.block).map(move |byte| index * it.stride + byte));
                        planned.extend(bytes.map(|byte| chunk + u64::from(it.offset + byte)));
                    }
                }
            }
            prop_assert_eq!(&planned, &places[start..start + len]);
            prop_assert!(rounds.is_sorted_by(|one, next| one < next));
        }
    }
}
