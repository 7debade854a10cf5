//! Jobs that span two guests, under Hydra. The guests are joined by two links, each with a subnet and a device of its own.
//! These tests never use a real adapter, since they take links down.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use serde_json::{Value, json};

use crate::harness::{Ended, Job, TIME_LIMIT};
use crate::host::{Network, installed};
use crate::shell::{Shell, lock_device, quote, shared_folder};

/// Stands in for rsh: leaves the command beside itself for the second guest, and waits until that has run it.
const REMOTE_SHELL: &str = r#"#!/bin/bash
cd "${0%/*}" && echo "${*:2}" >draft && mv draft command
until [ -e ended ]; do sleep 0.5; done
"#;

/// The packets of 4 KiB in a message of 20 MiB.
const MESSAGE_PACKETS: u64 = 5120;

on_both_networks!(
    a_job_spans_two_hosts,
    a_long_message_is_striped_over_both_links,
    the_ranks_of_a_host_use_both_links_for_short_messages,
    check_passes_both_links,
);

fn boot() -> [Shell; 2] {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("link");
    let guest = |node, role| {
        let link = format!("{role}:{}", socket.display());
        Shell::in_guest(&[("RXE_NODE", node), ("RXE_LINK", &link), ("RXE_CPUS", "1"), ("RXE_RAILS", "2")])
    };
    let (first, started) = (guest("1", "listen"), std::time::Instant::now());
    while !socket.with_extension("1").exists() {
        assert!(started.elapsed() < TIME_LIMIT, "the first guest does not listen");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let mut guests = [first, guest("2", "connect")];
    // The socket's name must last until both are up.
    guests.iter_mut().for_each(|guest| assert_eq!(guest.ask("echo $EUID"), 0));
    guests
}

/// What the second guest does in the job's folder: before it starts its ranks, meanwhile, and after they have ended.
/// `await FILE` waits for that file or the end of the job.
#[derive(Clone, Copy, Default)]
struct Script<'a> {
    before: &'a str,
    meanwhile: &'a str,
    after: &'a str,
}

/// Runs `program` with `per_host` ranks on each guest. Returns the packets that each device of each guest has sent too.
fn run(network: Network, folder: &Path, per_host: u32, program: &[&str], script: Script) -> (Ended, [[u64; 2]; 2]) {
    static GUESTS: Mutex<Option<[Shell; 2]>> = Mutex::new(None);
    let (_lock, mut idle) = (lock_device(), GUESTS.lock().unwrap_or_else(PoisonError::into_inner));
    let mut guests = idle.take().unwrap_or_else(boot);
    let packets =
        |guests: &mut [Shell; 2]| guests.each_mut().map(|guest| ["rxe0", "rxe1"].map(|device| guest.packets(device)));
    let earlier = packets(&mut guests);

    let remote_shell = folder.join("rsh");
    fs::write(&remote_shell, REMOTE_SHELL).unwrap();
    fs::set_permissions(&remote_shell, Permissions::from_mode(0o755)).unwrap();
    let Script { before, meanwhile, after } = script;
    guests[1].tell(&format!(
        "await() {{ until [[ -e $1 || -e over ]]; do sleep 0.5; done; }}; (cd {}; await command\n{before}\n\
         timeout {} bash command &\n{meanwhile}\nwait\n{after}\n: >ended) </dev/null >&2",
        quote(folder),
        TIME_LIMIT.as_secs()
    ));
    let mut hydra = Command::new("mpiexec.hydra");
    hydra.args(["-hosts", "node1,node2", "-ppn", &per_host.to_string(), "-n", &(2 * per_host).to_string()]);
    hydra.args(["-launcher", "rsh", "-launcher-exec"]).arg(remote_shell).args(program);
    let ended = guests[0].run("", Job::new(hydra).set("RANKWISE_NETWORK", network.name()), folder);
    fs::write(folder.join("over"), "").unwrap();

    let later = packets(&mut guests);
    *idle = Some(guests);
    (ended, [0, 1].map(|guest| [0, 1].map(|device| later[guest][device] - earlier[guest][device])))
}

/// Runs a `scenario` that must succeed.
#[track_caller]
fn succeed(network: Network, per_host: u32, scenario: &str, script: Script) -> (Ended, [[u64; 2]; 2]) {
    let program = Vec::from_iter([env!("CARGO_BIN_EXE_rank")].into_iter().chain(scenario.split(' ')));
    let (ended, packets) = run(network, shared_folder().path(), per_host, &program, script);
    assert!(ended.succeeded, "{}\n{}{}", ended.command, ended.stdout, ended.stderr);
    network.check_used(&ended, packets.as_flattened().iter().sum());
    (ended, packets)
}

fn a_job_spans_two_hosts(network: Network) {
    let (ended, packets) = succeed(network, 1, "collectives --sample 15", Script::default());
    assert!(ended.stderr.is_empty() && ended.stats.len() == 2 && ended.sent_bytes("shm") == 0, "{}", ended.stderr);
    assert!(packets.iter().all(|[first, _]| *first > 0), "{packets:?}");
}

fn a_long_message_is_striped_over_both_links(network: Network) {
    let (ended, [sender, _]) = succeed(network, 1, "ping-pong 20 1", Script::default());
    // Soft-RoCE sends some packets again when its receiver falls behind.
    assert!(
        sender.iter().all(|packets| (MESSAGE_PACKETS / 2..MESSAGE_PACKETS * 3 / 4).contains(packets)),
        "{sender:?}"
    );
    let mebibytes =
        Vec::from_iter(ended.rails(0, network.name()).into_iter().map(|(device, bytes)| (device, bytes >> 20)));
    assert_eq!((mebibytes, &ended.stderr[..]), (vec![("rxe0", 10), ("rxe1", 10)], ""));
}

fn the_ranks_of_a_host_use_both_links_for_short_messages(network: Network) {
    let (ended, packets) = succeed(network, 4, "short-exchange 20", Script::default());
    // Each guest sends 20 messages for each of 16 pairs of ranks.
    assert!(packets.as_flattened().iter().all(|&count| count >= 100), "{packets:?}");
    assert_eq!([0, 1, 2, 3].map(|rank| ended.rails(rank, network.name())[0].0), ["rxe0", "rxe1", "rxe0", "rxe1"]);
}

const PORT_DOWN: Script =
    Script { before: "ip link set eth1 down", meanwhile: "", after: "ip link set eth1 up; sleep 2" };
/// The port stays active, and its packets go nowhere.
const LINK_CUT: Script = Script {
    before: "ip neighbour replace 10.77.1.1 lladdr 02:00:00:00:00:99 dev eth1",
    meanwhile: "",
    after: "ip neighbour delete 10.77.1.1 dev eth1",
};

#[test]
fn a_host_with_one_port_works_with_one_that_has_two() {
    let (ended, _) = succeed(Network::Verbs, 2, "short-exchange 2", PORT_DOWN);
    assert_eq!([1, 3].map(|rank| ended.rails(rank, "verbs").len()), [2, 1]);
    assert_eq!(ended.rails(1, "verbs")[0], ("rxe1", 0), "it prefers a port that reaches nobody");
}

#[test]
fn a_stripe_whose_link_is_dead_takes_the_other() {
    let (ended, [sender, _]) = succeed(Network::Verbs, 1, "ping-pong 4 1", LINK_CUT);
    let mebibytes = Vec::from_iter(ended.rails(0, "verbs").into_iter().map(|(_, bytes)| bytes >> 20));
    assert!(mebibytes == [4, 0] && sender[0] >= 1024, "{mebibytes:?}, {sender:?}");
}

/// Over libfabric on soft-RoCE, such a send gets no error.
#[test]
fn a_link_that_goes_down_fails_the_send() {
    let folder = shared_folder();
    // The launcher needs the link back in order to end the job.
    let meanwhile = "await ready; ip link set eth0 down; : >cut; await failed; ip link set eth0 up";
    let program = [env!("CARGO_BIN_EXE_rank"), "link-down", folder.path().to_str().unwrap()];
    let (ended, _) = run(Network::Verbs, folder.path(), 1, &program, Script { meanwhile, ..Script::default() });
    let error = fs::read_to_string(folder.path().join("failed"))
        .unwrap_or_else(|_| panic!("{}\n{}{}", ended.command, ended.stdout, ended.stderr));
    assert!(error.contains("rank 1") && error.contains("retry counter exceeded"), "{error}");
}

/// The JSON of `rankwise check`, without the findings of slowness, which the emulation decides.
fn check(network: Network, script: Script) -> Value {
    let program = [installed("bin/rankwise").into_os_string().into_string().unwrap(), "check".into(), "--json".into()];
    let (ended, _) = run(network, shared_folder().path(), 1, &program.each_ref().map(String::as_str), script);
    let first = serde_json::Deserializer::from_str(&ended.stdout).into_iter::<Value>().next();
    let Some(Ok(mut report)) = first else { panic!("{}\n{}{}", ended.command, ended.stdout, ended.stderr) };
    assert_eq!(report["fit"], ended.succeeded);
    report["findings"].as_array_mut().unwrap().retain(|finding| finding["kind"] != "slow");
    report
}

fn check_passes_both_links(network: Network) {
    let report = check(network, Script::default());
    let links = report["links"].as_array().unwrap().iter().filter(|link| link["bytes_per_second"].is_f64());
    let devices = Value::from_iter(links.map(|link| json!([link["from_device"], link["to_device"]])));
    assert_eq!(devices, json!([["rxe0", "rxe0"], ["rxe1", "rxe1"], ["rxe0", "rxe0"], ["rxe1", "rxe1"]]), "{report:#}");
    assert_eq!(report["findings"], json!([]));
}

#[test]
fn check_names_a_dead_link_another_mtu_and_a_low_limit() {
    let before = format!("{}; ip link set eth0 mtu 1500; ulimit -l 16384", LINK_CUT.before);
    let after = format!("{}; ip link set eth0 mtu 9000", LINK_CUT.after);
    let report = check(Network::Verbs, Script { before: &before, meanwhile: "", after: &after });
    let findings =
        report["findings"].as_array().unwrap().iter().map(|finding| json!([finding["hosts"], finding["problem"]]));
    let expected = json!([
        [["node2"], "has a locked-memory limit of 16 MiB, and others unlimited"],
        [["node2"], "rxe0 has an MTU of 1024, and others 4096"],
        [["node1", "node2"], "the path from rxe1 on node1 to rxe1 on node2 is unreachable"],
    ]);
    assert_eq!(Value::from_iter(findings), expected, "{report:#}");
}
