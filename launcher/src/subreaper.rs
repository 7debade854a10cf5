//! Ending every process below this one.
//!
//! A subreaper adopts the orphans among its descendants, even those that have left its session. Killing its children
//! until it has none therefore reaches them all, and a child's id cannot be reused before it has been waited for.

use std::fs;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, set_child_subreaper, waitid, waitpid,
};

/// Makes this process a child subreaper, and kills and reaps its descendants when dropped.
pub(crate) struct Subreaper {
    /// Children from before, such as a shell's `>(tee log)`, which are no part of the job.
    preexisting: Vec<Pid>,
}

impl Subreaper {
    pub(crate) fn new() -> Result<Self, Errno> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self { preexisting: children() })
    }

    /// Whether this process has a child, running or not.
    pub(crate) fn has_children() -> bool {
        has_child(WaitId::All)
    }
}

impl Drop for Subreaper {
    fn drop(&mut self) {
        loop {
            let mut killed = children();
            killed.retain(|&child| !self.preexisting.contains(&child) && kill_process(child, Signal::KILL).is_ok());
            if killed.is_empty() {
                return;
            }
            for child in killed {
                let _ = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
            }
        }
    }
}

/// Scans `/proc`, since not every kernel lists a process's children.
fn children() -> Vec<Pid> {
    if !Subreaper::has_children() {
        return Vec::new();
    }
    let ours = |&pid: &Pid| has_child(WaitId::Pid(pid));
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).filter(ours).collect()
}

fn has_child(id: WaitId<'_>) -> bool {
    waitid(id, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}
