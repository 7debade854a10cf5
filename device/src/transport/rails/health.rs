//! What is known of a path that carries only stripes. Until it has worked, it must neither hold up nor fail a message that
//! the first path can carry.

use std::time::{Duration, Instant};

use crate::peer::Cause;
use crate::transport::Posted;

/// How long a stripe waits for its path's first connection, before it takes the first path.
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A peer that is outside MPI does not connect either. So a warning needs this many late reads, each that long after the last.
const LATE_READS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Untried,
    /// It has refused every read since then.
    Connecting(Instant),
    /// It still has no connection. Reads try it, and do not wait for it.
    Late {
        reads: u32,
        last: Instant,
    },
    Working,
    /// It has failed before it ever worked, and is not tried again.
    Unreachable,
}

impl Health {
    /// Takes in what the path has made of a read. Returns what the caller is told, and why to warn if that is due.
    pub(super) fn judge(
        &mut self,
        posted: Result<Posted, Cause>,
        now: Instant,
    ) -> (Result<Posted, Cause>, Option<Cause>) {
        let (health, told, warning) = match (*self, posted) {
            (Self::Working, posted) => return (posted, None),
            (_, Err(cause)) => (Self::Unreachable, Posted::Unsupported, Some(cause)),
            (Self::Untried, Ok(Posted::NoRoom)) => (Self::Connecting(now), Posted::NoRoom, None),
            (Self::Connecting(since), Ok(Posted::NoRoom)) if now - since < CONNECT_TIME => {
                (*self, Posted::NoRoom, None)
            }
            (Self::Connecting(_), Ok(Posted::NoRoom)) => {
                (Self::Late { reads: 1, last: now }, Posted::Unsupported, None)
            }
            (Self::Late { reads, last }, Ok(Posted::NoRoom)) if now - last >= CONNECT_TIME => {
                let warning = (reads + 1 == LATE_READS).then(|| "it still has no connection".to_owned());
                (Self::Late { reads: reads.saturating_add(1), last: now }, Posted::Unsupported, warning)
            }
            (_, Ok(Posted::NoRoom)) => (*self, Posted::Unsupported, None),
            (_, Ok(posted)) => (Self::Working, posted, None),
        };
        *self = health;
        (Ok(told), warning)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the caller is told of reads that are refused at these seconds, and how many warnings they bring.
    fn refuse(health: &mut Health, seconds: &[u64]) -> (Vec<Posted>, usize) {
        let start = Instant::now();
        let judge = |&at: &u64| health.judge(Ok(Posted::NoRoom), start + Duration::from_secs(at));
        let (told, warnings): (Vec<_>, Vec<_>) =
            seconds.iter().map(judge).map(|(told, why)| (told.unwrap(), why)).unzip();
        (told, warnings.iter().flatten().count())
    }

    #[test]
    fn ranks_that_compute_for_long_cost_a_path_nothing() {
        let mut health = Health::Untried;
        let expected = vec![Posted::NoRoom, Posted::NoRoom, Posted::Unsupported, Posted::Unsupported];
        assert_eq!(refuse(&mut health, &[0, 1, 600, 600]), (expected, 0));
        assert_eq!(health.judge(Ok(Posted::InFlight), Instant::now()), (Ok(Posted::InFlight), None));
        assert_eq!(refuse(&mut health, &[0, 600]), (vec![Posted::NoRoom; 2], 0));
        assert_eq!(health.judge(Err("lost".into()), Instant::now()), (Err("lost".into()), None));
    }

    #[test]
    fn a_path_that_never_connects_is_warned_of_once() {
        assert_eq!(refuse(&mut Health::Untried, &[0, 5, 6, 10, 15, 20, 25]).1, 1);
        let mut health = Health::Untried;
        assert_eq!(
            health.judge(Err("no route".into()), Instant::now()),
            (Ok(Posted::Unsupported), Some("no route".into()))
        );
        assert_eq!(health, Health::Unreachable);
    }
}
