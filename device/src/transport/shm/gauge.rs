//! Chooses how to write long pieces into shared memory, by timing both ways as it goes.
//!
//! Between cores that share a cache, a transfer is about twice as quick with ordinary stores as with streaming ones. Between
//! chiplets or sockets each store must first wrest its line from the reader, and streaming is twice as quick. A virtual
//! machine hides which is the case, and changes it from second to second.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Instant;

use crate::memory::Stores;

/// Shorter writes are quicker cached, however far the reader is.
const SHORTEST: usize = 1280;
/// Below this, a write's time is more latency than bandwidth, so it is judged apart.
const LONG: usize = 4096;
/// Of the timed writes, one in this many tries the way that is not in use.
const TRIED: u32 = 16;

pub(super) struct Gauge {
    short: Verdict,
    long: Verdict,
}

impl Default for Gauge {
    fn default() -> Self {
        let verdict = |period, margin| Verdict { cost: [40, 60], writes: 0, period, margin };
        Self { short: verdict(16, 3), long: verdict(4, 4) }
    }
}

impl Gauge {
    /// Calls `write`, which writes `len` bytes in the way that it is given.
    #[inline(always)]
    pub(super) fn write(&mut self, len: usize, write: impl FnOnce(Stores)) {
        let verdict = if len < LONG { &mut self.short } else { &mut self.long };
        let (stores, started) = if len < SHORTEST { (Stores::Cached, None) } else { verdict.choose() };
        write(stores);
        if let Some(started) = started {
            if len < LONG {
                // Such a write is over before its stores have left the core.
                fence(SeqCst);
            }
            let cost = started.elapsed().as_nanos() as u64 * 1024 / len as u64;
            verdict.record(stores, cost.try_into().unwrap_or(u32::MAX));
        }
    }
}

/// What is known of the writes of one range of lengths.
struct Verdict {
    /// Nanoseconds a KiB, by [`Stores`].
    cost: [u32; 2],
    writes: u32,
    /// One write in this many is timed. It is a power of two.
    period: u32,
    /// By how many halves streaming must win. It also makes the reader fetch from memory, which is not timed here.
    margin: u32,
}

impl Verdict {
    fn choose(&mut self) -> (Stores, Option<Instant>) {
        self.writes = self.writes.wrapping_add(1);
        let ([cached, streaming], is_one_in) = (self.cost, |period: u32| self.writes & (period - 1) == 0);
        let streams = (cached / self.margin > streaming / 2) != is_one_in(self.period * TRIED);
        (if streams { Stores::Streaming } else { Stores::Cached }, is_one_in(self.period).then(Instant::now))
    }

    /// Page faults and interrupts only ever add time, so a quick sample is believed at once and a slow one by degrees.
    fn record(&mut self, stores: Stores, sample: u32) {
        let cost = &mut self.cost[stores as usize];
        *cost = sample.min(cost.saturating_add(*cost / 4 + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 640 writes stream, when each kind costs this much.
    fn streamed(gauge: &mut Verdict, cost: [u32; 2]) -> usize {
        let write = |_: &u32| {
            let (stores, timed) = gauge.choose();
            timed.inspect(|_| gauge.record(stores, cost[stores as usize]));
            stores == Stores::Streaming
        };
        (0..640).filter(write).count()
    }

    #[test]
    fn it_follows_the_machine_and_ignores_a_hiccup() {
        let (near, far, mut gauge) = ([70, 45], [280, 70], Gauge::default().long);
        assert_eq!(streamed(&mut gauge, near), 10);
        gauge.record(Stores::Cached, 1_000_000);
        assert_eq!(streamed(&mut gauge, near), 10);
        assert!(streamed(&mut gauge, far) > 600);
        assert!(streamed(&mut gauge, near) < 80);
    }

    #[test]
    fn it_streams_where_that_is_over_twice_as_quick() {
        assert!(streamed(&mut Gauge::default().long, [150, 65]) > 580);
    }
}
