//! Every registered algorithm on real processes, forced by its variable.

use rankwise_algorithms::{Algorithm, Collective, Form, Scope};

use crate::harness::{full_or_sample, job};

/// Forces one algorithm of every collective at once, until all have had their turn. A call that the algorithm cannot run
/// is an error rather than a fallback, so the statistics may show no other.
fn force_all(scope: Scope, form: Form) {
    let name = format!("{form:?}").to_lowercase();
    let on = if scope == Scope::Intra { "world,grid,graph" } else { "inter" };
    let arguments = format!(
        "collectives --may-refuse --forms {name} --on {on} --counts {}",
        full_or_sample("0,1,9,3001", "1,9,3001")
    );
    for turn in 0.. {
        let forced: Vec<_> =
            Collective::ALL.into_iter().filter_map(|collective| Algorithm::of(collective, scope).nth(turn)).collect();
        if forced.is_empty() {
            return assert!(turn > 0);
        }
        let variables = forced.iter().map(|algorithm| format!("{}={} ", algorithm.variable(form), algorithm.name()));
        let variables =
            variables.collect::<String>() + "MPIR_CVAR_DEVICE_COLLECTIVES=none MPIR_CVAR_COLLECTIVE_FALLBACK=error";
        let layouts = full_or_sample(&[(4, 2), (5, 2), (7, 3)][..], &[(4, 2), (5, 2)]).iter();
        let runs = layouts.map(|(ranks, cliques)| {
            job(*ranks, &arguments)
                .with(&variables)
                .with(&format!("MPIR_CVAR_NUM_CLIQUES={cliques} MPIR_CVAR_CLIQUES_BY_BLOCK=1"))
                .succeed()
        });
        let ran: Vec<_> = runs.flat_map(|ended| ended.calls(0).into_keys()).collect();
        for algorithm in forced {
            let names: Vec<_> = ran.iter().filter(|[name, ..]| name == algorithm.collective().name()).collect();
            let only_it = names.iter().all(|[_, layer, name]| layer == "generic" && name == algorithm.name());
            // It stands for MPICH's GPU libraries, and refuses every call.
            let runs = algorithm.name() != "ccl";
            assert!(
                names.is_empty() != runs && only_it,
                "{}={} ran as {names:?}",
                algorithm.variable(form),
                algorithm.name()
            );
        }
    }
}

#[test]
fn every_algorithm_within_a_group_runs() {
    Form::ALL.into_iter().for_each(|form| force_all(Scope::Intra, form));
}

#[test]
fn every_algorithm_between_groups_runs() {
    Form::ALL.into_iter().for_each(|form| force_all(Scope::Inter, form));
}

const FEW: &str = "collectives --forms blocking --counts 9 --builtin";
const UNFIT: &str = "MPIR_CVAR_DEVICE_COLLECTIVES=none MPICH_ALLGATHER_INTRA_ALGORITHM=recursive_doubling";

#[test]
fn an_algorithm_that_does_not_fit_falls_back_as_the_user_asks() {
    assert_eq!(job(3, FEW).with(UNFIT).succeed().stderr, "");
    let printed = job(3, FEW).with(UNFIT).with("MPIR_CVAR_COLLECTIVE_FALLBACK=print").succeed().stderr;
    assert!(
        !printed.is_empty()
            && printed.lines().all(|line| line.starts_with("[0]") && line.contains("recursive_doubling")),
        "{printed}"
    );
    let failed = job(3, FEW).with(UNFIT).with("MPIR_CVAR_COLLECTIVE_FALLBACK=error").finish().stderr;
    assert!(failed.contains("recursive_doubling cannot run this call"), "{failed}");
}

#[test]
fn a_tuning_file_chooses_and_the_built_in_one_fills_its_gaps() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let tuning = r#"{"collective=allreduce": {"comm_type=intra": {"algorithm=MPIR_Allreduce_intra_ring": {}}}}"#;
    std::fs::write(&file, tuning).unwrap();
    let job = job(3, FEW).with("MPIR_CVAR_DEVICE_COLLECTIVES=none");
    let calls = job.set("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE", file.path()).succeed().calls(0);
    let chosen = |collective: &str| {
        calls.keys().filter(|[name, ..]| name == collective).map(|[.., name]| name.as_str()).collect::<Vec<_>>()
    };
    assert_eq!(chosen("allreduce"), ["ring"]);
    assert!(!chosen("bcast").is_empty());
}
