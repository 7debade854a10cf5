//! The table of the protocol's active-message handlers.

use super::rendezvous::Answer;
use super::wire::{EAGER, Packet, WireEnvelope};
use super::{Envelope, Pt2pt};
use crate::am::{Fault, MALFORMED, Message, Protocol, Reader, Worker};
use crate::error::Error;
use crate::peer::Cause;
use crate::request::Ending;
use crate::transport::Token;

#[inline(always)]
fn to_local(worker: &mut Worker, envelope: WireEnvelope) -> Result<Envelope, Fault> {
    envelope.to_local(&mut worker.peers).ok_or(MALFORMED)
}

impl Protocol for Pt2pt {
    /// A whole eager message is the common case, and does not pay for the parsing of the others.
    #[inline(always)]
    fn on_message(&mut self, worker: &mut Worker, message: Message) -> Result<(), Fault> {
        if message.id != EAGER {
            return self.on_packet(worker, message);
        }
        let mut input = Reader(message.body);
        let envelope = to_local(worker, WireEnvelope::read(&mut input, message.flags).ok_or(MALFORMED)?)?;
        self.on_eager(worker, message.from, &envelope, input.0)
    }

    fn on_completion(&mut self, worker: &mut Worker, token: Token, result: Result<(), Cause>) {
        self.on_zero_copy_completion(worker, token, result);
    }

    #[inline(always)]
    fn is_expecting(&self) -> bool {
        !self.posted.is_empty()
    }
}

impl Pt2pt {
    #[inline(never)]
    fn on_packet(&mut self, worker: &mut Worker, message: Message) -> Result<(), Fault> {
        let (peer, (packet, payload)) = (message.from, Packet::parse(message).ok_or(MALFORMED)?);
        match packet {
            Packet::Eager(_) => unreachable!("`on_message` has handled it"),
            Packet::EagerFirst(envelope, len) => {
                let envelope = to_local(worker, envelope)?;
                self.on_eager_first(worker, peer, envelope, len, payload)?;
            }
            Packet::EagerRest => self.on_eager_rest(worker, peer, payload)?,
            Packet::EagerTagged { envelope, len, tag } => {
                let envelope = to_local(worker, envelope)?;
                self.on_eager_tagged(worker, peer, &envelope, len, tag)?;
            }
            Packet::Rts(envelope, rts) => {
                let envelope = to_local(worker, envelope)?;
                self.on_rts(worker, peer, envelope, rts, payload)?;
            }
            Packet::Cts { send, len, tag: Some(tag), .. } => {
                _ = self.on_answer(worker, peer, send, Answer::Tagged { len, tag })?
            }
            Packet::Cts { send, receive, len, .. } => {
                _ = self.on_answer(worker, peer, send, Answer::Frames { len, receive })?
            }
            Packet::Data { receive } => _ = self.on_data(worker, peer, receive as usize, payload)?,
            Packet::Fin { send, paths } => _ = self.on_answer(worker, peer, send, Answer::Read { paths })?,
            Packet::Cancel { send } => self.on_cancel(worker, peer, send),
            Packet::Cancelled { send } => self.on_answer(worker, peer, send, Answer::Done)?.ending = Ending::Cancelled,
            Packet::Finalizing => self.on_finalizing(worker, peer),
            Packet::Refused { send } => {
                self.on_answer(worker, peer, send, Answer::Done)?.error = Some(Box::new(Error::Finalized));
            }
        }
        Ok(())
    }
}
