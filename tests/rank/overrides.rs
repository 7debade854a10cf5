//! Calls that only an override could get wrong.

use std::sync::Arc;

use rankwise_core::{Argument, Arguments, Block, Blocks, Buffer, Class, Collective, Comm, Op, Root};
use rankwise_datatype::Layout;

use crate::data::{SUM, UNTOUCHED, Vector, layout, words};

#[derive(clap::Subcommand)]
pub(crate) enum Scenario {
    /// Each rank starts persistent allreduces in an order of its own, on a communicator that has been freed.
    PersistentInAnyOrder { requests: usize, starts: u64 },
    /// Gathervs in which the root's counts are larger or smaller than what the ranks send.
    UnequalGatherv,
    /// Long allgathervs, in which the first rank has too little room for the last one's block, and then too much.
    UnequalAllgatherv,
    /// A long allreduce by a user's function, for which the ranks describe one vector with elements of different sizes.
    UnequalElements,
}

impl Scenario {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        match *self {
            Self::PersistentInAnyOrder { requests, starts } => persistent_in_any_order(world, requests, starts),
            Self::UnequalAllgatherv => [-1, 1].into_iter().for_each(|extra| allgatherv(world, extra)),
            Self::UnequalElements => unequal_elements(world),
            Self::UnequalGatherv => {
                let lengths = [1, 30, 31, 32, 4095, 4096, 20_000];
                let pairs = lengths.into_iter().flat_map(|sent| lengths.map(|room| (sent, room)));
                (0..).zip(pairs).for_each(|(salt, (sent, room))| gatherv(world, salt, sent, room));
            }
        }
    }
}

fn persistent_in_any_order(world: &Comm, requests: usize, starts: u64) {
    let (comm, size) = (world.dup().unwrap(), u64::from(world.size()));
    let mut vectors = Vec::from_iter((0..requests).map(|index| Vector::blank(1 + index % 3 * 70_000, false)));
    let init =
        |vector: &mut Vector| comm.collective_init(&vector.arguments(Collective::Allreduce, Root::None, &SUM)).unwrap();
    let persistent = Vec::from_iter(vectors.iter_mut().map(init));
    drop(comm);
    for start in 0..starts {
        vectors.iter_mut().zip(start..).for_each(|(vector, value)| vector.memory.fill(value));
        let order = (0..requests).map(|step| (step + world.rank() as usize * (start as usize + 1)) % requests);
        // SAFETY: the vectors are left alone until all runs have ended.
        let runs = Vec::from_iter(order.map(|index| unsafe { persistent[index].start_run() }.unwrap()));
        runs.into_iter().for_each(|run| drop(run.wait().result().unwrap()));
        for (vector, value) in vectors.iter().zip(start..) {
            vector.check(&vec![value * size; vector.memory.len()], start);
        }
    }
}

/// The rank after the root sends `sent` words. The root has `room` for each rank, which the others fill.
fn gatherv(world: &Comm, salt: u32, sent: usize, room: usize) {
    let (root, size) = (salt % world.size(), world.size());
    let block = |rank: u32| words([salt.into(), rank.into(), 0], if rank == (root + 1) % size { sent } else { room });
    let (mut input, mut output) =
        (Vector::new(&block(world.rank()), false), Vector::blank(room * size as usize, false));
    let place =
        |rank: usize| Ok(Block { count: room, displacement: (8 * room * rank) as isize, layout: layout(false) });
    let (send, recv) =
        (Argument::Buffer(input.buffer()), Argument::Blocks(Blocks { base: output.buffer().base, block: &place }));
    // SAFETY: both vectors outlive the call.
    let result = unsafe {
        world.collective(&Arguments { collective: Collective::Gatherv, root: Root::Rank(root), send, recv, op: None })
    };
    let is_truncated = world.rank() == root && sent > room;
    assert_eq!(result.err().map(|error| error.class()), is_truncated.then_some(Class::Truncate), "{sent} into {room}");
    if world.rank() == root && !is_truncated {
        let padded = |rank| block(rank).into_iter().chain(std::iter::repeat(UNTOUCHED)).take(room);
        output.check(&Vec::from_iter((0..size).flat_map(padded)), (sent, room));
    }
}

fn allgatherv(world: &Comm, extra: isize) {
    const COUNT: usize = 10_000;
    let (size, block) = (world.size() as usize, |rank: usize| words([rank as u64, 0, 0], COUNT));
    let extra = if world.rank() == 0 { extra } else { 0 };
    let (mut input, mut output) =
        (Vector::new(&block(world.rank() as usize), false), Vector::blank(COUNT * size + 1, false));
    let room = |rank| if rank + 1 == size { COUNT.strict_add_signed(extra) } else { COUNT };
    let place =
        |rank| Ok(Block { count: room(rank), displacement: (8 * COUNT * rank) as isize, layout: layout(false) });
    let (send, recv) =
        (Argument::Buffer(input.buffer()), Argument::Blocks(Blocks { base: output.buffer().base, block: &place }));
    // SAFETY: both vectors outlive the call.
    let result = unsafe {
        world.collective(&Arguments { collective: Collective::Allgatherv, root: Root::None, send, recv, op: None })
    };
    assert_eq!(result.err().map(|error| error.class()), (extra < 0).then_some(Class::Truncate));
    let arrived = (0..size).flat_map(|rank| block(rank).into_iter().take(room(rank)));
    output.check(&Vec::from_iter(arrived.chain(std::iter::repeat(UNTOUCHED)).take(COUNT * size + 1)), extra);
}

fn unequal_elements(world: &Comm) {
    let (mut vector, op) =
        (Vector::blank(4096, false), Op::User { function: Arc::new(|_, _, _| {}), commutative: true });
    let words = if world.rank() == 0 { 1 } else { 4096 };
    let element = Arc::new(Layout::hvector(1, words, 0, layout(false)).unwrap());
    let recv = Argument::Buffer(Buffer { base: vector.buffer().base, count: 4096 / words, layout: &element });
    let call =
        Arguments { collective: Collective::Allreduce, root: Root::None, send: Argument::InPlace, recv, op: Some(&op) };
    // SAFETY: the vector outlives the call.
    let error = unsafe { world.collective(&call) }.unwrap_err().to_string();
    assert!(error.contains("datatypes of different sizes"), "{error}");
}
