//! How a communicator's ranks get the resources of its components, in the background.
//!
//! A component reserves what it needs and votes on whether it could. It uses the resource only if every rank could, so
//! all ranks fall back together. Once no component is [pending](SetUpStep::Pending), their votes go out in one
//! allgather. A component may vote again after it has seen the result.

use bytemuck::Pod;
use rankwise_algorithms::{Collective, Form, Key};

use super::registry::{Components, Id, SharedStates};
use crate::collective::{Layers, Operation, Origin, Team};
use crate::context::Channel;
use crate::memory::Region;
use crate::request::RequestId;

/// What a component's set-up needs next.
pub(in crate::collective) enum SetUpStep {
    /// The votes of all ranks. The component must vote on all of them, with values of one type.
    Vote(Vote),
    /// To be called again in the next pass of progress, because it waits for something such as the provider.
    Pending,
    Done,
}

/// One rank's vote: a byte that is 1 for yes, and then a value for the other ranks.
pub(in crate::collective) struct Vote(Vec<u8>);

impl Vote {
    /// Yes with a value, or no for `None`.
    pub(in crate::collective) fn new<T: Pod>(value: Option<T>) -> Self {
        Self([&[u8::from(value.is_some())], bytemuck::bytes_of(&value.unwrap_or(T::zeroed()))].concat())
    }
}

/// The votes of all ranks for one component.
#[derive(Clone, Copy)]
pub(in crate::collective) struct Votes<'a> {
    allgather: &'a Allgather,
    /// Where the component's vote begins in each rank's block.
    offset: usize,
}

impl Votes<'_> {
    /// Whether all ranks voted yes. An allgather that failed counts as no.
    pub(in crate::collective) fn is_unanimous(self) -> bool {
        let Allgather { blocks, block_bytes, has_failed, .. } = self.allgather;
        !has_failed && blocks.chunks(*block_bytes).all(|block| block[self.offset] == 1)
    }

    /// Whether the allgather failed here. Other ranks may have got all the votes and may use what this rank reserved,
    /// so it must not be reused.
    pub(in crate::collective) fn has_failed(self) -> bool {
        self.allgather.has_failed
    }

    /// The value that `rank` voted with.
    pub(in crate::collective) fn value_of<T: Pod>(self, rank: u32) -> T {
        let start = rank as usize * self.allgather.block_bytes + self.offset + 1;
        bytemuck::pod_read_unaligned(&self.allgather.blocks[start..][..size_of::<T>()])
    }
}

/// An allgather in which each rank's block holds the votes of its components.
struct Allgather {
    /// `None` if it could not start.
    request: Option<RequestId>,
    blocks: Vec<u8>,
    block_bytes: usize,
    has_failed: bool,
}

impl Allgather {
    fn start(block: &[u8], team: &mut Team, layers: &mut Layers) -> Self {
        let mut blocks = block.repeat(team.ranks.processes.len());
        let key =
            Key { form: Form::Nonblocking, in_place: true, ..Key::new(Collective::Allgather, block.len() as u64) };
        // SAFETY: the returned value owns the vector, which is neither read nor dropped until the request has
        // completed.
        let recv = unsafe { Region::bytes(blocks.as_mut_ptr(), blocks.len()) };
        let operation = Operation { key, send_counts: &[], recv_counts: &[], send: Region::EMPTY, recv, reducer: None };
        let id = team.next(Channel::Setup, operation.signature(false, Origin::Library));
        let request = match &team.failure {
            // Nothing would end it: a failure ends the plans that run when it is noticed.
            Some(failure) => Err(failure.error.clone()),
            None => team
                .schedule(id, &operation, Origin::Library)
                .and_then(|(schedule, _)| layers.run(schedule, (operation.send, operation.recv), None)),
        };
        Self { has_failed: request.is_err(), request: request.ok(), blocks, block_bytes: block.len() }
    }

    /// Whether it has ended. It is not called again after that.
    fn test(&mut self, layers: &mut Layers) -> bool {
        let Some(request) = self.request else { return true };
        let Some(completion) = layers.messaging.take(request) else { return false };
        self.has_failed = completion.error.is_some();
        true
    }
}

/// The set-up of one communicator's components, while it is under way.
pub(super) struct SetUp {
    /// By [`Id`].
    steps: [SetUpStep; Id::ALL.len()],
    allgather: Option<Allgather>,
}

impl SetUp {
    pub(super) fn new() -> Self {
        Self { steps: std::array::from_fn(|_| SetUpStep::Pending), allgather: None }
    }

    pub(super) fn is_done(&self) -> bool {
        self.steps.iter().all(|step| matches!(step, SetUpStep::Done))
    }

    /// The allgather that it waits for, if any.
    pub(super) fn request(&self) -> Option<RequestId> {
        self.allgather.as_ref()?.request
    }

    /// Takes the next step if it can. Returns whether it did.
    pub(super) fn advance(
        &mut self,
        components: &mut Components,
        team: &mut Team,
        shared: &mut SharedStates,
        layers: &mut Layers,
    ) -> bool {
        if self.allgather.as_mut().is_some_and(|allgather| !allgather.test(layers)) {
            return false;
        }
        let (ended, mut offset) = (self.allgather.take(), 0);
        let mut busy = ended.is_some();
        for (&id, step) in Id::ALL.iter().zip(&mut self.steps) {
            let votes = match (&*step, &ended) {
                (SetUpStep::Pending, _) => None,
                (SetUpStep::Vote(vote), Some(allgather)) => {
                    let votes = Votes { allgather, offset };
                    offset += vote.0.len();
                    Some(votes)
                }
                _ => continue,
            };
            *step = components.set_up(id, votes, team, shared, layers);
            busy |= !matches!(step, SetUpStep::Pending);
        }
        self.allgather = self.votes_to_send().map(|block| Allgather::start(&block, team, layers));
        busy
    }

    /// This rank's block of the next allgather, once some component has voted and none is pending.
    fn votes_to_send(&self) -> Option<Vec<u8>> {
        let mut block = Vec::new();
        for step in &self.steps {
            match step {
                SetUpStep::Vote(vote) => block.extend(&vote.0),
                SetUpStep::Pending => return None,
                SetUpStep::Done => {}
            }
        }
        (!block.is_empty()).then_some(block)
    }
}
