//! The records of one-sided communication. A frame holds any number, each a header of 32 bytes and then its payload.

use bytemuck::{Pod, Zeroable};

use super::segment::Segment;
use super::{LockMode, Notice, Update, WindowId};
use crate::am::{ONE_SIDED, Packet, Reader, Writer};

/// A frame's flag: once its records have been carried out, the target answers with a [`Record::Ack`].
pub(super) const WANTS_ACK: u8 = 1;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Put,
    Get,
    Update { update: Update, fetches: bool },
}

impl Action {
    /// Whether the target answers with data.
    #[inline]
    pub(super) fn fetches(&self) -> bool {
        matches!(self, Self::Get | Self::Update { fetches: true, .. })
    }

    #[inline]
    pub(super) fn inner_gap(&self) -> usize {
        if let Self::Update { update, .. } = self { update.inner_gap() } else { 0 }
    }
}

/// What a target says of a lock that has been asked for. A holder is named by its rank in the window's group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LockState {
    Granted,
    HeldBy(u32),
    /// It will never be free, since its holder has failed.
    HolderFailed(u32),
    /// The target has freed the window, which it does early only after an error.
    Freed,
}

/// An access that lies outside its window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal {
    pub(super) window: WindowId,
    pub(super) start: usize,
    pub(super) len: u32,
    /// The bytes that the window has.
    pub(super) size: usize,
    /// Whether it stands for the data, or the rest of the data, that the origin awaits.
    pub(super) fetches: bool,
}

/// A window is named by the id that the record's receiver has for it, except in a refusal.
#[derive(Clone, Copy, Debug)]
pub(super) enum Record {
    Access {
        window: WindowId,
        action: Action,
        segment: Segment,
    },
    Lock {
        window: WindowId,
        mode: LockMode,
        may_overtake: bool,
        reply_to: WindowId,
    },
    Notice {
        window: WindowId,
        notice: Notice,
    },
    /// The next bytes that the origin awaits.
    Data {
        len: usize,
    },
    Refused(Refusal),
    Ack,
    LockState {
        window: WindowId,
        state: LockState,
    },
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Header {
    kind: u8,
    variant: u8,
    update: [u8; 2],
    window: WindowId,
    offset: u64,
    stride: i64,
    block: u32,
    count: u32,
}

const ACCESS: u8 = 0;
const LOCK: u8 = 1;
const NOTICE: u8 = 2;
const DATA: u8 = 3;
const REFUSED: u8 = 4;
const ACK: u8 = 5;
const LOCK_STATE: u8 = 6;

impl Record {
    #[inline]
    pub(super) fn payload_len(&self) -> usize {
        match self {
            Self::Access { action: Action::Put, segment, .. } => segment.len(),
            Self::Access { action: Action::Update { update, .. }, segment, .. } => update.operand_len(segment.len()),
            Self::Data { len } => *len,
            _ => 0,
        }
    }

    #[inline]
    fn header(&self) -> Header {
        let of = |kind, variant, window| Header { kind, variant, window, ..Header::default() };
        match *self {
            Self::Access { window, action, segment: Segment { offset, stride, block, count } } => {
                let (variant, update) = match action {
                    Action::Put => (0, [0; 2]),
                    Action::Get => (1, [0; 2]),
                    Action::Update { update, fetches } => (2 + u8::from(fetches), update.to_wire()),
                };
                Header {
                    kind: ACCESS,
                    variant,
                    update,
                    window,
                    offset: offset as u64,
                    stride: stride as i64,
                    block,
                    count,
                }
            }
            Self::Lock { window, mode, may_overtake, reply_to } => {
                Header { block: reply_to.0, count: may_overtake.into(), ..of(LOCK, mode as u8, window) }
            }
            Self::Notice { window, notice } => of(NOTICE, notice as u8, window),
            Self::Data { len } => Header { kind: DATA, block: len as u32, ..Header::default() },
            Self::Refused(Refusal { window, start, len, size, fetches }) => {
                Header { offset: start as u64, stride: size as i64, block: len, ..of(REFUSED, fetches.into(), window) }
            }
            Self::Ack => Header { kind: ACK, ..Header::default() },
            Self::LockState { window, state } => match state {
                LockState::Granted => of(LOCK_STATE, 0, window),
                LockState::HeldBy(block) => Header { block, ..of(LOCK_STATE, 1, window) },
                LockState::HolderFailed(block) => Header { block, ..of(LOCK_STATE, 2, window) },
                LockState::Freed => of(LOCK_STATE, 3, window),
            },
        }
    }

    #[inline]
    pub(super) fn read(input: &mut Reader) -> Option<Self> {
        let Header { kind, variant, update, window, offset, stride, block, count } = input.get()?;
        let (offset, stride, variant) = (offset as usize, stride as isize, usize::from(variant));
        Some(match kind {
            ACCESS => {
                let segment = Segment { offset, stride, block, count };
                let action = match variant {
                    0 => Action::Put,
                    1 => Action::Get,
                    _ => {
                        let update = Update::from_wire(update)?;
                        let (block, element) = (block as usize, update.element().size());
                        let is_whole = block.is_multiple_of(element) && (update.inner_gap() == 0 || block == element);
                        is_whole.then_some(Action::Update { update, fetches: variant > 2 })?
                    }
                };
                (1..=u32::MAX as usize).contains(&segment.len()).then_some(Self::Access { window, action, segment })?
            }
            LOCK => {
                let mode = *[LockMode::Shared, LockMode::Exclusive].get(variant)?;
                Self::Lock { window, mode, may_overtake: count != 0, reply_to: WindowId(block) }
            }
            NOTICE => Self::Notice { window, notice: *[Notice::Post, Notice::Complete, Notice::Unlock].get(variant)? },
            DATA => Self::Data { len: block as usize },
            REFUSED => {
                let size = stride.cast_unsigned();
                Self::Refused(Refusal { window, start: offset, len: block, size, fetches: variant != 0 })
            }
            ACK => Self::Ack,
            LOCK_STATE => {
                let states =
                    [LockState::Granted, LockState::HeldBy(block), LockState::HolderFailed(block), LockState::Freed];
                Self::LockState { window, state: *states.get(variant)? }
            }
            _ => return None,
        })
    }

    /// Adds it to a batch, and returns the room for `len` bytes of payload.
    #[inline]
    pub(super) fn append<'a>(&self, batch: &'a mut Vec<u8>, len: usize) -> &'a mut [u8] {
        batch.extend_from_slice(bytemuck::bytes_of(&self.header()));
        let start = batch.len();
        batch.resize(start + len, 0);
        &mut batch[start..]
    }
}

/// A frame of one record, with these flags.
pub(super) struct Alone<'a>(pub(super) &'a Record, pub(super) u8);

impl Packet for Alone<'_> {
    fn id_and_flags(&self) -> (u8, u8) {
        (ONE_SIDED, self.1)
    }

    fn len(&self) -> usize {
        size_of::<Header>()
    }

    fn write(&self, out: &mut Writer) {
        out.put(self.0.header());
    }
}
