//! Choosing between two ways of moving data by timing both as it goes.

use std::time::Instant;

/// Of the timed uses, one in this many tries the way that is not in use. A much slower way is tried less often, so that
/// trying takes about one part in a hundred of the time.
const EXPLORE_PERIOD: u32 = 16;
const MOST_DOUBLINGS: u64 = 3;

/// What is known of the usual way and of an alternative, for one range of lengths.
#[derive(Clone, Copy)]
pub(super) struct CostEstimate {
    /// Nanoseconds a KiB, the usual way's first.
    cost: [u32; 2],
    uses: u32,
    /// One use in this many is timed. It is a power of two.
    period: u32,
    /// The alternative is chosen only if it is `margin / 4` times as quick, for the costs of it that are not timed.
    margin: u32,
}

impl CostEstimate {
    pub(super) const fn new(period: u32, margin: u32) -> Self {
        Self { cost: [40, 60], uses: 0, period, margin }
    }

    /// Whether to take the alternative, and the time now if this use is to be [recorded](Self::record).
    pub(super) fn choose(&mut self) -> (bool, Option<Instant>) {
        self.uses = self.uses.wrapping_add(1);
        let ([usual, alternative], is_one_in) = (self.cost.map(u64::from), |period: u32| self.uses & (period - 1) == 0);
        let is_quicker = 4 * usual > u64::from(self.margin) * alternative;
        let doublings = || (2 * usual.abs_diff(alternative) / usual.min(alternative).max(1)).min(MOST_DOUBLINGS);
        let explores =
            is_one_in(self.period * EXPLORE_PERIOD) && is_one_in((self.period * EXPLORE_PERIOD) << doublings());
        (is_quicker != explores, is_one_in(self.period).then(Instant::now))
    }

    pub(super) fn usual_cost(&self) -> u32 {
        self.cost[0]
    }

    pub(super) fn set_usual_cost(&mut self, cost: u32) {
        self.cost[0] = cost;
    }

    /// Notes that `len` bytes have been moved since `started`.
    pub(super) fn record(&mut self, is_alternative: bool, started: Instant, len: usize) {
        let cost = started.elapsed().as_nanos() as u64 * 1024 / len as u64;
        self.record_cost(is_alternative, cost.try_into().unwrap_or(u32::MAX));
    }

    /// Page faults and interrupts only ever add time, so a quick sample replaces the estimate, while a slow one raises
    /// it by at most a quarter.
    fn record_cost(&mut self, is_alternative: bool, sample: u32) {
        let cost = &mut self.cost[usize::from(is_alternative)];
        *cost = sample.min(cost.saturating_add(*cost / 4 + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 640 uses take the alternative, when each way costs this much.
    fn alternatives(estimate: &mut CostEstimate, cost: [u32; 2]) -> usize {
        let once = |_: &u32| {
            let (is_alternative, timed) = estimate.choose();
            timed.inspect(|_| estimate.record_cost(is_alternative, cost[usize::from(is_alternative)]));
            is_alternative
        };
        (0..640).filter(once).count()
    }

    #[test]
    fn it_follows_the_machine_and_ignores_one_slow_sample() {
        let (near, far, mut estimate) = ([70, 60], [280, 70], CostEstimate::new(4, 8));
        assert_eq!(alternatives(&mut estimate, near), 10);
        estimate.record_cost(false, 1_000_000);
        assert_eq!(alternatives(&mut estimate, near), 10);
        assert!(alternatives(&mut estimate, far) > 600);
        alternatives(&mut estimate, near);
        assert_eq!(alternatives(&mut estimate, near), 10);
    }

    #[test]
    fn a_much_slower_way_is_seldom_tried() {
        let mut estimate = CostEstimate::new(4, 8);
        let tries = Vec::from_iter((0..10).map(|_| alternatives(&mut estimate, [40, 200])));
        assert!((1..=2).contains(&tries[9]), "{tries:?}");
    }

    #[test]
    fn it_takes_an_alternative_that_is_quicker_by_the_margin() {
        assert!(alternatives(&mut CostEstimate::new(4, 8), [150, 65]) > 580);
    }
}
