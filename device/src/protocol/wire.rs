//! The bytes of a frame. All ranks of a job share one byte order, which start-up checks.

use bytemuck::{Pod, Zeroable};

use crate::Signature;
use crate::transport::Window;

/// The most that any frame needs besides its payload.
pub(crate) const HEADER_BYTES: usize = 80;

/// Marks [`Body::Data`] that continues the peer's last [`Body::Head`].
pub(super) const CONTINUES: u32 = u32::MAX;

/// What every frame carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Prefix {
    /// The sender's rank in the job.
    pub(super) from: u32,
    /// The frame's place among those from that sender. [`Body::Credit`] has none.
    pub(super) number: u16,
    /// Frames consumed since the last report.
    pub(super) credits: u16,
    /// Units of allowance freed or granted since the last report.
    pub(super) allowance: u16,
}

/// What a message is matched by, and what its receiver learns of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub(crate) context: u64,
    pub(crate) tag: u64,
    /// The sender's rank in the communicator.
    pub(crate) rank: u32,
    /// Set in a collective's messages.
    pub(crate) signature: Option<Signature>,
    /// The collective has failed on the sender, so the data is worthless.
    pub(crate) spoilt: bool,
}

/// A message whose data waits at its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Offer {
    pub(super) len: usize,
    /// The sender's name for it.
    pub(super) send: u32,
    pub(super) window: Option<Window>,
    /// It would have been eager, had the allowance sufficed.
    pub(super) starved: bool,
}

/// What follows the prefix. `Eager`, `Head` and `Data` are followed by payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Body {
    /// A whole message.
    Eager(Envelope),
    /// The beginning of an eager message of this many bytes.
    Head(Envelope, usize),
    Offer(Envelope, Offer),
    /// The receiver wants `len` bytes: in bulk under `key`, or else in `Data` frames.
    Accept {
        send: u32,
        receive: u32,
        len: usize,
        key: Option<u64>,
    },
    /// The next bytes of a message.
    Data {
        receive: u32,
    },
    /// The receiver needs nothing more of an offer.
    Done {
        send: u32,
    },
    /// The sender wants an offer back, unless it has matched.
    Retract {
        send: u32,
    },
    /// The offer has been given back.
    Dropped {
        send: u32,
    },
    /// The sender is in finalize, and will cancel no send.
    Finalizing,
    /// The offer will never be received, since both processes are in finalize.
    Refused {
        send: u32,
    },
    /// Only the prefix matters.
    Credit,
}

const EAGER: u8 = 1;
const HEAD: u8 = 2;
const OFFER: u8 = 3;
const ACCEPT: u8 = 4;
const DATA: u8 = 5;
const DONE: u8 = 6;
const CREDIT: u8 = 7;
const RETRACT: u8 = 8;
const DROPPED: u8 = 9;
const FINALIZING: u8 = 10;
const REFUSED: u8 = 11;

const SIGNED: u8 = 1;
const SPOILT: u8 = 2;
const BULK: u8 = 4;
const STARVED: u8 = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawPrefix {
    kind: u8,
    flags: u8,
    number: u16,
    credits: u16,
    allowance: u16,
    from: u32,
}

/// The whole header of a [`Body::Eager`] frame that is no collective's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Plain {
    start: RawPrefix,
    pub(super) rank: u32,
    pub(super) context: u64,
    pub(super) tag: u64,
}

impl Plain {
    #[inline(always)]
    pub(super) fn new(Prefix { from, number, credits, allowance }: Prefix, rank: u32, context: u64, tag: u64) -> Self {
        Self { start: RawPrefix { kind: EAGER, flags: 0, number, credits, allowance, from }, rank, context, tag }
    }

    /// The header and payload of such a frame.
    #[inline(always)]
    pub(super) fn open(frame: &[u8]) -> Option<(Self, &[u8])> {
        let (header, payload) = frame.split_at_checked(size_of::<Self>())?;
        header.starts_with(&[EAGER, 0]).then(|| (bytemuck::pod_read_unaligned(header), payload))
    }

    #[inline(always)]
    pub(super) fn prefix(&self) -> Prefix {
        let RawPrefix { from, number, credits, allowance, .. } = self.start;
        Prefix { from, number, credits, allowance }
    }
}

struct Writer<'a>(&'a mut [u8]);

impl Writer<'_> {
    #[inline(always)]
    fn put<T: Pod>(&mut self, value: T) -> &mut Self {
        let field = self.0.split_off_mut(..size_of::<T>()).expect("the frame was sized by `header_len`");
        field.copy_from_slice(bytemuck::bytes_of(&value));
        self
    }

    #[inline(always)]
    fn envelope(&mut self, envelope: &Envelope) -> &mut Self {
        self.put(envelope.rank).put(envelope.context).put(envelope.tag);
        match envelope.signature {
            Some(signature) => self.put(signature),
            None => self,
        }
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline(always)]
    fn get<T: Pod>(&mut self) -> Option<T> {
        self.0.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    #[inline(always)]
    fn len(&mut self) -> Option<usize> {
        self.get::<u64>()?.try_into().ok()
    }

    #[inline(always)]
    fn envelope(&mut self, flags: u8) -> Option<Envelope> {
        let (rank, context, tag) = (self.get()?, self.get()?, self.get()?);
        let signature = if flags & SIGNED == 0 { None } else { Some(self.get()?) };
        Some(Envelope { context, tag, rank, signature, spoilt: flags & SPOILT != 0 })
    }
}

impl Envelope {
    /// Whether its message is neither a collective's nor a control message.
    #[inline]
    pub(super) fn is_point_to_point(&self) -> bool {
        self.signature.is_none() && self.context != super::LETTERS
    }

    #[inline(always)]
    fn len(&self) -> usize {
        20 + self.signature.map_or(0, |signature| size_of_val(&signature))
    }

    #[inline(always)]
    fn flags(&self) -> u8 {
        flag(self.signature.is_some(), SIGNED) | flag(self.spoilt, SPOILT)
    }
}

#[inline(always)]
fn flag(set: bool, bit: u8) -> u8 {
    if set { bit } else { 0 }
}

impl Body {
    /// The length of the frame without its payload.
    #[inline(always)]
    pub(super) fn header_len(&self) -> usize {
        size_of::<RawPrefix>()
            + match self {
                Self::Eager(envelope) => envelope.len(),
                Self::Head(envelope, _) => envelope.len() + 8,
                Self::Offer(envelope, _) => envelope.len() + 28,
                Self::Accept { .. } => 24,
                Self::Data { .. }
                | Self::Done { .. }
                | Self::Retract { .. }
                | Self::Dropped { .. }
                | Self::Refused { .. } => 4,
                Self::Finalizing | Self::Credit => 0,
            }
    }

    /// Writes the header at the start of `frame`, and returns the rest.
    #[inline(always)]
    pub(super) fn write<'a>(&self, prefix: Prefix, frame: &'a mut [u8]) -> &'a mut [u8] {
        let Prefix { from, number, credits, allowance } = prefix;
        let start = |kind, flags| RawPrefix { kind, flags, number, credits, allowance, from };
        let mut out = Writer(frame);
        match *self {
            Self::Eager(ref envelope) => out.put(start(EAGER, envelope.flags())).envelope(envelope),
            Self::Head(ref envelope, len) => out.put(start(HEAD, envelope.flags())).envelope(envelope).put(len as u64),
            Self::Offer(ref envelope, Offer { len, send, window, starved }) => {
                let flags = envelope.flags() | flag(window.is_some(), BULK) | flag(starved, STARVED);
                let Window { address, key } = window.unwrap_or_default();
                out.put(start(OFFER, flags)).envelope(envelope).put(len as u64).put(send).put(address).put(key)
            }
            Self::Accept { send, receive, len, key } => {
                let flags = flag(key.is_some(), BULK);
                out.put(start(ACCEPT, flags)).put(send).put(receive).put(len as u64).put(key.unwrap_or(0))
            }
            Self::Data { receive } => out.put(start(DATA, 0)).put(receive),
            Self::Done { send } => out.put(start(DONE, 0)).put(send),
            Self::Retract { send } => out.put(start(RETRACT, 0)).put(send),
            Self::Dropped { send } => out.put(start(DROPPED, 0)).put(send),
            Self::Finalizing => out.put(start(FINALIZING, 0)),
            Self::Refused { send } => out.put(start(REFUSED, 0)).put(send),
            Self::Credit => out.put(start(CREDIT, 0)),
        };
        out.0
    }
}

/// A frame whose prefix has been read.
pub(super) struct Frame<'a> {
    pub(super) prefix: Prefix,
    kind: u8,
    flags: u8,
    rest: &'a [u8],
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub(super) fn open(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Reader(bytes);
        let RawPrefix { kind, flags, number, credits, allowance, from } = input.get()?;
        Some(Self { prefix: Prefix { from, number, credits, allowance }, kind, flags, rest: input.0 })
    }

    #[inline(always)]
    pub(super) fn is_numbered(&self) -> bool {
        self.kind != CREDIT
    }

    /// The envelope and payload of a [`Body::Eager`] frame: the common case, without the cost of the others.
    #[inline(always)]
    pub(super) fn eager(&self) -> Option<(Envelope, &'a [u8])> {
        let mut input = Reader(self.rest);
        (self.kind == EAGER).then(|| input.envelope(self.flags))?.map(|envelope| (envelope, input.0))
    }

    /// The body and the payload, or `None` if the frame is malformed.
    pub(super) fn body(&self) -> Option<(Body, &'a [u8])> {
        let (mut input, flags) = (Reader(self.rest), self.flags);
        let bulk = flags & BULK != 0;
        let body = match self.kind {
            EAGER => Body::Eager(input.envelope(flags)?),
            HEAD => Body::Head(input.envelope(flags)?, input.len()?),
            OFFER => {
                let (envelope, len, send) = (input.envelope(flags)?, input.len()?, input.get()?);
                let window = Window { address: input.get()?, key: input.get()? };
                Body::Offer(
                    envelope,
                    Offer { len, send, window: bulk.then_some(window), starved: flags & STARVED != 0 },
                )
            }
            ACCEPT => {
                let (send, receive, len, key) = (input.get()?, input.get()?, input.len()?, input.get()?);
                Body::Accept { send, receive, len, key: bulk.then_some(key) }
            }
            DATA => Body::Data { receive: input.get()? },
            DONE => Body::Done { send: input.get()? },
            RETRACT => Body::Retract { send: input.get()? },
            DROPPED => Body::Dropped { send: input.get()? },
            FINALIZING => Body::Finalizing,
            REFUSED => Body::Refused { send: input.get()? },
            CREDIT => Body::Credit,
            _ => return None,
        };
        Some((body, input.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Any bytes are refused, or mean a frame that is written and read back unchanged.
        #[test]
        fn frames_survive_a_round_trip(kind in 0u8..13, rest in prop::collection::vec(any::<u8>(), 0..120)) {
            let bytes = [&[kind][..], &rest].concat();
            let Some(frame) = Frame::open(&bytes) else { return Ok(()) };
            let Some((body, payload)) = frame.body() else { return Ok(()) };
            prop_assert!(body.header_len() <= HEADER_BYTES);
            prop_assert_eq!(body.header_len() + payload.len(), bytes.len());

            let mut again = vec![0; bytes.len()];
            body.write(frame.prefix, &mut again).copy_from_slice(payload);
            let again = Frame::open(&again).unwrap();
            prop_assert_eq!((again.prefix, again.body()), (frame.prefix, Some((body, payload))));
        }
    }
}
