//! Long messages between two ranks of a host, from and to memory that the peer can map.

use std::sync::Arc;

use rankwise_core::{Allocation, Buffer, Comm, Mode, Source};

use crate::data::{layout, words};

#[derive(clap::Subcommand)]
pub(crate) enum Scenario {
    /// Send messages back and forth, in memory from `MPI_Alloc_mem` that is freed and allocated again.
    AllocatedMessages,
    /// A child of `fork` and its parent each write such memory, and neither sees the other's writes.
    ForkWithAllocation,
}

impl Scenario {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        match self {
            Self::AllocatedMessages => (0..6).for_each(|round| allocated_messages(world, round)),
            Self::ForkWithAllocation => fork_with_allocation(),
        }
    }
}

fn allocated_messages(world: &Comm, round: u64) {
    let (count, skipped) = (20_000 + 100_003 * round as usize, round as usize);
    let mut memory = Allocation::zeroed::<u64>(skipped + count).unwrap();
    assert!(memory.start().addr().is_multiple_of(if memory.len() < 2 << 20 { 4 << 10 } else { 2 << 20 }));
    for turn in 0..8 {
        let (expected, part) = (words([round, turn, 0], count), &mut memory[8 * skipped..]);
        let (expected, peer) = (Vec::from_iter(expected.into_iter().flat_map(u64::to_ne_bytes)), 1 - world.rank());
        let is_sender = turn % 2 == u64::from(world.rank());
        if is_sender {
            part.copy_from_slice(&expected);
        }
        let buffer = Buffer { base: part.as_mut_ptr().cast_const(), count, layout: layout(false) };
        // SAFETY: the memory outlives the call.
        unsafe {
            if is_sender {
                world.send(buffer, Some(peer), 0, Mode::Standard).unwrap();
            } else {
                assert_eq!(world.recv(buffer, Source::Rank(peer), Some(0)).unwrap().result().unwrap().bytes, 8 * count);
            }
        }
        assert!(
            memory[8 * skipped..] == expected && memory[..8 * skipped].iter().all(|&byte| byte == 0),
            "{round}, {turn}"
        );
    }
}

fn fork_with_allocation() {
    let (mut memory, mut status) = (Allocation::zeroed::<u8>(1 << 20).unwrap(), 0);
    memory.fill(1);
    assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains("/memfd:rankwise-"));
    // SAFETY: the child only sleeps, and touches the allocation, before it exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::usleep(50_000);
            let is_as_at_the_fork = memory.iter().all(|&byte| byte == 1);
            memory.fill(2);
            std::hint::black_box(&memory);
            drop(memory);
            libc::_exit((!is_as_at_the_fork).into());
        }
        memory.fill(3);
        assert_eq!((libc::waitpid(child, &raw mut status, 0), status), (child, 0));
    }
    assert!(std::hint::black_box(&memory).iter().all(|&byte| byte == 3));
}
