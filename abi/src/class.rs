//! MPI's error classes.

use std::ffi::c_int;

use crate::Abi;

macro_rules! classes {
    ($($class:ident = $constant:ident $(or $fallback:ident)?: $meaning:literal,)+) => {
        /// An error class. Each ABI gives it a number of its own.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Class {
            $($class,)+
        }

        impl Class {
            pub(crate) fn number<A: Abi>(self) -> c_int {
                match self {
                    $(Self::$class => A::$constant$(.unwrap_or(A::$fallback))?,)+
                }
            }

            pub(crate) fn from_number<A: Abi>(number: c_int) -> Option<Self> {
                [$(Self::$class),+].into_iter().find(|class| class.number::<A>() == number)
            }

            pub(crate) fn meaning(self) -> &'static str {
                match self {
                    $(Self::$class => $meaning,)+
                }
            }
        }
    };
}

classes! {
    Success = SUCCESS: "no error",
    Abi = ERR_ABI: "the ABI's Fortran properties cannot be set",
    Access = ERR_ACCESS: "the file's permissions forbid this",
    Amode = ERR_AMODE: "the file's access mode is not valid",
    Arg = ERR_ARG: "an argument is not valid",
    Assert = ERR_ASSERT: "the assertion is not valid",
    BadFile = ERR_BAD_FILE: "the file's name is not valid",
    Base = ERR_BASE: "the base address is not valid",
    Buffer = ERR_BUFFER: "a buffer is not valid",
    Comm = ERR_COMM: "the communicator is not valid",
    Conversion = ERR_CONVERSION: "a data conversion function failed",
    Count = ERR_COUNT: "a count is not valid",
    Dims = ERR_DIMS: "the dimensions are not valid",
    Disp = ERR_DISP: "the displacement is not valid",
    DupDatarep = ERR_DUP_DATAREP: "that data representation is already registered",
    Errhandler = ERR_ERRHANDLER: "the error handler is not valid",
    File = ERR_FILE: "the file handle is not valid",
    FileExists = ERR_FILE_EXISTS: "the file already exists",
    FileInUse = ERR_FILE_IN_USE: "another process has the file open",
    Group = ERR_GROUP: "the group is not valid",
    InStatus = ERR_IN_STATUS: "a request failed; its status has the error",
    Info = ERR_INFO: "the info object is not valid",
    InfoKey = ERR_INFO_KEY: "the info key is too long",
    InfoNoKey = ERR_INFO_NOKEY: "the info object has no such key",
    InfoValue = ERR_INFO_VALUE: "the info value is too long",
    Intern = ERR_INTERN: "the library has a fault",
    Io = ERR_IO: "input or output failed",
    Keyval = ERR_KEYVAL: "the attribute key is not valid",
    LockType = ERR_LOCKTYPE: "the lock type is not valid",
    Name = ERR_NAME: "no service has that name",
    NoMem = ERR_NO_MEM: "memory has run out",
    NoSpace = ERR_NO_SPACE: "the file system is full",
    NoSuchFile = ERR_NO_SUCH_FILE: "the file does not exist",
    NotSame = ERR_NOT_SAME: "the ranks disagree about a collective call",
    Op = ERR_OP: "the operation is not valid",
    Other = ERR_OTHER: "the call failed for a reason that has no class",
    Pending = ERR_PENDING: "the request has not completed",
    Port = ERR_PORT: "the port name is not valid",
    ProcAborted = ERR_PROC_ABORTED: "another process has aborted",
    ProcFailed = MPIX_ERR_PROC_FAILED or ERR_PROC_ABORTED: "another process can no longer be reached",
    Quota = ERR_QUOTA: "the quota is used up",
    Rank = ERR_RANK: "a rank is not valid",
    ReadOnly = ERR_READ_ONLY: "the file or file system is read-only",
    Request = ERR_REQUEST: "the request is not valid",
    RmaAttach = ERR_RMA_ATTACH: "the memory cannot be attached to the window",
    RmaConflict = ERR_RMA_CONFLICT: "accesses to the window conflict",
    RmaFlavor = ERR_RMA_FLAVOR: "the window has the wrong flavor for this call",
    RmaRange = ERR_RMA_RANGE: "the target memory lies outside the window",
    RmaShared = ERR_RMA_SHARED: "the memory cannot be shared",
    RmaSync = ERR_RMA_SYNC: "one-sided calls are wrongly synchronised",
    Root = ERR_ROOT: "the root is not valid",
    Service = ERR_SERVICE: "that service was not published",
    Session = ERR_SESSION: "the session is not valid",
    Size = ERR_SIZE: "the size is not valid",
    Spawn = ERR_SPAWN: "the processes could not be spawned",
    Tag = ERR_TAG: "the tag is not valid",
    Topology = ERR_TOPOLOGY: "the communicator lacks the topology that this call needs",
    Truncate = ERR_TRUNCATE: "the message was longer than the receive buffer",
    Type = ERR_TYPE: "the datatype is not valid",
    Unknown = ERR_UNKNOWN: "the cause of the error is unknown",
    UnsupportedDatarep = ERR_UNSUPPORTED_DATAREP: "the data representation is not supported",
    UnsupportedOperation = ERR_UNSUPPORTED_OPERATION: "the operation is not supported",
    ValueTooLarge = ERR_VALUE_TOO_LARGE: "the result does not fit its argument",
    Win = ERR_WIN: "the window is not valid",

    ProcFailedPending = MPIX_ERR_PROC_FAILED_PENDING or ERR_PENDING: "a process that might have sent the message failed",
    Revoked = MPIX_ERR_REVOKED or ERR_COMM: "the communicator has been revoked",

    ToolCannotInit = T_ERR_CANNOT_INIT: "the tool interface cannot start",
    ToolHandle = T_ERR_INVALID_HANDLE: "the variable's handle is not valid",
    ToolIndex = T_ERR_INVALID_INDEX: "no variable has that index",
    ToolInvalid = T_ERR_INVALID: "an argument of the tool interface is not valid",
    ToolItem = T_ERR_INVALID_ITEM: "the enumeration has no such item",
    ToolMemory = T_ERR_MEMORY: "the tool interface has run out of memory",
    ToolName = T_ERR_INVALID_NAME: "no variable has that name",
    ToolNoAtomic = T_ERR_PVAR_NO_ATOMIC: "the variable cannot be read and written in one step",
    ToolNoStartStop = T_ERR_PVAR_NO_STARTSTOP: "the variable cannot be started or stopped",
    ToolNoWrite = T_ERR_PVAR_NO_WRITE: "the variable cannot be written or reset",
    ToolNotAccessible = T_ERR_NOT_ACCESSIBLE: "that part of the tool interface is out of reach",
    ToolNotInitialized = T_ERR_NOT_INITIALIZED: "MPI_T_init_thread has not been called",
    ToolNotSupported = T_ERR_NOT_SUPPORTED: "that part of the tool interface is not supported",
    ToolOutOfHandles = T_ERR_OUT_OF_HANDLES: "the tool interface has run out of handles",
    ToolOutOfSessions = T_ERR_OUT_OF_SESSIONS: "the tool interface has run out of sessions",
    ToolSession = T_ERR_INVALID_SESSION: "the tool session is not valid",
    ToolSetNever = T_ERR_CVAR_SET_NEVER: "the variable is read-only; set it in the environment",
    ToolSetNotNow = T_ERR_CVAR_SET_NOT_NOW: "the variable cannot be set now",
}
