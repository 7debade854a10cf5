//! Staging a collective's buffers, which depends on what the collective does with them on this rank.

use rankwise_algorithms::{Collective, Key, Root};
use rankwise_device::{Reducer, Region};

use crate::comm::Comm;
use crate::error::Result;
use crate::memory_type;
use crate::staging::{BounceBuffer, Staging};

/// Whether [`RecvAccess::stage`] has anything to do, for a call whose reducer is kept by other means.
#[inline(always)]
pub(super) fn needs_copies(reducer: Option<&Reducer>, [send, recv]: [&Region; 2]) -> bool {
    memory_type::needs_staging(&[send, recv]) || reducer.is_some() && !(send.is_contiguous() && recv.is_contiguous())
}

/// As [`needs_copies`], for a call that returns before it has ended, and so must also keep a user's function.
#[inline(always)]
pub(super) fn needs_staging(reducer: Option<&Reducer>, buffers: [&Region; 2]) -> bool {
    needs_copies(reducer, buffers) || matches!(reducer, Some(Reducer::User(_)))
}

/// The use that a collective makes of its receive buffer.
#[derive(Clone, Copy)]
pub(super) struct RecvAccess {
    /// Whether what it holds is an input, or may stay in part.
    reads: bool,
    writes: bool,
}

impl RecvAccess {
    pub(super) fn of(comm: &Comm, key: &Key) -> Self {
        let is_root = key.root == if comm.is_inter() { Root::Here } else { Root::Rank(comm.rank()) };
        let only_sends = key.collective == Collective::Bcast && is_root;
        let may_fill_in_part = key.collective.has_counts() && !key.collective.is_reduction();
        Self {
            reads: key.in_place || only_sends || key.collective.is_neighborhood() || may_fill_in_part,
            writes: !only_sends && (key.collective != Collective::Exscan || comm.rank() > 0),
        }
    }

    /// Points `send` and `recv` at packed host copies, where the device cannot use them as they are.
    ///
    /// # Safety
    /// The staging is kept until the collective has ended.
    #[cold]
    pub(super) unsafe fn stage(
        self,
        reducer: Option<&Reducer>,
        [send, recv]: [&mut Region; 2],
    ) -> Result<Option<Box<Staging>>> {
        let packed = reducer.is_some();
        // SAFETY: the staging owns both bounce buffers, and the caller keeps it until the collective has ended.
        let (sent, received) = unsafe {
            (BounceBuffer::substitute(send, packed, true)?, BounceBuffer::substitute(recv, packed, self.reads)?)
        };
        let needed = sent.is_some() || received.is_some() || matches!(reducer, Some(Reducer::User(_)));
        let (output, unchanged) = if self.writes { (received, None) } else { (None, received) };
        Ok(needed.then(|| Staging::of_collective(output, [sent, unchanged], reducer.cloned())))
    }
}
