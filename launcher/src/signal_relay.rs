//! The signal relay: the process that the user or the remote shell starts.
//!
//! It forks the server or proxy that does the work, forwards signals to it over a socket, and returns its exit status.
//! Because they are two processes, either can clean up if the other gets SIGKILL.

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

use super::failure::Failure;
use super::into_async;
use super::subreaper::Subreaper;

/// The signals that end a job.
const FATAL: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// The relay sends a signal as one byte: its number, with this bit set if this host's ranks have already received it.
const DELIVERED: u8 = 0x80;

pub(crate) fn is_fatal(signal: c_int) -> bool {
    signal == libc::SIGKILL || FATAL.contains(&signal)
}

/// The child's end of the socket from the relay.
pub(crate) struct SignalRelay(tokio::net::UnixStream);

impl SignalRelay {
    pub(crate) fn new(socket: UnixStream) -> io::Result<Self> {
        into_async(socket).map(Self)
    }

    /// The next signal, and whether this host's ranks have already received it. The relay's death reads as SIGKILL.
    pub(crate) async fn signal(&self) -> (c_int, bool) {
        let mut byte = [0];
        match self.0.async_io(Interest::READABLE, || Ok(rustix::io::read(&self.0, &mut byte)?)).await {
            Ok(1) => (c_int::from(byte[0] & !DELIVERED), byte[0] & DELIVERED != 0),
            _ => (libc::SIGKILL, false),
        }
    }

    pub(crate) async fn fatal_signal(&self) -> c_int {
        loop {
            let (signal, _) = self.signal().await;
            if is_fatal(signal) {
                return signal;
            }
        }
    }
}

/// Runs `work` in a forked child, which gets the socket for a [`SignalRelay`], and returns its exit status. If the
/// child is killed, so is all that it has started. Meanwhile standard input is copied to `input`.
pub(crate) fn run_in_child(input: Option<PipeWriter>, work: impl FnOnce(UnixStream) -> Result<u8, Failure>) -> u8 {
    let run = || {
        let watched = block_relayed_signals();
        let subreaper = Subreaper::new()?;
        let (ours, theirs) = UnixStream::pair()?;
        let Some(child) = fork()? else {
            drop((ours, input));
            prepare_child();
            process::exit(work(theirs).unwrap_or_else(Failure::report).into())
        };
        drop((theirs, work));
        if let Some(mut input) = input {
            let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            // A job in the background must not be stopped for input that rank 0 may never want.
            change_mask(libc::SIG_BLOCK, &signal_set([SIGTTIN]));
            thread::Builder::new().spawn(move || copy(&mut stdin, &mut input))?;
        }
        let status = relay_signals(child, &watched, ours)?;
        // The child has cleaned up, so any orphan that has come to us is not the job's.
        mem::forget(subreaper);
        Ok(status)
    };
    run().unwrap_or_else(Failure::report)
}

/// The child reaps by SIGCHLD, and writes to the terminal from outside its foreground group.
fn prepare_child() {
    change_mask(libc::SIG_UNBLOCK, &signal_set([SIGCHLD]));
    change_mask(libc::SIG_BLOCK, &signal_set([SIGTTOU]));
}

/// Gives a server that has no relay the signals of one that has.
pub(crate) fn prepare_without_relay() {
    block_relayed_signals();
    prepare_child();
}

/// Closes all but the standard descriptors, for a process that a rank has started and that has opened nothing yet. What the
/// program has leaked, such as its connections, must not be held open.
pub(crate) fn close_inherited_files() {
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for descriptor in
        Vec::from_iter(open.filter_map(|file| file.file_name().to_str()?.parse().ok()).filter(|&fd| fd > 2))
    {
        // SAFETY: nothing in this process owns it. That of the folder is closed already, so its call only fails.
        unsafe { libc::close(descriptor) };
    }
}

/// Returns the child's id in the parent, and `None` in the child.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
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

/// Copies until either end closes. Reading a terminal from the background fails with EIO, so that is retried: the job
/// may yet come to the foreground.
pub(crate) fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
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

fn relay_signals(child: Pid, watched: &sigset_t, mut socket: UnixStream) -> Result<u8, Failure> {
    loop {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: `watched` is an initialized set and `info` is writable. If the call is interrupted, `info` stays all
        // zeroes, which is a valid `siginfo_t`.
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
            let _ = socket.write_all(&[signal as u8 | if delivered { DELIVERED } else { 0 }]);
        }
    }
}

/// Blocks the signals that the relay waits for, and returns them.
fn block_relayed_signals() -> sigset_t {
    let watch = |&signal: &c_int| {
        // SAFETY: `SIG_DFL` and `SIG_IGN` install no handler, so no code of ours runs in signal context.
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

/// Called for a remote shell, between fork and exec. It stays in the foreground so that it can ask for a password, but
/// must survive Ctrl-C.
pub(crate) fn ignore_terminal_keys() {
    for signal in [SIGINT, SIGQUIT] {
        // SAFETY: `SIG_IGN` installs no handler, and `signal` is async-signal-safe.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Called for a rank or a remote shell, between fork and exec, since the signal mask is inherited.
pub(crate) fn unblock_signals() {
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
    // SAFETY: `set` is an initialized set, and the pointer for the old mask may be null.
    unsafe { libc::sigprocmask(how, set, ptr::null_mut()) };
}
