//! Detecting that the launcher has read a request that has no immediate reply.
//!
//! Intel's launcher treats whatever one `read` returns as one request, and dies if it gets two. So a request made
//! during a barrier must wait until the launcher has read `barrier_in`. A Unix socket signals "writable" again whenever
//! its peer consumes a write, which an edge-triggered epoll records.

use std::os::fd::OwnedFd;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{Result, retry_on_intr};

pub(super) struct ReadWatch(OwnedFd);

impl ReadWatch {
    /// The peer must have read all earlier writes.
    pub(super) fn for_next_write(socket: &OwnedFd) -> Result<Self> {
        let watch = Self(epoll::create(CreateFlags::CLOEXEC)?);
        epoll::add(&watch.0, socket, EventData::new_u64(0), EventFlags::OUT | EventFlags::ET)?;
        watch.take_edge(0)?; // the socket is writable to begin with
        Ok(watch)
    }

    /// Waits until the peer has read the write. It gives up after 2 s, since only Unix sockets give the signal.
    pub(super) fn wait(self) -> Result<()> {
        self.take_edge(2)
    }

    fn take_edge(&self, seconds: i64) -> Result<()> {
        let mut events = [epoll::Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }];
        retry_on_intr(|| epoll::wait(&self.0, &mut events, Some(&Timespec { tv_sec: seconds, tv_nsec: 0 }))).map(drop)
    }
}
