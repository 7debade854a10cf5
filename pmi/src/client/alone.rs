//! A job of one rank, with no launcher.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;

use super::{Client, check_key, exit_status, print_last_words};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Alone {
    values: HashMap<String, Vec<u8>>,
}

impl Client for Alone {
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

    fn abort(&mut self, code: i32, message: Option<&str>) -> ! {
        if let Some(message) = message {
            print_last_words(message);
        }
        std::process::exit(exit_status(code).into())
    }
}
