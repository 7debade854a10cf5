//! MPICH's variables.

use rankwise_algorithms::Collective::*;
use rankwise_algorithms::Form::{Blocking, Nonblocking, Persistent};
use rankwise_algorithms::analysis::{Job, Topology};
use rankwise_algorithms::{Algorithm, Collective, Controls, Form, NodeMap, Restriction, Scope, Selector};
use rankwise_cvars::{Entry, Env, Reader};

use crate::{chosen, common, controls, job};

fn entries(pairs: &[(&str, &str)]) -> Vec<Entry> {
    let env = Env::from_pairs(pairs.iter().copied());
    let mut reader = Reader::new(&env);
    Controls::read(&mut reader, |_| Ok(&b""[..])).unwrap();
    reader.entries().cloned().collect()
}

#[test]
fn mpich_values_name_their_algorithms_and_its_defaults_are_ours() {
    let entry = |name: &str, value: &str| {
        let name = format!("MPIR_CVAR_{name}");
        entries(&[(&name, value)])
            .into_iter()
            .find(|entry| entry.name == name)
            .unwrap_or_else(|| panic!("{name} is not read"))
    };
    let bare = |name: &str| name.trim_start_matches("sched_").trim_start_matches("tsp_").to_string();
    for line in include_str!("mpich.txt").lines().skip(1) {
        if let Some((name, default)) = line.split_once('=') {
            let entry = entry(name, default);
            assert!(entry.is_set && entry.must_agree && entry.value == entry.default, "{entry:?}");
        } else {
            let (name, values) = line.split_once(' ').unwrap();
            for value in values.split(' ') {
                assert_eq!(bare(&entry(name, value).value), bare(value));
                assert_eq!(bare(&entry(name, &value.replace("tsp_", "GENTRAN_")).value), bare(value));
            }
        }
    }
}

#[test]
fn forcing_an_algorithm_runs_it_in_every_form() {
    for (algorithm, form) in Algorithm::all().flat_map(|algorithm| Form::ALL.map(|form| (algorithm, form))) {
        let needs = |restriction| algorithm.restrictions(form).any(|need| need == restriction);
        let mut job = Job { nodes: NodeMap::new([0, 0, 1, 1]), ..job(algorithm.collective(), form, 4, 64) };
        job.key.in_place = needs(Restriction::InPlace);
        job.remote = (algorithm.scope() == Scope::Inter).then(|| NodeMap::one_per_node(3));
        job.topology = Topology::grid(&[(4, true)]);
        let controls =
            controls(&[(&algorithm.variable(form), algorithm.name()), ("MPIR_CVAR_COLLECTIVE_FALLBACK", "error")]);
        for planned in job.map(|call| Selector::new(controls.clone()).plan(call)) {
            assert_eq!(
                planned.ok().map(|planned| planned.algorithm),
                (!needs(Restriction::VendorLibrary)).then(|| algorithm.name())
            );
        }
    }
}

#[test]
fn every_parameter_changes_the_plan() {
    // At radix 2, Bruck's alltoall has one peer a round, and no use for a buffer for each.
    const FAN_OUT: &str = "MPIR_CVAR_IALLTOALL_BRUCKS_KVAL";
    for (algorithm, form) in Algorithm::all().flat_map(|algorithm| [(algorithm, Blocking), (algorithm, Nonblocking)]) {
        for (param, variable) in algorithm.parameters(form).filter(|(param, _)| param.tuning_key().is_some()) {
            let ranks = if param.tuning_key() == Some("batch_size") { 80 } else { 18 };
            let job = job(algorithm.collective(), form, ranks, 1 << 17);
            let plans = |value| {
                let controls = common::try_controls(&[(FAN_OUT, "4"), (&variable, value)], b"").ok()?;
                Some(job.map(|call| controls.configure(algorithm, form).plan(call)).collect::<Vec<_>>())
            };
            let values = if param.tuning_key() == Some("chunk_size") { ["0", "20k", "20k"] } else { ["0", "1", "3"] };
            let default = plans("");
            assert!(
                values.into_iter().map(plans).any(|plans| plans.is_some() && plans != default),
                "{variable} for {}",
                algorithm.name()
            );
        }
    }
}

#[test]
fn an_unknown_value_lists_the_valid_ones() {
    let error = common::try_controls(&[("MPICH_SCAN_INTRA_ALGORITHM", "ring")], b"").unwrap_err();
    assert_eq!(
        error.to_string(),
        "MPICH_SCAN_INTRA_ALGORITHM=ring: not a valid value; use one of auto, nb, recursive_doubling, pipelined_chain, smp"
    );
    for (name, value) in [("IBCAST_INTRA_ALGORITHM", "nb"), ("BCAST_TREE_TYPE", "oak"), ("BARRIER_DISSEM_KVAL", "1")] {
        assert!(common::try_controls(&[(format!("MPIR_CVAR_{name}"), value)], b"").is_err(), "{name}");
    }
}

#[test]
fn the_gate_reads_each_switch_only_under_percoll() {
    let allowed = |pairs: &[(&str, &str)]| {
        let controls = controls(&[pairs, &[("MPIR_CVAR_BCAST_INIT_DEVICE_COLLECTIVE", "off")]].concat());
        [(Bcast, Blocking), (Bcast, Persistent), (Allreduce, Nonblocking)]
            .map(|(collective, form)| controls.device_allowed(collective, form))
    };
    assert_eq!(allowed(&[]), [true, false, true]);
    assert_eq!(allowed(&[("MPIR_CVAR_DEVICE_COLLECTIVES", "ALL")]), [true; 3]);
    assert_eq!(allowed(&[("MPIR_CVAR_DEVICE_COLLECTIVES", "none")]), [false; 3]);
    assert_eq!(
        allowed(&[("MPIR_CVAR_DEVICE_COLLECTIVES", "all"), ("RANKWISE_REPRODUCIBLE", "1")]),
        [true, true, false]
    );
    assert_eq!(entries(&[]).iter().filter(|entry| entry.name.ends_with("_DEVICE_COLLECTIVE")).count(), 66);
}

#[test]
fn a_failed_restriction_is_silent_printed_or_an_error() {
    let outcomes = |fallback| {
        let controls = controls(&[
            ("MPIR_CVAR_ALLGATHER_INTRA_ALGORITHM", "recursive_doubling"),
            ("MPIR_CVAR_COLLECTIVE_FALLBACK", fallback),
        ]);
        let job = job(Allgather, Blocking, 3, 8);
        job.map(|call| {
            Selector::new(controls.clone()).plan(call).map(|planned| (planned.algorithm, planned.notice.is_some()))
        })
        .collect::<Vec<_>>()
    };
    assert_eq!(outcomes("silent"), [false; 3].map(|notice| Ok(("brucks", notice))));
    assert_eq!(outcomes("print"), [true, false, false].map(|notice| Ok(("brucks", notice))));
    for outcome in outcomes("error") {
        assert_eq!(
            outcome.unwrap_err().to_string(),
            "MPIR_CVAR_ALLGATHER_INTRA_ALGORITHM=recursive_doubling cannot run this call: it needs a power-of-two number of ranks"
        );
    }
    let topology_aware =
        controls(&[("MPIR_CVAR_BCAST_INTRA_ALGORITHM", "tree"), ("MPIR_CVAR_BCAST_TREE_TYPE", "topology_wave")]);
    assert_eq!(chosen(&topology_aware, &job(Bcast, Blocking, 5, 8)), "binomial");
}

#[test]
fn each_form_follows_its_own_variables_and_nb_crosses_over() {
    let mut pairs = vec![
        ("MPIR_CVAR_IALLGATHER_INTRA_ALGORITHM", "tsp_brucks"),
        ("MPIR_CVAR_IALLGATHER_BRUCKS_KVAL", "3"),
        ("MPIR_CVAR_ALLGATHER_BRUCKS_KVAL", "4"),
    ];
    let all = |pairs: &[_]| Form::ALL.map(|form| chosen(&controls(pairs), &job(Allgather, form, 4, 8)));
    assert_eq!(all(&pairs), ["recursive_doubling", "brucks k=3", "brucks k=3"]);
    pairs.push(("MPIR_CVAR_ALLGATHER_INTRA_ALGORITHM", "nb"));
    assert_eq!(all(&pairs), ["brucks k=3"; 3]);
    pairs.extend([
        ("MPIR_CVAR_ALLGATHER_INTRA_ALGORITHM", "k_brucks"),
        ("MPIR_CVAR_IALLGATHER_INTRA_ALGORITHM", "sched_brucks"),
    ]);
    assert_eq!(all(&pairs), ["k_brucks k=4", "brucks k=2", "brucks k=2"]);
}

fn sched_auto(collective: Collective, more: &[(&str, &str)], job: &Job) -> String {
    let variable = format!("MPIR_CVAR_I{collective}_INTRA_ALGORITHM").to_uppercase();
    chosen(&controls(&[more, &[(&variable, "sched_auto")]].concat()), job)
}

#[test]
fn sched_auto_follows_the_thresholds_for_reduce_scatter_block() {
    let pick = |more: &[_], ranks, bytes, commutative| {
        let mut job = job(ReduceScatterBlock, Nonblocking, ranks, bytes);
        job.key.commutative = commutative;
        sched_auto(ReduceScatterBlock, more, &job)
    };
    assert_eq!(pick(&[], 4, (128 << 10) - 8, true), "recursive_halving");
    assert_eq!(pick(&[], 4, 128 << 10, true), "pairwise");
    assert_eq!(pick(&[("MPICH_REDUCE_SCATTER_COMMUTATIVE_LONG_MSG_SIZE", "1k")], 4, 256, true), "pairwise");
    assert_eq!(pick(&[], 4, 8, false), "noncommutative");
    assert_eq!(pick(&[], 6, 8, false), "recursive_doubling");
}

#[test]
fn a_nonblocking_scan_uses_smp_only_on_consecutive_hosts() {
    let on = |hosts: [u32; 4]| {
        let mut job = Job { nodes: NodeMap::new(hosts), ..job(Scan, Nonblocking, 4, 1 << 20) };
        job.key.commutative = false;
        job
    };
    let forced =
        controls(&[("MPIR_CVAR_ISCAN_INTRA_ALGORITHM", "sched_smp"), ("MPIR_CVAR_COLLECTIVE_FALLBACK", "error")]);
    for (hosts, expected) in
        [([0, 0, 1, 1], "smp"), ([0, 1, 0, 1], "recursive_doubling"), ([0, 1, 2, 3], "recursive_doubling")]
    {
        assert_eq!([sched_auto(Scan, &[], &on(hosts)), chosen(&forced, &on(hosts))], [expected; 2]);
    }
}
