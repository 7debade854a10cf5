//! What a transport's poll brings: frames, put back in order and acted on, and the ends of bulk transfers.

use super::link::Assembly;
use super::unexpected::{Arrival, Content, Payload};
use super::wire::{Body, CONTINUES, Envelope, Frame, Offer};
use super::{Chore, Key, LETTERS, Protocol, Stage, Transfer};
use crate::spare::Block;
use crate::transport::{Cause, Path, Sink};
use crate::{Error, Fate, memcheck};

/// Why a frame could not be acted on. The link does not survive it.
type Refusal = &'static str;

const MALFORMED: Refusal = "it sent a malformed frame; check that all ranks run one version of Rankwise";
const NO_MEMORY: Refusal = "this process has no memory left for its messages";

fn key_of(peer: u32, envelope: &Envelope) -> Key {
    Key { context: envelope.context, tag: envelope.tag, peer }
}

impl Sink for Protocol {
    #[inline(never)]
    fn frame(&mut self, path: &Path, bytes: &[u8]) -> bool {
        memcheck::arrived(bytes.as_ptr(), bytes.len());
        let Some(frame) = Frame::open(bytes).filter(|frame| self.links.has(frame.prefix.from)) else {
            tracing::warn!(len = bytes.len(), "dropped a frame that names no process of this job");
            return true;
        };
        let awaited = !self.posted.is_empty();
        if let Err(refusal) = self.admit(path, &frame, bytes) {
            self.lost(frame.prefix.from, refusal.to_owned());
        }
        // After the last posted receive, the next message is better left where it is: its receive may be on the way.
        !(awaited && self.posted.is_empty())
    }

    fn moved(&mut self, token: u32, result: Result<(), Cause>) {
        let (peer, stage) = (self.transfers[token].peer, self.transfers[token].stage);
        if let Err(cause) = result {
            let cause = self.links.of(peer).lost.clone().unwrap_or(cause);
            self.fail(token, cause.clone());
            return self.lost(peer, cause);
        }
        let Transfer { region, outcome, .. } = &self.transfers[token];
        region.contiguous().inspect(|&start| memcheck::arrived(start, outcome.bytes));
        if let Stage::Moving { notify: Some(send) } = stage {
            self.answer(peer, Body::Done { send });
        }
        self.finish(token);
    }

    fn lost(&mut self, peer: u32, cause: Cause) {
        if self.links.get(peer).is_some() {
            self.links.of(peer).lost.get_or_insert_with(|| cause.clone());
        }
        self.chores.push_front(Chore::Abandon(peer, cause));
    }
}

impl Protocol {
    /// Acts on a frame if it is the next from its sender, and then on those that had overtaken it.
    #[inline(always)]
    fn admit(&mut self, path: &Path, frame: &Frame, bytes: &[u8]) -> Result<(), Refusal> {
        let peer = frame.prefix.from;
        let link = self.links.open(peer, || *path);
        link.flow.refill(&frame.prefix);
        if !frame.is_numbered() || link.lost.is_some() {
            return Ok(());
        }
        if frame.prefix.number != link.flow.awaited() {
            let block = self.keep(bytes, bytes.len())?;
            self.links.of(peer).early.push((frame.prefix.number, block));
            return Ok(());
        }
        link.flow.consume();
        let (overtaken, overdue) = (!link.early.is_empty(), link.flow.is_overdue());
        match frame.eager() {
            Some((envelope, payload)) => self.on_eager(peer, &envelope, payload)?,
            None => self.act(frame)?,
        }
        if overtaken || overdue {
            self.catch_up(peer)?;
        }
        Ok(())
    }

    #[cold]
    fn catch_up(&mut self, peer: u32) -> Result<(), Refusal> {
        self.links.list(peer);
        loop {
            let link = self.links.of(peer);
            let Some(place) = link.early.iter().position(|(number, _)| *number == link.flow.awaited()) else {
                return Ok(());
            };
            let (_, block) = link.early.swap_remove(place);
            link.flow.consume();
            self.act(&Frame::open(block.bytes()).ok_or(MALFORMED)?)?;
            self.unexpected.pool.give(block);
        }
    }

    /// A block of `len` bytes that begins with `bytes`.
    #[inline]
    fn keep(&mut self, bytes: &[u8], len: usize) -> Result<Block, Refusal> {
        let mut block = self.unexpected.pool.take(len).map_err(|_| NO_MEMORY)?;
        block.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        Ok(block)
    }

    #[inline(never)]
    fn act(&mut self, frame: &Frame) -> Result<(), Refusal> {
        let peer = frame.prefix.from;
        let (body, payload) = frame.body().ok_or(MALFORMED)?;
        match body {
            Body::Eager(envelope) => self.on_eager(peer, &envelope, payload)?,
            Body::Head(envelope, len) => self.on_head(peer, envelope, len, payload)?,
            Body::Offer(envelope, offer) => self.on_offer(peer, envelope, offer)?,
            Body::Data { receive: CONTINUES } => self.on_rest(peer, payload)?,
            Body::Data { receive } => drop(self.on_data(peer, receive, payload)?),
            Body::Accept { receive: CONTINUES, .. } => return Err(MALFORMED),
            Body::Accept { send, receive, len, key } => {
                let exposed = self.offered(peer, send, len)?;
                self.chores.push_back(match key {
                    Some(key) if exposed => Chore::Deliver { send, len, key },
                    Some(_) => return Err(MALFORMED),
                    None => Chore::Withdraw { send, next: Stage::Streaming { receive, moved: 0, len } },
                });
            }
            Body::Retract { send } => self.on_retract(peer, send),
            Body::Finalizing => self.on_finalizing(peer),
            Body::Done { send } | Body::Dropped { send } | Body::Refused { send } => {
                self.offered(peer, send, 0)?;
                match body {
                    Body::Dropped { .. } => self.transfers[send].outcome.fate = Fate::Cancelled,
                    Body::Refused { .. } => self.transfers[send].outcome.error = Some(Box::new(Error::Finalized)),
                    _ => {}
                }
                self.chores.push_back(Chore::Withdraw { send, next: Stage::Done });
            }
            Body::Credit => {}
        }
        Ok(())
    }

    /// Takes the one answer to `send`, if that was offered to `peer` with at least `len` bytes. Returns whether it was exposed.
    fn offered(&mut self, peer: u32, send: u32, len: usize) -> Result<bool, Refusal> {
        let transfer = self.transfers.get(send).filter(|send| send.peer == peer && len <= send.region.len());
        match transfer.map(|transfer| transfer.stage) {
            Some(Stage::Offered { exposed, answered: false }) => {
                self.transfers[send].stage = Stage::Offered { exposed, answered: true };
                Ok(exposed)
            }
            _ => Err(MALFORMED),
        }
    }

    /// Gives a whole message to the receive that waits for it, if there is one.
    #[inline(always)]
    fn hand_over(&mut self, peer: u32, envelope: &Envelope, payload: &[u8]) -> bool {
        let Some(id) = self.posted.take(&key_of(peer, envelope)) else { return false };
        let transfer = &mut self.transfers[id];
        transfer.meet(peer, envelope, payload.len(), self.unexpected.messages.next_sequence());
        transfer.store(0, payload);
        self.finish(id);
        self.links.release(peer, payload.len());
        true
    }

    /// Keeps a message that has come before its receive.
    #[inline(always)]
    fn shelve(&mut self, peer: u32, envelope: &Envelope, payload: Payload) {
        self.links.of(peer).flow.withhold(payload.bytes().len());
        self.unexpected.push(key_of(peer, envelope), Arrival::new(envelope, Content::Here(payload)));
        self.note_letter(peer, envelope);
    }

    #[inline(always)]
    fn note_letter(&mut self, peer: u32, envelope: &Envelope) {
        if envelope.context == LETTERS {
            self.letters.push_back(key_of(peer, envelope));
            self.alert = true;
        }
    }

    #[inline(always)]
    fn on_eager(&mut self, peer: u32, envelope: &Envelope, payload: &[u8]) -> Result<(), Refusal> {
        if !self.hand_over(peer, envelope, payload) {
            let payload = self.unexpected.copy(payload).ok_or(NO_MEMORY)?;
            self.shelve(peer, envelope, payload);
        }
        Ok(())
    }

    fn on_head(&mut self, peer: u32, envelope: Envelope, len: usize, payload: &[u8]) -> Result<(), Refusal> {
        let link = self.links.of(peer);
        if link.assembly.is_some() || len <= payload.len() || len > link.path.eager_bytes {
            return Err(MALFORMED);
        }
        let assembly = match self.posted.take(&key_of(peer, &envelope)) {
            Some(id) => {
                let transfer = &mut self.transfers[id];
                transfer.meet(peer, &envelope, len, self.unexpected.messages.next_sequence());
                transfer.store(0, payload);
                transfer.stage = Stage::Filling { moved: payload.len(), len };
                self.links.release(peer, len);
                Assembly::Into(id)
            }
            None => Assembly::Apart { envelope, block: self.keep(payload, len)?, filled: payload.len() },
        };
        self.links.of(peer).assembly = Some(assembly);
        Ok(())
    }

    fn on_rest(&mut self, peer: u32, payload: &[u8]) -> Result<(), Refusal> {
        let left = match self.links.of(peer).assembly.take().ok_or(MALFORMED)? {
            Assembly::Into(id) => (!self.on_data(peer, id, payload)?).then_some(Assembly::Into(id)),
            Assembly::Apart { envelope, mut block, filled } => {
                let end = filled + payload.len();
                block.bytes_mut().get_mut(filled..end).ok_or(MALFORMED)?.copy_from_slice(payload);
                if end < block.bytes().len() {
                    Some(Assembly::Apart { envelope, block, filled: end })
                } else if self.hand_over(peer, &envelope, block.bytes()) {
                    self.unexpected.pool.give(block);
                    None
                } else {
                    self.shelve(peer, &envelope, Payload::Block(block));
                    None
                }
            }
        };
        self.links.of(peer).assembly = left;
        Ok(())
    }

    /// Returns whether that was the last piece.
    fn on_data(&mut self, peer: u32, receive: u32, payload: &[u8]) -> Result<bool, Refusal> {
        let stage = self.transfers.get(receive).filter(|transfer| transfer.peer == peer).map(|transfer| transfer.stage);
        let Some(Stage::Filling { moved, len }) = stage else { return Err(MALFORMED) };
        let left = (len - moved).checked_sub(payload.len()).ok_or(MALFORMED)?;
        let transfer = &mut self.transfers[receive];
        transfer.store(moved, payload);
        transfer.stage = Stage::Filling { moved: len - left, len };
        if left == 0 {
            self.finish(receive);
        }
        Ok(left == 0)
    }

    fn on_offer(&mut self, peer: u32, envelope: Envelope, offer: Offer) -> Result<(), Refusal> {
        if self.unexpected.find_offer(peer, offer.send).is_some() {
            return Err(MALFORMED);
        }
        if offer.starved && self.unexpected.room() > offer.len {
            self.links.widen(peer);
            self.links.list(peer);
        }
        let key = key_of(peer, &envelope);
        if let Some(id) = self.posted.take(&key) {
            self.transfers[id].meet(peer, &envelope, offer.len, self.unexpected.messages.next_sequence());
            self.transfers[id].stage = Stage::Matched(offer);
            self.chores.push_back(Chore::Accept(id));
            return Ok(());
        }
        let arrival = Arrival::new(&envelope, Content::Offered { send: offer.send, len: offer.len });
        let place = self.unexpected.push_offer(key, arrival, offer);
        self.note_letter(peer, &envelope);
        if self.are_both_finalizing(peer) {
            self.refuse(place);
        } else if offer.starved {
            self.fetch_held_back();
        }
        Ok(())
    }
}
