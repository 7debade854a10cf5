//! Requests that the caller ends itself. Each is a receive from this process, so it wakes whoever waits for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rankwise_device::Label;

use super::{Comm, PRIVATE};
use crate::{Request, Runtime, TAG_UB};

/// What ends the request that came with it.
pub struct Latch {
    alone: Arc<Comm>,
    label: Label<u32>,
}

impl Runtime {
    /// A request that ends when its latch is released.
    pub fn latch(&self) -> (Request, Latch) {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let alone = self.alone().clone();
        let label = Label { context: alone.context + PRIVATE, tag: NEXT.fetch_add(1, Ordering::Relaxed) & TAG_UB };
        // SAFETY: the buffer is empty.
        (unsafe { alone.hear::<u8>(alone.peers()[0], label, &mut []) }, Latch { alone, label })
    }
}

impl Latch {
    /// Ends the request.
    pub fn release(self) {
        // SAFETY: the buffer is empty.
        let _cannot_fail = unsafe { self.alone.tell::<u8>(self.alone.peers()[0], self.label, &[]) }.wait();
    }
}
