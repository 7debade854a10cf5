//! Info objects.

use std::cell::Cell;
use std::ffi::c_int;

use crate::Abi;
use crate::class::Class;
use crate::error::{Result, ensure};
use crate::handle::Handle;
use crate::objects::Info;
use crate::pointer::{ArrayOut, unsigned};

type Old<A> = Handle<A, Info>;
type New<'call, A> = &'call Cell<Handle<A, Info>>;

pub(super) fn publish<A: Abi>(info: Info, new: New<A>) -> Result {
    new.set(Handle::new(info)?);
    Ok(())
}

fn checked<A: Abi>(key: &[u8]) -> Result<&[u8]> {
    let (len, most) = (key.len(), A::MAX_INFO_KEY as usize);
    ensure!((1..=most).contains(&len), InfoKey, "the key has {len} characters; it must have 1 to {most}");
    Ok(key)
}

fn writable<'call, A: Abi>(info: Old<A>) -> Result<&'call Info> {
    ensure!(info.bits() != A::INFO_ENV, Info, "MPI_INFO_ENV cannot be changed or freed; use MPI_Info_dup");
    info.get()
}

fn look_up<A: Abi>(info: Old<A>, key: &[u8], flag: &Cell<c_int>) -> Result<Option<Vec<u8>>> {
    let value = info.readable()?.get(checked::<A>(key)?);
    flag.set(value.is_some().into());
    Ok(value)
}

pub fn info_create<A: Abi>(new: New<A>) -> Result {
    publish(Info::default(), new)
}

/// The kernel knows the command line, so the program's copy is not needed.
pub fn info_create_env<A: Abi>(new: New<A>) -> Result {
    info_dup(Handle::from_bits(A::INFO_ENV), new)
}

pub fn info_dup<A: Abi>(info: Old<A>, new: New<A>) -> Result {
    publish(info.readable()?.clone(), new)
}

pub fn info_free<A: Abi>(info: New<A>) -> Result {
    writable(info.get())?;
    // SAFETY: this call keeps no reference to it.
    unsafe { Handle::take(info) }.map(drop)
}

pub fn info_set<A: Abi>(info: Old<A>, key: &[u8], value: &[u8]) -> Result {
    let (info, key) = (writable(info)?, checked::<A>(key)?);
    ensure!(value.len() <= A::MAX_INFO_VAL as usize, InfoValue, "the value is longer than MPI_MAX_INFO_VAL");
    info.set(key, value);
    Ok(())
}

pub fn info_delete<A: Abi>(info: Old<A>, key: &[u8]) -> Result {
    Ok(writable(info)?.delete(checked::<A>(key)?)?)
}

/// `len` does not count the terminator.
pub fn info_get<A: Abi>(info: Old<A>, key: &[u8], len: c_int, out: ArrayOut<u8>, flag: &Cell<c_int>) -> Result {
    unsigned(len, "valuelen", Class::Arg)?;
    look_up(info, key, flag)?.map_or(Ok(()), |value| out.write_text(len.saturating_add(1), &value).map(drop))
}

pub fn info_get_string<A: Abi>(
    info: Old<A>,
    key: &[u8],
    room: &Cell<c_int>,
    out: ArrayOut<u8>,
    flag: &Cell<c_int>,
) -> Result {
    unsigned(room.get(), "buflen", Class::Arg)?;
    look_up(info, key, flag)?.map_or(Ok(()), |value| out.write_measured(room, &value))
}

pub fn info_get_valuelen<A: Abi>(info: Old<A>, key: &[u8], len: &Cell<c_int>, flag: &Cell<c_int>) -> Result {
    look_up(info, key, flag)?.inspect(|value| len.set(value.len() as c_int));
    Ok(())
}

pub fn info_get_nkeys<A: Abi>(info: Old<A>, count: &Cell<c_int>) -> Result {
    count.set(info.readable()?.key_count() as c_int);
    Ok(())
}

pub fn info_get_nthkey<A: Abi>(info: Old<A>, n: c_int, out: ArrayOut<u8>) -> Result {
    let key = info.readable()?.nth_key(unsigned(n, "n", Class::Arg)?)?;
    out.write_text(A::MAX_INFO_KEY + 1, &key).map(drop)
}
