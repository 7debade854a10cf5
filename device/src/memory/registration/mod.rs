//! The registration cache, which both network transports use for the program's buffers.
//!
//! Registering pins pages, which is slow, so a registration is kept for the buffer's next transfer. It names pages and
//! not addresses, so it must be invalidated before an address that has lost its page is used again. The kernel reports
//! those through userfaultfd. Memory that it cannot report on is registered for each transfer, unless it is
//! [stable](StableMemory).

mod lru;
mod mappings;
mod monitor;
mod stable;
#[cfg(test)]
mod tests;
mod userfaultfd;
mod warning;

use std::cell::OnceCell;
use std::sync::Weak;

use rustix::param::page_size;
use slab::Slab;

use self::lru::LruList;
use self::mappings::WatchedMappings;
use self::monitor::Monitor;
pub use self::stable::StableMemory;
use self::userfaultfd::{Pages, Userfault};
use super::{IntervalIndex, IoVec};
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

/// Whether the kernel reports freed memory to this process.
pub(crate) fn can_watch_memory() -> bool {
    Userfault::open().is_ok()
}

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    /// The most that stays registered between transfers.
    pub(crate) most_bytes: usize,
    /// Whether to ask for the kernel's reports. Without them, only stable memory is cached.
    pub(crate) watches: bool,
    /// Where the kernel gives no reports, a shorter buffer that is not stable is better copied than registered.
    pub(crate) least_uncached_bytes: usize,
}

/// What is to be registered.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) buffer: IoVec,
    pub(crate) access: Access,
    /// The rail, for each has registrations of its own.
    pub(crate) rail: u8,
    /// Whether the transfer can do nearly as well without. Then a failure neither empties the cache nor is warned of.
    pub(crate) is_optional: bool,
}

/// One transfer's reference to a registration.
pub(crate) struct Lease(usize);

struct Entry<R> {
    registration: R,
    pages: Pages,
    access: Access,
    rail: u8,
    leases: u32,
    /// Whether look-ups can find it. If not, it ends with its last lease.
    is_cached: bool,
    /// The stable memory that it is in, if it is cached for that reason and not watched.
    owner: Option<Weak<()>>,
}

/// Registrations, each an `R` that deregisters when dropped.
pub(crate) struct RegistrationCache<R> {
    entries: Slab<Entry<R>>,
    /// The entries that look-ups can find, by their pages.
    index: IntervalIndex,
    /// Those of them that have no lease.
    idle: LruList,
    cached_bytes: usize,
    policy: Policy,
    /// What the locked-memory limit left at the first look-up.
    lockable_bytes: usize,
    /// Started at the first look-up. `None` within means that nothing is watched.
    monitor: OnceCell<Option<&'static Monitor>>,
    watched: WatchedMappings,
    /// The counts of freed stable memory and of forks that have been acted on.
    frees: u64,
    forks: u64,
    rank: u32,
    counters: CacheCounters,
}

impl<R> RegistrationCache<R> {
    /// Its warning names `rank`.
    pub(crate) fn new(policy: Policy, rank: u32) -> Self {
        let (entries, index, idle, monitor, watched, counters) = Default::default();
        let (cached_bytes, lockable_bytes, frees, forks) = (0, usize::MAX, 0, 0);
        Self {
            entries,
            index,
            idle,
            cached_bytes,
            policy,
            lockable_bytes,
            monitor,
            watched,
            frees,
            forks,
            rank,
            counters,
        }
    }

    /// Whether the locked-memory limit lets this many bytes be registered at once.
    pub(crate) fn could_hold(&self, bytes: usize) -> bool {
        bytes <= self.lockable_bytes
    }

    /// A registration that covers the buffer, made by `register` of an address and a length if need be. On `None`, the data
    /// must be copied.
    pub(crate) fn acquire(
        &mut self,
        Request { buffer, access, rail, is_optional }: Request,
        mut register: impl FnMut(*mut u8, usize, Access) -> Result<R, Cause>,
    ) -> Option<Lease> {
        let (address, page) = (buffer.start().addr(), page_size());
        let bytes = address..address.checked_add(buffer.len())?;
        let pages = address / page * page..bytes.end.checked_next_multiple_of(page)?;
        let (monitor, is_settled) = self.apply_invalidations();
        if let Some(lease) = is_settled.then(|| self.find(&pages, access, rail)).flatten() {
            return Some(lease);
        }

        let (Policy { most_bytes, least_uncached_bytes, .. }, owner) = (self.policy, stable::owner_of(&bytes));
        let can_be_trusted = monitor.is_some() || owner.is_some();
        if !can_be_trusted && most_bytes > 0 && buffer.len() < least_uncached_bytes {
            return None;
        }
        let may_be_cached = can_be_trusted && is_settled && pages.len() <= most_bytes;
        if may_be_cached {
            self.evict_overlapping(&pages, |entry| {
                entry.leases == 0 && entry.rail == rail && contains(&pages, &entry.pages)
            });
            self.shrink(most_bytes - pages.len(), MOST_CACHED - 1);
        }
        let start = buffer.start().with_addr(pages.start);
        // A buffer that is sent is often received into next, so it is registered for both unless it is read-only.
        let mut attempt = || match register(start, pages.len(), Access::Write) {
            Err(_) if access == Access::Read => register(start, pages.len(), access).map(|made| (made, access)),
            result => result.map(|made| (made, Access::Write)),
        };
        let (registration, access) = match attempt() {
            Ok(registered) => registered,
            Err(_) if is_optional => return None,
            Err(_) => {
                self.shrink(0, 0);
                attempt().inspect_err(|cause| warning::warn_once(self.rank, buffer.len(), cause)).ok()?
            }
        };
        self.counters.misses += 1;

        // Each of these pages holds some of the caller's buffer, so none can go before the watch begins.
        let is_watched = may_be_cached
            && monitor
                .is_some_and(|Monitor { kernel, .. }| kernel.is_private(&pages) && self.watched.watch(kernel, &pages));
        let owner = owner.filter(|_| may_be_cached && !is_watched);
        let is_cached = is_watched || owner.is_some();
        let id = self.entries.insert(Entry {
            registration,
            pages: pages.clone(),
            access,
            rail,
            leases: 1,
            is_cached,
            owner,
        });
        if is_cached {
            self.cached_bytes += pages.len();
            self.index.insert(&pages, id);
        }
        Some(Lease(id))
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
        self.shrink(self.policy.most_bytes, MOST_CACHED);
    }

    pub(crate) fn counters(&self) -> CacheCounters {
        self.counters
    }

    /// Evicts the entries that have lost pages. Returns the monitor, and whether all entries that remain can be trusted.
    fn apply_invalidations(&mut self) -> (Option<&'static Monitor>, bool) {
        let monitor = *self.monitor.get_or_init(|| {
            // By now the transport's own buffers are registered.
            self.lockable_bytes = unused_lockable_bytes();
            self.policy.most_bytes = self.policy.most_bytes.min(self.lockable_bytes);
            let started = (self.policy.watches && self.policy.most_bytes > 0).then(Monitor::start)?;
            started
                .inspect_err(|error| tracing::info!(%error, "userfaultfd does not work, so few buffers are cached"))
                .ok()
        });
        let (frees, forks) = (stable::frees(), stable::forks());
        if (frees, forks) != (self.frees, self.forks) {
            let has_forked = std::mem::replace(&mut self.forks, forks) != forks;
            let may_have_moved = has_forked && !monitor.is_some_and(|monitor| monitor.kernel.copies_on_fork);
            let is_freed = |entry: &Entry<R>| entry.owner.as_ref().is_some_and(|owner| owner.strong_count() == 0);
            self.evict_overlapping(&(0..usize::MAX), |entry| may_have_moved || is_freed(entry));
            self.frees = frees;
        }
        let Some(monitor) = monitor else { return (None, true) };
        // In this order: a change that is over by now has been queued.
        let is_settled = !monitor.kernel.is_changing();
        for pages in monitor.take().iter().flat_map(|invalidated| invalidated.ranges()) {
            self.watched.forget(&pages);
            self.evict_overlapping(&pages, |_| true);
        }
        (Some(monitor), is_settled)
    }

    fn find(&mut self, pages: &Pages, access: Access, rail: u8) -> Option<Lease> {
        let serves = |&id: &usize| {
            let entry = &self.entries[id];
            entry.rail == rail && entry.access >= access && contains(&entry.pages, pages)
        };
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
    }
}

impl<R> Drop for RegistrationCache<R> {
    fn drop(&mut self) {
        if let Some(Some(monitor)) = self.monitor.get() {
            self.watched.unwatch_all(&monitor.kernel);
        }
    }
}

fn contains(outer: &Pages, inner: &Pages) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
