//! Sends, and everything else that puts frames on a link.

use super::wire::{Body, CONTINUES, Envelope, Offer};
use super::{Chore, Owner, Protocol, Stage, Started, Transfer};
use crate::reducer::GRAIN;
use crate::transport::{Cause, Intake, Memory, Path, Transport, Window};
use crate::{Error, Outcome, Region};

/// The length of the next frame of a message of `len` bytes, of which `moved` have left. Pieces hold whole elements.
fn piece(path: &Path, len: usize, moved: usize) -> usize {
    let most = (len / 4).clamp(path.piece_bytes, path.frame_bytes);
    if len - moved <= most { len - moved } else { most - most % GRAIN }
}

impl Protocol {
    /// Starts a send. A `synchronous` one ends only after its receive has matched.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        transport: &mut impl Transport,
        peer: u32,
        envelope: Envelope,
        region: &Region,
        synchronous: bool,
        owner: Owner,
    ) -> Started {
        let (link, len) = (self.links.open(peer, || transport.path(peer)), region.len());
        if !synchronous && link.is_clear_for(len) {
            match link.emit(
                transport,
                (self.me, peer),
                &Body::Eager(envelope),
                len,
                #[inline(always)]
                |out, stores| region.share(0, out, stores),
            ) {
                Ok(true) => {
                    link.flow.spend(len);
                    return Started::Done(Outcome::default());
                }
                Ok(false) => {}
                Err(cause) => self.abandon(transport, peer, cause),
            }
        }
        self.enqueue(transport, peer, envelope, region.clone(), synchronous, owner)
    }

    #[inline(never)]
    fn enqueue(
        &mut self,
        transport: &mut impl Transport,
        peer: u32,
        envelope: Envelope,
        region: Region,
        synchronous: bool,
        owner: Owner,
    ) -> Started {
        let link = self.links.of(peer);
        if region.len() <= link.path.eager_bytes && !link.flow.allows(region.len()) {
            // The allowance may be on its way back, and head-to-head sends count on it.
            self.progress(transport);
        }
        if let Some(cause) = &self.links.of(peer).lost {
            return Started::Done(Outcome::failed(Error::Peer { peer, cause: cause.clone() }));
        }
        let id = self.begin(|| Transfer::new(owner, peer, region, envelope));
        self.transfers[id].stage = Stage::Queued { synchronous, position: self.links.of(peer).sends.push_back(id) };
        self.links.list(peer);
        self.flush(transport);
        if !self.links.of(peer).sends.is_empty() {
            // The room that it lacks may only want collecting, and the caller may not be back for a while.
            self.progress(transport);
        }
        Started::Pending(id)
    }

    /// Does what polls and calls have left to do, as far as there is room. Returns whether anything happened.
    #[inline]
    pub(crate) fn flush(&mut self, transport: &mut impl Transport) -> bool {
        self.has_backlog() && self.work_off(transport)
    }

    #[inline(never)]
    fn work_off(&mut self, transport: &mut impl Transport) -> bool {
        let mut busy = !self.chores.is_empty();
        while let Some(chore) = self.chores.pop_front() {
            self.perform(transport, chore);
        }
        for place in (0..self.links.backlog.len()).rev() {
            let peer = self.links.backlog[place];
            loop {
                match self.emit_next(transport, peer) {
                    Ok(true) => busy = true,
                    Ok(false) => break,
                    Err(cause) => {
                        self.abandon(transport, peer, cause);
                        busy = true;
                    }
                }
            }
            let link = self.links.of(peer);
            if !link.has_output() {
                link.listed = false;
                self.links.backlog.swap_remove(place);
            }
        }
        busy
    }

    fn perform(&mut self, transport: &mut impl Transport, chore: Chore) {
        match chore {
            Chore::Accept(receive) => self.accept(transport, receive),
            Chore::Deliver { send, len, key } => {
                let peer = self.transfers[send].peer;
                // On a stream, an answer behind this data would keep the peer from sending its own meanwhile.
                while !self.links.of(peer).answers.is_empty() {
                    match self.emit_next(transport, peer) {
                        Ok(true) => {}
                        Ok(false) => break,
                        Err(cause) => return self.abandon(transport, peer, cause),
                    }
                }
                self.transfers[send].stage = Stage::Moving { notify: None };
                transport.deliver(peer, send, len, key);
            }
            Chore::Withdraw { send, next } => {
                let transfer = &mut self.transfers[send];
                let peer = transfer.peer;
                if let Stage::Offered { exposed: true, .. } = std::mem::replace(&mut transfer.stage, next) {
                    transport.withdraw(peer, send);
                }
                if let Stage::Done = next {
                    return self.finish(send);
                }
                self.links.of(peer).streams.push_back(send);
                self.links.list(peer);
            }
            Chore::Abandon(peer, cause) => self.abandon(transport, peer, cause),
            Chore::FetchHeldBack => self.fetch_held_back(),
        }
    }

    /// Answers the offer that `receive` has matched. It asks for no more than fits, so no transport sees truncation.
    fn accept(&mut self, transport: &mut impl Transport, receive: u32) {
        let transfer = &mut self.transfers[receive];
        let Stage::Matched(Offer { send, window, .. }) = transfer.stage else {
            unreachable!("only a match is accepted")
        };
        let (peer, len) = (transfer.peer, transfer.outcome.bytes);
        if let Some(cause) = self.links.of(peer).lost.clone() {
            return self.fail(receive, cause);
        }
        let intake = match (window, transfer.region.contiguous(), &transfer.fold) {
            _ if len == 0 => Intake::Fetched,
            (Some(window), Some(start), None) => transport.accept(peer, receive, Memory { start, len }, window),
            _ => Intake::Declined,
        };
        let accept = |key| Some(Body::Accept { send, receive, len, key });
        let (stage, answer) = match intake {
            Intake::Fetched => (Stage::Done, Some(Body::Done { send })),
            Intake::Fetching => (Stage::Moving { notify: Some(send) }, None),
            Intake::Expecting(key) => (Stage::Moving { notify: None }, accept(Some(key))),
            Intake::Declined => (Stage::Filling { moved: 0, len }, accept(None)),
        };
        transfer.stage = stage;
        if let Some(answer) = answer {
            self.answer(peer, answer);
        }
        if intake == Intake::Fetched {
            self.finish(receive);
        }
    }

    pub(super) fn answer(&mut self, peer: u32, answer: Body) {
        self.links.of(peer).answers.push_back(answer);
        self.links.list(peer);
    }

    /// Sends the most urgent frame that waits for `peer`. Returns whether one left.
    fn emit_next(&mut self, transport: &mut impl Transport, peer: u32) -> Result<bool, Cause> {
        let (link, ends) = (self.links.of(peer), (self.me, peer));
        if link.lost.is_some() {
            return Ok(false);
        }
        if let Some(&answer) = link.answers.front()
            && link.flow.may_answer()
        {
            let sent = link.emit(transport, ends, &answer, 0, |_, _| {})?;
            link.answers.pop_front_if(|_| sent);
            return Ok(sent);
        }
        match link.sends.front().or(link.streams.front().copied()) {
            Some(send) if link.flow.may_send_data() => self.emit_for(transport, send),
            _ if link.flow.is_overdue() => link.emit(transport, ends, &Body::Credit, 0, |_, _| {}),
            _ => Ok(false),
        }
    }

    /// Sends the next frame of a send that is at the front of one of its link's queues.
    fn emit_for(&mut self, transport: &mut impl Transport, send: u32) -> Result<bool, Cause> {
        let transfer = &mut self.transfers[send];
        let link = self.links.of(transfer.peer);
        let (len, envelope) = (transfer.region.len(), transfer.envelope);
        let (body, receive, moved, len) = match transfer.stage {
            Stage::Streaming { receive, moved, len } => (Body::Data { receive }, receive, moved, len),
            Stage::Exposed(window) => return self.emit_offer(transport, send, Some(window), false),
            Stage::Queued { synchronous, .. }
                if synchronous || len > link.path.eager_bytes || !link.flow.allows(len) =>
            {
                let long = len > link.path.eager_bytes;
                let memory = transfer.region.contiguous().filter(|_| long).map(|start| Memory { start, len });
                let window = memory.and_then(|memory| transport.offer(transfer.peer, send, memory));
                transfer.stage = window.map_or(transfer.stage, Stage::Exposed);
                return self.emit_offer(transport, send, window, !long && !synchronous);
            }
            _ if len > link.path.piece_bytes => (Body::Head(envelope, len), CONTINUES, 0, len),
            _ => match transfer.region.contiguous().filter(|_| len > link.path.copied_bytes) {
                Some(start) => {
                    let sent = link.lend(transport, (self.me, transfer.peer), send, envelope, Memory { start, len })?;
                    if sent {
                        transfer.stage = Stage::Moving { notify: None };
                        link.sends.pop_front();
                    }
                    return Ok(sent);
                }
                None => (Body::Eager(envelope), CONTINUES, 0, len),
            },
        };
        let piece = piece(&link.path, len, moved);
        if !link.emit(transport, (self.me, transfer.peer), &body, piece, |out, stores| {
            transfer.region.share(moved, out, stores)
        })? {
            return Ok(false);
        }
        if !matches!(body, Body::Data { .. }) {
            link.flow.spend(len);
        }
        transfer.stage = Stage::Streaming { receive, moved: moved + piece, len };
        if moved + piece == len {
            if receive == CONTINUES {
                link.sends.pop_front();
            } else {
                link.streams.pop_front();
            }
            self.finish(send);
        }
        Ok(true)
    }

    fn emit_offer(
        &mut self,
        transport: &mut impl Transport,
        send: u32,
        window: Option<Window>,
        starved: bool,
    ) -> Result<bool, Cause> {
        let transfer = &mut self.transfers[send];
        let (link, offer) = (self.links.of(transfer.peer), Offer { len: transfer.region.len(), send, window, starved });
        let sent =
            link.emit(transport, (self.me, transfer.peer), &Body::Offer(transfer.envelope, offer), 0, |_, _| {})?;
        if sent {
            transfer.stage = Stage::Offered { exposed: window.is_some(), answered: false };
            link.sends.pop_front();
        }
        Ok(sent)
    }
}
