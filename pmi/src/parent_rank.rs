//! Telling a rank's child from a rank.
//!
//! A program that a rank starts inherits the launcher's variables, but the place in the job that they describe is taken.
//! So a process that joins a job opens a marker: an empty memory file whose name repeats those variables. A process that
//! has inherited such a marker, or whose ancestor holds one, is a rank's child. A wrapper script never joins, so the
//! program that it starts finds no marker and becomes the rank.
//!
//! A variable would not do as the marker. Setting one is unsafe beside other threads, and Python's `os.environ` would not
//! pass it on.

use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::process::parent_id;
use std::{env, fs, iter, process};

use rustix::fs::{MemfdFlags, memfd_create};

/// A marker's name is this, the process id of the rank, and the words of [`place_in_job`].
const MARKER: &str = "rankwise-rank ";
/// The variables that say which rank of which job a process is.
const VARIABLES: [&str; 6] = ["PMI_FD", "PMI_RANK", "PMI_SIZE", "PMIX_RANK", "PMIX_NAMESPACE", "SLURM_STEP_ID"];
/// The kernel allows a name 249 bytes. Only a PMIx namespace is long, and it is its end that differs between jobs.
const LONGEST_WORD: usize = 100;

/// Marks this process as the rank that the environment describes, until it exits.
pub(crate) fn mark_as_rank() {
    let name = format!("{MARKER}{} {}", process::id(), place_in_job().join(" "));
    // Without a marker the rank itself works, and a child of it gets an error that says how to run alone.
    let _ = memfd_create(name, MemfdFlags::empty()).map(IntoRawFd::into_raw_fd);
}

/// Whether this process descends from the rank that the environment describes.
pub(crate) fn exists() -> bool {
    // A rank sets close-on-exec on its PMI socket, so its children never have it. An open socket therefore comes
    // straight from a launcher, even if a rank started that launcher.
    if socket_creator().is_some_and(|creator| ancestors().any(|ancestor| ancestor == creator)) {
        return false;
    }
    let (place, own_id) = (place_in_job(), process::id().to_string());
    let is_parents = |marker: String| {
        let words: Vec<_> = marker.split(' ').collect();
        words[0] != own_id && place.iter().all(|word| words.contains(&word.as_str()))
    };
    // Python's `subprocess` closes what a child would inherit, and a child in the background loses its ancestors.
    iter::once(process::id()).chain(ancestors()).flat_map(markers).any(is_parents)
}

/// `NAME=VALUE` for each of the [`VARIABLES`] that is set.
fn place_in_job() -> Vec<String> {
    let word = |name: &&str| {
        let word = format!("{name}={}", env::var(name).ok()?.replace(' ', "_"));
        Some(word[word.ceil_char_boundary(word.len().saturating_sub(LONGEST_WORD))..].to_owned())
    };
    VARIABLES.iter().filter_map(word).collect()
}

/// What follows [`MARKER`] in the names of the files that a process has open.
fn markers(process: u32) -> impl Iterator<Item = String> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|descriptor| {
        let target = fs::read_link(descriptor.path()).ok()?;
        Some(target.to_str()?.strip_prefix("/memfd:")?.strip_prefix(MARKER)?.to_owned())
    })
}

/// The ids of this process's parent, its parent, and so on.
pub fn ancestors() -> impl Iterator<Item = u32> {
    iter::successors(Some(parent_id()), |process| {
        let status = fs::read(format!("/proc/{process}/status")).ok()?;
        String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    })
}

/// The process that made the socket in `PMI_FD`, if that is an open Unix socket.
fn socket_creator() -> Option<u32> {
    let descriptor = env::var("PMI_FD").ok()?.parse::<RawFd>().ok()?;
    let (mut peer, mut length) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: `peer` has room for the `length` bytes that the call may write. A bad descriptor only makes it fail.
    let status = unsafe {
        libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length)
    };
    (status == 0 && peer.pid > 0).then_some(peer.pid as u32)
}
