//! Scenarios in which ranks disagree about a collective, or wait for one that never comes.

use std::sync::Arc;
use std::time::Duration;

use rankwise_core::{Argument, Arguments, Buffer, Collective, Comm, Op, Root, Source};
use rankwise_core::{Class, Result};
use rankwise_datatype as datatype;

use crate::data::{SUM, Vector, barrier, check_allreduce};

#[derive(clap::Subcommand)]
pub(crate) enum Scenario {
    /// One rank makes another call than the rest. Each prints the error that it gets, if it gets one.
    Mismatch {
        /// The call of the rest, as `COLLECTIVE:ROOT:COUNT` and perhaps `:max`; `none` is no call.
        usual: String,
        /// The call of the rank that differs.
        odd: String,
        /// The rank that differs.
        #[arg(long, default_value_t = 2)]
        rank: u32,
        /// How many correct collectives come before.
        #[arg(long, default_value_t = 0)]
        before: u64,
        /// And after.
        #[arg(long, default_value_t = 0)]
        after: u64,
        /// Do it on a duplicate of the world, which is then freed.
        #[arg(long)]
        dup: bool,
    },
    /// Rank 0 waits for a message from rank 1, which stays outside MPI, and the rest wait in an allreduce.
    Stuck,
    /// Each rank in turn is seconds late for a collective, and nothing is wrong.
    LateRanks,
}

impl Scenario {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        match self {
            Self::Mismatch { usual, odd, rank, before, after, dup } => {
                let duplicate = dup.then(|| world.dup().unwrap());
                let comm = duplicate.as_ref().map_or(&**world, |comm| comm);
                let calls = std::iter::repeat_n("allreduce:0:1", *before as usize)
                    .chain([if comm.rank() == *rank { odd.as_str() } else { usual }])
                    .chain(std::iter::repeat_n("allreduce:0:1", *after as usize));
                if let Err(error) = calls.into_iter().try_for_each(|spec| call(comm, spec)) {
                    assert_eq!(error.class(), Class::NotSame, "{error}");
                    assert_eq!(call(comm, "barrier:0:0"), Err(error.clone()));
                    println!("{error}");
                }
                if *dup {
                    check_allreduce(world, 0, 10_000);
                }
            }
            Self::Stuck => {
                (0..6).for_each(|_| barrier(world));
                println!("ready");
                match world.rank() {
                    0 => drop(Vector::blank(1, false).recv(world, Source::Rank(1), Some(5))),
                    1 => std::thread::sleep(Duration::from_secs(3600)),
                    _ => check_allreduce(world, 0, 1),
                }
            }
            Self::LateRanks => {
                for (late, spec) in ["bcast:0:1", "reduce:2:100000", "allreduce:0:1"].into_iter().enumerate() {
                    if world.rank() as usize == late {
                        std::thread::sleep(Duration::from_millis(if late == 1 { 3800 } else { 1500 }));
                    }
                    // Whoever can runs further ahead than the collective history reaches.
                    (0..100).for_each(|turn| call(world, if turn == 0 { spec } else { "bcast:0:1" }).unwrap());
                }
            }
        }
    }
}

fn call(comm: &Comm, spec: &str) -> Result<()> {
    let parts: Vec<_> = spec.split(':').collect();
    let Some(&collective) = Collective::ALL.iter().find(|collective| collective.name() == parts[0]) else {
        return Ok(());
    };
    let op = if parts.len() > 3 { Op::Builtin(datatype::Op::Max) } else { SUM };
    let [mut input, mut output] = [(); 2].map(|()| Vector::blank(parts[2].parse().unwrap(), false));
    let [send, recv] = [&mut input, &mut output].map(|vector| {
        let Buffer { base, count, layout } = vector.buffer();
        Argument::Buffer(Buffer { base, count, layout })
    });
    let arguments = Arguments { collective, root: Root::Rank(parts[1].parse().unwrap()), send, recv, op: Some(&op) };
    // SAFETY: the vectors outlive the call.
    unsafe { comm.collective(&arguments) }
}
