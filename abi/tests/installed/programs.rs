//! Runs the C programs, which check their own results.

use crate::support::{OVER_TCP, Program, TWO_HOSTS, WRAPPERS, assert_passes, command, is_full, peer};

/// Runs a program against both libraries, with default settings and over tcp, on a sample of sizes or on all up to 8.
/// The libraries differ only in their handles and constants, so the sample runs the second once.
fn passes(name: &str, sample: &[usize]) {
    let [mpich, standard] = WRAPPERS.map(|wrapper| Program::build_with(wrapper, name));
    for ranks in (1..=8).filter(|ranks| is_full() || sample.contains(ranks)) {
        assert_passes(&mut mpich.job(ranks, &[]), ranks);
        assert_passes(&mut mpich.job(ranks, OVER_TCP), ranks);
        if is_full() || sample.last() == Some(&ranks) {
            assert_passes(&mut standard.job(ranks, &[]), ranks);
        }
    }
}

macro_rules! programs {
    ($($name:ident: $sample:expr,)+) => {$(
        #[test]
        fn $name() {
            passes(stringify!($name), &$sample);
        }
    )+};
}

programs! {
    allocations: [1, 3],
    attributes: [2],
    collectives: [1, 2, 5],
    communicators: [1, 2, 5],
    corner_cases: [2, 4, 7],
    datatypes: [2],
    edges: [1],
    environment: [1, 2],
    errors: [1, 2],
    lifetimes: [2],
    modes: [1, 5],
    operations: [3],
    partitioned: [1, 3],
    point_to_point: [1, 2, 3],
    profiler: [2],
    reductions: [1, 2, 6],
    representations: [3],
    requests: [1, 3],
    threads: [1, 3],
    tool_interface: [2],
    topologies: [1, 2, 6],
    window_errors: [1, 3],
    windows: [1, 2],
}

#[test]
fn hosts_with_unequal_numbers_of_ranks() {
    for name in ["collectives", "reductions", "windows"] {
        assert_passes(&mut Program::build(name).job(3, TWO_HOSTS), 3);
    }
}

#[test]
fn splits_follow_the_binding() {
    assert_passes(&mut Program::build("hardware").job(3, &[]), 3);
}

#[test]
fn messages_past_2_gib() {
    let program = Program::build("large");
    assert_passes(&mut Program::build_with(WRAPPERS[1], "large").job(2, &[]), 2);
    let ranks = if is_full() { 3 } else { 2 };
    assert_passes(&mut program.job(ranks, OVER_TCP), ranks);
}

#[test]
fn a_program_starts_alone_and_under_hydra() {
    let program = Program::build("environment");
    assert_passes(&mut command(&program.path), 1);
    assert_passes(command(peer("mpich/bin/mpiexec.hydra")).args(["-n", "3"]).arg(&program.path), 3);
}

#[test]
fn fatal_errors_end_the_job_and_name_their_cause() {
    let programs = WRAPPERS.map(|wrapper| Program::build_with(wrapper, "fatal"));
    let cases = [
        ("abort", "MPI_Abort"),
        ("errors-are-fatal", "MPI_Send: count is -1"),
        ("errors-abort", "MPI_Send: count is -1"),
        ("truncate", "MPI_Recv: rank 1 sent 8 bytes"),
        ("before-init", "MPI_Barrier: MPI_Init has not been called"),
        ("after-finalize", "MPI_Barrier: MPI_Finalize has already been called"),
    ];
    let runs = [(&programs[0], &[][..]), (&programs[0], OVER_TCP), (&programs[1], &[])];
    for ((case, message), (program, settings)) in cases.into_iter().flat_map(|case| runs.map(|run| (case, run))) {
        let output = program.job(3, settings).arg(case).output().unwrap();
        let (code, stderr) = (output.status.code(), String::from_utf8_lossy(&output.stderr));
        assert!(stderr.contains(message), "{case}: {stderr}");
        // From 124 on, the job ran out of time or was killed.
        assert!(if case == "abort" { code == Some(42) } else { matches!(code, Some(1..124)) }, "{case}: {code:?}");
    }
}
