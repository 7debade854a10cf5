//! Fits a linear model by gradient descent, with the samples spread over the ranks. The gradient is computed in buckets,
//! and each bucket is averaged over the ranks while the next is being computed.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::iter::zip;

use rankwise::op::Sum;
use rankwise::{Communicator, Result};

const BUCKETS: usize = 4;
const WIDTH: usize = 64;
const FEATURES: usize = BUCKETS * WIDTH;
const SAMPLES: usize = 4096;
const STEPS: usize = 60;
/// The inverse of a feature's variance is 3, and the rate must stay below that.
const RATE: f64 = 2.5;

/// A number from -1 to 1 that depends only on `seed`.
fn noise(seed: impl Hash) -> f64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(seed) as i64 as f64 / i64::MAX as f64
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    zip(a, b).map(|(a, b)| a * b).sum()
}

async fn train(world: &mut Communicator, samples: &[Vec<f64>], labels: &[f64]) -> Result<Vec<f64>> {
    let mut weights = vec![0.0; FEATURES];
    for _ in 0..STEPS {
        let errors = Vec::from_iter(zip(samples, labels).map(|(sample, label)| dot(sample, &weights) - label));
        let mut sums = Vec::new();
        for bucket in 0..BUCKETS {
            let mut gradient = vec![0.0; WIDTH];
            for (sample, error) in zip(samples, &errors) {
                zip(&mut gradient, &sample[bucket * WIDTH..]).for_each(|(slope, feature)| *slope += error * feature);
            }
            // The allreduce starts here, in the same order on every rank. The task advances it while this thread computes.
            sums.push(tokio::spawn(world.iallreduce_in_place(gradient, Sum)?));
        }
        for (sum, weights) in zip(sums, weights.chunks_mut(WIDTH)) {
            let gradient = sum.await.expect("the task does not panic")?;
            zip(weights, gradient).for_each(|(weight, slope)| *weight -= RATE * slope / SAMPLES as f64);
        }
    }
    Ok(weights)
}

#[tokio::main(worker_threads = 1)]
async fn train_and_check(world: &mut Communicator) -> Result<()> {
    let truth = Vec::from_iter((0..FEATURES).map(noise));
    let mine = (world.rank()..SAMPLES).step_by(world.size());
    let samples = Vec::from_iter(mine.map(|sample| Vec::from_iter((0..FEATURES).map(|at| noise((sample, at))))));
    let labels = Vec::from_iter(samples.iter().map(|sample| dot(sample, &truth)));

    let weights = train(world, &samples, &labels).await?;
    let error = zip(&weights, &truth).map(|(found, truth)| (found - truth).powi(2)).sum::<f64>().sqrt();
    assert!(error < 1e-9, "the weights are off by {error:e}");
    if world.rank() == 0 {
        println!("fitted {FEATURES} weights on {} ranks in {STEPS} steps, to within {error:.1e}", world.size());
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut universe = rankwise::init()?;
    train_and_check(universe.world())?;
    universe.finalize()
}

#[test]
fn it_finds_the_true_weights() {
    rankwise::testing::run(3, train_and_check);
}
