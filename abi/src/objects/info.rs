//! The handles of info objects. They work before `MPI_Init` and after `MPI_Finalize`.

use std::sync::OnceLock;

pub use rankwise_core::Info;

use crate::error::Result;
use crate::handle::{Handle, object};
use crate::{Abi, lifecycle};

object!(Info);

impl<A: Abi> Handle<A, Info> {
    /// As [`get`](Self::get), and `MPI_INFO_ENV` too.
    pub(crate) fn readable<'call>(self) -> Result<&'call Info> {
        static ENVIRONMENT: OnceLock<Info> = OnceLock::new();
        let job_size = || lifecycle::started().map(|started| started.instance.job_size());
        let environment = || Info::environment(job_size(), A::MAX_INFO_VAL as usize - 1);
        if self.bits() == A::INFO_ENV { Ok(ENVIRONMENT.get_or_init(environment)) } else { self.get() }
    }

    /// The value of a hint, in an object that may be `MPI_INFO_NULL`.
    pub(crate) fn hint(self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(if self.is_null() { None } else { self.readable()?.get(key) })
    }
}

/// Checks a handle that may be `MPI_INFO_NULL`.
pub fn check_hints<A: Abi>(info: Handle<A, Info>) -> Result {
    if info.is_null() { Ok(()) } else { info.readable().map(drop) }
}
