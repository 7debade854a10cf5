//! Access modes.

use rankwise_core::{Result, ensure};

use crate::Direction;

/// How a file is opened. Each field is one of MPI's `MPI_MODE_` flags, and `MPI_MODE_RDWR` is the first two.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the flags' names say it")]
pub struct Mode {
    pub read: bool,
    pub write: bool,
    pub create: bool,
    pub exclusive: bool,
    pub delete_on_close: bool,
    pub sequential: bool,
    pub append: bool,
}

impl Mode {
    pub(crate) fn check(self) -> Result<()> {
        let Self { read, write, create, exclusive, sequential, .. } = self;
        ensure!(read || write, Amode, "give exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR");
        ensure!(write || !create && !exclusive, Amode, "MPI_MODE_RDONLY allows no MPI_MODE_CREATE or MPI_MODE_EXCL");
        ensure!(!(sequential && read && write), Amode, "MPI_MODE_SEQUENTIAL does not go with MPI_MODE_RDWR");
        Ok(())
    }

    /// A number that is equal for equal modes.
    pub(crate) fn bits(self) -> i64 {
        let Self { read, write, create, exclusive, delete_on_close, sequential, append } = self;
        [read, write, create, exclusive, delete_on_close, sequential, append]
            .iter()
            .fold(0, |bits, &it| bits << 1 | i64::from(it))
    }

    pub(crate) fn require(self, direction: Direction, path: &str) -> Result<()> {
        match direction {
            Direction::Read => ensure!(self.read, Access, "{path:?} is open only for writing; use MPI_MODE_RDWR"),
            Direction::Write => ensure!(self.write, ReadOnly, "{path:?} is open only for reading; use MPI_MODE_RDWR"),
        }
        Ok(())
    }

    pub(crate) fn require_random_access(self, path: &str) -> Result<()> {
        ensure!(!self.sequential, UnsupportedOperation, "{path:?} has MPI_MODE_SEQUENTIAL; use its shared pointer");
        Ok(())
    }
}
