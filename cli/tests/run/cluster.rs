//! Jobs on several hosts, in the cluster of namespaces that `ci/hosts` makes.

use std::fs::{self, Permissions};
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use crate::harness::{RANKWISE, Running, eventually, finish, in_namespaces, run, script, terminal};

const HOSTS: [&str; 3] = ["n1", "n2", "n3"];
/// Leaves a child and an orphan in another session, which all ignore SIGTERM and SIGINT.
const SPAWN_DESCENDANTS: &str = "trap '' TERM INT; sleep 300 & (setsid sleep 300 >/dev/null &); echo ready";

fn shell(command: &str) -> String {
    String::from_utf8(finish(Command::new("sh").args(["-c", command])).succeeded().stdout).unwrap()
}

/// Waits until the host has only its first process, and the one that looks.
fn assert_idle(host: &str) {
    let count = || shell(&format!("ssh {host} 'exec ls /proc'")).lines().flat_map(str::parse::<u32>).count();
    eventually(|| (count() == 2).then_some(()));
}

fn assert_hosts_are_idle() {
    HOSTS.into_iter().for_each(assert_idle);
}

#[test]
fn traffic_crosses_the_bridge() {
    if !in_namespaces("hosts") {
        return;
    }
    let stats = tempfile::tempdir().unwrap();
    let mut job = run("-hosts n1,n2,n3 -ppn 2 -genv FI_PROVIDER tcp -genv RANKWISE_NETWORK ofi");
    job.args([RANKWISE, "bench", "--ops", "allreduce,alltoall", "--sizes", "8,64k", "--time", "0.001"]);
    finish(job.env("RANKWISE_STATS", stats.path())).succeeded();
    for (index, host) in HOSTS.iter().enumerate() {
        let sent = |transport: &str| -> u64 {
            let read = |rank| fs::read(stats.path().join(format!("rank-{rank}.json"))).unwrap();
            let ranks = [2 * index, 2 * index + 1].map(|rank| serde_json::from_slice::<Value>(&read(rank)).unwrap());
            ranks.iter().map(|rank| rank["transports"][transport]["sent_bytes"].as_u64().unwrap()).sum()
        };
        let port: Value = serde_json::from_str(&shell(&format!("ip -json -statistics link show {host}"))).unwrap();
        let carried = port[0]["stats64"]["rx"]["bytes"].as_u64().unwrap();
        // Each of a host's two ranks has a block for each of the four elsewhere.
        assert!(sent("ofi") >= 8 << 16 && carried >= sent("ofi") && sent("shm") > 0, "{host}: {carried} bytes");
    }
    assert_hosts_are_idle();
}

#[test]
fn ranks_start_where_and_as_they_are_told() {
    if !in_namespaces("hosts") {
        return;
    }
    let folder = tempfile::Builder::new().prefix("it's here").tempdir().unwrap();
    let here = folder.path().canonicalize().unwrap();
    fs::write(here.join("hosts"), "# two spellings\r\nn2:2\r\n\r\nn1 slots=1 # one\r\nlocalhost\r\n").unwrap();
    let text = r#"echo "$(hostname) $MPI_LOCALRANKID/$MPI_LOCALNRANKS $A $B $C ${PWD##*/} <$0><$1><$2>""#;
    let program = ["sh", "-c", text, "two  words", "'\"$x\\", ""];
    // The proxy's own path needs quoting too.
    fs::copy(RANKWISE, here.join("copy")).unwrap();
    let mut job = Command::new("sh");
    job.args(["-c", "until ./copy --version >/dev/null 2>&1; do :; done; exec ./copy run \"$@\"", "sh"]);
    job.args("-l -f hosts -genv A a -env B b -n 4".split(' ')).args(program);
    job.args(": -host n3 -wdir /usr".split(' ')).args(program);
    let ended = finish(job.current_dir(&here).env("C", "c d").stdin(Stdio::null())).succeeded();

    let name = here.file_name().unwrap().to_str().unwrap();
    let first =
        ["[0] n2 0/2", "[1] n2 1/2", "[2] n1 0/1", "[3] login 0/1"].map(|rank| format!("{rank} a b c d {name}"));
    let starts = first.into_iter().chain(["[4] n3 0/1 a  c d usr".to_owned()]);
    assert_eq!(ended.sorted_lines(), Vec::from_iter(starts.map(|start| start + " <two  words><'\"$x\\><>")));
}

#[test]
fn input_reaches_a_remote_rank_0() {
    if !in_namespaces("hosts") {
        return;
    }
    let bytes: Vec<u8> = (0..3u32 << 20).map(|i| (i ^ i >> 8) as u8).collect();
    let mut job = Running::start(run("-iface switch -hosts n1,n2 cat").stdin(Stdio::piped()));
    let (mut stdin, sent) = (job.child.stdin.take().unwrap(), bytes.clone());
    std::thread::spawn(move || stdin.write_all(&sent));
    assert!(job.finish().succeeded().stdout == bytes);
}

#[test]
fn a_host_that_cannot_start_ends_the_job() {
    if !in_namespaces("hosts") {
        return;
    }
    let ended = finish(&mut run("-hosts n1,n9,login sleep 300"));
    assert!(ended.status == Some(1) && ended.stderr.contains("cannot start ranks on n9"), "{}", ended.stderr);
    // A proxy that comes too late for the job may add a line of its own.
    let ended = finish(&mut run("-hosts n1 sleep 300 : -hosts n2 absent"));
    assert!(ended.status == Some(127) && ended.stderr.contains("\"absent\" on n2"), "{}", ended.stderr);
    finish(&mut run("-hosts n1 -launcher-exec absent true")).failed(1, &["absent", "-launcher-exec"]);
    finish(&mut run("-hosts n1 -iface absent true")).failed(2, &["absent", "-iface"]);
    shell("ip link set n2 down");
    let ended = finish(&mut run("-hosts n2 -host-timeout 1 true"));
    assert!(ended.status == Some(1) && ended.stderr.contains("n2"), "{}", ended.stderr);
    assert_hosts_are_idle();
}

#[test]
fn a_death_ends_the_job_on_every_host() {
    if !in_namespaces("hosts") {
        return;
    }
    let text = format!("{SPAWN_DESCENDANTS}; pmi barrier_in; [ $PMI_RANK != 1 ] || kill -SEGV $$; wait");
    finish(&mut script("-hosts n1,n2,n3", &format!("ulimit -c 0; {text}"))).failed(139, &["rank 1 on n2", "SIGSEGV"]);
    assert_hosts_are_idle();
}

#[test]
fn nothing_outlives_the_launcher_on_any_host() {
    if !in_namespaces("hosts") {
        return;
    }
    let text = format!("{SPAWN_DESCENDANTS}; wait");
    let mut job = Running::start(script("-hosts n1,n2,n3", &text).process_group(0));
    job.lines(3);
    kill_process_group(Pid::from_child(&job.child), Signal::KILL).unwrap();
    assert_eq!(job.finish().status, None);
    assert_hosts_are_idle();

    let (mut keyboard, terminal) = terminal();
    let mut launcher = Command::new("setsid");

    launcher.args(["--ctty", RANKWISE, "run", "-hosts", "n1,n2,n3", "bash", "-c", &text]);
    let mut job = Running::start(launcher.stdin(terminal));
    job.lines(3);
    keyboard.write_all(b"\x03").unwrap();
    job.finish().failed(130, &["SIGINT"]);
    assert_hosts_are_idle();
}

#[test]
fn a_host_that_is_cut_off_is_lost_but_a_stopped_rank_is_not() {
    if !in_namespaces("hosts") {
        return;
    }
    // Rank 2 is stopped for as long as rank 1's host is silent.
    let text = r#"init; echo cmd=want_notices >&$PMI_FD; echo $PMI_RANK $$
        case $PMI_RANK in
        0) read -r notice <&$PMI_FD; echo "${notice% *}";;
        1) sleep 300;;
        2) kill -STOP $$;;
        esac
        pmi barrier_in; while [[ $reply = cmd=lost* ]]; do read -r reply <&$PMI_FD; done; pmi finalize; echo done"#;
    let start = |options| {
        let mut job = Running::start(&mut script(&format!("-host-timeout 10 {options}"), text));
        let last = job.lines(3).into_iter().find_map(|line| Some(line.strip_prefix("2 ")?.to_owned())).unwrap();
        (job, last)
    };
    let ((mut survivor, stopped), (aborted, _)) =
        (start("-hosts n1,n2,n3 -disable-auto-cleanup"), start("-hosts login,n2,login"));
    shell("ip link set n2 down");
    aborted.finish().failed(1, &["lost the host n2", "rank 1"]);
    assert_eq!(survivor.lines(1), ["cmd=lost rank=1"]);
    assert_idle("n2"); // by its proxy's own doing, as the job still runs
    shell(&format!("ssh n3 kill -CONT {stopped}"));
    assert_eq!(survivor.finish().failed(1, &["lost the host n2", "rank 1"]).sorted_lines(), ["done"; 2]);
    assert_hosts_are_idle();
}

#[test]
fn unauthenticated_connections_leave_a_job_unharmed() {
    if !in_namespaces("hosts") {
        return;
    }
    // This remote shell shows what it is given, and holds the proxy back while the launcher's port is open.
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    let text = "#!/bin/sh\necho \"$@\" >words; cat >partial; mv partial bootstrap
        until [ -e go ]; do sleep 0.05; done; exec ssh \"$@\" <bootstrap";
    finish(Command::new("sh").args(["-c", "printf %s \"$0\" >shell", text]).current_dir(&folder)).succeeded();
    fs::set_permissions(at("shell"), Permissions::from_mode(0o700)).unwrap();
    let job = Running::start(run("-launcher-exec ./shell -hosts n1 hostname").current_dir(&folder));
    let mut bootstrap = eventually(|| fs::read(at("bootstrap")).ok());
    let words = fs::read_to_string(at("words")).unwrap();
    assert!(words.starts_with("n1 ") && words.replace('\'', "").ends_with("/rankwise proxy\n"), "{words}");

    // The namespace has no other port.
    let listening = shell("ss --no-header --listening --tcp --numeric");
    let port: u16 = listening.split_whitespace().nth(3).unwrap().rsplit(':').next().unwrap().parse().unwrap();
    let call = |length: usize| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        // The launcher may hang up first.
        let _ = stream.write_all(&Vec::from_iter((0..length).map(|i| (i * length / 7) as u8)));
        stream
    };
    let _held = [0; 300].into_iter().chain([1, 16, 51, 52, 4096, 60_000]).map(call).collect::<Vec<_>>();
    // The key comes first in the second frame.
    let key = 4 + usize::from(bootstrap[0]) + 4;
    bootstrap[key] ^= 1;
    fs::write(at("forged"), bootstrap).unwrap();
    finish(Command::new(RANKWISE).arg("proxy").stdin(fs::File::open(at("forged")).unwrap()))
        .failed(1, &["cannot join"]);

    fs::write(at("go"), "").unwrap();
    assert_eq!(job.finish().succeeded().stdout, b"n1\n");
}
