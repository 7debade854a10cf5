//! The table behind each kind of handle.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::abi::{Kind, PREDEFINED_SLOTS};
use crate::handle::Object;

/// No ABI has a handle with these bits that leads to a slot.
const VACANT: usize = usize::MAX;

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

/// Objects at fixed addresses, found by index without a lock.
pub struct Table<T> {
    predefined: [Slot<T>; PREDEFINED_SLOTS],
    created: boxcar::Vec<Slot<T>>,
    /// The indices of the vacant slots among `created`.
    vacant: UnsafeCell<Vec<usize>>,
    /// Guards `vacant` once tables are shared. Until then MPI lets only one thread in at a time.
    lock: Mutex<()>,
}

struct Slot<T> {
    /// The handle that the object answers to. Comparing it catches null, freed, made-up and mistyped handles at once.
    handle: AtomicUsize,
    object: UnsafeCell<MaybeUninit<T>>,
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
            created: boxcar::Vec::new(),
            vacant: UnsafeCell::new(Vec::new()),
            lock: Mutex::new(()),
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
        // SAFETY: it is vacant, and the caller is alone.
        unsafe { slot.fill(handle, object) };
    }

    /// Adds an object under the handle that `encode` makes of its index, unless `encode` has run out of handles.
    /// The object is then leaked, since a way to drop it would keep every object from being built in its slot.
    #[inline(always)]
    pub(crate) fn insert(&self, object: T, encode: impl FnOnce(usize) -> Option<usize>) -> Option<usize> {
        let object = ManuallyDrop::new(object);
        let index = self.with_vacant(Vec::pop).unwrap_or_else(|| self.grow());
        let handle = encode(PREDEFINED_SLOTS + index)?;
        // SAFETY: the slot is new or came off the list, so this thread alone has it.
        unsafe { self.created[index].fill(handle, ManuallyDrop::into_inner(object)) };
        Some(handle)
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
        if let Some(index) = index.checked_sub(PREDEFINED_SLOTS) {
            self.with_vacant(move |vacant| vacant.push(index));
        }
        Some(object)
    }

    /// The handle of the first created object that `is_wanted`. None may be removed meanwhile.
    pub(crate) fn search(&self, is_wanted: impl Fn(&T) -> bool) -> Option<usize> {
        self.created.iter().find_map(|(index, slot)| {
            let handle = Some(slot.handle.load(Ordering::Relaxed)).filter(|&handle| handle != VACANT)?;
            is_wanted(self.get(PREDEFINED_SLOTS + index, handle)?).then_some(handle)
        })
    }

    /// Makes every handle invalid. The objects are not dropped, since the library that they belong to has shut down.
    pub(crate) fn close(&self) {
        for slot in self.predefined.iter().chain(self.created.iter().map(|(_, slot)| slot)) {
            slot.handle.store(VACANT, Ordering::Relaxed);
        }
    }

    #[inline]
    fn occupied(&self, index: usize, handle: usize) -> Option<&Slot<T>> {
        let slot = self.predefined.get(index).or_else(|| self.created.get(index - PREDEFINED_SLOTS))?;
        (slot.handle.load(Ordering::Acquire) == handle).then_some(slot)
    }

    #[cold]
    fn grow(&self) -> usize {
        self.created.push(Slot::new())
    }

    #[inline]
    fn with_vacant<R>(&self, change: impl FnOnce(&mut Vec<usize>) -> R) -> R {
        // SAFETY: this thread holds the lock, or is the only one in the library.
        let change = move || change(unsafe { &mut *self.vacant.get() });
        // Any thread may use info objects at any time.
        if T::KIND == Kind::Info || is_shared() { self.locked(change) } else { change() }
    }

    #[inline(never)]
    fn locked<R>(&self, work: impl FnOnce() -> R) -> R {
        let _guard = self.lock.lock();
        work()
    }
}
