//! The calling conventions of the callbacks of an attribute key.

use std::ffi::c_int;
use std::sync::OnceLock;

use rankwise_core::{self as core, AttributeCallbacks, Value, ValueType};

use crate::Abi;
use crate::error::{Result, error};
use crate::pointer::Callback;

type Copy<H> = unsafe extern "C" fn(H, c_int, state: usize, value: usize, copy: *mut usize, flag: *mut c_int) -> c_int;
type Delete<H> = unsafe extern "C" fn(H, c_int, value: usize, state: usize) -> c_int;

/// The functions of MPICH's C++ or Fortran library that call a key's callbacks by that language's convention. Each
/// takes the callback's address first, and the attribute's value as it was stored.
type CopyProxy<H> = unsafe extern "C" fn(
    callback: usize,
    H,
    keyval: c_int,
    state: usize,
    value_type: c_int,
    value: usize,
    copy: *mut usize,
    flag: *mut c_int,
) -> c_int;
type DeleteProxy<H> =
    unsafe extern "C" fn(callback: usize, H, keyval: c_int, value_type: c_int, value: usize, state: usize) -> c_int;

/// `MPI_COMM_DUP_FN` and `MPI_TYPE_DUP_FN` in the standard ABI. In MPICH's they are a real function.
const DUP_FN: usize = 1;

/// The number that MPICH's `MPIR_Attr_type` gives a type of value.
fn number_of(value_type: ValueType) -> c_int {
    match value_type {
        ValueType::Pointer => 0,
        ValueType::Aint => 1,
        ValueType::Int => 3,
    }
}

/// The inverse of [`number_of`].
pub(crate) fn value_type(number: c_int) -> Result<ValueType> {
    let known = [ValueType::Pointer, ValueType::Aint, ValueType::Int].into_iter().find(|&it| number_of(it) == number);
    known
        .ok_or_else(|| error!(Arg, "attr_type is {number}; use the bindings of MPICH 4.0 to 5.0, which pass 0, 1 or 3"))
}

/// The program's functions for a key, and its `extra_state`.
pub(crate) struct KeyvalCallbacks {
    copy: Callback,
    delete: Callback,
    state: usize,
    /// The [`CopyProxy`] and the [`DeleteProxy`], if the callbacks are not C's.
    proxies: OnceLock<[Callback; 2]>,
    // These pass the ABI's type of handle. `MPII_Keyval_set_proxy` has no handle from which to learn the ABI, so this
    // struct cannot be generic.
    call_copy: fn(&Self, usize, c_int, &Value) -> core::Result<Option<Value>>,
    call_delete: fn(&Self, usize, c_int, &Value) -> core::Result<()>,
}

impl KeyvalCallbacks {
    pub(crate) fn new<A: Abi>(copy: Callback, delete: Callback, state: usize) -> Self {
        let (call_copy, call_delete) = (Self::call_copy::<A>, Self::call_delete::<A>);
        Self { copy, delete, state, proxies: OnceLock::new(), call_copy, call_delete }
    }

    pub(crate) fn set_proxies(&self, copy: Callback, delete: Callback) {
        self.proxies.get_or_init(|| [copy, delete]);
    }

    /// The copy has the type of the original.
    fn call_copy<A: Abi>(&self, object: usize, keyval: c_int, value: &Value) -> core::Result<Option<Value>> {
        let (object, state, of) = (A::handle(object), self.state, value.value_type());
        if self.copy.address == DUP_FN {
            return Ok(Some(Value::new(of, value.bits())));
        }
        // SAFETY: this is the type of a callback that needs no proxy, and one that has a proxy is not called through it.
        let Some(function) = (unsafe { self.copy.optional::<Copy<_>>() }) else { return Ok(None) };
        // SAFETY: this is the type that `MPII_Keyval_set_proxy` gives the argument.
        let proxy = self.proxies.get().and_then(|[copy, _]| unsafe { copy.optional::<CopyProxy<_>>() });
        let (mut copy, mut flag) = (0, 0);
        // SAFETY: MPI requires the callback to be valid while its key lives, and both outputs outlive the call.
        let code = unsafe {
            match proxy {
                Some(proxy) => {
                    proxy(self.copy.address, object, keyval, state, number_of(of), value.bits(), &mut copy, &mut flag)
                }
                None => function(object, keyval, state, value.pointer(), &raw mut copy, &raw mut flag),
            }
        };
        core::Error::from_callback(code, "function that copies an attribute")?;
        // A C callback that hands back the address of Fortran's integer, as `MPI_COMM_DUP_FN` does, means that integer.
        let bits = if copy == value.pointer() { value.bits() } else { copy };
        Ok((flag != 0).then(|| Value::new(of, bits)))
    }

    fn call_delete<A: Abi>(&self, object: usize, keyval: c_int, value: &Value) -> core::Result<()> {
        let (object, state, of) = (A::handle(object), self.state, number_of(value.value_type()));
        // SAFETY: this is the type of a callback that needs no proxy, and one that has a proxy is not called through it.
        let Some(function) = (unsafe { self.delete.optional::<Delete<_>>() }) else { return Ok(()) };
        // SAFETY: this is the type that `MPII_Keyval_set_proxy` gives the argument.
        let proxy = self.proxies.get().and_then(|[_, delete]| unsafe { delete.optional::<DeleteProxy<_>>() });
        // SAFETY: MPI requires the callback to be valid while its key lives.
        let code = unsafe {
            match proxy {
                Some(proxy) => proxy(self.delete.address, object, keyval, of, value.bits(), state),
                None => function(object, keyval, value.pointer(), state),
            }
        };
        core::Error::from_callback(code, "function that deletes an attribute")
    }
}

impl AttributeCallbacks for KeyvalCallbacks {
    fn copy(&self, object: usize, keyval: c_int, value: &Value) -> core::Result<Option<Value>> {
        (self.call_copy)(self, object, keyval, value)
    }

    fn delete(&self, object: usize, keyval: c_int, value: &Value) -> core::Result<()> {
        (self.call_delete)(self, object, keyval, value)
    }
}
