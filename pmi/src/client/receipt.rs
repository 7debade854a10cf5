//! Knowing when the launcher has read a request that has no immediate reply.
//!
//! Intel's launcher takes whatever one `read` returns for one request, and dies if that is two. So a request made during
//! a barrier must wait until the entry into the barrier has left the socket. A Unix socket signals "writable" afresh
//! whenever its peer consumes a write, which an edge-triggered epoll records.

use std::os::fd::OwnedFd;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{Result, retry_on_intr};

pub(super) struct Receipt(OwnedFd);

impl Receipt {
    /// The peer must have read all earlier writes.
    pub(super) fn for_next_write(socket: &OwnedFd) -> Result<Self> {
        let receipt = Self(epoll::create(CreateFlags::CLOEXEC)?);
        epoll::add(&receipt.0, socket, EventData::new_u64(0), EventFlags::OUT | EventFlags::ET)?;
        receipt.take_edge(0)?; // the socket is writable to begin with
        Ok(receipt)
    }

    /// Gives up after a while, since other kinds of socket give no such signal.
    pub(super) fn wait(self) -> Result<()> {
        self.take_edge(2)
    }

    fn take_edge(&self, seconds: i64) -> Result<()> {
        let mut events = [epoll::Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }];
        retry_on_intr(|| epoll::wait(&self.0, &mut events, Some(&Timespec { tv_sec: seconds, tv_nsec: 0 }))).map(drop)
    }
}
