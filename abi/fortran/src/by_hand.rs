//! The calls that need more than their arguments converted. Each takes the C function first.
//!
//! Most give C callbacks of their own, which call the program's by Fortran's convention. Operations and error handlers need
//! none, since C passes their arguments by reference too.

use std::ffi::c_int;
use std::mem::transmute;
use std::ptr;

use crate::predefined::mpi_conversion_fn_null_;
use crate::{SUCCESS, descriptor};

type Pointer = *mut u8;

/// An `integer` of either width.
pub(crate) trait Integer: Copy + Default {
    fn from_bits(bits: isize) -> Self;
    fn bits(self) -> isize;
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl Integer for $integer {
            fn from_bits(bits: isize) -> Self {
                bits as _
            }

            fn bits(self) -> isize {
                self as _
            }
        }
    )+};
}
integers!(c_int, isize);

/// What a subroutine stores in its `ierror`.
fn code_of(call: impl FnOnce(&mut c_int)) -> c_int {
    let mut code = SUCCESS;
    call(&mut code);
    code
}

unsafe extern "C" {
    fn MPII_Keyval_set_proxy(keyval: c_int, copy_proxy: *const (), delete_proxy: *const ());
}

extern "C" fn copy_proxy<T: Integer>(
    callback: extern "C" fn(&mut c_int, &mut c_int, &mut T, &mut T, &mut T, &mut c_int, &mut c_int),
    mut object: c_int,
    mut keyval: c_int,
    state: isize,
    _value_type: c_int,
    value: isize,
    copy: &mut isize,
    flag: &mut c_int,
) -> c_int {
    let (mut state, mut value, mut new) = (T::from_bits(state), T::from_bits(value), T::default());
    let code = code_of(|code| callback(&mut object, &mut keyval, &mut state, &mut value, &mut new, flag, code));
    *copy = new.bits();
    code
}

extern "C" fn delete_proxy<T: Integer>(
    callback: extern "C" fn(&mut c_int, &mut c_int, &mut T, &mut T, &mut c_int),
    mut object: c_int,
    mut keyval: c_int,
    _value_type: c_int,
    value: isize,
    state: isize,
) -> c_int {
    code_of(|code| callback(&mut object, &mut keyval, &mut T::from_bits(value), &mut T::from_bits(state), code))
}

/// `T` is the type of the key's attributes and of its state.
pub(crate) unsafe fn create_keyval<T: Integer>(
    create: unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer) -> c_int,
    copy: Pointer,
    delete: Pointer,
    keyval: Pointer,
    state: Pointer,
) -> c_int {
    // SAFETY: the caller passes Fortran's arguments. No callback can run before the proxies are set, since the program
    // does not have the key yet.
    unsafe {
        let code =
            create(copy, delete, keyval, ptr::without_provenance_mut((*state.cast::<T>()).bits().cast_unsigned()));
        if code == SUCCESS {
            MPII_Keyval_set_proxy(*keyval.cast(), copy_proxy::<T> as *const (), delete_proxy::<T> as *const ());
        }
        code
    }
}

struct Generalized {
    query: extern "C" fn(&mut isize, status: Pointer, &mut c_int),
    free: extern "C" fn(&mut isize, &mut c_int),
    cancel: extern "C" fn(&mut isize, is_complete: &mut c_int, &mut c_int),
    state: isize,
    /// The program's variable for the state.
    variable: *mut isize,
}

impl Generalized {
    /// The callback gets a copy of the state, since the variable may be gone. MPICH passes the variable itself, and programs
    /// that change it in a callback have kept it, so such a change is stored there too.
    fn call(&mut self, callback: impl FnOnce(&mut isize, &mut c_int)) -> c_int {
        let before = self.state;
        let code = code_of(|code| callback(&mut self.state, code));
        if self.state != before {
            // SAFETY: a program whose callback assigns to its argument must have kept the variable behind that.
            unsafe { *self.variable = self.state };
        }
        code
    }
}

pub(crate) unsafe fn grequest_start(
    start: unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer, Pointer) -> c_int,
    query: Pointer,
    free: Pointer,
    cancel: Pointer,
    state: Pointer,
    request: Pointer,
) -> c_int {
    extern "C" fn on_query(this: &mut Generalized, status: Pointer) -> c_int {
        let query = this.query;
        this.call(|state, code| query(state, status, code))
    }
    extern "C" fn on_free(mut this: Box<Generalized>) -> c_int {
        let free = this.free;
        this.call(|state, code| free(state, code))
    }
    extern "C" fn on_cancel(this: &mut Generalized, mut is_complete: c_int) -> c_int {
        let cancel = this.cancel;
        this.call(|state, code| cancel(state, &mut is_complete, code))
    }
    // SAFETY: the caller passes subroutines of the types that MPI gives. The request owns the box unless the call fails.
    #[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    unsafe {
        let (query, free, cancel, variable) = (transmute(query), transmute(free), transmute(cancel), state.cast());
        let this = Box::into_raw(Box::new(Generalized { query, free, cancel, state: *variable, variable }));
        let code = start(on_query as Pointer, on_free as Pointer, on_cancel as Pointer, this.cast(), request);
        if code != SUCCESS {
            drop(Box::from_raw(this));
        }
        code
    }
}

type Convert<T> = extern "C" fn(Pointer, &mut c_int, &mut T, Pointer, &mut isize, &mut isize, &mut c_int);

struct Representation<T> {
    /// For reading, and for writing.
    convert: [Convert<T>; 2],
    extent: extern "C" fn(&mut c_int, &mut isize, &mut isize, &mut c_int),
    state: isize,
}

/// `T` is the type of the conversions' counts.
pub(crate) unsafe fn register_datarep<T>(
    register: unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer, Pointer) -> c_int,
    name: Pointer,
    read: Pointer,
    write: Pointer,
    extent: Pointer,
    state: Pointer,
) -> c_int {
    extern "C" fn convert<T, const WAY: usize>(
        memory: Pointer,
        mut datatype: c_int,
        mut count: T,
        file: Pointer,
        mut position: isize,
        this: &Representation<T>,
    ) -> c_int {
        code_of(|code| {
            this.convert[WAY](memory, &mut datatype, &mut count, file, &mut position, &mut { this.state }, code)
        })
    }
    extern "C" fn on_extent<T>(mut datatype: c_int, extent: &mut isize, this: &Representation<T>) -> c_int {
        code_of(|code| (this.extent)(&mut datatype, extent, &mut { this.state }, code))
    }
    let unless_null = |given, own| if given == mpi_conversion_fn_null_ as Pointer { ptr::null_mut() } else { own };
    let (on_read, on_write) =
        (unless_null(read, convert::<T, 0> as Pointer), unless_null(write, convert::<T, 1> as Pointer));
    // SAFETY: the caller passes subroutines of the types that MPI gives. A representation is never removed, so it keeps
    // the box for good unless the call fails.
    #[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    unsafe {
        let (convert, extent, state) = ([transmute(read), transmute(write)], transmute(extent), *state.cast());
        let this = Box::into_raw(Box::new(Representation::<T> { convert, extent, state }));
        let code = register(name, on_read, on_write, on_extent::<T> as Pointer, this.cast());
        if code != SUCCESS {
            drop(Box::from_raw(this));
        }
        code
    }
}

/// The sections go first, since another thread may get the handle as soon as it is free.
pub(crate) unsafe fn request_free(free: unsafe extern "C" fn(Pointer) -> c_int, request: Pointer) -> c_int {
    // SAFETY: the caller passes a request.
    unsafe {
        descriptor::release(*request.cast());
        free(request)
    }
}
