//! Building a datatype again from its recorded arguments, out of other parts: those of a file's data representation.

use std::ffi::c_int;
use std::sync::Arc;

use rankwise_datatype::Layout;

use super::{all_in_bytes, blocks, checked_order, dimensions_of, distributed, in_bytes, shares_of, struct_layout};
use crate::Abi;
use crate::error::Result;
use crate::integer::Width;
use crate::objects::Contents;

/// Gives back a constructor's arguments, in the order and by the kinds in which [`Contents`] took them.
struct Arguments<'a> {
    is_large: bool,
    integers: &'a [c_int],
    /// The addresses, or the large counts.
    wide: &'a [isize],
}

impl<'a> Arguments<'a> {
    fn integers(&mut self, len: usize) -> &'a [c_int] {
        self.integers.split_off(..len).expect("the constructor has recorded them")
    }

    fn bytes(&mut self, len: usize) -> &'a [isize] {
        self.wide.split_off(..len).expect("the constructor has recorded them")
    }

    fn counts(&mut self, len: usize) -> Vec<isize> {
        if self.is_large { self.bytes(len).into() } else { self.integers(len).iter().map(|&it| it as isize).collect() }
    }

    fn count(&mut self) -> usize {
        self.counts(1)[0].cast_unsigned()
    }
}

/// The layout that the constructor of `contents` makes of `parts`.
pub(crate) fn rebuild<A: Abi>(contents: &Contents, parts: &[Arc<Layout>]) -> Result<Arc<Layout>> {
    let (is_large, combiner) = (contents.width == Width::Large, contents.combiner);
    let wide = if is_large { &contents.large_counts } else { &contents.addresses };
    let mut it = Arguments { is_large, integers: &contents.integers, wide };
    if combiner == A::COMBINER_STRUCT {
        let len = it.count();
        let counts = Vec::from_iter(it.counts(len).into_iter().map(isize::cast_unsigned));
        return struct_layout::<A>(&counts, it.bytes(len), contents.parts.iter().zip(parts));
    }
    let (old, is) = (&*parts[0], |combiners: &[c_int]| combiners.contains(&combiner));
    let layout = if is(&[A::COMBINER_CONTIGUOUS]) {
        Layout::contiguous(it.count(), old)?
    } else if is(&[A::COMBINER_VECTOR]) {
        Layout::hvector(it.count(), it.count(), in_bytes(it.counts(1)[0], old)?, old)?
    } else if is(&[A::COMBINER_HVECTOR]) {
        Layout::hvector(it.count(), it.count(), it.bytes(1)[0], old)?
    } else if is(&[A::COMBINER_INDEXED, A::COMBINER_INDEXED_BLOCK, A::COMBINER_HINDEXED, A::COMBINER_HINDEXED_BLOCK]) {
        let len = it.count();
        let lengths = it.counts(if is(&[A::COMBINER_INDEXED, A::COMBINER_HINDEXED]) { len } else { 1 });
        match is(&[A::COMBINER_INDEXED, A::COMBINER_INDEXED_BLOCK]) {
            true => blocks(&lengths, &all_in_bytes(&it.counts(len), old)?, old)?,
            false => blocks(&lengths, it.bytes(len), old)?,
        }
    } else if is(&[A::COMBINER_RESIZED]) {
        Layout::resized(it.bytes(1)[0], it.bytes(1)[0], old)?
    } else if is(&[A::COMBINER_SUBARRAY]) {
        let len = it.integers(1)[0] as usize;
        let dimensions = dimensions_of(&it.counts(len), &it.counts(len), &it.counts(len))?;
        Layout::subarray(&dimensions, checked_order::<A>(it.integers(1)[0])?, old)?
    } else if is(&[A::COMBINER_DARRAY]) {
        let [size, rank, len] = [(); 3].map(|()| it.integers(1)[0]);
        let (sizes, lists) = (it.counts(len as usize), [(); 3].map(|()| it.integers(len as usize)));
        distributed(&shares_of::<A>((size, rank), &sizes, lists, it.integers(1)[0])?, old)?
    } else {
        return Ok(parts[0].clone());
    };
    Ok(layout.into())
}
