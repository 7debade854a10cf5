//! The shortest ways through the transport: a frame that is injected from the stack, and a single completion.

use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Break, Continue};
use std::slice;

use libfabric_sys as sys;

use super::endpoint::{Context, Purpose};
use super::fid::call;
use super::{INJECT_BYTES, Ofi};
use crate::copy::copy;
use crate::protocol::Plain;
use crate::transport::{Catch, Key, Memory, Sink};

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
    pub(crate) fn inject(&mut self, peer: u32, header: Plain, payload: Memory) -> Option<bool> {
        let (address, len) = (*self.injectable.get(peer as usize)?, HEADER_BYTES + payload.len);
        if address == sys::FI_ADDR_NOTAVAIL || len > self.inject_bytes {
            return None;
        }
        let mut frame = Frame { key: self.endpoint.key, header, payload: MaybeUninit::uninit() };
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
    pub(crate) fn snatch_one<S: Sink, R>(&mut self, sink: &mut S, catch: impl Catch<S, R>) -> ControlFlow<Option<R>> {
        if self.bulk.has_backlog() {
            return Break(None);
        }
        // One goes back for the one that is taken. Any others go with the next poll.
        if let Some(&buffer) = self.inbound.idle.last() {
            self.post_receive(buffer);
        }
        let mut entry = MaybeUninit::uninit();
        let entry = match self.endpoint.read(slice::from_mut(&mut entry)) {
            Ok([]) => return Continue(()),
            Ok([entry, ..]) => entry,
            Err(code) => {
                self.fail(code, sink);
                return Break(None);
            }
        };
        // SAFETY: every operation that is posted with a context is given one of ours, which outlives it.
        match unsafe { entry.op_context.cast::<Context>().as_ref() }.map(|context| &context.purpose) {
            Some(&Purpose::Receive { buffer }) => {
                // SAFETY: the provider has written `len` bytes of this buffer, and let go of it.
                let bytes = unsafe { slice::from_raw_parts(self.inbound.start(buffer), entry.len) };
                if let Some(caught) = self.endpoint.key.check(bytes).and_then(
                    #[inline(always)]
                    |frame| catch(sink, frame),
                ) {
                    self.inbound.idle.push(buffer);
                    return Break(Some(caught));
                }
            }
            // That of the send before this receive is the usual one, and changes nothing for it.
            Some(&Purpose::Send { buffer, .. }) => {
                self.outbound.idle.push(buffer);
                return Continue(());
            }
            _ => {}
        }
        self.complete(entry.op_context, Ok(entry.len), sink);
        Break(None)
    }
}
