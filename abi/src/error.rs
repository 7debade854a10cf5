//! Errors on their way to a handler.

use std::ffi::c_int;
use std::fmt;

use rankwise_datatype::LayoutError;

use crate::class::Class;
use crate::objects::ErrorTarget;

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// A failed call.
pub struct Error(pub(crate) Box<Failure>);

pub(crate) struct Failure {
    pub(crate) class: Class,
    pub(crate) message: String,
    /// The program's own code for the error, which the call returns as it is.
    pub(crate) code: Option<c_int>,
    /// The code for the program's handler, if that is not the one which the call returns.
    pub(crate) handler_code: Option<c_int>,
    /// Where the error goes, if not to the communicator that the call was given.
    pub(crate) target: Option<ErrorTarget>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(class: Class, message: fmt::Arguments) -> Self {
        Self(Box::new(Failure { class, message: message.to_string(), code: None, handler_code: None, target: None }))
    }

    #[cold]
    pub(crate) fn raised_on(mut self, target: Option<ErrorTarget>) -> Self {
        self.0.target = target;
        self
    }
}

/// An [`Error`] of a class, which is a variant's name or an expression in parentheses, with a formatted message.
macro_rules! error {
    ($class:ident, $($message:tt)+) => { $crate::error::error!(($crate::class::Class::$class), $($message)+) };
    (($class:expr), $($message:tt)+) => { $crate::error::Error::new($class, format_args!($($message)+)) };
}

/// Makes an error out of line. Inline, the caller would store the message's arguments even when there is no error.
#[cold]
#[inline(never)]
pub(crate) fn out_of_line(make: impl FnOnce() -> Error) -> Error {
    make()
}

/// Returns an [`error!`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::out_of_line(move || $crate::error::error!($($error)+)));
        }
    };
}

pub(crate) use {ensure, error};

/// Converts errors both ways, between the classes that the core has and those that they are here.
macro_rules! core_classes {
    ($($same:ident),+) => {
        impl From<rankwise_core::Error> for Error {
            #[cold]
            fn from(error: rankwise_core::Error) -> Self {
                let class = match error.class() {
                    $(rankwise_core::Class::$same => Class::$same,)+
                    _ => Class::Other,
                };
                let mut converted = error!((class), "{error}");
                converted.0.code = error.callback_code();
                converted
            }
        }

        impl From<Error> for rankwise_core::Error {
            #[cold]
            fn from(Error(failure): Error) -> Self {
                let class = match failure.class {
                    $(Class::$same => rankwise_core::Class::$same,)+
                    _ => rankwise_core::Class::Other,
                };
                Self::new(class, failure.message)
            }
        }
    };
}

core_classes!(
    Arg,
    Buffer,
    Comm,
    Count,
    Dims,
    Disp,
    Group,
    InfoNoKey,
    Keyval,
    NoMem,
    NotSame,
    Op,
    ProcFailed,
    Rank,
    Request,
    Revoked,
    RmaAttach,
    RmaFlavor,
    RmaRange,
    RmaShared,
    RmaSync,
    Root,
    Size,
    Tag,
    Topology,
    Truncate,
    Type,
    Access,
    Amode,
    BadFile,
    FileExists,
    FileInUse,
    NoSuchFile,
    NoSpace,
    Quota,
    ReadOnly,
    Io,
    Conversion,
    Port,
    Spawn,
    Name,
    Service,
    UnsupportedOperation
);

impl From<LayoutError> for Error {
    fn from(error: LayoutError) -> Self {
        let class = if let LayoutError::NoMemory(_) = error { Class::NoMem } else { Class::Arg };
        error!((class), "{error}")
    }
}

impl Failure {
    /// The code for the program, which leads to the message.
    pub(crate) fn into_code<A: crate::Abi>(self) -> c_int {
        self.code.unwrap_or_else(|| crate::code::issue::<A>(self.class, self.message))
    }
}
