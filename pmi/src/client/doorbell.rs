//! The descriptor on which a rank sleeps.
//!
//! A request may read a notice or the end of a barrier from the socket while it waits for its own reply. The socket is
//! then no longer readable, so an eventfd beside it stays readable until the caller has taken the event.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Result, read, write};

pub(super) struct Doorbell {
    epoll_fd: OwnedFd,
    event_fd: OwnedFd,
    is_set: bool,
}

impl Doorbell {
    /// A doorbell that is readable while it is [`set`](Self::set), and whenever `socket` is readable.
    pub(super) fn new(socket: impl AsFd) -> Result<Self> {
        let (epoll_fd, event_fd) = (epoll::create(CreateFlags::CLOEXEC)?, eventfd(0, EventfdFlags::CLOEXEC)?);
        for source in [socket.as_fd(), event_fd.as_fd()] {
            epoll::add(&epoll_fd, source, EventData::new_u64(0), EventFlags::IN)?;
        }
        Ok(Self { epoll_fd, event_fd, is_set: false })
    }

    pub(super) fn set(&mut self, is_set: bool) -> Result<()> {
        match (std::mem::replace(&mut self.is_set, is_set), is_set) {
            (false, true) => write(&self.event_fd, &1u64.to_ne_bytes()).map(drop),
            (true, false) => read(&self.event_fd, &mut [0; 8]).map(drop),
            _ => Ok(()),
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll_fd.as_fd()
    }
}
