//! How a long message is divided among the paths to its peer. The sender and the receiver both work it out.

use std::ops::Range;

/// A stripe is at least this many times the eager limit, or it would gain less than its registration and its read cost.
const LEAST_EAGER_LIMITS: usize = 4;
/// Stripes begin at multiples of this in the message.
const ALIGN: usize = 4 << 10;

/// How many stripes a message of `len` bytes gets, where there are this many `paths`.
pub(super) fn count(len: usize, paths: usize, eager_bytes: usize) -> usize {
    paths.min(len / (LEAST_EAGER_LIMITS * eager_bytes).max(ALIGN)).max(1)
}

/// The bytes of a message of `len` that each path carries, in proportion to their `speeds`. No speeds mean one path.
pub(super) fn divide(len: usize, speeds: &[u32]) -> impl Iterator<Item = Range<usize>> {
    let sum = |paths: usize| speeds[..paths].iter().map(|&speed| u128::from(speed)).sum::<u128>();
    let start_of = move |path: usize| match path {
        0 => 0,
        _ if path >= speeds.len() => len,
        _ => (len as u128 * sum(path) / sum(speeds.len())) as usize / ALIGN * ALIGN,
    };
    (0..speeds.len().max(1)).map(move |path| start_of(path)..start_of(path + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_follow_the_speeds() {
        let kibibytes = |len: usize, speeds| Vec::from_iter(divide(len << 10, speeds).map(|share| share.len() >> 10));
        assert_eq!(kibibytes(1000, &[]), [1000]);
        assert_eq!(kibibytes(1001, &[200, 200]), [500, 501]);
        assert_eq!(kibibytes(700, &[400_000, 200_000, 100_000]), [400, 200, 100]);
        assert_eq!(kibibytes(3, &[1, 1]), [0, 3]);
    }
}
