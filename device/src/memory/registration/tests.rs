//! The cache with stand-in registrations, and the kernel's own reports.

use std::ptr;
use std::rc::Rc;
use std::sync::Mutex;

use super::*;

/// Held by the tests that fork, and by those that a fork would disturb.
static FORKING: Mutex<()> = Mutex::new(());

/// Private pages, between two that cannot be touched. They are never unmapped, so no other test's memory can come to lie
/// among them, or in the same mapping.
#[derive(Clone, Copy)]
struct Area(*mut u8);

impl Area {
    fn new(pages: usize) -> Self {
        let (len, flags) = ((pages + 2) * page_size(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the address is the kernel's choice.
        let guarded = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0) };
        Self::map(guarded.cast::<u8>().wrapping_add(page_size()), pages, libc::MAP_PRIVATE | libc::MAP_FIXED)
    }

    fn map(at: *mut u8, pages: usize, flags: i32) -> Self {
        let (len, rights) = (pages * page_size(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the address is the kernel's choice, or that of a test's own area.
        let start = unsafe { libc::mmap(at.cast(), len, rights, flags | libc::MAP_ANONYMOUS, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        // SAFETY: it was just mapped.
        unsafe { start.write_bytes(1, len) };
        Self(start.cast())
    }

    fn pages(self, pages: Pages) -> IoVec {
        // SAFETY: the area is never unmapped, and the stand-in registrations do not touch it.
        unsafe { IoVec::new(self.0.wrapping_add(pages.start * page_size()), pages.len() * page_size()) }
    }

    fn discard(self, page: usize) {
        let (start, len) = (self.pages(page..page + 1).start(), page_size());
        // SAFETY: nothing refers to the page.
        assert_eq!(unsafe { libc::madvise(start.cast(), len, libc::MADV_DONTNEED) }, 0);
    }
}

/// A cache, and an adapter with room for so many registrations.
struct Fixture {
    cache: RegistrationCache<Rc<()>>,
    live: Rc<()>,
    room: usize,
    rail: u8,
}

fn request(buffer: IoVec, access: Access) -> Request {
    Request { buffer, access, rail: 0, is_optional: false }
}

impl Fixture {
    fn new(pages: usize) -> Self {
        Self::with(Policy { most_bytes: pages * page_size(), watches: true, least_uncached_bytes: 0 })
    }

    fn with(policy: Policy) -> Self {
        Self { cache: RegistrationCache::new(policy, 0), live: Rc::default(), room: usize::MAX, rail: 0 }
    }

    /// One that gets no reports, and copies buffers of one page.
    fn unwatched() -> Self {
        Self::with(Policy { most_bytes: 16 * page_size(), watches: false, least_uncached_bytes: 2 * page_size() })
    }

    fn live(&self) -> usize {
        Rc::strong_count(&self.live) - 1
    }

    fn acquire(&mut self, memory: IoVec, access: Access) -> Option<Lease> {
        self.cache.acquire(Request { rail: self.rail, ..request(memory, access) }, |_, _, _| {
            (Rc::strong_count(&self.live) <= self.room).then(|| self.live.clone()).ok_or("full".into())
        })
    }

    fn hits_for(&mut self, memory: IoVec, access: Access) -> bool {
        let before = self.cache.counters().hits;
        let lease = self.acquire(memory, access).expect("there is room");
        self.cache.release(lease);
        self.cache.counters().hits > before
    }

    fn hits(&mut self, memory: IoVec) -> bool {
        self.hits_for(memory, Access::Read)
    }

    /// A cache that holds all of a new area of four pages.
    fn warm() -> (Self, Area) {
        let (mut fixture, area) = (Self::new(16), Area::new(4));
        assert_eq!([(); 2].map(|()| fixture.hits(area.pages(0..4))), [false, true]);
        (fixture, area)
    }
}

#[test]
fn a_registration_serves_whatever_its_pages_cover() {
    let (mut fixture, area) = (Fixture::new(16), Area::new(4));
    let lease = fixture.acquire(area.pages(0..2).slice(9, page_size()), Access::Read).unwrap();
    assert_eq!(fixture.cache.get(&lease).1, area.0.addr());
    assert_eq!([0..2, 1..2, 1..3].map(|pages| fixture.hits(area.pages(pages))), [true, true, false]);
}

#[test]
fn a_sent_buffer_is_registered_for_writing_too_unless_that_is_refused() {
    let (mut fixture, area) = Fixture::warm();
    assert!(fixture.hits_for(area.pages(0..4), Access::Write));

    let (mut fixture, area) = (Fixture::new(16), Area::new(4));
    let only_reading = |_, _, access| (access == Access::Read).then(|| fixture.live.clone()).ok_or("read-only".into());
    let lease = fixture.cache.acquire(request(area.pages(0..4), Access::Read), only_reading).unwrap();
    fixture.cache.release(lease);
    assert!(fixture.hits(area.pages(0..4)));
    assert!(!fixture.hits_for(area.pages(0..4), Access::Write));
    assert_eq!(fixture.live(), 1);
}

#[test]
fn read_only_memory_is_kept() {
    let (mut fixture, memory) = (Fixture::new(16), Area::new(2).pages(0..2));
    // SAFETY: nothing writes the area again.
    assert_eq!(unsafe { libc::mprotect(memory.start().cast(), memory.len(), libc::PROT_READ) }, 0);
    assert_eq!([(); 2].map(|()| fixture.hits(memory)), [false, true]);
}

#[test]
fn memory_that_is_mapped_over_or_discarded_is_registered_again() {
    let (mut fixture, area) = Fixture::warm();
    Area::map(area.pages(3..4).start(), 1, libc::MAP_PRIVATE | libc::MAP_FIXED);
    assert_eq!([(); 2].map(|()| fixture.hits(area.pages(0..4))), [false, true]);
    area.discard(1);
    assert_eq!([(); 2].map(|()| fixture.hits(area.pages(0..4))), [false, true]);
    assert_eq!(fixture.live(), 1);
}

#[test]
fn memory_that_is_unmapped_or_moved_is_forgotten() {
    let (mut fixture, area) = Fixture::warm();
    // SAFETY: nothing refers to the page.
    assert_eq!(unsafe { libc::munmap(area.0.cast(), page_size()) }, 0);
    assert!(!fixture.hits(area.pages(1..4)));

    let (start, len, to) = (area.pages(3..4).start(), page_size(), Area::new(1).0);
    // SAFETY: nothing refers to either page.
    let moved = unsafe { libc::mremap(start.cast(), len, len, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, to) };
    assert_eq!(moved, to.cast());
    assert!(!fixture.hits(area.pages(1..3)));
}

#[test]
fn a_registration_in_use_outlives_its_pages() {
    let (mut fixture, area) = Fixture::warm();
    let lease = fixture.acquire(area.pages(0..4), Access::Read).unwrap();
    area.discard(0);
    assert!(!fixture.hits(area.pages(0..4)));
    assert_eq!(fixture.live(), 2);
    fixture.cache.release(lease);
    assert_eq!(fixture.live(), 1);
}

#[test]
fn too_many_reports_flush_everything() {
    let ((mut fixture, area), other) = (Fixture::warm(), Area::new(1));
    fixture.hits(other.pages(0..1));
    (0..=monitor::QUEUE).for_each(|_| other.discard(0));
    assert!(!fixture.hits(area.pages(0..4)));
}

#[test]
fn a_child_neither_hangs_nor_ends_its_parents_watch() {
    let (_forking, (mut fixture, area)) = (FORKING.lock().unwrap(), Fixture::warm());
    let (start, len, mut status) = (area.0, 4 * page_size(), -1);
    // SAFETY: the child makes only system calls, on its own copy of the area.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            fixture.cache.monitor.get().unwrap().unwrap().kernel.unwatch(&(start.addr()..start.addr() + len));
            libc::_exit(libc::munmap(start.cast(), len));
        }
        libc::waitpid(child, &raw mut status, 0);
    }
    assert_eq!(status, 0);
    assert!(fixture.hits(area.pages(0..4)));
    area.discard(0);
    assert!(!fixture.hits(area.pages(0..4)));
}

#[test]
fn the_least_recently_used_goes_first() {
    let (mut fixture, area) = (Fixture::new(2), Area::new(3));
    let hits = [0, 1, 0, 2, 0, 1].map(|page| fixture.hits(area.pages(page..page + 1)));
    assert_eq!(hits, [false, false, true, false, true, false]);
    assert_eq!([(); 2].map(|()| fixture.hits(area.pages(0..3))), [false; 2], "it is larger than the cache");
    assert_eq!(fixture.live(), 2);
}

#[test]
fn the_number_of_entries_is_bounded() {
    let (mut fixture, area) = (Fixture::new(2 * MOST_CACHED), Area::new(MOST_CACHED + 1));
    assert!((0..=MOST_CACHED).all(|page| !fixture.hits(area.pages(page..page + 1))));
    assert_eq!(fixture.live(), MOST_CACHED.min(fixture.cache.policy.most_bytes / page_size()));
}

#[test]
fn an_eviction_leaves_shared_pages_watched() {
    let (mut fixture, area) = (Fixture::new(4), Area::new(4));
    assert_eq!([0..2, 1..3, 3..4, 1..3].map(|pages| fixture.hits(area.pages(pages))), [false, false, false, true]);
    area.discard(1);
    assert!(!fixture.hits(area.pages(1..3)));
}

#[test]
fn a_failure_evicts_what_is_idle_and_tries_again() {
    let ((mut fixture, area), other) = (Fixture::warm(), Area::new(1));
    fixture.room = 1;
    let held = fixture.acquire(other.pages(0..1), Access::Read).expect("the idle one makes room");
    assert!(fixture.acquire(area.pages(0..4), Access::Read).is_none());
    fixture.cache.release(held);
    assert!(fixture.hits(other.pages(0..1)));
}

#[test]
fn what_cannot_be_watched_is_registered_each_time() {
    let ((rival, taken), mut fixture) = (Fixture::warm(), Fixture::new(16));
    for area in [taken, Area::map(ptr::null_mut(), 4, libc::MAP_SHARED)] {
        assert_eq!([(); 2].map(|()| fixture.hits(area.pages(0..4))), [false; 2]);
        assert_eq!(fixture.live(), 0);
    }
    drop(rival);
    assert_eq!([(); 2].map(|()| fixture.hits(taken.pages(0..4))), [false, true]);
}

#[test]
fn each_rail_has_registrations_of_its_own() {
    let (mut fixture, area) = Fixture::warm();
    fixture.rail = 1;
    assert_eq!([(); 2].map(|()| fixture.hits(area.pages(0..4))), [false, true]);
    assert_eq!(fixture.live(), 2);
    area.discard(0);
    assert!(!fixture.hits(area.pages(0..4)));
    assert_eq!(fixture.live(), 1);
}

#[test]
fn an_optional_registration_that_fails_evicts_nothing() {
    let (mut fixture, area) = Fixture::warm();
    let optional = Request { rail: 1, is_optional: true, ..request(area.pages(0..4), Access::Write) };
    assert!(fixture.cache.acquire(optional, |_, _, _| Err("full".into())).is_none());
    assert!(fixture.hits(area.pages(0..4)));
}

#[test]
fn a_mapping_can_grow_while_a_part_of_it_is_cached_and_after_its_eviction() {
    for is_evicted in [false, true] {
        let (mut fixture, area, target) = (Fixture::new(2), Area::new(8), Area::new(16));
        assert_eq!([(); 2].map(|()| fixture.hits(area.pages(2..4))), [false, true]);
        if is_evicted {
            fixture.hits(Area::new(2).pages(0..2));
        }
        let (len, flags) = (8 * page_size(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: nothing refers to either area.
        let moved = unsafe { libc::mremap(area.0.cast(), len, 2 * len, flags, target.0) };
        assert_eq!(moved, target.0.cast(), "{}", std::io::Error::last_os_error());
        assert_eq!([(); 2].map(|()| fixture.hits(target.pages(2..4))), [false, true]);
    }
}

fn declare_stable(memory: IoVec) -> StableMemory {
    // SAFETY: areas are never unmapped, and each belongs to one test.
    unsafe { StableMemory::new(memory.start(), memory.len()) }
}

#[test]
fn without_reports_only_stable_memory_is_cached_and_only_until_it_is_freed() {
    let (_forking, mut fixture, area) = (FORKING.lock().unwrap(), Fixture::unwatched(), Area::new(8));
    let stable = declare_stable(area.pages(0..4));
    assert_eq!([0..4, 1..2, 3..5, 3..5].map(|pages| fixture.hits(area.pages(pages))), [false, true, false, false]);
    drop(stable);
    let _again = declare_stable(area.pages(0..4));
    assert_eq!([(); 2].map(|()| fixture.hits(area.pages(0..4))), [false, true]);
    assert_eq!(fixture.live(), 1);
}

#[test]
fn without_reports_a_short_buffer_is_copied_unless_it_is_stable() {
    let (mut fixture, memory) = (Fixture::unwatched(), Area::new(1).pages(0..1));
    assert!(fixture.acquire(memory, Access::Read).is_none());
    let _stable = declare_stable(memory);
    assert!(fixture.acquire(memory, Access::Read).is_some());
}

#[test]
fn without_reports_a_fork_empties_the_cache() {
    let (_forking, mut fixture, memory) = (FORKING.lock().unwrap(), Fixture::unwatched(), Area::new(2).pages(0..2));
    let _stable = declare_stable(memory);
    assert_eq!([(); 2].map(|()| fixture.hits(memory)), [false, true]);
    // SAFETY: the child ends at once.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(0),
            child => assert_eq!(libc::waitpid(child, ptr::null_mut(), 0), child),
        }
    }
    assert_eq!([(); 2].map(|()| fixture.hits(memory)), [false, true]);
}
