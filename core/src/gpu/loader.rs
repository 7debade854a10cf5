//! Noticing that the program has loaded the CUDA driver, which it may do at any time. Rankwise never loads it.
//!
//! The dynamic loader keeps its objects in a list, and appends to it. While the object that was last at start-up has no
//! successor, nothing has been loaded since, and one look at that link says so. After that, the loader's count of loads
//! says whether to search again.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use libc::dl_phdr_info;

use super::driver::Driver;

/// The start of `struct link_map`, which `<link.h>` makes public.
#[repr(C)]
struct LinkMap {
    _address: usize,
    _name: *const c_char,
    _dynamic: *const c_void,
    next: AtomicUsize,
}

static UNKNOWN: AtomicUsize = AtomicUsize::new(1);
/// A word that is zero for as long as the process is known to have no driver.
static SUCCESSOR: AtomicPtr<AtomicUsize> = AtomicPtr::new((&raw const UNKNOWN).cast_mut());
/// What `SUCCESSOR` is unless checks are forced.
static WATCHED: AtomicPtr<AtomicUsize> = AtomicPtr::new((&raw const UNKNOWN).cast_mut());

/// Makes [`may_be_loaded`] true while other memory than a GPU's may need staging, so that calls have one word to look at.
pub(crate) fn force_checks(is_forced: bool) {
    SUCCESSOR.store(if is_forced { (&raw const UNKNOWN).cast_mut() } else { WATCHED.load(Acquire) }, Release);
}

/// If this is false, all memory is the host's.
#[inline(always)]
pub(crate) fn may_be_loaded() -> bool {
    // SAFETY: it points at `UNKNOWN`, or into an object that is never unloaded.
    unsafe { &*SUCCESSOR.load(Acquire) }.load(Relaxed) != 0
}

/// Makes [`may_be_loaded`] false until the next object is loaded, unless the driver is here already.
pub(crate) fn watch_loader() {
    let mut last = CString::default();
    visit(&mut |object| {
        last = name(object).into();
        false
    });
    let Some(handle) = pin(&last) else { return };
    let mut map = ptr::null_mut::<LinkMap>();
    // SAFETY: the handle is open, and this request stores one pointer.
    let found = unsafe { libc::dlinfo(handle.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) } == 0;
    if found && driver().is_none() {
        // SAFETY: the object is pinned, so its entry lasts.
        WATCHED.store(unsafe { &raw mut (*map).next }, Release);
        force_checks(false);
    }
}

/// The driver, if the process has loaded it.
pub(super) fn driver() -> Option<&'static Driver> {
    static DRIVER: OnceLock<Driver> = OnceLock::new();
    /// The loader's count of loads at the last search that found nothing.
    static SEARCHED: AtomicU64 = AtomicU64::new(u64::MAX);
    DRIVER.get().or_else(|| {
        let (mut loads, mut path) = (0, None);
        visit(&mut |object| {
            loads = object.dlpi_adds;
            loads == SEARCHED.load(Relaxed) || {
                path = Some(name(object)).filter(|path| is_driver(path)).map(CString::from);
                path.is_some()
            }
        });
        // SAFETY: that is the driver's name, and a pinned object is never unloaded.
        let driver = path.and_then(|path| unsafe { Driver::bind(pin(&path)?) });
        if driver.is_none() {
            SEARCHED.store(loads, Relaxed);
        }
        driver.map(|driver| DRIVER.get_or_init(|| driver))
    })
}

fn is_driver(path: &CStr) -> bool {
    path.to_bytes().rsplit(|&byte| byte == b'/').next().is_some_and(|file| file.starts_with(b"libcuda.so"))
}

/// A handle on an object that is loaded already. It is never closed, so the object stays.
fn pin(path: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: with `RTLD_NOLOAD` no new code is loaded.
    NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
}

fn name(object: &dl_phdr_info) -> &CStr {
    // SAFETY: the loader gives every object a name, which is empty for the program.
    unsafe { CStr::from_ptr(object.dlpi_name) }
}

/// Shows the loaded objects to `should_stop`, oldest first, under the loader's lock.
fn visit(mut should_stop: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn each(object: *mut dl_phdr_info, _: usize, closure: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid object, and the pointer that it was given below.
        unsafe { (*closure.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*object) }.into()
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut should_stop).cast()) };
}
