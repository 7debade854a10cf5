//! The few calls that Rankwise makes of the CUDA driver.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr::{self, NonNull};

use crate::ensure;
use crate::error::Result;

const ATTRIBUTE_CONTEXT: c_int = 1;
const ATTRIBUTE_MEMORY_TYPE: c_int = 2;
const ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
const MEMORY_HOST: c_uint = 1;
const MEMORY_DEVICE: c_uint = 2;
/// Pins for all contexts.
const REGISTER_PORTABLE: c_uint = 1;

/// `CUcontext`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Context(usize);

/// One end of a `CUDA_MEMCPY2D`.
#[derive(Default)]
#[repr(C)]
struct CopySide {
    column: usize,
    row: usize,
    kind: c_uint,
    host: usize,
    device: u64,
    array: usize,
    pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
struct Memcpy2d {
    from: CopySide,
    to: CopySide,
    width: usize,
    height: usize,
}

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),+);)+) => {
        pub(super) struct Driver {
            $($field: unsafe extern "C" fn($($argument),+) -> c_int,)+
        }

        impl Driver {
            /// # Safety
            /// `library` is a handle on the driver, and is never closed.
            pub(super) unsafe fn bind(library: NonNull<c_void>) -> Option<Self> {
                // SAFETY: the handle is open and stays so, and these are the types that `cuda.h` gives the functions.
                unsafe {
                    Some(Self {$(
                        $field: std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn($($argument),+) -> c_int>(
                            symbol(library, $symbol)?,
                        ),
                    )+})
                }
            }
        }
    };
}

functions! {
    attributes = c"cuPointerGetAttributes" (c_uint, *const c_int, *const *mut c_void, u64);
    device = c"cuDeviceGet" (*mut c_int, c_int);
    retain_primary = c"cuDevicePrimaryCtxRetain" (*mut Context, c_int);
    release_primary = c"cuDevicePrimaryCtxRelease_v2" (c_int);
    push = c"cuCtxPushCurrent_v2" (Context);
    pop = c"cuCtxPopCurrent_v2" (*mut Context);
    register = c"cuMemHostRegister_v2" (*mut u8, usize, c_uint);
    unregister = c"cuMemHostUnregister" (*mut u8);
    to_host = c"cuMemcpyDtoH_v2" (*mut u8, u64, usize);
    to_device = c"cuMemcpyHtoD_v2" (u64, *const u8, usize);
    memcpy_2d = c"cuMemcpy2D_v2" (*const Memcpy2d);
    synchronize = c"cuStreamSynchronize" (*mut c_void);
}

/// # Safety
/// The handle is open.
unsafe fn symbol(library: NonNull<c_void>, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the caller passes an open handle, and `name` ends in a NUL.
    let found = NonNull::new(unsafe { libc::dlsym(library.as_ptr(), name.as_ptr()) });
    if found.is_none() {
        eprintln!("rankwise: warning: the CUDA driver lacks {name:?}; GPU buffers need the driver of CUDA 11 or later");
    }
    found
}

fn check(status: c_int, call: &str) -> Result<()> {
    ensure!(
        status == 0,
        Buffer,
        "cannot copy a GPU buffer: {call} failed with CUDA error {status}; check that all of it lies in one GPU's memory"
    );
    Ok(())
}

/// What device memory belongs to.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Context(Context),
    /// Memory from a pool or the virtual memory calls has no context, only this GPU.
    Ordinal(c_int),
}

/// Which way a copy goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToHost,
    ToDevice,
}

/// Runs of one length at equal distances, which the driver copies in one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rows {
    pub(super) start: usize,
    pub(super) width: usize,
    pub(super) pitch: usize,
    pub(super) height: usize,
}

impl Driver {
    /// `None` for host memory, which is all memory until the program has initialized the driver.
    pub(super) fn owner(&self, address: *const u8) -> Option<Owner> {
        let (mut kind, mut context, mut ordinal): (c_uint, _, c_int) = (0, Context(0), 0);
        let names = [ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_CONTEXT, ATTRIBUTE_DEVICE_ORDINAL];
        let values = [(&raw mut kind).cast(), (&raw mut context).cast(), (&raw mut ordinal).cast()];
        // SAFETY: each attribute has a place of its type.
        let status = unsafe { (self.attributes)(3, names.as_ptr(), values.as_ptr(), address.addr() as u64) };
        let owner = if context.0 == 0 { Owner::Ordinal(ordinal) } else { Owner::Context(context) };
        (status == 0 && kind == MEMORY_DEVICE).then_some(owner)
    }

    /// Runs `body` in the owner's context. The calling thread may have another, or none.
    pub(super) fn in_context<R>(&self, owner: Owner, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let (mut context, mut device) = (Context(0), 0);
        // SAFETY: these calls store only through the pointers that they are given, and each is undone.
        unsafe {
            match owner {
                Owner::Context(own) => {
                    check((self.push)(own), "cuCtxPushCurrent")?;
                    let result = body();
                    (self.pop)(&raw mut context);
                    result
                }
                Owner::Ordinal(ordinal) => {
                    check((self.device)(&raw mut device, ordinal), "cuDeviceGet")?;
                    check((self.retain_primary)(&raw mut context, device), "cuDevicePrimaryCtxRetain")?;
                    let result = self.in_context(Owner::Context(context), body);
                    (self.release_primary)(device);
                    result
                }
            }
        }
    }

    /// Pins `memory`, which must be [unpinned](Self::unpin) before it is freed. Copies work without, only more slowly.
    pub(super) fn pin(&self, memory: &mut [u8]) {
        // SAFETY: the memory is allocated, and pinning does not change it.
        unsafe { (self.register)(memory.as_mut_ptr(), memory.len(), REGISTER_PORTABLE) };
    }

    /// The driver refuses, harmlessly, if it never pinned the memory or its context has gone.
    pub(super) fn unpin(&self, memory: &mut [u8]) {
        // SAFETY: the memory is allocated, and unpinning does not change it.
        unsafe { (self.unregister)(memory.as_mut_ptr()) };
    }

    /// Copies between `rows` on the device and their packed form at `host`.
    ///
    /// # Safety
    /// Both are valid for that, and nothing else touches them.
    pub(super) unsafe fn copy(&self, direction: Direction, rows: Rows, host: *mut u8) -> Result<()> {
        let Rows { width, pitch, height, .. } = rows;
        let device = rows.start as u64;
        let status = if height > 1 {
            let packed =
                CopySide { kind: MEMORY_HOST, host: host.expose_provenance(), pitch: width, ..CopySide::default() };
            let strided = CopySide { kind: MEMORY_DEVICE, device, pitch, ..CopySide::default() };
            let (from, to) = if direction == Direction::ToHost { (strided, packed) } else { (packed, strided) };
            // SAFETY: the caller makes the rows and their packed form valid, and the descriptor names just those.
            unsafe { (self.memcpy_2d)(&Memcpy2d { from, to, width, height }) }
        } else if direction == Direction::ToHost {
            // SAFETY: the caller makes `width` bytes readable on the device, and as many writable at `host`.
            unsafe { (self.to_host)(host, device, width) }
        } else {
            // SAFETY: the caller makes `width` bytes readable at `host`, and as many writable on the device.
            unsafe { (self.to_device)(device, host, width) }
        };
        check(status, "cuMemcpy")
    }

    /// Waits for copies to the device, which return early if their source is not pinned.
    pub(super) fn synchronize_copies(&self) -> Result<()> {
        // SAFETY: null is the default stream.
        check(unsafe { (self.synchronize)(ptr::null_mut()) }, "cuStreamSynchronize")
    }
}
