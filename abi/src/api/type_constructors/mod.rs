//! The constructors of derived datatypes.

mod rebuild;

use std::cell::Cell;
use std::ffi::c_int;
use std::iter::zip;
use std::sync::Arc;

use rankwise_datatype::{Dimension, Layout, LayoutError, Order};

pub(crate) use self::rebuild::rebuild;
use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::integer::{Integers, Width};
use crate::objects::{Contents, Datatype, Definition, Part};
use crate::pointer::{Array, ArrayOut, unsigned};
use crate::{Abi, fallible};

type Old<A> = Handle<A, Datatype>;
type New<'call, A> = &'call Cell<Handle<A, Datatype>>;

/// A constructor that takes one old datatype.
struct Constructor<'call, A: Abi> {
    combiner: c_int,
    old: Old<A>,
    new: New<'call, A>,
    width: Width,
}

impl<A: Abi> Constructor<'_, A> {
    /// Hands the program the layout that `build` makes of the old one, with the arguments that `record` notes.
    fn publish(
        self,
        build: &dyn Fn(&Layout) -> Result<Layout>,
        record: &dyn Fn(Contents) -> Result<Contents>,
    ) -> Result {
        let (old, part) = (&self.old.get()?.layout, self.old.part()?);
        let layout = shared_if_same(build(old)?, old);
        let count = layout.size().checked_div(old.size()).unwrap_or(0);
        let contents = record(Contents::new(self.combiner, self.width, [part]))?;
        self.new.set(Datatype::handle(Definition::derived(layout, contents, vec![count]).into(), false)?);
        Ok(())
    }
}

/// The layout of a type that is made of `old` alone. One element in its old place shares the old layout, as a duplicate
/// does, and so counts as the same type in a struct.
fn shared_if_same(new: Layout, old: &Arc<Layout>) -> Arc<Layout> {
    let measure = |it: &Layout| (it.size(), it.lower_bound(), it.extent(), it.true_lower_bound(), it.true_extent());
    if new.size() > 0 && measure(&new) == measure(old) { old.clone() } else { new.into() }
}

fn checked_count(count: isize) -> Result<usize> {
    unsigned(count, "count", Class::Count)
}

fn checked_length(length: isize) -> Result<usize> {
    unsigned(length, "blocklength", Class::Arg)
}

/// A distance in elements, as bytes.
fn in_bytes(elements: isize, element: &Layout) -> Result<isize> {
    Ok(elements.checked_mul(element.extent()).ok_or(LayoutError::Overflow)?)
}

fn all_in_bytes(displacements: &[isize], element: &Layout) -> Result<Vec<isize>> {
    fallible::try_collect(displacements.iter().map(|&at| in_bytes(at, element)))
}

/// Blocks whose `lengths`, which are not negative, repeat until the displacements run out.
fn blocks(lengths: &[isize], displacements: &[isize], element: &Layout) -> Result<Layout> {
    let lengths = lengths.iter().cycle().map(|length| length.cast_unsigned());
    Ok(Layout::hindexed(zip(lengths, displacements.iter().copied()), element)?)
}

fn checked_order<A: Abi>(order: c_int) -> Result<Order> {
    ensure!(order == A::ORDER_C || order == A::ORDER_FORTRAN, Arg, "order is not MPI_ORDER_C or MPI_ORDER_FORTRAN");
    Ok(if order == A::ORDER_C { Order::RowMajor } else { Order::ColumnMajor })
}

pub fn type_contiguous<A: Abi>(count: isize, old: Old<A>, new: New<A>, width: Width) -> Result {
    Constructor { combiner: A::COMBINER_CONTIGUOUS, old, new, width }
        .publish(&|old| Ok(Layout::contiguous(checked_count(count)?, old)?), &|it| it.counts(&[count]))
}

pub fn type_vector<A: Abi>(
    count: isize,
    length: isize,
    stride: isize,
    old: Old<A>,
    new: New<A>,
    width: Width,
) -> Result {
    Constructor { combiner: A::COMBINER_VECTOR, old, new, width }.publish(
        &|old| Ok(Layout::hvector(checked_count(count)?, checked_length(length)?, in_bytes(stride, old)?, old)?),
        &|it| it.counts(&[count, length, stride]),
    )
}

pub fn type_create_hvector<A: Abi>(
    count: isize,
    length: isize,
    stride: isize,
    old: Old<A>,
    new: New<A>,
    width: Width,
) -> Result {
    Constructor { combiner: A::COMBINER_HVECTOR, old, new, width }
        .publish(&|old| Ok(Layout::hvector(checked_count(count)?, checked_length(length)?, stride, old)?), &|it| {
            it.counts(&[count, length])?.bytes(&[stride])
        })
}

pub fn type_hvector<A: Abi>(count: c_int, length: c_int, stride: isize, old: Old<A>, new: New<A>) -> Result {
    type_create_hvector(count as isize, length as isize, stride, old, new, Width::Plain)
}

pub fn type_indexed<A: Abi>(
    count: isize,
    lengths: Integers,
    at: Integers,
    old: Old<A>,
    new: New<A>,
    width: Width,
) -> Result {
    let len = checked_count(count)?;
    let (lengths, at) = (lengths.unsigned(len, Class::Arg)?, at.first(len)?);
    Constructor { combiner: A::COMBINER_INDEXED, old, new, width }
        .publish(&|old| blocks(&lengths, &all_in_bytes(&at, old)?, old), &|it| {
            it.counts(&[count])?.counts(&lengths)?.counts(&at)
        })
}

pub fn type_create_hindexed<A: Abi>(
    count: isize,
    lengths: Integers,
    at: Array<isize>,
    old: Old<A>,
    new: New<A>,
    width: Width,
) -> Result {
    let len = checked_count(count)?;
    let (lengths, at) = (lengths.unsigned(len, Class::Arg)?, at.first(len)?);
    Constructor { combiner: A::COMBINER_HINDEXED, old, new, width }
        .publish(&|old| blocks(&lengths, at, old), &|it| it.counts(&[count])?.counts(&lengths)?.bytes(at))
}

pub fn type_hindexed<A: Abi>(
    count: c_int,
    lengths: ArrayOut<c_int>,
    at: ArrayOut<isize>,
    old: Old<A>,
    new: New<A>,
) -> Result {
    type_create_hindexed(count as isize, Integers::Plain(lengths.read_only()), at.read_only(), old, new, Width::Plain)
}

pub fn type_create_indexed_block<A: Abi>(
    count: isize,
    length: isize,
    at: Integers,
    old: Old<A>,
    new: New<A>,
    width: Width,
) -> Result {
    checked_length(length)?;
    let at = at.first(checked_count(count)?)?;
    Constructor { combiner: A::COMBINER_INDEXED_BLOCK, old, new, width }
        .publish(&|old| blocks(&[length], &all_in_bytes(&at, old)?, old), &|it| {
            it.counts(&[count, length])?.counts(&at)
        })
}

pub fn type_create_hindexed_block<A: Abi>(
    count: isize,
    length: isize,
    at: Array<isize>,
    old: Old<A>,
    new: New<A>,
    width: Width,
) -> Result {
    checked_length(length)?;
    let at = at.first(checked_count(count)?)?;
    Constructor { combiner: A::COMBINER_HINDEXED_BLOCK, old, new, width }
        .publish(&|old| blocks(&[length], at, old), &|it| it.counts(&[count, length])?.bytes(at))
}

pub fn type_create_struct<A: Abi>(
    count: isize,
    lengths: Integers,
    at: Array<isize>,
    types: Array<Old<A>>,
    new: New<A>,
    width: Width,
) -> Result {
    let len = checked_count(count)?;
    let (lengths, at) = (lengths.unsigned(len, Class::Arg)?, at.first(len)?);
    let parts = fallible::try_collect(types.first(len)?.iter().map(|member| member.part()))?;
    let counts = fallible::collect(lengths.iter().map(|length| length.cast_unsigned()))?;
    let layout = struct_layout::<A>(&counts, at, parts.iter().map(|part| (part, &part.definition.layout)))?;
    let contents = Contents::new(A::COMBINER_STRUCT, width, parts).counts(&[count])?.counts(&lengths)?.bytes(at)?;
    new.set(Datatype::handle(Definition::derived(layout, contents, counts).into(), false)?);
    Ok(())
}

/// Each of its `parts` comes with its layout.
fn struct_layout<'a, A: Abi>(
    counts: &[usize],
    displacements: &[isize],
    parts: impl Iterator<Item = (&'a Part, &'a Arc<Layout>)> + Clone,
) -> Result<Arc<Layout>> {
    let entries = zip(zip(counts, displacements), parts).map(|((&count, &at), part)| (count, at, part));
    let is = |(part, _): (&Part, _), marker: Option<usize>| marker.is_some() && part.predefined == marker;
    let members = entries.clone().filter(|&(.., part)| !is(part, A::LB) && !is(part, A::UB));
    let members = members.map(|(count, at, (_, layout))| (count, at, layout));

    // MPICH does not pad a struct whose members are all of one type, so a struct of one resized type keeps its extent.
    let first = members.clone().next().map(|(.., layout)| layout);
    let layout = match first.filter(|first| members.clone().all(|(.., layout)| Arc::ptr_eq(layout, first))) {
        Some(only) => shared_if_same(Layout::hindexed(members.map(|(count, at, _)| (count, at)), only)?, only),
        None => Layout::structure(members.map(|(count, at, layout)| (count, at, &**layout)))?.into(),
    };

    let marks = |marker| entries.clone().filter(move |&(count, _, part)| count > 0 && is(part, marker)).map(|it| it.1);
    let (lower, upper) = (marks(A::LB).min(), marks(A::UB).max());
    if lower.is_none() && upper.is_none() {
        return Ok(layout);
    }
    let (lower, upper) =
        (lower.unwrap_or(layout.lower_bound()), upper.unwrap_or(layout.lower_bound() + layout.extent()));
    Ok(Layout::resized(lower, upper.checked_sub(lower).ok_or(LayoutError::Overflow)?, &layout)?.into())
}

pub fn type_struct<A: Abi>(
    count: c_int,
    lengths: ArrayOut<c_int>,
    at: ArrayOut<isize>,
    types: ArrayOut<Old<A>>,
    new: New<A>,
) -> Result {
    let lengths = Integers::Plain(lengths.read_only());
    type_create_struct(count as isize, lengths, at.read_only(), types.read_only(), new, Width::Plain)
}

pub fn type_create_resized<A: Abi>(
    old: Old<A>,
    lower_bound: isize,
    extent: isize,
    new: New<A>,
    width: Width,
) -> Result {
    Constructor { combiner: A::COMBINER_RESIZED, old, new, width }
        .publish(&|old| Ok(Layout::resized(lower_bound, extent, old)?), &|it| it.bytes(&[lower_bound, extent]))
}

pub fn type_dup<A: Abi>(old: Old<A>, new: New<A>) -> Result {
    let (original, contents) = (old.get()?, Contents::new(A::COMBINER_DUP, Width::Plain, [old.part()?]));
    let definition = Definition::derived(original.layout.clone(), contents, vec![1]);
    new.set(Datatype::handle(definition.into(), original.is_committed())?);
    original.attributes.copy_to(old.bits(), &new.get().get()?.attributes).map_err(|error| {
        // The first error is the one to report.
        let _ = Datatype::free(new);
        new.set(Handle::null());
        error.into()
    })
}

fn dimensions_of(sizes: &[isize], subsizes: &[isize], starts: &[isize]) -> Result<Vec<Dimension>> {
    let dimension = |(&size, (&subsize, &start)): (&isize, (&isize, &isize))| Dimension {
        size: size as _,
        subsize: subsize as _,
        start: start as _,
    };
    fallible::collect(zip(sizes, zip(subsizes, starts)).map(dimension))
}

pub fn type_create_subarray<A: Abi>(
    ndims: c_int,
    sizes: Integers,
    subsizes: Integers,
    starts: Integers,
    order: c_int,
    old: Old<A>,
    new: New<A>,
    width: Width,
) -> Result {
    let len = unsigned(ndims, "ndims", Class::Dims)?;
    let [sizes, subsizes, starts] = [sizes, subsizes, starts].map(|array| array.unsigned(len, Class::Arg));
    let (sizes, subsizes, starts) = (sizes?, subsizes?, starts?);
    let dimensions = dimensions_of(&sizes, &subsizes, &starts)?;
    Constructor { combiner: A::COMBINER_SUBARRAY, old, new, width }
        .publish(&|old| Ok(Layout::subarray(&dimensions, checked_order::<A>(order)?, old)?), &|it| {
            it.integers(&[ndims])?.counts(&sizes)?.counts(&subsizes)?.counts(&starts)?.integers(&[order])
        })
}

pub fn type_create_darray<A: Abi>(
    size: c_int,
    rank: c_int,
    ndims: c_int,
    sizes: Integers,
    distributions: Array<c_int>,
    arguments: Array<c_int>,
    grid: Array<c_int>,
    order: c_int,
    old: Old<A>,
    new: New<A>,
    width: Width,
) -> Result {
    let len = unsigned(ndims, "ndims", Class::Dims)?;
    let (sizes, grid) = (sizes.unsigned(len, Class::Arg)?, grid.unsigned(len, Class::Arg)?);
    let (distributions, arguments) = (distributions.first(len)?, arguments.first(len)?);
    ensure!((0..size).contains(&rank), Rank, "rank is {rank}, but size is {size}");
    let shares = shares_of::<A>((size, rank), &sizes, [distributions, arguments, bytemuck::cast_slice(grid)], order)?;
    Constructor { combiner: A::COMBINER_DARRAY, old, new, width }.publish(&|old| distributed(&shares, old), &|it| {
        let it = it.integers(&[size, rank, ndims])?.counts(&sizes)?;
        [distributions, arguments, bytemuck::cast_slice(grid), &[order]].into_iter().try_fold(it, Contents::integers)
    })
}

/// The dimensions of a distributed array as `rank` sees them, fastest first.
fn shares_of<A: Abi>(
    (size, rank): (c_int, c_int),
    sizes: &[isize],
    [distributions, arguments, grid]: [&[c_int]; 3],
    order: c_int,
) -> Result<Vec<DistributedDimension>> {
    let (len, grid) = (sizes.len(), bytemuck::cast_slice::<_, u32>(grid));
    let cells = grid.iter().try_fold(1_u32, |cells, &ranks| cells.checked_mul(ranks));
    ensure!(cells == Some(size as u32), Arg, "the product of psizes is not size, which is {size}");

    // The ranks fill their grid in row-major order, whatever the order of the array.
    let mut shares = Vec::new();
    fallible::reserve(&mut shares, len)?;
    let mut rest = rank as usize;
    for axis in (0..len).rev() {
        let (size, ranks) = (sizes[axis] as usize, grid[axis] as usize);
        let block = block_length::<A>(distributions[axis], arguments[axis], size, ranks)?;
        block.checked_mul(ranks).ok_or(LayoutError::Overflow)?;
        let is_cyclic = distributions[axis] == A::DISTRIBUTE_CYCLIC;
        shares.push(DistributedDimension { size, block, ranks, position: rest % ranks, is_cyclic });
        rest /= ranks;
    }
    if checked_order::<A>(order)? == Order::ColumnMajor {
        shares.reverse();
    }
    Ok(shares)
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
struct DistributedDimension {
    size: usize,
    block: usize,
    ranks: usize,
    position: usize,
    is_cyclic: bool,
}

/// This rank's elements of an array whose dimensions are `shares`, fastest first. The bounds are the whole array's.
///
/// A cyclic share of less than a block has an empty member in MPICH, whose place counts towards the true bounds. To put
/// that in the same place, the elements are moved to this rank's corner last, except along a fastest dimension that is cyclic.
fn distributed(shares: &[DistributedDimension], element: &Layout) -> Result<Layout> {
    let (mut layout, mut corner) = (element.clone(), 0_isize);
    for (step, share) in shares.iter().enumerate() {
        let first = in_bytes(share.first() as isize, &layout)?;
        let (now, last) = if step == 0 && share.is_cyclic { (first, 0) } else { (0, first) };
        corner = corner.checked_add(last).ok_or(LayoutError::Overflow)?;
        layout = share.of(&layout, now)?;
    }
    Ok(Layout::resized(0, layout.extent(), &Layout::hindexed([(1, corner)], &layout)?)?)
}

impl DistributedDimension {
    /// The index of this rank's first element.
    fn first(&self) -> usize {
        (self.position * self.block).min(self.size)
    }

    /// This rank's elements, of which the first is at `start`, with the extent of the whole dimension.
    fn of(&self, element: &Layout, start: isize) -> Result<Layout> {
        let bytes = |elements: usize| in_bytes(elements as isize, element);
        let (left, period) = (self.size - self.first(), self.ranks * self.block);
        let (rounds, rest) = (left / period, left % period);
        let whole = Layout::hvector(rounds, self.block, bytes(period.min(self.size))?, element)?;
        let has_whole = rounds > 0 || self.is_cyclic && rest < self.block;
        let after = start.checked_add(bytes(rounds * period)?).ok_or(LayoutError::Overflow)?;
        let blocks = [(has_whole.into(), start, &whole), (rest.min(self.block), after, element)];
        Ok(Layout::resized(0, bytes(self.size)?, &Layout::structure(blocks)?)?)
    }
}
