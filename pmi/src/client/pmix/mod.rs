//! The PMIx client. The protocol is private to `libpmix`, which is loaded when a launcher calls for it.

mod library;

use std::ffi::{CStr, CString, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::{read, retry_on_intr, write};
use rustix::process::{Pid, getppid};

use self::library::{Found, SERVER_LOST, SUCCESS, Session, Status, WHOLE_JOB};
use super::{Client, await_stderr_reader, check_key, exchange_host_names, exit_status, print_last_words};
use crate::{Error, Result, mapping};

/// What the library's thread has told us. A process has one session.
struct News {
    /// How the barrier has ended.
    barrier: Option<Status>,
    is_server_lost: bool,
}

static NEWS: Mutex<News> = Mutex::new(News { barrier: None, is_server_lost: false });
/// Readable while there is news.
static BELL: OnceLock<OwnedFd> = OnceLock::new();

fn news() -> MutexGuard<'static, News> {
    NEWS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn tell(change: impl FnOnce(&mut News)) {
    let mut news = news();
    change(&mut news);
    // Only a counter that is nearly full refuses.
    let _ = BELL.get().map(|bell| write(bell, &1u64.to_ne_bytes()));
}

fn server_lost() {
    tell(|news| news.is_server_lost = true);
}

extern "C" fn barrier_ended(status: Status, _: *mut c_void) {
    tell(|news| news.barrier = Some(status));
}

pub(super) struct Pmix {
    session: Session,
    bell: BorrowedFd<'static>,
    size: u32,
    appnum: u32,
    universe_size: Option<u32>,
    /// Whether values have been put since the last barrier.
    has_put: bool,
    in_barrier: bool,
    is_finalised: bool,
}

impl Pmix {
    pub(super) fn join(launcher: &'static str) -> Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let bell = BELL.get_or_init(|| bell).as_fd();
        let session = Session::start().map_err(|problem| Error::NoPmix { launcher, problem })?;
        let size = number(&session, WHOLE_JOB, c"pmix.job.size").filter(|&size| session.rank() < size);
        Ok(Self {
            bell,
            size: size.ok_or_else(|| Error::Protocol("PMIx gives no size for the job".into()))?,
            appnum: number(&session, session.rank(), c"pmix.appnum").unwrap_or(0),
            universe_size: number(&session, WHOLE_JOB, c"pmix.univ.size"),
            session,
            has_put: false,
            in_barrier: false,
            is_finalised: false,
        })
    }
}

impl Client for Pmix {
    fn rank(&self) -> u32 {
        self.session.rank()
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn appnum(&self) -> u32 {
        self.appnum
    }

    fn universe_size(&self) -> Option<u32> {
        self.universe_size
    }

    fn starter(&self) -> Option<Pid> {
        getppid()
    }

    fn hosts(&mut self) -> Result<Vec<u32>> {
        match (0..self.size).map(|rank| number(&self.session, rank, c"pmix.nodeid")).collect::<Option<Vec<_>>>() {
            Some(nodes) => Ok(mapping::number_distinct(nodes)),
            None => exchange_host_names(self),
        }
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.has_put = true;
        self.session.put(&qualified(key)?, value).map_err(failure("PMIx_Put"))
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>> {
        match self.session.get(rank, &qualified(key)?) {
            Ok(Some(Found::Bytes(bytes))) => Ok(bytes),
            Err(status) if SERVER_LOST.contains(&status) => Err(Error::Closed),
            _ => Err(Error::Missing { rank, key: key.to_owned() }),
        }
    }

    fn barrier(&mut self) -> Result<()> {
        self.barrier_enter()?;
        while !self.barrier_test()? {
            retry_on_intr(|| poll(&mut [PollFd::new(&self.bell, PollFlags::IN)], None))?;
        }
        Ok(())
    }

    fn barrier_enter(&mut self) -> Result<()> {
        if !self.in_barrier {
            if std::mem::take(&mut self.has_put) {
                self.session.commit().map_err(failure("PMIx_Commit"))?;
            }
            self.session.fence(barrier_ended).map_err(failure("PMIx_Fence_nb"))?;
            self.in_barrier = true;
        }
        Ok(())
    }

    fn barrier_test(&mut self) -> Result<bool> {
        let mut news = news();
        match news.barrier.take() {
            Some(status) => {
                if !news.is_server_lost {
                    read(self.bell, &mut [0; 8])?;
                }
                self.in_barrier = false;
                if status == SUCCESS { Ok(true) } else { Err(failure("PMIx_Fence_nb")(status)) }
            }
            None if news.is_server_lost => Err(Error::Closed),
            None => Ok(!self.in_barrier),
        }
    }

    fn notice(&mut self) -> Result<Option<super::Notice>> {
        if news().is_server_lost { Err(Error::Closed) } else { Ok(None) }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.bell)
    }

    fn finalize(&mut self) -> Result<()> {
        self.is_finalised = true;
        self.session.finalize().map_err(failure("PMIx_Finalize"))
    }

    fn abort(&mut self, code: i32, message: Option<&str>) -> ! {
        if let Some(message) = message {
            print_last_words(message);
            await_stderr_reader();
        }
        let status = exit_status(code).into();
        if !self.is_finalised && !news().is_server_lost {
            self.session.abort(status);
        }
        std::process::exit(status)
    }
}

fn number(session: &Session, rank: u32, key: &CStr) -> Option<u32> {
    if let Ok(Some(Found::Number(number))) = session.get(rank, key) { Some(number) } else { None }
}

/// PMIx keeps the keys that begin with `pmix` for itself.
fn qualified(key: &str) -> Result<CString> {
    check_key(key)?;
    CString::new(format!("rankwise.{key}")).map_err(|_| Error::BadKey(key.to_owned()))
}

fn failure(call: &'static str) -> impl Fn(Status) -> Error {
    move |status| match SERVER_LOST.contains(&status) {
        true => Error::Closed,
        false => Error::Protocol(format!("{call} returned {status}")),
    }
}
