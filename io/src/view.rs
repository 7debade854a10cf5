//! Views: where the packed bytes of an access lie in the file.
//!
//! A view is kept as its filetype's layout, and is only ever walked a [`Segment`] at a time.

use std::ops::Range;
use std::sync::Arc;

use rankwise_core::{Class, Error, Result, byte_layout, ensure};
use rankwise_datatype::{Blocks, Layout};

/// The part of a file that one rank sees.
#[derive(Clone, Debug)]
pub struct View {
    displacement: u64,
    etype_bytes: usize,
    /// It repeats without end from the displacement on.
    filetype: Arc<Layout>,
}

impl Default for View {
    fn default() -> Self {
        Self { displacement: 0, etype_bytes: 1, filetype: byte_layout().clone() }
    }
}

/// Blocks of one length at equal distances in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) offset: u64,
    pub(crate) block: usize,
    pub(crate) stride: isize,
    pub(crate) count: usize,
}

impl Segment {
    pub(crate) fn start_of(&self, index: usize) -> u64 {
        self.offset.wrapping_add_signed(self.stride.wrapping_mul(index as isize) as i64)
    }

    pub(crate) fn is_ascending(&self) -> bool {
        self.count == 1 || self.stride >= self.block as isize
    }
}

/// What an access with some bytes looks like in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Footprint {
    /// The least range that holds it.
    pub(crate) span: Range<u64>,
    pub(crate) runs: usize,
    /// Whether each byte lies beyond the one before, as MPI requires of a view that is written.
    pub(crate) is_ascending: bool,
}

impl View {
    /// Offsets count in etypes of `etype_bytes`. Both that and the filetype are as the file represents them.
    pub fn new(displacement: i64, etype_bytes: usize, filetype: Arc<Layout>) -> Result<Self> {
        ensure!(displacement >= 0, Arg, "the displacement is {displacement}; it must not be negative");
        ensure!(etype_bytes > 0, Type, "the etype has no data");
        ensure!(filetype.size().is_multiple_of(etype_bytes), Type, "the filetype does not consist of whole etypes");
        Ok(Self { displacement: displacement.cast_unsigned(), etype_bytes, filetype })
    }

    /// Checks the order of the filetype's blocks. The class of the error is ROMIO's.
    pub(crate) fn checked(self, is_writable: bool) -> Result<Self> {
        let mut least = self.displacement.cast_signed();
        for segment in self.segments(0..self.filetype.size()) {
            let gap = if is_writable { segment.block } else { 0 };
            ensure!(
                segment.offset.cast_signed() >= least && (segment.count == 1 || segment.stride >= gap as isize),
                Io,
                "a filetype's displacements must not be negative or decrease, nor its blocks overlap in a writable file"
            );
            least = segment.start_of(segment.count - 1).wrapping_add(gap as u64).cast_signed();
        }
        Ok(self)
    }

    /// Where it begins.
    pub fn displacement(&self) -> u64 {
        self.displacement
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.filetype.size() == 0
    }

    /// The etypes in an access of `len` bytes.
    pub(crate) fn etypes_in(&self, len: usize) -> Result<i64> {
        let etype = self.etype_bytes;
        ensure!(
            len.is_multiple_of(etype),
            Io,
            "{len} bytes are no whole number of the view's etypes, which have {etype}"
        );
        Ok((len / etype) as i64)
    }

    /// The packed bytes of an access of `len` bytes at `offset` etypes. An empty view has none.
    pub(crate) fn locate(&self, offset: i64, len: usize) -> Result<Range<usize>> {
        ensure!(offset >= 0, Arg, "the offset is {offset}; it must not be negative");
        if len == 0 || self.is_empty() {
            return Ok(0..0);
        }
        let (start, filetype) = (i128::from(offset) * self.etype_bytes as i128, &self.filetype);
        let fits = |value: i128| i64::try_from(value).is_ok();
        let last_tile = |end: i128| (end - 1) / filetype.size() as i128 * filetype.extent() as i128;
        let reach = self.displacement as i128 + filetype.true_lower_bound() as i128 + filetype.true_extent() as i128;
        let end = Some(start + len as i128).filter(|&end| fits(end) && fits(reach + last_tile(end).abs()));
        let too_far = || Error::new(Class::Arg, format_args!("offset {offset} lies beyond the longest possible file"));
        Ok(start as usize..end.ok_or_else(too_far)? as usize)
    }

    /// The place of a packed byte in the file.
    pub(crate) fn offset_of(&self, packed: usize) -> u64 {
        let within = if self.is_empty() { 0 } else { self.filetype.run_from(packed).0 };
        self.displacement.wrapping_add_signed(within as i64)
    }

    /// The first byte of `packed` that lies at `offset` or beyond, if they are ascending.
    pub(crate) fn first_from(&self, offset: u64, Range { mut start, mut end }: Range<usize>) -> usize {
        while start < end {
            let middle = start + (end - start) / 2;
            if self.offset_of(middle) < offset { start = middle + 1 } else { end = middle }
        }
        start
    }

    /// The offset, in etypes, of the first that lies wholly beyond a file of `size` bytes.
    pub(crate) fn end_of_file(&self, size: u64) -> i64 {
        let (filetype, extent) = (&self.filetype, self.filetype.extent().max(0) as u64);
        let tiles = size.saturating_sub(self.offset_of(0)).checked_div(extent).unwrap_or(0) as usize + 1;
        self.first_from(size, 0..tiles.saturating_mul(filetype.size())).div_ceil(self.etype_bytes) as i64
    }

    pub(crate) fn segments(&self, mut packed: Range<usize>) -> impl Iterator<Item = Segment> {
        std::iter::from_fn(move || {
            let rest = Some(packed.len()).filter(|&rest| rest > 0)?;
            let Blocks { start, len, stride, count } = self.filetype.blocks_from(packed.start);
            let (block, count) = (len.min(rest), count.min(rest / len).max(1));
            let (block, count) = if stride == len as isize { (block * count, 1) } else { (block, count) };
            packed.start += block * count;
            Some(Segment { offset: self.displacement.wrapping_add_signed(start as i64), block, stride, count })
        })
    }

    /// The place and the length of each run, with those that touch joined.
    pub(crate) fn runs(&self, packed: Range<usize>) -> impl Iterator<Item = (u64, usize)> {
        let blocks =
            self.segments(packed).flat_map(|it| (0..it.count).map(move |index| (it.start_of(index), it.block)));
        let mut blocks = blocks.peekable();
        std::iter::from_fn(move || {
            let (offset, mut len) = blocks.next()?;
            while let Some((_, more)) = blocks.next_if(|&(next, _)| next == offset.wrapping_add(len as u64)) {
                len += more;
            }
            Some((offset, len))
        })
    }

    pub(crate) fn footprint(&self, packed: Range<usize>) -> Option<Footprint> {
        let mut found: Option<Footprint> = None;
        for segment in self.segments(packed) {
            let last = segment.start_of(segment.count - 1);
            let span = segment.offset.min(last)..segment.offset.max(last).saturating_add(segment.block as u64);
            let is_ascending = segment.is_ascending() && i64::try_from(span.end).is_ok();
            found = Some(match found {
                None => Footprint { span, runs: segment.count, is_ascending },
                Some(before) => Footprint {
                    runs: before.runs + segment.count - usize::from(before.span.end == segment.offset),
                    is_ascending: before.is_ascending && is_ascending && before.span.end <= span.start,
                    span: before.span.start.min(span.start)..before.span.end.max(span.end),
                },
            });
        }
        found
    }

    /// Fills `out` with the packed bytes from `packed` on, which all lie in `image`. That holds the file from `offset` on.
    pub(crate) fn extract(&self, packed: usize, (offset, image): (u64, &[u8]), out: &mut [u8]) {
        let inside = |span: Range<u64>| span.start >= offset && span.end - offset <= image.len() as u64;
        assert!(self.footprint(packed..packed + out.len()).is_none_or(|footprint| inside(footprint.span)));
        let base = image.as_ptr().wrapping_offset(self.displacement.wrapping_sub(offset) as isize);
        // SAFETY: the bytes lie in the image.
        unsafe { self.filetype.pack(base, packed, out) };
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Ascending views of nested types, with the place of each of their first packed bytes, worked out one byte at a time.
    pub(crate) fn views() -> impl Strategy<Value = (View, Vec<u64>)> {
        let level = (prop::collection::vec((0..4usize, 0..6isize), 1..4), 1..5usize, 0..9isize);
        (0..40u64, prop::collection::vec(level, 0..4)).prop_map(|(displacement, levels)| {
            let (mut layout, mut places, mut extent) = (Layout::bytes(1).unwrap(), vec![0], 1);
            for (blocks, repeats, gap) in levels {
                let (mut end, mut members, mut tile) = (0, Vec::new(), Vec::new());
                for (count, hole) in blocks.into_iter().chain([(1, 0)]) {
                    members.push((count, end + hole));
                    end += hole;
                    for _ in 0..count {
                        tile.extend(places.iter().map(|place| place + end));
                        end += extent;
                    }
                }
                let stride = end + gap;
                let vector = Layout::hvector(repeats, 1, stride, &Layout::hindexed(members, &layout).unwrap());
                places =
                    (0..repeats as isize).flat_map(|index| tile.iter().map(move |it| it + index * stride)).collect();
                extent = repeats as isize * stride;
                layout = Layout::resized(0, extent, &vector.unwrap()).unwrap();
            }
            let tiled = (0..).flat_map(|tile| places.iter().map(move |it| displacement + (it + tile * extent) as u64));
            (View::new(displacement as i64, 1, layout.into()).unwrap(), tiled.take(600).collect())
        })
    }

    proptest! {
        #[test]
        fn a_view_agrees_with_its_bytes((view, places) in views(), start in 0..300usize, len in 1..299usize, slack in 0..2u64) {
            let (packed, own) = (start..start + len, &places[start..start + len]);
            let runs = Vec::from_iter(view.runs(packed.clone()));
            prop_assert!(runs.iter().flat_map(|&(offset, len)| offset..offset + len as u64).eq(own.iter().copied()));
            let footprint = Footprint { span: own[0]..own[len - 1] + 1, runs: runs.len(), is_ascending: true };
            prop_assert_eq!(view.footprint(packed), Some(footprint));
            let size = own[len - 1] + slack;
            prop_assert_eq!(view.end_of_file(size), places.partition_point(|&place| place < size) as i64);
        }
    }
}
