//! The registration of callers' buffers, for both network transports.
//!
//! Registering pins pages, which is slow, so a registration is kept for the buffer's next transfer. It names pages and
//! not addresses, so it must be forgotten before an address that has lost its page is used again. The kernel reports
//! those. Memory that it cannot report on is registered for each transfer.

mod limit;
mod monitor;
#[cfg(test)]
mod tests;
mod userfault;

use std::cell::OnceCell;

pub(crate) use limit::lockable_bytes;
use rustix::param::page_size;

use self::monitor::Monitor;
use self::userfault::Pages;
use crate::settings::Settings;
use crate::slab::Slab;
use crate::transport::{Cause, Memory};

/// The most registrations that are kept. Each takes a key of the adapter's, and may split a mapping in three.
const MOST_KEPT: usize = 1024;

/// What an adapter does with registered memory. The greater includes the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    /// It reads it, for this process or a peer. The memory may be read-only.
    Read,
    /// It also writes it for this process.
    Write,
}

/// How the look-ups of callers' buffers ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registrations {
    /// The buffer was registered already.
    pub hits: u64,
    /// It had to be registered.
    pub misses: u64,
}

/// One transfer's hold on a registration.
pub(crate) struct Lease(u32);

/// What a registration allows.
struct Extent {
    pages: Pages,
    access: Access,
}

impl Extent {
    fn serves(&self, other: &Self) -> bool {
        self.pages.start <= other.pages.start && other.pages.end <= self.pages.end && self.access >= other.access
    }
}

struct Entry<R> {
    registration: R,
    start: usize,
    leases: u32,
    /// Whether look-ups can find it. If not, it ends with its last lease.
    kept: bool,
}

/// Registrations, each an `R` that deregisters when dropped.
pub(crate) struct Cache<R> {
    entries: Slab<Entry<R>>,
    /// The entries that look-ups can find, least recently used first. All their pages are watched.
    kept: Vec<(Extent, u32)>,
    kept_bytes: usize,
    most_bytes: usize,
    /// Started at first need. `None` within means that nothing is ever kept.
    monitor: OnceCell<Option<&'static Monitor>>,
    rank: u32,
    totals: Registrations,
}

impl<R> Cache<R> {
    pub(crate) fn new(settings: &Settings, rank: u32) -> Self {
        Self::bounded(settings.registered_bytes, rank)
    }

    /// A cache that keeps at most `most_bytes` registered between transfers.
    pub(crate) fn bounded(most_bytes: usize, rank: u32) -> Self {
        let (entries, kept, monitor, totals) = Default::default();
        Self { entries, kept, kept_bytes: 0, most_bytes, monitor, rank, totals }
    }

    /// A registration that covers `memory`, made by `register` if need be. On `None`, use the pools.
    pub(crate) fn acquire(
        &mut self,
        memory: Memory,
        access: Access,
        mut register: impl FnMut(Memory, Access) -> Result<R, Cause>,
    ) -> Option<Lease> {
        let (address, page) = (memory.start.addr(), page_size());
        let pages = address / page * page..address.checked_add(memory.len)?.checked_next_multiple_of(page)?;
        let mut wanted = Extent { pages: pages.clone(), access };
        let monitor = self.catch_up();
        if let Some(lease) = monitor.and_then(|_| self.find(&wanted)) {
            return Some(lease);
        }

        wanted.access = Access::Write;
        let monitor = monitor.filter(|_| pages.len() <= self.most_bytes);
        if monitor.is_some() {
            self.forget(|extent, leases| leases == 0 && wanted.serves(extent));
            self.shrink(self.most_bytes - pages.len(), MOST_KEPT - 1);
        }
        let whole = Memory { start: memory.start.with_addr(pages.start), len: pages.len() };
        // A buffer that is sent is often received into next, so it is registered for both unless it is read-only.
        let mut attempt = || {
            wanted.access = Access::Write;
            register(whole, Access::Write).or_else(|cause| {
                wanted.access = access;
                if access == Access::Read { register(whole, access) } else { Err(cause) }
            })
        };
        let registered = attempt().or_else(|_| {
            self.shrink(0, 0);
            attempt()
        });
        let registration = registered.inspect_err(|cause| limit::warn(self.rank, memory.len, cause)).ok()?;
        self.totals.misses += 1;

        // Each of these pages holds some of the caller's buffer, so none can go before the watch begins.
        let kept = monitor.is_some_and(|Monitor { kernel, .. }| kernel.is_private(&pages) && kernel.watch(&pages));
        let id = self.entries.insert(Entry { registration, start: pages.start, leases: 1, kept });
        if kept {
            self.kept_bytes += pages.len();
            self.kept.push((wanted, id));
        }
        Some(Lease(id))
    }

    /// The registration, and the address of its first byte.
    pub(crate) fn get(&self, lease: &Lease) -> (&R, usize) {
        let entry = &self.entries[lease.0];
        (&entry.registration, entry.start)
    }

    pub(crate) fn release(&mut self, lease: Lease) {
        self.entries[lease.0].leases -= 1;
        self.end_if_unused(lease.0);
        self.shrink(self.most_bytes, MOST_KEPT);
    }

    pub(crate) fn totals(&self) -> Registrations {
        self.totals
    }

    /// Forgets what is stale. Returns the monitor if all that remains can be trusted.
    fn catch_up(&mut self) -> Option<&'static Monitor> {
        let monitor = (*self.monitor.get_or_init(|| {
            // By now the transport's own buffers are registered.
            self.most_bytes = self.most_bytes.min(limit::spare_bytes());
            let started = (self.most_bytes > 0).then(Monitor::start)?;
            started.inspect_err(|error| tracing::info!(%error, "no userfaultfd, so each transfer registers")).ok()
        }))?;
        // In this order: a change that is over by now has been queued.
        let settled = !monitor.kernel.is_changing();
        if let Some(losses) = monitor.take() {
            self.forget(|extent, _| losses.touch(&extent.pages));
        }
        settled.then_some(monitor)
    }

    fn find(&mut self, wanted: &Extent) -> Option<Lease> {
        let place = self.kept.iter().rposition(|(extent, _)| extent.serves(wanted))?;
        let id = self.kept[place].1;
        self.kept[place..].rotate_left(1);
        self.entries[id].leases += 1;
        self.totals.hits += 1;
        Some(Lease(id))
    }

    /// Evicts idle entries, least recently used first, until no more than this is kept.
    fn shrink(&mut self, bytes: usize, count: usize) {
        while (self.kept_bytes > bytes || self.kept.len() > count)
            && let Some(place) = self.kept.iter().position(|&(_, id)| self.entries[id].leases == 0)
        {
            self.evict(place);
        }
    }

    /// Evicts the entries that `is_unwanted` picks, given each and its number of leases.
    fn forget(&mut self, is_unwanted: impl Fn(&Extent, u32) -> bool) {
        for place in (0..self.kept.len()).rev() {
            if is_unwanted(&self.kept[place].0, self.entries[self.kept[place].1].leases) {
                self.evict(place);
            }
        }
    }

    fn evict(&mut self, place: usize) {
        let (Extent { pages, .. }, id) = self.kept.remove(place);
        self.kept_bytes -= pages.len();
        self.entries[id].kept = false;
        self.end_if_unused(id);
        self.unwatch(pages);
    }

    fn end_if_unused(&mut self, id: u32) {
        if let Entry { leases: 0, kept: false, .. } = self.entries[id] {
            self.entries.remove(id);
        }
    }

    /// Ends the watch on those of `pages` that no kept entry shares.
    fn unwatch(&self, pages: Pages) {
        let Some(Some(monitor)) = self.monitor.get() else { return };
        let others = self.kept.iter().map(|(extent, _)| extent.pages.clone());
        let mut shared: Vec<_> = others.filter(|other| other.start < pages.end && pages.start < other.end).collect();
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

impl<R> Drop for Cache<R> {
    fn drop(&mut self) {
        self.forget(|_, _| true);
    }
}
