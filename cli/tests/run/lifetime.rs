//! How jobs end, and that nothing outlives them.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::harness::{RANKWISE, Running, assert_gone, finish, script, terminal};

/// Prints the ids of a rank, its child, and an orphan in another session, which all ignore SIGTERM.
const SPAWN_DESCENDANTS: &str = "trap '' TERM; sleep 300 & echo $$ $! $(setsid sleep 300 >/dev/null & echo $!)";

#[test]
fn the_first_failure_gives_the_status() {
    let with_rank_1 = |action| finish(&mut script("-n 3", &format!("[ $PMI_RANK = 1 ] || exec sleep 300; {action}")));
    with_rank_1("exit 3").failed(3, &["rank 1", "status 3"]);
    with_rank_1("kill -KILL $$").failed(137, &["rank 1", "SIGKILL"]);
    with_rank_1("init").failed(1, &["rank 1", "MPI_Finalize"]);
    with_rank_1("init; echo cmd=abort exitcode=7 >&$PMI_FD").failed(7, &["rank 1", "code 7"]);
    with_rank_1("pmi abort exitcode=256").failed(1, &["rank 1", "code 256"]);
    with_rank_1("pmi dance").failed(1, &["rank 1", "dance"]);
    with_rank_1("echo garbage >&$PMI_FD").failed(1, &["rank 1", "garbage"]);
}

#[test]
fn nobody_waits_for_a_rank_that_never_joined() {
    finish(&mut script("-n 2", "[ $PMI_RANK = 1 ] || { init; pmi barrier_in; }")).failed(1, &["rank 1", "MPI_Init"]);
}

#[test]
fn a_failure_after_finalize_lets_the_others_finish() {
    let text = "init; pmi finalize; [ $PMI_RANK = 0 ] || exit 5; sleep 0.3; echo result";
    assert_eq!(finish(&mut script("-n 2", text)).failed(5, &["rank 1"]).stdout, b"result\n");
}

#[test]
fn signals_reach_every_rank() {
    let text = "trap 'echo usr1' USR1; trap 'echo term; exit' TERM; echo ready; while :; do sleep 0.05; done";
    let mut job = Running::start(&mut script("-n 3", text));
    job.lines(3);
    job.signal(Signal::USR1);
    assert_eq!(job.lines(3), ["usr1"; 3]);
    job.signal(Signal::TERM);
    assert_eq!(job.finish().sorted_lines(), ["term"; 3]);
}

#[test]
fn a_terminal_gives_input_and_ctrl_c() {
    let (mut keyboard, terminal) = terminal();
    let text = "read -r word; echo got $word; exec sleep 300";
    let mut job = Running::start(
        Command::new("setsid").args(["--ctty", RANKWISE, "run", "-n", "2", "sh", "-c", text]).stdin(terminal),
    );
    assert_eq!(job.lines(1), ["got"]);
    keyboard.write_all(b"hello\n").unwrap();
    assert_eq!(job.lines(1), ["got hello"]);
    keyboard.write_all(b"\x03").unwrap();
    job.finish().failed(130, &["SIGINT"]);
}

#[test]
fn nothing_outlives_success_or_failure() {
    for (end, status) in [("true", 0), ("[ $PMI_RANK = 0 ] || exit 4; wait", 4)] {
        let mut job = Running::start(&mut script("-n 2", &format!("{SPAWN_DESCENDANTS}; pmi barrier_in; {end}")));
        let pids = job.lines(2);
        assert_eq!(job.finish().status, Some(status));
        assert_gone(&pids);
    }
}

fn parent(process: Pid) -> Pid {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.as_raw_nonzero())).unwrap();
    Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap()).unwrap()
}

#[test]
fn nothing_outlives_the_launcher() {
    type Kill = fn(Pid, Pid) -> rustix::io::Result<()>;
    let kills: [(Kill, _); 5] = [
        (|relay, _| kill_process(relay, Signal::TERM), Some(143)),
        (|relay, _| kill_process(relay, Signal::KILL), None),
        (|relay, _| kill_process_group(relay, Signal::KILL), None),
        (|_, proxy| kill_process(proxy, Signal::KILL), Some(1)),
        (|_, proxy| kill_process(parent(proxy), Signal::KILL), Some(137)),
    ];
    for (kill, status) in kills {
        let mut job = Running::start(script("-n 2", &format!("{SPAWN_DESCENDANTS} $PPID; wait")).process_group(0));
        let pids = job.lines(2);
        let proxy = Pid::from_raw(pids[0].rsplit(' ').next().unwrap().parse().unwrap()).unwrap();
        kill(Pid::from_child(&job.child), proxy).unwrap();
        assert_eq!(job.finish().status, status);
        assert_gone(&pids);
    }
}
