//! The table behind each kind of handle.

use std::cell::UnsafeCell;
use std::mem::{self, MaybeUninit};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use rankwise_core::Bias;

use crate::abi::{Kind, PREDEFINED_SLOTS};
use crate::handle::Object;

/// No ABI has a handle with these bits that leads to a slot.
const VACANT: usize = usize::MAX;

/// Enough for indices of 32 bits, which is more than any ABI's handles hold.
const BUCKETS: usize = (u32::BITS - PREDEFINED_SLOTS.ilog2()) as usize;
/// How many slots come into use at a time.
const BATCH: usize = 256;
const _: () = assert!(PREDEFINED_SLOTS.is_power_of_two() && PREDEFINED_SLOTS.is_multiple_of(BATCH));

static IS_SHARED: AtomicBool = AtomicBool::new(false);

/// Tells all tables that several threads may add and remove objects at once from now on.
pub(crate) fn share() {
    IS_SHARED.store(true, Ordering::Relaxed);
}

/// Whether several threads may be in the library at once.
#[inline]
pub(crate) fn is_shared() -> bool {
    IS_SHARED.load(Ordering::Relaxed)
}

/// Checks that there is memory for another batch of objects, of a kind of which there are `live`.
///
/// The layers below make many small allocations for an object, and double their tables, and none of that can report a
/// failure. So a program that makes objects without end is stopped here, while the library still has room to finalize.
fn check_headroom(live: usize) -> Result<(), Full> {
    /// More than a communicator takes, which is the largest object.
    const OBJECT_BYTES: usize = 16 << 10;
    /// More than a request takes in the device's tables.
    const TABLE_BYTES: usize = 512;
    let (bytes, mut room) = (BATCH * OBJECT_BYTES + live * TABLE_BYTES, Vec::<u8>::new());
    let reserved = room.try_reserve_exact(bytes).map_err(|_| Full::OutOfMemory(bytes));
    std::hint::black_box(room);
    reserved
}

/// Objects at fixed addresses, found by index without a lock.
pub struct Table<T> {
    predefined: [Slot<T>; PREDEFINED_SLOTS],
    /// Each bucket doubles the table, so an index's highest bit says which one it is in.
    created: [OnceLock<Vec<Slot<T>>>; BUCKETS],
    /// The indices of the vacant slots among `created`. It has room for all, so freeing an object allocates nothing.
    vacant: UnsafeCell<Vec<usize>>,
    /// The first index that has never been among the vacant ones.
    unused: AtomicUsize,
    /// Guards `vacant` and `unused` once tables are shared. Until then MPI lets only one thread in at a time.
    lock: Mutex<()>,
    bias: Bias,
}

struct Slot<T> {
    /// The handle that the object answers to. Comparing it catches null, freed, made-up and mistyped handles at once.
    handle: AtomicUsize,
    object: UnsafeCell<MaybeUninit<T>>,
}

/// Why a table cannot grow.
pub(crate) enum Full {
    /// The ABI has no more handles.
    OutOfHandles,
    /// There is no memory for this many bytes.
    OutOfMemory(usize),
}

/// A slot that one thread has set aside for an object. Dropping it gives the slot back.
pub(crate) struct ReservedSlot<T: Object> {
    index: usize,
    slot: &'static Slot<T>,
}

impl<T: Object> ReservedSlot<T> {
    /// Adds an object under the handle that `encode` makes of its index.
    #[inline(always)]
    pub(crate) fn fill(self, object: T, encode: impl FnOnce(usize) -> usize) -> usize {
        let (slot, handle) = (self.slot, encode(self.index));
        mem::forget(self);
        // SAFETY: the slot came off the list of vacant ones, so only this reservation had it.
        unsafe { slot.fill(handle, object) };
        handle
    }
}

impl<T: Object> Drop for ReservedSlot<T> {
    #[cold]
    fn drop(&mut self) {
        T::table().with_vacant(|vacant| vacant.push(self.index));
    }
}

// SAFETY: an object is written only while its slot is vacant and owned by one thread, and `vacant` is guarded.
unsafe impl<T: Send + Sync> Sync for Table<T> {}

impl<T> Slot<T> {
    const fn new() -> Self {
        Self { handle: AtomicUsize::new(VACANT), object: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    /// # Safety
    /// The slot is vacant, and no other thread is filling it.
    #[inline]
    unsafe fn fill(&self, handle: usize, object: T) {
        // SAFETY: nothing refers to the object of a vacant slot.
        unsafe { (*self.object.get()).write(object) };
        self.handle.store(handle, Ordering::Release);
    }
}

impl<T: Object> Table<T> {
    pub(crate) const fn new() -> Self {
        Self {
            predefined: [const { Slot::new() }; PREDEFINED_SLOTS],
            created: [const { OnceLock::new() }; BUCKETS],
            vacant: UnsafeCell::new(Vec::new()),
            unused: AtomicUsize::new(PREDEFINED_SLOTS),
            lock: Mutex::new(()),
            bias: Bias::new(),
        }
    }

    /// The object at `index`, if it answers to `handle`.
    #[inline]
    pub(crate) fn get(&self, index: usize, handle: usize) -> Option<&T> {
        // SAFETY: a slot that has a handle has an object.
        self.occupied(index, handle).map(|slot| unsafe { (*slot.object.get()).assume_init_ref() })
    }

    /// Adds a predefined object.
    ///
    /// # Safety
    /// No other thread is using the table.
    pub(crate) unsafe fn define(&self, index: usize, handle: usize, object: T) {
        let slot = &self.predefined[index];
        assert_eq!(slot.handle.load(Ordering::Relaxed), VACANT, "two predefined handles share a slot");
        // SAFETY: it is vacant, and no other thread is using the table.
        unsafe { slot.fill(handle, object) };
    }

    /// Sets aside a slot whose index is below `limit`, a power of two.
    #[inline(always)]
    pub(crate) fn reserve(&'static self, limit: usize) -> Result<ReservedSlot<T>, Full> {
        let index = match self.with_vacant(Vec::pop) {
            Some(index) => index,
            None => self.grow(limit)?,
        };
        Ok(ReservedSlot { index, slot: self.created(index).expect("a vacant slot is in a bucket") })
    }

    /// Takes out the object at `index`, if it answers to `handle`.
    ///
    /// # Safety
    /// No reference to the object is used again, and no other thread is removing it.
    #[inline(always)]
    pub(crate) unsafe fn remove(&self, index: usize, handle: usize) -> Option<T> {
        let slot = self.occupied(index, handle)?;
        slot.handle.store(VACANT, Ordering::Relaxed);
        // SAFETY: the slot had an object, and no longer claims to.
        let object = unsafe { (*slot.object.get()).assume_init_read() };
        if index >= PREDEFINED_SLOTS {
            self.with_vacant(move |vacant| vacant.push(index));
        }
        Some(object)
    }

    /// The handle of the first created object that `is_wanted`. None may be removed meanwhile.
    pub(crate) fn search(&self, is_wanted: impl Fn(&T) -> bool) -> Option<usize> {
        (PREDEFINED_SLOTS..).zip(self.all_created()).find_map(|(index, slot)| {
            let handle = Some(slot.handle.load(Ordering::Relaxed)).filter(|&handle| handle != VACANT)?;
            is_wanted(self.get(index, handle)?).then_some(handle)
        })
    }

    /// Whether it holds any object besides the predefined ones.
    pub(crate) fn has_created_objects(&self) -> bool {
        self.with_vacant(|vacant| PREDEFINED_SLOTS + vacant.len() < self.unused.load(Ordering::Relaxed))
    }

    /// Makes every handle invalid. The objects are not dropped, since the library that they belong to has shut down.
    pub(crate) fn close(&self) {
        self.close_predefined();
        self.all_created().for_each(|slot| slot.handle.store(VACANT, Ordering::Relaxed));
    }

    /// The same for the predefined handles alone.
    pub(crate) fn close_predefined(&self) {
        self.predefined.iter().for_each(|slot| slot.handle.store(VACANT, Ordering::Relaxed));
    }

    #[inline]
    fn occupied(&self, index: usize, handle: usize) -> Option<&Slot<T>> {
        let slot = self.predefined.get(index).or_else(|| self.created(index))?;
        (slot.handle.load(Ordering::Acquire) == handle).then_some(slot)
    }

    #[inline]
    fn created(&self, index: usize) -> Option<&Slot<T>> {
        let bit = index.checked_ilog2()?;
        self.created.get(bit.wrapping_sub(PREDEFINED_SLOTS.ilog2()) as usize)?.get()?.get(index ^ (1 << bit))
    }

    fn all_created(&self) -> impl Iterator<Item = &Slot<T>> {
        self.created.iter().map_while(OnceLock::get).flatten()
    }

    /// Takes a vacant slot's index, from a new batch unless another thread has just made or vacated one.
    #[cold]
    fn grow(&self, limit: usize) -> Result<usize, Full> {
        self.with_vacant(|vacant| {
            if let Some(index) = vacant.pop() {
                return Ok(index);
            }
            let first = self.unused.load(Ordering::Relaxed);
            if first >= limit {
                return Err(Full::OutOfHandles);
            }
            if first.is_power_of_two() {
                self.add_bucket(first, vacant)?;
            }
            if first > PREDEFINED_SLOTS {
                check_headroom(first)?;
            }
            self.unused.store(first + BATCH, Ordering::Relaxed);
            vacant.extend((first + 1..first + BATCH).rev());
            Ok(first)
        })
    }

    /// Makes the bucket whose first index and length are `len`, unless an earlier attempt has.
    fn add_bucket(&self, len: usize, vacant: &mut Vec<usize>) -> Result<(), Full> {
        let (bucket, mut slots) = (&self.created[(len / PREDEFINED_SLOTS).ilog2() as usize], Vec::new());
        if bucket.get().is_none() {
            let room = slots.try_reserve_exact(len).and_then(|()| vacant.try_reserve_exact(2 * len));
            room.map_err(|_| Full::OutOfMemory(len * (size_of::<Slot<T>>() + 2 * size_of::<usize>())))?;
            slots.resize_with(len, Slot::new);
            bucket.get_or_init(|| slots);
        }
        Ok(())
    }

    #[inline]
    fn with_vacant<R>(&self, change: impl FnOnce(&mut Vec<usize>) -> R) -> R {
        // SAFETY: this thread holds the lock, or is the only one in the library.
        let change = move || change(unsafe { &mut *self.vacant.get() });
        // Any thread may use these at any time.
        if matches!(T::KIND, Kind::Info | Kind::Errhandler | Kind::Session) || is_shared() {
            self.locked(change)
        } else {
            change()
        }
    }

    #[inline(never)]
    fn locked<R>(&self, work: impl FnOnce() -> R) -> R {
        let _held = self.bias.enter().ok_or_else(|| self.lock.lock());
        work()
    }
}
