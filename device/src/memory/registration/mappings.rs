//! Which mappings are watched.
//!
//! The kernel splits a mapping of which only a part is watched, and `mremap` fails on a range that spans two mappings. So a
//! mapping is watched whole, and stays watched when its registrations are evicted.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use super::userfaultfd::{Pages, Userfault};

/// This process's mappings, in order. The kernel writes only as much of the list as is read.
fn mappings() -> impl Iterator<Item = Pages> {
    let lines = File::open("/proc/self/maps").into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    lines.map_while(|line| {
        let line = line.ok()?;
        let mut bounds = line.split(|byte| b"- ".contains(byte));
        let mut bound = || usize::from_str_radix(str::from_utf8(bounds.next()?).ok()?, 16).ok();
        Some(bound()?..bound()?)
    })
}

/// The ranges that have been watched, as far as nothing has changed them since. It only spares reading the list again.
#[derive(Default)]
pub(super) struct WatchedMappings {
    /// The end of each by its start. They do not overlap.
    ends: BTreeMap<usize, usize>,
}

impl WatchedMappings {
    /// The last range that overlaps `pages`.
    fn overlapping(&self, pages: &Pages) -> Option<Pages> {
        let (&start, &end) = self.ends.range(..pages.end).next_back()?;
        (end > pages.start).then_some(start..end)
    }

    /// Watches the mappings that hold `pages`. Returns whether the kernel will report on them.
    pub(super) fn watch(&mut self, kernel: &Userfault, pages: &Pages) -> bool {
        if self.overlapping(pages).is_some_and(|known| known.start <= pages.start && pages.end <= known.end) {
            return kernel.watch(pages);
        }
        let holders =
            mappings().take_while(|mapping| mapping.start < pages.end).filter(|mapping| mapping.end > pages.start);
        let whole =
            holders.fold(pages.clone(), |whole, mapping| whole.start.min(mapping.start)..whole.end.max(mapping.end));
        let is_watched = kernel.watch(&whole);
        if is_watched {
            self.forget(&whole);
            self.ends.insert(whole.start, whole.end);
        }
        is_watched
    }

    /// Notes that something has happened to `pages`.
    pub(super) fn forget(&mut self, pages: &Pages) {
        while let Some(known) = self.overlapping(pages) {
            self.ends.remove(&known.start);
        }
    }

    /// Ends the watches that it knows of. Any other costs only reports that nobody needs.
    pub(super) fn unwatch_all(&mut self, kernel: &Userfault) {
        mappings().filter(|mapping| self.overlapping(mapping).is_some()).for_each(|mapping| kernel.unwatch(&mapping));
        self.ends.clear();
    }
}
