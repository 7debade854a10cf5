//! A long single copy that both sides work on. The receiver reads pieces, while a sender with nothing else to do writes others.
//!
//! The receiver describes the copy in the sender's area, and both claim pieces from one counter. So the receiver waits for
//! the sender only if that has begun a piece.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::single_copy_tuner::Timing;
use super::{Direction, Doorbell, Shm};
use crate::memory::IoVec;
use crate::transport::{Handler, Posted, Registration, RemoteAddress, Token};

/// A shorter piece would not pay for its system call.
const SHORTEST_PIECE: usize = 64 << 10;
const MOST_PIECES: usize = 16;

/// All zeros is no copy. The receiver changes nothing until every piece that has been claimed is finished.
#[repr(C)]
pub(super) struct SharedCopy {
    /// One more than the receiver's local rank.
    receiver: AtomicU32,
    /// The pieces from 1 up to this one are free. The receiver has copied piece 0 by itself.
    unclaimed: AtomicU32,
    /// How many pieces the sender has finished, and how many of those it could not copy.
    finished: AtomicU32,
    failed: AtomicU32,
    len: AtomicU64,
    source: AtomicU64,
    /// A [`RemoteAddress`] in the receiver.
    destination: [AtomicU64; 2],
}

impl SharedCopy {
    fn claim(&self) -> Option<usize> {
        self.unclaimed.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1)).ok().map(|piece| piece as usize)
    }
}

fn piece_bytes(len: usize) -> usize {
    len.div_ceil(MOST_PIECES).max(SHORTEST_PIECE)
}

/// The offset and the length of a piece of `len` bytes.
fn locate(len: usize, piece: usize) -> (usize, usize) {
    let offset = piece * piece_bytes(len);
    (offset, piece_bytes(len).min(len - offset))
}

/// A copy of which this process, its receiver, has done its part.
pub(super) struct AwaitedCopy {
    sender: usize,
    source: RemoteAddress,
    into: IoVec,
    /// How many pieces the sender has claimed.
    claimed: u32,
    has_failed: bool,
    timing: Option<Timing>,
    token: Token,
    is_aborted: bool,
}

impl Shm {
    /// Reads a long message from the process `sender`, which may help.
    pub(super) fn read_message(
        &mut self,
        (sender, source): (usize, RemoteAddress),
        into: IoVec,
        timing: Option<Timing>,
        token: Token,
    ) -> Posted {
        let (shared, len) = (&self.areas[sender].shared_copy.0, into.len());
        let read = |shm: &mut Self, (offset, len)| {
            shm.copy_with(sender, Direction::FromPeer, source.offset(offset), into.slice(offset, len))
        };
        if !read(self, locate(len, 0)) {
            return Posted::Unsupported;
        }
        let (done, mut left) = (locate(len, 0).1, len.div_ceil(piece_bytes(len)) as u32 - 1);
        let may_share = left > 1 && self.oversubscribed_cores().is_none();
        if !may_share || shared.receiver.compare_exchange(0, self.me as u32 + 1, Acquire, Relaxed).is_err() {
            let is_done = read(self, (done, len - done));
            self.single_copy_tuner.record(timing, len);
            return if is_done { Posted::Completed } else { Posted::Unsupported };
        }
        let RemoteAddress { address, rkey } = Registration::shareable(into).remote;
        let words = [&shared.len, &shared.source, &shared.destination[0], &shared.destination[1]];
        words
            .into_iter()
            .zip([len as u64, source.address, address, rkey])
            .for_each(|(word, value)| word.store(value, Relaxed));
        [&shared.finished, &shared.failed].into_iter().for_each(|count| count.store(0, Relaxed));
        shared.unclaimed.store(left, Release);
        let mut has_failed = false;
        while let Some(piece) = shared.claim() {
            (has_failed, left) = (has_failed || !read(self, locate(len, piece)), left - 1);
        }
        let awaited = AwaitedCopy { sender, source, into, claimed: left, has_failed, timing, token, is_aborted: false };
        match self.try_end(&awaited) {
            Some(true) => Posted::Completed,
            Some(false) => Posted::Unsupported,
            None => {
                self.awaited_copies.push(awaited);
                Posted::InFlight
            }
        }
    }

    /// Whether the whole message has arrived, once the sender has finished its pieces or has ended.
    fn try_end(&mut self, awaited: &AwaitedCopy) -> Option<bool> {
        let &AwaitedCopy { sender, source, into, claimed, has_failed, timing, is_aborted, .. } = awaited;
        let shared = &self.areas[sender].shared_copy.0;
        if shared.finished.load(Acquire) < claimed {
            // A child of the sender's may keep its doorbell open.
            let (area, is_unused) = (&self.areas[sender], |pid| test_kill_process(pid) == Err(Errno::SRCH));
            let has_ended = || {
                Doorbell::is_gone(area) || Pid::from_raw(area.pid.load(Relaxed).cast_signed()).is_some_and(is_unused)
            };
            return (is_aborted && has_ended()).then_some(false);
        }
        let is_whole = !has_failed && shared.failed.load(Relaxed) == 0;
        shared.receiver.store(0, Release);
        self.single_copy_tuner.record(timing, into.len());
        Some(is_whole || self.copy_with(sender, Direction::FromPeer, source, into))
    }

    /// Reports the copies whose senders have finished. Returns whether there were any.
    #[cold]
    pub(super) fn poll_awaited_copies(&mut self, handler: &mut impl Handler) -> bool {
        let (count, mut awaited) = (self.awaited_copies.len(), std::mem::take(&mut self.awaited_copies));
        awaited.retain(|copy| {
            let Some(is_whole) = self.try_end(copy) else { return true };
            handler
                .on_completion(copy.token, if is_whole { Ok(()) } else { Err("its memory cannot be read".to_owned()) });
            false
        });
        self.awaited_copies = awaited;
        self.awaited_copies.len() < count
    }

    /// The sender may be writing, so the copy ends only once that has finished or died.
    pub(super) fn abort_copy(&mut self, token: Token) {
        self.awaited_copies.iter_mut().filter(|copy| copy.token == token).for_each(|copy| copy.is_aborted = true);
    }

    /// Whether a receiver of one of this process's messages has pieces to spare.
    #[inline(always)]
    pub(super) fn is_help_wanted(&self) -> bool {
        self.areas[self.me].shared_copy.0.unclaimed.load(Relaxed) > 0
    }

    /// Writes pieces into that receiver's buffer, for as long as any are free.
    #[cold]
    pub(super) fn help_receiver(&mut self) {
        let (shared, mut alive) = (&self.areas[self.me].shared_copy.0, None);
        let receiver = || (shared.receiver.load(Relaxed) as usize).checked_sub(1);
        while receiver().is_some_and(|receiver| self.is_readable(receiver))
            && let Some(piece) = shared.claim()
        {
            let receiver = receiver().expect("it waits for the piece");
            // The process id of a receiver that has died may be another's by now, and the send's buffer may be freed.
            alive = Some(receiver).filter(|_| alive == Some(receiver) || !Doorbell::is_gone(&self.areas[receiver]));
            let (offset, len) = locate(shared.len.load(Relaxed) as usize, piece);
            let [address, rkey] = shared.destination.each_ref().map(|word| word.load(Relaxed));
            let start = std::ptr::with_exposed_provenance_mut(shared.source.load(Relaxed) as usize + offset);
            // SAFETY: it is a part of a send's buffer. The send ends on the receiver's FIN, which follows this piece.
            let source = unsafe { IoVec::new(start, len) };
            if alive.is_none()
                || !self.copy_with(receiver, Direction::ToPeer, RemoteAddress { address, rkey }.offset(offset), source)
            {
                shared.failed.fetch_add(1, Relaxed);
            }
            shared.finished.fetch_add(1, Release);
        }
    }
}
