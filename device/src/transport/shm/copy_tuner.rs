//! The copy tuner, which chooses between cached and streaming (non-temporal) stores for long writes into shared memory
//! by timing both as it goes.
//!
//! Between cores that share a cache, a transfer is about twice as quick with cached stores. Between chiplets or sockets
//! each cached store must first take its line back from the reader, and streaming is twice as quick. A virtual machine
//! hides which is the case, and changes it from second to second.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::cost_estimate::CostEstimate;
use crate::memory::Stores;

/// Shorter writes are quicker cached, however far the reader is.
const SHORTEST: usize = 1280;
/// Below this, a write's time is more latency than bandwidth, so such writes have an estimate of their own.
const LONG: usize = 4096;

pub(super) struct CopyTuner {
    short: CostEstimate,
    long: CostEstimate,
}

impl Default for CopyTuner {
    /// Streaming also makes the reader fetch from memory, which is not timed here. Hence the wide margins.
    fn default() -> Self {
        Self { short: CostEstimate::new(16, 6), long: CostEstimate::new(4, 8) }
    }
}

impl CopyTuner {
    /// The nanoseconds that a KiB of a long copy takes.
    pub(super) fn cost_of_copy(&self) -> u32 {
        self.long.usual_cost()
    }

    /// Calls `write`, which writes `len` bytes in the way that it is given.
    #[inline(always)]
    pub(super) fn write(&mut self, len: usize, write: impl FnOnce(Stores)) {
        let estimate = if len < LONG { &mut self.short } else { &mut self.long };
        let (streams, started) = if len < SHORTEST { (false, None) } else { estimate.choose() };
        write(if streams { Stores::Streaming } else { Stores::Cached });
        if let Some(started) = started {
            if len < LONG {
                // Such a write is over before its stores have left the core.
                fence(SeqCst);
            }
            estimate.record(streams, started, len);
        }
    }
}
