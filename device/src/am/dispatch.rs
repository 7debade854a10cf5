//! Receiving active messages: frames are put back in order, and each goes to the handler that its id names.

use std::any::Any;
use std::hint::cold_path;

use super::header::{BUNDLE, CONTROL, CREDITS, FIRST_PROTOCOL_ID, Header, ONE_SIDED, OTHER_JOB, Reader};
use super::send::LAST_PIECE;
use super::{Endpoint, Worker};
use crate::memory::memcheck;
use crate::peer::{Cause, GlobalName, JobId, PeerId};
use crate::request::Event;
use crate::transport::{Capabilities, Handler, Token};

/// Why a message could not be handled. It fails its sender.
pub(crate) type Fault = &'static str;

pub(crate) const MALFORMED: Fault = "it sent a malformed frame; check that all ranks run one version of Rankwise";
pub(crate) const NO_MEMORY: Fault = "this process has no memory left for its messages";

/// The longest control message: room for a wait state that names every rank of the largest job.
const LONGEST_CONTROL: usize = 5 * PeerId::LIMIT as usize;

/// An active message, in its sender's order.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) from: PeerId,
    pub(crate) id: u8,
    pub(crate) flags: u8,
    /// The packet and its payload, still in the transport's buffer.
    pub(crate) body: &'a [u8],
}

/// The handlers of the ids from [`FIRST_PROTOCOL_ID`] on. They run inside a transport's poll, so
/// they can queue work for the transport, but not call it.
pub(crate) trait Protocol {
    fn on_message(&mut self, worker: &mut Worker, message: Message) -> Result<(), Fault>;

    /// A zero-copy operation has completed.
    fn on_completion(&mut self, worker: &mut Worker, token: Token, result: Result<(), Cause>);

    /// Whether any receive is posted.
    fn is_expecting(&self) -> bool;
}

/// The tokens of one-sided operations begin here.
pub(crate) const FIRST_ONE_SIDED_TOKEN: Token = 1 << (Token::BITS - 1);

/// The handlers of one-sided communication. Unlike a [`Protocol`], they exist only once the process has made a window.
pub(crate) trait OneSidedHandlers: Any + Send {
    fn on_message(&mut self, worker: &mut Worker, message: Message) -> Result<(), Fault>;

    fn on_completion(&mut self, worker: &mut Worker, token: Token, result: Result<(), Cause>);
}

/// What a transport's poll is given.
pub(crate) struct Dispatcher<'a, P> {
    pub(crate) worker: &'a mut Worker,
    pub(crate) protocol: &'a mut P,
}

impl<P: Protocol> Handler for Dispatcher<'_, P> {
    #[inline(always)]
    fn on_frame(&mut self, capabilities: &Capabilities, bytes: &[u8]) -> bool {
        self.worker.on_frame(self.protocol, capabilities, bytes)
    }

    fn on_completion(&mut self, token: Token, result: Result<(), Cause>) {
        if token < FIRST_ONE_SIDED_TOKEN {
            self.protocol.on_completion(self.worker, token, result);
        } else {
            self.worker.with_one_sided(|handlers, worker| handlers.on_completion(worker, token, result));
        }
    }

    fn on_peer_failure(&mut self, peer: PeerId, cause: Cause) {
        self.worker.fail_peer(peer, cause);
    }
}

impl Header {
    /// The sender, if the frame is for the handler `id` and has no flags.
    #[inline(always)]
    pub(crate) fn sender_if_plain(&self, id: u8) -> Option<PeerId> {
        (u16::from_ne_bytes([self.id, self.flags]) == u16::from_ne_bytes([id, 0])).then_some(PeerId::of_rank(self.from))
    }
}

impl Worker {
    /// The fast path: accounts for an eager message of `len` bytes that a receive takes straight from the transport, if it
    /// is the next from `peer`. On `false` nothing has happened.
    #[inline(always)]
    pub(crate) fn consume_eager(&mut self, peer: PeerId, header: &Header, len: usize) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(peer) else { return false };
        let endpoint: &mut Endpoint = endpoint;
        if header.sequence != endpoint.credits.expected()
            || !endpoint.out_of_order.is_empty()
            || !endpoint.may_be_polled()
        {
            return false;
        }
        endpoint.credits.refill(header);
        endpoint.credits.consume();
        endpoint.credits.release(len);
        if endpoint.credits.is_update_due() {
            cold_path();
            self.schedule(peer);
        }
        true
    }

    #[inline(never)]
    pub(super) fn on_frame(&mut self, protocol: &mut impl Protocol, capabilities: &Capabilities, bytes: &[u8]) -> bool {
        memcheck::arrived(bytes.as_ptr(), bytes.len());
        let Some((header, message)) = self.parse(bytes) else {
            tracing::warn!(len = bytes.len(), "dropped a frame that names no process of this job");
            return true;
        };
        let was_expecting = protocol.is_expecting();
        self.open(message.from, || *capabilities);
        if let Err(fault) = self.put_in_order(protocol, &header, message, bytes) {
            self.fail_peer(message.from, fault.to_owned());
        }
        // After the last posted receive, the next message is better left where it is: its receive may be on the way.
        !was_expecting || protocol.is_expecting()
    }

    #[inline(always)]
    fn parse<'a>(&mut self, bytes: &'a [u8]) -> Option<(Header, Message<'a>)> {
        let mut input = Reader(bytes);
        let header: Header = input.get()?;
        let from = if header.flags & OTHER_JOB == 0 {
            Some(PeerId::of_rank(header.from)).filter(|&peer| self.peers.is_in_own_job(peer))
        } else {
            cold_path();
            self.peers.id(GlobalName { job: JobId::new(input.get()?)?, rank: header.from })
        };
        Some((header, Message { from: from?, id: header.id, flags: header.flags & !OTHER_JOB, body: input.0 }))
    }

    /// Dispatches a frame if it is the next from its sender, and then those that had overtaken it.
    #[inline(always)]
    fn put_in_order(
        &mut self,
        protocol: &mut impl Protocol,
        header: &Header,
        message: Message,
        frame: &[u8],
    ) -> Result<(), Fault> {
        let endpoint = self.endpoint(message.from);
        endpoint.credits.refill(header);
        const { assert!(BUNDLE < CREDITS) };
        if header.id <= CREDITS || endpoint.is_down() {
            let capabilities = endpoint.capabilities;
            return if header.id == BUNDLE { self.on_bundle(protocol, &capabilities, message.body) } else { Ok(()) };
        }
        if header.sequence != endpoint.credits.expected() {
            return self.keep_for_later(message.from, header.sequence, frame);
        }
        endpoint.credits.consume();
        let has_more_to_do = !endpoint.out_of_order.is_empty() || endpoint.credits.is_update_due();
        self.dispatch(protocol, message)?;
        if has_more_to_do { self.dispatch_kept(protocol, message.from) } else { Ok(()) }
    }

    #[cold]
    fn keep_for_later(&mut self, peer: PeerId, sequence: u16, frame: &[u8]) -> Result<(), Fault> {
        let mut block = self.pool.take(frame.len()).map_err(|_| NO_MEMORY)?;
        block.bytes_mut().copy_from_slice(frame);
        self.endpoint(peer).out_of_order.push((sequence, block));
        Ok(())
    }

    #[cold]
    fn dispatch_kept(&mut self, protocol: &mut impl Protocol, peer: PeerId) -> Result<(), Fault> {
        self.schedule(peer);
        while let endpoint = self.endpoint(peer)
            && let Some(place) = endpoint.out_of_order.iter().position(|kept| kept.0 == endpoint.credits.expected())
        {
            let (_, block) = endpoint.out_of_order.swap_remove(place);
            endpoint.credits.consume();
            let (_, message) = self.parse(block.bytes()).ok_or(MALFORMED)?;
            self.dispatch(protocol, message)?;
            self.pool.give(block);
        }
        Ok(())
    }

    #[inline(always)]
    fn dispatch(&mut self, protocol: &mut impl Protocol, message: Message) -> Result<(), Fault> {
        if message.id >= FIRST_PROTOCOL_ID { protocol.on_message(self, message) } else { self.dispatch_other(message) }
    }

    #[inline(never)]
    fn dispatch_other(&mut self, message: Message) -> Result<(), Fault> {
        match message.id {
            CONTROL => self.on_control(message),
            ONE_SIDED => self.with_one_sided(|it, worker| it.on_message(worker, message)).unwrap_or(Err(MALFORMED)),
            _ => Err(MALFORMED),
        }
    }

    /// Lends out the handlers of one-sided communication, if there are any. `body` must not poll a transport.
    #[inline]
    pub(crate) fn with_one_sided<R>(
        &mut self,
        body: impl FnOnce(&mut dyn OneSidedHandlers, &mut Self) -> R,
    ) -> Option<R> {
        let mut handlers = self.one_sided.take()?;
        let result = body(&mut *handlers, self);
        self.one_sided = Some(handlers);
        Some(result)
    }

    #[cold]
    fn on_control(&mut self, Message { from, flags, body, .. }: Message) -> Result<(), Fault> {
        let bytes = &mut self.endpoint(from).control_in;
        if bytes.len() + body.len() > LONGEST_CONTROL {
            return Err(MALFORMED);
        }
        bytes.try_reserve(body.len()).map_err(|_| NO_MEMORY)?;
        bytes.extend_from_slice(body);
        if flags & LAST_PIECE != 0 {
            let bytes = std::mem::take(bytes);
            self.events.push(Event::Control { from, bytes });
        }
        Ok(())
    }
}
