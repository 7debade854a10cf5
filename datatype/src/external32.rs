//! MPI's portable representation: big-endian, with a `long double` as binary128.

use crate::Primitive;

unsafe extern "C" {
    safe fn rankwise_long_double_convert(value: &mut [u8; 16], to_quad: bool);
}

/// One number in an element, with its size here and in `external32`.
type Scalar = (Primitive, usize, usize);

impl Primitive {
    /// The numbers in an element that takes `size` bytes in `external32`. Only the first can be narrower there.
    fn scalars(self, size: usize) -> impl Iterator<Item = Scalar> + Clone {
        let (first, second) = match self.members().or(self.real().map(|real| (real, real))) {
            Some((first, second)) => (first, Some((second, second.size(), second.size()))),
            None => (self, None),
        };
        [(first, first.size(), first.size() - (self.size() - size))].into_iter().chain(second)
    }

    /// Converts packed elements to `external32`, in which each takes `size` bytes. A narrower integer loses its high
    /// bytes.
    pub fn to_external32(self, size: usize, mut packed: &[u8], mut external: &mut [u8]) {
        for (primitive, here, there) in self.scalars(size).cycle() {
            let (Some(from), Some(to)) = (packed.split_off(..here), external.split_off_mut(..there)) else { return };
            let mut value = [0; 16];
            value[..here].copy_from_slice(from);
            if primitive == Self::LongDouble {
                rankwise_long_double_convert(&mut value, true);
            }
            swap_if_little_endian(&mut value[..here]);
            to.copy_from_slice(&value[here - there..here]);
        }
    }

    /// The inverse of [`to_external32`](Self::to_external32).
    pub fn from_external32(self, size: usize, mut external: &[u8], mut packed: &mut [u8]) {
        for (primitive, here, there) in self.scalars(size).cycle() {
            let (Some(from), Some(to)) = (external.split_off(..there), packed.split_off_mut(..here)) else { return };
            let mut value = [if primitive == Self::I64 && from[0] >= 0x80 { 0xff } else { 0 }; 16];
            value[here - there..here].copy_from_slice(from);
            swap_if_little_endian(&mut value[..here]);
            if primitive == Self::LongDouble {
                rankwise_long_double_convert(&mut value, false);
            }
            to.copy_from_slice(&value[..here]);
        }
    }
}

fn swap_if_little_endian(bytes: &mut [u8]) {
    if cfg!(target_endian = "little") {
        bytes.reverse();
    }
}
