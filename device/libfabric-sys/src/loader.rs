//! Loading libfabric at run time.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;
use std::sync::OnceLock;

use crate::{API_VERSION, fi_fabric_attr, fi_info, fid_fabric};

/// libfabric's exported functions, at the symbol versions that match the bindings. It is never unloaded.
#[derive(Debug)]
pub struct Library {
    /// `fi_getinfo(version, node, service, flags, hints, info)`.
    pub getinfo:
        unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int,
    /// `fi_freeinfo(info)`.
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    /// `fi_dupinfo(info)`. Given null it makes an empty `fi_info`, which is the only way to allocate one.
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    /// `fi_fabric(attr, fabric, context)`.
    pub fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    /// `fi_version()`: the library's major version in the high 16 bits, and its minor one in the low.
    pub version: extern "C" fn() -> u32,
    /// `fi_strerror(code)`, for a positive code.
    pub strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    /// The file that was loaded.
    pub path: PathBuf,
}

/// Why libfabric cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "cannot load libfabric: {reason}; install libfabric 1.17 or later (package libfabric1 on Debian and Ubuntu, \
     libfabric elsewhere), or add the folder that holds it to LD_LIBRARY_PATH"
)]
pub struct LoadError {
    reason: String,
}

/// Loads `libfabric.so.1` from wherever the dynamic linker finds it.
pub fn load() -> Result<&'static Library, LoadError> {
    load_from("libfabric.so.1")
}

/// Loads libfabric from a path, or by a file name for the dynamic linker to find.
///
/// A process holds one libfabric: once a call has succeeded, later ones return the same library whatever they name.
pub fn load_from(name: impl AsRef<OsStr>) -> Result<&'static Library, LoadError> {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    // Two loads at once could each save the handlers that the other's has installed.
    static LOADING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _guard = LOADING.lock();
    match LIBRARY.get() {
        Some(library) => Ok(library),
        None => match open(name.as_ref()) {
            Ok(library) => Ok(LIBRARY.get_or_init(|| library)),
            Err(reason) => Err(LoadError { reason }),
        },
    }
}

fn open(name: &OsStr) -> Result<Library, String> {
    let file = CString::new(name.as_bytes()).map_err(|_| format!("{name:?} is not a file name"))?;
    // SAFETY: the name is a C string, and libfabric's constructors ask nothing of the caller.
    let handle = keeping_signal_handlers(|| unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) });
    if handle.is_null() {
        return Err(linker_error());
    }
    // SAFETY: the handle is open, and each field's type is its function's prototype at that symbol version.
    let library = unsafe {
        Library {
            getinfo: symbol(handle, c"fi_getinfo", c"FABRIC_1.3")?,
            freeinfo: symbol(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
            dupinfo: symbol(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
            fabric: symbol(handle, c"fi_fabric", c"FABRIC_1.1")?,
            version: symbol(handle, c"fi_version", c"FABRIC_1.0")?,
            strerror: symbol(handle, c"fi_strerror", c"FABRIC_1.0")?,
            path: file_holding(symbol(handle, c"fi_version", c"FABRIC_1.0")?).unwrap_or_else(|| name.into()),
        }
    };
    match (library.version)() {
        API_VERSION.. => Ok(library),
        old => Err(format!("{} is version {}.{}", library.path.display(), old >> 16, old & 0xffff)),
    }
}

/// # Safety
///
/// `handle` must come from `dlopen`, and `T` must be a pointer that suits the symbol.
unsafe fn symbol<T>(handle: *mut c_void, name: &CStr, version: &CStr) -> Result<T, String> {
    // SAFETY: the handle is one that `dlopen` has returned, and both names are C strings.
    let address = unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) };
    // SAFETY: the address is not null, and `T` is the type of pointer that this symbol has.
    if address.is_null() { Err(linker_error()) } else { Ok(unsafe { mem::transmute_copy(&address) }) }
}

fn linker_error() -> String {
    // SAFETY: `dlerror` returns null or a C string that lasts until this thread next calls the linker.
    let text = unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
    text.unwrap_or(c"the dynamic linker gave no reason").to_string_lossy().into_owned()
}

fn file_holding(address: *const c_void) -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` only compares the address, and on success fills `info`, whose file name is a C string.
    let name = unsafe {
        (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| CStr::from_ptr(info.assume_init().dli_fname))
    };
    Some(OsStr::from_bytes(name?.to_bytes()).into())
}

/// The signals that the constructors of libinfinipath and libpsm2 take over.
const HIJACKED: [c_int; 6] = [libc::SIGINT, libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGSEGV, libc::SIGTERM];

/// Undoes what `load` does to signal handlers. Debian's libfabric pulls in libinfinipath, whose handlers turn a crash
/// or a SIGTERM into exit status 1 and leave a file in the working folder.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    let saved = HIJACKED.map(|signal| (signal, disposition(signal)));
    let loaded = load();
    for (signal, action) in saved {
        // SAFETY: this is the action that the signal had a moment ago.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    loaded
}

fn disposition(signal: c_int) -> libc::sigaction {
    let mut action = MaybeUninit::zeroed();
    // SAFETY: with no new action the call only writes the old one, and all zeroes is a valid action too.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One test, because a process loads libfabric once.
    #[test]
    fn loading_explains_failure_and_leaves_signals_alone() {
        let missing = load_from("libfabric-absent.so.1").unwrap_err().to_string();
        assert!(["libfabric-absent.so.1", "libfabric1", "LD_LIBRARY_PATH"].iter().all(|word| missing.contains(word)));
        assert!(load_from("libm.so.6").unwrap_err().to_string().contains("fi_getinfo"));

        let handlers = || (1..32).map(|signal| disposition(signal).sa_sigaction).collect::<Vec<_>>();
        let before = handlers();
        let library = load().unwrap();
        assert_eq!(handlers(), before);
        assert!(library.path.is_file());

        // SAFETY: null asks for an empty `fi_info` with all its attributes, which is freed once.
        unsafe {
            let info = (library.dupinfo)(ptr::null());
            assert_eq!((*(*info).ep_attr).type_, crate::FI_EP_UNSPEC);
            (library.freeinfo)(info);
        }
    }
}
