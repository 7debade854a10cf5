//! The PMI connection to whatever started the job.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use rankwise_pmi::{Client, spawn};

use super::abort;
use crate::error::Error;

/// A handle on the job's launcher. Clones share one connection.
#[derive(Clone)]
pub struct Launcher {
    client: Arc<Mutex<Box<dyn Client>>>,
    /// This process's rank in the job.
    pub rank: u32,
    /// The number of processes in the job.
    pub size: u32,
    /// Which of the job's programs this process runs, counted from 0.
    pub appnum: u32,
    /// How many processes the launcher has room for, if it says.
    pub universe_size: Option<u32>,
}

impl Launcher {
    /// Joins the job that the environment describes. A process can do so once.
    pub fn connect() -> Result<Self, Error> {
        let client = rankwise_pmi::connect()?;
        Ok(Self {
            rank: client.rank(),
            size: client.size(),
            appnum: client.appnum(),
            universe_size: client.universe_size(),
            client: Arc::new(Mutex::new(client)),
        })
    }

    /// Tells the launcher that this process, which has started no device, may exit.
    pub fn leave(&self) -> Result<(), Error> {
        Ok(self.lock().finalize()?)
    }

    /// Joins the job again after a device has finalized.
    pub fn rejoin(&self) -> Result<(), Error> {
        Ok(self.lock().rejoin()?)
    }

    /// What the process that has spawned this job has left for it, if one has.
    pub fn parent(&self) -> Option<Vec<u8>> {
        // A program that a spawned rank starts inherits the variable, but has no such key.
        std::env::var_os(spawn::SPAWNED_VARIABLE).and_then(|_| self.lock().get(0, spawn::PARENT_KEY).ok())
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Box<dyn Client>> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The client, unless another thread is using it, perhaps for a look-up that blocks.
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, Box<dyn Client>>> {
        match self.client.try_lock() {
            Ok(client) => Some(client),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Becomes readable when a barrier ends, a notice comes or the launcher goes.
    pub(crate) fn fd(&self) -> Option<RawFd> {
        self.lock().descriptor().map(|fd| fd.as_raw_fd())
    }

    /// Ends the whole job with `status`. A `message` is shown with this process's rank and host.
    pub fn abort(&self, status: i32, message: Option<&str>) -> ! {
        let host = rustix::system::uname();
        let message = message
            .map(|text| format!("rankwise: rank {} on {}: {text}", self.rank, host.nodename().to_string_lossy()));
        abort::prepare(status);
        self.lock().abort(status, message.as_deref())
    }

    /// As [`abort`](Self::abort), for a process that has not joined a job or has left it. Only that process ends.
    pub fn abort_outside_job(status: i32, message: Option<&str>) -> ! {
        abort::prepare(status);
        if let Some(message) = message {
            eprintln!("rankwise: {message}");
        }
        std::process::exit(status)
    }
}
