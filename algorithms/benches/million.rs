//! How long one rank of a million takes to choose a logarithmic algorithm and build its plan.
//!
//! Run it with `cargo bench -p rankwise-algorithms`. It fails if a median is over the limit.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rankwise_algorithms::Collective::{Allreduce, Barrier, Bcast, Scan};
use rankwise_algorithms::{Call, Controls, Group, Key, NodeMap, Root, Selector};
use rankwise_cvars::{Env, Reader};

const RANKS: u32 = 1_000_000;
const LIMIT: Duration = Duration::from_micros(50);
const REPEATS: usize = 1001;

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, without the flag and without optimisation.
    let is_timed = std::env::args().any(|argument| argument == "--bench");
    let controls = Controls::read(&mut Reader::new(&Env::default()), |path| std::fs::File::open(path));
    let controls = Arc::new(controls.expect("the defaults are valid"));
    let mut slowest = Duration::ZERO;
    println!(
        "{:<10} {:>12} {:<20} {:>7} {:>5} {:>9}",
        "collective", "ranks a host", "algorithm", "rank", "steps", "median"
    );
    for per_host in [1, 128] {
        let nodes = NodeMap::new((0..RANKS).map(|rank| rank / per_host));
        for (collective, bytes) in [(Barrier, 0), (Bcast, 8), (Allreduce, 8), (Scan, 8)] {
            let root = if collective.is_rooted() { Root::Rank(0) } else { Root::None };
            let key = Key {
                root,
                element_bytes: if collective.is_reduction() { 8 } else { 1 },
                ..Key::new(collective, bytes)
            };
            let measure = |rank| {
                let call = Call::new(key, Group::new(rank, &nodes));
                // A new selector each time, so that pruning the tuning tree counts.
                let plan = || Selector::new(controls.clone()).plan(black_box(&call)).expect("nothing is forced");
                let (median, planned) = (median_time(|| _ = black_box(plan())), plan());
                (median, planned.algorithm, rank, planned.plan.steps().len())
            };
            let (median, algorithm, rank, steps) =
                [0, 1, 333_333, 1 << 19, RANKS - 1].map(measure).into_iter().max().expect("ranks");
            println!("{collective:<10} {per_host:>12} {algorithm:<20} {rank:>7} {steps:>5} {median:>9.1?}");
            slowest = slowest.max(median);
        }
    }
    if is_timed && slowest > LIMIT {
        eprintln!("the slowest plan took {slowest:.1?}, and the limit is {LIMIT:?}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn median_time(mut work: impl FnMut()) -> Duration {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    let mut times: Vec<_> = (0..REPEATS).map(time).collect();
    *times.select_nth_unstable(REPEATS / 2).1
}
