//! The safe API on several ranks. Each test starts a job of copies of this program, which run just that test.

mod collectives;
mod messages;

use std::process::Command;
use std::{env, thread};

use rankwise::{Class, Communicator, Result};

use crate::harness::{OVER_TCP, finish, run};

const IN_JOB: &str = "RANKWISE_TEST_IN_JOB";
/// What each rank prints once it has passed and finalized.
const PASSED: &str = "this rank has passed";

/// In a job, runs `body` and returns `None`. Outside, returns what makes the command for a job of some size.
fn job(body: fn(&mut Communicator) -> Result<()>) -> Option<impl Fn(usize) -> Command> {
    if env::var_os(IN_JOB).is_some() {
        body(&mut rankwise::init().unwrap().world()).unwrap();
        println!("{PASSED}");
        return None;
    }
    Some(|ranks| {
        let mut command = run(&format!("-n {ranks}"));
        command.arg(env::current_exe().unwrap()).args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        command.env(IN_JOB, "1");
        command
    })
}

/// Runs `body` on 1 to 4 ranks, over shared memory and over tcp.
fn on_all_sizes(body: fn(&mut Communicator) -> Result<()>) {
    let Some(job) = job(body) else { return };
    for (ranks, variables) in (1..=4).flat_map(|ranks| [(ranks, &[][..]), (ranks, &OVER_TCP[..])]) {
        println!("{ranks} ranks with {variables:?}");
        let ended = finish(job(ranks).envs(variables.iter().copied())).succeeded();
        assert_eq!(String::from_utf8_lossy(&ended.stdout).matches(PASSED).count(), ranks);
    }
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, class: Class, phrase: &str) {
    let error = result.unwrap_err();
    assert!(error.class() == class && error.to_string().contains(phrase), "{error:?}");
}

#[test]
fn a_panic_ends_the_job() {
    let Some(job) = job(|world| {
        let _unmatched = world.issend(vec![0_u8], 0, 0)?;
        assert_ne!(world.rank(), 1, "on purpose");
        world.barrier()
    }) else {
        return;
    };
    let ended = finish(&mut job(3));
    assert!(ended.status == Some(101) && ended.stderr.contains("this rank panicked"), "{}", ended.stderr);
}

#[test]
fn abort_ends_the_job_with_its_status() {
    let Some(job) = job(|world| if world.rank() == 1 { world.abort(7) } else { world.barrier() }) else { return };
    assert_eq!(finish(&mut job(3)).status, Some(7));
}

#[test]
fn communicators_divide_ranks_and_messages() {
    on_all_sizes(|world| {
        let (rank, size) = (world.rank(), world.size());
        let half = world.split((rank > 0).then_some(rank % 2), -(rank as i32))?;
        assert_eq!(half.is_some(), rank > 0);
        if let Some(mut half) = half {
            let mut members = vec![0; half.size()];
            half.allgather(&[rank], &mut members)?;
            assert!(members.into_iter().eq((1..size).rev().filter(|other| other % 2 == rank % 2)));
        }
        let twin = world.dup()?;
        twin.send(&[1_u8], rank, 0)?;
        world.send(&[2_u8], rank, 0)?;
        assert_eq!([world.recv_vec::<u8>(rank, 0)?.0, twin.recv_vec(rank, 0)?.0], [[2], [1]]);
        refused(world.split(Some(usize::MAX), 0), Class::Arg, "color");
        Ok(())
    });
}
