//! A target datatype as it travels: cut into segments, each a number of equal blocks at a constant stride.
//!
//! The target keeps no datatypes, so a type of any depth needs no description of its own, and may be freed at once.

use std::ops::Range;

use rankwise_datatype::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    /// Where the first block begins, counted from the start of the window.
    pub(super) offset: usize,
    pub(super) stride: isize,
    pub(super) block: u32,
    pub(super) count: u32,
}

impl Segment {
    #[inline]
    pub(super) fn run(offset: usize, len: usize) -> Self {
        Self { offset, stride: 0, block: len.try_into().expect("an operation is cut into pieces"), count: 1 }
    }

    /// The segment that begins at the packed byte `done` of a buffer at `base`, and has no more than `most` bytes. With
    /// `element_bytes`, each block is one element of that size.
    #[inline]
    pub(super) fn next(layout: &Layout, base: usize, done: usize, most: usize, element_bytes: Option<usize>) -> Self {
        match layout.dense() {
            Some(start) => Self::run(base.wrapping_add_signed(start).wrapping_add(done), most),
            None => Self::next_sparse(layout, base, done, most, element_bytes),
        }
    }

    fn next_sparse(layout: &Layout, base: usize, done: usize, most: usize, element_bytes: Option<usize>) -> Self {
        let run_from = |packed| {
            let (start, len) = layout.run_from(packed);
            (base.wrapping_add_signed(start), element_bytes.unwrap_or(len))
        };
        let (offset, block) = run_from(done);
        let mut segment = Self::run(offset, block.min(most));
        for place in 1..most / block {
            let (start, len) = run_from(done + place * block);
            let stride = if place == 1 { start.wrapping_sub(offset).cast_signed() } else { segment.stride };
            if len != block || start != offset.wrapping_add_signed(stride.wrapping_mul(place.cast_signed())) {
                break;
            }
            (segment.stride, segment.count) = (stride, segment.count + 1);
        }
        segment
    }

    /// Its packed bytes.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.block as usize * self.count as usize
    }

    /// Where each block begins.
    #[inline]
    pub(super) fn starts(self) -> impl Iterator<Item = usize> {
        (0..self.count as isize).map(move |place| self.offset.wrapping_add_signed(place.wrapping_mul(self.stride)))
    }

    /// The least range that holds all blocks, if each takes `gap` more bytes than it has and no address wraps around.
    #[inline]
    pub(super) fn span(&self, gap: usize) -> Option<Range<usize>> {
        let last = self.offset.checked_add_signed((self.count.checked_sub(1)? as isize).checked_mul(self.stride)?)?;
        Some(self.offset.min(last)..self.offset.max(last).checked_add(self.block as usize + gap)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rankwise_datatype::Primitive;

    use super::*;

    fn segments(layout: &Layout, len: usize, most: usize) -> Vec<Segment> {
        let mut done = 0;
        let next = || {
            let segment = (done < len).then(|| Segment::next(layout, 1000, done, most.min(len - done), None))?;
            done += segment.len();
            Some(segment)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_vector_is_one_segment() {
        let vector = Layout::hvector(100, 2, -24, &Layout::primitive(Primitive::F64)).unwrap();
        assert_eq!(segments(&vector, 1600, 4096), [Segment { offset: 1000, stride: -24, block: 16, count: 100 }]);
    }

    proptest! {
        #[test]
        fn segments_name_the_bytes_of_the_type_in_order(
            blocks in prop::collection::vec((0..4usize, -40..40isize), 1..8),
            (count, stride) in (1..5usize, -50..50isize),
            elements in 1..4usize,
            most in 1..64usize,
        ) {
            let byte = Layout::primitive(Primitive::Byte);
            let inner = Layout::structure(blocks.iter().map(|&(len, at)| (len, at, &byte))).unwrap();
            let layout = Layout::hvector(count, 1, stride, &inner).unwrap();
            let len = layout.size() * elements;
            let all = segments(&layout, len, most);
            prop_assert!(all.iter().all(|segment| (1..=most).contains(&segment.len())));
            let named = all.iter().flat_map(|it| it.starts().flat_map(|start| start..start + it.block as usize));
            prop_assert!(named.eq((0..len).map(|packed| 1000usize.wrapping_add_signed(layout.run_from(packed).0))));
        }
    }
}
