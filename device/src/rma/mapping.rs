//! The memory of an allocated window, and how the ranks of a host come to share it.
//!
//! It is an anonymous file, which one rank passes to the others through sockets that exist only for that. So it has no
//! name by which another user could find it, and takes no room in `/dev/shm`.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::error::Error;
use crate::os::{LocalSocket, SocketId, anonymous_file};
use crate::transport::shm::remedy_for_limit;

fn failure(len: usize) -> impl Fn(Errno) -> Error {
    move |errno| {
        let remedy = remedy_for_limit(errno).unwrap_or_else(|| "ranks of a host must share a user".to_owned());
        Error::WindowMemory(format!("cannot map {len} bytes for the window: {}; {remedy}", io::Error::from(errno)))
    }
}

/// Memory that begins as zeros, and is unmapped when this is dropped.
pub struct Mapping {
    /// The reserved addresses, among which the aligned start lies.
    reserved: (*mut u8, usize),
    start: *mut u8,
}

// SAFETY: it only owns the mapping, and gives out no reference into it.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// `alignment` is a power of two.
    fn new(file: Option<&OwnedFd>, len: usize, alignment: usize) -> rustix::io::Result<Self> {
        let (page, access) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
        let reserved = len.max(1).checked_add(alignment.saturating_sub(page)).ok_or(Errno::NOMEM)?;
        // SAFETY: the first mapping is new, and the second replaces a part of it that nothing refers to. The first also
        // has the kernel judge whether there could be that much memory.
        unsafe {
            let first = mm::mmap_anonymous(std::ptr::null_mut(), reserved, access, MapFlags::PRIVATE)?.cast::<u8>();
            let mapping = Self { reserved: (first, reserved), start: first.add(first.align_offset(alignment)) };
            if let Some(file) = file {
                mm::mmap(mapping.start.cast(), len, access, MapFlags::SHARED | MapFlags::FIXED, file, 0)?;
            }
            Ok(mapping)
        }
    }

    /// Memory of this process alone.
    pub fn private(len: usize, alignment: usize) -> Result<Self, Error> {
        Self::new(None, len, alignment).map_err(failure(len))
    }

    /// Makes memory that can be shared, and sends it to the owners of `sockets`.
    pub fn share(len: usize, alignment: usize, sockets: impl IntoIterator<Item = SocketId>) -> Result<Self, Error> {
        let shared = anonymous_file("rankwise", len).and_then(|file| {
            let mapping = Self::new(Some(&file), len, alignment)?;
            sockets.into_iter().try_for_each(|socket| LocalSocket::send_file(&file, socket)).map(|()| mapping)
        });
        shared.map_err(failure(len))
    }

    /// Its first byte.
    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: these addresses are its own. It fails only for lack of memory, and then they stay mapped.
        let _ = unsafe { mm::munmap(self.reserved.0.cast(), self.reserved.1) };
    }
}

/// The socket at which a process receives the memory that another [shares](Mapping::share).
pub struct MappingSocket(LocalSocket);

impl MappingSocket {
    /// Opens one, for memory of about `len` bytes.
    pub fn open(len: usize) -> Result<Self, Error> {
        LocalSocket::open().map(Self).map_err(failure(len))
    }

    /// What the sender must know.
    pub fn id(&self) -> SocketId {
        *self.0.id()
    }

    /// Maps the memory, which has been sent by now.
    pub fn receive(&self, len: usize, alignment: usize) -> Result<Mapping, Error> {
        self.0.receive_file().and_then(|file| Mapping::new(Some(&file), len, alignment)).map_err(failure(len))
    }
}
