//! Probes, and matched probes, which take the message that they find out of other receives' reach.

use rankwise_device::{MatchedMessage, Region};

use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::error::Result;
use crate::instance::Instance;
use crate::request::Request;
use crate::staging::Staging;
use crate::status::{Source, Status, StatusKind};

/// A message that a probe has matched. It outlives its communicator.
pub struct Matched {
    instance: Instance,
    /// `None` for `MPI_MESSAGE_NO_PROC`.
    message: Option<MatchedMessage>,
}

impl Matched {
    /// Starts to receive it.
    ///
    /// # Safety
    /// The buffer contract.
    pub unsafe fn irecv(self, into: Buffer) -> Result<Request> {
        let Some(message) = self.message else {
            return Ok(Request::completed(Status::NULL));
        };
        // SAFETY: the caller keeps `into` until the request has ended.
        let mut region = unsafe { into.region() }?;
        // SAFETY: the request keeps the staging until it has ended.
        let staging = unsafe { Staging::of_message(&mut region, true) }?;
        let started = self.instance.device().start_receive(message.into_pattern(), region);
        Ok(Request::new(&self.instance, started, StatusKind::Receive, staging))
    }
}

impl Comm {
    /// Waits for a message that such a receive would take, and describes it.
    pub fn probe(&self, source: Source, tag: Option<u32>) -> Result<Status> {
        Ok(self.probe_as(source, tag, true)?.expect("a blocking probe finds one"))
    }

    /// Describes the message that such a receive would take, if one has come.
    pub fn iprobe(&self, source: Source, tag: Option<u32>) -> Result<Option<Status>> {
        self.probe_as(source, tag, false)
    }

    fn probe_as(&self, source: Source, tag: Option<u32>, is_blocking: bool) -> Result<Option<Status>> {
        let Some(pattern) = self.pattern(source, tag)? else {
            self.instance().advance_others();
            return Ok(Some(Status::NULL));
        };
        let found = self.device().probe(pattern, is_blocking);
        found.map(|completion| Status::of(StatusKind::Receive, completion).result()).transpose()
    }

    /// A probe and the receive of what it finds, as one step that no other thread can come between. `allocate` is given the
    /// message's size, under the device's lock, and says where to put it.
    ///
    /// # Safety
    /// The buffer contract, for that many bytes at that address.
    pub unsafe fn probe_and_recv(
        &self,
        mut allocate: impl FnMut(usize) -> Result<*mut u8>,
        source: Source,
        tag: Option<u32>,
    ) -> Result<Status> {
        let Some(pattern) = self.pattern(source, tag)? else { return self.probe(source, tag) };
        let started = self.device().start_measured_receive(pattern, |bytes| {
            // SAFETY: `allocate` has returned room for `bytes` bytes, which the caller keeps until the call returns.
            allocate(bytes).map(|base| unsafe { Region::bytes(base, bytes) })
        })?;
        Ok(Request::new(self.instance(), started, StatusKind::Receive, None).wait())
    }

    /// Waits for a message that such a receive would take, describes it, and keeps it for [`Matched::irecv`].
    pub fn mprobe(&self, source: Source, tag: Option<u32>) -> Result<(Matched, Status)> {
        Ok(self.mprobe_as(source, tag, true)?.expect("a blocking probe finds one"))
    }

    /// As [`mprobe`](Self::mprobe), if such a message has come.
    pub fn improbe(&self, source: Source, tag: Option<u32>) -> Result<Option<(Matched, Status)>> {
        self.mprobe_as(source, tag, false)
    }

    fn mprobe_as(&self, source: Source, tag: Option<u32>, is_blocking: bool) -> Result<Option<(Matched, Status)>> {
        let found = match self.pattern(source, tag)? {
            Some(pattern) => self.device().matched_probe(pattern, is_blocking),
            None => return Ok(self.probe_as(source, tag, false)?.map(|status| (self.matched(None), status))),
        };
        let Some((completion, message)) = found else { return Ok(None) };
        Ok(Some((self.matched(message), Status::of(StatusKind::Receive, completion).result()?)))
    }

    fn matched(&self, message: Option<MatchedMessage>) -> Matched {
        Matched { instance: self.instance().clone(), message }
    }
}
