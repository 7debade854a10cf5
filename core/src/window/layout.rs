//! Where the parts of an allocated window lie in the memory that a host's ranks share.

use rankwise_device::MappedLocks;

/// The memory begins with the ranks' [locks](MappedLocks). Their parts follow, in the order of the ranks.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct HostLayout {
    pub(super) offsets: Vec<usize>,
    pub(super) len: usize,
}

impl HostLayout {
    /// The first part begins at a multiple of `alignment`, and so do the others unless they are `contiguous`. There is none
    /// if no address space could hold it.
    pub(super) fn new(sizes: &[usize], alignment: usize, contiguous: bool) -> Option<Self> {
        let mut len = MappedLocks::bytes(sizes.len()).checked_next_multiple_of(alignment)?;
        let mut place = |size: usize| {
            let offset = if contiguous { len } else { len.checked_next_multiple_of(alignment)? };
            len = offset.checked_add(size)?;
            Some(offset)
        };
        let offsets = sizes.iter().map(|&size| place(size)).collect::<Option<_>>()?;
        isize::try_from(len).is_ok().then_some(Self { offsets, len })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_touch_or_begin_on_pages() {
        let layout = |contiguous| HostLayout::new(&[10, 0, 5000], 4096, contiguous).unwrap();
        assert_eq!(layout(true), HostLayout { offsets: vec![4096, 4106, 4106], len: 9106 });
        assert_eq!(layout(false), HostLayout { offsets: vec![4096, 8192, 8192], len: 13192 });
        assert_eq!(HostLayout::new(&[1 << 62; 2], 4096, true), None);
    }
}
