//! Letters: what one process's engine tells another's, apart from the program's messages.
//!
//! They are ordinary messages in a context of their own. None is sent while all goes well, but for one as each
//! communicator ends.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};
use rankwise_pmi::WaitState;

use super::Machinery;
use crate::ledger::Statement;
use crate::protocol::{Envelope, LETTERS, Owner, Phase, Receive, Started};
use crate::{Error, Region, Signature};

/// Anything longer is cut short, and so dropped.
const LONGEST: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Letter {
    /// The sender's collectives on the communicator with this context.
    Statement(u64, Statement),
    /// That communicator's collectives are over, for this reason.
    Verdict(u64, Error),
    /// Asks for the receiver's whereabouts.
    Inquiry,
    WaitState(WaitState),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    kind: u64,
    context: u64,
    number: u64,
}

const STATEMENT: u64 = 1;
const LOSS: u64 = 2;
const MISMATCH: u64 = 3;
const INQUIRY: u64 = 4;
const WHEREABOUTS: u64 = 5;
const STARVED: u64 = 6;

impl Letter {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let write = |kind, context, number, body: &[u8]| {
            [bytemuck::bytes_of(&Heading { kind, context, number }), body].concat()
        };
        match self {
            Self::Statement(context, Statement { first, entries }) => {
                write(STATEMENT, *context, *first, bytemuck::cast_slice(entries))
            }
            Self::Verdict(context, Error::Peer { peer, cause }) => {
                write(LOSS, *context, (*peer).into(), cause.as_bytes())
            }
            Self::Verdict(context, Error::Starved { peer, bytes }) => {
                write(STARVED, *context, (*peer).into(), &bytes.to_ne_bytes())
            }
            Self::Verdict(context, error) => write(MISMATCH, *context, 0, error.to_string().as_bytes()),
            Self::Inquiry => write(INQUIRY, 0, 0, &[]),
            Self::WaitState(whereabouts) => write(WHEREABOUTS, 0, 0, &whereabouts.to_bytes()),
        }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (heading, body) = bytes.split_at_checked(size_of::<Heading>())?;
        let Heading { kind, context, number } = bytemuck::pod_read_unaligned(heading);
        let text = || String::from_utf8_lossy(body).into_owned();
        Some(match kind {
            STATEMENT => {
                let entries =
                    body.chunks(size_of::<Signature>()).map(|entry| bytemuck::try_pod_read_unaligned(entry).ok());
                Self::Statement(context, Statement { first: number, entries: entries.collect::<Option<_>>()? })
            }
            LOSS => Self::Verdict(context, Error::Peer { peer: number.try_into().ok()?, cause: text() }),
            STARVED => {
                let bytes = bytemuck::try_pod_read_unaligned(body).ok()?;
                Self::Verdict(context, Error::Starved { peer: number.try_into().ok()?, bytes })
            }
            MISMATCH => Self::Verdict(context, Error::Mismatch(text())),
            INQUIRY => Self::Inquiry,
            WHEREABOUTS => Self::WaitState(WaitState::from_bytes(body)?),
            _ => return None,
        })
    }
}

/// The letters that are on their way, each with its transfer and its bytes.
#[derive(Default)]
pub(super) struct Post {
    outgoing: VecDeque<(u32, Vec<u8>)>,
    incoming: Vec<(u32, Vec<u8>)>,
}

impl Post {
    /// A letter to a peer that is lost is lost too.
    pub(super) fn send(&mut self, machinery: &mut Machinery, to: u32, letter: &Letter) {
        if machinery.protocol.phase == Phase::Closed {
            return;
        }
        self.is_sent(machinery);
        let (Machinery { protocol, routes, .. }, bytes) = (machinery, letter.to_bytes());
        let envelope = Envelope { context: LETTERS, rank: protocol.me(), ..Envelope::default() };
        // SAFETY: the bytes are kept until the transfer has ended.
        let region = unsafe { Region::bytes(bytes.as_ptr(), bytes.len()) };
        if let Started::Pending(id) = protocol.send(routes, to, envelope, &region, false, Owner::Caller) {
            self.outgoing.push_back((id, bytes));
        }
    }

    /// Forgets the oldest letters, as far as they have left. Returns whether all have.
    pub(super) fn is_sent(&mut self, machinery: &mut Machinery) -> bool {
        while self.outgoing.pop_front_if(|(id, _)| machinery.protocol.take(*id).is_some()).is_some() {}
        self.outgoing.is_empty()
    }

    /// Whether a letter has begun to arrive.
    pub(super) fn is_expecting(&self) -> bool {
        !self.incoming.is_empty()
    }

    /// The letters that have arrived, with their senders.
    pub(super) fn collect(&mut self, machinery: &mut Machinery) -> Vec<(u32, Letter)> {
        let (Machinery { protocol, routes, .. }, mut arrived) = (machinery, Vec::new());
        while let Some(pattern) = protocol.letters.pop_front() {
            let Some(found) = protocol.probe(&pattern).filter(|found| found.error.is_none()) else { continue };
            let mut bytes = vec![0; found.bytes.min(LONGEST)];
            // SAFETY: the bytes are kept, unread, until the transfer has ended.
            let region = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
            match protocol.receive(routes, Receive::of_caller(pattern, region)) {
                Started::Done(outcome) => arrived.push((outcome, bytes)),
                Started::Pending(id) => self.incoming.push((id, bytes)),
            }
        }
        self.incoming.retain_mut(|(id, bytes)| {
            protocol.take(*id).map(|outcome| arrived.push((outcome, std::mem::take(bytes)))).is_none()
        });
        let whole = arrived.into_iter().filter(|(outcome, _)| outcome.error.is_none() && protocol.has(outcome.rank));
        whole.filter_map(|(outcome, bytes)| Some((outcome.rank, Letter::from_bytes(&bytes)?))).collect()
    }
}
