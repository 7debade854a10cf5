//! Cartesian topologies.

use std::cell::Cell;
use std::cmp::Reverse;
use std::ffi::c_int;
use std::iter::{repeat, zip};

use rankwise_core::{Cartesian, Topology};

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::Comm;
use crate::pointer::{Array, ArrayOut, unsigned};

fn grid<'call, A: Abi>(comm: Handle<A, Comm>) -> Result<&'call Cartesian> {
    match comm.get()?.topology() {
        Some(Topology::Cartesian(grid)) => Ok(grid),
        _ => Err(error!(Topology, "the communicator is not a Cartesian grid; make one with MPI_Cart_create")),
    }
}

pub fn dims_create<A: Abi>(ranks: c_int, ndims: c_int, dims: ArrayOut<c_int>) -> Result {
    ensure!(ranks > 0, Dims, "nnodes is {ranks}; it must be positive");
    let dims = dims.first(unsigned(ndims, "ndims", Class::Dims)?)?;
    let mut rest = ranks;
    for given in dims.iter().map(Cell::get).filter(|&given| given != 0) {
        ensure!(given > 0 && rest % given == 0, Dims, "the dimensions that are given do not divide {ranks} ranks");
        rest /= given;
    }
    let free: Vec<_> = dims.iter().filter(|dim| dim.get() == 0).collect();
    let factors = FactorSearch::of(rest as u32, free.len());
    let factors = factors.ok_or_else(|| error!(Dims, "the dimensions that are given do not make {ranks} ranks"))?;
    zip(free, factors.into_iter().chain(repeat(1))).for_each(|(dim, factor)| dim.set(factor.cast_signed()));
    Ok(())
}

/// The search for `count` factors of a number that lie as close together as they can. Of two choices with the same
/// spread it takes, as MPICH does, the one whose smallest factor is greater, then the next, and so on.
struct FactorSearch {
    count: usize,
    /// The number's divisors from 2 up.
    divisors: Vec<u32>,
    /// The best factors so far, descending and without the ones, and their spread.
    best: Option<(Vec<u32>, u32)>,
}

impl FactorSearch {
    fn of(product: u32, count: usize) -> Option<Vec<u32>> {
        let small: Vec<u32> = (1..=product.isqrt()).filter(|&divisor| product.is_multiple_of(divisor)).collect();
        let mut divisors: Vec<u32> = small.iter().copied().chain(small.iter().rev().map(|it| product / it)).collect();
        divisors.dedup();
        let mut search = Self { count, divisors: divisors.split_off(1), best: None };
        search.extend(&mut Vec::new(), product);
        search.best.map(|(factors, _)| factors)
    }

    /// Tries the ways to follow `chosen` with factors of `rest`.
    fn extend(&mut self, chosen: &mut Vec<u32>, rest: u32) {
        let (left, last) = (u32::try_from(self.count - chosen.len()).unwrap_or(u32::MAX), chosen.last().copied());
        let greatest = chosen.first().copied().unwrap_or(1);
        // To match the best, the smallest factor must be at least this.
        let least = self.best.as_ref().map_or(0, |(_, spread)| greatest.saturating_sub(*spread));
        if last.is_some_and(|last| last < least) || least.saturating_pow(left) > rest {
            return;
        }
        if rest == 1 {
            let spread = greatest - last.filter(|_| left == 0).unwrap_or(1);
            let merit = |factors: &[u32], spread| {
                (Reverse(spread), factors.len(), Vec::from_iter(factors.iter().rev().copied()))
            };
            if self.best.as_ref().is_none_or(|(best, old)| merit(chosen, spread) > merit(best, *old)) {
                self.best = Some((chosen.clone(), spread));
            }
            return;
        }
        for index in 0..self.divisors.partition_point(|&divisor| divisor <= last.unwrap_or(rest)) {
            let factor = self.divisors[index];
            if rest.is_multiple_of(factor) && factor.saturating_pow(left) >= rest {
                chosen.push(factor);
                self.extend(chosen, rest / factor);
                chosen.pop();
            }
        }
    }
}

pub fn cart_create<A: Abi>(
    comm: Handle<A, Comm>,
    ndims: c_int,
    dims: Array<c_int>,
    periods: Array<c_int>,
    new: &Cell<Handle<A, Comm>>,
) -> Result {
    let ndims = unsigned(ndims, "ndims", Class::Dims)?;
    let dimensions = zip(dims.unsigned(ndims, Class::Dims)?, periods.first(ndims)?);
    let dimensions = dimensions.map(|(&len, &period)| (len, period != 0)).collect();
    // MPICH leaves a null communicator if the grid is too large.
    new.set(Handle::null());
    comm.create_child(new, |comm| comm.cart_create(Cartesian { dimensions }))
}

pub fn cart_map<A: Abi>(comm: Handle<A, Comm>, ndims: c_int, dims: Array<c_int>, rank: &Cell<c_int>) -> Result {
    let dims = dims.unsigned(unsigned(ndims, "ndims", Class::Dims)?, Class::Dims)?;
    let size = dims.iter().fold(1_u32, |size, &len| size.saturating_mul(len));
    super::graphs::graph_map(comm, size.try_into().unwrap_or(c_int::MAX), rank)
}

pub fn cart_sub<A: Abi>(comm: Handle<A, Comm>, remain_dims: Array<c_int>, new: &Cell<Handle<A, Comm>>) -> Result {
    let kept: Vec<bool> = remain_dims.first(grid(comm)?.dimensions.len())?.iter().map(|&kept| kept != 0).collect();
    comm.create_child(new, |comm| comm.cart_sub(&kept))
}

pub fn cartdim_get<A: Abi>(comm: Handle<A, Comm>, ndims: &Cell<c_int>) -> Result {
    ndims.set(grid(comm)?.dimensions.len() as c_int);
    Ok(())
}

pub fn cart_get<A: Abi>(
    comm: Handle<A, Comm>,
    maxdims: c_int,
    dims: ArrayOut<c_int>,
    periods: ArrayOut<c_int>,
    coords: ArrayOut<c_int>,
) -> Result {
    cart_coords(comm, comm.get()?.rank().cast_signed(), maxdims, coords)?;
    let dimensions = &grid(comm)?.dimensions;
    dims.fill(dimensions.len(), dimensions.iter().map(|&(len, _)| len.cast_signed()))?;
    periods.fill(dimensions.len(), dimensions.iter().map(|&(_, wraps)| wraps.into()))
}

pub fn cart_rank<A: Abi>(comm: Handle<A, Comm>, coords: Array<c_int>, rank: &Cell<c_int>) -> Result {
    let grid = grid(comm)?;
    let coords = coords.first(grid.dimensions.len())?;
    let found = grid.rank_at(coords.iter().map(|&at| at.into()));
    rank.set(found.ok_or_else(|| error!(Arg, "{coords:?} lies off the grid, where it is not periodic"))?.cast_signed());
    Ok(())
}

pub fn cart_coords<A: Abi>(comm: Handle<A, Comm>, rank: c_int, maxdims: c_int, coords: ArrayOut<c_int>) -> Result {
    let place = grid(comm)?.coordinates(unsigned(rank, "rank", Class::Rank)? as u32)?;
    let ndims = place.len();
    ensure!(maxdims >= ndims as c_int, Arg, "maxdims is {maxdims}, but the grid has {ndims} dimensions");
    coords.fill(ndims, place.into_iter().map(u32::cast_signed))
}

pub fn cart_shift<A: Abi>(
    comm: Handle<A, Comm>,
    direction: c_int,
    steps: c_int,
    source: &Cell<c_int>,
    dest: &Cell<c_int>,
) -> Result {
    let ranks = grid(comm)?.shift(comm.get()?.rank(), unsigned(direction, "direction", Class::Arg)?, steps.into())?;
    zip([source, dest], ranks).for_each(|(out, rank)| out.set(rank.map_or(A::PROC_NULL, u32::cast_signed)));
    Ok(())
}
