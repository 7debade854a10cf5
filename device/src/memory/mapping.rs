//! Memory of Rankwise's own that an adapter reads or writes.

use std::io;

use memmap2::{Advice, MmapMut, MmapRaw};

/// Maps `len` bytes of zeros, which a child of `fork` does not get.
///
/// A kernel before 5.9 shares even pinned pages with a child until one of the two writes. The parent would then move to a
/// copy, and the adapter would go on with the old page.
pub(crate) fn map_for_adapter(len: usize) -> io::Result<MmapRaw> {
    let memory = MmapRaw::from(MmapMut::map_anon(len)?);
    memory.advise(Advice::DontFork)?;
    Ok(memory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_does_not_get_it() {
        let memory = map_for_adapter(5000).unwrap();
        let holds_it = |line: &str| {
            let bounds = line.split([' ', '-']).map_while(|bound| usize::from_str_radix(bound, 16).ok());
            matches!(Vec::from_iter(bounds)[..], [start, end] if (start..end).contains(&memory.as_ptr().addr()))
        };
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let flags = maps.lines().skip_while(|line| !holds_it(line)).find(|line| line.starts_with("VmFlags:")).unwrap();
        assert!(flags.split(' ').any(|flag| flag == "dc"), "{flags}");
    }
}
