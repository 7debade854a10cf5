//! Ownership of libibverbs' objects, and the calls of the data path.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::ptr::{self, NonNull};

use verbs_sys::{self as sys, Library};

use crate::transport::{Cause, Memory};

/// An object that is destroyed when dropped.
pub(super) struct Owned<T> {
    raw: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs' objects may be used from any thread.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a constructor has just returned, which is null with `errno` set if it failed.
    ///
    /// # Safety
    /// `destroy` is its destructor, nothing else owns it, and it is dropped before the objects that it was made from.
    pub(super) unsafe fn new(
        made: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        what: &str,
    ) -> Result<Self, Cause> {
        NonNull::new(made)
            .map(|raw| Self { raw, destroy })
            .ok_or_else(|| format!("cannot {what}: {}", io::Error::last_os_error()))
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is its one owner.
        let code = unsafe { (self.destroy)(self.raw()) };
        if code != 0 {
            tracing::debug!(code, object = std::any::type_name::<T>(), "cannot destroy");
        }
    }
}

/// Turns the result of a call that returns an `errno` into a cause.
#[inline]
pub(super) fn check(code: c_int, what: &str) -> Result<(), Cause> {
    if code == 0 { Ok(()) } else { Err(format!("cannot {what}: {}", io::Error::from_raw_os_error(code.abs()))) }
}

/// # Safety
/// `string` is a C string.
pub(super) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// Calls a function of the data path, through the table of the object's context. Use inside `unsafe`.
macro_rules! op {
    ($object:expr, $function:ident($($argument:expr),*)) => {{
        let object = $object;
        ((*(*object).context).ops.$function.expect("drivers fill their tables"))(object, $($argument),*)
    }};
}
pub(super) use op;

/// Registered memory.
pub(super) struct Registration(Owned<sys::ibv_mr>);

impl Registration {
    /// # Safety
    /// The domain is open, and outlives the result.
    pub(super) unsafe fn new(
        library: &Library,
        domain: *mut sys::ibv_pd,
        memory: Memory,
        access: u32,
    ) -> Result<Self, Cause> {
        // SAFETY: registering reads and writes nothing.
        unsafe {
            Owned::new(
                (library.reg_mr)(domain, memory.start.cast(), memory.len, access),
                library.dereg_mr,
                "register memory",
            )
        }
        .map(Self)
    }

    pub(super) fn remote_key(&self) -> u32 {
        // SAFETY: the region is open.
        unsafe { (*self.0.raw()).rkey }
    }

    /// Names part of it in a work request.
    #[inline]
    pub(super) fn part(&self, start: *const u8, len: usize) -> sys::ibv_sge {
        // SAFETY: the region is open.
        let lkey = unsafe { (*self.0.raw()).lkey };
        sys::ibv_sge { addr: start.expose_provenance() as u64, length: len as u32, lkey }
    }
}

/// What a work request is for, which its completion tells.
#[derive(Clone, Copy, Debug)]
pub(super) enum Work {
    /// A receive into this buffer of the pool.
    Frame(u32),
    /// A request to this peer whose completion is awaited.
    Signalled(u32),
    /// One that completes only if it fails.
    Silent(u32),
    /// A receive of a greeting into this slot.
    Greeted(u32),
    /// A greeting sent from this slot.
    Greeting(u32),
}

impl Work {
    #[inline]
    pub(super) fn id(self) -> u64 {
        let (kind, index) = match self {
            Self::Frame(index) => (0, index),
            Self::Signalled(index) => (1, index),
            Self::Silent(index) => (2, index),
            Self::Greeted(index) => (3, index),
            Self::Greeting(index) => (4, index),
        };
        kind << 32 | u64::from(index)
    }

    #[inline]
    pub(super) fn of(id: u64) -> Self {
        [Self::Frame, Self::Signalled, Self::Silent, Self::Greeted, Self::Greeting][(id >> 32) as usize](id as u32)
    }
}

/// A queue pair.
pub(super) struct Pair {
    owned: Owned<sys::ibv_qp>,
    library: &'static Library,
    /// The longest send that it takes inline.
    pub(super) inline_bytes: usize,
}

impl Pair {
    /// No query says how much a device takes inline, so this asks for less and less.
    ///
    /// # Safety
    /// The domain and the queues in `attributes` are open, and outlive the result.
    pub(super) unsafe fn new(
        library: &'static Library,
        domain: *mut sys::ibv_pd,
        attributes: sys::ibv_qp_init_attr,
    ) -> Result<Self, Cause> {
        let mut attempt = sys::ibv_qp_init_attr { ..attributes };
        loop {
            let asked = attempt.cap.max_inline_data;
            // SAFETY: the caller's promise.
            match unsafe {
                Owned::new((library.create_qp)(domain, &raw mut attempt), library.destroy_qp, "create a queue pair")
            } {
                Ok(owned) => {
                    return Ok(Self { owned, library, inline_bytes: attempt.cap.max_inline_data.min(asked) as usize });
                }
                Err(cause) if asked == 0 => return Err(cause),
                Err(_) => {
                    attempt.cap =
                        sys::ibv_qp_cap { max_inline_data: if asked > 32 { asked / 2 } else { 0 }, ..attributes.cap }
                }
            }
        }
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: the pair is open.
        unsafe { (*self.owned.raw()).qp_num }
    }

    /// Moves it to the state in `attributes`, setting those of them that `mask` names.
    pub(super) fn enter(&self, mut attributes: sys::ibv_qp_attr, mask: u32) -> Result<(), Cause> {
        // SAFETY: the pair is open.
        check(
            unsafe { (self.library.modify_qp)(self.owned.raw(), &raw mut attributes, mask | sys::IBV_QP_STATE) },
            "set up a queue pair",
        )
    }

    /// # Safety
    /// The memory that `part` names stays valid until the request completes or, if it is inline, until this returns.
    #[inline]
    pub(super) unsafe fn post(&self, mut request: sys::ibv_send_wr, mut part: sys::ibv_sge) -> Result<(), Cause> {
        (request.sg_list, request.num_sge) = (&raw mut part, 1);
        // SAFETY: the pair is open, and the caller vouches for the memory.
        check(unsafe { op!(self.owned.raw(), post_send(&raw mut request, &mut ptr::null_mut())) }, "post a request")
    }

    /// # Safety
    /// The memory that `part` names stays valid until the request completes.
    pub(super) unsafe fn post_receive(&self, work: Work, mut part: sys::ibv_sge) -> Result<(), Cause> {
        let mut request =
            sys::ibv_recv_wr { wr_id: work.id(), next: ptr::null_mut(), sg_list: &raw mut part, num_sge: 1 };
        // SAFETY: the pair is open, and the caller vouches for the memory.
        check(unsafe { op!(self.owned.raw(), post_recv(&raw mut request, &mut ptr::null_mut())) }, "post a receive")
    }
}
