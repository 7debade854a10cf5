//! Where a buffer's bytes lie, for a file, or for memory that only a driver or another process can copy.

use super::Layout;
use super::list::Segment;
use super::shape::{Form, Shape, nth};

/// Runs of one length at equal distances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks {
    /// The displacement of the first.
    pub start: isize,
    /// The bytes in each.
    pub len: usize,
    /// The distance from one to the next.
    pub stride: isize,
    /// How many there are.
    pub count: usize,
}

impl Shape {
    /// Those from the packed byte `offset` on of `count` copies of this shape, which lie `stride` apart.
    fn blocks_among(&self, stride: isize, count: usize, offset: usize) -> Blocks {
        let (index, offset) = (offset / self.size, offset % self.size);
        let blocks = match &self.form {
            Form::Run if offset == 0 => Blocks { start: 0, len: self.size, stride, count: count - index },
            Form::Run => Blocks { start: offset.cast_signed(), len: self.size - offset, stride: 0, count: 1 },
            Form::Strided { block, stride } => Self::run(0, *block).blocks_among(*stride, self.size / block, offset),
            Form::Repeated { child, stride } => child.blocks_among(*stride, self.size / child.size, offset),
            Form::List(list) => {
                let Segment { list, origin, offset, .. } = list.segment(offset);
                let part = &list.parts_from(offset)[0];
                let blocks = part.shape.blocks_among(0, 1, offset - part.start);
                Blocks { start: origin.wrapping_add(blocks.start), ..blocks }
            }
        };
        Blocks { start: nth(index, stride).wrapping_add(self.origin).wrapping_add(blocks.start), ..blocks }
    }
}

impl Layout {
    /// The displacement of a buffer's packed byte `offset`, and how many bytes from there on are known to be one run.
    ///
    /// # Panics
    /// If the layout has no bytes.
    pub fn run_from(&self, offset: usize) -> (isize, usize) {
        self.shape.locate_among(self.extent(), offset)
    }

    /// As [`run_from`](Self::run_from), with the runs of the same length that are known to follow at equal distances.
    pub fn blocks_from(&self, offset: usize) -> Blocks {
        self.shape.blocks_among(self.extent(), usize::MAX, offset)
    }
}
