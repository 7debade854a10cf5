//! The kernel's reports that pages have left their addresses.
//!
//! Ranges are registered for write-protection, but no page is ever protected. So no fault is trapped, and the program's
//! own system calls on that memory work as before.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use linux_raw_sys::general as sys;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WRITEPROTECT};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::mm::{UserfaultfdFlags, userfaultfd};
use rustix::param::page_size;
use rustix::process::{Pid, getpid};

use crate::memory::map_for_adapter;

/// Addresses from one page boundary to another.
pub(super) type Pages = Range<usize>;

pub(super) struct Userfault {
    fd: OwnedFd,
    pagemap: File,
    /// A child inherits the descriptor, but it still acts on this process's memory.
    owner: Pid,
    /// Whether the kernel is known to give a child copies of pinned pages, so that the parent keeps its own.
    pub(super) copies_on_fork: bool,
}

fn span(pages: &Pages) -> sys::uffdio_range {
    sys::uffdio_range { start: pages.start as u64, len: pages.len() as u64 }
}

impl Userfault {
    /// Forks are not asked for, so a child's memory is unwatched, and it never waits for a reader that it lacks.
    ///
    /// It fails unless a watch really works: some kernels have the system call but not the mode, as on Arm before 6.10.
    pub(super) fn open() -> io::Result<Self> {
        let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK;
        // SAFETY: the descriptor is never used to fill or protect a page.
        let open = |flags| unsafe { userfaultfd(flags) };
        // Linux 5.11 brought the flag, and made a process without privileges need it.
        let (fd, copies_on_fork) = match open(flags | UserfaultfdFlags::from_bits_retain(sys::UFFD_USER_MODE_ONLY)) {
            Err(Errno::INVAL) => (open(flags)?, false),
            opened => (opened?, true),
        };
        let this = Self { fd, pagemap: File::open("/proc/self/pagemap")?, owner: getpid(), copies_on_fork };
        let events = sys::UFFD_FEATURE_EVENT_UNMAP | sys::UFFD_FEATURE_EVENT_REMOVE | sys::UFFD_FEATURE_EVENT_REMAP;
        this.control(UFFDIO_API, sys::uffdio_api { api: sys::UFFD_API.into(), features: events.into(), ioctls: 0 })?;
        // The advice keeps it from joining a neighbouring mapping, which another descriptor may come to watch.
        let page = map_for_adapter(page_size())?;
        let pages = page.as_ptr().addr()..page.as_ptr().addr() + page.len();
        this.try_watch(&pages)?;
        if let Err(error) = this.control(UFFDIO_UNREGISTER, span(&pages)) {
            // Unmapping a watched page would wait for a reader, and there is none yet.
            drop(this);
            return Err(error);
        }
        Ok(this)
    }

    fn control<T>(&self, request: u32, mut argument: T) -> io::Result<()> {
        assert_eq!((request >> 16 & 0x1fff) as usize, size_of::<T>(), "a request's number holds its argument's size");
        // SAFETY: the kernel touches only the argument, which is of the size that it expects.
        let code = unsafe { libc::ioctl(self.fd.as_raw_fd(), request as _, &raw mut argument) };
        if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    fn try_watch(&self, pages: &Pages) -> io::Result<()> {
        let request = sys::uffdio_register { range: span(pages), mode: sys::UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
        self.control(UFFDIO_REGISTER, request)
    }

    /// Fails for most file mappings, and for memory that someone else watches.
    pub(super) fn watch(&self, pages: &Pages) -> bool {
        self.try_watch(pages).is_ok()
    }

    pub(super) fn unwatch(&self, pages: &Pages) {
        // The addresses may have been reused, and older kernels would end another watcher's watch as readily as ours.
        if getpid() == self.owner && self.watch(pages) {
            // A watch that stays costs only reports that nobody needs.
            let _ = self.control(UFFDIO_UNREGISTER, span(pages));
        }
    }

    /// Whether no page that is present belongs to a file or to shared memory, which can lose it without a report.
    pub(super) fn is_private(&self, pages: &Pages) -> bool {
        const SHARED: u64 = 1 << 61;
        let mut words = [0_u64; 512];
        let (first, end, step) = (pages.start / page_size(), pages.end / page_size(), words.len());
        (first..end).step_by(step).all(|page| {
            let words = &mut words[..step.min(end - page)];
            let read = self.pagemap.read_exact_at(bytemuck::cast_slice_mut(words), 8 * page as u64);
            read.is_ok() && words.iter().all(|word| word & SHARED == 0)
        })
    }

    /// Whether some thread is in a call that has yet to be reported. Its addresses may be in new hands already.
    pub(super) fn is_changing(&self) -> bool {
        // The kernel answers this before it finds the range empty.
        let refusal = self.control(UFFDIO_WRITEPROTECT, sys::uffdio_writeprotect { range: span(&(0..0)), mode: 0 });
        refusal.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Sleeps until there may be a report. Returns `false` if the program has closed the descriptor.
    pub(super) fn wait(&self) -> bool {
        let mut fds = [PollFd::new(&self.fd, PollFlags::IN)];
        poll(&mut fds, None).is_err() || !fds[0].revents().contains(PollFlags::NVAL)
    }

    /// Takes a report, which lets the call that caused it return.
    pub(super) fn read(&self) -> Option<Pages> {
        let mut message = MaybeUninit::<sys::uffd_msg>::zeroed();
        // SAFETY: there is room for one message.
        let len = unsafe { libc::read(self.fd.as_raw_fd(), message.as_mut_ptr().cast(), size_of_val(&message)) };
        // SAFETY: a message is plain integers, in each of its forms.
        let (event, moved, removed) = unsafe {
            let message = message.assume_init();
            (message.event, message.arg.remap, message.arg.remove)
        };
        let (start, end) = match u32::from(event) {
            sys::UFFD_EVENT_REMAP => (moved.from, moved.from + moved.len),
            _ => (removed.start, removed.end),
        };
        (len > 0).then_some(start as usize..end as usize)
    }
}
