//! The PMIx client. The protocol is private to `libpmix`, which is loaded when a launcher calls for it.

mod library;

use std::ffi::{CStr, CString, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::{read, retry_on_intr, write};

use self::library::{Found, LibPmix, RANK_WILDCARD, SERVER_LOST, SUCCESS, Status};
use super::{Client, abort_exit_status, await_stderr_reader, check_key, exchange_host_names, print_abort_message};
use crate::{Error, Result, mapping};

/// What the callbacks on libpmix's thread have recorded. A process has one PMIx connection.
struct Events {
    /// How the barrier has ended.
    barrier: Option<Status>,
    is_server_lost: bool,
}

static EVENTS: Mutex<Events> = Mutex::new(Events { barrier: None, is_server_lost: false });
/// An eventfd that is readable while an event is pending.
static DOORBELL: OnceLock<OwnedFd> = OnceLock::new();

fn events() -> MutexGuard<'static, Events> {
    EVENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn record(change: impl FnOnce(&mut Events)) {
    let mut events = events();
    change(&mut events);
    // The write fails only if the counter would overflow, and then it is readable already.
    let _ = DOORBELL.get().map(|doorbell| write(doorbell, &1u64.to_ne_bytes()));
}

fn server_lost() {
    record(|events| events.is_server_lost = true);
}

extern "C" fn barrier_ended(status: Status, _: *mut c_void) {
    record(|events| events.barrier = Some(status));
}

pub(super) struct Pmix {
    library: LibPmix,
    doorbell: BorrowedFd<'static>,
    size: u32,
    appnum: u32,
    universe_size: Option<u32>,
    /// Whether values have been put since the last barrier.
    has_put: bool,
    in_barrier: bool,
    is_finalized: bool,
}

impl Pmix {
    pub(super) fn join(launcher: &'static str) -> Result<Self> {
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let doorbell = DOORBELL.get_or_init(|| doorbell).as_fd();
        let library = LibPmix::start().map_err(|problem| Error::NoPmix { launcher, problem })?;
        let size = number(&library, RANK_WILDCARD, c"pmix.job.size").filter(|&size| library.rank() < size);
        Ok(Self {
            doorbell,
            size: size.ok_or_else(|| Error::Protocol("PMIx gives no size for the job".into()))?,
            appnum: number(&library, library.rank(), c"pmix.appnum").unwrap_or(0),
            universe_size: number(&library, RANK_WILDCARD, c"pmix.univ.size"),
            library,
            has_put: false,
            in_barrier: false,
            is_finalized: false,
        })
    }
}

impl Client for Pmix {
    fn rank(&self) -> u32 {
        self.library.rank()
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

    fn hosts(&mut self) -> Result<Vec<u32>> {
        match (0..self.size).map(|rank| number(&self.library, rank, c"pmix.nodeid")).collect::<Option<Vec<_>>>() {
            Some(nodes) => Ok(mapping::number_distinct(nodes)),
            None => exchange_host_names(self),
        }
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.has_put = true;
        self.library.put(&qualified(key)?, value).map_err(failure("PMIx_Put"))
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>> {
        match self.library.get(rank, &qualified(key)?) {
            Ok(Some(Found::Bytes(bytes))) => Ok(bytes),
            Err(status) if SERVER_LOST.contains(&status) => Err(Error::Closed),
            _ => Err(Error::Missing { rank, key: key.to_owned() }),
        }
    }

    fn barrier(&mut self) -> Result<()> {
        self.barrier_enter()?;
        while !self.barrier_test()? {
            retry_on_intr(|| poll(&mut [PollFd::new(&self.doorbell, PollFlags::IN)], None))?;
        }
        Ok(())
    }

    /// Slurm gives a fence up after its `PMIxTimeout`, which is 300 s by default.
    fn barrier_times_out(&self) -> bool {
        true
    }

    fn barrier_enter(&mut self) -> Result<()> {
        if !self.in_barrier {
            if std::mem::take(&mut self.has_put) {
                self.library.commit().map_err(failure("PMIx_Commit"))?;
            }
            self.library.fence(barrier_ended).map_err(failure("PMIx_Fence_nb"))?;
            self.in_barrier = true;
        }
        Ok(())
    }

    fn barrier_test(&mut self) -> Result<bool> {
        let mut events = events();
        match events.barrier.take() {
            Some(status) => {
                if !events.is_server_lost {
                    read(self.doorbell, &mut [0; 8])?;
                }
                self.in_barrier = false;
                if status == SUCCESS { Ok(true) } else { Err(failure("PMIx_Fence_nb")(status)) }
            }
            None if events.is_server_lost => Err(Error::Closed),
            None => Ok(!self.in_barrier),
        }
    }

    fn notice(&mut self) -> Result<Option<super::Notice>> {
        if events().is_server_lost { Err(Error::Closed) } else { Ok(None) }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.doorbell)
    }

    fn finalize(&mut self) -> Result<()> {
        self.is_finalized = true;
        self.library.finalize().map_err(failure("PMIx_Finalize"))
    }

    fn abort(&mut self, code: i32, message: Option<&str>) -> ! {
        if let Some(message) = message {
            print_abort_message(message);
            await_stderr_reader();
        }
        let status = abort_exit_status(code).into();
        if !self.is_finalized && !events().is_server_lost {
            self.library.abort(status);
        }
        std::process::exit(status)
    }
}

fn number(library: &LibPmix, rank: u32, key: &CStr) -> Option<u32> {
    if let Ok(Some(Found::Number(number))) = library.get(rank, key) { Some(number) } else { None }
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
