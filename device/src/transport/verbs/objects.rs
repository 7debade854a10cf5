//! Ownership of libibverbs' objects, and the calls of the data path.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::ptr::{self, NonNull};

use verbs_sys::{self as sys, Library};

use crate::memory::Access;
use crate::peer::{Cause, PeerId};
use crate::transport::rail::Rights;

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
#[inline(always)]
pub(super) fn check(code: c_int, what: &str) -> Result<(), Cause> {
    #[cold]
    fn describe(code: c_int, what: &str) -> Cause {
        format!("cannot {what}: {}", io::Error::from_raw_os_error(code.abs()))
    }
    if code == 0 { Ok(()) } else { Err(describe(code, what)) }
}

/// # Safety
/// `string` is a C string.
pub(super) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the string is terminated, and is copied before this returns.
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

/// Nobody looks at a long message before a completion, so PCIe may reorder the transfers to and from it.
pub(super) fn access_flags(rights: Rights) -> u32 {
    let reading = sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_RELAXED_ORDERING;
    match rights {
        Rights::Transfer(Access::Read) => reading,
        Rights::Transfer(Access::Write) => reading | sys::IBV_ACCESS_LOCAL_WRITE,
        Rights::PutTarget => sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE,
        Rights::Window => sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_READ,
        Rights::BounceBuffers => sys::IBV_ACCESS_LOCAL_WRITE,
    }
}

/// Registered memory.
pub(crate) struct MemoryRegion(Owned<sys::ibv_mr>);

impl MemoryRegion {
    /// # Safety
    /// The domain is open, and outlives the result.
    pub(super) unsafe fn new(
        library: &Library,
        domain: *mut sys::ibv_pd,
        start: *mut u8,
        len: usize,
        access: u32,
    ) -> Result<Self, Cause> {
        // SAFETY: registering reads and writes nothing, and `dereg_mr` destroys what either function makes.
        unsafe {
            let region = match library.reg_mr_iova2 {
                Some(register) => register(domain, start.cast(), len, start.addr() as u64, access),
                None => (library.reg_mr)(domain, start.cast(), len, access & !sys::IBV_ACCESS_RELAXED_ORDERING),
            };
            Owned::new(region, library.dereg_mr, "register memory").map(Self)
        }
    }

    pub(super) fn remote_key(&self) -> u32 {
        // SAFETY: the region is open.
        unsafe { (*self.0.raw()).rkey }
    }

    /// Names part of it in a work request.
    #[inline]
    pub(super) fn sge(&self, start: *const u8, len: usize) -> sys::ibv_sge {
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
    Signalled(PeerId),
    /// One that completes only if it fails.
    Unsignalled(PeerId),
    /// A receive of the connection manager's into this slot.
    DatagramReceived(u32),
    /// A send of its from this slot.
    DatagramSent(u32),
}

impl Work {
    #[inline]
    pub(super) fn id(self) -> u64 {
        let (kind, index) = match self {
            Self::Frame(index) => (0, index),
            Self::Signalled(peer) => (1, peer.number()),
            Self::Unsignalled(peer) => (2, peer.number()),
            Self::DatagramReceived(index) => (3, index),
            Self::DatagramSent(index) => (4, index),
        };
        kind << 32 | u64::from(index)
    }

    #[inline]
    pub(super) fn of(id: u64) -> Self {
        let index = id as u32;
        match id >> 32 {
            0 => Self::Frame(index),
            1 => Self::Signalled(PeerId::of_rank(index)),
            2 => Self::Unsignalled(PeerId::of_rank(index)),
            3 => Self::DatagramReceived(index),
            _ => Self::DatagramSent(index),
        }
    }
}

/// A queue pair.
pub(super) struct QueuePair {
    owned: Owned<sys::ibv_qp>,
    library: &'static Library,
    /// The longest send that it takes inline.
    pub(super) inline_bytes: usize,
}

impl QueuePair {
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
            // SAFETY: the domain and the queues are open and outlive the queue pair, which nothing else owns.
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
        // SAFETY: the queue pair is open.
        unsafe { (*self.owned.raw()).qp_num }
    }

    /// Moves it to the state in `attributes`, setting those of them that `mask` names.
    pub(super) fn enter(&self, mut attributes: sys::ibv_qp_attr, mask: u32) -> Result<(), Cause> {
        // SAFETY: the queue pair is open.
        check(
            unsafe { (self.library.modify_qp)(self.owned.raw(), &raw mut attributes, mask | sys::IBV_QP_STATE) },
            "set up a queue pair",
        )
    }

    /// # Safety
    /// The memory that `sge` names stays valid until the request completes or, if it is inline, until this returns.
    #[inline(always)]
    pub(super) unsafe fn post(&self, mut request: sys::ibv_send_wr, mut sge: sys::ibv_sge) -> Result<(), Cause> {
        (request.sg_list, request.num_sge) = (&raw mut sge, 1);
        // SAFETY: the queue pair is open, and the memory stays valid for as long as the request uses it.
        check(unsafe { op!(self.owned.raw(), post_send(&raw mut request, &mut ptr::null_mut())) }, "post a request")
    }

    /// # Safety
    /// The memory that `sge` names stays valid until the request completes.
    pub(super) unsafe fn post_receive(&self, work: Work, mut sge: sys::ibv_sge) -> Result<(), Cause> {
        let mut request =
            sys::ibv_recv_wr { wr_id: work.id(), next: ptr::null_mut(), sg_list: &raw mut sge, num_sge: 1 };
        // SAFETY: the queue pair is open, and the memory stays valid for as long as the request uses it.
        check(unsafe { op!(self.owned.raw(), post_recv(&raw mut request, &mut ptr::null_mut())) }, "post a receive")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_messages_have_relaxed_ordering_and_no_peer_may_write_them() {
        let all =
            [Rights::Transfer(Access::Read), Rights::Transfer(Access::Write), Rights::PutTarget].map(access_flags);
        assert_eq!(all.map(|flags| flags & sys::IBV_ACCESS_RELAXED_ORDERING != 0), [true, true, false]);
        assert_eq!(all.map(|flags| flags & sys::IBV_ACCESS_REMOTE_WRITE != 0), [false, false, true]);
    }
}
