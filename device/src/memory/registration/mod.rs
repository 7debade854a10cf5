//! The registration cache, which both network transports use for the program's buffers.
//!
//! Registering pins pages, which is slow, so a registration is kept for the buffer's next transfer. It names pages and
//! not addresses, so it must be invalidated before an address that has lost its page is used again. The kernel reports
//! those through userfaultfd. Memory that it cannot report on is registered for each transfer.

mod index;
mod lru;
mod monitor;
#[cfg(test)]
mod tests;
mod userfaultfd;
mod warning;

use std::cell::OnceCell;

use rustix::param::page_size;
use slab::Slab;

use self::index::IntervalIndex;
use self::lru::LruList;
use self::monitor::Monitor;
use self::userfaultfd::Pages;
use super::IoVec;
use crate::os::unused_lockable_bytes;
use crate::peer::Cause;

/// The most registrations that are cached. Each takes a key of the adapter's, and may split a mapping in three.
const MOST_CACHED: usize = 1024;

/// What an adapter does with registered memory. The greater includes the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    /// It reads it, for this process or a peer. The memory may be read-only.
    Read,
    /// It also writes it for this process.
    Write,
}

/// How the look-ups of the program's buffers in the registration cache ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheCounters {
    /// The buffer was registered already.
    pub hits: u64,
    /// It had to be registered.
    pub misses: u64,
}

/// One transfer's reference to a registration.
pub(crate) struct Lease(usize);

struct Entry<R> {
    registration: R,
    pages: Pages,
    access: Access,
    leases: u32,
    /// Whether look-ups can find it. If not, it ends with its last lease.
    is_cached: bool,
}

/// Registrations, each an `R` that deregisters when dropped.
pub(crate) struct RegistrationCache<R> {
    entries: Slab<Entry<R>>,
    /// The entries that look-ups can find, by their pages, all of which are watched.
    index: IntervalIndex,
    /// Those of them that have no lease.
    idle: LruList,
    cached_bytes: usize,
    most_bytes: usize,
    /// Started at first need. `None` within means that nothing is ever cached.
    monitor: OnceCell<Option<&'static Monitor>>,
    rank: u32,
    counters: CacheCounters,
}

impl<R> RegistrationCache<R> {
    /// A cache that keeps at most `most_bytes` registered between transfers. Its warning names `rank`.
    pub(crate) fn new(most_bytes: usize, rank: u32) -> Self {
        let (entries, index, idle, monitor, counters) = Default::default();
        Self { entries, index, idle, cached_bytes: 0, most_bytes, monitor, rank, counters }
    }

    /// A registration that covers `buffer`, made by `register` of an address and a length if need be. On `None`, the data
    /// must be copied.
    pub(crate) fn acquire(
        &mut self,
        buffer: IoVec,
        access: Access,
        mut register: impl FnMut(*mut u8, usize, Access) -> Result<R, Cause>,
    ) -> Option<Lease> {
        let (address, page) = (buffer.start().addr(), page_size());
        let pages = address / page * page..address.checked_add(buffer.len())?.checked_next_multiple_of(page)?;
        let monitor = self.apply_invalidations();
        if let Some(lease) = monitor.and_then(|_| self.find(&pages, access)) {
            return Some(lease);
        }

        let monitor = monitor.filter(|_| pages.len() <= self.most_bytes);
        if monitor.is_some() {
            self.evict_overlapping(&pages, |entry| entry.leases == 0 && contains(&pages, &entry.pages));
            self.shrink(self.most_bytes - pages.len(), MOST_CACHED - 1);
        }
        let start = buffer.start().with_addr(pages.start);
        // A buffer that is sent is often received into next, so it is registered for both unless it is read-only.
        let mut attempt = || match register(start, pages.len(), Access::Write) {
            Err(_) if access == Access::Read => register(start, pages.len(), access).map(|made| (made, access)),
            result => result.map(|made| (made, Access::Write)),
        };
        let registered = attempt().or_else(|_| {
            self.shrink(0, 0);
            attempt()
        });
        let (registration, access) =
            registered.inspect_err(|cause| warning::warn_once(self.rank, buffer.len(), cause)).ok()?;
        self.counters.misses += 1;

        // Each of these pages holds some of the caller's buffer, so none can go before the watch begins.
        let is_cached = monitor.is_some_and(|Monitor { kernel, .. }| kernel.is_private(&pages) && kernel.watch(&pages));
        let id = self.entries.insert(Entry { registration, pages: pages.clone(), access, leases: 1, is_cached });
        if is_cached {
            self.cached_bytes += pages.len();
            self.index.insert(&pages, id);
        }
        Some(Lease(id))
    }

    /// Takes over a registration of the library's own memory at `start`, which look-ups do not find.
    pub(crate) fn adopt(&mut self, registration: R, start: usize) -> Lease {
        let entry = Entry { registration, pages: start..start, access: Access::Write, leases: 1, is_cached: false };
        Lease(self.entries.insert(entry))
    }

    /// The registration, and the address of its first byte.
    pub(crate) fn get(&self, lease: &Lease) -> (&R, usize) {
        let entry = &self.entries[lease.0];
        (&entry.registration, entry.pages.start)
    }

    pub(crate) fn release(&mut self, Lease(id): Lease) {
        let entry = &mut self.entries[id];
        entry.leases -= 1;
        match entry.leases {
            0 if entry.is_cached => self.idle.push(id),
            0 => drop(self.entries.remove(id)),
            _ => {}
        }
        self.shrink(self.most_bytes, MOST_CACHED);
    }

    pub(crate) fn counters(&self) -> CacheCounters {
        self.counters
    }

    /// Evicts the entries that have lost pages. Returns the monitor if all that remain can be trusted.
    fn apply_invalidations(&mut self) -> Option<&'static Monitor> {
        let monitor = (*self.monitor.get_or_init(|| {
            // By now the transport's own buffers are registered.
            self.most_bytes = self.most_bytes.min(unused_lockable_bytes());
            let started = (self.most_bytes > 0).then(Monitor::start)?;
            started.inspect_err(|error| tracing::info!(%error, "no userfaultfd, so each transfer registers")).ok()
        }))?;
        // In this order: a change that is over by now has been queued.
        let is_settled = !monitor.kernel.is_changing();
        if let Some(invalidated) = monitor.take() {
            invalidated.ranges().for_each(|pages| self.evict_overlapping(&pages, |_| true));
        }
        is_settled.then_some(monitor)
    }

    fn find(&mut self, pages: &Pages, access: Access) -> Option<Lease> {
        let serves = |&id: &usize| contains(&self.entries[id].pages, pages) && self.entries[id].access >= access;
        let id = self.index.overlapping(&(pages.start..pages.start + 1)).find(serves)?;
        self.remove_from_idle(id);
        self.entries[id].leases += 1;
        self.counters.hits += 1;
        Some(Lease(id))
    }

    fn remove_from_idle(&mut self, id: usize) {
        if self.entries[id].leases == 0 {
            self.idle.remove(id);
        }
    }

    /// Evicts idle entries, least recently used first, until no more than this is cached.
    fn shrink(&mut self, bytes: usize, count: usize) {
        while (self.cached_bytes > bytes || self.index.len() > count)
            && let Some(id) = self.idle.oldest()
        {
            self.evict(id);
        }
    }

    fn evict_overlapping(&mut self, pages: &Pages, is_unwanted: impl Fn(&Entry<R>) -> bool) {
        let unwanted: Vec<_> = self.index.overlapping(pages).filter(|&id| is_unwanted(&self.entries[id])).collect();
        unwanted.into_iter().for_each(|id| self.evict(id));
    }

    fn evict(&mut self, id: usize) {
        self.remove_from_idle(id);
        let entry = &mut self.entries[id];
        let pages = entry.pages.clone();
        entry.is_cached = false;
        if entry.leases == 0 {
            self.entries.remove(id);
        }
        self.index.remove(&pages, id);
        self.cached_bytes -= pages.len();
        self.unwatch(pages);
    }

    /// Ends the watch on those of `pages` that no cached entry shares.
    fn unwatch(&self, pages: Pages) {
        let Some(Some(monitor)) = self.monitor.get() else { return };
        let mut shared: Vec<_> = self.index.overlapping(&pages).map(|id| self.entries[id].pages.clone()).collect();
        shared.sort_unstable_by_key(|other| other.start);
        let mut from = pages.start;
        for other in shared.into_iter().chain(std::iter::once(pages.end..pages.end)) {
            if from < other.start {
                monitor.kernel.unwatch(&(from..other.start));
            }
            from = from.max(other.end);
        }
    }
}

impl<R> Drop for RegistrationCache<R> {
    fn drop(&mut self) {
        self.evict_overlapping(&(0..usize::MAX), |_| true);
    }
}

fn contains(outer: &Pages, inner: &Pages) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
