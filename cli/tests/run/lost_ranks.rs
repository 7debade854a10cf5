//! Jobs that go on after a death, and `rankwise status`.

use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use rankwise_pmi::{Client, Notice};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, Uid, geteuid, getpid, kill_process};

use crate::harness::{RANKWISE, Running, eventually, finish, run, script};
use crate::pmi::{as_ranks, joined, with_ranks};

fn next_notice(job: &mut dyn Client) -> Notice {
    loop {
        poll(&mut [PollFd::from_borrowed_fd(job.descriptor().unwrap(), PollFlags::IN)], None).unwrap();
        if let Some(notice) = job.notice().unwrap() {
            return notice;
        }
    }
}

fn status(job: &Running) -> Command {
    let mut command = Command::new(RANKWISE);
    command.args(["status", &job.child.id().to_string()]);
    command
}

#[test]
fn survivors_are_told_and_wait_no_longer() {
    let Some(mut job) = joined() else {
        let ended = as_ranks(run("-disable-auto-cleanup -launcher fork -hosts a:2,b:2"));
        let lines = ended.failed(137, &["rank 2 on b", "SIGKILL"]).stdout;
        return assert_eq!(String::from_utf8_lossy(&lines).matches("survived;").count(), 3);
    };
    if job.rank() == 2 {
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    job.put("word", b"alive").unwrap();
    job.barrier().unwrap();
    assert_eq!(job.get(3, "word").unwrap(), b"alive");
    let cause = "rank 2 on b was killed by signal 9 (SIGKILL)".to_owned();
    assert_eq!(next_notice(&mut *job), Notice::Lost { rank: 2, cause });
    job.barrier().unwrap();
    job.finalize().unwrap();
    println!("survived;");
}

#[test]
fn other_clients_get_no_notice_and_an_abort_still_ends_the_job() {
    let text = "[ $PMI_RANK = 0 ] || exit 3; init; pmi barrier_in; echo $reply; pmi abort exitcode=7";
    let ended = finish(&mut script("-n 2 -disable-auto-cleanup", text));
    assert_eq!((ended.status, &ended.stdout[..]), (Some(3), &b"cmd=barrier_out rc=0\n"[..]));
    assert!(ended.stderr.contains("status 3") && ended.stderr.contains("code 7"), "{}", ended.stderr);
}

#[test]
fn status_shows_lost_ranks_and_those_in_the_launchers_barrier() {
    let Some(mut job) = joined() else {
        let job = Running::start(&mut with_ranks(run("-disable-auto-cleanup -launcher fork -hosts a,b -n 7")));
        let expected = [
            "  ranks 0-3: not arrived (outside MPI, or stopped)",
            "  rank 6: in MPI_Init or MPI_Finalize, waiting for all",
            "  rank 4: lost (rank 4 on a exited with status 9)",
            "  rank 5: lost (rank 5 on b exited without calling MPI_Finalize)",
        ];
        let report = eventually(|| {
            let report = String::from_utf8(finish(&mut status(&job)).stdout).unwrap();
            report.lines().skip(1).eq(expected).then_some(report)
        });
        return assert!(
            report.starts_with(&format!("job {}: ", job.child.id())) && report.contains("7 ranks on 2 hosts")
        );
    };
    match job.rank() {
        4 => std::process::exit(9),
        5 => {}
        6 => job.barrier().unwrap(),
        _ => thread::sleep(Duration::MAX),
    }
}

#[test]
fn status_is_for_the_jobs_own_user() {
    let mut job = Running::start(&mut script("-n 2", "init; pmi finalize; echo; [ $PMI_RANK = 0 ] || sleep 300"));
    job.lines(2);
    eventually(|| finish(&mut status(&job)).stdout.ends_with(b"\n  ranks 0-1: finished\n").then_some(()));
    finish(Command::new(RANKWISE).args(["status", "0"])).failed(1, &["no job 0"]);
    assert!(geteuid().is_root(), "this test needs root, to connect as another user");
    let (table, ours) = (fs::read("/proc/net/unix").unwrap(), format!("@rankwise-job/0/{}/", job.child.id()));
    let table = String::from_utf8_lossy(&table);
    let name = table.split_whitespace().find(|word| word.starts_with(&ours)).unwrap();
    let address = SocketAddr::from_abstract_name(&name[1..]).unwrap();
    let as_nobody = move || {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
        UnixStream::connect_addr(&address).unwrap().read(&mut [0]).unwrap()
    };
    assert_eq!(thread::spawn(as_nobody).join().unwrap(), 0);
}

#[test]
fn status_names_the_stopped_rank_of_an_mpi_program() {
    let text = format!("[ $PMI_RANK != 1 ] || echo $$; exec {RANKWISE:?} bench --ops barrier --time 600 >/dev/null");
    let mut job = Running::start(&mut script("-n 2", &text));
    let straggler = Pid::from_raw(job.lines(1)[0].parse().unwrap()).unwrap();
    eventually(|| {
        kill_process(straggler, Signal::STOP).unwrap();
        let report = String::from_utf8(finish(&mut status(&job)).stdout).unwrap();
        // It may have been stopped before MPI_Init was over.
        kill_process(straggler, Signal::CONT).unwrap();
        thread::sleep(Duration::from_millis(200));
        (report.contains("on MPI_COMM_WORLD") && report.contains("waiting for rank 1\n  rank 1: not arrived"))
            .then_some(())
    });
}
