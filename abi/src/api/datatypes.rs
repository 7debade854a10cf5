//! Datatypes' life, names, measurements and decoding, and addresses.

use std::cell::Cell;
use std::ffi::c_int;

use crate::class::Class;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::integer::Integer;
use crate::objects::{Contents, Datatype};
use crate::pointer::{Address, ArrayOut, unsigned};
use crate::{Abi, lock};

type Old<A> = Handle<A, Datatype>;

pub fn type_commit<A: Abi>(datatype: &Cell<Handle<A, Datatype>>) -> Result {
    datatype.get().get().map(Datatype::commit)
}

/// Operations in progress and types built from this one share its layout, and keep that alive.
pub fn type_free<A: Abi>(datatype: &Cell<Handle<A, Datatype>>) -> Result {
    Datatype::free(datatype)
}

pub fn type_set_name<A: Abi>(datatype: Old<A>, name: &[u8]) -> Result {
    let name = &name[..name.len().min(A::MAX_OBJECT_NAME as usize)];
    *lock(&datatype.get()?.name) = name.trim_ascii_end().into();
    Ok(())
}

pub fn type_get_name<A: Abi>(datatype: Old<A>, out: ArrayOut<u8>, len: &Cell<c_int>) -> Result {
    let name = if datatype.is_null() { "MPI_DATATYPE_NULL".into() } else { lock(&datatype.get()?.name).clone() };
    len.set(out.write_text(A::MAX_OBJECT_NAME, &name)?);
    Ok(())
}

pub fn type_size<A: Abi>(datatype: Old<A>, size: Integer) -> Result {
    size.set_or_undefined::<A>(Some(datatype.get()?.layout.size()));
    Ok(())
}

pub fn type_size_x<A: Abi>(datatype: Old<A>, size: &Cell<isize>) -> Result {
    type_size(datatype, Integer::Large(size))
}

pub fn type_extent<A: Abi>(datatype: Old<A>, extent: &Cell<isize>) -> Result {
    type_get_extent(datatype, &Cell::default(), extent)
}

pub fn type_lb<A: Abi>(datatype: Old<A>, lower: &Cell<isize>) -> Result {
    type_get_extent(datatype, lower, &Cell::default())
}

pub fn type_ub<A: Abi>(datatype: Old<A>, upper: &Cell<isize>) -> Result {
    let layout = &datatype.get()?.layout;
    upper.set(layout.lower_bound() + layout.extent());
    Ok(())
}

pub fn type_get_extent<A: Abi>(datatype: Old<A>, lower: &Cell<isize>, extent: &Cell<isize>) -> Result {
    let layout = &datatype.get()?.layout;
    lower.set(layout.lower_bound());
    extent.set(layout.extent());
    Ok(())
}

pub fn type_get_true_extent<A: Abi>(datatype: Old<A>, lower: &Cell<isize>, extent: &Cell<isize>) -> Result {
    let layout = &datatype.get()?.layout;
    lower.set(layout.true_lower_bound());
    extent.set(layout.true_extent());
    Ok(())
}

pub fn get_address<A: Abi>(location: Address, address: &Cell<isize>) -> Result {
    address.set(location.pointer.expose_provenance().cast_signed());
    Ok(())
}

pub fn aint_add(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

pub fn aint_diff(left: isize, right: isize) -> isize {
    left.wrapping_sub(right)
}

fn contents<'call, A: Abi>(datatype: Old<A>) -> Result<Option<&'call Contents>> {
    Ok(datatype.get()?.definition.contents.as_ref())
}

fn ensure_plain<A: Abi>(datatype: Old<A>) -> Result {
    let is_plain = contents(datatype)?.is_none_or(|contents| contents.large_counts.is_empty());
    ensure!(is_plain, Type, "a large-count constructor made the datatype; use the form of this call that ends in _c");
    Ok(())
}

fn envelope<A: Abi>(datatype: Old<A>, outputs: [Integer; 4], combiner: &Cell<c_int>) -> Result {
    let contents = contents(datatype)?;
    let lengths = contents.map(|it| [it.integers.len(), it.addresses.len(), it.large_counts.len(), it.parts.len()]);
    combiner.set(contents.map_or(A::COMBINER_NAMED, |contents| contents.combiner));
    outputs.iter().zip(lengths.unwrap_or_default()).try_for_each(|(output, length)| output.set(length))
}

pub fn type_get_envelope<A: Abi>(
    datatype: Old<A>,
    integers: &Cell<c_int>,
    addresses: &Cell<c_int>,
    datatypes: &Cell<c_int>,
    combiner: &Cell<c_int>,
) -> Result {
    ensure_plain(datatype)?;
    envelope(datatype, [integers, addresses, &Cell::default(), datatypes].map(Integer::Plain), combiner)
}

pub fn type_get_envelope_c<A: Abi>(
    datatype: Old<A>,
    integers: &Cell<isize>,
    addresses: &Cell<isize>,
    large_counts: &Cell<isize>,
    datatypes: &Cell<isize>,
    combiner: &Cell<c_int>,
) -> Result {
    envelope(datatype, [integers, addresses, large_counts, datatypes].map(Integer::Large), combiner)
}

/// The first `len` entries of an array that the program says has `room`.
fn entries<'call, T>(array: &ArrayOut<T>, room: isize, len: usize) -> Result<&'call [Cell<T>]> {
    let (room, name) = (unsigned(room, "an array's length", Class::Arg)?, array.read_only().name);
    ensure!(room >= len, Arg, "{name} has room for {room} entries, but MPI_Type_get_envelope asks for {len}");
    array.first(len)
}

fn store<T: Copy>(array: &ArrayOut<T>, room: isize, values: &[T]) -> Result {
    entries(array, room, values.len())?.iter().zip(values).for_each(|(entry, &value)| entry.set(value));
    Ok(())
}

pub fn type_get_contents<A: Abi>(
    datatype: Old<A>,
    max_integers: c_int,
    max_addresses: c_int,
    max_datatypes: c_int,
    integers: ArrayOut<c_int>,
    addresses: ArrayOut<isize>,
    datatypes: ArrayOut<Old<A>>,
) -> Result {
    ensure_plain(datatype)?;
    let [a, b, c] = [max_integers, max_addresses, max_datatypes].map(|room| room as isize);
    type_get_contents_c(datatype, a, b, 0, c, integers, addresses, ArrayOut::NONE, datatypes)
}

pub fn type_get_contents_c<A: Abi>(
    datatype: Old<A>,
    max_integers: isize,
    max_addresses: isize,
    max_large_counts: isize,
    max_datatypes: isize,
    integers: ArrayOut<c_int>,
    addresses: ArrayOut<isize>,
    large_counts: ArrayOut<isize>,
    datatypes: ArrayOut<Old<A>>,
) -> Result {
    let contents = contents(datatype)?.ok_or_else(|| error!(Type, "a datatype that MPI names has no contents"))?;
    store(&integers, max_integers, &contents.integers)?;
    store(&addresses, max_addresses, &contents.addresses)?;
    store(&large_counts, max_large_counts, &contents.large_counts)?;
    for (entry, part) in entries(&datatypes, max_datatypes, contents.parts.len())?.iter().zip(&contents.parts) {
        entry.set(part.handle()?);
    }
    Ok(())
}
