//! The time that processes get to end by themselves.

use std::future;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// How long ranks have between SIGTERM and SIGKILL once another has failed.
pub(super) const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long ranks have to act on a fatal signal from outside.
pub(super) const SIGNAL_GRACE: Duration = Duration::from_secs(3);
/// How long the ranks' own children, such as a `tee`, have to finish after the last rank.
pub(super) const LINGER: Duration = Duration::from_millis(500);

/// A time that starts as never, and can only be brought forward.
#[derive(Clone, Copy, Default)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub(super) fn within(&mut self, time: Duration) {
        let deadline = Instant::now() + time;
        self.0 = Some(self.0.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    pub(super) fn is_set(self) -> bool {
        self.0.is_some()
    }

    pub(super) async fn passed(self) {
        match self.0 {
            Some(deadline) => sleep_until(deadline).await,
            None => future::pending().await,
        }
    }
}
