//! Partitioned sends and receives. Marking a partition as ready takes two atomic operations, and the device's lock only if it
//! completes a message.

use std::any::Any;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rankwise_device::{Completion, Destination, PartitionedId, Pattern, Shape, Started};

use super::check_tag;
use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::instance::Instance;
use crate::request::{Persistent, Request};
use crate::status::StatusKind;
use crate::{context, ensure};

/// Shorter partitions travel with their neighbours, since a message's fixed cost would outweigh their early start.
const LEAST_MESSAGE_BYTES: usize = 8 << 10;

/// Which of a send's partitions are ready.
struct Readiness {
    rank: u32,
    is_ready: Box<[AtomicBool]>,
    partitions_a_message: usize,
    /// How many partitions each message waits for.
    missing: Box<[AtomicUsize]>,
}

/// The operation of a partitioned request.
struct Partitions {
    instance: Instance,
    /// There is none for `MPI_PROC_NULL`.
    id: Option<PartitionedId>,
    count: usize,
    bytes_each: usize,
    /// A receive has none.
    readiness: Option<Readiness>,
}

/// The packed bytes in each of the `count` partitions of `buffer`.
fn partition_bytes(buffer: Buffer, count: usize) -> Result<usize> {
    let remedy = "use host memory, and no array section with gaps";
    ensure!(!buffer.needs_staging()?, Buffer, "a partitioned buffer cannot be staged; {remedy}");
    Ok(buffer.bytes()?.checked_div(count).unwrap_or(0))
}

impl Comm {
    /// `MPI_Psend_init`. `data` is all `count` partitions, and is not touched until one is ready.
    pub fn psend_init(&self, data: Buffer, count: usize, to: Option<u32>, tag: u32) -> Result<Request> {
        check_tag(tag)?;
        let (bytes_each, rank) = (partition_bytes(data, count)?, self.rank());
        let (instance, context) = (self.instance().clone(), self.context.plus(context::INTERNAL));
        let partitions_a_message = LEAST_MESSAGE_BYTES.div_ceil(bytes_each.max(1));
        let (messages, message_bytes) = (count.div_ceil(partitions_a_message), partitions_a_message * bytes_each);
        let open = |to| {
            let to = Destination { peer: self.peer(to)?, context, tag, source_rank: rank };
            let shape = Shape { context: instance.new_context(), messages, message_bytes };
            // SAFETY: the region is used only once the request is started, which asks for the buffer contract.
            Ok(self.device().open_partitioned_send(to, shape, unsafe { data.region() }?))
        };
        let id = to.map::<Result<_>, _>(open).transpose()?;
        let (is_ready, missing) =
            ((0..count).map(|_| false.into()).collect(), (0..messages).map(|_| 0.into()).collect());
        let readiness = Some(Readiness { rank, is_ready, partitions_a_message, missing });
        Ok(Request::persistent(Partitions { instance, id, count, bytes_each, readiness }))
    }

    /// `MPI_Precv_init`, on the same terms.
    pub fn precv_init(&self, into: Buffer, count: usize, from: Option<u32>, tag: u32) -> Result<Request> {
        check_tag(tag)?;
        let bytes_each = partition_bytes(into, count)?;
        let open = |from| {
            let from = Pattern::new(self.context.plus(context::INTERNAL), Some(self.peer(from)?), Some(tag));
            // SAFETY: the region is used only once the request is started, which asks for the buffer contract.
            Ok(self.device().open_partitioned_receive(from, unsafe { into.region() }?))
        };
        let id = from.map::<Result<_>, _>(open).transpose()?;
        Ok(Request::persistent(Partitions {
            instance: self.instance().clone(),
            id,
            count,
            bytes_each,
            readiness: None,
        }))
    }
}

impl Persistent for Partitions {
    unsafe fn start(&self) -> Result<Request> {
        if let Some(Readiness { is_ready, partitions_a_message, missing, .. }) = &self.readiness {
            for (missing, partitions) in missing.iter().zip(is_ready.chunks(*partitions_a_message)) {
                missing.store(partitions.len(), Relaxed);
                partitions.iter().for_each(|is_ready| is_ready.store(false, Relaxed));
            }
        }
        let kind = match (&self.readiness, self.id) {
            (Some(_), _) => StatusKind::Other,
            (None, Some(_)) => StatusKind::Receive,
            (None, None) => StatusKind::NullReceive,
        };
        let started = self.id.map(|id| self.instance.device().start_partitioned(id));
        Ok(Request::new(&self.instance, started.unwrap_or(Started::Done(Completion::default())), kind, None))
    }

    fn partitions(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Drop for Partitions {
    fn drop(&mut self) {
        if let Some(id) = self.id.filter(|_| !self.instance.is_finalized()) {
            self.instance.device().free_partitioned(id);
        }
    }
}

impl Request {
    /// Its operation, if that is a send as `is_send` says, and has this partition.
    fn with_partition(&self, is_send: bool, partition: usize) -> Result<&Partitions> {
        let maker = if is_send { "MPI_Psend_init" } else { "MPI_Precv_init" };
        let partitions = self.as_persistent().ok().and_then(|it| it.partitions()?.downcast_ref::<Partitions>());
        let partitions = partitions.filter(|it| it.readiness.is_some() == is_send);
        let partitions = partitions
            .ok_or_else(|| Error::new(Class::Request, format_args!("the request does not come from {maker}")))?;
        ensure!(partition < partitions.count, Arg, "there is no partition {partition} among the {}", partitions.count);
        Ok(partitions)
    }

    /// `MPI_Pready`, on any thread.
    pub fn mark_ready(&self, partition: usize) -> Result<()> {
        let Partitions { instance, id, readiness, .. } = self.with_partition(true, partition)?;
        let &Readiness { rank, ref is_ready, partitions_a_message, ref missing } =
            readiness.as_ref().expect("it is a send");
        // A send to `MPI_PROC_NULL` has ended as it started.
        let Some(id) = *id else { return Ok(()) };
        let device = instance.device();
        ensure!(self.is_active(), Request, "the request is not active; call MPI_Start first");
        ensure!(!is_ready[partition].swap(true, Relaxed), Arg, "partition {partition} is ready already");
        let message = partition / partitions_a_message;
        // The thread that comes last sees what the others have written. After that, the owner may free the request.
        if missing[message].fetch_sub(1, AcqRel) == 1 {
            device.send_partitions(id, rank, message as u32);
        }
        Ok(())
    }

    /// `MPI_Parrived`, on any thread. Every partition of an inactive request has arrived.
    pub fn has_arrived(&self, partition: usize) -> Result<bool> {
        let &Partitions { ref instance, id, bytes_each, .. } = self.with_partition(false, partition)?;
        let Some(id) = id.filter(|_| self.is_active()) else { return Ok(true) };
        let arrival = instance.device().has_partition_arrived(id, partition * bytes_each, bytes_each);
        arrival.map_err(|error| Error::from_device(&error))
    }
}
