//! The job's key, without which nothing from the network is accepted.
//!
//! Rank 0 draws it, and the others get it from the launcher. It crosses the network as it is, so it keeps out other programs
//! and other jobs, but not somebody who can read the job's traffic. Jobs that connect tell each other their
//! keys, and each goes on signing with its own.

use std::hash::{DefaultHasher, Hasher};

use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub(crate) struct JobKey([u8; JobKey::BYTES]);

impl JobKey {
    pub(crate) const BYTES: usize = 8;

    pub(crate) fn draw() -> Result<Self, Error> {
        let mut bytes = [0; Self::BYTES];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).map_err(|errno| {
            Error::Setup(format!("cannot draw the job's key: {errno}; allow the getrandom system call"))
        })?;
        Ok(Self(bytes))
    }

    /// A number for one `purpose` of this process's own, which an outsider cannot guess.
    pub(crate) fn derive(self, purpose: u8) -> u64 {
        let mut hasher = DefaultHasher::new();
        hasher.write(&self.0);
        hasher.write_u8(purpose);
        hasher.finish()
    }

    /// Writes the key at the start of `frame`, and returns the rest.
    #[inline(always)]
    pub(crate) fn prefix(self, frame: &mut [u8]) -> &mut [u8] {
        let (key, rest) = frame.split_at_mut(Self::BYTES);
        key.copy_from_slice(&self.0);
        rest
    }

    /// The key that a frame begins with, and the rest.
    pub(crate) fn split(frame: &[u8]) -> Option<(Self, &[u8])> {
        frame.split_first_chunk().map(|(&key, rest)| (Self(key), rest))
    }

    /// The rest of a frame that begins with the key.
    #[inline(always)]
    pub(crate) fn check(self, frame: &[u8]) -> Option<&[u8]> {
        frame
            .split_first_chunk()
            .filter(|&(&key, _)| u64::from_ne_bytes(key) == u64::from_ne_bytes(self.0))
            .map(|(_, rest)| rest)
    }
}
