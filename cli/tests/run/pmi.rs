//! Our client under each launcher, and another MPI's client under ours.
//!
//! A test of the client starts itself again as the ranks of a job.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, thread};

use rankwise_pmi::{Client, Error, Launch, connect, detect};

use crate::harness::{Ended, OVER_TCP, RANKWISE, eventually, finish, in_namespaces, rerun_test, run};

const AS_RANK: &str = "RANKWISE_TEST_AS_RANK";
/// Has rank 1 abort.
const ABORT: &str = "RANKWISE_TEST_ABORT";
/// Over how many hosts the launcher spreads the ranks.
const HOSTS: &str = "RANKWISE_TEST_HOSTS";

/// Makes the calling test the program of `launcher`.
pub(crate) fn with_ranks(launcher: Command) -> Command {
    rerun_test(launcher, AS_RANK)
}

/// Runs the calling test under `launcher`.
pub(crate) fn as_ranks(launcher: Command) -> Ended {
    finish(&mut with_ranks(launcher))
}

/// The job, if this process is one of the ranks.
pub(crate) fn joined() -> Option<Box<dyn Client>> {
    env::var_os(AS_RANK)?;
    Some(connect().unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(9)
    }))
}

/// Where `ci/setup` has installed another MPI.
pub(crate) fn peer(name: &str) -> PathBuf {
    let cache = || env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    env::var_os("RANKWISE_TEST_PEERS").map_or_else(|| cache().join("rankwise/peers"), PathBuf::from).join(name)
}

/// The system's Hydra, MPICH 5's and Intel's, each set to start 3 ranks.
pub(crate) fn hydras() -> [Command; 3] {
    ["mpiexec.hydra".into(), peer("mpich/bin/mpiexec"), peer("impi/bin/mpiexec.hydra")].map(|path| {
        let mut command = Command::new(path);
        command.args(["-iface", "lo", "-n", "3"]).env("I_MPI_ROOT", peer("impi")).stdin(Stdio::null());
        command
    })
}

/// Set to start 3 ranks.
pub(crate) fn open_mpis_mpirun() -> Command {
    let mut command = Command::new(peer("ompi/bin/mpirun"));
    command.args(["--allow-run-as-root", "--oversubscribe", "-n", "3"]).stdin(Stdio::null());
    command
}

fn with_env(variables: &str) -> Command {
    let mut command = Command::new("env");
    command.args(variables.split_whitespace());
    command
}

fn assert_ranks_exchange_values(launcher: Command, size: usize, protocol: &str) {
    let ended = as_ranks(launcher).succeeded();
    let text = String::from_utf8_lossy(&ended.stdout);
    assert_eq!(text.matches(&format!("{protocol}: one of {size};")).count(), size, "{text}");
}

#[test]
fn ranks_exchange_values() {
    if let Some(job) = joined() {
        return exchange_values(job);
    }
    assert_ranks_exchange_values(with_env(""), 1, "rank)");
    assert_ranks_exchange_values(run("-n 256"), 256, "PMI-1");
    let two_hosts = hydras().into_iter().take(2).chain([run("-n 3")]).map(|mut launcher| {
        launcher.args(["-launcher", "fork", "-hosts", "127.0.0.1,127.0.0.2"]).env(HOSTS, "2");
        launcher
    });
    two_hosts.chain(hydras()).for_each(|launcher| assert_ranks_exchange_values(launcher, 3, "PMI-1"));
}

/// Checks a launcher of 3 ranks with a client, with a whole MPI program, and with an abort.
fn try_launcher(launcher: impl Fn() -> Command, protocol: &str, abort_status: Option<i32>) {
    assert_ranks_exchange_values(launcher(), 3, protocol);
    let bench = [RANKWISE, "bench", "--ops", "allreduce", "--sizes", "8,64k", "--time", "0.001"];
    let ended = finish(launcher().args(bench).envs(OVER_TCP)).succeeded();
    assert!(String::from_utf8_lossy(&ended.stdout).contains("ranks: 3"));
    let ended = finish(with_ranks(launcher()).env(ABORT, "1"));
    assert!(ended.stderr.contains("a bad setting") && ended.status != Some(0), "{}", ended.stderr);
    assert!(abort_status.is_none_or(|status| ended.status == Some(status)), "{:?}", ended.status);
}

#[test]
fn jobs_run_under_slurm() {
    if let Some(job) = joined() {
        exchange_values(job);
    } else if in_namespaces("slurm") {
        // Slurm's PMI-2 kills an aborted job, and its PMIx races that against the rank's own exit.
        try_launcher(|| with_env("srun -n 3 --mpi=pmi2"), "srun, through PMI-2", None);
        try_launcher(|| with_env("srun -n 3 --mpi=pmix"), "srun, through PMIx", None);
        let ended = as_ranks(with_env("srun -n 3 --mpi=none"));
        assert!(ended.status == Some(9) && ended.stderr.contains("srun --mpi=pmi2"), "{}", ended.stderr);
    }
}

#[test]
fn jobs_run_under_open_mpis_mpirun() {
    if let Some(job) = joined() {
        exchange_values(job);
    } else if in_namespaces("hosts") {
        try_launcher(open_mpis_mpirun, "Open MPI's mpirun, through PMIx", Some(7));
    }
}

#[test]
fn programs_are_numbered() {
    let Some(mut job) = joined() else {
        let mut first = with_ranks(run("-n 2"));
        first.args([":", "-n", "1"]);
        return drop(as_ranks(first).succeeded());
    };
    assert_eq!((job.appnum(), job.size(), job.universe_size()), (job.rank() / 2, 3, Some(3)));
    job.finalize().unwrap();
}

fn exchange_values(mut job: Box<dyn Client>) {
    if env::var_os(ABORT).is_some() {
        job.barrier().unwrap();
        while job.rank() != 1 {
            thread::park();
        }
        job.abort(7, Some("a bad setting"));
    }
    let value = |rank: u32| -> Vec<u8> { (0..3000 + rank).map(|i| (i * 7 + rank) as u8).collect() };
    let (rank, size) = (job.rank(), job.size());
    let next = (rank + 1) % size;
    let hosts = env::var(HOSTS).map_or(1, |hosts| hosts.parse().unwrap());
    assert_eq!(job.hosts().unwrap(), Vec::from_iter((0..size).map(|rank| rank % hosts)));
    job.put("long", &value(rank)).unwrap();
    let folder = (rank == 0).then(|| tempfile::tempdir().unwrap());
    if let Some(folder) = &folder {
        job.put("folder", folder.path().to_str().unwrap().as_bytes()).unwrap();
    }
    job.put("empty", b"").unwrap();
    job.barrier().unwrap();
    assert_eq!(job.get(next, "empty").unwrap(), b"");
    assert!(matches!(job.get(next, "absent"), Err(Error::Missing { .. })));

    // Rank 0 enters only when told to, so the last rank's test must return while the barrier cannot end.
    let flag_file = PathBuf::from(String::from_utf8(job.get(0, "folder").unwrap()).unwrap()).join("tested");
    if rank == 0 && size > 1 {
        eventually(|| flag_file.exists().then_some(()));
    }
    job.barrier_enter().unwrap();
    assert_eq!(job.get(next, "long").unwrap(), value(next));
    if rank > 0 && next == 0 {
        assert!(!job.barrier_test().unwrap());
        assert_eq!(job.notice().unwrap(), None);
        std::fs::write(flag_file, "").unwrap();
    }
    job.barrier().unwrap();
    assert!(job.barrier_test().unwrap());

    let child = Command::new("sh").args(["-c", "test -S /proc/self/fd/${PMI_FD:-none}"]).status().unwrap();
    assert!(!child.success(), "a rank's child has inherited its socket");
    job.finalize().unwrap();
    println!("{}: one of {size};", detect());
}

#[test]
fn an_abort_gives_its_code_and_message() {
    if let Some(mut job) = joined() {
        job.barrier().unwrap();
        // Intel's launcher can itself crash when several ranks abort at once.
        while job.rank() > 0 && matches!(detect(), Launch::Pmi1 { launcher } if launcher != "rankwise run") {
            thread::park();
        }
        job.abort(7, Some("a bad setting: x = 1"));
    }
    for launcher in [with_env(""), run("-n 8")] {
        assert_eq!(as_ranks(launcher).failed(7, &[]).stderr, "a bad setting: x = 1\n");
    }
    for hydra in hydras() {
        let ended = as_ranks(hydra);
        assert!(
            ended.status == Some(7) && ended.stderr.contains("a bad setting"),
            "{:?} {}",
            ended.status,
            ended.stderr
        );
    }
}

#[test]
fn a_job_that_cannot_be_joined_is_an_error() {
    assert!(joined().is_none(), "ran alone");
    as_ranks(with_env("SLURM_PROCID=0 SLURM_NTASKS=4")).failed(9, &["srun --mpi=pmi2"]);
    as_ranks(with_env("PMI_FD=99 PMI_RANK=0 PMI_SIZE=2")).failed(9, &["PMI_FD is 99", "rankwise run"]);
    as_ranks(with_env("PMI_FD=99 PMI_RANK=two PMI_SIZE=2")).failed(9, &["PMI_RANK", "two"]);
}

#[test]
fn mpich_programs_run_under_our_launcher() {
    let (folder, mpich) = (tempfile::tempdir().unwrap(), peer("mpich").display().to_string());
    let program = folder.path().join("hello");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/run/hello.c");
    let flags = [format!("-I{mpich}/include"), format!("-L{mpich}/lib"), format!("-Wl,-rpath,{mpich}/lib")];
    finish(Command::new("cc").arg(source).args(flags).args(["-lmpi", "-o"]).arg(&program)).succeeded();

    let job = || {
        let mut job = run("-n 3 -env MPIR_CVAR_CH4_NETMOD ofi -env FI_PROVIDER tcp -env FI_TCP_IFACE lo");
        // Cargo's search path may hold a libmpi of ours.
        job.arg(&program).env_remove("LD_LIBRARY_PATH");
        job
    };
    assert_eq!(finish(&mut job()).succeeded().sorted_lines(), ["0 of 3", "1 of 3", "2 of 3"]);
    assert_eq!(finish(job().arg("abort")).status, Some(7));
}
