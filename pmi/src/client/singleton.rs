//! Singleton start-up: a job of one rank, with no launcher.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;

use super::{Client, abort_exit_status, check_key, print_abort_message};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Singleton {
    values: HashMap<String, Vec<u8>>,
}

impl Client for Singleton {
    fn rank(&self) -> u32 {
        0
    }

    fn size(&self) -> u32 {
        1
    }

    fn hosts(&mut self) -> Result<Vec<u32>> {
        Ok(vec![0])
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        check_key(key)?;
        self.values.insert(key.to_owned(), value.to_vec());
        Ok(())
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>> {
        check_key(key)?;
        self.values.get(key).filter(|_| rank == 0).cloned().ok_or_else(|| Error::Missing { rank, key: key.to_owned() })
    }

    fn barrier(&mut self) -> Result<()> {
        Ok(())
    }

    fn barrier_enter(&mut self) -> Result<()> {
        Ok(())
    }

    fn barrier_test(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn finalize(&mut self) -> Result<()> {
        Ok(())
    }

    fn rejoin(&mut self) -> Result<()> {
        Ok(())
    }

    fn abort(&mut self, code: i32, message: Option<&str>) -> ! {
        if let Some(message) = message {
            print_abort_message(message);
        }
        std::process::exit(abort_exit_status(code).into())
    }
}
