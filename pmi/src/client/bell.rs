//! A descriptor to sleep on, which also stays readable while news that has been read waits to be told.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Result, read, write};

pub(super) struct Bell {
    either: OwnedFd,
    news: OwnedFd,
    ringing: bool,
}

impl Bell {
    /// A bell that is readable while it rings, and whenever `socket` is.
    pub(super) fn beside(socket: impl AsFd) -> Result<Self> {
        let (either, news) = (epoll::create(CreateFlags::CLOEXEC)?, eventfd(0, EventfdFlags::CLOEXEC)?);
        for source in [socket.as_fd(), news.as_fd()] {
            epoll::add(&either, source, EventData::new_u64(0), EventFlags::IN)?;
        }
        Ok(Self { either, news, ringing: false })
    }

    pub(super) fn set(&mut self, ringing: bool) -> Result<()> {
        match (std::mem::replace(&mut self.ringing, ringing), ringing) {
            (false, true) => write(&self.news, &1u64.to_ne_bytes()).map(drop),
            (true, false) => read(&self.news, &mut [0; 8]).map(drop),
            _ => Ok(()),
        }
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.either.as_fd()
    }
}
