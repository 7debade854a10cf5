//! Where a region's bytes lie, for memory that only a driver can copy.

use super::Region;

impl Region {
    /// The address and the length of each run among its first `len` packed bytes, in packed order.
    pub fn runs(&self, len: usize) -> impl Iterator<Item = (*mut u8, usize)> {
        self.check(0, len);
        let mut offset = 0;
        std::iter::from_fn(move || {
            let rest = Some(len - offset).filter(|&rest| rest > 0)?;
            let (start, run) = self.strided.as_ref().map_or((0, rest), |(layout, skip)| layout.run_from(skip + offset));
            offset += run.min(rest);
            Some((self.base.wrapping_offset(start), run.min(rest)))
        })
    }
}
