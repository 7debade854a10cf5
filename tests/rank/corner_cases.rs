//! Corner cases of collectives: a reduction that panics, floating-point rounding, and a root that runs ahead.

use std::sync::Arc;

use rankwise_core::{Argument, Arguments, Buffer, Collective, Comm, Op, Root};
use rankwise_datatype::{Layout, Primitive};

use crate::data::{SUM, Vector, check_allreduce, sleep_briefly, words};

#[derive(clap::Subcommand)]
pub(crate) enum Scenario {
    /// A user's function panics on some rank. No rank may hang, or succeed with wrong data.
    Failure,
    /// Prints a digest of floating-point reductions whose bits depend on their association.
    Rounding,
    /// Short bcasts, from one root and then from each in turn, while each rank in turn is late.
    LateBcasts,
}

impl Scenario {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        match self {
            Self::LateBcasts => late_bcasts(world),

            Self::Failure => failure(world),
            Self::Rounding => rounding(world),
        }
    }
}

fn failure(world: &Comm) {
    let fails = world.rank() == 1;
    let function = move |_: *const u8, _: *mut u8, _| {
        if fails {
            std::panic::resume_unwind(Box::new(()));
        }
    };
    let op = Op::User { function: Arc::new(function), commutative: true };
    // Rank 1's partial results reach every rank of a long allreduce.
    assert!(Vector::blank(100_000, false).collective(world, Collective::Allreduce, Root::None, &op).is_err());
    check_allreduce(world, 0, 100_000);
}

fn rounding(world: &Comm) {
    let double = Arc::new(Layout::primitive(Primitive::F64));
    let operands = words([world.rank().into(), 0, 0], 50_000).into_iter();
    let operands: Vec<_> = operands.map(|word| (word >> 40) as f64 * 1.1f64.powi((word >> 8 & 255) as i32)).collect();
    let mut digests = Vec::new();
    for count in [16, 50_000] {
        let mut sums = operands[..count].to_vec();
        let recv = Argument::Buffer(Buffer { base: sums.as_mut_ptr().cast(), count, layout: &double });
        let arguments = Arguments {
            collective: Collective::Allreduce,
            root: Root::None,
            send: Argument::InPlace,
            recv,
            op: Some(&SUM),
        };
        // SAFETY: the sums outlive the call.
        unsafe { world.collective(&arguments) }.unwrap();
        let digest =
            |sums: &[f64]| sums.iter().fold(0u64, |digest, sum| digest.rotate_left(7).wrapping_add(sum.to_bits()));
        digests.extend([digest(&sums[..16]), digest(&sums)]);
    }
    // The first 16 sums as a short vector and as part of a long one, and then the whole long one.
    println!("{:x} {:x} {:x}", digests[0], digests[2], digests[3]);
}

fn late_bcasts(world: &Comm) {
    let (rank, size) = (world.rank(), world.size());
    for turn in 0..200 * size {
        (turn % 100 == 10 && turn / 200 == rank).then(sleep_briefly);
        let (root, count) = (if turn % 200 < 100 { 0 } else { turn % size }, turn as usize % 28);
        let sent = words([turn.into(), 0, 0], count);
        let mut vector = if rank == root { Vector::new(&sent, true) } else { Vector::blank(count, true) };
        vector.collective(world, Collective::Bcast, Root::Rank(root), &SUM).unwrap();
        vector.check(&sent, turn);
    }
}
