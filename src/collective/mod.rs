//! Collectives on typed slices. Each is described once, as a [`Call`](call::Call), which is then run, started or kept.

mod blocking;
mod call;
mod owning;
mod shapes;

/// The root of a collective. A rank converts to it, and is all that a communicator of one group takes.
///
#[doc = example!(
    "use rankwise::Root;"
    "let mut side = world.split(Some(rank.min(1)), 0)?.unwrap();"
    "let mut both = side.intercomm_create(0, world, 1 - rank.min(1), 0)?;"
    "let mut order = [rank + 40];"
    "both.bcast(&mut order, if rank == 0 { Root::Here } else { Root::Rank(0) })?;"
    "assert_eq!(order, [40]);"
)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Root {
    /// This rank or, between two groups, this rank of the other group.
    Rank(usize),
    /// Between two groups, the caller: `MPI_ROOT`.
    Here,
    /// Between two groups, another rank of the caller's, so that the caller's buffers are ignored: `MPI_PROC_NULL`.
    Elsewhere,
}

impl From<usize> for Root {
    #[inline]
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}
