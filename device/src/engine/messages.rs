//! Starts sends and receives, and probes.

use super::requests::{Progress, Request};
use super::whereabouts::Asked;
use super::{Engine, Machinery};
use crate::protocol::{ANY_PEER, ANY_TAG, Ambush, Envelope, Key, Owner, Phase, Receive};
use crate::team::Channel;
use crate::transport::Memory;
use crate::{Error, Outcome, Region, memcheck};

/// What a message is known by. `T` is the tag: a number on a send, and perhaps a wildcard on a receive.
#[derive(Clone, Copy, Debug)]
pub struct Label<T> {
    /// The communicator's context, below 2^61.
    pub context: u64,
    /// The tag.
    pub tag: T,
}

/// A message that only [`Engine::receive_claimed`] can take.
#[derive(Debug)]
pub struct Claim(Key);

#[inline]
fn pattern(from: Option<u32>, label: Label<Option<u32>>) -> Key {
    let tag = label.tag.map_or(ANY_TAG, u64::from);
    Key { context: Channel::PointToPoint.of(label.context), tag, peer: from.unwrap_or(ANY_PEER) }
}

/// The end of a call that another thread's finalize has overtaken.
#[cold]
fn too_late() -> Request {
    Request::done(Outcome::failed(Error::Finalized))
}

impl Engine {
    /// Starts a send to process `to`, from the communicator's rank `rank`.
    #[inline(always)]
    pub fn send(&mut self, to: u32, rank: u32, label: Label<u32>, data: &Region, synchronous: bool) -> Request {
        memcheck::check(data);
        let Machinery { protocol, routes, .. } = &mut self.machinery;
        if protocol.phase != Phase::Running {
            return too_late();
        }
        let (context, tag) = (Channel::PointToPoint.of(label.context), label.tag.into());
        let envelope = Envelope { context, tag, rank, signature: None, spoilt: false };
        Request::new(protocol.send(routes, to, envelope, data, synchronous, Owner::Caller), Progress::Transfer)
    }

    #[inline(always)]
    pub(crate) fn dash(&mut self, to: u32, rank: u32, label: Label<u32>, data: Memory) -> bool {
        let key = Key { context: Channel::PointToPoint.of(label.context), tag: label.tag.into(), peer: to };
        let sent = self.machinery.protocol.dash(&mut self.machinery.routes, key, rank, data);
        if sent {
            // SAFETY: the region is only read, within this call.
            memcheck::check(&unsafe { Region::bytes(data.start, data.len) });
        }
        sent
    }

    /// Looking for one message alone would hold up the operations that are in flight.
    #[inline(always)]
    pub(crate) fn ambush(
        &mut self,
        from: Option<u32>,
        label: Label<Option<u32>>,
        into: Memory,
        patience: u32,
    ) -> Option<(u32, u32, usize)> {
        if self.has_unfinished() {
            return None;
        }
        let mut ambush = Ambush::new(pattern(from, label), into);
        self.machinery.protocol.ambush(&mut self.machinery.routes, &mut ambush, patience).then_some(ambush.caught)
    }

    #[inline(always)]
    pub(crate) fn lay(&mut self, from: Option<u32>, label: Label<Option<u32>>, into: Memory) -> Option<Request> {
        self.machinery.protocol.lay(pattern(from, label), into).map(|id| Request(Progress::Transfer(id)))
    }

    /// Starts a receive from process `from`, or from any.
    #[inline(always)]
    pub fn receive(&mut self, from: Option<u32>, label: Label<Option<u32>>, region: Region) -> Request {
        self.receive_claimed(Claim(pattern(from, label)), region)
    }

    /// Starts such a receive, into memory without gaps, that can be [given up](Self::give_up) with no loss of its message.
    pub fn receive_restorable(&mut self, from: Option<u32>, label: Label<Option<u32>>, region: Region) -> Request {
        assert!(region.is_contiguous(), "a restored message is copied from one run of bytes");
        if self.is_closed() {
            return too_late();
        }
        let Machinery { protocol, routes, .. } = &mut self.machinery;
        Request::new(protocol.receive_restorable(routes, pattern(from, label), region), Progress::Transfer)
    }

    /// Describes the message that such a receive would take now.
    pub fn probe(&mut self, from: Option<u32>, label: Label<Option<u32>>) -> Option<Outcome> {
        self.asked.set(Asked::Probe(pattern(from, label)));
        self.machinery.protocol.probe(&pattern(from, label))
    }

    /// Keeps the message that [`probe`](Self::probe) has just described from all other probes and receives.
    pub fn claim(&mut self, from: Option<u32>, label: Label<Option<u32>>) -> Option<Claim> {
        self.claims += 1;
        self.machinery.protocol.set_aside(&pattern(from, label), Channel::Claimed.of(0), self.claims).map(Claim)
    }

    /// Starts to receive a claimed message.
    #[inline(always)]
    pub fn receive_claimed(&mut self, Claim(pattern): Claim, region: Region) -> Request {
        if self.is_closed() {
            return too_late();
        }
        let receive = Receive::of_caller(pattern, region);
        Request::new(self.machinery.protocol.receive(&mut self.machinery.routes, receive), Progress::Transfer)
    }
}
