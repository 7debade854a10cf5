//! An aggregator's image of its chunk, and which bytes of that some rank has written.

use std::ops::Range;

use rankwise_datatype::Layout;

use super::plan::ChunkSegment;

const BITS: usize = u64::BITS as usize;

/// The layout of a segment's blocks, once it is known to lie in an image of `len` bytes.
fn layout_of(segment: &ChunkSegment, len: usize) -> Layout {
    assert!(segment.span().end <= len);
    let block = Layout::bytes(segment.block as usize);
    let blocks = block.and_then(|block| Layout::hvector(segment.count as usize, 1, segment.stride as isize, &block));
    blocks.expect("a segment lies within a chunk")
}

/// Copies `data` to the places in `image` that `segments` name.
pub(super) fn scatter(image: &mut [u8], segments: &[ChunkSegment], mut data: &[u8]) {
    for segment in segments {
        let data = data.split_off(..segment.bytes()).expect("a piece has the data of its segments");
        if segment.count == 1 {
            image[segment.span()].copy_from_slice(data);
        } else {
            // SAFETY: the blocks lie in the image, and `data` has no more than their bytes.
            unsafe { layout_of(segment, image.len()).unpack(image.as_mut_ptr().add(segment.offset as usize), 0, data) };
        }
    }
}

/// The reverse of [`scatter`]. It stops at the end of `image`, and returns how many bytes came before.
pub(super) fn gather(image: &[u8], segments: &[ChunkSegment], out: &mut [u8]) -> usize {
    let mut done = 0;
    for segment in segments {
        let (block, stride, offset) = (segment.block as usize, segment.stride as usize, segment.offset as usize);
        let whole =
            image.len().checked_sub(offset + block).map_or(0, |room| room / stride + 1).min(segment.count as usize);
        let part = &mut out[done..][..whole * block];
        if whole > 1 {
            let layout = layout_of(&ChunkSegment { count: whole as u32, ..*segment }, image.len());
            // SAFETY: the blocks lie in the image, and `part` has room for just their bytes.
            unsafe { layout.pack(image.as_ptr().add(offset), 0, part) };
        } else if whole == 1 {
            part.copy_from_slice(&image[offset..][..block]);
        }
        done += whole * block;
        if whole < segment.count as usize {
            let rest = image.get(offset + whole * stride..).unwrap_or_default();
            out[done..][..rest.len()].copy_from_slice(rest);
            return done + rest.len();
        }
    }
    done
}

/// A bit for each byte of an image.
#[derive(Default)]
pub(super) struct Coverage(Vec<u64>);

impl Coverage {
    pub(super) fn reset(&mut self, len: usize) {
        self.0.clear();
        self.0.resize(len.div_ceil(BITS), 0);
    }

    /// Sets the bits of `range` that the successive `words` have.
    #[inline]
    fn add_masked(&mut self, Range { start, end }: Range<usize>, mut words: impl FnMut() -> u64) {
        let (head, tail) = (u64::MAX << (start % BITS), u64::MAX >> (BITS - 1 - (end - 1) % BITS));
        match &mut self.0[start / BITS..end.div_ceil(BITS)] {
            [only] => *only |= words() & head & tail,
            [first, middle @ .., last] => {
                *first |= words() & head;
                middle.iter_mut().for_each(|word| *word |= words());
                *last |= words() & tail;
            }
            [] => {}
        }
    }

    pub(super) fn add(&mut self, segment: &ChunkSegment) {
        let (block, stride, offset) = (segment.block as usize, segment.stride as usize, segment.offset as usize);
        if stride > BITS || segment.count < 8 {
            for start in (offset..).step_by(stride).take(segment.count as usize) {
                self.add_masked(start..start + block, || u64::MAX);
            }
            return;
        }
        // Short blocks are added a word at a time, from their pattern in two words.
        let pattern =
            (0..2 * BITS).step_by(stride).fold(0_u128, |pattern, start| pattern | ((1 << block) - 1) << start);
        let (mut phase, step) = ((stride * BITS - offset % BITS) % stride, BITS % stride);
        self.add_masked(segment.span(), || {
            let word = (pattern >> phase) as u64;
            phase += step;
            phase -= if phase >= stride { stride } else { 0 };
            word
        });
    }

    /// The first place from `start` on whose bit differs from those of `skipped`.
    fn skip(&self, start: usize, skipped: u64) -> usize {
        let Some(first) = self.0.get(start / BITS) else { return start };
        match (first ^ skipped) >> (start % BITS) {
            0 => {
                let index =
                    start / BITS + 1 + self.0[start / BITS + 1..].iter().take_while(|&&word| word == skipped).count();
                index * BITS + self.0.get(index).map_or(0, |word| (word ^ skipped).trailing_zeros() as usize)
            }
            differing => start + differing.trailing_zeros() as usize,
        }
    }

    /// The runs of bytes that have been added.
    pub(super) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.skip(end, 0);
            end = self.skip(start, u64::MAX);
            (start < end).then_some(start..end)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn segment() -> impl Strategy<Value = ChunkSegment> {
        (0..300u32, 1..70u32, 0..40u32, 1..30u32).prop_map(|(offset, block, gap, count)| ChunkSegment {
            offset,
            block,
            stride: block + gap,
            count,
        })
    }

    fn places(it: ChunkSegment) -> impl Iterator<Item = usize> {
        (0..it.count)
            .flat_map(move |index| (0..it.block).map(move |byte| (it.offset + index * it.stride + byte) as usize))
    }

    proptest! {
        #[test]
        fn coverage_is_the_union_of_the_segments(segments in prop::collection::vec(segment(), 0..5)) {
            let mut coverage = Coverage::default();
            coverage.reset(segments.iter().map(|it| it.span().end).max().unwrap_or(0));
            segments.iter().for_each(|it| coverage.add(it));
            let wanted = std::collections::BTreeSet::from_iter(segments.into_iter().flat_map(places));
            let runs = Vec::from_iter(coverage.runs());
            prop_assert!(runs.iter().cloned().flatten().eq(wanted) && runs.is_sorted_by(|one, next| one.end < next.start));
        }

        #[test]
        fn gathering_stops_at_the_end_of_the_file(segment in segment(), len in 0..4000usize) {
            let (image, mut out) = (Vec::from_iter((0..len).map(|place| (place % 251) as u8)), vec![0; segment.bytes()]);
            let found = gather(&image, &[segment], &mut out);
            prop_assert_eq!(&out[..found], Vec::from_iter(places(segment).map_while(|place| image.get(place).copied())));
        }
    }
}
