//! Biased locking. Many programs ask for `MPI_THREAD_MULTIPLE` and then call MPI from one thread, which can do without a lock.
//!
//! The first thread to enter becomes the owner. It enters by setting a flag and checking that it is still the owner, with no
//! locked instruction. The first other thread revokes the bias for good: it takes the ownership away, has the kernel run on the
//! owner's core the fence that the owner left out, and waits for the flag to clear.

use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

/// No thread has these ids.
const UNCLAIMED: usize = 0;
const REVOKED: usize = 1;

/// Lets one thread into critical sections without their lock, until a second thread wants in.
pub struct Bias {
    owner: AtomicUsize,
    is_entered: AtomicBool,
    revocation: Once,
}

/// No other thread is in a critical section while this lasts.
pub struct Biased<'a>(&'a Bias);

/// A thread that gets an id again has seen all that its last bearer did.
#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

impl Bias {
    /// One that no thread has entered.
    #[expect(clippy::new_without_default, reason = "its users need a constant")]
    pub const fn new() -> Self {
        Self { owner: AtomicUsize::new(UNCLAIMED), is_entered: AtomicBool::new(false), revocation: Once::new() }
    }

    /// On `None` the owner has left for good, and the caller must keep other threads out in the usual way.
    #[inline(always)]
    pub fn enter(&self) -> Option<Biased<'_>> {
        if self.revocation.is_completed() {
            return None;
        }
        let me = this_thread();
        if self.owner.load(Relaxed) == me || self.claim(me) {
            let biased = self.enter_alone();
            compiler_fence(SeqCst);
            if self.owner.load(Relaxed) == me {
                return Some(biased);
            }
        }
        self.revoke();
        None
    }

    /// Enters for a caller that knows itself to be the only thread that can.
    ///
    /// # Panics
    /// If a thread has entered already.
    #[inline(always)]
    pub(crate) fn enter_alone(&self) -> Biased<'_> {
        self.try_enter_alone()
            .expect("Rankwise was called from inside itself, or from two threads without MPI_THREAD_MULTIPLE")
    }

    /// The same, with `None` in place of the panic.
    #[inline(always)]
    pub(crate) fn try_enter_alone(&self) -> Option<Biased<'_>> {
        (!self.is_entered.load(Relaxed)).then(|| {
            self.is_entered.store(true, Relaxed);
            Biased(self)
        })
    }

    #[cold]
    fn claim(&self, me: usize) -> bool {
        membarrier_query().contains_command(MembarrierCommand::PrivateExpedited)
            && self.owner.compare_exchange(UNCLAIMED, me, Relaxed, Relaxed).is_ok()
    }

    /// Returns once the owner has left, never to enter again. The caller has not entered.
    #[cold]
    pub(crate) fn revoke(&self) {
        self.revocation.call_once(|| {
            if [UNCLAIMED, this_thread()].contains(&self.owner.swap(REVOKED, SeqCst)) {
                return;
            }
            // After the fence, either this thread sees the owner's flag, or the owner sees that it is one no longer. A process's
            // first registration may take some milliseconds, which is why it is left until now.
            membarrier(MembarrierCommand::RegisterPrivateExpedited)
                .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited))
                .expect("the kernel has offered this fence");
            while self.is_entered.load(Acquire) {
                std::thread::sleep(Duration::from_micros(20));
            }
        });
    }
}

impl Drop for Biased<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_entered.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::thread;

    use super::*;

    #[test]
    fn the_first_thread_is_the_owner_until_another_enters() {
        let bias = Bias::new();
        assert!(bias.enter().is_some() && bias.enter().is_some());
        assert!(thread::scope(|scope| scope.spawn(|| bias.enter().is_none()).join().unwrap()));
        assert!(bias.enter().is_none());
    }

    #[test]
    fn a_revocation_waits_for_the_owner_to_leave() {
        let (bias, has_left) = (Bias::new(), AtomicBool::new(false));
        let biased = bias.enter().unwrap();
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| assert!(bias.enter().is_none() && has_left.load(Relaxed)));
            }
            thread::sleep(Duration::from_millis(100));
            has_left.store(true, Relaxed);
            drop(biased);
        });
    }

    #[test]
    fn no_increment_is_lost_while_the_bias_is_revoked() {
        for _ in 0..300 {
            let (bias, lock, count) = (Bias::new(), Mutex::new(()), AtomicUsize::new(0));
            let increment = |_| {
                let _held = bias.enter().ok_or_else(|| lock.lock());
                count.store(count.load(Relaxed) + 1, Relaxed);
            };
            thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| (0..20_000).for_each(increment))));
            assert_eq!(count.into_inner(), 60_000);
        }
    }
}
