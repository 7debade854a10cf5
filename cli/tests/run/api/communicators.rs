//! Groups, intercommunicators and topologies.

use rankwise::op::Sum;
use rankwise::{Class, Root};

use super::{jobs, on_all_sizes, refused};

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

#[test]
fn groups_make_communicators() {
    on_all_sizes(|world| {
        let (rank, size, all) = (world.rank(), world.size(), world.group());
        let backwards = all.include(&Vec::from_iter((1..size).rev()))?;
        let made = world.create(&backwards)?;
        assert_eq!(
            made.as_ref().map(|made| (made.rank(), made.group())),
            (rank > 0).then(|| (size - 1 - rank, backwards))
        );
        refused(all.include(&[0, 0]), Class::Rank, "twice");
        refused(all.exclude(&[1 << 32]), Class::Rank, "4294967296");
        Ok(())
    });
}

#[test]
fn groups_of_unequal_size_talk_to_each_other() {
    for job in jobs(5) {
        job.run(|world| {
            let (few, me) = (world.rank() < 2, world.rank());
            let mut side = world.split(Some(few.into()), 0)?.unwrap();
            let mut both = side.intercomm_create(0, world, if few { 2 } else { 0 }, 9)?;
            let (rank, others) = (both.rank(), Vec::from_iter(if few { 2..5 } else { 0..2 }));
            let (own, theirs) = if few { (1, 2) } else { (2, 1) };

            let mut all = vec![0; others.len() * theirs];
            both.allgather(&vec![me; own], &mut all)?;
            assert!(all.into_iter().eq(others.iter().flat_map(|&other| vec![other; theirs])));
            let (_, arrived) = both.ialltoall(vec![me; others.len()], vec![9; others.len()])?.wait()?;
            assert_eq!(arrived, others);
            let mut share = vec![0; 6 / both.size()];
            both.reduce_scatter_block(&[1; 6], &mut share, Sum)?;
            assert!(share.iter().all(|&sum| sum == others.len()));

            // World rank 1 is the root.
            let root = [Root::Elsewhere, Root::Here].get(me).copied().unwrap_or(Root::Rank(1));
            let (mut sum, mut gathered, mut scattered) = ([0], [0; 3], [0]);
            both.reduce(&[me][..usize::from(!few)], &mut sum, Sum, root)?;
            both.gather(&[me], &mut gathered, root)?;
            both.scatter(&[7, 8, 9], &mut scattered, root)?;
            assert_eq!((sum, gathered), if me == 1 { ([9], [2, 3, 4]) } else { ([0], [0; 3]) });
            assert_eq!(scattered, [if few { 0 } else { 7 + rank }]);

            match me {
                0 => both.send(&[1_u8], 2, 0)?,
                4 => assert_eq!(both.recv(&mut [0_u8], rankwise::Source::Any, 0)?.source, 0),
                _ => {}
            }
            refused(both.send(&[0], others.len(), 0), Class::Rank, "out of range");
            refused(both.scan(&[1], &mut [0], Sum), Class::Comm, "intercommunicator");
            refused(both.allreduce_in_place(&mut [1], Sum), Class::Buffer, "IN_PLACE");
            refused(world.bcast(&mut [0], Root::Here), Class::Root, "intercommunicator");
            assert_eq!(both.merge(few)?.rank(), (me + 3) % 5);
            Ok(())
        });
    }
}

#[test]
fn neighbours_exchange_on_grids_and_graphs() {
    for job in jobs(5) {
        job.run(|world| {
            let rank = world.rank();
            let grid = world.cart_create(&[2, 2], &[false, true])?;
            assert_eq!(grid.is_some(), rank < 4);
            if let Some(mut grid) = grid {
                let expected = [rank.checked_sub(2), (rank < 2).then_some(rank + 2), Some(rank ^ 1), Some(rank ^ 1)];
                assert_eq!(grid.neighbors()?.sources, expected);
                let mut halo = [99; 4];
                grid.neighbor_alltoall(&[0, 1, 2, 3].map(|side| 10 * rank + side), &mut halo)?;
                assert_eq!(halo, [0, 1, 2, 3].map(|side| expected[side].map_or(99, |from| 10 * from + (side ^ 1))));
                assert_eq!(grid.cart_sub(&[true, false])?.rank(), rank / 2);
                refused(grid.neighbor_allgather(&[1], &mut [0; 5]), Class::Count, "4 neighbours");
                refused(grid.cart_rank(&[0]), Class::Dims, "2 dimensions");
            }

            // A star, in which the hub only receives.
            let (sources, destinations): (&[_], &[_]) = if rank == 0 { (&[4, 3, 2, 1], &[]) } else { (&[], &[0]) };
            let mut star = world.graph_create(sources, destinations)?;
            let (send, recv) = (vec![rank; destinations.len()], vec![0; sources.len()]);
            assert_eq!(star.ineighbor_alltoall(send, recv.clone())?.wait()?.1, sources);
            assert_eq!(star.ineighbor_allgather(vec![rank], recv)?.wait()?.1, sources);
            refused(star.cart_dims(), Class::Topology, "not a grid");
            refused(world.neighbor_allgather::<u8>(&[], &mut []), Class::Topology, "topology");
            refused(world.cart_create(&[6], &[true]), Class::Arg, "needs 6 ranks");
            Ok(())
        });
    }
}
