//! The constructors of derived datatypes.

use std::cell::Cell;
use std::ffi::c_int;
use std::iter::{repeat, zip};

use rankwise_datatype::{Dimension, Layout, LayoutError, Order};

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::Datatype;
use crate::pointer::{Array, unsigned};

type Old<A> = Handle<A, Datatype>;
type New<'call, A> = &'call Cell<Handle<A, Datatype>>;

fn publish<A: Abi>(layout: Layout, new: New<A>) -> Result {
    new.set(Handle::new(Datatype::new(layout, false))?);
    Ok(())
}

fn checked_count(count: c_int) -> Result<usize> {
    unsigned(count, "count", Class::Count)
}

fn checked_length(length: c_int) -> Result<usize> {
    unsigned(length, "blocklength", Class::Arg)
}

fn checked_lengths(count: c_int, lengths: Array<c_int>) -> Result<impl Iterator<Item = usize>> {
    Ok(lengths.unsigned(checked_count(count)?, Class::Arg)?.iter().map(|&length| length as usize))
}

/// A distance in elements, as bytes.
fn in_bytes(elements: isize, element: &Layout) -> Result<isize> {
    Ok(elements.checked_mul(element.extent()).ok_or(LayoutError::Overflow)?)
}

fn all_in_bytes<A: Abi>(count: c_int, displacements: Array<c_int>, old: Old<A>) -> Result<Vec<isize>> {
    let element = &old.get()?.layout;
    displacements.first(checked_count(count)?)?.iter().map(|&at| in_bytes(at as isize, element)).collect()
}

fn blocks<A: Abi>(lengths: impl Iterator<Item = usize>, displacements: &[isize], old: Old<A>, new: New<A>) -> Result {
    publish(Layout::hindexed(zip(lengths, displacements.iter().copied()), &old.get()?.layout)?, new)
}

fn checked_order<A: Abi>(order: c_int) -> Result<Order> {
    ensure!(order == A::ORDER_C || order == A::ORDER_FORTRAN, Arg, "order is not MPI_ORDER_C or MPI_ORDER_FORTRAN");
    Ok(if order == A::ORDER_C { Order::RowMajor } else { Order::ColumnMajor })
}

pub fn type_contiguous<A: Abi>(count: c_int, old: Old<A>, new: New<A>) -> Result {
    publish(Layout::contiguous(checked_count(count)?, &old.get()?.layout)?, new)
}

pub fn type_vector<A: Abi>(count: c_int, length: c_int, stride: c_int, old: Old<A>, new: New<A>) -> Result {
    type_create_hvector(count, length, in_bytes(stride as isize, &old.get()?.layout)?, old, new)
}

pub fn type_create_hvector<A: Abi>(count: c_int, length: c_int, stride: isize, old: Old<A>, new: New<A>) -> Result {
    publish(Layout::hvector(checked_count(count)?, checked_length(length)?, stride, &old.get()?.layout)?, new)
}

pub fn type_indexed<A: Abi>(count: c_int, lengths: Array<c_int>, at: Array<c_int>, old: Old<A>, new: New<A>) -> Result {
    blocks(checked_lengths(count, lengths)?, &all_in_bytes(count, at, old)?, old, new)
}

pub fn type_create_hindexed<A: Abi>(
    count: c_int,
    lengths: Array<c_int>,
    at: Array<isize>,
    old: Old<A>,
    new: New<A>,
) -> Result {
    blocks(checked_lengths(count, lengths)?, at.first(checked_count(count)?)?, old, new)
}

pub fn type_create_indexed_block<A: Abi>(
    count: c_int,
    length: c_int,
    at: Array<c_int>,
    old: Old<A>,
    new: New<A>,
) -> Result {
    blocks(repeat(checked_length(length)?), &all_in_bytes(count, at, old)?, old, new)
}

pub fn type_create_hindexed_block<A: Abi>(
    count: c_int,
    length: c_int,
    at: Array<isize>,
    old: Old<A>,
    new: New<A>,
) -> Result {
    blocks(repeat(checked_length(length)?), at.first(checked_count(count)?)?, old, new)
}

pub fn type_create_struct<A: Abi>(
    count: c_int,
    lengths: Array<c_int>,
    displacements: Array<isize>,
    types: Array<Old<A>>,
    new: New<A>,
) -> Result {
    let (lengths, count) = (checked_lengths(count, lengths)?, checked_count(count)?);
    let members = zip(lengths, zip(displacements.first(count)?, types.first(count)?));
    let members = members.map(|(length, (&at, member))| Ok((length, at, &*member.get()?.layout)));
    publish(Layout::structure(members.collect::<Result<Vec<_>>>()?)?, new)
}

pub fn type_create_resized<A: Abi>(old: Old<A>, lower_bound: isize, extent: isize, new: New<A>) -> Result {
    publish(Layout::resized(lower_bound, extent, &old.get()?.layout)?, new)
}

pub fn type_dup<A: Abi>(old: Old<A>, new: New<A>) -> Result {
    let old = old.get()?;
    new.set(Handle::new(Datatype::new(old.layout.clone(), old.is_committed()))?);
    Ok(())
}

pub fn type_create_subarray<A: Abi>(
    ndims: c_int,
    sizes: Array<c_int>,
    subsizes: Array<c_int>,
    starts: Array<c_int>,
    order: c_int,
    old: Old<A>,
    new: New<A>,
) -> Result {
    let ndims = unsigned(ndims, "ndims", Class::Dims)?;
    let [sizes, subsizes, starts] = [sizes, subsizes, starts].map(|array| array.unsigned(ndims, Class::Arg));
    let dimensions: Vec<_> = zip(sizes?, zip(subsizes?, starts?))
        .map(|(&size, (&subsize, &start))| Dimension { size: size as _, subsize: subsize as _, start: start as _ })
        .collect();
    publish(Layout::subarray(&dimensions, checked_order::<A>(order)?, &old.get()?.layout)?, new)
}

pub fn type_create_darray<A: Abi>(
    size: c_int,
    rank: c_int,
    ndims: c_int,
    sizes: Array<c_int>,
    distributions: Array<c_int>,
    arguments: Array<c_int>,
    grid: Array<c_int>,
    order: c_int,
    old: Old<A>,
    new: New<A>,
) -> Result {
    let ndims = unsigned(ndims, "ndims", Class::Dims)?;
    let (sizes, grid) = (sizes.unsigned(ndims, Class::Arg)?, grid.unsigned(ndims, Class::Arg)?);
    let (distributions, arguments) = (distributions.first(ndims)?, arguments.first(ndims)?);
    ensure!((0..size).contains(&rank), Rank, "rank is {rank}, but size is {size}");
    let cells = grid.iter().try_fold(1_u32, |cells, &ranks| cells.checked_mul(ranks));
    ensure!(cells == Some(size as u32), Arg, "the product of psizes is not size, which is {size}");

    // The ranks fill their grid in row-major order, whatever the order of the array.
    let mut shares = Vec::new();
    let mut rest = rank as usize;
    for axis in (0..ndims).rev() {
        let (size, ranks) = (sizes[axis] as usize, grid[axis] as usize);
        let block = block_length::<A>(distributions[axis], arguments[axis], size, ranks)?;
        shares.push(Share { size, block, ranks, position: rest % ranks });
        rest /= ranks;
    }
    if checked_order::<A>(order)? == Order::ColumnMajor {
        shares.reverse();
    }
    publish(shares.iter().try_fold(Layout::clone(&old.get()?.layout), |row, share| share.of(&row))?, new)
}

/// Every distribution is cyclic, with blocks of some length.
fn block_length<A: Abi>(distribution: c_int, argument: c_int, size: usize, ranks: usize) -> Result<usize> {
    if distribution == A::DISTRIBUTE_NONE {
        return Ok(size.max(1));
    }
    ensure!(argument > 0 || argument == A::DISTRIBUTE_DFLT_DARG, Arg, "dargs holds {argument}; it must be positive");
    let given = usize::try_from(argument).ok().filter(|_| argument != A::DISTRIBUTE_DFLT_DARG);
    if distribution == A::DISTRIBUTE_CYCLIC {
        Ok(given.unwrap_or(1))
    } else if distribution == A::DISTRIBUTE_BLOCK {
        let block = given.unwrap_or(size.div_ceil(ranks).max(1));
        ensure!(block * ranks >= size, Arg, "{ranks} blocks of {block} do not cover a dimension of {size}");
        Ok(block)
    } else {
        Err(error!(Arg, "distribs holds {distribution}, which is no MPI_DISTRIBUTE_ constant"))
    }
}

/// A dimension of `size` elements that is dealt out to `ranks` ranks in blocks, as the one at `position` sees it.
struct Share {
    size: usize,
    block: usize,
    ranks: usize,
    position: usize,
}

impl Share {
    /// This rank's elements, with the bounds of the whole dimension.
    fn of(&self, element: &Layout) -> Result<Layout> {
        let bytes = |elements: usize| in_bytes(elements as isize, element);
        let (first, period) = ((self.position * self.block).min(self.size), self.ranks * self.block);
        let (rounds, rest) = ((self.size - first) / period, (self.size - first) % period);
        let whole = Layout::hvector(rounds, self.block, bytes(period.min(self.size))?, element)?;
        let last = (rest.min(self.block), bytes(first + rounds * period)?, element);
        Ok(Layout::resized(0, bytes(self.size)?, &Layout::structure([(1, bytes(first)?, &whole), last])?)?)
    }
}
