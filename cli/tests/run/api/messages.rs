//! Sends and receives.

use std::{mem, thread};

use rankwise::{Class, Source, Tag};

use super::{neighbors, on_all_sizes, refused};

/// Elements in a message that waits for its receive.
const LONG: usize = 100_000;

#[test]
fn messages_go_round_a_ring() {
    on_all_sizes(|world| {
        let ((left, right), rank) = (neighbors(world), world.rank());
        for len in [0, 3, LONG] {
            let data = |rank: usize| Vec::from_iter((0..len).map(|index| index * 7 + rank));
            let mut room = vec![0; len + 1];
            let status = world.sendrecv(&data(rank), right, 1, &mut room, left, Tag::Any)?;
            assert_eq!((status.source, status.tag, &room[..status.count]), (left, 1, &data(left)[..]));

            let send = world.issend(data(rank), right, 2)?;
            assert_eq!(world.probe::<usize>(Source::Any, 2)?.count, len);
            assert_eq!(world.recv_vec::<usize>(Source::Any, Tag::Any)?.0, data(left));
            assert_eq!(send.wait()?, data(rank));

            let mut receive = world.irecv(room, left, 3)?;
            world.ssend(&data(rank + 9), right, 3)?;
            while !receive.test() {}
            let (room, status) = receive.wait()?;
            assert_eq!(room[..status.count], data(left + 9));
        }
        Ok(())
    });
}

#[test]
fn wrong_messages_and_arguments_are_errors() {
    on_all_sizes(|world| {
        let (left, right) = neighbors(world);
        (0..4).try_for_each(|_| world.send(&[1_u8; 6], right, 0))?;
        refused(world.recv(&mut [0_u8; 5], left, 0), Class::Truncate, "6 bytes");
        refused(world.recv(&mut [0_u32; 2], left, 0), Class::Type, "u32");
        refused(world.recv_vec::<u32>(left, 0), Class::Type, "6 bytes");
        refused(world.irecv(vec![0_u8], left, 0)?.wait(), Class::Truncate, "6 bytes");
        assert_eq!(world.iprobe::<u8>(left, 0)?, None);
        refused(world.send(&[0], 1 << 32, 0), Class::Rank, "rank 4294967296");
        refused(world.recv(&mut [0], world.size(), 0), Class::Rank, "out of range");
        refused(world.isend(vec![0], 0, u32::MAX), Class::Tag, "out of range");
        Ok(())
    });
}

#[test]
fn threads_never_take_a_message_that_another_has_measured() {
    on_all_sizes(|world| {
        let ((left, right), world) = (neighbors(world), &*world);
        let mut lengths: Vec<_> = thread::scope(|scope| {
            let receive = || Vec::from_iter((0..100).map(|_| world.recv_vec::<usize>(left, 0).unwrap().0));
            let threads = [(); 3].map(|()| scope.spawn(receive));
            (0..300).for_each(|len| world.send(&vec![len; len], right, 0).unwrap());
            let messages = threads.into_iter().flat_map(|thread| thread.join().unwrap());
            messages.inspect(|data| assert_eq!(*data, vec![data.len(); data.len()])).map(|data| data.len()).collect()
        });
        lengths.sort();
        assert!(lengths.into_iter().eq(0..300));
        Ok(())
    });
}

#[test]
fn operations_may_be_dropped_or_forgotten() {
    on_all_sizes(|world| {
        let ((left, right), rank) = (neighbors(world), world.rank());
        drop(world.irecv(vec![0_usize; LONG], left, 0)?);
        mem::forget(world.irecv(vec![0_usize; LONG], left, 1)?);
        world.barrier()?;
        world.send(&vec![rank; LONG], right, 1)?;
        for round in 0..20 {
            drop(world.isend(vec![rank + round; LONG], right, 0)?);
        }
        for round in 0..20 {
            assert_eq!(world.recv_vec::<usize>(left, 0)?.0, vec![left + round; LONG]);
        }
        // Rank 0 leaves this one to finalize.
        let last = world.iallreduce_in_place(vec![1; LONG], rankwise::op::Sum)?;
        assert!(rank == 0 || last.wait()? == vec![world.size(); LONG]);
        Ok(())
    });
}
