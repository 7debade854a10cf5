//! The ways in which a rank leaves its job, under the real launcher and under the test helper.

use std::panic::catch_unwind;
use std::process;
use std::time::Duration;

use rankwise::testing::Job;
use rankwise::{Communicator, Result};

use super::relaunched;
use crate::harness::{Ended, finish};

/// Runs `body` on 3 ranks as a `main` would that never finalizes, and exits with status 3 on an error.
fn launch(body: fn(&mut Communicator) -> Result<()>) -> Ended {
    let Some(mut job) = relaunched(3, &[]) else {
        let main = || body(rankwise::init()?.world());
        process::exit(main().map_or(3, |()| 0));
    };
    finish(&mut job)
}

#[test]
fn a_panic_ends_the_job() {
    let ended = launch(|world| {
        let _unmatched = world.issend(vec![0_u8], 0, 0)?;
        assert_ne!(world.rank(), 1, "on purpose");
        world.barrier()
    });
    assert!(ended.status == Some(101) && ended.stderr.contains("this rank panicked"), "{}", ended.stderr);
}

#[test]
fn abort_ends_the_job_with_its_status() {
    assert_eq!(launch(|world| if world.rank() == 1 { world.abort(7) } else { world.barrier() }).status, Some(7));
}

#[test]
fn an_error_out_of_main_ends_the_job() {
    let ended = launch(|world| if world.rank() == 1 { world.send(&[0], 99, 0) } else { world.barrier() });
    assert_eq!(ended.status, Some(3), "{}", ended.stderr);
}

#[test]
fn success_without_finalizing_delivers_what_was_sent() {
    launch(|world| {
        match world.rank() {
            0 => drop(world.isend(vec![7_u8; 1 << 20], 1, 0)?),
            1 => assert_eq!(world.recv_vec::<u8>(0, 0)?.0, vec![7; 1 << 20]),
            _ => {}
        }
        Ok(())
    })
    .succeeded();
}

#[test]
fn the_test_helper_fails_when_any_rank_does() {
    type Body = fn(&mut Communicator) -> Result<()>;
    let cases: [(Body, u64, &str); 4] = [
        (|world| if world.rank() == 1 { panic!("on purpose") } else { world.barrier() }, 100_000, "rank 1 "),
        (|world| if world.rank() == 1 { world.send(&[0], 9, 0) } else { world.barrier() }, 100_000, "rank 1 ended"),
        (|world| if world.rank() == 1 { process::exit(0) } else { world.barrier() }, 100_000, "rank 1 exited early"),
        (|world| world.recv::<u8>(&mut [], 0, 0).map(drop), 200, "still running"),
    ];
    // A rank skips the jobs before its own, so nothing is checked until all have run.
    let failures = cases.map(|(body, limit, phrase)| {
        (catch_unwind(|| Job::new(2).time_limit(Duration::from_millis(limit)).run(body)), phrase)
    });
    for (failure, phrase) in failures {
        let message = failure.unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains(phrase), "{message}");
    }
}
