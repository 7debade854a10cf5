//! Errors, with MPI's classes.

use std::fmt;

use rankwise_device as device;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an [`Error`]. Each is the MPI error class of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Class {
    /// A buffer is missing, or is both input and output.
    Buffer,
    /// A count or a length is wrong.
    Count,
    /// A datatype is wrong.
    Type,
    /// A tag is out of range.
    Tag,
    /// The communicator does not allow the call.
    Comm,
    /// A rank is out of range.
    Rank,
    /// A root is out of range.
    Root,
    /// A group is wrong.
    Group,
    /// The operation does not apply to the datatype.
    Op,
    /// The communicator lacks the topology that the call needs.
    Topology,
    /// A topology's dimensions are wrong.
    Dims,
    /// Some other argument is wrong.
    Arg,
    /// A message was longer than its receive.
    Truncate,
    /// Ranks disagree about a collective.
    NotSame,
    /// Memory ran out.
    NoMem,
    /// A peer can no longer be reached.
    ProcFailed,
    /// Anything else.
    Other,
}

/// What went wrong. It displays as a sentence that gives the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(Class, String)>);

impl Error {
    /// An error of `class` that displays as `message`.
    #[cold]
    pub fn new(class: Class, message: impl fmt::Display) -> Self {
        Self(Box::new((class, message.to_string())))
    }

    /// Its kind.
    pub fn class(&self) -> Class {
        self.0.0
    }

    #[cold]
    pub(crate) fn from_device(error: &device::Error) -> Self {
        let class = match error {
            device::Error::Truncated { .. } => Class::Truncate,
            device::Error::Mismatch(_) | device::Error::Dissent { .. } => Class::NotSame,
            device::Error::Peer { .. } => Class::ProcFailed,
            device::Error::NoMemory(_) | device::Error::Starved { .. } => Class::NoMem,
            _ => Class::Other,
        };
        Self::new(class, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

/// Returns an error of a class, with a formatted message, unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $class:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::new($crate::Class::$class, format_args!($($message)+)));
        }
    };
}
