//! Memory that the host's other processes can map, and so copy a message from or to with no system call.
//!
//! Each allocation is an anonymous file. A child of `fork` must not share it, so it is copied before a fork, and the copy
//! takes its place in the child.

use std::cell::Cell;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use memmap2::{MmapMut, MmapRaw};
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap, mremap_fixed, munmap};

use super::IoVec;
use crate::os::anonymous_file;

/// No message from a shorter allocation would be long enough for a single copy.
const SHORTEST: usize = 128 << 10;
/// Shared memory seldom gets huge pages, which a longer allocation would miss.
const LONGEST: usize = 32 << 20;
/// Each allocation takes a descriptor, and a fork copies them all.
const MOST_ALLOCATIONS: usize = 64;
const MOST_BYTES: usize = 256 << 20;
const PAGE_BITS: u32 = 12;

/// How another process finds an allocation: its descriptor, its serial number, and the low bits of its first page's number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShareKey(u64);

impl ShareKey {
    /// That of the allocation which holds all of `buffer`, if one does.
    #[inline]
    pub(crate) fn of(buffer: IoVec) -> Option<Self> {
        let start = Some(buffer.start().addr()).filter(|_| IS_IN_USE.load(Relaxed))?;
        registry()
            .allocations
            .iter()
            .find(|it| it.start <= start && start + buffer.len() <= it.start + it.len)
            .map(|it| it.key)
    }

    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        (bits != 0).then_some(Self(bits))
    }

    /// They are never 0.
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    pub(crate) fn descriptor(self) -> u16 {
        (self.0 >> 48) as u16
    }

    /// Where in the file an `address` of its owner's lies.
    pub(crate) fn offset_of(self, address: u64) -> usize {
        (address.wrapping_sub(u64::from(self.0 as u32) << PAGE_BITS) % (1 << (32 + PAGE_BITS))) as usize
    }

    /// The name of its file, where its process has this `id`.
    pub(crate) fn file_name(self, id: u64) -> String {
        file_name(id, (self.0 >> 32) as u16)
    }
}

fn file_name(id: u64, serial: u16) -> String {
    format!("rankwise-{id:016x}-{serial:04x}")
}

struct Allocation {
    start: usize,
    len: usize,
    key: ShareKey,
    file: OwnedFd,
}

struct Registry {
    /// The process's id among those of its host, if there are others.
    id: Option<u64>,
    /// No number is used twice, since a peer may keep a mapping. A program that allocates so often would gain nothing anyway.
    serial: u16,
    allocations: Vec<Allocation>,
}

static IS_IN_USE: AtomicBool = AtomicBool::new(false);

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry { id: None, serial: 0, allocations: Vec::new() });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whole pages that begin as zeros.
pub struct ShareableMemory {
    start: NonNull<u8>,
    /// The addresses among which the file is mapped.
    _unmapped_on_drop: MmapRaw,
}

impl ShareableMemory {
    /// Has allocations from now on made for the peers that know this process by `id`.
    pub(crate) fn enable(id: u64) {
        registry().id = Some(id);
    }

    /// `None` if private memory would do as well, or if a limit is reached. `align` is a power of two.
    pub fn new(len: usize, align: usize) -> Option<Self> {
        static HANDLES_FORKS: Once = Once::new();
        if !(SHORTEST..=LONGEST).contains(&len) || registry().id.is_none() {
            return None;
        }
        HANDLES_FORKS.call_once(|| {
            // SAFETY: the handlers touch only this module's memory. It fails for lack of memory alone.
            assert_eq!(unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) }, 0)
        });
        let mut registry = registry();
        let bytes = registry.allocations.iter().map(|it| it.len).sum::<usize>() + len;
        let has_room = registry.allocations.len() < MOST_ALLOCATIONS && bytes <= MOST_BYTES;
        registry.serial = registry.serial.checked_add(1).filter(|_| has_room)?;
        let file = anonymous_file(&file_name(registry.id?, registry.serial), len).ok()?;
        let descriptor = u16::try_from(file.as_raw_fd()).ok()?;
        let room = MmapRaw::from(MmapMut::map_anon(len.checked_add(align)?).ok()?);
        let place = room.as_mut_ptr().map_addr(|address| address.next_multiple_of(align));
        let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: it replaces pages of `room`, which nothing uses.
        unsafe { mmap(place.cast(), len, protection, flags, &file, 0) }.ok()?;
        let start = place.expose_provenance();
        let key = ShareKey(
            u64::from(descriptor) << 48 | u64::from(registry.serial) << 32 | u64::from((start >> PAGE_BITS) as u32),
        );
        registry.allocations.push(Allocation { start, len, key, file });
        IS_IN_USE.store(true, Relaxed);
        Some(Self { start: NonNull::new(place).expect("a mapping is not null"), _unmapped_on_drop: room })
    }

    /// Its first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for ShareableMemory {
    /// The pages are given back at once, though peers may keep their mappings.
    fn drop(&mut self) {
        for Allocation { file, len, .. } in
            registry().allocations.extract_if(.., |it| it.start == self.start.addr().get())
        {
            let whole_pages = len.next_multiple_of(rustix::param::page_size()) as u64;
            // If it fails, they go with the last mapping.
            let _ = fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, whole_pages);
        }
    }
}

/// The registry, and a private copy of each allocation unless memory has run out.
type Forking = (MutexGuard<'static, Registry>, Vec<Option<MmapMut>>);

thread_local!(static FORKING: Cell<Option<Forking>> = const { Cell::new(None) });

extern "C" fn before_fork() {
    let copy = |&Allocation { start, len, ref file, .. }: &Allocation| {
        let (mut copy, mut end) = (MmapMut::map_anon(len).ok()?, 0);
        // Reading a page that has never been touched would allocate it.
        while let Ok(data) = seek(file, SeekFrom::Data(end)) {
            end = seek(file, SeekFrom::Hole(data)).ok()?;
            let (from, to) =
                (std::ptr::with_exposed_provenance(start + data as usize), &mut copy[data as usize..end as usize]);
            // SAFETY: the range is in the file, and an allocation stays mapped while it is in the registry.
            unsafe { to.as_mut_ptr().copy_from_nonoverlapping(from, to.len()) };
        }
        Some(copy)
    };
    let _ = FORKING.try_with(|forking| {
        let registry = registry();
        let copies = registry.allocations.iter().map(copy).collect();
        forking.set(Some((registry, copies)));
    });
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(Cell::take);
}

extern "C" fn in_child() {
    let Ok(Some((mut registry, copies))) = FORKING.try_with(Cell::take) else { return };
    registry.id = None;
    for (Allocation { start, len, .. }, copy) in registry.allocations.drain(..).zip(copies) {
        let place = std::ptr::with_exposed_provenance_mut(start);
        // SAFETY: the copy has the same bytes, and its owner is forgotten once it has moved. Without one, the child is left
        // to fault rather than to write its parent's memory.
        unsafe {
            let copy = copy.map(std::mem::ManuallyDrop::new);
            if copy.is_none_or(|mut it| {
                mremap_fixed(it.as_mut_ptr().cast(), len, len, MremapFlags::MAYMOVE, place).is_err()
            }) {
                let _ = munmap(place, len);
            }
        }
    }
}
