//! Runs Intel's prebuilt benchmarks unchanged, under both launchers and on both releases of libfabric.

use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use crate::support::{OVER_TCP, command, installed, is_full, peer, stdout};

#[derive(Clone, Copy, Debug)]
struct Case {
    suite: &'static str,
    ranks: usize,
    is_under_hydra: bool,
    /// Whether to use the libfabric 2.x and the Hydra that come with MPICH 5, rather than the system's.
    is_libfabric_2: bool,
}

/// For each process that the dynamic linker logged in `folder`, the libraries that it initialised.
fn loaded_libraries(folder: &Path) -> Vec<Vec<PathBuf>> {
    let libraries = |log: String| {
        let paths = log.lines().filter_map(|line| line.split_once("calling init: "));
        paths.filter_map(|(_, path)| fs::canonicalize(path).ok()).collect()
    };
    fs::read_dir(folder).unwrap().map(|log| libraries(fs::read_to_string(log.unwrap().path()).unwrap())).collect()
}

fn run(case: Case) {
    let suite = peer("impi/bin").join(case.suite);
    let folders = [Some(installed("lib")), case.is_libfabric_2.then(|| peer("mpich/lib"))];
    let library_path = env::join_paths(folders.into_iter().flatten()).unwrap();

    // The list includes the benchmarks that do not run by default.
    let list = stdout(command(&suite).arg("-list").env("LD_LIBRARY_PATH", &library_path));
    let entries = list.split_once(&format!("{}:", case.suite)).unwrap().1;
    let benchmarks: Vec<&str> = entries.split_whitespace().filter(|word| !word.starts_with('(')).collect();
    assert!(benchmarks.len() >= 25, "{list}");

    let (logs, ranks) = (TempDir::new().unwrap(), case.ranks.to_string());
    let lengths = tempfile::NamedTempFile::new().unwrap();
    fs::write(&lengths, "0\n4\n1024\n16384\n524288\n").unwrap();
    let mut job = command(match (case.is_under_hydra, case.is_libfabric_2) {
        (false, _) => installed("bin/mpiexec"),
        (true, false) => "mpiexec.hydra".into(),
        (true, true) => peer("mpich/bin/mpiexec.hydra"),
    });
    job.args(["-n", &ranks]).arg(suite).args(&benchmarks).args(["-npmin", &ranks, "-iter", "2", "-msglen"]);
    job.arg(lengths.path()).envs(OVER_TCP.iter().copied()).env("LD_LIBRARY_PATH", library_path);
    let output = stdout(job.env("LD_DEBUG", "libs").env("LD_DEBUG_OUTPUT", logs.path().join("ld")));

    let sections: Vec<&str> = output.split("# Benchmarking ").skip(1).collect();
    for benchmark in benchmarks {
        let section = sections.iter().find(|section| section.split_whitespace().next() == Some(benchmark));
        let reached_the_end = |section: &&str| benchmark.contains("arrier") || section.contains(" 524288 ");
        assert!(section.is_some_and(reached_the_end), "{case:?}: {benchmark} did not run:\n{output}");
    }
    assert!(output.contains("All processes entering MPI_Finalize"), "{case:?}:\n{output}");

    let mut processes = loaded_libraries(logs.path());
    processes.retain(|libraries| libraries.contains(&installed("lib/libmpi.so.12")));
    assert_eq!(processes.len(), case.ranks, "{case:?}: not every rank loaded Rankwise");
    let libfabric_2 = peer("mpich/lib/libfabric.so.1").canonicalize().ok();
    for libraries in processes {
        let libfabric = libraries.iter().find(|path| path.to_string_lossy().contains("/libfabric.so"));
        assert_eq!(
            libfabric.map(|path| Some(path) == libfabric_2.as_ref()),
            Some(case.is_libfabric_2),
            "{case:?}: {libraries:?}"
        );
    }
}

/// Over both releases of libfabric, the sample has every pairing with a launcher, and every size.
fn run_matrix(suite: &'static str, is_libfabric_2: bool) {
    for is_under_hydra in [false, true] {
        let index = 2 * usize::from(is_under_hydra) + usize::from(is_libfabric_2);
        for ranks in (2..=4).filter(|&ranks| is_full() || ranks == 2 + index % 3) {
            run(Case { suite, ranks, is_under_hydra, is_libfabric_2 });
        }
    }
}

#[test]
fn mpi1() {
    run_matrix("IMB-MPI1", false);
}

#[test]
fn mpi1_on_libfabric_2() {
    run_matrix("IMB-MPI1", true);
}

#[test]
fn nbc() {
    run_matrix("IMB-NBC", false);
}

#[test]
fn nbc_on_libfabric_2() {
    run_matrix("IMB-NBC", true);
}
