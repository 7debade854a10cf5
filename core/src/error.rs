//! Errors, with MPI's classes.

use std::fmt;

use rankwise_device as device;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an [`Error`]. Each is the MPI error class of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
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
    /// The communicator has been revoked.
    Revoked,
    /// The request does not allow the call.
    Request,
    /// An attribute key is not valid.
    Keyval,
    /// An info object lacks a key.
    InfoNoKey,
    /// A window's size is wrong.
    Size,
    /// A displacement or a displacement unit is wrong.
    Disp,
    /// An access lies outside its window.
    RmaRange,
    /// A call on a window does not fit its epochs.
    RmaSync,
    /// The window is of another kind than the call needs.
    RmaFlavor,
    /// A window's memory cannot be shared.
    RmaShared,
    /// Memory cannot be attached to a window.
    RmaAttach,
    /// A file's permissions forbid the call.
    Access,
    /// A file's access mode is not valid.
    Amode,
    /// A file's name is not valid.
    BadFile,
    /// The file exists already.
    FileExists,
    /// Another process is using the file.
    FileInUse,
    /// The file does not exist.
    NoSuchFile,
    /// The file system is full.
    NoSpace,
    /// A quota is used up.
    Quota,
    /// The file or its file system is read-only.
    ReadOnly,
    /// Reading or writing failed for another reason.
    Io,
    /// The file's access mode or its file system does not allow the call.
    UnsupportedOperation,
    /// A function that converts data for a file has failed.
    Conversion,
    /// A port is not open, or nobody accepts on it.
    Port,
    /// Processes cannot be spawned.
    Spawn,
    /// No service has that name.
    Name,
    /// A service's name cannot be published or withdrawn.
    Service,
    /// Anything else.
    Other,
}

/// What went wrong. It displays as a sentence that gives the cause and, where there is one, the remedy.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    class: Class,
    message: String,
    callback_code: Option<i32>,
}

impl Error {
    /// An error of `class` that displays as `message`.
    #[cold]
    pub fn new(class: Class, message: impl fmt::Display) -> Self {
        Self(Box::new(Details { class, message: message.to_string(), callback_code: None }))
    }

    /// Its kind.
    pub fn class(&self) -> Class {
        self.0.class
    }

    /// The result of the program's `callback`, which returned the error code `code`, or 0 for success.
    #[doc(hidden)]
    pub fn from_callback(code: i32, callback: &str) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut error = Self::new(Class::Other, format_args!("the program's {callback} returned error code {code}"));
        error.0.callback_code = Some(code);
        Err(error)
    }

    /// The code that the program's callback returned, which the failed call returns in turn.
    #[doc(hidden)]
    pub fn callback_code(&self) -> Option<i32> {
        self.0.callback_code
    }

    #[cold]
    pub(crate) fn from_device(error: &device::Error) -> Self {
        let class = match error {
            device::Error::Truncated { .. } => Class::Truncate,
            device::Error::Mismatch(_) | device::Error::SignatureMismatch { .. } => Class::NotSame,
            device::Error::Peer { .. } => Class::ProcFailed,
            device::Error::NoMemory(_) | device::Error::NoScratch { .. } | device::Error::WindowMemory(_) => {
                Class::NoMem
            }
            device::Error::Revoked => Class::Revoked,
            device::Error::OutsideWindow(_) => Class::RmaRange,
            _ => Class::Other,
        };
        Self::new(class, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error").field(&(self.0.class, &self.0.message)).finish()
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
