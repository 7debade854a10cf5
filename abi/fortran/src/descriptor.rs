//! The array descriptors in which `mpi_f08` passes buffers, as gfortran and flang lay them out.
//!
//! An array with gaps is opened as a section in `libmpi.so.12`, which gives it an address at which every call sees its
//! elements end to end.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{SUCCESS, sentinels};

/// Fortran allows no more dimensions.
const MOST_DIMENSIONS: usize = 15;

#[repr(C)]
struct Gfortran {
    base: *mut u8,
    offset: isize,
    element_bytes: isize,
    version: c_int,
    rank: u8,
    type_and_attribute: [u8; 3],
    /// The bytes that a stride of 1 stands for.
    span: isize,
    /// Each is a stride, a lower bound and an upper bound.
    dimensions: [[isize; 3]; 0],
}

/// `CFI_cdesc_t`.
#[repr(C)]
struct Flang {
    base: *mut u8,
    element_bytes: isize,
    version: c_int,
    rank: u8,
    /// It is never 0. In gfortran's descriptor, this byte is 0 for any element of under a terabyte.
    type_code: u8,
    attribute_and_flags: [u8; 2],
    /// Each is a lower bound, an extent and a stride in bytes.
    dimensions: [[isize; 3]; 0],
}

unsafe extern "C" {
    fn MPII_Section_open(
        base: *mut u8,
        element_bytes: isize,
        rank: c_int,
        extents: *const isize,
        strides: *const isize,
        address: *mut *mut u8,
    ) -> c_int;
    fn MPII_Section_close(address: usize);
}

/// Both descriptors begin with the address of the first element.
#[inline]
pub(crate) unsafe fn location(descriptor: *const *mut u8) -> *mut u8 {
    // SAFETY: the caller passes a descriptor.
    sentinels::buffer(unsafe { *descriptor })
}

/// The size of an element, and the extent and the stride in bytes of each dimension.
#[inline(always)]
unsafe fn shape(descriptor: *const *mut u8) -> (isize, impl Iterator<Item = (isize, isize)>) {
    let (flang, gfortran) = (descriptor.cast::<Flang>(), descriptor.cast::<Gfortran>());
    // SAFETY: a descriptor of either kind is as long as flang's, and is followed by its dimensions.
    let (element_bytes, span, dimensions) = unsafe {
        if (*flang).type_code != 0 {
            let dimensions = (&raw const (*flang).dimensions).cast::<[isize; 3]>();
            ((*flang).element_bytes, None, std::slice::from_raw_parts(dimensions, (*flang).rank.into()))
        } else {
            let Gfortran { element_bytes, span, rank, .. } = *gfortran;
            // Some releases leave the span of a temporary at 0.
            let span = Some(if span == 0 { element_bytes } else { span });
            (element_bytes, span, std::slice::from_raw_parts((&raw const (*gfortran).dimensions).cast(), rank.into()))
        }
    };
    let extent_and_stride = move |&[first, second, third]: &[isize; 3]| {
        span.map_or((second, third), |span| (third.wrapping_sub(second).wrapping_add(1), first.wrapping_mul(span)))
    };
    (element_bytes, dimensions.iter().map(extent_and_stride))
}

/// The address of a buffer, for C.
pub(crate) struct Buffer {
    address: *mut u8,
    is_section: bool,
}

// SAFETY: a section is only a number, which any thread may close.
unsafe impl Send for Buffer {}

impl Buffer {
    #[inline(always)]
    pub(crate) unsafe fn new(descriptor: *const *mut u8) -> Self {
        // SAFETY: the caller passes a descriptor.
        let (address, (mut bytes, dimensions)) = unsafe { (location(descriptor), shape(descriptor)) };
        let mut has_gaps = false;
        for (extent, stride) in dimensions {
            has_gaps |= extent != 1 && stride != bytes;
            // The last extent of an assumed-size array is unknown, but such an array has no gaps.
            bytes = bytes.wrapping_mul(extent.max(0));
        }
        if has_gaps && bytes > 0 {
            // SAFETY: it is the same descriptor.
            unsafe { Self::of_section(descriptor) }
        } else {
            Self { address, is_section: false }
        }
    }

    /// If the section cannot be opened, its address is null, which fails the call.
    #[inline(never)]
    unsafe fn of_section(descriptor: *const *mut u8) -> Self {
        let (mut extents, mut strides, mut rank) = ([0; MOST_DIMENSIONS], [0; MOST_DIMENSIONS], 0);
        let mut address = std::ptr::null_mut();
        // SAFETY: the caller passes a descriptor, whose array MPI keeps for as long as the call's operation needs it.
        let code = unsafe {
            let (element_bytes, dimensions) = shape(descriptor);
            for dimension in dimensions {
                ((extents[rank], strides[rank]), rank) = (dimension, rank + 1);
            }
            MPII_Section_open(
                *descriptor,
                element_bytes,
                rank as c_int,
                extents.as_ptr(),
                strides.as_ptr(),
                &raw mut address,
            )
        };
        Self { address, is_section: code == SUCCESS }
    }

    #[inline(always)]
    pub(crate) fn as_ptr(&mut self) -> *mut u8 {
        self.address
    }
}

impl Drop for Buffer {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_section {
            // SAFETY: it takes any number. An operation in flight keeps its section for itself.
            unsafe { MPII_Section_close(self.address.addr()) };
        }
    }
}

static HAS_KEPT: AtomicBool = AtomicBool::new(false);

/// The sections of persistent requests, by handle. If C frees one, its sections stay until its handle has new ones.
fn kept() -> MutexGuard<'static, BTreeMap<c_int, Vec<Buffer>>> {
    static KEPT: Mutex<BTreeMap<c_int, Vec<Buffer>>> = Mutex::new(BTreeMap::new());
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the sections of the persistent request that a call has made with this `code`, which it returns.
#[inline]
pub(crate) unsafe fn keep_with_request<const N: usize>(
    code: c_int,
    request: *const c_int,
    buffers: [Buffer; N],
) -> c_int {
    if code == SUCCESS && buffers.iter().any(|buffer| buffer.is_section) {
        HAS_KEPT.store(true, Relaxed);
        // SAFETY: the call has stored a handle there.
        kept().insert(unsafe { *request }, buffers.into());
    }
    code
}

/// Closes the sections of a request that is about to be freed.
pub(crate) fn release(request: c_int) {
    if HAS_KEPT.load(Relaxed) {
        kept().remove(&request);
    }
}
