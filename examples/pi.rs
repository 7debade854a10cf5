//! Integrates 4 / (1 + x²) from 0 to 1, with the steps dealt out among the ranks.

use rankwise::op::Sum;

fn main() -> rankwise::Result<()> {
    let mut universe = rankwise::init()?;
    let world = universe.world();

    let steps = 1_000_000;
    let mine = (world.rank()..steps).step_by(world.size()).map(|step| (step as f64 + 0.5) / steps as f64);
    let mut pi = [mine.map(|x| 4.0 / (1.0 + x * x)).sum::<f64>() / steps as f64];
    world.allreduce_in_place(&mut pi, Sum)?;

    if world.rank() == 0 {
        println!("pi is about {:.9}", pi[0]);
    }
    universe.finalize()
}
