//! Receives that are dropped after they have matched, and calls that finalize overtakes.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use rankwise::{Class, Source, Tag};
use tokio::runtime::Builder;
use tokio::time::timeout;

use super::{jobs, refused, relaunched};
use crate::harness::{OVER_TCP, finish};

/// Inline, one frame, several frames, and rendezvous.
const LENGTHS: [usize; 4] = [1, 100, 6000, 400_000];

#[test]
fn the_next_matching_receive_gets_a_dropped_receives_message() {
    for job in jobs(2) {
        job.run(|world| {
            // The dropped receives have ended, are still under way, or have too little room.
            for (len, (room, has_ended)) in LENGTHS.into_iter().flat_map(|len| {
                [(len, true), (len, false), (len / 2, true), (len / 2, false)].map(|manner| (len, manner))
            }) {
                let tags = [1, 2, 1, 1, 2];
                if world.rank() == 0 {
                    world.barrier()?;
                    let sends = (0_usize..).zip(tags).map(|(number, tag)| world.isend(vec![number; len], 1, tag));
                    let sends = sends.collect::<Result<Vec<_>, _>>()?;
                    world.send::<u8>(&[], 1, 9)?;
                    sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
                    continue;
                }
                let early = world.irecv(vec![9_usize; room], 0, 1)?;
                world.barrier()?;
                world.recv::<u8>(&mut [], 0, 9)?;
                let mut receives =
                    [early, world.irecv(vec![9; room], Source::Any, 1)?, world.irecv(vec![9; room], 0, 1)?];
                while has_ended && !receives.iter_mut().all(|receive| receive.test()) {}
                let [first, second, third] = receives;
                drop((second, third, first));
                assert_eq!(world.probe::<usize>(0, Tag::Any)?.count, len);
                for (number, tag) in (0..).zip(tags) {
                    let (data, status) = world.recv_vec::<usize>(Source::Any, Tag::Any)?;
                    assert!(data == vec![number; len] && status.tag == tag, "message {number} of {len} words");
                }
            }
            Ok(())
        });
    }
}

#[test]
fn a_receive_that_is_already_waiting_gets_it() {
    rankwise::testing::run(1, |world| {
        for len in LENGTHS {
            let (mut dropped, waiting) = (world.irecv(vec![0; len], 0, 0)?, world.irecv(vec![0; len], 0, 0)?);
            let send = world.isend(vec![len; len], 0, 0)?;
            while !dropped.test() {}
            drop(dropped);
            assert_eq!(waiting.wait()?.0, send.wait()?);
        }
        Ok(())
    });
}

#[test]
fn a_loop_of_timeouts_gets_every_message_in_order() {
    let len = |number: usize| LENGTHS[number * number % 7 % LENGTHS.len()];
    for job in jobs(2) {
        job.run(|world| {
            if world.rank() == 0 {
                return (0..200).try_for_each(|number| world.send(&vec![number; len(number)], 1, 0));
            }
            Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
                for number in 0..200 {
                    let mut attempts = 0;
                    let (data, status) = loop {
                        attempts += 1;
                        let receive = world.irecv(vec![0_usize; LENGTHS[3]], 0, 0)?;
                        tokio::select! {
                            biased;
                            () = async {}, if attempts == 1 => {}
                            ended = timeout(Duration::from_micros(100 << attempts.min(16)), receive) => {
                                if let Ok(received) = ended {
                                    break received?;
                                }
                            }
                        }
                    };
                    assert!(data[..status.count] == vec![number; len(number)], "message {number}");
                }
                Ok(())
            })
        });
    }
}

/// At this count, work that is quadratic in the futures takes longer than the job's time limit.
#[test]
fn very_many_futures_may_sleep_and_be_dropped() {
    const COUNT: usize = 200_000;
    rankwise::testing::run(1, |world| {
        let mut receives = (0..COUNT).map(|_| world.irecv(vec![0], 0, 0)).collect::<Result<Vec<_>, _>>()?;
        for _ in 0..2 {
            for receive in &mut receives {
                assert!(Pin::new(receive).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            }
        }
        (0..2 * COUNT).try_for_each(|number| world.issend(vec![number], 0, 0).map(drop))?;
        world.sendrecv::<u8, u8>(&[], 0, 1, &mut [], 0, 1)?;
        drop(receives);
        for number in 0..2 * COUNT {
            assert_eq!(world.recv_vec::<usize>(0, 0)?.0, [number]);
        }
        Ok(())
    });
}

#[test]
fn calls_that_other_threads_are_blocked_in_fail_at_finalize() {
    let Some(_) = relaunched(2, &[]) else {
        let mut universe = rankwise::init().unwrap();
        let (comm, mut other) = (universe.world().dup().unwrap(), universe.world().dup().unwrap());
        let peer = 1 - comm.rank();
        let mut sums = [(); 2].map(|()| other.allreduce_in_place_init(vec![1], rankwise::op::Sum).unwrap());
        return thread::scope(|scope| {
            let (comm, sum) = (&comm, &mut sums[peer]);
            let blocked = [
                scope.spawn(move || comm.recv(&mut [0_u8], peer, 1).map(drop)),
                scope.spawn(move || comm.recv_vec::<u8>(Source::Any, 2).map(drop)),
                scope.spawn(move || comm.probe::<u8>(peer, 3).map(drop)),
                scope.spawn(move || comm.irecv(vec![0_u8], peer, 4)?.wait().map(drop)),
                scope.spawn(move || comm.ssend(&[0_u8], peer, 5)),
                scope.spawn(move || comm.send(&vec![0_u8; 1 << 20], peer, 6)),
                scope.spawn(move || sum.run()),
            ];
            thread::sleep(Duration::from_millis(300));
            universe.finalize().unwrap();
            blocked.into_iter().for_each(|call| refused(call.join().unwrap(), Class::Other, "has left its job"));
        });
    };
    for settings in [&[][..], &OVER_TCP[..]] {
        let ended = finish(relaunched(2, &[]).unwrap().envs(settings.iter().copied())).succeeded();
        assert_eq!(String::from_utf8_lossy(&ended.stdout).matches("1 passed").count(), 2);
    }
}
