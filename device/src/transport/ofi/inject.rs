//! The quickest ways through the transport: `fi_inject` of a frame on the stack, and the read of a single completion.

use std::hint::cold_path;
use std::mem::{MaybeUninit, offset_of};
use std::slice;

use bytemuck::Pod;
use libfabric_sys as sys;

use super::endpoint::{Context, Purpose};
use super::fid::call;
use super::{INJECT_BYTES, Ofi};
use crate::memory::{IoVec, copy};
use crate::peer::PeerId;
use crate::transport::{Handler, JobKey, Polled, Receiver};

#[repr(C)]
struct Frame<H> {
    key: JobKey,
    header: H,
    payload: MaybeUninit<[u8; INJECT_BYTES]>,
}

impl Ofi {
    /// Returns `None` if the frame needs more than `fi_inject`, and otherwise whether it has left.
    #[inline(always)]
    pub(in crate::transport) fn inject_from_stack<H: Pod>(
        &mut self,
        peer: PeerId,
        header: impl Fn() -> H,
        payload: IoVec,
    ) -> Option<bool> {
        const { assert!(offset_of!(Frame<H>, payload) == JobKey::BYTES + size_of::<H>()) };
        let (address, len) = (*self.injectable.get(peer.index())?, offset_of!(Frame<H>, payload) + payload.len());
        if address == sys::FI_ADDR_NOTAVAIL || len > self.inject_bytes {
            cold_path();
            return None;
        }
        let mut frame = Frame { key: self.endpoint.key, header: header(), payload: MaybeUninit::uninit() };
        // SAFETY: `inject_bytes` is at most the room for the payload, an `IoVec` is readable, and the provider copies the
        // frame before it returns.
        let code = unsafe {
            copy(payload.start(), frame.payload.as_mut_ptr().cast(), payload.len());
            call!(self.endpoint.raw(), msg.inject((&raw const frame).cast(), len, address))
        };
        // `Rail::send` deals with a refusal or an error.
        if code == 0 {
            self.sent_bytes += len as u64;
        }
        Some(code == 0)
    }

    #[inline(always)]
    pub(super) fn read_one<H: Handler>(&mut self, handler: &mut H, receiver: &mut impl Receiver<H>) -> Polled {
        if let Some(buffer) = self.last_consumed.take()
            && !self.post_receive(buffer)
        {
            cold_path();
            self.inbound.idle.push(buffer);
        }
        let mut entry = MaybeUninit::uninit();
        let entry = match self.endpoint.read(slice::from_mut(&mut entry)) {
            Ok([]) => {
                cold_path();
                return Polled::Nothing;
            }
            Ok([entry, ..]) => entry,
            Err(code) => {
                self.fail(code, handler);
                return Polled::Other;
            }
        };
        // SAFETY: every operation that is posted with a context is given one of ours, which outlives it.
        match unsafe { entry.op_context.cast::<Context>().as_ref() }.map(|context| &context.purpose) {
            Some(&Purpose::Receive { buffer }) => {
                // SAFETY: the provider has written `len` bytes of this buffer, and let go of it.
                let bytes = unsafe { slice::from_raw_parts(self.inbound.start(buffer), entry.len) };
                if let Some(frame) = self.endpoint.key.check(bytes)
                    && receiver.try_receive(handler, frame)
                {
                    self.last_consumed = Some(buffer);
                    return Polled::Received;
                }
            }
            // That of the send before this receive is the usual one, and changes nothing for it.
            Some(&Purpose::Send { buffer, .. }) => {
                self.outbound.idle.push(buffer);
                return Polled::Nothing;
            }
            _ => {}
        }
        cold_path();
        self.repost();
        self.complete(entry.op_context, Ok(entry.len), handler);
        Polled::Other
    }
}
