//! One process's descriptor of a file, and what the file system's errors mean in MPI.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rankwise_core::{Class, Error, Result};
use rustix::fs::{CWD, FileType, XattrFlags, fstatfs, mknodat, setxattr, statfs};

use crate::{Mode, lock};

/// What ROMIO takes before a name to choose its driver. All mean the same here.
const PREFIXES: [&str; 8] = ["ufs:", "nfs:", "lustre:", "gpfs:", "panfs:", "pvfs2:", "xfs:", "ime:"];

const NFS: u32 = 0x6969;
const LUSTRE: u32 = 0x0bd0_0bd0;
/// Those, and GPFS, BeeGFS, CephFS, PanFS, SMB and FUSE.
const REMOTE: [u32; 8] = [NFS, LUSTRE, 0x4750_4653, 0x1983_0326, 0x00c3_6400, 0xaad7_aaea, 0xfe53_4d42, 0x6573_5546];

pub(crate) fn path_of(name: &[u8]) -> &Path {
    let bare = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes()));
    Path::new(OsStr::from_bytes(bare.unwrap_or(name)))
}

fn failure(action: impl std::fmt::Display, path: &Path, error: &io::Error) -> Error {
    let (class, remedy) = match error.kind() {
        ErrorKind::NotFound => (Class::NoSuchFile, ""),
        ErrorKind::PermissionDenied => (Class::Access, ""),
        ErrorKind::AlreadyExists => (Class::FileExists, ""),
        ErrorKind::StorageFull => (Class::NoSpace, "; free some space, or write elsewhere"),
        ErrorKind::FileTooLarge => (Class::NoSpace, "; check `ulimit -f`"),
        ErrorKind::QuotaExceeded => (Class::Quota, "; free some space, or write elsewhere"),
        ErrorKind::ReadOnlyFilesystem => (Class::ReadOnly, ""),
        ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy => (Class::FileInUse, ""),
        ErrorKind::InvalidFilename | ErrorKind::NotADirectory | ErrorKind::IsADirectory => (Class::BadFile, ""),
        _ => (Class::Io, ""),
    };
    Error::new(class, format_args!("cannot {action} {path:?}: {error}{remedy}"))
}

/// `MPI_File_delete`.
pub fn delete(name: &[u8]) -> Result<()> {
    fs::remove_file(path_of(name)).map_err(|error| failure("delete", path_of(name), &error))
}

fn retrying<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// On Lustre, makes a new file with these stripes, where 0 is the folder's default. Returns whether it has made one.
fn create_striped(path: &Path, [unit, factor]: [u32; 2]) -> bool {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let is_wanted = [unit, factor] != [0; 2] && statfs(folder).is_ok_and(|it| it.f_type as u32 == LUSTRE);
    // A file that has never been opened has no layout yet.
    is_wanted && mknodat(CWD, path, FileType::RegularFile, 0o666.into(), 0).is_ok() && {
        // `struct lov_user_md_v1`: its magic number, RAID 0, no object, the stripes, and any first target.
        let layout = [LUSTRE, 1, 0, 0, 0, 0, unit, factor.min(2000) | 0xffff << 16].map(u32::to_le_bytes);
        // They are hints, so a refusal leaves the file with the default.
        let _ = setxattr(path, "lustre.lov", layout.as_flattened(), XattrFlags::empty());
        true
    }
}

pub(crate) struct Storage {
    file: fs::File,
    /// It stays right if the program changes folder.
    path: PathBuf,
    is_writable: bool,
    kind: u32,
    /// The size in which the file system prefers to be written: a block, or a stripe.
    pub(crate) block_bytes: u64,
    /// A lock belongs to the descriptor, so it does not keep this process's threads apart.
    locking: Mutex<()>,
}

impl Storage {
    /// One rank opens the file first, with the `stripes` for a new one, and only it may create the file.
    pub(crate) fn open(path: &Path, mode: Mode, stripes: Option<[u32; 2]>) -> Result<Self> {
        let creates = mode.create && stripes.is_some_and(|stripes| !create_striped(path, stripes));
        let flags = if creates { libc::O_CREAT | if mode.exclusive { libc::O_EXCL } else { 0 } } else { 0 };
        let open = || {
            let file = OpenOptions::new().read(mode.read).write(mode.write).custom_flags(flags).open(path)?;
            let (metadata, kind) = (file.metadata()?, fstatfs(&file)?.f_type as u32);
            if metadata.is_dir() {
                return Err(io::Error::from_raw_os_error(libc::EISDIR));
            }
            let (path, block_bytes) = (std::path::absolute(path)?, metadata.blksize());
            Ok(Self { file, path, is_writable: mode.write, kind, block_bytes, locking: Mutex::default() })
        };
        open().map_err(|error| failure("open", path, &error))
    }

    /// Whether each read and write goes over a network.
    pub(crate) fn is_remote(&self) -> bool {
        REMOTE.contains(&self.kind)
    }

    fn attempt<T>(&self, action: impl std::fmt::Display, call: impl FnMut() -> io::Result<T>) -> Result<T> {
        retrying(call).map_err(|error| failure(action, &self.path, &error))
    }

    /// Returns how much it has read, which is less than `into` holds only at the end of the file.
    pub(crate) fn read_at(&self, into: &mut [u8], offset: u64) -> Result<usize> {
        let mut done = 0;
        while done < into.len() {
            let at = offset.wrapping_add(done as u64);
            match self.attempt(format_args!("read at byte {at} of"), || self.file.read_at(&mut into[done..], at))? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    pub(crate) fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        let action = format_args!("write {} bytes at byte {offset} of", data.len());
        self.attempt(action, || self.file.write_all_at(data, offset))
    }

    pub(crate) fn size(&self) -> Result<u64> {
        self.attempt("find the size of", || Ok(self.file.metadata()?.len()))
    }

    pub(crate) fn set_size(&self, size: u64) -> Result<()> {
        self.attempt("set the size of", || self.file.set_len(size))
    }

    pub(crate) fn preallocate(&self, size: i64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        // SAFETY: the call takes no pointer.
        let allocate = || match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size) } {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        };
        self.attempt(format_args!("allocate {size} bytes for"), allocate)
    }

    /// Has what this process wrote reach the storage device.
    pub(crate) fn sync(&self) -> Result<()> {
        // A device such as `/dev/null` has nothing to do it with.
        let sync =
            || self.file.sync_data().or_else(|it| if it.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(it) });
        if self.is_writable { self.attempt("sync", sync) } else { Ok(()) }
    }

    /// Makes what this host and others have written visible to each other. Only NFS needs that, and does it for a lock.
    pub(crate) fn exchange_with_server(&self) -> Result<()> {
        if self.kind == NFS {
            self.sync()?;
            // A mount without locks refreshes its cache only as that ages.
            let _ = self.locked(i64::MAX as u64 - 1..i64::MAX as u64, !self.is_readable(), || Ok(()));
        }
        Ok(())
    }

    fn is_readable(&self) -> bool {
        self.file.read_at(&mut [], 0).is_ok()
    }

    fn set_lock(&self, range: &Range<u64>, kind: libc::c_int) -> io::Result<()> {
        // SAFETY: zeros are a valid `flock`.
        let mut request: libc::flock = unsafe { std::mem::zeroed() };
        (request.l_type, request.l_start, request.l_len) =
            (kind as _, range.start as _, (range.end - range.start) as _);
        // SAFETY: the command takes a `flock`.
        let status = unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLKW, &raw const request) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Runs `body` with a lock on bytes of the file.
    pub(crate) fn locked<T>(
        &self,
        range: Range<u64>,
        is_exclusive: bool,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (_alone, kind) = (lock(&self.locking), if is_exclusive { libc::F_WRLCK } else { libc::F_RDLCK });
        retrying(|| self.set_lock(&range, kind)).map_err(|error| {
            let remedy = "atomic mode needs locks, so mount the file system with them, as Lustre's `flock` option does";
            Error::new(Class::UnsupportedOperation, format_args!("cannot lock {:?}: {error}; {remedy}", self.path))
        })?;
        let result = body();
        self.attempt("unlock", || self.set_lock(&range, libc::F_UNLCK)).and(result)
    }

    /// Reports the errors that a file system holds back until a descriptor is closed.
    pub(crate) fn flush(&self) -> Result<()> {
        let copy = self.attempt("close", || self.file.try_clone())?;
        // SAFETY: the descriptor is this function's own, and is gone whatever the call returns.
        match unsafe { libc::close(copy.into_raw_fd()) } {
            0 => Ok(()),
            _ => Err(failure("close", &self.path, &io::Error::last_os_error())),
        }
    }

    /// A file that is gone already is no error.
    pub(crate) fn delete(&self) -> Result<()> {
        let gone = |error: io::Error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) };
        self.attempt("delete", || fs::remove_file(&self.path).or_else(gone))
    }
}
