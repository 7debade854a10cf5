//! Nonblocking sends and receives that are started together, and those that share a buffer.

use super::Mode;
use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::error::Result;
use crate::request::{OwnedSend, Request};
use crate::status::{Source, Status};

impl Comm {
    /// Starts a [`sendrecv`](Self::sendrecv).
    ///
    /// # Safety
    /// The buffer contract, for both.
    pub unsafe fn isendrecv(
        &self,
        send: (Buffer, Option<u32>, u32),
        receive: (Buffer, Source, Option<u32>),
    ) -> Result<Request> {
        // SAFETY: the caller keeps both buffers until the request has ended.
        unsafe { self.start_both(send, receive, Vec::new()) }
    }

    /// A [`sendrecv`](Self::sendrecv) that sends a copy of `buffer`, and receives into `buffer`.
    ///
    /// # Safety
    /// The buffer contract, for an output.
    pub unsafe fn sendrecv_replace(
        &self,
        buffer: Buffer,
        (to, send_tag): (Option<u32>, u32),
        (source, recv_tag): (Source, Option<u32>),
    ) -> Result<Status> {
        // SAFETY: the caller keeps `buffer` until the call returns, and the copy lasts as long.
        unsafe {
            let copy = buffer.packed_copy()?;
            self.sendrecv((Buffer::of_bytes(&copy), to, send_tag), (buffer, source, recv_tag))
        }
    }

    /// Starts a [`sendrecv_replace`](Self::sendrecv_replace).
    ///
    /// # Safety
    /// The buffer contract, for an output.
    pub unsafe fn isendrecv_replace(
        &self,
        buffer: Buffer,
        (to, send_tag): (Option<u32>, u32),
        (source, recv_tag): (Source, Option<u32>),
    ) -> Result<Request> {
        // SAFETY: the caller keeps `buffer` until the request has ended, and the request owns the copy.
        unsafe {
            let copy = buffer.packed_copy()?;
            self.start_both((Buffer::of_bytes(&copy), to, send_tag), (buffer, source, recv_tag), copy)
        }
    }

    /// # Safety
    /// The buffer contract, for both, except that `copy` may own the data to send.
    unsafe fn start_both(
        &self,
        (data, to, send_tag): (Buffer, Option<u32>, u32),
        (into, source, recv_tag): (Buffer, Source, Option<u32>),
        copy: Vec<u8>,
    ) -> Result<Request> {
        // Both halves are checked before either starts.
        // SAFETY: the caller, or else the request through `copy`, keeps each buffer until its half has ended.
        let (send, receive) =
            unsafe { (self.outgoing(data, to, send_tag, Mode::Standard)?, self.irecv(into, source, recv_tag)?) };
        let send = OwnedSend::new(send.start(self.instance()), copy);
        Ok(Request::sendrecv(send, receive, to.is_some() && source != Source::Null))
    }
}
