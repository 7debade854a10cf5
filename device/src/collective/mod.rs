//! Collectives: the communicators that they run on, the executor of the generic layer's plans, and the overrides.
//!
//! `component` has the interface of an override. `shm`, `hier`, `rdma` and `offload` implement it.

mod combination;
mod communicators;
mod component;
mod counters;
mod executor;
mod hier;
mod history;
mod offload;
mod operation;
mod plan_cache;
mod prediction;
mod rdma;
mod shm;
mod team;
mod vector;

pub(crate) use self::communicators::{Communicator, Communicators};
pub use self::communicators::{CommunicatorId, PersistentId, Prepared};
use self::counters::Counters;
pub use self::counters::{Layer, Usage};
use self::executor::{Executor, Schedule};
pub(crate) use self::history::{Discrepancy, Excerpt, History};
pub use self::operation::{Operation, Origin, gather_for_operands};
pub use self::prediction::{Prediction, predict_overrides};
pub(crate) use self::shm::uses_trees;
pub use self::team::{Edges, RankMap};
pub(crate) use self::team::{Failure, Team};
use crate::error::Error;
use crate::memory::Region;
use crate::peer::PeerId;
use crate::pt2pt::Messaging;
use crate::request::{Completion, RequestId, Work};
use crate::transport::Router;

/// The layers on which communicators and their overrides stand.
pub(crate) struct Layers {
    pub(crate) messaging: Messaging<Router>,
    pub(crate) executor: Executor,
    pub(crate) counters: Counters,
    /// How many times the blocking call that is starting may poll for its data, before it is queued.
    pub(crate) spin_count: u32,
}

impl Layers {
    pub(crate) fn new(messaging: Messaging<Router>) -> Self {
        Self { messaging, executor: Executor::default(), counters: Counters::default(), spin_count: 0 }
    }

    /// Starts a plan, and as many of its steps as can start. With an `error`, its messages carry the error flag.
    #[inline]
    fn run(
        &mut self,
        schedule: Schedule,
        buffers: (Region, Region),
        error: Option<Box<Error>>,
    ) -> Result<RequestId, Error> {
        let request = self.executor.start(&mut self.messaging, schedule, buffers, error)?;
        self.executor.run_ready_steps(&mut self.messaging);
        Ok(request)
    }

    /// A request for a call that an override has taken.
    #[inline]
    fn new_request(&mut self) -> RequestId {
        self.messaging.worker.requests.insert(Work::Override)
    }

    #[inline]
    fn complete(&mut self, request: RequestId, completion: Completion) {
        let worker = &mut self.messaging.worker;
        worker.requests.complete(request, completion, false, &mut worker.events);
    }

    /// The processes that the plan of `request` waits for.
    pub(crate) fn awaited_by(&self, request: RequestId) -> Vec<PeerId> {
        match self.messaging.worker.requests.work(request) {
            Some(Work::Plan(run)) => self.executor.awaited(&self.messaging, run),
            _ => Vec::new(),
        }
    }
}
