//! A process's transport to itself, so that the protocols need no special case for it.

use std::collections::VecDeque;
use std::ptr;

use super::{Capabilities, Handler, Posted, Registration, RemoteAddress, Token, Transport, Usage};
use crate::memory::{Block, BufferPool, IoVec, Stores};
use crate::peer::{Cause, PeerId};

const CAPABILITIES: Capabilities = Capabilities::in_memory(64 << 10);

#[derive(Default)]
pub(super) struct Loopback {
    frames: VecDeque<Block>,
    pool: BufferPool,
}

impl Loopback {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.frames.is_empty()
    }
}

impl Transport for Loopback {
    fn capabilities(&self, _: PeerId) -> Capabilities {
        CAPABILITIES
    }

    #[inline(never)]
    fn send(&mut self, _: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let mut frame = self.pool.take(len).map_err(|error| error.to_string())?;
        fill(frame.bytes_mut(), Stores::Cached);
        self.frames.push_back(frame);
        Ok(true)
    }

    #[inline(never)]
    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        let busy = !self.is_idle();
        while let Some(frame) = self.frames.pop_front() {
            handler.on_frame(&CAPABILITIES, frame.bytes());
            self.pool.give(frame);
        }
        busy
    }

    fn register(&mut self, _: PeerId, buffer: IoVec, _: Usage) -> Option<Registration> {
        Some(Registration::by_address(buffer))
    }

    fn get(
        &mut self,
        _: PeerId,
        (local, offset, len): (&Registration, usize, usize),
        remote: RemoteAddress,
        _: Token,
    ) -> Result<Posted, Cause> {
        let into = local.buffer.slice(offset, len);
        // SAFETY: `remote` came in an RTS that this process sent itself, for a send that is at least `len` bytes long and
        // keeps its buffer until it is answered.
        unsafe { ptr::copy(ptr::with_exposed_provenance(remote.address as usize), into.start(), len) };
        Ok(Posted::Completed)
    }
}
