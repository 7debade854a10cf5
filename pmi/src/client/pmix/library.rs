//! The few calls of `libpmix` that a rank needs, behind safe functions. Their ABI is the same from PMIx 3 on.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{env, fs, ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::PMIX_LIBRARY_VARIABLE;

pub(super) type Status = c_int;
pub(super) const SUCCESS: Status = 0;
/// The call has finished at once, and its callback will not run.
const OPERATION_SUCCEEDED: Status = -157;
/// The codes by which versions of PMIx say that the server has gone.
pub(super) const SERVER_LOST: [Status; 3] = [-25, -61, -101];
const EVENT_ACTION_COMPLETE: Status = -334;
/// The rank under which facts about the whole job are kept.
pub(super) const RANK_WILDCARD: u32 = u32::MAX - 1;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const INT: u16 = 6;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[repr(C)]
#[derive(Clone, Copy)]
struct Proc {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

impl Value {
    /// What it holds, unless that is of another type.
    ///
    /// # Safety
    /// `kind` says which field of the union is set. Any bytes come from `malloc`, and are not used again.
    unsafe fn take(&self) -> Option<Found> {
        // SAFETY: only the field that `kind` names is read, and the bytes are copied before they are freed.
        unsafe {
            match *self {
                // Slurm gives some of the numbers that the standard defines as unsigned the type `int`.
                Self { kind: INT | UINT32, data: Data { number } } => Some(Found::Number(number)),
                Self { kind: BYTE_OBJECT, data: Data { bytes: Bytes { start, length } } } => {
                    let bytes =
                        if start.is_null() { Vec::new() } else { slice::from_raw_parts(start, length).to_vec() };
                    libc::free(start.cast_mut().cast());
                    Some(Found::Bytes(bytes))
                }
                _ => None,
            }
        }
    }
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    widest: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *const u8,
    length: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    directives: u32,
    value: Value,
}

impl Info {
    /// An option that is switched on.
    const fn flag(name: &[u8]) -> Self {
        let mut key = [0; 512];
        key.split_at_mut(name.len()).0.copy_from_slice(name);
        Self { key, directives: 0, value: Value { kind: BOOL, data: Data { flag: true } } }
    }
}

// SAFETY: `Info::flag` is the only constructor, so the union never holds a pointer, and nothing mutates an `Info`.
unsafe impl Sync for Info {}

/// A value that the library has given us.
pub(super) enum Found {
    Number(u32),
    Bytes(Vec<u8>),
}

/// Runs on the library's thread, with a pointer that we leave null.
pub(super) type Callback = extern "C" fn(Status, *mut c_void);
type Opaque = *const c_void;
type Acknowledge = unsafe extern "C" fn(Status, Opaque, usize, Opaque, Opaque, *mut c_void);
type Handler = extern "C" fn(usize, Status, Opaque, Opaque, usize, Opaque, usize, Option<Acknowledge>, *mut c_void);

/// The library, once it has joined the job. It is never unloaded.
pub(super) struct LibPmix {
    me: Proc,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> Status,
    commit: unsafe extern "C" fn() -> Status,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> Status,
    get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Proc, usize) -> Status,
    finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
}

impl LibPmix {
    /// Loads the library and joins the job. [`super::server_lost`] is called if the server goes.
    pub(super) fn start() -> Result<Self, String> {
        type Init = unsafe extern "C" fn(*mut Proc, *const Info, usize) -> Status;
        type Register = unsafe extern "C" fn(*const Status, usize, Opaque, usize, Handler, Opaque, Opaque) -> Status;
        let library = Box::leak(Box::new(load().map_err(|error| error.to_string())?));
        macro_rules! function {
            ($name:literal) => {
                // SAFETY: each use below gives the symbol the type that the PMIx standard declares, and the library is
                // leaked.
                *unsafe { library.get($name.to_bytes_with_nul()) }.map_err(|error| error.to_string())?
            };
        }
        let init: Init = function!(c"PMIx_Init");
        let register: Register = function!(c"PMIx_Register_event_handler");
        let mut this = Self {
            me: Proc { namespace: [0; 256], rank: 0 },
            put: function!(c"PMIx_Put"),
            commit: function!(c"PMIx_Commit"),
            fence: function!(c"PMIx_Fence_nb"),
            get: function!(c"PMIx_Get"),
            abort: function!(c"PMIx_Abort"),
            finalize: function!(c"PMIx_Finalize"),
        };
        // SAFETY: `me` has the layout of `pmix_proc_t` and is writable. A null array of length 0 means no options.
        check(unsafe { init(&mut this.me, ptr::null(), 0) }).map_err(|code| format!("PMIx_Init returned {code}"))?;
        static CODES: [Status; 3] = SERVER_LOST;
        // Failing this, a rank would learn of the server's end only at its next request.
        // SAFETY: `CODES` and `on_loss` are static, so they outlive the registration. The null arguments are optional.
        unsafe { register(CODES.as_ptr(), CODES.len(), ptr::null(), 0, on_loss, ptr::null(), ptr::null()) };
        Ok(this)
    }

    pub(super) fn rank(&self) -> u32 {
        self.me.rank
    }

    pub(super) fn put(&self, key: &CStr, bytes: &[u8]) -> Result<(), Status> {
        let bytes = Bytes { start: bytes.as_ptr(), length: bytes.len() };
        // SAFETY: the library copies the key and the bytes before it returns.
        check(unsafe { (self.put)(GLOBAL_SCOPE, key.as_ptr(), &Value { kind: BYTE_OBJECT, data: Data { bytes } }) })
    }

    /// Hands the server what has been put.
    pub(super) fn commit(&self) -> Result<(), Status> {
        // SAFETY: `PMIx_Commit` takes no pointers, and `start` has initialized the library.
        check(unsafe { (self.commit)() })
    }

    /// Enters a barrier of the whole job, which collects all ranks' values on each host. `done` tells of its end.
    pub(super) fn fence(&self, done: Callback) -> Result<(), Status> {
        static COLLECT: Info = Info::flag(b"pmix.collect");
        // SAFETY: a null process array means the whole job. `COLLECT` is static, so it outlives the asynchronous call.
        match unsafe { (self.fence)(ptr::null(), 0, &COLLECT, 1, done, ptr::null_mut()) } {
            OPERATION_SUCCEEDED => done(SUCCESS, ptr::null_mut()),
            status => check(status)?,
        }
        Ok(())
    }

    /// Reads what this host already has, never waiting for a rank. A value of another type is `None`.
    pub(super) fn get(&self, rank: u32, key: &CStr) -> Result<Option<Found>, Status> {
        static IMMEDIATE: Info = Info::flag(b"pmix.immediate");
        let mut value = ptr::null_mut();
        // SAFETY: the process name, the key and the option are borrowed for this blocking call, and `value` is
        // writable.
        check(unsafe { (self.get)(&Proc { rank, ..self.me }, key.as_ptr(), &IMMEDIATE, 1, &mut value) })?;
        // SAFETY: after a successful get, `kind` says which field of the union is set. The caller owns the value and
        // its bytes, which libpmix took from `malloc`.
        unsafe {
            let found = value.as_ref().and_then(|value| value.take());
            libc::free(value.cast());
            Ok(found)
        }
    }

    pub(super) fn abort(&self, code: i32) {
        // SAFETY: the message is a static C string, and a null process array means the whole job.
        unsafe { (self.abort)(code, c"MPI_Abort".as_ptr(), ptr::null(), 0) };
    }

    pub(super) fn finalize(&self) -> Result<(), Status> {
        // SAFETY: `start` has initialized the library, and a null array of length 0 means no options.
        check(unsafe { (self.finalize)(ptr::null(), 0) })
    }
}

fn check(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

extern "C" fn on_loss(
    _: usize,
    _: Status,
    _: Opaque,
    _: Opaque,
    _: usize,
    _: Opaque,
    _: usize,
    acknowledge: Option<Acknowledge>,
    context: *mut c_void,
) {
    super::server_lost();
    if let Some(acknowledge) = acknowledge {
        // SAFETY: libpmix passed this callback and context to be called once from the handler. No results are added.
        unsafe { acknowledge(EVENT_ACTION_COMPLETE, ptr::null(), 0, ptr::null(), ptr::null(), context) };
    }
}

/// Takes the library that the user names, or the system's, or else the one that the launcher has loaded, as Open MPI
/// bundles its own.
fn load() -> Result<Library, libloading::Error> {
    // SAFETY: loading libpmix has no preconditions. Its plug-ins need its symbols to be global.
    let open = |path: &str| unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
    if let Some(path) = env::var(PMIX_LIBRARY_VARIABLE).ok().filter(|path| !path.trim().is_empty()) {
        return open(&path);
    }
    open("libpmix.so.2").or_else(|error| {
        let maps =
            fs::read_to_string(format!("/proc/{}/maps", std::os::unix::process::parent_id())).unwrap_or_default();
        let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        paths.find(|path| path.contains("/libpmix.so.2")).map_or(Err(error), open)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kinds are `PMIX_INT`, as which Slurm gives a heterogeneous job's `appnum`, `PMIX_UINT32` and `PMIX_FLOAT`.
    #[test]
    fn a_number_may_be_signed() {
        // SAFETY: each of these kinds has four bytes, and none of `malloc`'s.
        let take = |kind| unsafe { Value { kind, data: Data { number: 3 } }.take() };
        assert!(matches!([6, 14, 16].map(take), [Some(Found::Number(3)), Some(Found::Number(3)), None]));
    }
}
