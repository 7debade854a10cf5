//! Grace periods: how long processes get to exit before they are killed.

use std::future;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// How long ranks have between SIGTERM and SIGKILL once another has failed.
pub(crate) const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long ranks have to act on a fatal signal from outside.
pub(crate) const SIGNAL_GRACE: Duration = Duration::from_secs(3);
/// How long the ranks' own children, such as a `tee`, have to finish after the last rank.
pub(crate) const ORPHAN_GRACE: Duration = Duration::from_millis(500);

/// A deadline that starts unset, and can only be moved earlier.
#[derive(Clone, Copy, Default)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn within(&mut self, time: Duration) {
        let deadline = Instant::now() + time;
        self.0 = Some(self.0.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    pub(crate) fn is_set(self) -> bool {
        self.0.is_some()
    }

    pub(crate) async fn passed(self) {
        match self.0 {
            Some(deadline) => sleep_until(deadline).await,
            None => future::pending().await,
        }
    }
}
