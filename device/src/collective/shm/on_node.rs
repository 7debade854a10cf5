//! One host's part in a call, as stages: for `hier`, and for a call on one host that is more than one flat pipeline.
//!
//! A user's function runs outside the device's lock, so it cannot read the slots. Its operands are first collected in private
//! memory, and then combined in rank order.

use std::collections::VecDeque;

use rankwise_algorithms::Collective;

use super::pipeline::{
    Data, LocalRank, Merge, Output, Pipeline, Shape, TEMPORARY_BYTES, Tree, is_short_for_user, prefers_tree,
};
use super::{ShmResources, ShmTask};
use crate::collective::Operation;
use crate::collective::combination::Combination;
use crate::collective::component::{Call, Stage, Task};
use crate::memory::Region;

/// Whether hosts with up to this many `members` can do a call's operation. All can do one that is built in.
pub(in crate::collective) fn accepts_operation(Operation { key, recv_counts, .. }: &Operation, members: usize) -> bool {
    let fits = |bytes: u64| bytes <= (TEMPORARY_BYTES / (members + 1)) as u64;
    match key.collective {
        _ if key.builtin_op => true,
        // Each member combines all operands before its own, where the generic plans share that work.
        Collective::Scan | Collective::Exscan => is_short_for_user(members, key.bytes as usize),
        Collective::ReduceScatter | Collective::ReduceScatterBlock => {
            recv_counts.iter().chain([&key.bytes]).all(|&it| fits(it))
        }
        _ => fits(key.element_bytes),
    }
}

/// A long vector is cut at whole elements, so ranks whose user's operation has elements of another size must not go on.
pub(in crate::collective) fn check_elements(call: &mut Call, members: usize) {
    let key = &call.operation.key;
    if !key.builtin_op && !is_short_for_user(members, key.bytes as usize) {
        call.state.signature = call.state.signature.with_element_bytes(key.element_bytes);
    }
}

pub(in crate::collective) struct OnNode<'a> {
    /// `None` if the caller is alone on its host.
    pub(in crate::collective) shm: Option<&'a ShmResources>,
    /// The call, of which only the operation counts.
    pub(in crate::collective) operation: &'a Operation<'a>,
    pub(in crate::collective) stages: &'a mut VecDeque<Stage>,
}

impl<'a> OnNode<'a> {
    /// The host's team, unless the caller is alone. Then its input is its result.
    fn team_or_copy(&mut self, data: &Data) -> Option<&'a ShmResources> {
        if self.shm.is_none() && !data.in_place {
            self.stages.push_back(Stage::Copy(data.output.clone(), data.input.clone()));
        }
        self.shm
    }

    fn flat(&mut self, local: LocalRank, shape: Shape, data: Data) {
        self.stages.push_back(Pipeline::flat(local, shape, data, None).into());
    }

    fn tree(&mut self, shm: &ShmResources, output: Output, data: Data) {
        let kernel = (output != Output::Concatenation).then(|| shm.combiner(self.operation).kernel);
        self.stages.push_back(Stage::Task(Task::Shm(ShmTask::Tree(Tree::new(&shm.team, output, kernel, data)))));
    }

    /// Combines with the call's operation.
    fn combine(&mut self, combination: Combination) {
        let reducer = self.operation.reducer.clone().expect("only a reduction combines");
        self.stages.push_back(Stage::Combine(combination, reducer));
    }

    /// `to = from op to`.
    pub(in crate::collective) fn combine_into(&mut self, to: &Region, from: &Region) {
        self.combine(Combination::of_two([to.clone(), from.clone(), to.clone()]));
    }

    /// From `root` to each member that `reads`.
    pub(in crate::collective) fn bcast(&mut self, root: usize, reads: bool, buffer: Region) {
        if let Some(&ShmResources { local, .. }) = self.shm {
            self.flat(local, Shape::bcast(local, root, reads), Data::new(buffer.clone(), buffer, false));
        }
    }

    /// From the leader to all members.
    pub(in crate::collective) fn scatter(&mut self, data: Data) {
        if let Some(&ShmResources { local, .. }) = self.team_or_copy(&data) {
            self.flat(local, Shape::scatter(local, 0), data);
        }
    }

    /// To `root`, or to all members.
    pub(in crate::collective) fn gather(&mut self, root: Option<usize>, data: Data) {
        let Some(shm @ &ShmResources { local, .. }) = self.team_or_copy(&data) else { return };
        match root {
            None if prefers_tree(local.members, data.bytes, Output::Concatenation) => {
                self.tree(shm, Output::Concatenation, data)
            }
            _ => self.flat(local, Shape::fan_in(local, root, Merge::Concatenate), data),
        }
    }

    /// To `root`, or to all members.
    pub(in crate::collective) fn reduce(&mut self, root: Option<usize>, data: Data) {
        let Some(shm @ &ShmResources { local, .. }) = self.team_or_copy(&data) else { return };
        if !self.operation.key.builtin_op {
            self.reduce_by_user(shm, root, &data);
        } else if prefers_tree(local.members, data.bytes, Output::Total(root)) {
            self.tree(shm, Output::Total(root), data);
        } else {
            self.stages.push_back(Pipeline::reduce(local, root, data, shm.combiner(self.operation)).into());
        }
    }

    pub(in crate::collective) fn scan(&mut self, is_inclusive: bool, data: Data) {
        let shm = if is_inclusive { self.team_or_copy(&data) } else { self.shm };
        let Some(shm @ &ShmResources { local, .. }) = shm else { return };
        if !self.operation.key.builtin_op {
            let (to, count) =
                (data.output.slice(0, data.output.len().min(data.bytes)), local.me + usize::from(is_inclusive));
            self.collect_and_combine(shm, Shape::scan(local, is_inclusive), data, to, count);
        } else if prefers_tree(local.members, data.bytes, Output::Prefix(is_inclusive)) {
            self.tree(shm, Output::Prefix(is_inclusive), data);
        } else {
            self.stages.push_back(Pipeline::scan(local, is_inclusive, data, shm.combiner(self.operation)).into());
        }
    }

    pub(super) fn reduce_scatter_by_user(&mut self, data: Data) {
        let Some(shm @ &ShmResources { local, .. }) = self.shm else { return };
        let to = data.output.slice(0, data.block_of(local.me).1);
        self.collect_and_combine(shm, Shape::all_to_all(local, Merge::Concatenate), data, to, local.members);
    }

    /// A long vector goes in chunks, of which each member combines a share and passes that on. Of a short one, or of what is
    /// left over, whoever needs the result combines all operands.
    fn reduce_by_user(&mut self, shm: &ShmResources, root: Option<usize>, data: &Data) {
        let (local @ LocalRank { me, members, .. }, element) = (shm.local, self.operation.key.element_bytes as usize);
        let (needs_result, whole_elements) =
            (root.is_none_or(|root| root == me), |bytes: usize| bytes - bytes % element);
        let (most, mut done) = (whole_elements(TEMPORARY_BYTES / (members + 1)), 0);
        let input = |done, len| Data::new(data.input.slice(done, len), Region::EMPTY, data.in_place);
        while !is_short_for_user(members, data.bytes - done)
            && let share @ 1.. = whole_elements((data.bytes - done) / members).min(most)
        {
            let (result, output) = if needs_result {
                (data.output.slice(done + me * share, share), data.output.slice(done, members * share))
            } else {
                (shm.temporary.slice(members * share, share), Region::EMPTY)
            };
            let shares = Data { bytes: share, ..input(done, members * share) };
            self.collect_and_combine(
                shm,
                Shape::all_to_all(local, Merge::Concatenate),
                shares,
                result.clone(),
                members,
            );
            self.flat(local, Shape::fan_in(local, root, Merge::Concatenate), Data::new(result, output, true));
            done += members * share;
        }
        while let len @ 1.. = most.min(data.bytes - done) {
            let to = if needs_result { data.output.slice(done, len) } else { Region::EMPTY };
            self.collect_and_combine(
                shm,
                Shape::fan_in(local, root, Merge::Concatenate),
                input(done, len),
                to,
                members,
            );
            done += len;
        }
    }

    /// Collects the operands of the first `count` members, as `shape` says, and combines them into `to`.
    fn collect_and_combine(&mut self, shm: &ShmResources, shape: Shape, data: Data, to: Region, count: usize) {
        let (me, operands, stride) = (shm.local.me, shm.temporary.clone(), data.bytes);
        let (start, len) = if shape.is_personalized() { data.block_of(me) } else { (0, stride) };
        // In place, the result would overwrite the caller's own operand, so that is collected too.
        let own = (!data.in_place).then(|| (me, data.input.slice(start, len)));
        self.flat(shm.local, shape.concatenating(), Data { output: operands.clone(), in_place: own.is_some(), ..data });
        if count > 0 && !to.is_empty() {
            self.combine(Combination { to, operands, stride, count, own });
        }
    }
}
