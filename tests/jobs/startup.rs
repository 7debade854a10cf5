//! What start-up opens, and what it says about bad input.

use std::process::Command;

use crate::harness::{Libfabric, job};

#[test]
fn one_host_loads_no_libfabric_and_its_nameless_memory_grows_linearly() {
    let bytes = |ranks| {
        let ended = job(ranks, "footprint").succeed();
        ended.lines()[0].strip_suffix(" none").expect("libfabric was loaded").parse::<u64>().unwrap()
    };
    // A rank shares one page with its monitor.
    let page = bytes(1);
    assert!(page <= 64 << 10);
    assert_eq!(bytes(16) - page, 8 * (bytes(2) - page));
}

#[test]
fn one_binary_loads_either_libfabric() {
    let loaded = |libfabric| job(2, "footprint").networked().libfabric(libfabric).succeed().lines()[0].to_owned();
    assert_ne!(loaded(Libfabric::System), loaded(Libfabric::Recent));
}

#[test]
fn a_program_starts_alone_and_under_hydra() {
    let program = env!("CARGO_BIN_EXE_rank");
    for launcher in [&[][..], &["mpiexec.hydra", "-n", "3"]] {
        let mut command = Command::new("timeout");
        command.args(["-k", "5", "120"]).args(launcher).args([program, "collectives", "--counts", "3"]);
        let output = command.env("FI_TCP_IFACE", "lo").output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[test]
fn bad_input_ends_the_job_with_one_message() {
    let bad = |variables| job(4, "footprint").networked().with(variables);
    bad("FI_PROVIDER=nosuch").fail_with(&["FI_PROVIDER=nosuch", "rankwise info"]);
    bad("RANKWISE_OFI_LIBRARY=/nowhere/libfabric.so.1").fail_with(&["/nowhere/libfabric.so.1", "install"]);
    bad("RANKWISE_OFFLOAD=maybe").fail_with(&["RANKWISE_OFFLOAD=maybe", "auto", "on", "off"]);
    bad("MPIR_CVAR_BCAST_INTRA_ALGORITHM=binomal").fail_with(&["binomal", "binomial", "scatter_ring_allgather"]);
    bad("RANKWISE_LOG=dbug").fail_with(&["RANKWISE_LOG=dbug", "debug"]);
    bad("RANKWISE_STATS=/proc/nowhere").fail_with(&["/proc/nowhere", "RANKWISE_STATS"]);
    bad("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE=/nowhere.json").fail_with(&["/nowhere.json"]);
}

#[test]
fn ranks_that_differ_in_a_setting_end_start_up() {
    for variable in ["MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_BCAST_TREE_KVAL=3"] {
        job(3, &format!("--on-last {variable} footprint")).fail_with(&[
            variable.split('=').next().unwrap(),
            "on rank 2",
            "on rank 0",
        ]);
    }
    job(3, "--on-last MPIR_CVAR_BCAST_TREE_KVAL=2 footprint").succeed();
}

#[test]
fn an_unknown_name_gets_one_warning_with_the_nearest() {
    let warned = job(3, "footprint").with("RANKWISE_OFLOAD=on MPIR_CVAR_CH4_NETMOD=ofi").succeed().stderr;
    assert!(
        warned.lines().count() == 1 && warned.contains("RANKWISE_OFLOAD") && warned.contains("RANKWISE_OFFLOAD"),
        "{warned}"
    );
}

#[test]
fn log_lines_carry_their_rank() {
    let logged = job(2, "footprint").networked().with("RANKWISE_LOG=info").succeed().stderr;
    for rank in 0..2 {
        assert!(
            logged.lines().any(|line| line.contains(&format!("[rank {rank} ")) && line.contains("provider=\"tcp\"")),
            "{logged}"
        );
    }
    assert!(logged.lines().all(|line| line.contains("[rank ")), "{logged}");
}
