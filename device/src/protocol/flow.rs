//! Flow control between two processes.
//!
//! *Credits* bound the frames on their way. One returns as soon as its frame is consumed, matched or not, so they can
//! only delay. The *allowance*, a peer's eager credits, bounds the data that it sends without asking. It returns when the
//! message is matched, or when the receiver [charges it](super::buffering) to the limit that all peers share. A sender
//! that has run out sends envelopes alone, so matching never stops.

use super::unexpected::ENTRY_BYTES;
use super::wire::Prefix;

/// Allowances are counted in units of this many bytes.
const UNIT: usize = 256;
/// What every peer is granted, however large the job, so that short sends complete while their receiver computes.
const FLOOR: u16 = 64;
/// The most that one peer is granted: 8 MiB.
const CEILING: u16 = 1 << 15;
/// Credits that only answers may spend, so that they need not queue behind data.
const RESERVE: u16 = 2;

/// The units that a message takes in the unexpected queue.
#[inline]
fn units(len: usize) -> usize {
    (len + ENTRY_BYTES - 1) / UNIT + 1
}

/// Only eager messages have a cost, and the limit on those keeps it within range.
#[inline]
fn cost(len: usize) -> u16 {
    units(len) as u16
}

/// The allowances that a receiver grants, which add up to half its limit on unexpected data. Half of that is dealt out
/// evenly, and half goes to the peers that run short.
pub(super) struct Budget {
    opening: u16,
    undealt: usize,
}

impl Budget {
    pub(super) fn new(limit_bytes: usize, processes: u32) -> Self {
        let half = limit_bytes / UNIT / 4;
        Self { opening: (half / processes as usize).clamp(FLOOR.into(), CEILING.into()) as u16, undealt: half }
    }
}

/// The counters for one peer, in both directions.
///
/// Those that change together lie apart. Neighbours would be read as one word, which waits for all the stores before it.
#[repr(C)]
pub(super) struct Flow {
    next_out: u16,
    next_in: u16,
    credits: u16,
    window: u16,
    owed_credits: u16,
    allowance: u16,
    granted: u16,
    owed_allowance: u16,
    /// The part of the peer's allowance that its messages in the unexpected queue hold.
    withheld: u16,
}

impl Flow {
    pub(super) fn new(window: u16, budget: &Budget) -> Self {
        assert!((4 * RESERVE..1 << 15).contains(&window), "a window must outlast its reserve and fit frame numbers");
        let granted = budget.opening;
        Self {
            next_out: 0,
            credits: window,
            allowance: granted,
            next_in: 0,
            window,
            granted,
            owed_credits: 0,
            owed_allowance: 0,
            withheld: 0,
        }
    }

    #[inline]
    pub(super) fn may_send_data(&self) -> bool {
        self.credits > RESERVE
    }

    pub(super) fn may_answer(&self) -> bool {
        self.credits > 0
    }

    #[inline]
    pub(super) fn allows(&self, len: usize) -> bool {
        cost(len) <= self.allowance
    }

    #[inline]
    pub(super) fn spend(&mut self, len: usize) {
        self.allowance -= cost(len);
    }

    /// The prefix of the next frame out.
    #[inline]
    pub(super) fn prefix(&self, from: u32) -> Prefix {
        Prefix { from, number: self.next_out, credits: self.owed_credits, allowance: self.owed_allowance }
    }

    /// That frame has left.
    #[inline]
    pub(super) fn sent(&mut self, numbered: bool) {
        (self.owed_credits, self.owed_allowance) = (0, 0);
        self.next_out = self.next_out.wrapping_add(numbered.into());
        self.credits -= u16::from(numbered);
    }

    /// Only a peer that breaks the rules can make a counter wrap, which then holds up that peer alone.
    #[inline]
    pub(super) fn refill(&mut self, prefix: &Prefix) {
        self.credits = self.credits.wrapping_add(prefix.credits);
        self.allowance = self.allowance.wrapping_add(prefix.allowance);
    }

    /// The number of the frame that is to be consumed next.
    #[inline]
    pub(super) fn awaited(&self) -> u16 {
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
        self.owed_allowance = self.owed_allowance.wrapping_add(cost(len));
    }

    /// An eager message of `len` bytes has entered the unexpected queue.
    #[inline]
    pub(super) fn withhold(&mut self, len: usize) {
        self.withheld = self.withheld.saturating_add(cost(len));
    }

    /// A message of `len` bytes has left that queue. Its allowance may have been returned already.
    #[inline]
    pub(super) fn release_queued(&mut self, len: usize) {
        self.return_units(units(len));
    }

    /// Returns up to `bytes` of the allowance that queued messages hold.
    pub(super) fn return_withheld(&mut self, bytes: usize) {
        self.return_units(bytes / UNIT);
    }

    #[inline]
    fn return_units(&mut self, most: usize) {
        let returned = most.min(self.withheld.into()) as u16;
        self.withheld -= returned;
        self.owed_allowance = self.owed_allowance.wrapping_add(returned);
    }

    /// Doubles the grant of a peer that has run short, as far as the budget goes.
    pub(super) fn widen(&mut self, budget: &mut Budget) {
        let more = usize::from(self.granted.min(CEILING - self.granted)).min(budget.undealt) as u16;
        budget.undealt -= usize::from(more);
        self.granted += more;
        self.owed_allowance = self.owed_allowance.saturating_add(more);
    }

    /// Whether so much is owed that it should not wait for a frame that goes that way anyhow.
    #[inline]
    pub(super) fn is_overdue(&self) -> bool {
        self.owed_credits >= self.window / 2 || self.owed_allowance >= self.granted / 2
    }
}
