//! The profiles of one job, and what follows from them together.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use rankwise_core::profile::{CallTotals, FORMAT, Profile};

/// Following waits back to their causes stops after about this many steps.
const MAX_STEPS: usize = 50_000_000;

pub(super) struct Job {
    /// In the order of their ranks. There is one at least.
    pub(super) profiles: Vec<Profile>,
    /// How many files of earlier jobs the folder holds too.
    pub(super) older_files: usize,
}

/// A rank's time, in seconds.
#[derive(Clone, Copy)]
pub(super) struct Times {
    pub(super) outside: f64,
    /// In MPI, but not waiting for a late peer.
    pub(super) busy: f64,
    pub(super) late: f64,
}

impl Times {
    pub(super) fn of(profile: &Profile) -> Self {
        let (inside, late) =
            profile.calls.iter().fold((0.0, 0.0), |sums, row| (sums.0 + row.seconds, sums.1 + row.late_seconds));
        Self { outside: (profile.seconds - inside).max(0.0), busy: (inside - late).max(0.0), late }
    }
}

fn read_profile(path: &Path) -> Result<Profile, Box<dyn std::error::Error>> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u32,
    }
    let text = fs::read(path)?;
    let damaged = |cause| format!("it is no profile ({cause}); remove it");
    match serde_json::from_slice::<Versioned>(&text).map_err(damaged)?.format {
        FORMAT => Ok(serde_json::from_slice(&text).map_err(damaged)?),
        format => {
            Err(format!("it has format {format}, and this version reads format {FORMAT}; use a later Rankwise").into())
        }
    }
}

impl Job {
    /// Reads the job that has started last, of those in `folder`.
    pub(super) fn read(folder: &Path) -> Result<Self, String> {
        let mut profiles = Vec::new();
        for entry in
            fs::read_dir(folder).map_err(|cause| format!("cannot read {}: {cause}", folder.display()))?.flatten()
        {
            if entry.file_name().to_str().is_some_and(|name| name.starts_with("profile-") && name.ends_with(".json")) {
                profiles.push(
                    read_profile(&entry.path())
                        .map_err(|cause| format!("cannot read {}: {cause}", entry.path().display()))?,
                );
            }
        }
        let none = || format!("{0} holds no profile; run the job with RANKWISE_PROFILE={0}", folder.display());
        let latest = profiles.iter().max_by(|a, b| a.started.total_cmp(&b.started)).ok_or_else(none)?.job.clone();
        let files = profiles.len();
        profiles.retain(|profile| profile.job == latest);
        profiles.sort_by_key(|profile| profile.rank);
        Ok(Self { older_files: files - profiles.len(), profiles })
    }

    pub(super) fn size(&self) -> u32 {
        self.profiles[0].ranks.max(1)
    }

    /// Summed over the ranks, the costliest first.
    pub(super) fn calls(&self) -> Vec<CallTotals> {
        let mut sums = BTreeMap::new();
        for row in self.profiles.iter().flat_map(|profile| &profile.calls) {
            let named = || CallTotals {
                call: row.call.clone(),
                communicator: row.communicator.clone(),
                ..CallTotals::default()
            };
            let sum = sums.entry((&row.call, &row.communicator)).or_insert_with(named);
            (sum.count, sum.bytes) = (sum.count.saturating_add(row.count), sum.bytes.saturating_add(row.bytes));
            (sum.seconds, sum.late_seconds) = (sum.seconds + row.seconds, sum.late_seconds + row.late_seconds);
            sum.sizes.iter_mut().zip(row.sizes).for_each(|(sum, count)| *sum = sum.saturating_add(count));
        }
        let mut calls = Vec::from_iter(sums.into_values());
        calls.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        calls
    }

    /// The sender, the receiver and the bytes, for each pair of different ranks that has any.
    pub(super) fn traffic(&self) -> impl Iterator<Item = (u32, u32, u64)> {
        let all = self
            .profiles
            .iter()
            .flat_map(|profile| profile.peers.iter().map(|(&to, peer)| (profile.rank, to, peer.bytes)));
        all.filter(|&(from, to, bytes)| from != to && bytes > 0 && from.max(to) < self.size())
    }

    /// The waiting that each rank has caused, the most first.
    ///
    /// A rank that is late because it has waited itself is not the cause. So a wait counts against the awaited rank only as
    /// far as that has waited less than the waiter, and the rest passes on to the ranks that it has waited for.
    pub(super) fn causes(&self) -> Vec<(&Profile, f64)> {
        let index_of: HashMap<_, _> =
            self.profiles.iter().enumerate().map(|(index, profile)| (profile.rank, index)).collect();
        let waits_of = |profile: &Profile| {
            let late = profile.peers.iter().filter(|(_, peer)| peer.late_seconds > 0.0);
            Vec::from_iter(late.filter_map(|(rank, peer)| Some((*index_of.get(rank)?, peer.late_seconds))))
        };
        let waits = Vec::from_iter(self.profiles.iter().map(waits_of));
        let waited = Vec::from_iter(waits.iter().map(|waits| waits.iter().map(|wait| wait.1).sum::<f64>()));
        let (mut unexplained, mut caused) = (waited.clone(), vec![0.0; waits.len()]);
        let steps_a_round = waits.iter().map(Vec::len).sum::<usize>() + waits.len();
        for _ in 0..(MAX_STEPS / steps_a_round).clamp(1, waits.len()) {
            let mut passed_on = vec![0.0; waits.len()];
            for (waiter, waits) in waits.iter().enumerate() {
                for &(awaited, seconds) in waits {
                    let (share, indirect) =
                        (unexplained[waiter] * seconds / waited[waiter], (waited[awaited] / waited[waiter]).min(1.0));
                    passed_on[awaited] += share * indirect;
                    caused[awaited] += share * (1.0 - indirect);
                }
            }
            unexplained = passed_on;
        }
        let mut causes = Vec::from_iter(self.profiles.iter().zip(caused));
        causes.sort_by(|a, b| b.1.total_cmp(&a.1));
        causes
    }
}
