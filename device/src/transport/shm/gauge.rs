//! Chooses how to write long pieces into shared memory, by timing both ways as it goes.
//!
//! Between cores that share a cache, a transfer is about twice as quick with ordinary stores as with streaming ones. Between
//! chiplets or sockets each store must first wrest its line from the reader, and streaming is twice as quick. A virtual
//! machine hides which is the case, and changes it from second to second.

use std::time::Instant;

use crate::copy::Stores;

/// Shorter writes are over before their stores have left the core, so timing says nothing about them.
const SHORTEST: usize = 4096;
/// One write in this many is timed.
const SAMPLED: u32 = 4;
/// One in this many tries the way that is not in use.
const TRIED: u32 = 64;

pub(super) struct Gauge {
    /// Nanoseconds a KiB, by [`Stores`].
    cost: [u32; 2],
    writes: u32,
}

impl Default for Gauge {
    fn default() -> Self {
        Self { cost: [40, 60], writes: 0 }
    }
}

impl Gauge {
    /// Calls `write`, which writes `len` bytes in the way that it is given.
    #[inline(always)]
    pub(super) fn write(&mut self, len: usize, write: impl FnOnce(Stores)) {
        let (stores, started) = if len < SHORTEST { (Stores::Cached, None) } else { self.choose() };
        write(stores);
        if let Some(started) = started {
            self.record(
                stores,
                (started.elapsed().as_nanos() as u64 * 1024 / len as u64).try_into().unwrap_or(u32::MAX),
            );
        }
    }

    fn choose(&mut self) -> (Stores, Option<Instant>) {
        self.writes = self.writes.wrapping_add(1);
        let [cached, streaming] = self.cost;
        // Streaming also makes the reader fetch from memory, which is not timed here, so it must win by a wide margin.
        let streams = (cached / 5 > streaming / 2) != self.writes.is_multiple_of(TRIED);
        (
            if streams { Stores::Streaming } else { Stores::Cached },
            self.writes.is_multiple_of(SAMPLED).then(Instant::now),
        )
    }

    /// Page faults and interrupts only ever add time, so a quick sample is believed at once and a slow one by degrees.
    fn record(&mut self, stores: Stores, sample: u32) {
        let cost = &mut self.cost[stores as usize];
        *cost = sample.min(cost.saturating_add(*cost / 2 + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 640 writes stream, when each kind costs this much.
    fn streamed(gauge: &mut Gauge, cost: [u32; 2]) -> usize {
        let write = |_: &u32| {
            let (stores, timed) = gauge.choose();
            timed.inspect(|_| gauge.record(stores, cost[stores as usize]));
            stores == Stores::Streaming
        };
        (0..640).filter(write).count()
    }

    #[test]
    fn it_follows_the_machine_and_ignores_a_hiccup() {
        let (near, far, mut gauge) = ([70, 45], [280, 70], Gauge::default());
        assert_eq!(streamed(&mut gauge, near), 10);
        gauge.record(Stores::Cached, 1_000_000);
        assert_eq!(streamed(&mut gauge, near), 10);
        assert!(streamed(&mut gauge, far) > 600);
        assert!(streamed(&mut gauge, near) < 80);
    }
}
