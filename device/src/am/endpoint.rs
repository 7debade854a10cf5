//! What the active-message layer keeps for each peer that it has exchanged a frame with.

use std::collections::VecDeque;

use super::credits::Credits;
use super::header::{Packet, Writer};
use crate::memory::Block;
use crate::transport::Capabilities;

/// A reason why a message to a peer cannot take the fast path.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Blocker {
    /// Earlier messages wait, and must not be overtaken.
    Queued = 1,
    Failed = 2,
    /// Its frames have a longer header.
    OtherJob = 4,
    /// The process is finalizing or knows of a revoked communicator, so some messages must be refused.
    Restricted = 8,
    Closed = 16,
    /// Frames wait in a bundle.
    Bundled = 32,
}

/// A packet without payload that has been encoded, and waits for a credit or for room.
#[derive(Clone, Copy)]
pub(super) struct Reply {
    id_and_flags: (u8, u8),
    len: u8,
    bytes: [u8; 24],
}

impl Reply {
    pub(super) fn new(packet: &impl Packet) -> Self {
        let mut bytes = [0; 24];
        packet.write(&mut Writer(&mut bytes));
        Self { id_and_flags: packet.id_and_flags(), len: packet.len() as u8, bytes }
    }
}

impl Packet for Reply {
    fn id_and_flags(&self) -> (u8, u8) {
        self.id_and_flags
    }

    fn len(&self) -> usize {
        self.len.into()
    }

    fn write(&self, out: &mut Writer) {
        out.put_bytes(&self.bytes[..self.len()]);
    }
}

pub(crate) struct Endpoint {
    pub(crate) capabilities: Capabilities,
    /// The longest eager message that is copied into one frame.
    short_bytes: usize,
    pub(crate) credits: Credits,
    /// The [`Blocker`]s that hold, as bits.
    blockers: u8,
    pub(super) is_in_backlog: bool,
    pub(super) replies: VecDeque<Reply>,
    /// The frames that wait to leave together, each after its length.
    pub(super) bundle: Vec<u8>,
    /// The control messages that have yet to leave, each with the bytes of it that have.
    pub(super) control_out: VecDeque<(Vec<u8>, usize)>,
    /// The part of a control message that has arrived.
    pub(super) control_in: Vec<u8>,
    /// Frames that overtook an earlier one, with their sequence numbers.
    pub(super) out_of_order: Vec<(u16, Block)>,
}

impl Endpoint {
    pub(super) fn new(&capabilities: &Capabilities, eager_credits: u16, blockers: u8) -> Self {
        let short_bytes = capabilities.fragment_bytes.min(capabilities.eager_bytes).min(capabilities.copied_bytes);
        let (credits, is_in_backlog) = (Credits::new(capabilities.credits, eager_credits), false);
        let (replies, bundle, control_out, control_in, out_of_order) = Default::default();
        Self {
            capabilities,
            short_bytes,
            credits,
            blockers,
            is_in_backlog,
            replies,
            bundle,
            control_out,
            control_in,
            out_of_order,
        }
    }

    #[inline(always)]
    pub(super) fn is(&self, blocker: Blocker) -> bool {
        self.blockers & blocker as u8 != 0
    }

    #[inline(always)]
    pub(super) fn set(&mut self, blocker: Blocker, holds: bool) {
        self.blockers = if holds { self.blockers | blocker as u8 } else { self.blockers & !(blocker as u8) };
    }

    /// Whether frames are neither sent nor dispatched any more.
    #[inline(always)]
    pub(super) fn is_down(&self) -> bool {
        self.blockers & (Blocker::Failed as u8 | Blocker::Closed as u8) != 0
    }

    /// Whether a receive may take a frame straight from the transport.
    #[inline(always)]
    pub(super) fn may_be_polled(&self) -> bool {
        self.blockers & (Blocker::Failed as u8 | Blocker::Closed as u8 | Blocker::Restricted as u8) == 0
    }

    /// Whether an eager message of `len` bytes may be injected now.
    #[inline(always)]
    pub(super) fn is_clear_for_inject(&self, len: usize) -> bool {
        self.blockers == 0 && self.has_room_for(len)
    }

    /// Whether it may leave now in one frame, which can join a bundle.
    #[inline(always)]
    pub(crate) fn is_clear_for_frame(&self, len: usize) -> bool {
        self.blockers & !(Blocker::Bundled as u8) == 0 && self.has_room_for(len)
    }

    #[inline(always)]
    fn has_room_for(&self, len: usize) -> bool {
        len <= self.short_bytes && self.credits.may_send_data() && self.credits.has_eager(len)
    }

    /// Forgets all that waits to be sent or has arrived in part.
    pub(super) fn fail(&mut self) {
        self.set(Blocker::Failed, true);
        self.set(Blocker::Bundled, false);
        (self.replies, self.bundle, self.control_out, self.control_in, self.out_of_order) = Default::default();
    }

    pub(super) fn has_output(&self) -> bool {
        let has_queued = !(self.replies.is_empty() && self.bundle.is_empty() && self.control_out.is_empty());
        !self.is_down() && (self.credits.is_update_due() || has_queued)
    }
}
