//! Flow control between two processes, and the sequence numbers of their frames.
//!
//! *Credits* bound the frames on their way. One returns as soon as its frame is consumed, matched or not, so they can only
//! delay a message.
//!
//! *Eager credits* bound the data that a peer sends before its receive is posted. They return when the message is matched,
//! or when the receiver charges it to the limit that all peers share. When a peer has used them, its messages switch to
//! rendezvous. Only their headers are queued then, so later messages can still match.

use super::header::Header;

/// The most that a message takes in the unexpected queue, besides its payload.
pub(crate) const QUEUE_ENTRY_BYTES: usize = 128;
/// The bytes that one eager credit stands for.
const UNIT: usize = 256;
/// What every peer is granted, however large the job, so that short sends complete while their receiver computes.
const LEAST_GRANT: u16 = 64;
/// The most that one peer is granted: 8 MiB.
const GREATEST_GRANT: u16 = 1 << 15;
/// Credits that only replies may spend, so that they need not queue behind data.
const RESERVE: u16 = 2;

/// The eager credits that a message takes.
#[inline]
fn units(len: usize) -> usize {
    (len + QUEUE_ENTRY_BYTES - 1) / UNIT + 1
}

/// Only eager messages have a cost, and the eager limit keeps it within range.
#[inline]
fn cost(len: usize) -> u16 {
    units(len) as u16
}

/// The eager credits that a receiver grants, which add up to half its limit on unexpected data. Half of that is shared
/// evenly among the job's processes, and half goes to the peers that run out.
pub(super) struct EagerBudget {
    even_share: u16,
    ungranted: usize,
}

impl EagerBudget {
    pub(super) fn new(limit_bytes: usize, processes: u32) -> Self {
        let half = limit_bytes / UNIT / 4;
        let even_share = (half / processes as usize).clamp(LEAST_GRANT.into(), GREATEST_GRANT.into()) as u16;
        Self { even_share, ungranted: half }
    }

    /// Both ends must work out the same, and another job may have another size and limit.
    pub(super) fn initial_grant(&self, is_other_job: bool) -> u16 {
        if is_other_job { LEAST_GRANT } else { self.even_share }
    }
}

/// The counters for one peer, in both directions.
///
/// Those that change together lie apart. Neighbours would be read as one word, which waits for all the stores before it.
#[repr(C)]
pub(crate) struct Credits {
    next_out: u16,
    next_in: u16,
    /// Once this many credits are owed, they are returned in a frame of their own: half of the peer's.
    update_credits: u16,
    credits: u16,
    /// The same for eager credits.
    update_eager_credits: u16,
    owed_credits: u16,
    /// The eager credits that the peer has in all.
    granted: u16,
    eager_credits: u16,
    /// The peer's eager credits that its messages in the unexpected queue hold.
    withheld: u16,
    owed_eager_credits: u16,
}

impl Credits {
    pub(super) fn new(credits: u16, granted: u16) -> Self {
        assert!(
            (4 * RESERVE..1 << 15).contains(&credits),
            "credits must outlast their reserve and fit sequence numbers"
        );
        Self {
            next_out: 0,
            next_in: 0,
            credits,
            update_credits: credits / 2,
            update_eager_credits: granted / 2,
            owed_credits: 0,
            eager_credits: granted,
            granted,
            owed_eager_credits: 0,
            withheld: 0,
        }
    }

    #[inline]
    pub(crate) fn may_send_data(&self) -> bool {
        self.credits > RESERVE
    }

    pub(super) fn has_sent(&self) -> bool {
        self.next_out != 0 || self.credits < 2 * self.update_credits
    }

    pub(super) fn may_reply(&self) -> bool {
        self.credits > 0
    }

    /// Whether the eager credits suffice for a message of `len` bytes.
    #[inline]
    pub(crate) fn has_eager(&self, len: usize) -> bool {
        cost(len) <= self.eager_credits
    }

    /// Whether all of the peer's eager credits would suffice for `len` bytes.
    pub(crate) fn grants(&self, len: usize) -> bool {
        units(len) <= self.granted.into()
    }

    #[inline]
    pub(crate) fn spend_eager(&mut self, len: usize) {
        self.eager_credits -= cost(len);
    }

    /// The header of the next frame out, which returns all credits that are owed.
    #[inline]
    pub(super) fn header(&self, (id, flags): (u8, u8), from: u32) -> Header {
        Header {
            id,
            flags,
            sequence: self.next_out,
            credits: self.owed_credits,
            eager_credits: self.owed_eager_credits,
            from,
        }
    }

    /// That frame has left.
    #[inline]
    pub(super) fn sent(&mut self, has_sequence: bool) {
        (self.owed_credits, self.owed_eager_credits) = (0, 0);
        self.next_out = self.next_out.wrapping_add(has_sequence.into());
        self.credits -= u16::from(has_sequence);
    }

    /// Only a peer that breaks the rules can make a counter wrap, which then holds up that peer alone.
    #[inline]
    pub(super) fn refill(&mut self, header: &Header) {
        self.credits = self.credits.wrapping_add(header.credits);
        self.eager_credits = self.eager_credits.wrapping_add(header.eager_credits);
    }

    /// The sequence number of the frame that is to be consumed next.
    #[inline]
    pub(super) fn expected(&self) -> u16 {
        self.next_in
    }

    #[inline]
    pub(super) fn consume(&mut self) {
        self.next_in = self.next_in.wrapping_add(1);
        self.owed_credits = self.owed_credits.wrapping_add(1);
    }

    /// An eager message of `len` bytes has met its receive on arrival.
    #[inline]
    pub(super) fn release(&mut self, len: usize) {
        self.owed_eager_credits = self.owed_eager_credits.wrapping_add(cost(len));
    }

    /// An eager message of `len` bytes has entered the unexpected queue.
    #[inline]
    pub(crate) fn withhold(&mut self, len: usize) {
        self.withheld = self.withheld.saturating_add(cost(len));
    }

    /// A message of `len` bytes has left that queue. Its eager credits may have been returned already.
    #[inline]
    pub(super) fn release_queued(&mut self, len: usize) {
        self.return_units(units(len));
    }

    /// Returns up to `bytes` worth of the eager credits that queued messages hold.
    pub(crate) fn return_withheld(&mut self, bytes: usize) {
        self.return_units(bytes / UNIT);
    }

    #[inline]
    fn return_units(&mut self, most: usize) {
        let returned = most.min(self.withheld.into()) as u16;
        self.withheld -= returned;
        self.owed_eager_credits = self.owed_eager_credits.wrapping_add(returned);
    }

    /// Doubles the peer's eager credits, as far as the budget goes.
    pub(super) fn grow_grant(&mut self, budget: &mut EagerBudget) {
        let more = usize::from(self.granted.min(GREATEST_GRANT - self.granted)).min(budget.ungranted) as u16;
        budget.ungranted -= usize::from(more);
        self.granted += more;
        self.update_eager_credits = self.granted / 2;
        self.owed_eager_credits = self.owed_eager_credits.saturating_add(more);
    }

    /// Whether so much is owed that it should not wait to be piggybacked on another frame.
    #[inline]
    pub(super) fn is_update_due(&self) -> bool {
        self.owed_credits >= self.update_credits || self.owed_eager_credits >= self.update_eager_credits
    }
}
