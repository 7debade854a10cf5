//! The protocol's packets, as they follow the header of an active message.

use bytemuck::{Pod, Zeroable};

use crate::am::{self, FIRST_PROTOCOL_ID, Header, Message, Reader, Writer};
use crate::context::{Channel, ChannelId, Signature};
use crate::peer::{GlobalName, JobId, PeerId, PeerTable};
use crate::transport::RemoteAddress;

/// What a message is matched by, and what its receiver learns of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub(crate) channel: ChannelId,
    pub(crate) tag: u64,
    /// The sender's rank in the communicator.
    pub(crate) rank: u32,
    /// Set in a collective's messages.
    pub(crate) signature: Option<Signature>,
    /// The collective has failed on the sender, so the data is worthless.
    pub(crate) has_error: bool,
}

impl Envelope {
    /// Whether its message is one of the program's sends, and no collective's.
    #[inline]
    pub(super) fn is_point_to_point(&self) -> bool {
        self.signature.is_none() && !self.channel.is(Channel::Internal)
    }

    /// The form in which `peer` understands it.
    #[inline(always)]
    pub(super) fn to_wire(self, peers: &PeerTable, peer: PeerId) -> WireEnvelope {
        if peers.is_in_own_job(peer) && peers.is_in_own_job(self.channel.maker()) {
            return WireEnvelope { envelope: self, maker_job: None };
        }
        let GlobalName { job, rank } = peers.name(self.channel.maker());
        WireEnvelope {
            envelope: Self { channel: self.channel.with_maker(PeerId::of_rank(rank)), ..self },
            maker_job: Some(job),
        }
    }
}

/// An envelope on its way. Unless the sender, the receiver and the maker of the context are all of one job, the channel
/// holds the maker's rank in the job that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WireEnvelope {
    envelope: Envelope,
    maker_job: Option<JobId>,
}

impl WireEnvelope {
    #[inline(always)]
    pub(super) fn to_local(self, peers: &mut PeerTable) -> Option<Envelope> {
        let Self { envelope, maker_job: Some(job) } = self else { return Some(self.envelope) };
        let maker = peers.id(GlobalName { job, rank: envelope.channel.maker().number() })?;
        Some(Envelope { channel: envelope.channel.with_maker(maker), ..envelope })
    }

    #[inline(always)]
    fn len(&self) -> usize {
        20 + self.envelope.signature.map_or(0, |signature| size_of_val(&signature)) + self.maker_job.map_or(0, |_| 8)
    }

    #[inline(always)]
    fn flags(&self) -> u8 {
        flag(self.envelope.signature.is_some(), HAS_SIGNATURE)
            | flag(self.envelope.has_error, HAS_ERROR)
            | flag(self.maker_job.is_some(), HAS_MAKER_JOB)
    }

    #[inline(always)]
    fn write<'w, 'a>(&self, out: &'w mut Writer<'a>) -> &'w mut Writer<'a> {
        let Envelope { channel, tag, rank, signature, .. } = self.envelope;
        out.put(rank).put(channel).put(tag);
        if let Some(signature) = signature {
            out.put(signature);
        }
        if let Some(job) = self.maker_job {
            out.put(job.get());
        }
        out
    }

    #[inline(always)]
    pub(super) fn read(input: &mut Reader, flags: u8) -> Option<Self> {
        let (rank, channel, tag) = (input.get()?, input.get()?, input.get()?);
        let signature = if flags & HAS_SIGNATURE == 0 { None } else { Some(input.get()?) };
        let maker_job = if flags & HAS_MAKER_JOB == 0 { None } else { Some(JobId::new(input.get()?)?) };
        Some(Self {
            envelope: Envelope { channel, tag, rank, signature, has_error: flags & HAS_ERROR != 0 },
            maker_job,
        })
    }
}

/// Ready to send: the start of a rendezvous, which describes a message whose data waits at its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rts {
    pub(super) len: usize,
    /// The sender's id for the transfer.
    pub(super) send: u32,
    /// Set if the sender has registered its buffer.
    pub(super) remote: Option<RemoteAddress>,
    /// The message would have been eager, had the eager credits sufficed.
    pub(super) lacks_credits: bool,
}

/// `Eager`, `EagerFirst`, `EagerRest` and `Data` are followed by payload. `Rts` is followed by the address of the sender's
/// buffer for each path after the first that is to carry a stripe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packet {
    /// A whole message.
    Eager(WireEnvelope),
    /// The first fragment of an eager message of this many bytes.
    EagerFirst(WireEnvelope, usize),
    /// Its next fragment.
    EagerRest,
    /// An eager message of `len` bytes, whose data follows in a tagged send.
    EagerTagged {
        envelope: WireEnvelope,
        len: usize,
        tag: u64,
    },
    Rts(WireEnvelope, Rts),
    /// Clear to send: the receiver wants `len` bytes, in its tagged receive or else in `Data` packets.
    Cts {
        send: u32,
        receive: u32,
        len: usize,
        tag: Option<u64>,
    },
    /// The next bytes of a rendezvous.
    Data {
        receive: u32,
    },
    /// The receiver has read all that it needs of the sender's buffer.
    Fin {
        send: u32,
        /// The paths that have carried their own stripes, as bits.
        paths: u8,
    },
    /// The sender wants its RTS dropped, unless that has matched.
    Cancel {
        send: u32,
    },
    /// It has been dropped.
    Cancelled {
        send: u32,
    },
    /// The sender is in finalize, and will cancel no send.
    Finalizing,
    /// The RTS will never be matched, since both processes are in finalize.
    Refused {
        send: u32,
    },
}

pub(super) const EAGER: u8 = FIRST_PROTOCOL_ID;
const EAGER_FIRST: u8 = EAGER + 1;
const EAGER_REST: u8 = EAGER + 2;
const RTS: u8 = EAGER + 3;
const CTS: u8 = EAGER + 4;
const DATA: u8 = EAGER + 5;
const FIN: u8 = EAGER + 6;
const CANCEL: u8 = EAGER + 7;
const CANCELLED: u8 = EAGER + 8;
const FINALIZING: u8 = EAGER + 9;
const REFUSED: u8 = EAGER + 10;
const EAGER_TAGGED: u8 = EAGER + 11;

const HAS_SIGNATURE: u8 = 1;
const HAS_ERROR: u8 = 2;
const ZERO_COPY: u8 = 4;
const LACKS_CREDITS: u8 = 8;
const HAS_MAKER_JOB: u8 = 16;

#[inline(always)]
fn flag(is_set: bool, bit: u8) -> u8 {
    if is_set { bit } else { 0 }
}

/// All headers of a [`Packet::Eager`] without flags, which is what the fast path sends and receives.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PlainEager {
    pub(super) header: Header,
    pub(super) rank: u32,
    pub(super) channel: ChannelId,
    pub(super) tag: u64,
}

impl am::Packet for Packet {
    #[inline(always)]
    fn id_and_flags(&self) -> (u8, u8) {
        match self {
            Self::Eager(envelope) => (EAGER, envelope.flags()),
            Self::EagerFirst(envelope, _) => (EAGER_FIRST, envelope.flags()),
            Self::EagerRest => (EAGER_REST, 0),
            Self::EagerTagged { envelope, .. } => (EAGER_TAGGED, envelope.flags()),
            Self::Rts(envelope, rts) => {
                (RTS, envelope.flags() | flag(rts.remote.is_some(), ZERO_COPY) | flag(rts.lacks_credits, LACKS_CREDITS))
            }
            Self::Cts { tag, .. } => (CTS, flag(tag.is_some(), ZERO_COPY)),
            Self::Data { .. } => (DATA, 0),
            Self::Fin { .. } => (FIN, 0),
            Self::Cancel { .. } => (CANCEL, 0),
            Self::Cancelled { .. } => (CANCELLED, 0),
            Self::Finalizing => (FINALIZING, 0),
            Self::Refused { .. } => (REFUSED, 0),
        }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        match self {
            Self::Eager(envelope) => envelope.len(),
            Self::EagerFirst(envelope, _) => envelope.len() + 8,
            Self::EagerTagged { envelope, .. } => envelope.len() + 16,
            Self::Rts(envelope, _) => envelope.len() + 28,
            Self::Cts { .. } => 24,
            Self::Fin { .. } => 5,
            Self::Data { .. } | Self::Cancel { .. } | Self::Cancelled { .. } | Self::Refused { .. } => 4,
            Self::EagerRest | Self::Finalizing => 0,
        }
    }

    #[inline(always)]
    fn write(&self, out: &mut Writer) {
        match *self {
            Self::Eager(ref envelope) => envelope.write(out),
            Self::EagerFirst(ref envelope, len) => envelope.write(out).put(len as u64),
            Self::EagerTagged { ref envelope, len, tag } => envelope.write(out).put(len as u64).put(tag),
            Self::Rts(ref envelope, Rts { len, send, remote, .. }) => {
                let RemoteAddress { address, rkey } = remote.unwrap_or_default();
                envelope.write(out).put(len as u64).put(send).put(address).put(rkey)
            }
            Self::Cts { send, receive, len, tag } => out.put(send).put(receive).put(len as u64).put(tag.unwrap_or(0)),
            Self::Fin { send, paths } => out.put(send).put(paths),
            Self::Data { receive: id }
            | Self::Cancel { send: id }
            | Self::Cancelled { send: id }
            | Self::Refused { send: id } => out.put(id),
            Self::EagerRest | Self::Finalizing => out,
        };
    }
}

impl Packet {
    /// The packet and the payload, or `None` if the message is malformed.
    pub(super) fn parse(Message { id, flags, body, .. }: Message<'_>) -> Option<(Self, &[u8])> {
        let (mut input, is_zero_copy) = (Reader(body), flags & ZERO_COPY != 0);
        let length = |input: &mut Reader| usize::try_from(input.get::<u64>()?).ok();
        let packet = match id {
            EAGER => Self::Eager(WireEnvelope::read(&mut input, flags)?),
            EAGER_FIRST => Self::EagerFirst(WireEnvelope::read(&mut input, flags)?, length(&mut input)?),
            EAGER_REST => Self::EagerRest,
            EAGER_TAGGED => {
                let envelope = WireEnvelope::read(&mut input, flags)?;
                Self::EagerTagged { envelope, len: length(&mut input)?, tag: input.get()? }
            }
            RTS => {
                let (envelope, len, send) = (WireEnvelope::read(&mut input, flags)?, length(&mut input)?, input.get()?);
                let remote = Some(RemoteAddress { address: input.get()?, rkey: input.get()? }).filter(|_| is_zero_copy);
                Self::Rts(envelope, Rts { len, send, remote, lacks_credits: flags & LACKS_CREDITS != 0 })
            }
            CTS => {
                let (send, receive, len, tag) = (input.get()?, input.get()?, length(&mut input)?, input.get()?);
                Self::Cts { send, receive, len, tag: is_zero_copy.then_some(tag) }
            }
            DATA => Self::Data { receive: input.get()? },
            FIN => Self::Fin { send: input.get()?, paths: input.get()? },
            CANCEL => Self::Cancel { send: input.get()? },
            CANCELLED => Self::Cancelled { send: input.get()? },
            FINALIZING => Self::Finalizing,
            REFUSED => Self::Refused { send: input.get()? },
            _ => return None,
        };
        Some((packet, input.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::am::Packet as _;
    use crate::transport::HEADER_BYTES;

    proptest! {
        /// Any bytes are refused, or mean a packet that is written and read back unchanged.
        #[test]
        fn packets_survive_a_round_trip(id in 0..=EAGER_TAGGED + 1, flags in 0u8..32, body in prop::collection::vec(any::<u8>(), 0..120)) {
            let from = PeerId::default();
            let Some((packet, payload)) = Packet::parse(Message { from, id, flags, body: &body }) else { return Ok(()) };
            // These have little payload, so they may use some of the room for that. The 16 bytes are a job's key and id.
            let has_room = matches!(packet, Packet::Rts(..) | Packet::EagerTagged { .. });
            prop_assert!(16 + size_of::<Header>() + packet.len() <= HEADER_BYTES || has_room);
            prop_assert_eq!(packet.len() + payload.len(), body.len());

            let mut again = vec![0; body.len()];
            let mut out = Writer(&mut again);
            packet.write(&mut out);
            out.0.copy_from_slice(payload);
            let (id, flags) = packet.id_and_flags();
            prop_assert_eq!(Packet::parse(Message { from, id, flags, body: &again }), Some((packet, payload)));
        }
    }
}
