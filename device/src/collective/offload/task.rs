//! One offloaded call: its arguments for the provider, and the copies through its group's buffers.

use rankwise_algorithms::{Collective, Root};

use crate::collective::{Operation, RankMap};
use crate::error::Error;
use crate::memory::{Reducer, Region};
use crate::transport::Router;
use crate::transport::ofi::{Offloaded, Offloader};

/// One call, staged through its group's buffers.
pub(in crate::collective) struct OffloadTask {
    group: usize,
    call: Offloaded,
    input: Region,
    output: Region,
    posted: bool,
}

impl OffloadTask {
    /// `None` if the provider lacks the call, or would get it wrong.
    pub(super) fn new(offloader: &Offloader, group: usize, ranks: &RankMap, operation: &Operation) -> Option<Self> {
        let Operation { key, send, recv, .. } = operation;
        let (bytes, root) = (key.bytes as usize, if let Root::Rank(root) = key.root { root } else { 0 });
        let (input, output) = (if key.in_place { recv } else { send }.clone(), recv.clone());
        let (call, input, output) = match (key.collective, &operation.reducer) {
            (Collective::Barrier, _) => (Offloaded::Barrier, input, output),
            (Collective::Bcast, _) if root == ranks.rank => (Offloaded::Bcast { root, bytes }, output, Region::EMPTY),
            (Collective::Bcast, _) => (Offloaded::Bcast { root, bytes }, Region::EMPTY, output),
            (Collective::Allreduce, &Some(Reducer::Builtin { op, element, .. })) => {
                (Offloaded::Allreduce { op, element, bytes }, input, output)
            }
            (Collective::Allgather, _) if key.in_place => {
                (Offloaded::Allgather { bytes }, recv.slice(ranks.rank as usize * bytes, bytes), output)
            }
            (Collective::Allgather, _) => (Offloaded::Allgather { bytes }, input, output),
            (Collective::Scatter, _) => (Offloaded::Scatter { root, bytes }, send.clone(), output),
            _ => return None,
        };
        offloader.supports(call, ranks.processes.len()).then_some(Self { group, call, input, output, posted: false })
    }

    /// Posts or polls the operation. Returns its result once it has ended.
    pub(super) fn advance(&mut self, router: &mut Router) -> Option<Result<(), Box<Error>>> {
        let mut offloader = router.offloader().expect("a group exists only where there is an offloader");
        let failure = |cause| Some(Err(Box::new(Error::Offload(cause))));
        if !self.posted {
            let (input, output) = offloader.buffers(self.group);
            let staged = if let Offloaded::Bcast { .. } = self.call { output } else { input };
            self.input.read(0, &mut staged[..self.input.len()]);
            match offloader.post(self.group, self.call) {
                Ok(posted) => self.posted = posted,
                Err(cause) => return failure(cause),
            }
            return None;
        }
        if let Err(cause) = offloader.result(self.group)? {
            return failure(cause);
        }
        self.output.write(0, &offloader.buffers(self.group).1[..self.output.len()]);
        Some(Ok(()))
    }
}
