//! The shortest ways through the transport: a frame that is injected from the stack, and a single completion.

use std::hint::cold_path;
use std::mem::MaybeUninit;
use std::slice;

use libfabric_sys as sys;

use super::endpoint::{Context, Purpose};
use super::fid::call;
use super::{INJECT_BYTES, Ofi};
use crate::copy::copy;
use crate::protocol::Plain;
use crate::transport::{Catch, Haul, Key, Memory, Sink};

const HEADER_BYTES: usize = Key::BYTES + size_of::<Plain>();

#[repr(C)]
struct Frame {
    key: Key,
    header: Plain,
    payload: MaybeUninit<[u8; INJECT_BYTES - HEADER_BYTES]>,
}

impl Ofi {
    /// Returns `None` if the frame needs more than this, and otherwise whether it has left.
    #[inline(always)]
    pub(crate) fn inject(&mut self, peer: u32, header: impl Fn() -> Plain, payload: Memory) -> Option<bool> {
        let (address, len) = (*self.injectable.get(peer as usize)?, HEADER_BYTES + payload.len);
        if address == sys::FI_ADDR_NOTAVAIL || len > self.inject_bytes {
            cold_path();
            return None;
        }
        let mut frame = Frame { key: self.endpoint.key, header: header(), payload: MaybeUninit::uninit() };
        // SAFETY: `inject_bytes` is at most the frame's size, the caller keeps the payload, and the provider copies the frame.
        let code = unsafe {
            copy(payload.start, frame.payload.as_mut_ptr().cast(), payload.len);
            call!(self.endpoint.raw(), msg.inject((&raw const frame).cast(), len, address))
        };
        // The usual way deals with a refusal or an error.
        if code == 0 {
            self.sent_bytes += len as u64;
        }
        Some(code == 0)
    }

    #[inline(always)]
    pub(crate) fn snatch_one<S: Sink>(&mut self, sink: &mut S, catch: &mut impl Catch<S>) -> Haul {
        if self.bulk.has_backlog() {
            cold_path();
            return Haul::Other;
        }
        // One goes back for the one that is taken. Any others go with the next poll.
        if let Some(&buffer) = self.inbound.idle.last() {
            self.post_receive(buffer);
        }
        let mut entry = MaybeUninit::uninit();
        let entry = match self.endpoint.read(slice::from_mut(&mut entry)) {
            Ok([]) => {
                cold_path();
                return Haul::Nothing;
            }
            Ok([entry, ..]) => entry,
            Err(code) => {
                self.fail(code, sink);
                return Haul::Other;
            }
        };
        // SAFETY: every operation that is posted with a context is given one of ours, which outlives it.
        match unsafe { entry.op_context.cast::<Context>().as_ref() }.map(|context| &context.purpose) {
            Some(&Purpose::Receive { buffer }) => {
                // SAFETY: the provider has written `len` bytes of this buffer, and let go of it.
                let bytes = unsafe { slice::from_raw_parts(self.inbound.start(buffer), entry.len) };
                if let Some(frame) = self.endpoint.key.check(bytes)
                    && catch.catch(sink, frame)
                {
                    self.inbound.idle.push(buffer);
                    return Haul::Caught;
                }
            }
            // That of the send before this receive is the usual one, and changes nothing for it.
            Some(&Purpose::Send { buffer, .. }) => {
                self.outbound.idle.push(buffer);
                return Haul::Nothing;
            }
            _ => {}
        }
        cold_path();
        self.complete(entry.op_context, Ok(entry.len), sink);
        Haul::Other
    }
}
