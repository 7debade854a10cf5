//! Probes, and matched probes, which take the message that they find out of other receives' reach.

use rankwise_device::{Claim, Engine, Region};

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
    claim: Option<Claim>,
}

impl Matched {
    /// Starts to receive it.
    ///
    /// # Safety
    /// The buffer contract.
    pub unsafe fn irecv(self, into: Buffer) -> Result<Request> {
        let Some(claim) = self.claim else {
            return Ok(Request::completed(Status::NULL));
        };
        // SAFETY: the caller keeps `into` until the request has ended.
        let mut region = unsafe { into.region() }?;
        // SAFETY: the request keeps the staging until it has ended.
        let staging = unsafe { Staging::of_message(&mut region, true) }?;
        let started = self.instance.device().with(|engine| engine.receive_claimed(claim, region));
        Ok(Request::new(&self.instance, started, StatusKind::Receive, staging))
    }
}

type Found = Result<(Matched, Status)>;

impl Comm {
    /// One attempt at a probe, to be made under the device's lock.
    fn probe_attempt(&self, source: Source, tag: Option<u32>) -> Result<impl Fn(&mut Engine) -> Option<Status>> {
        let (label, sender) = (self.label(tag)?, self.sender(source)?);
        Ok(move |engine: &mut Engine| match sender {
            Some(from) => engine.probe(from, label).map(|outcome| Status::of(StatusKind::Receive, outcome)),
            None => Some(Status::NULL),
        })
    }

    /// Waits for a message that such a receive would take, and describes it.
    pub fn probe(&self, source: Source, tag: Option<u32>) -> Result<Status> {
        self.device().wait(self.probe_attempt(source, tag)?).result()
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
        let (label, Some(from)) = (self.label(tag)?, self.sender(source)?) else { return self.probe(source, tag) };
        let request = self.device().wait(|engine| {
            let bytes = engine.probe(from, label)?.bytes;
            // SAFETY: `allocate` has returned room for `bytes` bytes, which the caller keeps until the call returns.
            Some(allocate(bytes).map(|base| engine.receive(from, label, unsafe { Region::bytes(base, bytes) })))
        })?;
        Ok(Request::new(self.instance(), request, StatusKind::Receive, None).wait())
    }

    /// Describes the message that such a receive would take, if one has come.
    pub fn iprobe(&self, source: Source, tag: Option<u32>) -> Result<Option<Status>> {
        self.device().test(self.probe_attempt(source, tag)?).map(Status::result).transpose()
    }

    /// One attempt at a matched probe.
    fn mprobe_attempt(&self, source: Source, tag: Option<u32>) -> Result<impl Fn(&mut Engine) -> Option<Found>> {
        let (label, sender) = (self.label(tag)?, self.sender(source)?);
        Ok(move |engine: &mut Engine| {
            let (status, claim) = match sender {
                Some(from) => (Status::of(StatusKind::Receive, engine.probe(from, label)?), engine.claim(from, label)),
                None => (Status::NULL, None),
            };
            Some(status.result().map(|status| (Matched { instance: self.instance().clone(), claim }, status)))
        })
    }

    /// Waits for a message that such a receive would take, describes it, and keeps it for [`Matched::irecv`].
    pub fn mprobe(&self, source: Source, tag: Option<u32>) -> Found {
        self.device().wait(self.mprobe_attempt(source, tag)?)
    }

    /// As [`mprobe`](Self::mprobe), if such a message has come.
    pub fn improbe(&self, source: Source, tag: Option<u32>) -> Result<Option<(Matched, Status)>> {
        self.device().test(self.mprobe_attempt(source, tag)?).transpose()
    }
}
