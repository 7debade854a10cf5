//! The process that the user sees: it starts the keeper, tells it of signals, and waits.

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::{fs, mem, process, ptr};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTOU, SIGUSR1, SIGUSR2, c_int, sigset_t};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::descendants::Descendants;
use super::failure::Failure;
use super::{Job, keeper};

/// The signals that end a job.
pub(super) const FATAL: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// The front tells the keeper of a signal in one byte: its number, with this bit if the ranks have had it already.
pub(super) const DELIVERED: u8 = 0x80;

/// Runs a job to its end and returns its exit status, having explained any failure in one message on standard error.
///
/// It takes over the process's signals and forks, so it fails if the process has started a thread.
pub fn launch(job: &Job) -> u8 {
    run(job).unwrap_or_else(|failure| failure.report())
}

fn run(job: &Job) -> Result<u8, Failure> {
    let threads = fs::read_dir("/proc/self/task").map_err(|_| io::Error::other("/proc is not mounted"))?;
    if threads.count() != 1 {
        return Err(io::Error::other("the launcher has more than one thread").into());
    }
    let watched = take_signals();
    let descendants = Descendants::adopt()?;
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: the process has one thread, so the child finds no lock held.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error().into()),
        0 => {
            drop(ours);
            // The keeper reaps by SIGCHLD, and writes to the terminal from outside its foreground group.
            change_mask(libc::SIG_UNBLOCK, &signal_set([SIGCHLD]));
            change_mask(libc::SIG_BLOCK, &signal_set([SIGTTOU]));
            process::exit(keeper::run(job, theirs).unwrap_or_else(|failure| failure.report()).into())
        }
        keeper => {
            let status = relay(Pid::from_raw(keeper), &watched, ours)?;
            // The keeper has cleaned up, so any orphan that has come to us is not the job's.
            mem::forget(descendants);
            Ok(status)
        }
    }
}

fn relay(keeper: Option<Pid>, watched: &sigset_t, mut line: UnixStream) -> Result<u8, Failure> {
    loop {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: both pointers are valid, and all zeroes is a valid `siginfo_t` should the call be interrupted.
        let (signal, info) = unsafe { (libc::sigwaitinfo(watched, info.as_mut_ptr()), info.assume_init()) };
        if signal == SIGCHLD {
            if let Some((_, end)) = retry_on_intr(|| waitpid(keeper, WaitOptions::NOHANG))? {
                return match end.terminating_signal() {
                    Some(signal) => Err(Failure::LauncherKilled(signal)),
                    None => Ok(end.exit_status().map_or(1, |status| status as u8)),
                };
            }
        } else if signal > 0 {
            // A terminal sends its keys' signals to the whole process group.
            let delivered = info.si_code == libc::SI_KERNEL && signal != SIGHUP;
            // If the keeper has gone, SIGCHLD follows.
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

/// For a rank, between fork and exec.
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
