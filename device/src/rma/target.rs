//! The target's side of the active messages: carrying out an access, and sending the replies.
//!
//! Every access is checked against the window here, whatever the origin has checked.

use std::collections::VecDeque;
use std::{ptr, slice};

use super::segment::Segment;
use super::wire::{Action, Alone, Record, Refusal};
use super::{FrameSizes, OneSided, Rma, WindowId};
use crate::am::{Fault, MALFORMED, ONE_SIDED, Worker};
use crate::memory::{Stores, copy};
use crate::peer::PeerId;

enum Reply {
    Batch(Vec<u8>),
    /// A long get, whose data is read from the window as its frames leave.
    Read {
        window: WindowId,
        offset: usize,
        len: usize,
        done: usize,
    },
}

/// What a target owes one origin, in order. The origin bounds it, by the data that it awaits at a time.
#[derive(Default)]
pub(super) struct Replies {
    queue: VecDeque<Reply>,
    /// The memory of the last batch that has left.
    spare: Vec<u8>,
}

impl Replies {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Adds a record, and returns the room for its payload.
    #[inline]
    fn push(&mut self, sizes: FrameSizes, record: Record) -> &mut [u8] {
        let len = record.payload_len();
        if !matches!(self.queue.back(), Some(Reply::Batch(batch)) if sizes.batch_has_room(batch.len(), len)) {
            self.queue.push_back(Reply::Batch(std::mem::take(&mut self.spare)));
        }
        let Some(Reply::Batch(batch)) = self.queue.back_mut() else { unreachable!("the last reply is a batch") };
        record.append(batch, len)
    }
}

fn frame_sizes(worker: &mut Worker, origin: PeerId) -> FrameSizes {
    let capabilities = &worker.endpoint(origin).capabilities;
    FrameSizes { frame: capabilities.frame_bytes, fragment: capabilities.fragment_bytes }
}

impl Rma {
    /// Queues a record without payload for a peer from which a frame has come.
    #[inline]
    pub(super) fn reply(&mut self, worker: &mut Worker, origin: PeerId, record: Record) {
        self.peer(origin).replies.push(frame_sizes(worker, origin), record);
        self.schedule(worker, origin);
    }

    #[inline]
    pub(super) fn on_access(
        &mut self,
        worker: &mut Worker,
        origin: PeerId,
        id: WindowId,
        (action, segment): (Action, Segment),
        payload: &[u8],
    ) -> Result<(), Fault> {
        let part = match self.windows.get(&id).map(|it| (it, it.first_outside(segment, action.inner_gap()))) {
            Some((window, None)) => window.part,
            found => {
                let start = found.and_then(|(_, start)| start).unwrap_or(segment.offset);
                let (len, size) = (segment.block, found.map_or(0, |(window, _)| window.size()));
                let refusal = Refusal { window: id, start, len, size, fetches: action.fetches() };
                self.reply(worker, origin, Record::Refused(refusal));
                return Ok(());
            }
        };
        let (len, block, mut result) = (segment.len(), segment.block as usize, ptr::null_mut());
        if action.fetches() {
            let sizes = frame_sizes(worker, origin);
            self.schedule(worker, origin);
            let replies = &mut self.peer(origin).replies;
            if matches!(action, Action::Get) && segment.count == 1 && sizes.goes_alone(len) {
                replies.queue.push_back(Reply::Read { window: id, offset: segment.offset, len, done: 0 });
                return Ok(());
            }
            if len > sizes.frame {
                return Err(MALFORMED);
            }
            result = replies.push(sizes, Record::Data { len }).as_mut_ptr();
        }
        let _held = matches!(action, Action::Update { .. }).then(|| part.lock_for_update());
        for (place, start) in segment.starts().enumerate() {
            let (target, result) =
                (part.at(start), if result.is_null() { result } else { result.wrapping_add(place * block) });
            // SAFETY: the block lies in the window, whose memory is valid until it is closed. The payload and the result
            // have been sized by the segment.
            unsafe {
                match action {
                    Action::Put => copy(payload.as_ptr().add(place * block), target, block),
                    Action::Get => copy(target, result, block),
                    Action::Update { update, .. } => {
                        let operand = payload.as_ptr().add(place * update.operand_len(block));
                        match update.inner_gap() {
                            0 => update.apply(target, operand, result, block),
                            _ => update.apply_around_gap(target, operand, result),
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl OneSided<'_> {
    /// Sends replies as far as there is room. Returns whether any left.
    pub(super) fn send_replies(&mut self, origin: PeerId) -> bool {
        let Self { rma: Rma { peers, windows, .. }, worker, transport } = self;
        let (Some(state), mut busy) = (peers.get_mut(origin), false) else { return false };
        let Replies { queue, spare } = &mut state.replies;
        while let Some(reply) = queue.front_mut() {
            let is_finished = match reply {
                Reply::Batch(batch) => {
                    let fill = |out: &mut [u8], _| out.copy_from_slice(batch);
                    if !worker.try_send(*transport, origin, &(ONE_SIDED, 0), batch.len(), fill) {
                        break;
                    }
                    batch.clear();
                    std::mem::swap(batch, spare);
                    true
                }
                &mut Reply::Read { window: id, offset, len, ref mut done } => {
                    let (start, piece) = (offset + *done, frame_sizes(worker, origin).piece(len, len - *done));
                    // A faulty program may have freed or detached the memory since.
                    let window =
                        windows.get(&id).filter(|it| it.first_outside(Segment::run(start, piece), 0).is_none());
                    let (record, data) = match window {
                        // SAFETY: the piece lies in the window, whose memory is valid until it is closed.
                        Some(window) => (Record::Data { len: piece }, unsafe {
                            slice::from_raw_parts(window.part.at(start), piece)
                        }),
                        None => (
                            Record::Refused(Refusal { window: id, start, len: piece as u32, size: 0, fetches: true }),
                            &[][..],
                        ),
                    };
                    // SAFETY: the frame has room for the data, and is not a part of any window.
                    let fill = |out: &mut [u8], stores: Stores| unsafe {
                        stores.copy(data.as_ptr(), out.as_mut_ptr(), out.len())
                    };
                    if !worker.try_send(*transport, origin, &Alone(&record, 0), data.len(), fill) {
                        break;
                    }
                    *done += piece;
                    *done == len || window.is_none()
                }
            };
            queue.pop_front_if(|_| is_finished);
            busy = true;
        }
        busy
    }
}
