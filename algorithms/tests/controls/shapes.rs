//! What the chosen plans look like: no needless message, copy or scratch, and sizes past 32 bits.

use rankwise_algorithms::Collective::*;
use rankwise_algorithms::Form::{Blocking, Nonblocking};
use rankwise_algorithms::analysis::{Job, Machine, lower_bound};
use rankwise_algorithms::{Action, Algorithm, Collective, Plan, Scope, Selector};

use crate::{controls, job};

fn plans(job: &Job) -> Vec<Plan> {
    let controls = controls(&[]);
    job.map(|call| Selector::new(controls.clone()).plan(call).unwrap().plan).collect()
}

fn forced(job: &Job, name: &str) -> Vec<Plan> {
    let configured =
        controls(&[]).configure(Algorithm::named(job.key.collective, Scope::Intra, name).unwrap(), job.key.form);
    job.map(|call| configured.plan(call).unwrap()).collect()
}

/// The steps of a plan, a letter each, in upper case if they start at once.
fn letters(plan: &Plan) -> String {
    let letter = |action| match action {
        Action::Send { .. } => 's',
        Action::Recv { .. } => 'r',
        Action::RecvReduce { .. } => 'x',
        Action::Reduce { .. } => 'o',
        Action::Copy { .. } => 'c',
        Action::Join => 'j',
    };
    plan.steps()
        .iter()
        .map(|step| if step.waits_for == 0 { letter(step.action).to_ascii_uppercase() } else { letter(step.action) })
        .collect()
}

#[test]
fn two_ranks_use_the_fewest_steps_and_no_scratch() {
    let expected = [
        (Barrier, ["SR", "SR"]),
        (Bcast, ["S", "R"]),
        (Gather, ["RC", "S"]),
        (Scatter, ["SC", "R"]),
        (Reduce, ["X", "S"]),
        (Scan, ["SC", "X"]),
        (Exscan, ["S", "R"]),
        (Allgather, ["SRC", "SRC"]),
        (Allgatherv, ["SRC", "SRC"]),
        (Alltoall, ["SRC", "SRC"]),
        (ReduceScatterBlock, ["SX", "SX"]),
    ];
    let check = |collective, bytes, steps: [&str; 2]| {
        let plans = plans(&job(collective, Blocking, 2, bytes));
        assert_eq!(plans.iter().map(letters).collect::<Vec<_>>(), steps, "{collective} of {bytes}");
        assert!(plans.iter().all(|plan| plan.scratch_bytes() == 0));
    };
    for (collective, steps) in expected {
        [8, 64 << 10, 16 << 20].into_iter().for_each(|bytes| check(collective, bytes, steps));
    }
    check(Allreduce, 8, ["SX", "SX"]);
    check(Allreduce, 16 << 20, ["SXsR", "SXsR"]);
}

#[test]
fn nothing_is_sent_for_no_bytes() {
    for collective in
        Collective::ALL.into_iter().filter(|&collective| collective != Barrier && !collective.is_neighborhood())
    {
        assert!(plans(&job(collective, Blocking, 6, 0)).iter().all(|plan| plan.steps().is_empty()), "{collective}");
    }
}

#[test]
fn huge_calls_get_bounded_plans_whose_messages_pair_up() {
    for collective in Collective::ALL.into_iter().filter(|collective| !collective.is_neighborhood()) {
        let job = job(collective, Blocking, 6, 40 << 30);
        let plans = plans(&job);
        assert!(plans.iter().all(|plan| plan.steps().len() < 100_000), "{collective}");
        assert!(Machine::ROUNDS.cost(&job, &plans).unwrap().busiest_bytes >= lower_bound(&job).unwrap().busiest_bytes);
    }
}

#[test]
fn algorithms_have_the_rounds_and_bytes_that_their_names_promise() {
    const N: u64 = 8 * 12 * 16;
    let cases = [
        (Barrier, "k_dissemination", 12, 4, 0),
        (Bcast, "binomial", 12, 4, 4 * N),
        (Bcast, "ring", 12, 11, N),
        (Bcast, "scatter_recursive_doubling_allgather", 16, 8, 2 * N * 15 / 16),
        (Bcast, "scatter_ring_allgather", 12, 15, 2 * N * 11 / 12),
        (Scatter, "binomial", 12, 4, 11 * N),
        (Allgather, "circ_graph", 12, 4, 11 * N),
        (Allgather, "ring", 12, 11, 11 * N),
        (Alltoall, "brucks", 16, 4, 32 * N),
        (Allreduce, "recursive_doubling", 12, 5, 4 * N),
        (Allreduce, "reduce_scatter_allgather", 16, 8, 2 * N * 15 / 16),
        (Allreduce, "circ_graph", 12, 8, 2 * N * 11 / 12),
        (ReduceScatterBlock, "circ_graph", 12, 4, 11 * N),
        (ReduceScatterBlock, "noncommutative", 16, 4, 15 * N),
        (ReduceScatterBlock, "pairwise", 12, 11, 11 * N),
        (Scan, "recursive_doubling", 12, 4, 4 * N),
        (Exscan, "doubling_123", 13, 4, 4 * N),
    ];
    for (collective, name, ranks, rounds, bytes) in cases {
        let job = job(collective, Nonblocking, ranks, N);
        let cost = Machine::ROUNDS.cost(&job, &forced(&job, name)).unwrap();
        assert_eq!((cost.time as u32, cost.busiest_bytes), (rounds, bytes), "{collective} {name}");
    }
    // Whatever their number, no rank of two trees sends more than the data.
    for ranks in 2..40 {
        let job = job(Bcast, Blocking, ranks, N);
        assert_eq!(Machine::ROUNDS.cost(&job, &forced(&job, "two_tree")).unwrap().busiest_bytes, N);
    }
}

#[test]
fn no_algorithm_beats_the_lower_bound() {
    let controls = controls(&[]);
    for (algorithm, ranks) in Algorithm::all().flat_map(|algorithm| [1, 2, 7, 8].map(|ranks| (algorithm, ranks))) {
        let job = job(algorithm.collective(), Nonblocking, ranks, 448);
        let Some(bound) = lower_bound(&job).filter(|_| algorithm.scope() == Scope::Intra) else { continue };
        if let Ok(plans) =
            job.map(|call| controls.configure(algorithm, Nonblocking).plan(call)).collect::<Result<Vec<_>, _>>()
        {
            let cost = Machine::ROUNDS.cost(&job, &plans).unwrap();
            assert!(
                cost.time >= bound.rounds.into() && cost.busiest_bytes >= bound.busiest_bytes,
                "{algorithm:?} on {ranks}"
            );
        }
    }
}
