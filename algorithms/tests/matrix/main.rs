//! The prover on every algorithm, and on whatever selection chooses.
//!
//! A seeded sample runs by default, and the whole matrix with `RANKWISE_TEST_FULL=1`.

#[path = "../common/mod.rs"]
mod common;
mod shapes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rankwise_algorithms::analysis::{Job, Proof, prove};
use rankwise_algorithms::{
    Algorithm, Collective, Configured, Controls, Form, Key, NodeMap, Param, Plan, Restriction, Root, Scope, Selector,
};

/// Keeps one case in `one_in`, or all of them in a full run.
struct Sample {
    random: fastrand::Rng,
    full: bool,
}

impl Sample {
    fn new() -> Self {
        Self {
            random: fastrand::Rng::with_seed(5),
            full: std::env::var("RANKWISE_TEST_FULL").is_ok_and(|value| value == "1"),
        }
    }

    fn keeps(&mut self, one_in: u32) -> bool {
        self.full || self.random.u32(..one_in.max(1)) == 0
    }
}

fn proved(job: &Job, plans: &[Plan], what: &dyn std::fmt::Display) -> Proof {
    prove(job, plans).unwrap_or_else(|fault| panic!("{what}: {fault}\nin {job:?}"))
}

/// `algorithm` under each of its settings. The forms share a builder, so the blocking one adds only its own variables.
fn configurations(algorithm: Algorithm) -> Vec<Configured> {
    let mut all = Vec::new();
    for form in [Form::Nonblocking, Form::Blocking] {
        let is_new = |(param, _)| !algorithm.parameters(Form::Nonblocking).any(|(other, _)| other == param);
        if form == Form::Nonblocking || algorithm.parameters(form).any(is_new) {
            let configure = |pairs: Vec<_>| common::try_controls(&pairs, b"").unwrap().configure(algorithm, form);
            all.extend(shapes::settings(algorithm, form).into_iter().map(configure));
        }
    }
    all
}

/// Proves every algorithm on each of `sizes`, keeping one case in `one_in(ranks)`.
fn prove_algorithms(sizes: &[u32], every_root: bool, one_in: fn(u32) -> u32) {
    let (mut sample, mut ran) = (Sample::new(), Vec::new());
    for algorithm in Algorithm::all() {
        let configurations = configurations(algorithm);
        for &ranks in sizes {
            for mut job in shapes::jobs(
                algorithm.collective(),
                algorithm.scope(),
                shapes::layouts_matter(algorithm),
                ranks,
                every_root,
            ) {
                // No reduce sends in pieces, so long elements would repeat the same plans.
                if job.key.collective == Collective::Reduce && job.key.element_bytes > 1 << 10 {
                    continue;
                }
                // It has the fewest restrictions.
                job.key.form = Form::Nonblocking;
                for configured in configurations.iter().filter(|_| sample.keeps(one_in(ranks))) {
                    if job.with_call(0, |call| configured.check(call)).is_ok() {
                        let plans: Vec<_> =
                            job.map(|call| configured.plan(call).expect("a restriction splits no ranks")).collect();
                        proved(&job, &plans, configured);
                        ran.push(algorithm);
                        ran.dedup();
                    }
                }
            }
        }
    }
    let can_run =
        |algorithm: &Algorithm| !algorithm.restrictions(Form::Blocking).any(|need| need == Restriction::VendorLibrary);
    assert_eq!(ran, Algorithm::all().filter(can_run).collect::<Vec<_>>());
}

#[test]
fn every_algorithm_is_right_on_1_to_33_ranks_at_every_root() {
    prove_algorithms(&Vec::from_iter(1..=33), true, |ranks| if ranks <= 9 { 1 } else { ranks / 2 });
}

#[test]
fn every_algorithm_is_right_on_64_100_and_257_ranks() {
    prove_algorithms(&[64, 100, 257], false, |ranks| if ranks == 64 { 1 } else { ranks / 12 });
}

#[test]
fn the_largest_radix_and_window_are_right_too() {
    for algorithm in Algorithm::all() {
        let is_count = |(param, _): &(Param, _)| {
            matches!(param.tuning_key(), Some("k" | "scatterv_k" | "allgatherv_k" | "bblock" | "batch_size"))
        };
        let counts: Vec<_> =
            algorithm.parameters(Form::Nonblocking).filter(is_count).map(|(_, name)| (name, "2147483647")).collect();
        for pairs in shapes::settings(algorithm, Form::Nonblocking).iter().take(if counts.is_empty() { 0 } else { 3 }) {
            let controls = common::try_controls(&[&pairs[..], &counts].concat(), b"").unwrap();
            let configured = controls.configure(algorithm, Form::Nonblocking);
            for mut job in shapes::jobs(algorithm.collective(), algorithm.scope(), false, 7, false) {
                job.key.form = Form::Nonblocking;
                if let Ok(plans) = job.map(|call| configured.plan(call)).collect::<Result<Vec<_>, _>>() {
                    proved(&job, &plans, &configured);
                }
            }
        }
    }
}

/// The plans that each process's own selector makes, which must all come from one algorithm.
fn selected(job: &Job, controls: &Arc<Controls>) -> Proof {
    let planned: Vec<_> =
        job.map(|call| (call.key.root, Selector::new(controls.clone()).plan(call).unwrap())).collect();
    let takes_part = |root| root != Root::None || !job.key.collective.is_rooted();
    let names: BTreeSet<_> =
        planned.iter().filter(|(root, _)| takes_part(*root)).map(|(_, planned)| planned.algorithm).collect();
    assert_eq!(names.len(), 1, "{names:?} in {job:?}");
    proved(job, &planned.into_iter().map(|(_, planned)| planned.plan).collect::<Vec<_>>(), &format!("{names:?}"))
}

/// Spreads a job's longest size over the ranges that selection tells apart, in round numbers that keep cells large.
fn lengthen(job: &mut Job) {
    let (key, ranks) = (job.key, u64::from(job.remote.as_ref().unwrap_or(&job.nodes).size()));
    let long = [8 << 10, 128 << 10, 1 << 20][job.nodes.node_count() as usize % 3];
    if key.element_bytes > 1 << 10 {
        (job.key.bytes, job.key.element_bytes) = (key.bytes / key.element_bytes * long, long);
    } else if key.collective == Collective::Bcast && key.bytes > ranks {
        job.key.bytes = ranks * long;
    } else if key.bytes > 1 << 10 {
        job.key.bytes = long;
    }
}

#[test]
fn auto_and_sched_auto_serve_every_call_alike_on_all_ranks() {
    let sched_auto: Vec<_> =
        Algorithm::all().map(|algorithm| (algorithm.variable(Form::Nonblocking), "sched_auto")).collect();
    let reproducible = [("RANKWISE_REPRODUCIBLE", "1")];
    let controls = [common::try_controls(&sched_auto, b""), common::try_controls(&reproducible, b"")]
        .map(|controls| Arc::new(controls.unwrap()));
    let mut sample = Sample::new();
    for (collective, scope) in
        Collective::ALL.into_iter().flat_map(|collective| Scope::ALL.map(|scope| (collective, scope)))
    {
        for ranks in [1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 20]
            .into_iter()
            .filter(|_| scope == Scope::Intra || collective.runs_between_groups())
        {
            for mut job in
                shapes::jobs(collective, scope, true, ranks, false).into_iter().filter(|_| sample.keeps(ranks / 2))
            {
                job.key.builtin_op = job.key.commutative && job.key.in_place == ranks.is_multiple_of(2);
                lengthen(&mut job);
                for (form, controls) in [(Form::Blocking, 0), (Form::Persistent, 0), (Form::Blocking, 1)]
                    .map(|(form, which)| (form, &controls[which]))
                {
                    job.key.form = form;
                    selected(&job, controls);
                }
            }
        }
    }
}

#[test]
fn reproducible_associations_depend_only_on_the_rank_count() {
    use Collective::*;
    let mut forcings: Vec<_> =
        Algorithm::all().filter(|algorithm| algorithm.collective().is_reduction()).map(Some).collect();
    forcings.retain(|forced| forced.is_some_and(|algorithm| algorithm.scope() == Scope::Intra));
    forcings.push(None);
    let (mut sample, mut seen) = (Sample::new(), BTreeMap::<_, BTreeSet<String>>::new());
    for (forced, radix) in forcings.into_iter().flat_map(|forced| ["2", "3"].map(|radix| (forced, radix))) {
        let mut pairs = vec![("RANKWISE_REPRODUCIBLE".to_string(), "1")];
        for algorithm in forced.iter() {
            pairs.push((algorithm.variable(Form::Blocking), algorithm.name()));
            pairs.extend(
                algorithm
                    .parameters(Form::Blocking)
                    .filter(|(param, _)| param.tuning_key() == Some("k"))
                    .map(|(_, name)| (name, radix)),
            );
        }
        let controls = Arc::new(common::try_controls(&pairs, b"").unwrap());
        let collectives = Collective::ALL.into_iter().filter(|&collective| {
            collective.is_reduction() && forced.is_none_or(|forced| forced.collective() == collective)
        });
        for (collective, ranks) in collectives.flat_map(|collective| (1..=13).map(move |ranks| (collective, ranks))) {
            for job in
                shapes::jobs(collective, Scope::Intra, true, ranks, true).iter().filter(|_| sample.keeps(2 * ranks))
            {
                let proof = selected(job, &controls);
                for rank in 0..ranks {
                    // All the collectives that reduce over every rank share one association.
                    let output = matches!(collective, Scan | Exscan).then_some((collective, rank));
                    seen.entry((ranks, output)).or_default().extend(proof.associations(rank));
                }
            }
        }
    }
    assert!(seen.values().all(|associations| associations.len() <= 1), "{seen:#?}");
    assert_eq!(seen[&(6, None)], ["(((0 1) (2 3)) (4 5))".to_string()].into());

    // Without the setting, the same comparison does tell two calls apart.
    let controls = Arc::new(common::try_controls(&[("RANKWISE_REPRODUCIBLE", "0")], b"").unwrap());
    let [short, long] = [8, 8 << 20].map(|bytes| {
        let key = Key { element_bytes: bytes / 8, ..Key::new(Allreduce, bytes) };
        selected(&Job::new(key, NodeMap::one_per_node(6)), &controls).associations(0)
    });
    assert_ne!(short, long);
}
