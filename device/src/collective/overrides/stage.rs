//! The steps that overrides are made of, and the queue that runs them.
//!
//! A communicator's stages run strictly one after another, in the order of the calls, so its ranks go through a board's
//! rounds and a provider's collectives alike. Network plans run beside them, between a `Launch` and its `Await`.

use crate::peer::PeerId;
use std::collections::VecDeque;
use std::sync::Arc;

use super::Shared;
use super::agreement::Resources;
use super::exchange::Exchange;
use super::offload::Offload;
use super::rdma;
use crate::collective::Layers;
use crate::collective::RankMap;
use crate::collective::Schedule;
use crate::context::ContextId;
use crate::context::Signature;
use crate::error::Error;
use crate::memory::Block;
use crate::memory::Region;
use crate::request::{Completion, RequestId};
use crate::transport::shm::Standing;

pub(super) enum Stage {
    Exchange(Exchange),
    Launch(Schedule, (Region, Region)),
    /// Waits for the oldest launched plan.
    Await,
    Copy {
        to: Region,
        from: Region,
    },
    /// Copies equal pieces that lie node by node in `from` to `offset` in their ranks' blocks of `to`.
    Unshuffle {
        to: Region,
        from: Region,
        offset: usize,
        ranks: Arc<RankMap>,
    },
    Offload(Offload),
    Rdma(rdma::Call),
    /// Frees the scratch space of the stages before it.
    Release(Block),
    /// Ends a call.
    End,
}

fn unshuffle(to: &Region, from: &Region, offset: usize, ranks: &RankMap) {
    let (nodes, size) = (&ranks.nodes, ranks.nodes.size() as usize);
    let (block, piece) = (to.len() / size, from.len() / size);
    for (place, &rank) in (0..nodes.node_count()).flat_map(|node| nodes.ranks_on(node)).enumerate() {
        to.slice(rank as usize * block + offset, piece).copy_from(&from.slice(place * piece, piece));
    }
}

struct Call {
    standing: Standing,
    number: u32,
    /// Where its completion goes.
    request: RequestId,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) stages: VecDeque<Stage>,
    /// One for each `End` among the stages.
    calls: VecDeque<Call>,
    launched: VecDeque<RequestId>,
    condemned: bool,
}

impl Queue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Closes the stages of one call.
    #[inline]
    pub(super) fn end_call(&mut self, standing: Standing, number: u32, request: RequestId) {
        self.stages.push_back(Stage::End);
        self.calls.push_back(Call { standing, number, request });
    }

    /// The number, signature and request of each call.
    pub(super) fn calls(&self) -> impl Iterator<Item = (u32, Signature, RequestId)> {
        self.calls.iter().map(|call| (call.number, call.standing.signature, call.request))
    }

    /// Leaves nothing to do but to wait for the plans that have been launched, and to end the calls with `verdict`.
    pub(super) fn condemn(&mut self, verdict: &Error) {
        self.condemned = true;
        self.stages.retain(|stage| matches!(stage, Stage::Release(_) | Stage::End));
        self.launched.iter().for_each(|_| self.stages.push_front(Stage::Await));
        self.calls.iter_mut().for_each(|call| call.standing.error = Some(Box::new(verdict.clone())));
    }

    /// The processes that the first stage waits for.
    pub(super) fn awaited(&self, resources: &Resources, layers: &Layers) -> Vec<PeerId> {
        match (self.stages.front(), &resources.local, &resources.cube) {
            (Some(Stage::Exchange(exchange)), Some(local), _) => exchange.awaited(&local.board),
            (Some(Stage::Rdma(_)), _, Some(cube)) => Vec::from_iter(cube.awaited()),
            _ => self.launched.iter().flat_map(|&run| layers.awaited_by(run)).collect(),
        }
    }

    /// The plan that the first stage waits for, if it is of that kind.
    pub(super) fn awaited_run(&self) -> Option<RequestId> {
        self.launched.front().copied().filter(|_| matches!(self.stages.front(), Some(Stage::Await)))
    }

    /// Runs stages until one has to wait, or a grave error stops the communicator with `context`. Returns whether anything happened.
    #[inline]
    pub(super) fn advance(
        &mut self,
        context: ContextId,
        resources: &mut Resources,
        layers: &mut Layers,
        shared: &mut Shared,
    ) -> bool {
        let mut busy = false;
        while let (Some(stage), Some(Call { standing, request, .. })) =
            (self.stages.front_mut(), self.calls.front_mut())
        {
            if let Some(error) = standing.error.as_ref().filter(|error| error.fails_communicator() && !self.condemned) {
                layers.messaging.worker.events.push_collective_failure(context, (**error).clone());
                break;
            }
            let done = match stage {
                Stage::Exchange(exchange) => {
                    let shm = layers.messaging.transport.shm.as_mut().zip(resources.local.as_mut());
                    let (shm, local) = shm.expect("an exchange is queued only where there is a board");
                    let (moved, done) = exchange.advance(&mut local.board, shm, standing);
                    busy |= moved;
                    done
                }
                Stage::Rdma(call) => {
                    let cube = resources.cube.as_mut().expect("writes are queued only where there are slots");
                    cube.advance(call, standing, &shared.pool, layers)
                }
                Stage::End => {
                    layers.complete(*request, Completion::of(standing.error.take()));
                    self.calls.pop_front();
                    true
                }
                other => run(other, standing, &mut self.launched, layers),
            };
            if !done {
                break;
            }
            self.stages.pop_front();
            busy = true;
        }
        busy
    }
}

/// Tries one of the stages that only jobs on several hosts have. Returns whether it is over.
#[inline(never)]
fn run(stage: &mut Stage, standing: &mut Standing, launched: &mut VecDeque<RequestId>, layers: &mut Layers) -> bool {
    let mut result: Result<(), Box<Error>> = Ok(());
    match stage {
        Stage::Launch(schedule, buffers) => {
            match layers.run(schedule.clone(), buffers.clone(), standing.error.clone()) {
                Ok(run) => launched.push_back(run),
                Err(error) => result = Err(error.into()),
            }
        }
        Stage::Await => {
            if let Some(&run) = launched.front() {
                let Some(completion) = layers.messaging.take(run) else { return false };
                launched.pop_front();
                result = completion.error.map_or(Ok(()), Err);
            }
        }
        Stage::Copy { to, from } => to.copy_from(from),
        Stage::Unshuffle { to, from, offset, ranks } => unshuffle(to, from, *offset, ranks),
        Stage::Offload(offload) => {
            let Some(ended) = offload.advance(&mut layers.messaging.transport) else { return false };
            result = ended;
        }
        Stage::Release(block) => layers.executor.pool.give(std::mem::take(block)),
        Stage::Exchange(_) | Stage::Rdma(_) | Stage::End => unreachable!("the queue runs these itself"),
    }
    if let Err(error) = result {
        standing.fail(error);
    }
    true
}
