//! A rank's side of process management.

mod doorbell;
mod pmix;
mod read_watch;
mod singleton;
mod socket;
mod stdout;

use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::io::ioctl_fionread;
use rustix::process::Pid;

use crate::wire::Dialect;
use crate::{Error, Launch, Result, detect, mapping, parent_rank};

/// An unsolicited message from the launcher. Only `rankwise run` sends them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A rank has died or been cut off, and the job goes on without it. Barriers no longer wait for it.
    Lost {
        /// Its rank in the job.
        rank: u32,
        /// A clause that names the rank, such as `rank 2 on n017 was killed by signal 9 (SIGKILL)`.
        cause: String,
    },
}

/// A rank's connection to its job.
///
/// Every call but [`barrier_test`](Self::barrier_test) and [`notice`](Self::notice) may wait for the launcher, though
/// only barriers and [`hosts`](Self::hosts) wait for other ranks.
/// After [`Error::Closed`] the job is over and the process should exit.
pub trait Client: Send {
    /// This process's rank.
    fn rank(&self) -> u32;

    /// The number of ranks in the job.
    fn size(&self) -> u32;

    /// Which of the job's programs this process runs, as in `mpiexec a : b`, counted from 0.
    fn appnum(&self) -> u32 {
        0
    }

    /// How many processes the launcher has room for, if it says.
    fn universe_size(&self) -> Option<u32> {
        None
    }

    /// The launcher's process on this host, if that is known. Its affinity mask is what the host's ranks share.
    fn launcher_pid(&self) -> Option<Pid> {
        None
    }

    /// The host of every rank, numbered from 0 in order of first appearance.
    ///
    /// All ranks must call it, once and outside any barrier: if the launcher gives no map, they exchange host names.
    fn hosts(&mut self) -> Result<Vec<u32>>;

    /// Publishes a value of any length, which all ranks can read after the next barrier.
    ///
    /// Each rank has its own keys and may put each once. A key is 1 to 32 ASCII letters, digits, `-`, `_` and `.`.
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;

    /// Reads what `rank` published before the last barrier. It also works while a later barrier is under way.
    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>>;

    /// Waits until all ranks have entered the barrier. After [`barrier_enter`](Self::barrier_enter), it waits for
    /// that barrier rather than entering another.
    fn barrier(&mut self) -> Result<()>;

    /// Enters a barrier that need not wait for ranks which exit without it, as a job that uses sessions allows. It is
    /// an ordinary barrier if any rank enters it as one, and under other launchers than `rankwise run`.
    fn barrier_enter_optional(&mut self) -> Result<()> {
        self.barrier_enter()
    }

    /// The ranks that such barriers have gone on without, in ascending order. No later barrier waits for them.
    fn absent_ranks(&mut self) -> Result<Vec<u32>> {
        Ok(Vec::new())
    }

    /// Whether a barrier fails if ranks enter it too far apart.
    fn barrier_times_out(&self) -> bool {
        false
    }

    /// Enters a barrier without waiting. Entering again does nothing until a test or a wait has seen it end.
    fn barrier_enter(&mut self) -> Result<()>;

    /// Whether the barrier is over, or none was entered. Never waits, and fails if the launcher has gone.
    fn barrier_test(&mut self) -> Result<bool>;

    /// Takes the next notice. Never waits, and fails if the launcher has gone.
    fn notice(&mut self) -> Result<Option<Notice>> {
        Ok(None)
    }

    /// A descriptor to `poll`. It is readable once the launcher has gone, and while a notice or the end of a barrier is
    /// pending, even if another call has already read that from the socket.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Tells the launcher that this rank may now exit without harm to the job.
    fn finalize(&mut self) -> Result<()>;

    /// Takes [`finalize`](Self::finalize) back, where the launcher allows that.
    fn rejoin(&mut self) -> Result<()> {
        Err(Error::HasLeft)
    }

    /// Ends the whole job with `code` as its status.
    ///
    /// The message appears on standard error as given, with a newline. `rankwise run` shows only the first rank's.
    fn abort(&mut self, code: i32, message: Option<&str>) -> !;
}

/// The variable that names the file to load in place of `libpmix.so.2`.
pub const PMIX_LIBRARY_VARIABLE: &str = "RANKWISE_PMIX_LIBRARY";

/// Joins the job that the environment describes, or makes one of a single rank if there is no launcher.
///
/// From then on C's `stdout` is line-buffered, and an MPI program that this process starts is a job of its own.
pub fn connect() -> Result<Box<dyn Client>> {
    static CONNECTED: AtomicBool = AtomicBool::new(false);
    stdout::buffer_by_line();
    let launch = detect();
    if launch == Launch::HYDRA {
        survive_failure_signal();
    }
    let client: Box<dyn Client> = match launch {
        Launch::Alone => return Ok(Box::new(singleton::Singleton::default())),
        Launch::Unsupported { launcher, remedy } => return Err(Error::Unsupported { launcher, remedy }),
        _ if CONNECTED.swap(true, Ordering::Relaxed) => return Err(Error::AlreadyConnected),
        Launch::Pmi1 { .. } => Box::new(socket::Socket::from_environment(Dialect::Pmi1)?),
        Launch::Pmi2 { .. } => Box::new(socket::Socket::from_environment(Dialect::Pmi2)?),
        Launch::Pmix { launcher } => Box::new(pmix::Pmix::join(launcher)?),
    };
    parent_rank::mark_as_rank();
    Ok(client)
}

/// With `-disable-auto-cleanup`, Hydra sends SIGUSR1 to the survivors of a death, which by default would kill them too.
fn survive_failure_signal() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler touches nothing, and takes the place only of the default.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        if libc::sigaction(libc::SIGUSR1, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_DFL {
            libc::signal(libc::SIGUSR1, do_nothing as extern "C" fn(_) as libc::sighandler_t);
        }
    }
}

/// The exit status for an abort's code. A failure never wraps around to success.
pub fn abort_exit_status(code: i32) -> u8 {
    (code as u8).max(u8::from(code != 0))
}

fn check_key(key: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=32).contains(&key.len()) && key.bytes().all(allowed) { Ok(()) } else { Err(Error::BadKey(key.to_owned())) }
}

/// Works out [`Client::hosts`] without the launcher's help.
fn exchange_host_names(client: &mut impl Client) -> Result<Vec<u32>> {
    const KEY: &str = "pmi.host";
    client.put(KEY, rustix::system::uname().nodename().to_bytes())?;
    client.barrier()?;
    let names: Result<Vec<_>> = (0..client.size()).map(|rank| client.get(rank, KEY)).collect();
    names.map(mapping::number_distinct)
}

/// Prints in one write, so that ranks' lines do not mix. A process that is about to exit can do nothing about failure.
fn print_abort_message(message: &str) {
    let _ = io::stderr().write_all(format!("{}\n", message.trim_end()).as_bytes());
}

/// Gives the launcher a moment to read standard error, as Hydra drops what is left in the pipe when a job aborts.
fn await_stderr_reader() {
    for _ in 0..100 {
        if !ioctl_fionread(io::stderr()).is_ok_and(|unread| unread > 0) {
            break;
        }
        thread::sleep(Duration::from_millis(2));
    }
}
