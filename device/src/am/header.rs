//! The header of every frame, and the means to write and read what follows it. All processes share one byte order.

use bytemuck::{Pod, Zeroable};

/// The id of a [bundle](super::bundle) of frames. It has no sequence number, and takes no credit.
pub(super) const BUNDLE: u8 = 0;
/// The id of a frame that only returns credits. It has no sequence number, and takes no credit.
pub(super) const CREDITS: u8 = 1;
/// The id of a piece of a control message.
pub(super) const CONTROL: u8 = 2;
/// The id of the frames of one-sided communication.
pub(crate) const ONE_SIDED: u8 = 3;
/// The ids from here on are the point-to-point protocol's.
pub(crate) const FIRST_PROTOCOL_ID: u8 = 4;

/// The sender is of another job, whose id follows the header. The other flags are the handler's.
pub(super) const OTHER_JOB: u8 = 0x80;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    /// Names the handler.
    pub(super) id: u8,
    pub(super) flags: u8,
    /// The frame's place among those from its sender.
    pub(super) sequence: u16,
    /// The frames that the sender has consumed since it last said so.
    pub(super) credits: u16,
    /// The eager credits that it has freed or granted since then.
    pub(super) eager_credits: u16,
    /// The sender's rank in its job.
    pub(super) from: u32,
}

/// The header that a handler has of its own, after [`Header`].
pub(crate) trait Packet {
    fn id_and_flags(&self) -> (u8, u8);

    /// The bytes that [`write`](Self::write) writes.
    fn len(&self) -> usize;

    fn write(&self, out: &mut Writer);
}

/// One with nothing but an id and flags.
impl Packet for (u8, u8) {
    fn id_and_flags(&self) -> (u8, u8) {
        *self
    }

    fn len(&self) -> usize {
        0
    }

    fn write(&self, _: &mut Writer) {}
}

/// Builds a frame in place.
pub(crate) struct Writer<'a>(pub(crate) &'a mut [u8]);

impl Writer<'_> {
    #[inline(always)]
    pub(crate) fn put<T: Pod>(&mut self, value: T) -> &mut Self {
        self.put_bytes(bytemuck::bytes_of(&value))
    }

    #[inline(always)]
    pub(super) fn put_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.split_off_mut(..bytes.len()).expect("the frame was sized by `Packet::len`").copy_from_slice(bytes);
        self
    }
}

/// Reads a frame in place.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl Reader<'_> {
    #[inline(always)]
    pub(crate) fn get<T: Pod>(&mut self) -> Option<T> {
        self.0.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }
}
