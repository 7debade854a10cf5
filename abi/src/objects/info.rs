//! Info objects. They work before `MPI_Init` and after `MPI_Finalize`.

use std::os::unix::ffi::OsStringExt;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{env, fs};

use crate::error::Result;
use crate::handle::{Handle, object};
use crate::{Abi, lifecycle, lock};

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// What an `MPI_Info` leads to: keys and their values, in the order in which the keys were first set.
#[derive(Default)]
pub struct Info(Mutex<Pairs>);

object!(Info);

impl Clone for Info {
    fn clone(&self) -> Self {
        Self(self.pairs().clone().into())
    }
}

impl Info {
    pub(crate) fn pairs(&self) -> MutexGuard<'_, Pairs> {
        lock(&self.0)
    }

    pub(crate) fn value(&self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        self.pairs().iter().find(|(known, _)| known == key.as_ref()).map(|(_, value)| value.clone())
    }

    pub(crate) fn set(&self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        let (mut pairs, key) = (self.pairs(), key.into());
        match pairs.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value.into(),
            None => pairs.push((key, value.into())),
        }
    }

    /// How this process was started, as far as that is known by now. The job's size is known from `MPI_Init` on.
    pub(crate) fn environment<A: Abi>() -> Self {
        let (info, system) = (Self::default(), rustix::system::uname());
        let set = |key: &str, value: &[u8]| info.set(key, &value[..value.len().min(A::MAX_INFO_VAL as usize - 1)]);
        let line = fs::read("/proc/self/cmdline").unwrap_or_default();
        let words: Vec<_> = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0).collect();
        set("command", words[0]);
        if words.len() > 1 {
            set("argv", &words[1..].join(&b' '));
        }
        set("host", system.nodename().to_bytes());
        set("arch", system.machine().to_bytes());
        if let Ok(folder) = env::current_dir() {
            set("wdir", &folder.into_os_string().into_vec());
        }
        if let Some(started) = lifecycle::started() {
            set("maxprocs", started.runtime.world().size().to_string().as_bytes());
        }
        info
    }
}

impl<A: Abi> Handle<A, Info> {
    /// As [`get`](Self::get), and `MPI_INFO_ENV` too.
    pub(crate) fn readable<'call>(self) -> Result<&'call Info> {
        static ENVIRONMENT: OnceLock<Info> = OnceLock::new();
        if self.bits() == A::INFO_ENV { Ok(ENVIRONMENT.get_or_init(Info::environment::<A>)) } else { self.get() }
    }

    /// The value of a hint, in an object that may be `MPI_INFO_NULL`.
    pub(crate) fn hint(self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(if self.is_null() { None } else { self.readable()?.value(key) })
    }
}

/// Checks a handle that may be `MPI_INFO_NULL`.
pub fn check_hints<A: Abi>(info: Handle<A, Info>) -> Result {
    if info.is_null() { Ok(()) } else { info.readable().map(drop) }
}
