//! Thin carriers of frames and bulk data. Everything that MPI means by a message is the protocol's business.

mod express;
mod key;
mod loopback;
mod network;
pub(crate) mod ofi;
mod routes;
pub(crate) mod shm;
pub(crate) mod verbs;

use std::fmt::Display;
use std::time::Duration;

pub(crate) use key::Key;
pub(crate) use network::Network;
pub use network::Prospect;
pub(crate) use routes::Routes;

use crate::copy::Stores;
use crate::protocol::Plain;

/// What the protocol must know of the way to a peer. Both ends see the same.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    /// The most payload in one frame, besides [`HEADER_BYTES`](crate::protocol::HEADER_BYTES).
    pub(crate) frame_bytes: usize,
    /// A longer message goes in several frames, of at least this much, so that the receiver can start on it early.
    pub(crate) piece_bytes: usize,
    /// The longest message that is sent without waiting for its receive.
    pub(crate) eager_bytes: usize,
    /// The longest payload that is worth copying into a frame. A longer one is [lent](Transport::lend) if it can be.
    pub(crate) copied_bytes: usize,
    /// How many frames may be on their way at once.
    pub(crate) window: u16,
    /// Whether long messages usually bypass frames.
    pub(crate) bulk: bool,
}

/// One run of a caller's bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// The first.
    pub start: *mut u8,
    /// How many there are.
    pub len: usize,
}

/// How a peer names a sender's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) address: u64,
    pub(crate) key: u64,
}

/// A transport's answer to a long message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intake {
    /// It has the data already.
    Fetched,
    /// It is reading the sender's memory.
    Fetching,
    /// It waits for the sender to [`deliver`](Transport::deliver) under this key.
    Expecting(u64),
    /// The data must come in frames.
    Declined,
}

/// A transport's words for why a peer cannot be reached.
pub(crate) type Cause = String;

/// Where a transport reports what it finds when polled.
pub(crate) trait Sink {
    /// Lends a frame. Returns whether more are wanted now; the transport may bring more regardless.
    fn frame(&mut self, path: &Path, bytes: &[u8]) -> bool;

    /// The bulk transfer `token` is over, and the transport no longer touches its memory.
    fn moved(&mut self, token: u32, result: Result<(), Cause>);

    /// Frames for `peer` may have been lost.
    fn lost(&mut self, peer: u32, cause: Cause);
}

/// Takes a frame in a sink's stead, or declines it.
pub(crate) trait Catch<S> {
    fn catch(&mut self, sink: &mut S, frame: &[u8]) -> bool;
}

/// What one [`Transport::snatch`] has brought.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Haul {
    Nothing,
    Caught,
    /// Something else has reached the sink, or waits for a poll.
    Other,
}

/// Reliable delivery of frames, in any order, and of bulk data. No method blocks on a peer.
///
/// A long message goes: the sender [`offer`](Self::offer)s its memory; the receiver [`accept`](Self::accept)s; the
/// sender [`deliver`](Self::deliver)s if the receiver expects that. Each side names it by a token of its own.
pub(crate) trait Transport: Sized {
    fn path(&self, peer: u32) -> Path;

    /// Sends the `len` bytes that `fill` writes. Returns `false` if there is no room now; polling makes room.
    fn send(&mut self, peer: u32, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause>;

    /// Returns whether anything happened.
    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// As [`send`](Self::send), of a header and a payload that its owner keeps readable. It keeps a failure to itself.
    /// The header is asked for late, so that it need not be kept while the way is found.
    #[inline(always)]
    fn send_plain(&mut self, peer: u32, header: impl Fn() -> Plain, payload: Memory) -> bool {
        express::send(self, peer, header(), payload)
    }

    /// A poll that offers the first frame to `catch`, and gives it to `sink` only if that declines it.
    #[inline(always)]
    fn snatch<S: Sink>(&mut self, sink: &mut S, catch: &mut impl Catch<S>) -> Haul {
        express::snatch(self, sink, catch)
    }

    /// As [`send`](Self::send), of a payload that the transport reads where it is. If the frame leaves, [`Sink::moved`] follows.
    fn lend(&mut self, _peer: u32, _token: u32, _header: &[u8], _payload: Memory) -> Result<bool, Cause> {
        unreachable!("this transport's path has every payload copied")
    }

    /// Readies `memory` to be moved in bulk, until the token is withdrawn or delivered. `None` means by frames only.
    fn offer(&mut self, peer: u32, token: u32, memory: Memory) -> Option<Window>;

    /// Starts to fill `memory` from the start of `window`. `Fetching` and `Expecting` end in [`Sink::moved`].
    fn accept(&mut self, peer: u32, token: u32, memory: Memory, window: Window) -> Intake;

    /// Sends the first `len` bytes offered under `token` to a peer that expects them. It ends in [`Sink::moved`].
    fn deliver(&mut self, peer: u32, token: u32, len: usize, key: u64);

    /// Takes back an offer at once, or hastens [`Sink::moved`] for a transfer whose peer is lost.
    fn withdraw(&mut self, peer: u32, token: u32);
}

/// What a transport offers to sleep on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rest {
    /// Becomes readable when there is work.
    pub(crate) fd: Option<std::os::fd::RawFd>,
    /// Whether work may also come without waking anybody, so that a sleep must be short.
    pub(crate) brief: bool,
}

/// How long a first connection may take before that is worth a warning.
const CONNECT_PATIENCE: Duration = Duration::from_secs(20);

/// A peer that cannot be reached looks just like one that is computing, so this is only a warning.
fn warn_unconnected((me, here): (u32, &dyn Display), (peer, there): (u32, &dyn Display), setting: &str) {
    eprintln!(
        "rankwise: rank {me} at {here} has had no connection to rank {peer} at {there} for {} s. Unless that rank is busy \
         outside MPI, check the route, or name another interface with {setting}",
        CONNECT_PATIENCE.as_secs()
    );
}
