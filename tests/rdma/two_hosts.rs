//! Jobs that span two linked guests, under Hydra. These never use a real adapter, since they take a link down.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use crate::harness::{Ended, Job, TIME_LIMIT};
use crate::host::Network;
use crate::shell::{Shell, lock_device, quote, shared_folder};

/// Stands in for rsh: leaves the command beside itself for the second guest, and waits until that has run it.
const REMOTE_SHELL: &str = r#"#!/bin/bash
cd "${0%/*}" && echo "${*:2}" >draft && mv draft command
until [ -e ended ]; do sleep 0.5; done
"#;

on_both_networks!(a_job_spans_two_hosts);

fn boot() -> [Shell; 2] {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("link");
    let guest = |node, role| {
        let link = format!("{role}:{}", socket.display());
        Shell::in_guest(&[("RXE_NODE", node), ("RXE_LINK", &link), ("RXE_CPUS", "1")])
    };
    let (first, started) = (guest("1", "listen"), std::time::Instant::now());
    while !socket.exists() {
        assert!(started.elapsed() < TIME_LIMIT, "the first guest does not listen");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let mut guests = [first, guest("2", "connect")];
    // The socket's name must last until both are up.
    guests.iter_mut().for_each(|guest| assert_eq!(guest.ask("echo $EUID"), 0));
    guests
}

/// Runs `scenario` with a rank on each guest, and counts each one's packets. The second guest runs `meanwhile` in `folder`,
/// where `await FILE` waits for that file or the end of the job.
fn run(network: Network, folder: &Path, scenario: &[&str], meanwhile: &str) -> (Ended, [u64; 2]) {
    static GUESTS: Mutex<Option<[Shell; 2]>> = Mutex::new(None);
    let (_lock, mut idle) = (lock_device(), GUESTS.lock().unwrap_or_else(PoisonError::into_inner));
    let mut guests = idle.take().unwrap_or_else(boot);
    let before = guests.each_mut().map(Shell::packets);

    let remote_shell = folder.join("rsh");
    fs::write(&remote_shell, REMOTE_SHELL).unwrap();
    fs::set_permissions(&remote_shell, Permissions::from_mode(0o755)).unwrap();
    guests[1].tell(&format!(
        "await() {{ until [[ -e $1 || -e over ]]; do sleep 0.5; done; }}; \
         (cd {}; await command; timeout {} bash command & {meanwhile}; wait; : >ended) </dev/null >&2",
        quote(folder),
        TIME_LIMIT.as_secs()
    ));
    let mut hydra = Command::new("mpiexec.hydra");
    hydra.args(["-hosts", "node1,node2", "-n", "2", "-launcher", "rsh", "-launcher-exec"]).arg(remote_shell);
    hydra.arg(env!("CARGO_BIN_EXE_rank")).args(scenario);
    let ended = guests[0].run("", Job::new(hydra).set("RANKWISE_NETWORK", network.name()), folder);
    fs::write(folder.join("over"), "").unwrap();

    let packets = [0, 1].map(|guest| guests[guest].packets() - before[guest]);
    *idle = Some(guests);
    (ended, packets)
}

fn a_job_spans_two_hosts(network: Network) {
    let scenario = ["collectives", "--sample", "15"];
    let (ended, packets) = run(network, shared_folder().path(), &scenario, ":");
    assert!(ended.succeeded && ended.stderr.is_empty(), "{}\n{}{}", ended.command, ended.stdout, ended.stderr);
    assert!(ended.stats.len() == 2 && ended.sent_bytes("shm") == 0 && !packets.contains(&0), "{packets:?}");
    network.check_used(&ended, packets.iter().sum());
}

/// Over libfabric on soft-RoCE, such a send gets no error.
#[test]
fn a_link_that_goes_down_fails_the_send() {
    let folder = shared_folder();
    // The launcher needs the link back in order to end the job.
    let link_down = "await ready; ip link set eth0 down; : >cut; await failed; ip link set eth0 up";
    let scenario = ["link-down", folder.path().to_str().unwrap()];
    let (ended, _) = run(Network::Verbs, folder.path(), &scenario, link_down);
    let error = fs::read_to_string(folder.path().join("failed"))
        .unwrap_or_else(|_| panic!("{}\n{}{}", ended.command, ended.stdout, ended.stderr));
    assert!(error.contains("rank 1") && error.contains("retry counter exceeded"), "{error}");
}
