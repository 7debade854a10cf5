//! Info objects. They belong to no instance, so they work before `MPI_Init` and after `MPI_Finalize`.

use std::os::unix::ffi::OsStringExt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use crate::error::{Class, Error, Result};

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// Keys and their values, in the order in which the keys were first set. Any thread may use it at any time.
#[derive(Default)]
pub struct Info(Mutex<Pairs>);

impl Clone for Info {
    fn clone(&self) -> Self {
        Self(self.pairs().clone().into())
    }
}

impl Info {
    fn pairs(&self) -> MutexGuard<'_, Pairs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        self.pairs().iter().find(|(known, _)| known == key.as_ref()).map(|(_, value)| value.clone())
    }

    /// Adds a key, or changes its value.
    pub fn set(&self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        let (mut pairs, key) = (self.pairs(), key.into());
        match pairs.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value.into(),
            None => pairs.push((key, value.into())),
        }
    }

    /// Removes a key, which must be there.
    pub fn delete(&self, key: &[u8]) -> Result<()> {
        let mut pairs = self.pairs();
        let missing =
            || Error::new(Class::InfoNoKey, format_args!("the info object has no key \"{}\"", key.escape_ascii()));
        let index = pairs.iter().position(|(known, _)| known == key).ok_or_else(missing)?;
        pairs.remove(index);
        Ok(())
    }

    /// The number of keys.
    pub fn key_count(&self) -> usize {
        self.pairs().len()
    }

    /// The key at place `n`, counted from 0.
    pub fn nth_key(&self, n: usize) -> Result<Vec<u8>> {
        let pairs = self.pairs();
        let missing = || Error::new(Class::Arg, format_args!("n is {n}, but the info object has {} keys", pairs.len()));
        pairs.get(n).map(|(key, _)| key.clone()).ok_or_else(missing)
    }

    /// `MPI_INFO_ENV`: how this process was started, with the job's size if that is known yet. Each value is cut at
    /// `max_value_len` bytes.
    pub fn environment(job_size: Option<u32>, max_value_len: usize) -> Self {
        let (info, system) = (Self::default(), rustix::system::uname());
        let set = |key: &str, value: &[u8]| info.set(key, &value[..value.len().min(max_value_len)]);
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
        if let Some(size) = job_size {
            set("maxprocs", size.to_string().as_bytes());
        }
        info
    }
}
