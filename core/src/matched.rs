//! Probes that take the message which they find out of other receives' reach.

use rankwise_device::{self as device, Claim, Device, Engine, Outcome};

use crate::Result;
use crate::request::Kind;
use crate::staging::Epilogue;
use crate::{Buffer, Comm, Request, Source, Status};

/// A message that a probe has matched. It outlives its communicator.
pub struct Matched {
    device: &'static Device,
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
            return Ok(Request::new(self.device, device::Request::done(Outcome::default()), Kind::NullReceive, None));
        };
        // SAFETY: the caller's promise.
        let mut region = unsafe { into.region() }?;
        // SAFETY: the request keeps the epilogue until it has ended.
        let epilogue = unsafe { Epilogue::of_message(&mut region, true) }?;
        let inner = self.device.with(|engine| engine.receive_claimed(claim, region));
        Ok(Request::new(self.device, inner, Kind::Receive, epilogue))
    }
}

type Found = Result<(Matched, Status)>;

impl Comm {
    fn hunt(&self, source: Source, tag: Option<u32>) -> Result<impl Fn(&mut Engine) -> Option<Found>> {
        let (label, sender, device) = (self.label(tag)?, self.sender(source)?, self.device());
        Ok(move |engine: &mut Engine| {
            let (status, claim) = match sender {
                Some(from) => (Status::of(Kind::Receive, engine.probe(from, label)?), engine.claim(from, label)),
                None => (Status::of(Kind::NullReceive, Outcome::default()), None),
            };
            Some(status.result().map(|status| (Matched { device, claim }, status)))
        })
    }

    /// Waits for a message that such a receive would take, describes it, and keeps it for [`Matched::irecv`].
    pub fn mprobe(&self, source: Source, tag: Option<u32>) -> Found {
        self.device().wait(self.hunt(source, tag)?)
    }

    /// As [`mprobe`](Self::mprobe), if such a message has come.
    pub fn improbe(&self, source: Source, tag: Option<u32>) -> Result<Option<(Matched, Status)>> {
        self.device().test(self.hunt(source, tag)?).transpose()
    }
}
