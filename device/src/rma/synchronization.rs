//! Epochs by active messages: locks, posts and completes, and the flushes that end an epoch.

use smallvec::SmallVec;

use super::lock_queue::Waiter;
use super::wire::{LockState, Record};
use super::{Flush, OneSided, RemoteWindow, Rma, WindowId};
use crate::am::Worker;
use crate::error::Error;
use crate::peer::PeerId;

/// The type of a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// `MPI_LOCK_SHARED`.
    Shared,
    /// `MPI_LOCK_EXCLUSIVE`.
    Exclusive,
}

/// What one member of a window tells another of an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The target has opened an exposure epoch.
    Post,
    /// The origin has closed the matching access epoch.
    Complete,
    /// The origin gives up its lock.
    Unlock,
}

/// What a call on a window waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WindowWait {
    /// The lock of `target`, with a process that holds it if one is known.
    Lock {
        target: PeerId,
        holder: Option<PeerId>,
    },
    Notice(Notice, PeerId),
    /// Operations at this target.
    Operations(PeerId),
    /// Nothing: the program polls mapped memory, or just uses it.
    Polling,
}

/// A flush of some targets, with a notice that is to follow the operations at each.
pub(crate) struct Release<'a> {
    targets: &'a [RemoteWindow],
    notice: Option<Notice>,
    is_remote: bool,
    /// For the first target that has no flush yet, the operations that its notice must not overtake.
    barrier: Option<u64>,
    flushes: SmallVec<[Flush; 2]>,
    finished: usize,
    error: Option<Error>,
}

impl<'a> Release<'a> {
    #[inline]
    pub(crate) fn new(targets: &'a [RemoteWindow], notice: Option<Notice>, is_remote: bool) -> Self {
        Self { targets, notice, is_remote, barrier: None, flushes: SmallVec::new(), finished: 0, error: None }
    }
}

impl Rma {
    pub(super) fn on_lock(&mut self, worker: &mut Worker, id: WindowId, waiter: Waiter) {
        if let Some(window) = self.windows.get_mut(&id) {
            window.lock.waiters.push_back(waiter);
            self.grant_locks(worker, id);
        } else {
            self.reply(worker, waiter.peer, Record::LockState { window: waiter.reply_to, state: LockState::Freed });
        }
    }

    pub(super) fn grant_locks(&mut self, worker: &mut Worker, id: WindowId) {
        while let Some((waiter, failed)) = self.window(id).lock.next(worker.failures().keys().copied()) {
            let state = failed.map_or(LockState::Granted, |holder| LockState::HolderFailed(self.rank_in(id, holder)));
            self.reply(worker, waiter.peer, Record::LockState { window: waiter.reply_to, state });
        }
    }

    fn rank_in(&mut self, id: WindowId, member: PeerId) -> u32 {
        self.window(id).members.iter().take_while(|&&other| other != member).count() as u32
    }

    /// An unlock is not waited for, so it may come after its window has been freed.
    pub(super) fn on_notice(&mut self, worker: &mut Worker, peer: PeerId, id: WindowId, notice: Notice) {
        let Some(window) = self.windows.get_mut(&id) else { return };
        if notice == Notice::Unlock {
            window.lock.release(peer);
            self.grant_locks(worker, id);
        } else {
            *window.notices[notice as usize].entry(peer).or_default() += 1;
        }
    }

    pub(super) fn on_lock_state(&mut self, target: PeerId, id: WindowId, state: LockState) {
        if let Some(known) = self.windows.get_mut(&id).and_then(|window| window.locks.get_mut(&target)) {
            *known = Some(state);
        }
    }

    /// The call in a hang report, and the processes that it waits for.
    pub(crate) fn describe_wait(&self, id: WindowId, wait: WindowWait) -> (String, Vec<PeerId>) {
        let window = self.describe(id);
        let (call, awaited) = match wait {
            WindowWait::Polling => return (format!("repeated flushes of {window}"), Vec::new()),
            WindowWait::Lock { target, holder: Some(holder) } => {
                (format!("a wait for the lock on rank {target} in {window} (held by rank {holder})"), holder)
            }
            WindowWait::Lock { target, holder: None } => {
                (format!("a wait for the lock on rank {target} in {window}"), target)
            }
            WindowWait::Notice(Notice::Post, peer) => (format!("MPI_Win_start on {window} (needs MPI_Win_post)"), peer),
            WindowWait::Notice(_, peer) => (format!("MPI_Win_wait on {window} (needs MPI_Win_complete)"), peer),
            WindowWait::Operations(peer) => (format!("a wait for operations on {window}"), peer),
        };
        (call, vec![awaited])
    }
}

impl OneSided<'_> {
    /// Returns `false` if there is no room now.
    fn push_notice(&mut self, peer: PeerId, record: &Record) -> bool {
        let sizes = self.frame_sizes(peer);
        self.push_record(peer, sizes, (record, 0), |_, _| {})
    }

    /// Asks for a lock unless some thread has, and returns the outcome once there is one.
    pub(crate) fn poll_lock(
        &mut self,
        id: WindowId,
        target: RemoteWindow,
        (mode, may_overtake): (LockMode, bool),
    ) -> Result<Result<(), Error>, WindowWait> {
        let peer = target.peer;
        let failure = self.failure(peer);
        let window = self.rma.window(id);
        let member = |rank: u32| window.members.get(rank as usize).copied();
        let error = match (window.locks.get(&peer).copied(), failure) {
            (_, Some(error)) => error,
            (Some(Some(LockState::Granted)), _) => return Ok(Ok(())),
            (Some(Some(LockState::HolderFailed(rank))), _) => Error::lock_holder_failed(member(rank).unwrap_or(peer)),
            (Some(Some(LockState::Freed)), _) => self.worker.failure_among(&window.members).unwrap_or_else(|| {
                Error::OutsideWindow(format!("rank {peer} of the job has freed the window, since a call failed there"))
            }),
            (Some(Some(LockState::HeldBy(rank))), _) => {
                return Err(WindowWait::Lock { target: peer, holder: member(rank) });
            }
            (asked, _) => {
                if asked.is_none()
                    && self.push_notice(peer, &Record::Lock { window: target.id, mode, may_overtake, reply_to: id })
                {
                    self.rma.window(id).locks.insert(peer, None);
                    self.send_batch(peer);
                }
                return Err(WindowWait::Lock { target: peer, holder: None });
            }
        };
        window.locks.remove(&peer);
        Ok(Err(error))
    }

    /// Tells those that wait for this process's locks who holds them, for hang reports, and lets requests overtake again. It is
    /// done only now and then.
    pub(crate) fn review_lock_queues(&mut self) {
        let contended = self.rma.windows.iter().filter(|(_, window)| !window.lock.waiters.is_empty());
        for (id, holder) in Vec::from_iter(contended.filter_map(|(&id, window)| Some((id, window.lock.holder()?)))) {
            self.rma.window(id).lock.allow_overtaking();
            self.rma.grant_locks(self.worker, id);
            let state = LockState::HeldBy(self.rma.rank_in(id, holder));
            let untold = self.rma.window(id).lock.waiters.iter_mut().filter_map(|waiter| {
                (waiter.told.replace(holder) != Some(holder)).then_some((waiter.peer, waiter.reply_to))
            });
            for (peer, window) in Vec::from_iter(untold) {
                self.rma.reply(self.worker, peer, Record::LockState { window, state });
            }
        }
    }

    /// Sends a post, without waiting for it to leave. Returns `None` if there is no room now.
    pub(crate) fn post(&mut self, RemoteWindow { peer, id }: RemoteWindow) -> Option<Result<(), Error>> {
        if let Some(error) = self.failure(peer) {
            return Some(Err(error));
        }
        self.push_notice(peer, &Record::Notice { window: id, notice: Notice::Post }).then(|| {
            self.send_batch(peer);
            Ok(())
        })
    }

    /// Takes one `notice` of each of `members`, once all have come. Those before `cursor` are known to have.
    pub(crate) fn take_notices(
        &mut self,
        id: WindowId,
        notice: Notice,
        (members, cursor): (&[RemoteWindow], &mut usize),
    ) -> Result<Result<(), Error>, WindowWait> {
        let arrived = &self.rma.windows[&id].notices[notice as usize];
        *cursor += members[*cursor..].iter().take_while(|member| arrived.contains_key(&member.peer)).count();
        let outcome = match members.get(*cursor) {
            Some(member) => Err(self.failure(member.peer).ok_or(WindowWait::Notice(notice, member.peer))?),
            None => Ok(()),
        };
        let arrived = &mut self.rma.window(id).notices[notice as usize];
        for member in members {
            if let Some(count) = arrived.remove(&member.peer).filter(|&count| count > 1) {
                arrived.insert(member.peer, count - 1);
            }
        }
        Ok(outcome)
    }

    /// The targets at which operations on a window may be unfinished, in no order.
    pub(crate) fn unsettled(&mut self, id: WindowId) -> SmallVec<[RemoteWindow; 4]> {
        let Rma { windows, peers, .. } = self.rma;
        let touched = &mut windows.get_mut(&id).expect("a window's id is used until it is closed").touched;
        touched.retain(|&peer, _| peers.get(peer).is_some_and(|state| !state.outgoing.is_settled()));
        touched.iter().map(|(&peer, &id)| RemoteWindow { peer, id }).collect()
    }

    /// Goes on with a release, and returns its first error once it is over at all its targets.
    #[inline]
    pub(crate) fn poll_release(
        &mut self,
        id: WindowId,
        release: &mut Release,
    ) -> Result<Result<(), Error>, WindowWait> {
        while let Some(&RemoteWindow { peer, id: window }) = release.targets.get(release.flushes.len()) {
            if let Some(notice) = release.notice.filter(|_| self.failure(peer).is_none()) {
                let outgoing = &self.rma.peer(peer).outgoing;
                if !outgoing.has_completed_before(*release.barrier.get_or_insert(outgoing.unordered_until()))
                    || !self.push_notice(peer, &Record::Notice { window, notice })
                {
                    return Err(WindowWait::Operations(peer));
                }
            }
            if release.notice == Some(Notice::Unlock) {
                self.rma.window(id).locks.remove(&peer);
            }
            release.barrier = None;
            release.flushes.push(self.begin_flush(peer, release.is_remote));
        }
        while let Some(flush) = release.flushes.get(release.finished) {
            let outcome = self.poll_flush(flush, release.targets[release.finished].id);
            if let Err(error) = outcome.ok_or(WindowWait::Operations(flush.peer))? {
                release.error.get_or_insert(error);
            }
            release.finished += 1;
        }
        Ok(release.error.take().map_or(Ok(()), Err))
    }
}
