//! A process's way to itself, so that the protocol needs no special case for it.

use std::collections::VecDeque;
use std::ptr;

use super::{Cause, Intake, Memory, Path, Sink, Transport, Window};
use crate::copy::Stores;
use crate::spare::{Block, Spare};

const PATH: Path = Path {
    frame_bytes: 64 << 10,
    piece_bytes: 64 << 10,
    eager_bytes: 64 << 10,
    copied_bytes: usize::MAX,
    window: 1024,
    bulk: true,
};

#[derive(Default)]
pub(super) struct Loopback {
    frames: VecDeque<Block>,
    spare: Spare,
}

impl Loopback {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.frames.is_empty()
    }
}

impl Transport for Loopback {
    fn path(&self, _: u32) -> Path {
        PATH
    }

    #[inline(never)]
    fn send(&mut self, _: u32, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let mut frame = self.spare.take(len).map_err(|error| error.to_string())?;
        fill(frame.bytes_mut(), Stores::Cached);
        self.frames.push_back(frame);
        Ok(true)
    }

    #[inline(never)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let busy = !self.is_idle();
        while let Some(frame) = self.frames.pop_front() {
            sink.frame(&PATH, frame.bytes());
            self.spare.give(frame);
        }
        busy
    }

    fn offer(&mut self, _: u32, _: u32, memory: Memory) -> Option<Window> {
        Some(Window { address: memory.start.expose_provenance() as u64, key: 0 })
    }

    fn accept(&mut self, _: u32, _: u32, memory: Memory, window: Window) -> Intake {
        // SAFETY: the window is this process's own pending send, which is at least as long as `memory`.
        unsafe { ptr::copy(ptr::with_exposed_provenance(window.address as usize), memory.start, memory.len) };
        Intake::Fetched
    }

    fn deliver(&mut self, _: u32, _: u32, _: usize, _: u64) {
        unreachable!("a process fetches from itself, and never expects");
    }

    fn withdraw(&mut self, _: u32, _: u32) {}
}
