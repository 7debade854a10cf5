//! A rank's profile, as it is stored in JSON. `docs/profiling.md` describes the fields for users.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The version of the format.
pub const FORMAT: u32 = 1;

/// How many classes of sizes there are: up to 8 bytes, up to 64, and so on by factors of 8. The last has no limit.
pub const SIZE_CLASSES: usize = 9;

/// What one rank has recorded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    /// [`FORMAT`].
    pub format: u32,
    /// Equal on the ranks of one job.
    pub job: String,
    /// The rank in the job.
    pub rank: u32,
    /// How many ranks the job has.
    pub ranks: u32,
    /// The name of the rank's host.
    pub host: String,
    /// When recording began, in seconds since 1970.
    pub started: f64,
    /// How long it has gone on.
    pub seconds: f64,
    /// Whether the rank has finalized.
    pub finished: bool,
    /// The calls that the rank was in, unless it has finalized.
    pub unfinished_calls: Vec<String>,
    /// One for each call and communicator.
    pub calls: Vec<CallTotals>,
    /// By the peer's rank in the job.
    pub peers: BTreeMap<u32, PeerTotals>,
}

/// All the calls of one function on the communicators of one name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallTotals {
    /// The function.
    pub call: String,
    /// Empty if the function takes no communicator.
    pub communicator: String,
    /// How many calls there were.
    pub count: u64,
    /// The time in them.
    pub seconds: f64,
    /// The part of that time in which they waited for a late peer.
    pub late_seconds: f64,
    /// The sum of their sizes.
    pub bytes: u64,
    /// How many had a size of each class.
    pub sizes: [u64; SIZE_CLASSES],
}

/// What a rank has had to do with another.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PeerTotals {
    /// How many messages it has sent the other.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// How long it has waited for the other.
    pub late_seconds: f64,
}
