//! The copy tuner, which chooses between cached and streaming (non-temporal) stores for long writes into shared memory
//! by timing both as it goes.
//!
//! Between cores that share a cache, a transfer is about twice as quick with cached stores. Between chiplets or sockets
//! each cached store must first take its line back from the reader, and streaming is twice as quick. A virtual machine
//! hides which is the case, and changes it from second to second.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Instant;

use crate::memory::Stores;

/// Shorter writes are quicker cached, however far the reader is.
const SHORTEST: usize = 1280;
/// Below this, a write's time is more latency than bandwidth, so such writes have an estimate of their own.
const LONG: usize = 4096;
/// Of the timed writes, one in this many tries the way that is not in use.
const EXPLORE_PERIOD: u32 = 16;

pub(super) struct CopyTuner {
    short: CostEstimate,
    long: CostEstimate,
}

impl Default for CopyTuner {
    fn default() -> Self {
        let estimate = |period, margin| CostEstimate { cost: [40, 60], writes: 0, period, margin };
        Self { short: estimate(16, 3), long: estimate(4, 4) }
    }
}

impl CopyTuner {
    /// Calls `write`, which writes `len` bytes in the way that it is given.
    #[inline(always)]
    pub(super) fn write(&mut self, len: usize, write: impl FnOnce(Stores)) {
        let estimate = if len < LONG { &mut self.short } else { &mut self.long };
        let (stores, started) = if len < SHORTEST { (Stores::Cached, None) } else { estimate.choose() };
        write(stores);
        if let Some(started) = started {
            if len < LONG {
                // Such a write is over before its stores have left the core.
                fence(SeqCst);
            }
            let cost = started.elapsed().as_nanos() as u64 * 1024 / len as u64;
            estimate.record(stores, cost.try_into().unwrap_or(u32::MAX));
        }
    }
}

/// What is known of the writes of one range of lengths.
struct CostEstimate {
    /// Nanoseconds a KiB, by [`Stores`].
    cost: [u32; 2],
    writes: u32,
    /// One write in this many is timed. It is a power of two.
    period: u32,
    /// Streaming is chosen only if it is `margin / 2` times as quick, because it also makes the reader fetch from
    /// memory, which is not timed here.
    margin: u32,
}

impl CostEstimate {
    fn choose(&mut self) -> (Stores, Option<Instant>) {
        self.writes = self.writes.wrapping_add(1);
        let ([cached, streaming], is_one_in) = (self.cost, |period: u32| self.writes & (period - 1) == 0);
        let streams = (cached / self.margin > streaming / 2) != is_one_in(self.period * EXPLORE_PERIOD);
        (if streams { Stores::Streaming } else { Stores::Cached }, is_one_in(self.period).then(Instant::now))
    }

    /// Page faults and interrupts only ever add time, so a quick sample replaces the estimate, while a slow one raises
    /// it by at most a quarter.
    fn record(&mut self, stores: Stores, sample: u32) {
        let cost = &mut self.cost[stores as usize];
        *cost = sample.min(cost.saturating_add(*cost / 4 + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 640 writes stream, when each kind costs this much.
    fn streamed(estimate: &mut CostEstimate, cost: [u32; 2]) -> usize {
        let write = |_: &u32| {
            let (stores, timed) = estimate.choose();
            timed.inspect(|_| estimate.record(stores, cost[stores as usize]));
            stores == Stores::Streaming
        };
        (0..640).filter(write).count()
    }

    #[test]
    fn it_follows_the_machine_and_ignores_one_slow_sample() {
        let (near, far, mut estimate) = ([70, 45], [280, 70], CopyTuner::default().long);
        assert_eq!(streamed(&mut estimate, near), 10);
        estimate.record(Stores::Cached, 1_000_000);
        assert_eq!(streamed(&mut estimate, near), 10);
        assert!(streamed(&mut estimate, far) > 600);
        assert!(streamed(&mut estimate, near) < 80);
    }

    #[test]
    fn it_streams_where_that_is_over_twice_as_quick() {
        assert!(streamed(&mut CopyTuner::default().long, [150, 65]) > 580);
    }
}
