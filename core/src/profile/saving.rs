//! Writing the profile: at the end, and now and then before it, so that a job that is killed leaves most of what it had.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use rankwise_device::{Device, call_names, spawn_without_signals};

use super::counters::{Key, ticks};
use super::{COUNTERS, CallTotals, FORMAT, IS_ON, JOB_SIZE, NAMES, Profile, lock, on_late_peers};
use crate::error::{Class, Error, Result};

/// A profile is saved again once the run has grown by an eighth, within these limits, to spare the file system.
const PERIODS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(60));

static RECORDING: Mutex<Option<Recording>> = Mutex::new(None);

struct Recording {
    path: PathBuf,
    /// What does not change.
    heading: Profile,
    since: (Instant, u64),
}

fn cannot_write(path: &Path, cause: io::Error) -> Error {
    let remedy = "set RANKWISE_PROFILE to a folder that every rank can write";
    Error::new(Class::Other, format_args!("cannot write the profile {}: {cause}; {remedy}", path.display()))
}

/// Begins to record, for a file in `folder`.
pub(crate) fn start(folder: &Path, device: &Device) -> Result<()> {
    let (rank, ranks) = (device.launcher().rank, device.launcher().size);
    let heading = Profile {
        format: FORMAT,
        job: format!("{:016x}", device.job_id()),
        rank,
        ranks,
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
        ..Profile::default()
    };
    // The program may change its working folder.
    let path = std::path::absolute(folder.join(format!("profile-{rank}.json")))
        .map_err(|cause| cannot_write(folder, cause))?;
    let recording = Recording { path: path.clone(), heading, since: (Instant::now(), ticks()) };
    fs::create_dir_all(folder).and_then(|()| recording.save(false)).map_err(|cause| cannot_write(&path, cause))?;
    let (mut current, since) = (lock(&RECORDING), recording.since.0);
    // An earlier instance of this process has begun it.
    if current.is_none() {
        *current = Some(recording);
        spawn_without_signals("rankwise-save", move || save_periodically(since))
            .map_err(|cause| cannot_write(&path, cause))?;
    }
    JOB_SIZE.store(ranks, Relaxed);
    device.report_late_peers(on_late_peers);
    IS_ON.store(true, Release);
    Ok(())
}

fn save_periodically(since: Instant) {
    loop {
        thread::sleep((since.elapsed() / 8).clamp(PERIODS.0, PERIODS.1));
        save();
    }
}

/// Saves what there is. If that fails, the last profile stays, and [`finish`] reports a failure that lasts.
pub(crate) fn save() {
    lock(&RECORDING).iter().filter(|_| IS_ON.load(Relaxed)).for_each(|recording| _ = recording.save(false));
}

/// Saves the whole profile, if there is one.
pub(crate) fn finish() -> Result<()> {
    let recording = lock(&RECORDING);
    let Some(recording) = recording.as_ref().filter(|_| IS_ON.swap(false, Relaxed)) else { return Ok(()) };
    recording.save(true).map_err(|cause| cannot_write(&recording.path, cause))
}

impl Recording {
    /// A reader never sees half a file.
    fn save(&self, finished: bool) -> io::Result<()> {
        let temporary = self.path.with_extension("partial");
        fs::write(&temporary, serde_json::to_vec(&self.snapshot(finished))?)?;
        fs::rename(temporary, &self.path)
    }

    fn snapshot(&self, finished: bool) -> Profile {
        let (seconds, now) = (self.since.0.elapsed().as_secs_f64(), ticks());
        let in_seconds = |ticks: u64| ticks as f64 * seconds / now.saturating_sub(self.since.1).max(1) as f64;
        let name_of = |call: u32| call_names().get(call as usize).copied().unwrap_or_default().to_owned();
        let mut profile = Profile { seconds, finished, ..self.heading.clone() };
        let mut calls = BTreeMap::<Key, CallTotals>::new();
        for (counters, _) in lock(&COUNTERS).iter() {
            for (key, row) in counters.rows() {
                let totals = calls.entry(key).or_default();
                (totals.count, totals.bytes) =
                    (totals.count + row.count.get(), totals.bytes.saturating_add(row.bytes.get()));
                totals.seconds += in_seconds(row.ticks.get());
                totals.late_seconds += row.late_nanoseconds.get() as f64 / 1e9;
                totals.sizes.iter_mut().zip(&row.sizes).for_each(|(sum, count)| *sum += count.get());
            }
            for (rank, peer) in (0..)
                .zip(&counters.peers)
                .filter(|(_, peer)| peer.messages.get() > 0 || peer.late_nanoseconds.get() > 0)
            {
                let totals = profile.peers.entry(rank).or_default();
                (totals.messages, totals.bytes) =
                    (totals.messages + peer.messages.get(), totals.bytes.saturating_add(peer.bytes.get()));
                totals.late_seconds += peer.late_nanoseconds.get() as f64 / 1e9;
            }
            if let Some((key, since)) = counters.current() {
                let totals = calls.entry(key).or_default();
                (totals.count, totals.seconds) =
                    (totals.count + 1, totals.seconds + in_seconds(now.saturating_sub(since)));
                profile.unfinished_calls.extend((!finished).then(|| name_of(key.0)));
            }
        }
        let names: HashMap<_, _> =
            lock(&NAMES).iter().flatten().map(|(name, &number)| (number, name.clone())).collect();
        let named = |((call, name), totals)| CallTotals {
            call: name_of(call),
            communicator: names.get(&name).cloned().unwrap_or_default(),
            ..totals
        };
        Profile { calls: calls.into_iter().map(named).collect(), ..profile }
    }
}
