//! Windows: opening and closing them, their operations, and their epochs.

use std::ops::Range;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::periodic::Caller;
use super::{Device, State};
use crate::diagnostics::Awaiting;
use crate::error::Error;
use crate::peer::PeerId;
use crate::request::Started;
use crate::rma::{
    Access, ControlBlock, Exposure, Issue, LockMode, MappedLocks, MappedPart, Notice, OneSided, Registered, Release,
    RemoteWindow, Rma, RmaCounters, WindowId, WindowWait,
};

/// A rank that has waited this long for a lock in shared memory goes ahead of those that have not.
const STARVING: Duration = Duration::from_millis(1);

impl State {
    #[inline(always)]
    pub(super) fn one_sided<R>(&mut self, body: impl FnOnce(&mut OneSided) -> R) -> R {
        OneSided::with(&mut self.layers.messaging, body)
    }

    /// Whether the process has ever had a window.
    pub(super) fn has_one_sided(&self) -> bool {
        self.layers.messaging.worker.one_sided.is_some()
    }

    /// The answer of `poll`, or else it notes what that waits for.
    #[inline(always)]
    fn poll_window<R>(&mut self, id: WindowId, poll: impl FnOnce(&mut OneSided) -> Result<R, WindowWait>) -> Option<R> {
        self.one_sided(poll).map_err(|wait| self.diagnostics.hangs.awaiting.set(Awaiting::Window(id, wait))).ok()
    }
}

impl Device {
    #[inline(always)]
    fn wait_on_window<R>(&self, id: WindowId, mut poll: impl FnMut(&mut OneSided) -> Result<R, WindowWait>) -> R {
        self.wait_for_state(Caller::Waits(None), |state| state.poll_window(id, &mut poll))
    }

    /// Names a rank's part of a window in this process's address space.
    ///
    /// # Safety
    /// The control block and the part's memory stay valid for as long as the result or any copy of it is used.
    pub unsafe fn mapped_part(&self, base: *mut u8, control: NonNull<ControlBlock>) -> MappedPart {
        // SAFETY: this function asks the same of its caller.
        unsafe { MappedPart::new(base, control, self.local_process) }
    }

    /// Lets peers reach a part of a window by active messages.
    ///
    /// # Safety
    /// The part has `size` bytes, which peers may read and write until the window is closed.
    pub unsafe fn open_window(&self, exposure: Exposure) -> WindowId {
        self.start(|state| state.one_sided(|rma| rma.open(exposure)))
    }

    /// Whether windows that span hosts are worth registering. All ranks get the same answer.
    pub fn has_adapter(&self) -> bool {
        self.start(|state| state.one_sided(|rma| rma.has_adapter()))
    }

    /// Lets adapters reach this process's part of a window, if it can be registered. Its memory `is_shared` if it is a
    /// shared mapping.
    pub fn register_window(&self, id: WindowId, is_shared: bool) -> Option<Registered> {
        self.start(|state| state.one_sided(|rma| rma.register(id, is_shared)))
    }

    /// No peer can reach the window's memory after this, except through a mapping of its own.
    pub fn close_window(&self, id: WindowId) {
        self.start(|state| state.one_sided(|rma| rma.close(id)));
    }

    /// Has this host's other ranks reach this process's windows only by active messages from now on, which are checked. It is
    /// for a window that is closed while they may still have epochs open.
    pub fn refuse_single_copies(&self) {
        self.local_process.refuse_single_copies();
    }

    /// Gives a window the name that reports call it by.
    pub fn name_window(&self, id: WindowId, name: String) {
        self.start(|state| state.one_sided(|rma| rma.set_name(id, name)));
    }

    /// Adds these addresses to a dynamic window.
    ///
    /// # Safety
    /// Peers may read and write them until they are detached or the window is closed.
    pub unsafe fn attach(&self, id: WindowId, region: Range<usize>) {
        self.start(|state| state.one_sided(|rma| rma.attach(id, region)));
    }

    /// Removes the region that begins at `start` from a dynamic window, if it has one.
    pub fn detach(&self, id: WindowId, start: usize) {
        self.start(|state| state.one_sided(|rma| rma.detach(id, start)));
    }

    /// Issues an operation, and waits only while there is no room for it. Unless it has a request, its buffers are in use
    /// until the next flush.
    pub fn access(&self, access: &Access) -> Started {
        let mut issue = Issue::new(access);
        // The first try makes no progress, which would send the batch before it is full.
        self.start(|state| state.one_sided(|rma| rma.issue(&mut issue))).unwrap_or_else(|| {
            // Nothing wakes this rank when a FIFO that others have filled has room again.
            self.start(|state| state.shared_memory_waits += 1);
            let started = self.wait_on_window(access.window, |rma| {
                rma.issue(&mut issue).ok_or(WindowWait::Operations(access.target.peer))
            });
            self.start(|state| state.shared_memory_waits -= 1);
            started
        })
    }

    /// Completes the operations at `targets`: there if it `is_remote`, and otherwise at the origin. The `notice` follows
    /// them to each.
    pub fn flush(
        &self,
        id: WindowId,
        targets: &[RemoteWindow],
        notice: Option<Notice>,
        is_remote: bool,
    ) -> Result<(), Error> {
        let mut release = Release::new(targets, notice, is_remote);
        self.wait_on_window(id, |rma| rma.poll_release(id, &mut release))
    }

    /// As [`flush`](Self::flush), at every target that has unfinished operations.
    pub fn flush_all(&self, id: WindowId, is_remote: bool) -> Result<(), Error> {
        let targets = self.start(|state| state.one_sided(|rma| rma.unsettled(id)));
        self.flush(id, &targets, None, is_remote)
    }

    /// Waits for a lock that the target keeps. Any number of threads may wait for the same one. A shared one
    /// `may_overtake` the exclusive ones that are waited for.
    pub fn lock(&self, id: WindowId, target: RemoteWindow, mode: LockMode, may_overtake: bool) -> Result<(), Error> {
        self.wait_on_window(id, |rma| rma.poll_lock(id, target, (mode, may_overtake)))
    }

    /// Waits for the lock of the rank `target`, in a window that all its `members` have mapped.
    pub fn lock_mapped(
        &self,
        id: WindowId,
        (locks, members): (&MappedLocks, &[PeerId]),
        target: usize,
        mode: LockMode,
    ) -> Result<(), Error> {
        let (began, mut is_starving) = (Instant::now(), false);
        self.start(|state| state.shared_memory_waits += 1);
        let outcome = self.wait_for_state(Caller::Waits(None), |state| {
            if locks.try_lock(target, mode, is_starving) {
                return Some(Ok(()));
            }
            if !is_starving {
                is_starving = began.elapsed() > STARVING;
                return is_starving.then(|| locks.set_starving(target, true)).and(None);
            }
            let (worker, holders) =
                (&state.layers.messaging.worker, || locks.holders(target).map(|rank| members[rank]));
            let wait = WindowWait::Lock { target: members[target], holder: holders().next() };
            state.diagnostics.hangs.awaiting.set(Awaiting::Window(id, wait));
            // A rank may have died between taking the lock and marking it.
            let unmarked = || holders().next().is_none().then(|| worker.failure_among(members)).flatten();
            let failed = holders().find(|holder| worker.failures().contains_key(holder)).map(Error::lock_holder_failed);
            failed.or_else(|| unmarked().filter(|_| began.elapsed() > 1000 * STARVING)).map(Err)
        });
        if is_starving {
            locks.set_starving(target, false);
        }
        self.start(|state| state.shared_memory_waits -= 1);
        outcome
    }

    /// Tells `origins` that this process has opened an exposure epoch for them.
    pub fn post(&self, id: WindowId, origins: &[RemoteWindow]) -> Result<(), Error> {
        let post = |&origin: &RemoteWindow| {
            self.wait_on_window(id, |rma| rma.post(origin).ok_or(WindowWait::Operations(origin.peer)))
        };
        origins.iter().map(post).fold(Ok(()), Result::and)
    }

    /// Takes a post or a complete from each of `members`. Unless it `is_blocking`, there is no result if some are missing.
    pub fn take_notices(
        &self,
        id: WindowId,
        notice: Notice,
        members: &[RemoteWindow],
        is_blocking: bool,
    ) -> Option<Result<(), Error>> {
        let mut cursor = 0;
        let poll = |rma: &mut OneSided| rma.take_notices(id, notice, (members, &mut cursor));
        if is_blocking {
            Some(self.wait_on_window(id, poll))
        } else {
            self.test_state(|state| state.poll_window(id, poll))
        }
    }

    /// Makes progress once for a rank that polls mapped memory, and yields if it shares its core. It is an error if `target`
    /// has failed.
    pub fn advance_polling(&self, id: WindowId, target: Option<PeerId>) -> Result<(), Error> {
        let failure = self.test_state(|state| {
            state.diagnostics.hangs.awaiting.set(Awaiting::Window(id, WindowWait::Polling));
            state.layers.messaging.worker.failure_among(target.as_slice())
        });
        failure.map_or(Ok(()), Err)
    }

    /// How the operations that went through [`access`](Self::access) were carried out.
    pub fn rma_counters(&self) -> RmaCounters {
        self.locked(|state| Rma::of(&state.layers.messaging.worker).map(|rma| rma.counters).unwrap_or_default())
    }
}
