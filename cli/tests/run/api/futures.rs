//! Awaiting, dropping and forgetting operations, and progress in the background.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::Duration;
use std::{fs, mem, thread};

use rankwise::op::{Custom, Sum};
use rankwise::{Class, Communicator, Pending, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use super::{jobs, neighbors, refused, relaunched};
use crate::harness::finish;

/// Elements in a message that waits for its receive.
const LONG: usize = 100_000;
const MOMENT: Duration = Duration::from_millis(20);

/// Runs `body` on 3 ranks, on both transports and both of tokio's runtimes.
#[track_caller]
fn on_both_runtimes(body: impl AsyncFn(&mut Communicator) -> Result<()>) {
    let runtimes: [fn() -> Builder; 2] = [Builder::new_current_thread, Builder::new_multi_thread];
    for (job, builder) in runtimes.into_iter().flat_map(|builder| jobs(3).map(|job| (job, builder))) {
        job.run(|world| runtime(builder()).block_on(body(world)));
    }
}

fn runtime(mut builder: Builder) -> Runtime {
    builder.worker_threads(2).enable_time().build().unwrap()
}

#[test]
fn spawned_tasks_each_run_their_own_collectives() {
    on_both_runtimes(async |world| {
        async fn work(mut comm: Communicator, task: usize) -> Result<()> {
            let (rank, size) = (comm.rank(), comm.size());
            let mut data = vec![0; [1, 500, LONG][task % 3]];
            for round in 0..30 {
                if (round + task) % 10 == rank {
                    // The other ranks' tasks go to sleep.
                    sleep(Duration::from_millis(1)).await;
                }
                data.fill(task + round);
                data = comm.iallreduce_in_place(data, Sum)?.await?;
                assert!(data.iter().all(|&sum| sum == (task + round) * size));
            }
            Ok(())
        }
        let tasks: Vec<_> = (0..6).map(|task| Ok(tokio::spawn(work(world.dup()?, task)))).collect::<Result<_>>()?;
        for task in tasks {
            task.await.unwrap()?;
        }
        Ok(())
    });
}

#[test]
fn select_and_timeout_keep_what_is_borrowed_and_cancel_what_is_dropped() {
    on_both_runtimes(async |world| {
        let ((left, right), rank) = (neighbors(world), world.rank());
        let mut borrowed = world.irecv(vec![0], left, 1)?;
        assert!(timeout(MOMENT, &mut borrowed).await.is_err());
        assert!(timeout(MOMENT, world.irecv(vec![0_usize], left, 2)?).await.is_err());
        tokio::select! {
            _ = &mut borrowed => panic!("nothing has been sent"),
            ended = world.irecv(vec![0_usize], left, 3)? => panic!("nothing has been sent: {ended:?}"),
            () = sleep(MOMENT) => {}
        }
        assert!(timeout(MOMENT, world.issend(vec![rank], right, 4)?).await.is_err());
        world.ibarrier()?.await?;
        (1..=3).try_for_each(|tag| world.send(&[rank], right, tag))?;
        // It was first polled by another task.
        assert_eq!(tokio::spawn(borrowed).await.unwrap()?.0, [left]);
        for tag in 2..=4 {
            assert_eq!(world.irecv(vec![9], left, tag)?.await?.0, [left]);
        }
        world.send(&[0_u16], right, 5)?;
        refused(world.irecv(vec![0_u8], left, 5)?.await, Class::Truncate, "2 bytes");
        Ok(())
    });
}

#[test]
fn collectives_start_in_the_order_of_their_calls() {
    on_both_runtimes(async |world| {
        let (first, second) = (world.ibcast(vec![world.rank()], 1)?, world.iallreduce_in_place(vec![1], Sum)?);
        let results = if world.rank() == 0 {
            (first.await?, second.await?)
        } else {
            let second = second.await?;
            (first.await?, second)
        };
        assert_eq!(results, (vec![1], vec![3]));
        Ok(())
    });
}

/// Polls a receive that nothing matches, until it stops waking itself and leaves that to the progress thread.
fn poll_until_parked<O: Send>(pending: &mut Pending<O>) {
    for _ in 0..2 {
        assert!(Pin::new(&mut *pending).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        thread::sleep(Duration::from_millis(1));
    }
}

fn progress_thread_sleeps() -> bool {
    let stats = fs::read_dir("/proc/self/task").unwrap().flat_map(|task| fs::read_to_string(task?.path().join("stat")));
    stats.into_iter().any(|stat| stat.contains("(rankwise-progre) S "))
}

/// Waits for something that needs no call of Rankwise's. The job's time limit ends the wait if it never comes.
fn idle_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_waiting_task_and_the_progress_thread_sleep() {
    for job in jobs(2) {
        job.run(|world| {
            if world.rank() == 1 {
                world.recv::<u8>(&mut [], 0, 0)?;
                return world.send(&[7], 0, 0);
            }
            let (mut receive, mut polls, world) = (world.irecv(vec![0], 1, 0)?, 0, &*world);
            poll_until_parked(&mut receive);
            thread::scope(|scope| {
                scope.spawn(|| {
                    idle_until(progress_thread_sleeps);
                    thread::sleep(MOMENT);
                    world.send::<u8>(&[], 1, 0).unwrap();
                });
                let counted = poll_fn(|context| {
                    polls += 1;
                    Pin::new(&mut receive).poll(context)
                });
                assert_eq!(runtime(Builder::new_current_thread()).block_on(counted).unwrap().0, [7]);
            });
            assert!(polls <= 2, "{polls} polls");
            Ok(())
        });
    }
}

/// Rank 0 starts a reduction and makes no more calls until rank 1, which has waited for it, has made a file.
fn ends_without_rank_0(world: &mut Communicator, keep: bool) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let mut path = [0; 4096];
    let own = folder.path().join("done").into_os_string().into_string().unwrap();
    path[..own.len()].copy_from_slice(own.as_bytes());
    world.bcast(&mut path, 0)?;
    let path = str::from_utf8(&path).unwrap().trim_end_matches('\0');

    if world.rank() == 1 {
        // Rank 0 has left its last call by the time that anything reaches it.
        thread::sleep(MOMENT);
        assert_eq!(world.iallreduce_in_place(vec![1; 20 * LONG], Sum)?.wait()?, vec![2; 20 * LONG]);
        fs::write(path, "").unwrap();
    } else {
        let kept = Some(world.iallreduce_in_place(vec![1; 20 * LONG], Sum)?).filter(|_| keep);
        idle_until(|| fs::exists(path).unwrap());
        assert!(kept.is_none_or(|sum| sum.wait().unwrap() == vec![2; 20 * LONG]));
    }
    world.barrier()
}

#[test]
fn the_setting_advances_operations_between_calls() {
    for job in jobs(2) {
        job.env("MPIR_CVAR_ASYNC_PROGRESS", "1").run(|world| {
            idle_until(progress_thread_sleeps);
            ends_without_rank_0(world, true)
        });
    }
}

#[test]
fn a_dropped_collective_goes_on_by_itself() {
    jobs(2).into_iter().for_each(|job| job.run(|world| ends_without_rank_0(world, false)));
}

/// Drops and forgets every kind of operation in flight.
fn drop_and_forget(world: &mut Communicator) -> Result<()> {
    let ((left, right), rank) = (neighbors(world), world.rank());
    for (tag, (len, forget)) in (0..).step_by(4).zip([(1, false), (1, true), (LONG / 5, false), (LONG / 5, true)]) {
        let discard = |pending: Box<dyn Send>| if forget { mem::forget(pending) } else { drop(pending) };
        let mut parked = world.irecv(vec![0_usize; len], left, tag)?;
        poll_until_parked(&mut parked);
        discard(Box::new(parked));
        discard(Box::new(world.irecv(vec![0_usize; len], left, tag + 1)?));
        discard(Box::new(world.issend(vec![rank; len], right, tag + 2)?));
        discard(Box::new(world.iallgather(vec![rank; len], vec![0; len * world.size()])?));
        discard(Box::new(world.dup()?.allreduce_in_place_init(vec![1; len], Sum)?.start()?));
        let alive = Arc::new(AtomicBool::new(true));
        let closure = Custom::commutative(move |a: u32, b| if alive.load(Relaxed) { a + b } else { 0 });
        discard(Box::new(world.iallreduce_in_place(vec![1; len], &closure)?));
        drop(closure);

        world.barrier()?;
        for tag in [tag, tag + 1] {
            let send = world.isend(vec![rank; len], right, tag)?;
            // A receive that was forgotten takes the message, and one that was dropped does not.
            assert!(forget || world.recv_vec::<usize>(left, tag)?.0 == vec![left; len]);
            send.wait()?;
        }
        assert_eq!(world.recv_vec::<usize>(left, tag + 2)?.0, vec![left; len]);
    }
    Ok(())
}

#[test]
fn valgrind_finds_nothing_when_futures_are_dropped_or_forgotten() {
    let valgrind = ["valgrind", "--quiet", "--error-exitcode=99", "--leak-check=no", "--fair-sched=yes"];
    let Some(mut job) = relaunched(2, &valgrind) else {
        let mut universe = rankwise::init().unwrap();
        drop_and_forget(universe.world()).unwrap();
        let mut never = universe.world().irecv(vec![0_u8], 0, 99).unwrap();
        poll_until_parked(&mut never);
        universe.finalize().unwrap();
        return refused(never.wait(), Class::Other, "has left its job");
    };
    let ended = finish(&mut job).succeeded();
    assert_eq!((&*ended.stderr, String::from_utf8_lossy(&ended.stdout).matches("1 passed").count()), ("", 2));
}

#[test]
fn futures_may_be_dropped_or_forgotten_on_both_transports() {
    jobs(3).into_iter().for_each(|job| job.run(drop_and_forget));
}
