//! `rankwise status`, dead peers and cut links, under other launchers than ours.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::{RANKWISE, Running, build_c, eventually, finish, in_namespaces, run};
use crate::pmi::{hydras, open_mpis_mpirun};

/// `launcher` starts 3 ranks, and `asker` runs a command on one of their hosts. No other job is in sight.
fn finds_the_deadlock(mut launcher: Command, asker: &[&str]) {
    let folder = build_c("stuck");
    let mut job = Running::start(
        launcher.arg(folder.path().join("stuck")).arg("deadlock").env("FI_PROVIDER", "tcp").env_remove("FI_TCP_IFACE"),
    );
    job.lines(3);
    let report = eventually(|| {
        let report = finish(Command::new(asker[0]).args(&asker[1..]).args([RANKWISE, "status"])).stdout;
        String::from_utf8(report)
            .ok()
            .filter(|report| report.contains("deadlock") && report.contains("outside MPI for"))
    });
    for phrase in [
        "3 ranks",
        "deadlock: rank 0 waits for rank 1, which waits for rank 0",
        "rank 2: not arrived (outside MPI for ",
        "its last call was MPI_Barrier",
    ] {
        assert!(report.contains(phrase), "{report}");
    }
    job.signal(Signal::TERM);
}

#[test]
fn a_deadlock_is_named_under_our_launcher() {
    if in_namespaces("hosts") {
        finds_the_deadlock(run("-hosts n1,n2,n3"), &["env"]);
    }
}

#[test]
fn a_deadlock_is_named_on_another_host_under_hydra() {
    if in_namespaces("hosts") {
        finds_the_deadlock(hydra_on("n1,n2,n3"), &["ssh", "n3"]);
    }
}

#[test]
fn a_deadlock_is_named_on_one_host_under_hydra() {
    if in_namespaces("hosts") {
        finds_the_deadlock(hydras().into_iter().nth(1).unwrap(), &["env"]);
    }
}

#[test]
fn a_deadlock_is_named_under_open_mpi() {
    if in_namespaces("hosts") {
        finds_the_deadlock(open_mpis_mpirun(), &["env"]);
    }
}

#[test]
fn a_deadlock_is_named_under_slurm() {
    if in_namespaces("slurm") {
        let mut srun = Command::new("srun");
        srun.args("--mpi=pmix -p cluster -N 3 -n 3".split(' ')).stdin(Stdio::null());
        finds_the_deadlock(srun, &["ssh", "n2"]);
    }
}

fn hydra_on(hosts: &str) -> Command {
    let mut hydra = Command::new("mpiexec.hydra");
    hydra
        .args(["-disable-auto-cleanup", "-iface", "switch", "-launcher-exec", "ssh", "-hosts", hosts])
        .stdin(Stdio::null());
    hydra.args(["-n", &hosts.split(',').count().to_string()]).env("FI_PROVIDER", "tcp").env_remove("FI_TCP_IFACE");
    hydra
}

const HOST_TIMEOUT: Duration = Duration::from_secs(6);

/// The error that rank 0 gets once both ranks are ready and `fault` has run. The harness limits the time.
fn error_after(mode: &str, fault: impl FnOnce()) -> String {
    let (folder, mut hydra) = (build_c("stuck"), hydra_on("n1,n2"));
    hydra.env("RANKWISE_HOST_TIMEOUT", HOST_TIMEOUT.as_secs().to_string());
    let mut job = Running::start(hydra.arg(folder.path().join("stuck")).arg(mode));
    job.lines(2);
    fault();
    loop {
        if let Some(error) = job.lines(1).pop().filter(|line| line.contains("MPI_Recv")) {
            return error;
        }
    }
}

#[test]
fn a_killed_rank_is_an_error_under_hydra() {
    if in_namespaces("hosts") {
        let error = error_after("die", || {});
        assert!(error.contains("rank 1"), "{error}");
    }
}

#[test]
fn a_cut_link_is_an_error_but_computing_is_not_under_hydra() {
    if in_namespaces("hosts") {
        let mut cut_at = None;
        let error = error_after("compute", || {
            std::thread::sleep(HOST_TIMEOUT + Duration::from_secs(2));
            finish(Command::new("ip").args(["link", "set", "n2", "down"])).succeeded();
            cut_at = Some(Instant::now());
        });
        // An error from before the cut would be read at once.
        assert!(error.contains("rank 1") && cut_at.unwrap().elapsed() > Duration::from_secs(1), "{error}");
    }
}
