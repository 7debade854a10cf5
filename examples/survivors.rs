//! Solves a linear system by Jacobi's method, and loses a rank on the way. The others shrink their communicator, share the
//! rows out again, and go on from the last step that all had finished.
//!
//!     rankwise run -disable-auto-cleanup -n 4 survivors

use rankwise::op::Sum;
use rankwise::{Communicator, Result};

const ROWS: usize = 1000;
const STEPS: usize = 60;

/// The system is 4 x[i] - x[i - 1] - x[i + 1] = b[i] on a ring, and `b` is made so that this is its solution.
fn solution(row: usize) -> f64 {
    (row as f64).sin()
}

fn neighbours(x: impl Fn(usize) -> f64, row: usize) -> f64 {
    x((row + 1) % ROWS) + x((row + ROWS - 1) % ROWS)
}

/// Each rank works out its own rows, and all get the whole vector.
fn step(comm: &mut Communicator, x: &[f64]) -> Result<Vec<f64>> {
    let mut next = vec![0.0; ROWS];
    for row in (comm.rank()..ROWS).step_by(comm.size()) {
        let b = 4.0 * solution(row) - neighbours(solution, row);
        next[row] = (b + neighbours(|row| x[row], row)) / 4.0;
    }
    comm.allreduce_in_place(&mut next, Sum).map(|()| next)
}

fn main() -> Result<()> {
    let mut universe = rankwise::init()?;
    let world = universe.world();
    let (is_doomed, mut comm) = (world.rank() == 1, world.dup()?);
    let (mut x, mut done) = (vec![0.0; ROWS], 0);
    while done < STEPS {
        if is_doomed && done == STEPS / 3 {
            std::process::exit(1);
        }
        let next = step(&mut comm, &x);
        if next.is_err() {
            comm.revoke()?;
        }
        // A step may have failed on some ranks only, so they agree on whether it counts.
        if comm.agree(next.is_ok())? {
            (x, done) = (next?, done + 1);
        } else {
            comm = comm.shrink()?;
        }
    }
    let error = (0..ROWS).map(|row| (x[row] - solution(row)).abs()).fold(0.0, f64::max);
    assert!(error < 1e-12);
    if comm.rank() == 0 {
        println!("{} ranks are left, and the greatest error is {error:.1e}", comm.size());
    }
    universe.finalize()
}
