//! Short messages on a device that needs no lock.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;

use super::{Device, Tripwire};

use crate::{Engine, Label, Memory, Request};

impl Device {
    #[inline(always)]
    fn unlocked<R>(&self, action: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        let state = self.state.get();
        // SAFETY: no other thread is here, and only `entered` is touched until it shows that this thread is not either.
        unsafe {
            if self.alone.load(Relaxed) == 0 || (*state).entered {
                return None;
            }
            (*state).entered = true;
            let tripwire = Tripwire(&self.launcher);
            let result = action(&mut (*state).engine);
            let _ = ManuallyDrop::new(tripwire);
            (*state).entered = false;
            result
        }
    }

    /// Does all of a standard send if it can at once. On `false` nothing has happened; go on to [`Engine::send`].
    ///
    /// A blocking send advances the operations in flight. It needs no other pass, since a sender that never polls runs out
    /// of credits.
    ///
    /// # Safety
    /// `data` is readable.
    #[inline(always)]
    pub unsafe fn dash(&self, to: u32, rank: u32, label: Label<u32>, data: Memory, is_blocking: bool) -> bool {
        #[cold]
        #[inline(never)]
        fn advance_others(device: &Device) {
            device.advance_others();
        }
        let has_others = self.unlocked(
            #[inline(always)]
            |engine| engine.dash(to, rank, label, data).then(|| is_blocking && engine.has_unfinished()),
        );
        if has_others == Some(true) {
            advance_others(self);
        }
        has_others.is_some()
    }

    /// Starts a receive that has to wait for its message. On `None` nothing has happened; go on to [`Engine::receive`].
    ///
    /// # Safety
    /// `into` is writable, and nothing else uses it, until the receive has ended.
    #[inline(always)]
    pub unsafe fn lay(&self, from: Option<u32>, label: Label<Option<u32>>, into: Memory) -> Option<Request> {
        self.unlocked(
            #[inline(always)]
            |engine| engine.lay(from, label, into),
        )
    }

    /// Does all of a blocking receive if a short message comes soon, and gives its sender's rank, its tag and its length.
    /// On `None`, go on to [`Engine::receive`].
    ///
    /// # Safety
    /// `into` is writable, and nothing else uses it.
    #[inline(always)]
    pub unsafe fn ambush(
        &self,
        from: Option<u32>,
        label: Label<Option<u32>>,
        into: Memory,
    ) -> Option<(u32, u32, usize)> {
        self.unlocked(
            #[inline(always)]
            |engine| engine.ambush(from, label, into, self.contention.linger()),
        )
    }
}
