//! Reduction operations.

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use rankwise_core::{self as core, UpdateKind};
use rankwise_datatype::Op as Builtin;

use super::{Datatype, ExtraState};
use crate::Abi;
use crate::error::{Result, error};
use crate::handle::{Handle, object};
use crate::pointer::Callback;

type Function<Len> = unsafe extern "C" fn(input: *const u8, inout: *mut u8, len: *mut Len, datatype: *mut ());

/// The function of MPICH 4.0's C++ library that calls an `MPI::User_function`, which it takes last.
type CxxProxy<H> = unsafe extern "C" fn(input: *const u8, inout: *mut u8, len: c_int, datatype: H, Function<c_int>);
type StatefulFunction<H> =
    unsafe extern "C" fn(input: *const u8, inout: *mut u8, len: isize, datatype: H, state: usize);

/// The program's function for an operation.
#[derive(Clone)]
pub enum UserFunction {
    /// An `MPI_User_function`, whose last argument points to a datatype's handle, unless it has a [`CxxProxy`].
    Plain(Function<c_int>, OnceLock<Callback>),
    /// An `MPI_User_function_c`.
    Large(Function<isize>),
    /// An `MPIX_User_function_x`. Reductions in progress share the state, so it outlives `MPI_Op_free`.
    Stateful(Callback, Arc<ExtraState>),
}

/// What an `MPI_Op` leads to.
pub enum Op {
    /// One of MPI's own.
    Builtin(core::Op),
    /// `MPI_REPLACE` or `MPI_NO_OP`.
    OneSided(UpdateKind),
    /// The program's.
    User {
        /// Its code.
        function: UserFunction,
        /// Whether operands may be taken out of rank order.
        commutative: bool,
    },
}

object!(Op);

impl Op {
    pub(crate) fn predefined<A: Abi>() -> impl Iterator<Item = (usize, Self)> {
        let builtin = [
            (A::MAX, Builtin::Max),
            (A::MIN, Builtin::Min),
            (A::SUM, Builtin::Sum),
            (A::PROD, Builtin::Prod),
            (A::LAND, Builtin::LogicalAnd),
            (A::LOR, Builtin::LogicalOr),
            (A::LXOR, Builtin::LogicalXor),
            (A::BAND, Builtin::BitAnd),
            (A::BOR, Builtin::BitOr),
            (A::BXOR, Builtin::BitXor),
            (A::MINLOC, Builtin::MinLoc),
            (A::MAXLOC, Builtin::MaxLoc),
        ];
        let builtin = builtin.map(|(handle, op)| (handle, Self::Builtin(core::Op::Builtin(op))));
        builtin
            .into_iter()
            .chain([(A::REPLACE, Self::OneSided(UpdateKind::Replace)), (A::NO_OP, Self::OneSided(UpdateKind::NoOp))])
    }

    /// The operation of an accumulate.
    #[inline(always)]
    pub(crate) fn for_accumulate(&self) -> Result<UpdateKind> {
        match *self {
            Self::Builtin(core::Op::Builtin(op)) => Ok(UpdateKind::Reduce(op)),
            Self::OneSided(kind) => Ok(kind),
            _ => Err(error!(Op, "an accumulate takes a predefined operation, not one of the program's")),
        }
    }

    /// The operation for one call, in which the program's function is told that call's `datatype`.
    #[inline(always)]
    pub(crate) fn on<A: Abi>(&self, datatype: Handle<A, Datatype>) -> Result<Cow<'_, core::Op>> {
        match *self {
            Self::Builtin(ref op) => Ok(Cow::Borrowed(op)),
            Self::OneSided(_) => {
                Err(error!(Op, "MPI_REPLACE and MPI_NO_OP are for one-sided calls, not for reductions"))
            }
            Self::User { ref function, commutative } => {
                Ok(Cow::Owned(core::Op::User { function: bind(function, datatype), commutative }))
            }
        }
    }
}

#[inline(never)]
fn bind<A: Abi>(function: &UserFunction, datatype: Handle<A, Datatype>) -> core::UserFunction {
    let (function, guard) = (function.clone(), datatype.find().and_then(Datatype::guard));
    Arc::new(move |input, inout, count| {
        let (mut datatype, _keeps_it_valid) = (datatype, &guard);
        // SAFETY: the core passes `count` elements of that datatype, which the program said its function takes. Each
        // variant holds the types of function that its description names.
        unsafe {
            match &function {
                UserFunction::Plain(function, proxy) => {
                    match proxy.get().and_then(|proxy| proxy.optional::<CxxProxy<_>>()) {
                        Some(proxy) => proxy(input, inout, count as c_int, datatype, *function),
                        None => function(input, inout, &mut (count as c_int), (&raw mut datatype).cast()),
                    }
                }
                UserFunction::Large(function) => {
                    function(input, inout, &mut count.cast_signed(), (&raw mut datatype).cast());
                }
                UserFunction::Stateful(function, state) => {
                    let function = function.optional::<StatefulFunction<_>>().expect("creating it checked for null");
                    function(input, inout, count.cast_signed(), datatype, state.pointer);
                }
            }
        }
    })
}
