//! Errors on their way to a handler.

use std::fmt;

use rankwise_datatype::LayoutError;

use crate::class::Class;
use crate::objects::Route;

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// A failed call.
pub struct Error(pub(crate) Box<Failure>);

pub(crate) struct Failure {
    pub(crate) class: Class,
    pub(crate) message: String,
    /// Where the error goes, if not to the communicator that the call was given.
    pub(crate) route: Option<Route>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(class: Class, message: fmt::Arguments) -> Self {
        Self(Box::new(Failure { class, message: message.to_string(), route: None }))
    }

    #[cold]
    pub(crate) fn routed(mut self, route: Option<Route>) -> Self {
        self.0.route = route;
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
pub(crate) fn aside(make: impl FnOnce() -> Error) -> Error {
    make()
}

/// Returns an [`error!`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::aside(move || $crate::error::error!($($error)+)));
        }
    };
}

pub(crate) use {ensure, error};

/// Converts errors both ways, between the classes that the core has and those that they are here.
macro_rules! core_classes {
    ($($same:ident),+; $($core:ident => $here:ident),+) => {
        impl From<rankwise::Error> for Error {
            #[cold]
            fn from(error: rankwise::Error) -> Self {
                let class = match error.class() {
                    $(rankwise::Class::$same => Class::$same,)+
                    $(rankwise::Class::$core => Class::$here,)+
                    _ => Class::Other,
                };
                error!((class), "{error}")
            }
        }

        impl From<Error> for rankwise::Error {
            #[cold]
            fn from(Error(failure): Error) -> Self {
                let class = match failure.class {
                    $(Class::$same => rankwise::Class::$same,)+
                    $(Class::$here => rankwise::Class::$core,)+
                    _ => rankwise::Class::Other,
                };
                Self::new(class, failure.message)
            }
        }
    };
}

core_classes!(
    Arg, Buffer, Comm, Count, Dims, Group, NoMem, NotSame, Op, Rank, Root, Tag, Topology, Truncate, Type;
    ProcFailed => ProcAborted
);

impl From<LayoutError> for Error {
    fn from(error: LayoutError) -> Self {
        error!(Arg, "{error}")
    }
}
