//! The time of an 8-byte allreduce from Rust, blocking and awaited: the median of 21 batches. latency.c is its twin.
//!
//! A busy runtime has one thread for its tasks, and another task that is always ready.

use std::time::{Duration, Instant};

use rankwise::op::Sum;
use rankwise::{Communicator, Result};
use tokio::runtime::Builder;

const BATCHES: usize = 21;
const CALLS: u32 = 20_000;

fn report(comm: &Communicator, name: &str, mut times: [Duration; BATCHES]) {
    times.sort();
    if comm.rank() == 0 {
        println!("{name:36} {:8.3} us", times[BATCHES / 2].as_secs_f64() / f64::from(CALLS) * 1e6);
    }
}

fn blocking(comm: &mut Communicator) -> Result<()> {
    let (mut times, size) = ([Duration::ZERO; BATCHES], comm.size() as f64);
    for time in &mut times {
        comm.barrier()?;
        let start = Instant::now();
        for value in (0..CALLS).map(f64::from) {
            let mut sum = [0.0];
            comm.allreduce(&[value], &mut sum, Sum)?;
            assert!(sum[0] == value * size);
        }
        *time = start.elapsed();
    }
    report(comm, "Rust, blocking", times);
    Ok(())
}

async fn awaited(mut comm: Communicator, name: &str) -> Result<()> {
    let (mut times, size) = ([Duration::ZERO; BATCHES], comm.size() as f64);
    let (mut send, mut sum) = (vec![0.0], vec![0.0]);
    for time in &mut times {
        comm.ibarrier()?.await?;
        let start = Instant::now();
        for value in (0..CALLS).map(f64::from) {
            send[0] = value;
            (send, sum) = comm.iallreduce(send, sum, Sum)?.await?;
            assert!(sum[0] == value * size);
        }
        *time = start.elapsed();
    }
    report(&comm, name, times);
    Ok(())
}

fn main() -> Result<()> {
    let mut universe = rankwise::init()?;
    blocking(universe.world())?;
    let runtimes = [
        ("Rust, awaited, busy current-thread", Builder::new_current_thread()),
        ("Rust, awaited, busy multi-thread", Builder::new_multi_thread()),
    ];
    for (name, mut builder) in runtimes {
        let runtime = builder.worker_threads(1).build().expect("the runtime starts");
        runtime.spawn(async {
            loop {
                tokio::task::yield_now().await;
            }
        });
        runtime.block_on(runtime.spawn(awaited(universe.world().dup()?, name))).expect("the results are right")?;
    }
    universe.finalize()
}
