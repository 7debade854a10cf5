//! Solves Poisson's equation on a square by conjugate gradients. Each rank has a strip of rows, and trades its edges
//! with its neighbours at every step. The right-hand side is made from a known solution, which checks the answer.
//!
//!     conjugate_gradient [SIDE]

use std::iter::zip;
use std::time::Instant;

use rankwise::op::{Max, Sum};
use rankwise::{Communicator, Result};

struct Strip {
    line: Communicator,
    side: usize,
    /// The first and the last row, going out.
    edges: Vec<f64>,
    /// The rows above and below, coming in. Off the square they stay zero.
    halo: Vec<f64>,
}

impl Strip {
    /// `product = A x`, where A is the five-point Laplacian.
    fn apply(&mut self, x: &[f64], product: &mut [f64]) -> Result<()> {
        let side = self.side;
        self.edges[..side].copy_from_slice(&x[..side]);
        self.edges[side..].copy_from_slice(&x[x.len() - side..]);
        self.line.neighbor_alltoall(&self.edges, &mut self.halo)?;

        let (top, bottom) = self.halo.split_at(side);
        let aboves = [top].into_iter().chain(x.chunks(side));
        let belows = x.chunks(side).skip(1).chain([bottom]);
        for ((out, row), (above, below)) in zip(zip(product.chunks_mut(side), x.chunks(side)), zip(aboves, belows)) {
            for at in 0..side {
                let (left, right) = (if at > 0 { row[at - 1] } else { 0.0 }, row.get(at + 1).unwrap_or(&0.0));
                out[at] = 4.0 * row[at] - left - right - above[at] - below[at];
            }
        }
        Ok(())
    }

    fn dot(&mut self, a: &[f64], b: &[f64]) -> Result<f64> {
        let mut sum = [zip(a, b).map(|(a, b)| a * b).sum()];
        self.line.allreduce_in_place(&mut sum, Sum).map(|()| sum[0])
    }

    /// The `x` for which `A x = b`, and the number of steps that it took.
    fn solve(&mut self, b: &[f64]) -> Result<(Vec<f64>, usize)> {
        let (mut x, mut product) = (vec![0.0; b.len()], vec![0.0; b.len()]);
        let (mut residual, mut direction) = (b.to_vec(), b.to_vec());
        let mut square = self.dot(b, b)?;
        let (goal, mut steps) = (square * 1e-24, 0);
        while square > goal && steps < 20 * self.side {
            self.apply(&direction, &mut product)?;
            let stride = square / self.dot(&direction, &product)?;
            zip(&mut x, &direction).for_each(|(x, along)| *x += stride * along);
            zip(&mut residual, &product).for_each(|(residual, change)| *residual -= stride * change);
            let next = self.dot(&residual, &residual)?;
            let turn = next / square;
            zip(&mut direction, &residual).for_each(|(along, residual)| *along = residual + turn * *along);
            (square, steps) = (next, steps + 1);
        }
        Ok((x, steps))
    }
}

fn poisson(world: &mut Communicator, side: usize) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    assert!(side >= size, "each rank needs a row; give a side of at least {size}");
    let line = world.cart_create(&[size], &[false])?.expect("the line has room for every rank");
    let mut strip = Strip { line, side, edges: vec![0.0; 2 * side], halo: vec![0.0; 2 * side] };
    let points = side * rank / size * side..side * (rank + 1) / size * side;
    let truth = Vec::from_iter(points.map(|point| (point * point % 101) as f64 / 100.0));
    let mut b = vec![0.0; truth.len()];
    strip.apply(&truth, &mut b)?;

    world.barrier()?;
    let start = Instant::now();
    let (x, steps) = strip.solve(&b)?;
    let seconds = start.elapsed().as_secs_f64();

    let errors = zip(&x, &truth).map(|(found, truth)| (found - truth).abs());
    let mut worst = [errors.max_by(f64::total_cmp).unwrap_or(0.0), seconds];
    world.allreduce_in_place(&mut worst, Max)?;
    let [error, seconds] = worst;
    assert!(error < 1e-6, "the solution is off by {error:e}");
    if rank == 0 {
        println!("solved {side} x {side} on {size} ranks in {steps} steps and {seconds:.4} s, to within {error:.1e}");
    }
    Ok(())
}

fn main() -> Result<()> {
    let side = std::env::args().nth(1).map_or(256, |side| side.parse().expect("the side is a number"));
    let mut universe = rankwise::init()?;
    poisson(universe.world(), side)?;
    universe.finalize()
}

#[test]
fn it_finds_the_known_solution() {
    for ranks in [1, 2, 3] {
        rankwise::testing::run(ranks, |world| poisson(world, 40));
    }
}
