//! Communicators.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::{Class, Error, Result, Universe, raw};

/// A group of ranks with a space of messages of its own. It cannot be used after its [`Universe`] has gone.
///
/// # Threads
/// Sends and receives take `&self`, so threads can share a communicator for them. All ranks must start a communicator's
/// collectives in one order, so those take `&mut self`; give each thread a [`dup`](Self::dup).
///
#[doc = example!(
    "let mut other = world.dup()?;"
    "std::thread::scope(|scope| {"
    "    let thread = scope.spawn(|| other.barrier());"
    "    world.barrier()?;"
    "    thread.join().unwrap()"
    "})?;"
)]
///
/// # Lengths
/// A collective checks its slices' lengths first. If one is wrong, it returns an error and takes no part, and the other
/// ranks go on waiting. An argument that means something only on the root is ignored elsewhere, and may be empty there.
/// The blocks that `counts` describe lie end to end, in rank order, and fill their slice.
pub struct Communicator<'u> {
    pub(crate) raw: Arc<raw::Comm>,
    universe: PhantomData<&'u Universe>,
}

impl Communicator<'_> {
    /// `raw` must have no other handle that can start collectives.
    pub(crate) fn new(raw: Arc<raw::Comm>) -> Self {
        Self { raw, universe: PhantomData }
    }

    /// The caller's place in it, from 0.
    ///
    #[doc = example!("assert!(world.rank() < world.size());")]
    #[inline]
    pub fn rank(&self) -> usize {
        self.raw.rank() as usize
    }

    /// The number of ranks in it.
    ///
    #[doc = example!("let right = (world.rank() + 1) % world.size();")]
    #[inline]
    pub fn size(&self) -> usize {
        self.raw.size() as usize
    }

    /// A communicator of the same ranks, whose messages never match this one's. This is a collective.
    ///
    #[doc = example!("assert_eq!(world.dup()?.rank(), world.rank());")]
    pub fn dup(&mut self) -> Result<Self> {
        Ok(Self::new(self.raw.dup()?.into()))
    }

    /// The communicator of the ranks that give the same `color`, ordered by `key` and then by their rank here. A rank that
    /// gives no color gets none. This is a collective.
    ///
    #[doc = example!(
        "let row = world.split(Some(rank / 4), 0)?.unwrap();"
        "assert_eq!(row.rank(), rank % 4);"
    )]
    pub fn split(&mut self, color: Option<usize>, key: i32) -> Result<Option<Self>> {
        let too_great = |_| Error::new(Class::Arg, format_args!("the color is out of range; use 0 to {}", u32::MAX));
        let color = color.map(u32::try_from).transpose().map_err(too_great)?;
        Ok(self.raw.split(color, key)?.map(|comm| Self::new(comm.into())))
    }

    /// Ends every process of the job. The launcher exits with `status`.
    ///
    #[doc = example!(
        "if let Err(error) = world.barrier() {"
        "    eprintln!(\"rank {rank}: {error}\");"
        "    world.abort(1);"
        "}"
    )]
    pub fn abort(&self, status: i32) -> ! {
        raw::abort(status, None)
    }

    /// `rank` as the core takes it. `class` says whether it is a root.
    #[inline(always)]
    pub(crate) fn member(&self, rank: usize, class: Class) -> Result<u32> {
        if rank < self.size() { Ok(rank as u32) } else { Err(self.no_member(rank, class)) }
    }

    #[cold]
    fn no_member(&self, rank: usize, class: Class) -> Error {
        let role = if class == Class::Root { "root" } else { "rank" };
        Error::new(class, format_args!("{role} {rank} is out of range; use 0 to {}", self.size() - 1))
    }
}

impl fmt::Debug for Communicator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}
