//! Where a buffer's bytes lie, for memory that only a driver or another process can copy.

use super::Layout;

impl Layout {
    /// The displacement of a buffer's packed byte `offset`, and how many bytes from there on are known to be one run.
    ///
    /// # Panics
    /// If the layout has no bytes.
    pub fn run_from(&self, offset: usize) -> (isize, usize) {
        self.shape.locate_among(self.extent(), offset)
    }
}
