//! Planted faults: each kind that the prover claims to find, beside the correct plan that it is planted in.

use super::FaultKind::{self, *};
use super::prove;
use crate::Collective::{self, Allreduce, Barrier, Bcast, Exscan, Gather};
use crate::analysis::Job;
use crate::{Action, Buffer, Builder, Key, NodeMap, Plan, Root, Side, Span};

const SEND: Span = Span::whole(Buffer::Send, 8);
const RECV: Span = Span::whole(Buffer::Recv, 8);

fn job(collective: Collective, ranks: u32) -> Job {
    let element_bytes = if collective.is_reduction() { 4 } else { 1 };
    Job::new(Key { root: Root::Rank(0), element_bytes, ..Key::new(collective, 8) }, NodeMap::one_per_node(ranks))
}

fn fault_in(job: &Job, write: impl Fn(u32, &mut Builder)) -> Option<FaultKind> {
    let build = |rank| {
        let mut builder = Builder::default();
        write(rank, &mut builder);
        builder.finish()
    };
    prove(job, &(0..job.processes()).map(build).collect::<Vec<_>>()).err().map(|fault| fault.kind)
}

/// An allreduce on two ranks, in which `side` says where a rank puts the other's operand.
fn exchange(input: Span, side: impl Fn(u32) -> Side) -> impl Fn(u32, &mut Builder) {
    move |rank, plan| {
        plan.send(1 - rank, input);
        plan.recv_reduce(1 - rank, RECV, input, side(rank));
    }
}

fn by_rank(rank: u32) -> Side {
    if rank == 0 { Side::Right } else { Side::Left }
}

/// A broadcast on two ranks, in which the receiver does `receive`.
fn bcast(receive: impl Fn(&mut Builder)) -> Option<FaultKind> {
    fault_in(&job(Bcast, 2), |rank, plan| if rank == 0 { _ = plan.send(1, RECV) } else { receive(plan) })
}

/// A correct allreduce on two ranks, after which both do `more`.
fn allreduce_then(more: impl Fn(&mut Builder)) -> Option<FaultKind> {
    fault_in(&job(Allreduce, 2), |rank, plan| {
        exchange(SEND, by_rank)(rank, plan);
        more(plan);
    })
}

#[test]
fn the_plans_without_faults_pass() {
    assert_eq!(bcast(|plan| _ = plan.recv(0, RECV)), None);
    assert_eq!(allreduce_then(|_| {}), None);
}

#[test]
fn an_exchange_that_needs_buffered_sends_deadlocks() {
    let mut in_place = job(Allreduce, 2);
    in_place.key.in_place = true;
    assert_eq!(fault_in(&in_place, exchange(RECV, by_rank)), Some(Deadlock));
}

#[test]
fn a_message_needs_two_ends_of_one_length() {
    assert_eq!(bcast(|_| {}), Some(StrayMessage));
    assert_eq!(bcast(|plan| _ = [plan.recv(0, RECV), plan.await_signal(0)]), Some(StrayMessage));
    assert_eq!(bcast(|plan| _ = plan.recv(0, RECV.slice(0, 4))), Some(StrayMessage));
    assert_eq!(bcast(|plan| _ = plan.recv(2, RECV)), Some(StrayMessage));
}

#[test]
fn each_missing_dependency_is_a_race() {
    let scratch = Span::whole(Buffer::Scratch, 8);
    let actions = vec![
        Action::Copy { dst: scratch, src: SEND },
        Action::Copy { dst: scratch, src: SEND },
        Action::Join,
        Action::Copy { dst: RECV, src: scratch },
        Action::Copy { dst: scratch.slice(4, 4), src: SEND.slice(0, 4) },
    ];
    // Write after write, read after write by way of the join, and write after read.
    let edges = [(0, 1), (1, 2), (2, 3), (3, 4)];
    let kind =
        |edges: &[_]| prove(&job(Gather, 1), &[Plan::new(actions.clone(), edges, 8)]).err().map(|fault| fault.kind);
    assert_eq!(kind(&edges), None);
    for missing in edges {
        assert_eq!(
            kind(&edges.into_iter().filter(|&edge| edge != missing).collect::<Vec<_>>()),
            Some(Race),
            "{missing:?}"
        );
    }
}

#[test]
fn scratch_and_the_output_start_unwritten() {
    let from_scratch = |plan: &mut Builder| {
        let scratch = plan.scratch(8);
        plan.reduce(RECV, RECV, scratch);
    };
    assert_eq!(allreduce_then(from_scratch), Some(UnwrittenRead));
    assert_eq!(fault_in(&job(Allreduce, 1), |_, plan| _ = plan.reduce(RECV, RECV, SEND)), Some(UnwrittenRead));
}

#[test]
fn steps_stay_inside_what_they_may_touch() {
    assert_eq!(allreduce_then(|plan| _ = plan.copy(SEND, RECV)), Some(BadAccess));
    assert_eq!(allreduce_then(|plan| _ = plan.copy(Span { offset: 8, ..RECV }, SEND)), Some(BadAccess));
    assert_eq!(allreduce_then(|plan| _ = plan.copy(Span::whole(Buffer::Scratch, 8), SEND)), Some(BadAccess));
    assert_eq!(allreduce_then(|plan| _ = plan.copy(RECV.slice(0, 2), RECV.slice(2, 2))), Some(BadAccess));
    assert_eq!(allreduce_then(|plan| _ = plan.copy(RECV.slice(0, 4), SEND)), Some(BadAccess));
    assert_eq!(bcast(|plan| _ = [plan.recv(0, RECV), plan.copy(RECV.slice(0, 4), RECV.slice(2, 4))]), Some(BadAccess));
    assert_eq!(fault_in(&job(Exscan, 1), |_, plan| _ = plan.copy(RECV, SEND)), Some(BadAccess));
    assert_eq!(fault_in(&job(Bcast, 1), |_, plan| _ = plan.copy(RECV.slice(0, 4), RECV.slice(4, 4))), Some(BadAccess));
}

#[test]
fn an_output_holds_each_operand_once_and_in_its_place() {
    assert_eq!(fault_in(&job(Allreduce, 2), |_, _| {}), Some(WrongResult));
    assert_eq!(fault_in(&job(Allreduce, 2), |_, plan| _ = plan.copy(RECV, SEND)), Some(WrongResult));
    assert_eq!(allreduce_then(|plan| _ = plan.reduce(RECV, RECV, SEND)), Some(WrongResult));
    assert_eq!(allreduce_then(|plan| (0..200).for_each(|_| _ = plan.reduce(RECV, RECV, RECV))), Some(WrongResult));
    assert_eq!(allreduce_then(|plan| _ = plan.copy(RECV.slice(0, 4), RECV.slice(4, 4))), Some(WrongResult));
    let shifted = |rank, plan: &mut Builder| {
        for offset in [0, 4] {
            plan.send(1 - rank, SEND.slice(4 - offset, 4));
            plan.recv_reduce(1 - rank, RECV.slice(offset, 4), SEND.slice(offset, 4), by_rank(rank));
        }
    };
    assert_eq!(fault_in(&job(Allreduce, 2), shifted), Some(WrongResult));
}

#[test]
fn order_matters_only_if_the_operation_does_not_commute() {
    let (mut job, backwards) = (job(Allreduce, 2), |rank| by_rank(1 - rank));
    assert_eq!(fault_in(&job, exchange(SEND, backwards)), None);
    job.key.commutative = false;
    assert_eq!(fault_in(&job, exchange(SEND, backwards)), Some(WrongOrder));
}

#[test]
fn all_ranks_of_an_allreduce_associate_alike() {
    assert_eq!(fault_in(&job(Allreduce, 2), exchange(SEND, |_| Side::Left)), Some(MixedAssociation));
    // In rank order everywhere, but (0 (1 2)) on rank 2 and ((0 1) 2) on the others.
    let from_all = |rank, plan: &mut Builder| {
        let mut partial = SEND;
        (0..3).filter(|&other| other != rank).for_each(|other| _ = plan.send(other, SEND));
        for other in [[1, 2], [0, 2], [1, 0]][rank as usize] {
            plan.recv_reduce(other, RECV, partial, if other < rank { Side::Left } else { Side::Right });
            partial = RECV;
        }
    };
    assert_eq!(fault_in(&job(Allreduce, 3), from_all), Some(MixedAssociation));
}

#[test]
fn a_barrier_must_pass_on_what_it_has_heard() {
    let dissemination = |waits: bool| {
        move |rank: u32, plan: &mut Builder| {
            plan.signal((rank + 1) % 4);
            let heard = plan.await_signal((rank + 3) % 4);
            plan.after(waits.then_some(heard)).signal((rank + 2) % 4);
            plan.await_signal((rank + 2) % 4);
        }
    };
    assert_eq!(fault_in(&job(Barrier, 4), dissemination(true)), None);
    assert_eq!(fault_in(&job(Barrier, 4), dissemination(false)), Some(EarlyExit));
}
