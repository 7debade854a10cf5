//! Partitioned communication, as ordinary messages in a context that the two requests have to themselves.
//!
//! When it is set up, the sender sends a [`Shape`], which the receiver matches like any message, and so in the order of the
//! calls. The buffer then travels as messages of equal length, whose tags are their numbers. The sender never waits for the
//! receiver's word, and a long message takes the rendezvous protocol, with RDMA where there is any.

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};

use super::{Caller, Destination, Messaging, Pattern, Receive};
use crate::context::ContextId;
use crate::error::Error;
use crate::memory::{Region, Table};
use crate::peer::PeerId;
use crate::request::{Completion, RequestId, Started, Waiter, Work};
use crate::transport::Transport;

/// How a sender cuts its buffer into messages.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    /// One that nothing else uses.
    pub context: ContextId,
    /// How many messages there are, up to 2³¹.
    pub messages: usize,
    /// The length of each but the last, which may be shorter.
    pub message_bytes: usize,
}

/// One side of a partitioned operation.
#[derive(Clone, Copy, Debug)]
pub struct PartitionedId(usize);

/// The tag of a shape has this bit, which no other message's has, besides the program's tag.
const MATCHING_BIT: u32 = 1 << 31;
/// What a transfer carries, in place of a message's number.
const SHAPE: u32 = u32::MAX;

/// One start of a request.
struct Run {
    request: RequestId,
    has_ended: Vec<bool>,
    /// How many messages have not ended.
    left: usize,
    bytes: usize,
}

struct Side {
    /// A transfer reads or writes it.
    shape: Box<Shape>,
    knows_shape: bool,
    peer: PeerId,
    is_sender: bool,
    buffer: Region,
    /// The rank and the tag that came with the shape, and the first error. No run succeeds after an error.
    outcome: Completion,
    run: Option<Run>,
    /// It is removed once it has been freed and has no transfers.
    transfers: usize,
    is_freed: bool,
}

impl Side {
    /// What a receiver has of a message may be less than was sent, or more at the end.
    fn part(&self, number: usize) -> Region {
        let Shape { messages, message_bytes, .. } = *self.shape;
        let start = self.buffer.len().min(number * message_bytes);
        let rest = self.buffer.len() - start;
        self.buffer.slice(start, if number + 1 == messages { rest } else { rest.min(message_bytes) })
    }
}

#[derive(Default)]
pub(crate) struct Partitioned(Table<Side>);

impl Partitioned {
    fn add(&mut self, shape: Shape, is_sender: bool, peer: PeerId, buffer: Region) -> usize {
        let (shape, outcome, knows_shape) = (Box::new(shape), Completion::default(), is_sender);
        let side =
            Side { shape, knows_shape, peer, is_sender, buffer, outcome, run: None, transfers: 0, is_freed: false };
        self.0.insert_with(|_| side)
    }

    pub(crate) fn open_sender<T: Transport>(
        &mut self,
        messaging: &mut Messaging<T>,
        to: Destination,
        shape: Shape,
        data: Region,
    ) -> PartitionedId {
        let (id, to) = (self.add(shape, true, to.peer, data), Destination { tag: to.tag | MATCHING_BIT, ..to });
        let bytes = bytes_of(&*self.0[id].shape);
        // SAFETY: the box stays, unchanged, for as long as the side has transfers.
        let started = messaging.send(to, &unsafe { Region::bytes(bytes.as_ptr(), bytes.len()) }, false);
        self.follow(messaging, id, SHAPE, started);
        PartitionedId(id)
    }

    pub(crate) fn open_receiver<T: Transport>(
        &mut self,
        messaging: &mut Messaging<T>,
        from: Pattern,
        into: Region,
    ) -> PartitionedId {
        let id = self.add(Shape::zeroed(), false, from.peer, into);
        let from = Pattern { tag: from.tag | u64::from(MATCHING_BIT), ..from };
        let bytes = bytes_of_mut(&mut *self.0[id].shape);
        // SAFETY: the box stays for as long as the side has transfers, and is not read until this one has ended.
        let into = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
        let started = messaging.receive(Receive::new(from, into), Caller);
        self.follow(messaging, id, SHAPE, started);
        PartitionedId(id)
    }

    fn follow<T: Transport>(&mut self, messaging: &mut Messaging<T>, id: usize, number: u32, started: Started) {
        self.0[id].transfers += 1;
        let completed = match started {
            Started::Done(completion) => Ok(completion),
            Started::Pending(request) => messaging.take(request).ok_or(request),
        };
        match completed {
            Ok(completion) => self.on_completed(messaging, id, number, completion),
            Err(request) => {
                messaging.worker.requests.set_waiter(request, Waiter::Partitioned { side: id as u32, number })
            }
        }
    }

    /// The transfer of a side's shape, or of its message with this `number`, has ended.
    pub(crate) fn on_completed<T: Transport>(
        &mut self,
        messaging: &mut Messaging<T>,
        id: usize,
        number: u32,
        Completion { rank, tag, bytes, error, .. }: Completion,
    ) {
        let side = &mut self.0[id];
        side.transfers -= 1;
        if number == SHAPE && !side.is_sender {
            (side.knows_shape, side.outcome.rank, side.outcome.tag) = (true, rank, tag & !MATCHING_BIT);
            if error.is_some() {
                *side.shape = Shape::zeroed();
            }
        }
        side.outcome.error = side.outcome.error.take().or(error);
        match &mut side.run {
            Some(run) if number != SHAPE => {
                (run.has_ended[number as usize], run.left, run.bytes) = (true, run.left - 1, run.bytes + bytes);
                self.end_if_complete(messaging, id);
            }
            Some(_) if !side.is_sender => self.begin(messaging, id),
            _ => {}
        }
        self.remove_if_unused(id);
    }

    fn end_if_complete<T>(&mut self, messaging: &mut Messaging<T>, id: usize) {
        let (side, worker) = (&mut self.0[id], &mut messaging.worker);
        if let Some(Run { request, bytes, .. }) = side.run.take_if(|run| run.left == 0) {
            worker.requests.complete(request, Completion { bytes, ..side.outcome.clone() }, false, &mut worker.events);
        }
    }

    /// Its previous run has ended.
    pub(crate) fn start<T: Transport>(
        &mut self,
        messaging: &mut Messaging<T>,
        PartitionedId(id): PartitionedId,
    ) -> Started {
        let side = &mut self.0[id];
        let request =
            messaging.worker.requests.insert(Work::Partitioned { peer: side.peer, is_sender: side.is_sender });
        side.run = Some(Run { request, has_ended: Vec::new(), left: 0, bytes: 0 });
        if side.knows_shape {
            self.begin(messaging, id);
        }
        messaging.worker.requests.started(request)
    }

    /// The shape is known, and the request has been started.
    fn begin<T: Transport>(&mut self, messaging: &mut Messaging<T>, id: usize) {
        let side = &mut self.0[id];
        let (Shape { context, messages, .. }, peer) = (*side.shape, side.peer);
        // The sender has made it, and a process of another job has another number for itself.
        let context = context.made_by(peer);
        let run = side.run.as_mut().expect("the request has been started");
        (run.has_ended, run.left) = (vec![false; messages], messages);
        if messages == 0 {
            return self.end_if_complete(messaging, id);
        }
        for number in (0..messages as u32).take(if side.is_sender { 0 } else { messages }) {
            let receive =
                Receive::new(Pattern::new(context, Some(peer), Some(number)), self.0[id].part(number as usize));
            let started = messaging.receive(receive, Caller);
            self.follow(messaging, id, number, started);
        }
    }

    /// Sends a message of the current run, which has not been sent.
    pub(crate) fn send<T: Transport>(
        &mut self,
        messaging: &mut Messaging<T>,
        PartitionedId(id): PartitionedId,
        (source_rank, number): (u32, u32),
    ) {
        let side = &self.0[id];
        let to = Destination { peer: side.peer, context: side.shape.context, tag: number, source_rank };
        let started = messaging.send(to, &side.part(number as usize), false);
        self.follow(messaging, id, number, started);
    }

    /// Whether these packed bytes of a receiver's current run have arrived, or that has ended.
    pub(crate) fn has_arrived(
        &self,
        PartitionedId(id): PartitionedId,
        start: usize,
        len: usize,
    ) -> Result<bool, Error> {
        let side = &self.0[id];
        if let Some(error) = &side.outcome.error {
            return Err((**error).clone());
        }
        Ok(side.run.as_ref().is_none_or(|run| {
            side.knows_shape && {
                let each = side.shape.message_bytes.max(1);
                // An empty range, or one beyond what is sent, comes with the last message before it.
                let first = (start / each).min(run.has_ended.len().saturating_sub(1));
                let end = (start + len).div_ceil(each).max(first + 1);
                run.has_ended.iter().take(end).skip(first).all(|&has_ended| has_ended)
            }
        }))
    }

    /// The side has no run. Its shape may still be under way, and keeps its place among those of later requests.
    pub(crate) fn free(&mut self, PartitionedId(id): PartitionedId) {
        self.0[id].is_freed = true;
        self.remove_if_unused(id);
    }

    fn remove_if_unused(&mut self, id: usize) {
        if self.0[id].is_freed && self.0[id].transfers == 0 {
            self.0.remove(id);
        }
    }
}
