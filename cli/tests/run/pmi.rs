//! Our client under each launcher, and another MPI's client under ours.
//!
//! A test of the client starts itself again as the ranks of a job.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, thread};

use rankwise_pmi::{Client, Error, Launch, connect, detect};

use crate::harness::{Ended, finish, run};

const AS_RANK: &str = "RANKWISE_TEST_AS_RANK";
/// Over how many hosts the launcher deals the ranks.
const HOSTS: &str = "RANKWISE_TEST_HOSTS";

/// Runs the calling test under `launcher`.
fn as_ranks(mut launcher: Command) -> Ended {
    let test = thread::current().name().unwrap().to_owned();
    finish(launcher.arg(env::current_exe().unwrap()).args(["--exact", &test, "--nocapture", "-q"]).env(AS_RANK, "1"))
}

/// The job, if this process is one of the ranks.
fn joined() -> Option<Box<dyn Client>> {
    env::var_os(AS_RANK)?;
    Some(connect().unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(9)
    }))
}

/// Where `ci/setup` has installed another MPI.
fn peer(name: &str) -> PathBuf {
    let cache = || env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    env::var_os("RANKWISE_TEST_PEERS").map_or_else(|| cache().join("rankwise/peers"), PathBuf::from).join(name)
}

/// The system's Hydra, MPICH 5's and Intel's, each set to start 3 ranks.
fn hydras() -> [Command; 3] {
    ["mpiexec.hydra".into(), peer("mpich/bin/mpiexec"), peer("impi/bin/mpiexec.hydra")].map(|path| {
        let mut command = Command::new(path);
        command.args(["-iface", "lo", "-n", "3"]).env("I_MPI_ROOT", peer("impi")).stdin(Stdio::null());
        command
    })
}

fn alone(variables: &str) -> Command {
    let mut command = Command::new("env");
    command.args(variables.split_whitespace());
    command
}

#[test]
fn ranks_exchange_values() {
    let Some(mut job) = joined() else {
        let ours = [(alone(""), 1), (run("-n 3"), 3), (run("-n 256"), 256)];
        let two_hosts = hydras().into_iter().take(2).map(|mut hydra| {
            hydra.args(["-launcher", "fork", "-hosts", "127.0.0.1,127.0.0.2"]).env(HOSTS, "2");
            hydra
        });
        for (launcher, size) in ours.into_iter().chain(two_hosts.chain(hydras()).map(|hydra| (hydra, 3))) {
            let ended = as_ranks(launcher).succeeded();
            assert_eq!(String::from_utf8_lossy(&ended.stdout).matches(&format!("one of {size};")).count(), size);
        }
        return;
    };
    let value = |rank: u32| -> Vec<u8> { (0..3000 + rank).map(|i| (i * 7 + rank) as u8).collect() };
    let (rank, size) = (job.rank(), job.size());
    let next = (rank + 1) % size;
    let hosts = env::var(HOSTS).map_or(1, |hosts| hosts.parse().unwrap());
    assert_eq!(job.hosts().unwrap(), Vec::from_iter((0..size).map(|rank| rank % hosts)));
    job.put("long", &value(rank)).unwrap();
    job.put("empty", b"").unwrap();
    job.barrier().unwrap();
    assert_eq!(job.get(next, "empty").unwrap(), b"");
    assert!(matches!(job.get(next, "absent"), Err(Error::Missing { .. })));

    job.barrier_enter().unwrap();
    assert_eq!(job.get(next, "long").unwrap(), value(next));
    job.barrier().unwrap();
    assert!(job.barrier_test().unwrap());

    let child = Command::new("sh").args(["-c", "test -S /proc/self/fd/${PMI_FD:-none}"]).status().unwrap();
    assert!(!child.success(), "a rank's child has inherited its socket");
    job.finalize().unwrap();
    println!("one of {size};");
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
    for launcher in [alone(""), run("-n 8")] {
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
    as_ranks(alone("SLURM_PROCID=0 SLURM_NTASKS=4")).failed(9, &["srun --mpi=pmi2"]);
    as_ranks(alone("PMI_FD=99 PMI_RANK=0 PMI_SIZE=2")).failed(9, &["PMI_FD is 99", "rankwise run"]);
    as_ranks(alone("PMI_FD=99 PMI_RANK=two PMI_SIZE=2")).failed(9, &["PMI_RANK", "two"]);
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
