//! Finding predefined datatypes by their properties.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::integer::Width;
use crate::objects::{Contents, Datatype, Definition};
use crate::{Abi, lock};

type Old<A> = Handle<A, Datatype>;
type New<'call, A> = &'call Cell<Handle<A, Datatype>>;

pub fn type_match_size<A: Abi>(class: c_int, size: c_int, found: New<A>) -> Result {
    let candidates: &[usize] = match class {
        _ if class == A::TYPECLASS_INTEGER => &[A::INTEGER1, A::INTEGER2, A::INTEGER4, A::INTEGER8, A::INTEGER16],
        _ if class == A::TYPECLASS_REAL => &[A::REAL2, A::REAL4, A::REAL8, A::REAL16],
        _ if class == A::TYPECLASS_COMPLEX => &[A::COMPLEX4, A::COMPLEX8, A::COMPLEX16, A::COMPLEX32],
        _ => return Err(error!(Arg, "typeclass is {class}, which is no MPI_TYPECLASS_ constant")),
    };
    for candidate in candidates.iter().map(|&bits| Old::<A>::from_bits(bits)) {
        if Ok(candidate.get()?.layout.size()) == size.try_into() {
            found.set(candidate);
            return Ok(());
        }
    }
    Err(error!(Arg, "no datatype of that class has {size} bytes"))
}

/// Only the pairs that MPI names are found.
pub fn type_get_value_index<A: Abi>(value: Old<A>, index: Old<A>, pair: New<A>) -> Result {
    value.get().and(index.get())?;
    let pairs = [
        (A::SHORT, A::INT, A::SHORT_INT),
        (A::INT, A::INT, A::TWO_INT),
        (A::LONG, A::INT, A::LONG_INT),
        (A::FLOAT, A::INT, A::FLOAT_INT),
        (A::DOUBLE, A::INT, A::DOUBLE_INT),
        (A::LONG_DOUBLE, A::INT, A::LONG_DOUBLE_INT),
        (A::INTEGER, A::INTEGER, A::TWO_INTEGER),
        (A::REAL, A::REAL, A::TWO_REAL),
        (A::DOUBLE_PRECISION, A::DOUBLE_PRECISION, A::TWO_DOUBLE_PRECISION),
    ];
    let found = pairs.into_iter().find(|&(left, right, _)| (left, right) == (value.bits(), index.bits()));
    pair.set(found.map_or(Handle::null(), |(.., bits)| Handle::from_bits(bits)));
    Ok(())
}

/// The first of `kinds`, each a decimal precision, a range and a datatype, that has as much as the `arguments` ask.
/// The same arguments always give the same handle, which cannot be freed.
fn fortran_kind<A: Abi>(combiner: c_int, arguments: &[c_int], kinds: &[(&[c_int], usize)], new: New<A>) -> Result {
    static MADE: Mutex<BTreeMap<(c_int, Vec<c_int>), usize>> = Mutex::new(BTreeMap::new());
    ensure!(arguments.iter().any(|&wanted| wanted != A::UNDEFINED), Arg, "give a precision or a range");
    let kind = kinds.iter().find(|(limits, _)| limits.iter().zip(arguments).all(|(limit, wanted)| wanted <= limit));
    let &(_, named) = kind.ok_or_else(|| error!(Arg, "no datatype has that precision and range"))?;
    let named = &Old::<A>::from_bits(named).get()?.definition;

    let (mut made, key) = (lock(&MADE), (combiner, arguments.to_vec()));
    if !made.contains_key(&key) {
        let contents = Some(Contents::new(combiner, Width::Plain, []).integers(arguments)?);
        let definition = Definition { layout: named.layout.clone(), contents, external32: named.external32.clone() };
        made.insert(key.clone(), Old::<A>::new(Datatype::permanent(definition))?.bits());
    }
    new.set(Handle::from_bits(made[&key]));
    Ok(())
}

pub fn type_create_f90_integer<A: Abi>(range: c_int, new: New<A>) -> Result {
    let kinds: [(&[c_int], _); _] =
        [(&[2], A::INTEGER1), (&[4], A::INTEGER2), (&[9], A::INTEGER4), (&[18], A::INTEGER8), (&[38], A::INTEGER16)];
    fortran_kind(A::COMBINER_F90_INTEGER, &[range], &kinds, new)
}

/// The decimal precision and range of binary32, binary64 and binary128, each with its datatype.
fn floats([single, double, quad]: [usize; 3]) -> [(&'static [c_int], usize); 3] {
    [(&[6, 37], single), (&[15, 307], double), (&[33, 4931], quad)]
}

pub fn type_create_f90_real<A: Abi>(precision: c_int, range: c_int, new: New<A>) -> Result {
    fortran_kind(A::COMBINER_F90_REAL, &[precision, range], &floats([A::REAL4, A::REAL8, A::REAL16]), new)
}

pub fn type_create_f90_complex<A: Abi>(precision: c_int, range: c_int, new: New<A>) -> Result {
    fortran_kind(A::COMBINER_F90_COMPLEX, &[precision, range], &floats([A::COMPLEX8, A::COMPLEX16, A::COMPLEX32]), new)
}
