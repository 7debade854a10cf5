//! The process that the user or the remote shell sees: it forks the one that does the work, tells it of signals, and waits.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, mem, process, ptr, thread};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, c_int, sigset_t};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};
use tokio::io::Interest;

use super::descendants::Descendants;
use super::failure::Failure;
use super::register;

/// The signals that end a job.
const FATAL: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// The front tells its child of a signal in one byte: its number, with this bit if this host's ranks have had it.
const DELIVERED: u8 = 0x80;

pub(super) fn is_fatal(signal: c_int) -> bool {
    signal == libc::SIGKILL || FATAL.contains(&signal)
}

/// The child's line to the front.
pub(super) struct Front(tokio::net::UnixStream);

impl Front {
    pub(super) fn new(line: UnixStream) -> io::Result<Self> {
        register(line).map(Self)
    }

    /// The next signal, and whether this host's ranks have had it. The front's death reads as SIGKILL.
    pub(super) async fn signal(&self) -> (c_int, bool) {
        let mut byte = [0];
        match self.0.async_io(Interest::READABLE, || Ok(rustix::io::read(&self.0, &mut byte)?)).await {
            Ok(1) => (c_int::from(byte[0] & !DELIVERED), byte[0] & DELIVERED != 0),
            _ => (libc::SIGKILL, false),
        }
    }

    pub(super) async fn fatal_signal(&self) -> c_int {
        loop {
            let (signal, _) = self.signal().await;
            if is_fatal(signal) {
                return signal;
            }
        }
    }
}

/// Runs `work` in a child, which gets a line for [`Front`], and returns its status. If the child is killed, so is all
/// that it has started. Meanwhile standard input is copied to `input`.
pub(super) fn guard(input: Option<PipeWriter>, work: impl FnOnce(UnixStream) -> Result<u8, Failure>) -> u8 {
    let run = || {
        let watched = take_signals();
        let descendants = Descendants::adopt()?;
        let (ours, theirs) = UnixStream::pair()?;
        let Some(child) = fork()? else {
            drop((ours, input));
            // The child reaps by SIGCHLD, and writes to the terminal from outside its foreground group.
            change_mask(libc::SIG_UNBLOCK, &signal_set([SIGCHLD]));
            change_mask(libc::SIG_BLOCK, &signal_set([SIGTTOU]));
            process::exit(work(theirs).unwrap_or_else(Failure::report).into())
        };
        drop((theirs, work));
        if let Some(mut input) = input {
            let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            // A job in the background must not be stopped for input that rank 0 may never want.
            change_mask(libc::SIG_BLOCK, &signal_set([SIGTTIN]));
            thread::Builder::new().spawn(move || copy(&mut stdin, &mut input))?;
        }
        let status = relay(child, &watched, ours)?;
        // The child has cleaned up, so any orphan that has come to us is not the job's.
        mem::forget(descendants);
        Ok(status)
    };
    run().unwrap_or_else(Failure::report)
}

/// Returns the child's id in the parent, and `None` in the child.
pub(super) fn fork() -> io::Result<Option<Pid>> {
    let threads = fs::read_dir("/proc/self/task").map_err(|_| io::Error::other("/proc is not mounted"))?;
    if threads.count() != 1 {
        return Err(io::Error::other("the launcher has more than one thread"));
    }
    // SAFETY: the process has one thread, so the child finds no lock held.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        child => Ok(Pid::from_raw(child)),
    }
}

/// Copies until either end closes. A terminal refuses a job in the background, which may yet come to the foreground.
pub(super) fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EIO | libc::EAGAIN | libc::EINTR)) => {
                thread::sleep(Duration::from_millis(100));
            }
            count => to.write_all(&buffer[..count?])?,
        }
    }
}

fn relay(child: Pid, watched: &sigset_t, mut line: UnixStream) -> Result<u8, Failure> {
    loop {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: both pointers are valid, and all zeroes is a valid `siginfo_t` should the call be interrupted.
        let (signal, info) = unsafe { (libc::sigwaitinfo(watched, info.as_mut_ptr()), info.assume_init()) };
        if signal == SIGCHLD {
            if let Some((_, end)) = retry_on_intr(|| waitpid(Some(child), WaitOptions::NOHANG))? {
                return match end.terminating_signal() {
                    Some(signal) => Err(Failure::LauncherKilled(signal)),
                    None => Ok(end.exit_status().map_or(1, |status| status as u8)),
                };
            }
        } else if signal > 0 {
            // A terminal sends its keys' signals to the whole process group.
            let delivered = info.si_code == libc::SI_KERNEL && signal != SIGHUP;
            // If the child has gone, SIGCHLD follows.
            let _ = line.write_all(&[signal as u8 | if delivered { DELIVERED } else { 0 }]);
        }
    }
}

/// Blocks the signals that the front waits for, and returns them.
fn take_signals() -> sigset_t {
    let watch = |&signal: &c_int| {
        // SAFETY: neither disposition runs any code.
        unsafe {
            let under_nohup = libc::signal(signal, libc::SIG_DFL) == libc::SIG_IGN && signal == SIGHUP;
            if under_nohup {
                libc::signal(signal, libc::SIG_IGN);
            }
            !under_nohup
        }
    };
    let watched = signal_set(FATAL.into_iter().chain([SIGUSR1, SIGUSR2, SIGCHLD]).filter(watch));
    change_mask(libc::SIG_BLOCK, &watched);
    watched
}

/// For a remote shell, between fork and exec. It may ask for a password, but must outlast Ctrl-C.
pub(super) fn ignore_terminal_keys() {
    for signal in [SIGINT, SIGQUIT] {
        // SAFETY: the disposition runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// For a rank or a remote shell, between fork and exec.
pub(super) fn unblock_signals() {
    change_mask(libc::SIG_SETMASK, &signal_set([]));
}

fn signal_set(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: the set is initialised before it is added to or read.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn change_mask(how: c_int, set: &sigset_t) {
    // SAFETY: the set is valid, and the old mask is not asked for.
    unsafe { libc::sigprocmask(how, set, ptr::null_mut()) };
}
