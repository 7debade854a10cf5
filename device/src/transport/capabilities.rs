//! What a transport can do for one peer, and its limits.

/// The room that every frame has for headers, besides its payload.
pub(crate) const HEADER_BYTES: usize = 80;

/// The operation by which a long message moves between the program's buffers, with no copy of Rankwise's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ZeroCopy {
    None,
    /// The receiver gets the data. The transport may still decline any one buffer.
    Get,
    /// The sender sends it to a tagged receive. On sockets a get would cost one more message.
    Tagged,
}

/// Who carries out a put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Put {
    Unsupported,
    /// The target's processor, when it makes progress.
    Emulated,
    /// An adapter.
    Native,
}

/// Both ends of a connection see the same.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// The most payload in one frame.
    pub(crate) frame_bytes: usize,
    /// A longer message goes in several frames, of at least this much, so that the receiver can start on it early.
    pub(crate) fragment_bytes: usize,
    /// The eager limit: the longest message that is sent without waiting for its receive.
    pub(crate) eager_bytes: usize,
    /// A longer message of up to this many bytes may be eager too. Its data then follows its header in a tagged send.
    pub(crate) zero_copy_eager_bytes: usize,
    /// Frames of up to this many bytes are worth holding back, to leave in one bundle with the next.
    pub(crate) bundled_bytes: usize,
    /// The longest payload that is worth copying into a frame. A longer one goes by
    /// [`send_zero_copy`](super::Transport::send_zero_copy).
    pub(crate) copied_bytes: usize,
    /// How many frames may be on their way at once.
    pub(crate) credits: u16,
    pub(crate) zero_copy: ZeroCopy,
    /// Whether a long message usually moves that way, and not in frames.
    pub(crate) prefers_zero_copy: bool,
    /// The most bytes in one get or tagged send.
    pub(crate) largest_operation: usize,
    pub(crate) put: Put,
}

impl Capabilities {
    /// Those of a transport that needs no adapter, whose frames hold `frame_bytes`.
    pub(crate) const fn in_memory(frame_bytes: usize) -> Self {
        Self {
            frame_bytes,
            fragment_bytes: frame_bytes,
            eager_bytes: 64 << 10,
            zero_copy_eager_bytes: 0,
            bundled_bytes: 0,
            copied_bytes: usize::MAX,
            credits: 1024,
            zero_copy: ZeroCopy::Get,
            prefers_zero_copy: true,
            largest_operation: usize::MAX,
            put: Put::Unsupported,
        }
    }
}
