//! `RANKWISE_TIMEOUT` during start-up, when ranks cannot yet ask each other where they are.

use std::time::{Duration, Instant};

use crate::error::Error;

/// Ranks start at different times, so start-up gets at least this long.
const SHORTEST: Duration = Duration::from_secs(10);

/// When start-up began and how long it may wait for other ranks, if there is a limit.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(Option<(Instant, Duration)>);

impl Deadline {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.map(|timeout| (Instant::now(), timeout)))
    }

    pub(crate) fn is_set(self) -> bool {
        self.0.is_some()
    }

    /// Fails once it has passed. The caller is waiting for `whom`.
    pub(crate) fn check(self, whom: &str) -> Result<(), Error> {
        match self.0 {
            Some((since, timeout)) if since.elapsed() > timeout.max(SHORTEST) => Err(Error::Setup(format!(
                "MPI_Init has waited {} s for {whom}, and RANKWISE_TIMEOUT={} ends the job",
                since.elapsed().as_secs(),
                timeout.as_secs()
            ))),
            _ => Ok(()),
        }
    }
}
