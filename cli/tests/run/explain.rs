//! `rankwise explain` names what a job runs.

use std::fs;
use std::process::Command;

use crate::harness::{RANKWISE, finish, run};

#[test]
fn the_chosen_algorithm_is_the_one_in_the_statistics() {
    let two_hosts = [("MPIR_CVAR_NUM_CLIQUES", "2"), ("FI_PROVIDER", "tcp"), ("FI_TCP_IFACE", "lo")];
    let closed = [("MPIR_CVAR_DEVICE_COLLECTIVES", "none")];
    let cases: [(_, _, _, &[_], _); 6] = [
        ("allreduce", "8", "1", &[], "shm_flat"),
        ("allreduce", "64k", "1", &[], "shm_split"),
        ("scan", "64k", "1", &[], "shm_chain"),
        ("allgather", "8", "2", &two_hosts, "hier"),
        ("bcast", "1m", "2", &two_hosts, "hier_pipelined"),
        ("alltoall", "64k", "1", &closed, ""),
    ];
    for (collective, size, hosts, settings, expected) in cases {
        let mut explain = Command::new(RANKWISE);
        explain
            .args(["explain", collective, "-n", "4", "--size", size, "--hosts", hosts])
            .envs(settings.iter().copied());
        let text = String::from_utf8(finish(&mut explain).succeeded().stdout).unwrap();
        let chosen = text.lines().find_map(|line| line.strip_prefix("chosen  ")?.split([' ', ',']).next()).unwrap();
        assert!(chosen == expected || expected.is_empty() && !text.contains("override"), "{text}");

        let (stats, mut job) = (tempfile::tempdir().unwrap(), run("-n 4"));
        job.args([RANKWISE, "bench", "--ops", collective, "--sizes", size, "--time", "0.001"]);
        finish(job.envs(settings.iter().copied()).env("RANKWISE_STATS", stats.path())).succeeded();
        let counted = fs::read_to_string(stats.path().join("rank-0.json")).unwrap();
        assert!(counted.contains(&format!("\"{chosen}\"")), "{chosen}: {counted}");
    }
}
