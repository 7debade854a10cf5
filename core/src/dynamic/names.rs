//! Published names. Each is a symbolic link, whose text is the port's name, in a folder that only the user can read.
//!
//! That works under every launcher, and on every host that shares the folder. By default a *family* has a folder to itself:
//! a job, and all that it and they spawn.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{env, fs, io};

use crate::error::{Class, Error, Result};
use crate::instance::Instance;

static FAMILY: OnceLock<u64> = OnceLock::new();

pub(super) fn join_family(family: u64) {
    FAMILY.get_or_init(|| family);
}

pub(super) fn family(instance: &Instance) -> u64 {
    *FAMILY.get_or_init(|| instance.device().job_id())
}

fn link_of(instance: &Instance, service: &[u8]) -> PathBuf {
    // A service's name may be longer than a file's, and hold any byte.
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(service);
    let name = format!("v1-{}-{digest:016x}", hex::encode(&service[..service.len().min(64)]));
    let (user, family) = (rustix::process::geteuid().as_raw(), family(instance));
    match &instance.meeting_settings().names_folder {
        Some(folder) => folder.join(format!("rankwise-names-{user}")).join(name),
        None => env::home_dir().unwrap_or_default().join(format!(".cache/rankwise/names/{family:016x}")).join(name),
    }
}

/// The links that this process has made, with their ports.
fn published() -> MutexGuard<'static, BTreeMap<PathBuf, Vec<u8>>> {
    static PUBLISHED: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    PUBLISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn withdraw(link: &Path) -> io::Result<()> {
    fs::remove_file(link)?;
    // It stays if it has other names.
    let _ = link.parent().map(fs::remove_dir);
    Ok(())
}

/// Withdraws the names that this process has published, unless others have replaced them.
pub fn withdraw_names() {
    for (link, port) in std::mem::take(&mut *published()) {
        if fs::read_link(&link).is_ok_and(|text| text.as_os_str().as_bytes() == port) {
            let _ = withdraw(&link);
        }
    }
}

fn publish_at(link: &Path, port: &[u8]) -> io::Result<()> {
    let folder = link.parent().expect("a link is in a folder");
    loop {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if fs::symlink_metadata(folder).is_ok_and(|folder| folder.uid() != rustix::process::geteuid().as_raw()) {
            return Err(io::Error::other("the folder is another user's"));
        }
        match symlink(OsStr::from_bytes(port), link) {
            // Another process has just removed the folder with its last name.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !port.is_empty() => {}
            result => return result,
        }
    }
}

/// `MPI_Publish_name`. The name lasts until it is withdrawn, or this process finalizes.
pub fn publish_name(instance: &Instance, service: &[u8], port: &[u8]) -> Result<()> {
    let (link, service) = (link_of(instance, service), service.escape_ascii());
    publish_at(&link, port).map_err(|error| {
        let (path, remedy) = (link.display(), "set RANKWISE_NAMES to a folder that all hosts share");
        match error.kind() {
            io::ErrorKind::AlreadyExists => Error::new(
                Class::Service,
                format_args!(
                    "\"{service}\" is published already; unpublish it, or delete {path} if its job has been killed"
                ),
            ),
            _ => Error::new(Class::Service, format_args!("cannot publish \"{service}\" as {path}: {error}; {remedy}")),
        }
    })?;
    published().insert(link, port.to_vec());
    Ok(())
}

/// `MPI_Lookup_name`.
pub fn lookup_name(instance: &Instance, service: &[u8]) -> Result<Vec<u8>> {
    let link = link_of(instance, service);
    let is_own = fs::symlink_metadata(&link).is_ok_and(|link| link.uid() == rustix::process::geteuid().as_raw());
    fs::read_link(link).ok().filter(|_| is_own).map(|port| port.into_os_string().into_vec()).ok_or_else(|| {
        let remedy = "to find another job's names, give both jobs the same folder in RANKWISE_NAMES";
        Error::new(Class::Name, format_args!("nobody has published \"{}\"; {remedy}", service.escape_ascii()))
    })
}

/// `MPI_Unpublish_name`.
pub fn unpublish_name(instance: &Instance, service: &[u8]) -> Result<()> {
    let link = link_of(instance, service);
    published().remove(&link);
    withdraw(&link)
        .map_err(|_| Error::new(Class::Service, format_args!("\"{}\" is not published", service.escape_ascii())))
}
