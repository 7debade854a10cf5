//! Groups.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::{self as core, Comparison};

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::objects::Group;
use crate::pointer::{Array, ArrayOut, unsigned};

type Old<A> = Handle<A, Group>;
type New<'call, A> = &'call Cell<Handle<A, Group>>;

pub(super) fn publish<A: Abi>(group: core::Group, new: New<A>) -> Result {
    new.set(Group::handle(group)?);
    Ok(())
}

pub(super) fn comparison<A: Abi>(comparison: Comparison) -> c_int {
    match comparison {
        Comparison::Identical => A::IDENT,
        Comparison::Congruent => A::CONGRUENT,
        Comparison::Similar => A::SIMILAR,
        Comparison::Unequal => A::UNEQUAL,
    }
}

fn length(n: c_int) -> Result<usize> {
    unsigned(n, "n", Class::Arg)
}

pub fn group_size<A: Abi>(group: Old<A>, size: &Cell<c_int>) -> Result {
    size.set(group.get()?.size().cast_signed());
    Ok(())
}

pub fn group_rank<A: Abi>(group: Old<A>, rank: &Cell<c_int>) -> Result {
    rank.set(group.get()?.rank().map_or(A::UNDEFINED, u32::cast_signed));
    Ok(())
}

pub fn group_translate_ranks<A: Abi>(
    from: Old<A>,
    n: c_int,
    ranks: Array<c_int>,
    to: Old<A>,
    out: ArrayOut<c_int>,
) -> Result {
    let mut ranks = ranks.first(length(n)?)?.to_vec();
    let real = ranks.iter().filter(|&&rank| rank != A::PROC_NULL);
    let real = real.map(|&rank| Ok(unsigned(rank, "a rank", Class::Rank)? as u32)).collect::<Result<Vec<_>>>()?;
    let translated = from.get()?.translate(&real, to.get()?)?;
    for (rank, there) in ranks.iter_mut().filter(|rank| **rank != A::PROC_NULL).zip(translated) {
        *rank = there.map_or(A::UNDEFINED, u32::cast_signed);
    }
    out.fill(ranks.len(), ranks.into_iter())
}

pub fn group_compare<A: Abi>(left: Old<A>, right: Old<A>, result: &Cell<c_int>) -> Result {
    result.set(comparison::<A>(left.get()?.compare(right.get()?)));
    Ok(())
}

pub fn group_union<A: Abi>(left: Old<A>, right: Old<A>, new: New<A>) -> Result {
    publish(left.get()?.union(right.get()?), new)
}

pub fn group_intersection<A: Abi>(left: Old<A>, right: Old<A>, new: New<A>) -> Result {
    publish(left.get()?.intersection(right.get()?), new)
}

pub fn group_difference<A: Abi>(left: Old<A>, right: Old<A>, new: New<A>) -> Result {
    publish(left.get()?.difference(right.get()?), new)
}

pub fn group_incl<A: Abi>(group: Old<A>, n: c_int, ranks: Array<c_int>, new: New<A>) -> Result {
    publish(group.get()?.include(ranks.unsigned(length(n)?, Class::Rank)?)?, new)
}

pub fn group_excl<A: Abi>(group: Old<A>, n: c_int, ranks: Array<c_int>, new: New<A>) -> Result {
    publish(group.get()?.exclude(ranks.unsigned(length(n)?, Class::Rank)?)?, new)
}

/// The ranks that triplets of first, last and stride name in a group.
fn expand(group: &Group, n: c_int, ranges: ArrayOut<[c_int; 3]>) -> Result<Vec<u32>> {
    let (mut ranks, size) = (Vec::new(), i64::from(group.size()));
    for range in ranges.first(length(n)?)? {
        let [first, last, stride] = range.get().map(i64::from);
        ensure!(
            stride != 0 && (last - first) * stride >= 0,
            Arg,
            "steps of {stride} do not lead from {first} to {last}"
        );
        for rank in (0..=(last - first) / stride).map(|step| first + step * stride) {
            ensure!((0..size).contains(&rank), Rank, "rank {rank} is not in the group, which has {size} members");
            ensure!((ranks.len() as i64) < size, Rank, "the ranges name a rank twice");
            ranks.push(rank as u32);
        }
    }
    Ok(ranks)
}

pub fn group_range_incl<A: Abi>(group: Old<A>, n: c_int, ranges: ArrayOut<[c_int; 3]>, new: New<A>) -> Result {
    let group = group.get()?;
    publish(group.include(&expand(group, n, ranges)?)?, new)
}

pub fn group_range_excl<A: Abi>(group: Old<A>, n: c_int, ranges: ArrayOut<[c_int; 3]>, new: New<A>) -> Result {
    let group = group.get()?;
    publish(group.exclude(&expand(group, n, ranges)?)?, new)
}

/// Constructors return `MPI_GROUP_EMPTY`, so a program may free that too.
pub fn group_free<A: Abi>(group: New<A>) -> Result {
    if group.get().bits() == A::GROUP_EMPTY {
        group.set(Handle::null());
        return Ok(());
    }
    // SAFETY: this call holds no reference to it.
    unsafe { Handle::take(group) }.map(drop)
}
