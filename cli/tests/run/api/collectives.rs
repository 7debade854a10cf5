//! Collectives. `rankwise bench` checks the plain blocking forms with equal counts; these are the rest.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rankwise::op::{Custom, MaxLoc, Sum};
use rankwise::{Class, Element, Pending, Persistent, Result};

use super::{on_all_sizes, refused};

#[test]
fn counts_may_differ_and_be_zero() {
    on_all_sizes(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (root, counts) = (size - 1, &[2, 0, 3, 1][..size]);
        let block = |rank: usize| Vec::from_iter((0..counts[rank]).map(|index| 10 * rank + index));
        let (mine, all) = (block(rank), Vec::from_iter((0..size).flat_map(block)));
        let (on_root, root_counts) = if rank == root { (all.clone(), counts) } else { (vec![], &[][..]) };
        let blank = |like: &[usize]| vec![99; like.len()];
        let own_only = Vec::from_iter(all.iter().map(|&value| if value / 10 == rank { value } else { 99 }));

        let (mut gathered, mut share, mut data) = (blank(&on_root), blank(&mine), own_only.clone());
        world.gatherv(&mine, &mut gathered, root_counts, root)?;
        world.scatterv(&on_root, root_counts, &mut share, root)?;
        world.allgatherv_in_place(&mut data, counts)?;
        assert_eq!([&gathered, &share, &data], [&on_root, &mine, &all]);

        let (each, arrivals) = (vec![mine.len(); size], mine.repeat(size));
        let sums = Vec::from_iter(mine.iter().map(|value| value * size));
        let pending = [
            (world.igatherv(mine.clone(), blank(&on_root), root_counts, root)?, &on_root),
            (world.iscatterv(on_root.clone(), root_counts, blank(&mine), root)?, &mine),
            (world.iallgatherv(mine.clone(), blank(&all), counts)?, &all),
            (world.ialltoallv(all.clone(), counts, blank(&arrivals), &each)?, &arrivals),
            (world.ireduce_scatter(all.clone(), blank(&mine), counts, Sum)?, &sums),
        ];
        assert_eq!(world.iallgatherv_in_place(own_only, counts)?.wait()?, all);
        pending
            .into_iter()
            .rev()
            .try_for_each(|(call, expected)| call.wait().map(|(_, output)| assert_eq!(&output, expected)))
    });
}

#[test]
fn ranks_agree_on_counts_whether_or_not_their_communicator_has_its_slot_rings_yet() {
    rankwise::testing::run(2, |world| {
        let (rank, mut fresh) = (world.rank(), world.dup()?);
        // Rank 0 starts all its calls before rank 1 starts any, which then ends each before the next.
        if rank == 1 {
            world.recv(&mut [0u8], 0, 0)?;
        }
        let mut pending = Vec::new();
        for turn in 0..10 {
            let (input, counts) = (vec![turn; 3], [1, 2]);
            if rank == 0 {
                pending.push(fresh.ireduce_scatter(input, vec![99], &counts, Sum)?);
            } else {
                assert_eq!(fresh.ireduce_scatter(input, vec![99; 2], &counts, Sum)?.wait()?.1, [2 * turn; 2]);
            }
        }
        if rank == 0 {
            world.send(&[0u8], 1, 0)?;
        }
        for (turn, call) in pending.into_iter().enumerate() {
            assert_eq!(call.wait()?.1, [2 * turn]);
        }
        Ok(())
    });
}

#[test]
fn nonblocking_and_in_place_forms_are_right() {
    on_all_sizes(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (root, ranks, zeros) = (size / 2, Vec::from_iter(0..size), vec![0; size]);
        let upto = |end: usize| vec![end * (end + 1) / 2];
        let (mine, sum, below) = (vec![rank + 1], upto(size), upto(rank.max(1)));
        let reduced = if rank == root { sum.clone() } else { mine.clone() };
        let row = Vec::from_iter((0..size).map(|to| 10 * rank + to));
        let column = Vec::from_iter((0..size).map(|from| 10 * from + rank));

        let mut data = [vec![rank; size], row.clone(), mine.clone(), mine.clone(), mine.clone(), mine.clone()];
        let pending = [
            world.iallgather_in_place(data[0].clone())?,
            world.ialltoall_in_place(row.clone())?,
            world.ireduce_in_place(mine.clone(), Sum, root)?,
            world.iallreduce_in_place(mine.clone(), Sum)?,
            world.iscan_in_place(mine.clone(), Sum)?,
            world.iexscan_in_place(mine.clone(), Sum)?,
        ];
        world.allgather_in_place(&mut data[0])?;
        world.alltoall_in_place(&mut data[1])?;
        world.reduce_in_place(&mut data[2], Sum, root)?;
        world.allreduce_in_place(&mut data[3], Sum)?;
        world.scan_in_place(&mut data[4], Sum)?;
        world.exscan_in_place(&mut data[5], Sum)?;
        assert_eq!(data, [&ranks, &column, &reduced, &sum, &upto(rank + 1), &below].map(Vec::clone));
        assert_eq!(pending.map(|call| call.wait().unwrap()), data);

        let pending = [
            (world.igather(vec![rank], zeros.clone(), root)?, if rank == root { &ranks } else { &zeros }),
            (world.iscatter(ranks.clone(), vec![9], root)?, &vec![rank]),
            (world.iallgather(vec![rank], zeros.clone())?, &ranks),
            (world.ialltoall(row, zeros.clone())?, &column),
            (world.ireduce(mine.clone(), mine.clone(), Sum, root)?, &reduced),
            (world.iallreduce(mine.clone(), vec![0], Sum)?, &sum),
            (world.ireduce_scatter_block(ranks.clone(), vec![9], Sum)?, &vec![rank * size]),
            (world.iscan(mine.clone(), vec![0], Sum)?, &upto(rank + 1)),
            (world.iexscan(mine.clone(), vec![1], Sum)?, &below),
        ];
        assert_eq!(world.ibcast(mine, root)?.wait()?, [root + 1]);
        pending.into_iter().for_each(|(call, expected)| assert_eq!(&call.wait().unwrap().1, expected));
        world.ibarrier()?.wait()
    });
}

/// Digits in a row. Joining two is associative but not commutative.
#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C, align(32))]
struct Digits([u64; 4]);

#[test]
fn operations_take_their_operands_in_order() {
    on_all_sizes(|world| {
        let (rank, size) = (world.rank(), world.size());
        let join = |Digits(a), Digits(b)| Digits([a[0] * b[1] + b[0], a[1] * b[1], a[2], b[3]]);
        let digit = |rank: usize, index: usize| Digits([(rank + index) as u64 % 10, 10, rank as u64, rank as u64]);
        let joined = |ranks: usize, index| (0..ranks).map(|rank| digit(rank, index)).reduce(join).unwrap();
        let op = Custom::noncommutative(join);
        for len in [1, 10_000] {
            let mine = Vec::from_iter((0..len).map(|index| digit(rank, index)));
            let mut all = mine.clone();
            world.allreduce(&mine, &mut all, &op)?;
            assert!(all.into_iter().eq((0..len).map(|index| joined(size, index))));
            // The operation is dropped while the scan is in flight.
            let scan = world.iscan_in_place(mine, &Custom::noncommutative(join))?;
            assert!(scan.wait()?.into_iter().eq((0..len).map(|index| joined(rank + 1, index))));
        }
        let (mut product, mut peak) = ([rank as u128 + 1], [[(rank % 2) as f64, rank as f64]]);
        world.allreduce_in_place(&mut product, &Custom::commutative(u128::wrapping_mul))?;
        world.allreduce_in_place(&mut peak, MaxLoc)?;
        assert_eq!((product, peak), ([(1..=size as u128).product()], [[f64::from(size > 1); 2]]));
        Ok(())
    });
}

#[test]
fn wrong_lengths_are_refused_before_anything_is_sent() {
    on_all_sizes(|world| {
        let (size, ones) = (world.size(), vec![1; world.size()]);
        refused(world.allreduce(&[1, 2], &mut [0], Sum), Class::Count, "receive buffer has 1 elements, but needs 2");
        refused(world.iallgather(vec![1], vec![0; size + 1]), Class::Count, "needs 1 for each of");
        refused(world.allgatherv(&[1], &mut [0; 9], &[1; 9]), Class::Count, "has 9 counts");
        refused(world.allgatherv(&[1], &mut [0; 9], &vec![usize::MAX; size]), Class::Count, "add up to");
        refused(world.allgatherv(&[1; 0], &mut vec![0; size], &ones), Class::Count, "its own");
        refused(world.reduce_scatter(&ones, &mut [], &ones, Sum), Class::Count, "has 0 elements, but needs 1");
        refused(world.bcast(&mut [0], size), Class::Root, "out of range");
        if size > 1 {
            refused(world.alltoall_in_place(&mut vec![0; size + 1]), Class::Count, "equal blocks");
        }
        let mut sum = [0];
        world.allreduce(&[1], &mut sum, Sum)?;
        assert_eq!(sum, [size]);
        Ok(())
    });
}

#[test]
fn persistent_collectives_start_in_any_order_and_outlive_their_communicator() {
    on_all_sizes(|world| {
        let (rank, size, mut comm) = (world.rank(), world.size(), world.dup()?);
        let mut calls = vec![
            comm.allreduce_in_place_init(vec![0; 20_000], &Custom::commutative(usize::wrapping_add))?,
            comm.scan_init(vec![0; 3], vec![0; 3], Sum)?,
            comm.bcast_init(vec![0; 5], size - 1)?,
        ];
        drop(comm);
        for round in 1..4 {
            calls.iter_mut().for_each(|call| call.input_mut().fill(round + rank));
            let backwards = (rank + round) % 2 == 0;
            if backwards {
                calls.reverse();
            }
            let pending: Vec<_> = calls.into_iter().map(Persistent::start).collect::<Result<_>>()?;
            calls = pending.into_iter().map(Pending::wait).collect::<Result<_>>()?;
            if backwards {
                calls.reverse();
            }
            let expected = [(round..round + size).sum(), (round..=round + rank).sum(), round + size - 1];
            for (call, expected) in calls.iter().zip(expected) {
                assert!(call.output().iter().all(|&value| value == expected));
            }
        }
        Ok(())
    });
}

/// Counts each thread's allocations.
struct Counting;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: `GlobalAlloc::alloc` requires a layout of non-zero size, which is all that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `memory` came from `alloc` above with this layout, and therefore from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn warm_closure_reductions_allocate_nothing() {
    rankwise::testing::run(2, |world| {
        let (op, mut sum) = (Custom::commutative(|a: u64, b| a + b), [0]);
        world.allreduce(&[1], &mut sum, &op)?;
        let before = ALLOCATIONS.get();
        (0..1000).try_for_each(|_| world.allreduce(&[1], &mut sum, &op))?;
        // The first message that comes early makes room for itself, whenever that is.
        assert!(ALLOCATIONS.get() - before < 100 && sum == [2]);
        Ok(())
    });
}
