//! A span cut into consecutive blocks.

use std::ops::Range;
use std::rc::Rc;

use crate::{Buffer, Span};

/// The most chunks in a pipeline. Longer data gets longer chunks, so that a plan's size stays bounded.
const MAX_CHUNKS: u64 = 1 << 14;

#[derive(Clone)]
enum Cuts {
    /// Blocks of `each` elements, and one more in the first `extra`.
    Even { each: u64, extra: u64, element_bytes: u64 },
    /// Each block's offset, and then the end.
    Listed(Rc<[u64]>),
}

/// `count` blocks that fill `span`. Some may be empty.
#[derive(Clone)]
pub(crate) struct Blocks {
    pub(crate) span: Span,
    pub(crate) count: u32,
    cuts: Cuts,
}

impl Blocks {
    /// `count` blocks of `bytes` each, from the start of `buffer`.
    pub(crate) fn equal(buffer: Buffer, count: u32, bytes: u64) -> Self {
        let len = bytes.checked_mul(count.into()).expect("a buffer's size fits 64 bits");
        Self::split(Span::whole(buffer, len), count, 1)
    }

    /// Blocks of the given lengths, from the start of `buffer`.
    pub(crate) fn listed(buffer: Buffer, lengths: impl IntoIterator<Item = u64>) -> Self {
        let mut len = 0u64;
        let ends = lengths.into_iter().map(|length| {
            len = len.checked_add(length).expect("a buffer's size fits 64 bits");
            len
        });
        let offsets: Rc<[u64]> = std::iter::once(0).chain(ends).collect();
        Self { span: Span::whole(buffer, len), count: offsets.len() as u32 - 1, cuts: Cuts::Listed(offsets) }
    }

    /// `span` in `count` blocks of whole elements, as even as can be.
    pub(crate) fn split(span: Span, count: u32, element_bytes: u64) -> Self {
        let (elements, parts) = (span.len / element_bytes, u64::from(count.max(1)));
        Self { span, count, cuts: Cuts::Even { each: elements / parts, extra: elements % parts, element_bytes } }
    }

    /// `span` in chunks of whole elements and at most `chunk_bytes`, where 0 means no limit, to be shared evenly among
    /// a number of `pipelines`.
    pub(crate) fn chunks(span: Span, chunk_bytes: u64, element_bytes: u64, pipelines: u32) -> Self {
        let most = if chunk_bytes == 0 { u64::MAX } else { (chunk_bytes / element_bytes).max(1) };
        let count = (span.len / element_bytes).div_ceil(most).min(MAX_CHUNKS) as u32;
        Self::split(span, count.next_multiple_of(pipelines), element_bytes)
    }

    /// The same cuts in another span of the same length.
    pub(crate) fn over(&self, span: Span) -> Self {
        debug_assert_eq!(span.len, self.span.len);
        Self { span, ..self.clone() }
    }

    /// `count` longer blocks, of which block `i` is made of the blocks `members(i)`.
    pub(crate) fn grouped(&self, count: u32, members: impl Fn(u32) -> Range<u32>) -> Self {
        Self::listed(self.span.buffer, (0..count).map(|group| self.range(members(group)).len)).over(self.span)
    }

    pub(crate) fn get(&self, block: u32) -> Span {
        self.range(block..block + 1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Span> {
        (0..self.count).map(|block| self.get(block))
    }

    pub(crate) fn range(&self, blocks: Range<u32>) -> Span {
        let start = self.offset(blocks.start);
        self.span.slice(start, self.offset(blocks.end) - start)
    }

    /// The blocks `wanted`, out of `held`, a span that holds the blocks from `first` onwards.
    pub(crate) fn within(&self, held: Span, first: u32, wanted: Range<u32>) -> Span {
        held.slice(self.range(first..wanted.start).len, self.range(wanted).len)
    }

    /// `count` blocks from `first` round the ring: those up to the end, and those that wrap to the start.
    pub(crate) fn wrapped(&self, first: u32, count: u32) -> [Span; 2] {
        let end = first + count;
        [self.range(first..end.min(self.count)), self.range(0..end.saturating_sub(self.count))]
    }

    fn offset(&self, block: u32) -> u64 {
        match &self.cuts {
            Cuts::Even { each, extra, element_bytes } => {
                (u64::from(block) * each + u64::from(block).min(*extra)) * element_bytes
            }
            Cuts::Listed(offsets) => offsets[block as usize],
        }
    }
}
