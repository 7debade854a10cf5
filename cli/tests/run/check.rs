//! `rankwise check`, on the hosts that `ci/hosts` makes. `tests/rdma` runs it on soft-RoCE.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Ended, RANKWISE, Running, finish, in_namespaces, run};

fn shell(command: &str) {
    finish(Command::new("sh").args(["-c", command])).succeeded();
}

/// Checks the three hosts. Each rank runs `prelude` in a shell first.
fn check(prelude: &str, options: &str) -> Ended {
    let mut job = run("-hosts n1,n2,n3 -ppn 2 -genv FI_PROVIDER tcp");
    finish(job.args(["bash", "-c", &format!("{prelude}\nexec \"$0\" check {options}"), RANKWISE]))
}

/// Checks that the only fault is of this `kind` on `host`, and returns its description.
#[track_caller]
fn assert_fault(ended: &Ended, host: &str, kind: &str) -> String {
    let report: Value = serde_json::from_slice(&ended.stdout).unwrap_or_else(|_| panic!("{}", ended.stderr));
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!((&finding["hosts"], &finding["kind"]), (&json!([host]), &json!(kind)), "{report:#}");
    assert!(finding["remedy"].is_string() && report["fit"] == false && ended.status == Some(1), "{report:#}");
    finding["problem"].as_str().unwrap().to_owned()
}

#[test]
fn healthy_hosts_are_fit() {
    if !in_namespaces("hosts") {
        return;
    }
    let summary = String::from_utf8(check("", "").succeeded().stdout).unwrap();
    assert!(summary.contains("3 of 3 ports") && summary.ends_with("All 3 hosts are fit for a job.\n"), "{summary}");

    let report: Value = serde_json::from_slice(&check("", "--json").succeeded().stdout).unwrap();
    assert_eq!([&report["format"], &report["fit"], &report["findings"]], [&json!(1), &json!(true), &json!([])]);
    assert_eq!((&report["hosts"][2]["name"], &report["hosts"][2]["rails"][0]["mtu"]), (&json!("n3"), &json!(1500)));
    let links = report["links"].as_array().unwrap();
    assert!(
        links.len() == 3 && links.iter().all(|link| link["bytes_per_second"].as_f64().unwrap() > 0.0),
        "{report:#}"
    );
}

/// The host still reaches the launcher, as where that has a network of its own.
#[test]
fn a_host_with_a_cut_link_is_named() {
    if !in_namespaces("hosts") {
        return;
    }
    for other in [1, 3] {
        shell(&format!("ssh n2 PATH=$PATH ip neighbour replace 10.77.0.{other} lladdr 02:00:00:00:00:99 dev eth0"));
    }
    let ended = check("", "");
    let summary = String::from_utf8(ended.stdout).unwrap();
    assert!(
        summary.contains("FAULT n2: eth0 is unreachable") && summary.contains("Remedy: check its cable"),
        "{summary}"
    );
    assert!(summary.ends_with("1 of 3 hosts is not fit for a job.\n") && ended.status == Some(1), "{summary}");
}

#[test]
fn a_host_with_a_delayed_link_is_named() {
    if !in_namespaces("hosts") {
        return;
    }
    let mut delay =
        Running::start(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/delay-link")).args(["n3", "5"]));
    assert_eq!(delay.lines(1), ["ready"]);
    assert!(assert_fault(&check("", "--json"), "n3", "slow").contains("round trip"));
}

#[test]
fn a_host_with_another_mtu_or_a_low_limit_or_no_network_is_named() {
    if !in_namespaces("hosts") {
        return;
    }
    let on = |host: &str, command: &str| format!("[ $(hostname) != {host} ] || {command}");
    assert!(assert_fault(&check(&on("n2", "ulimit -l 32"), "--json"), "n2", "locked_memory").contains("32 KiB"));

    let ended = check(&on("n3", "export FI_PROVIDER=nonesuch"), "");
    let summary = String::from_utf8(ended.stdout).unwrap();
    assert!(summary.contains("FAULT n3: cannot join a job") && summary.contains("FI_PROVIDER=nonesuch"), "{summary}");

    shell("ssh n1 PATH=$PATH ip link set eth0 mtu 1400");
    assert_eq!(assert_fault(&check("", "--json"), "n1", "mtu"), "eth0 has an MTU of 1400, and others 1500");
}

#[test]
fn one_host_is_told_that_nothing_was_tested() {
    for mut command in [Command::new(RANKWISE), run(&format!("-n 3 {RANKWISE}"))] {
        let summary = String::from_utf8(finish(command.arg("check")).succeeded().stdout).unwrap();
        assert_eq!(summary.matches("is the only host, so no network was tested").count(), 1, "{summary}");
    }
}
