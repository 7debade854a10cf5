//! What all ranks of a collective must agree on. It travels with the collective's data.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use rankwise_algorithms::{Collective, Root};
use rankwise_datatype::Op;

use crate::{Error, Operation, Origin, Reducer};

/// A collective with its root, operation and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    bytes: u64,
    root: u32,
    collective: u8,
    op: u8,
    /// A digest of the communicator's earlier collectives. Ranks that differ in it take no data from each other.
    pub(crate) past: u16,
}

const NO_OP: u8 = u8::MAX;
const USER_OP: u8 = u8::MAX - 1;
/// Marks a collective that the library makes for itself.
const INNER: u8 = 0x40;

impl Signature {
    /// Stands for the freeing of a communicator, or for finalize.
    pub(crate) const END: Self = Self { bytes: 0, root: 0, collective: 0x80, op: NO_OP, past: 0 };

    /// Between two groups, ranks spell the root differently, may differ in size and need not all give an operation, so
    /// those are left out. So are the sizes of calls with a count for each rank, except in reduce_scatter, where all ranks
    /// give the same list.
    #[inline(always)]
    pub(crate) fn new(operation: &Operation, between_groups: bool, origin: Origin) -> Self {
        let Operation { key, recv_counts, reducer, .. } = operation;
        Self {
            bytes: match key.collective {
                _ if between_groups => 0,
                Collective::ReduceScatter => rustc_hash::FxBuildHasher.hash_one(recv_counts),
                collective if collective.has_counts() || collective.is_neighborhood() => 0,
                _ => key.bytes,
            },
            root: match key.root {
                Root::Rank(root) if !between_groups => root,
                _ => 0,
            },
            collective: key.collective as u8 | if origin == Origin::Program { 0 } else { INNER },
            op: match reducer {
                Some(Reducer::Builtin { op, .. }) if !between_groups => *op as u8,
                Some(Reducer::User(_)) if !between_groups => USER_OP,
                _ => NO_OP,
            },
            past: 0,
        }
    }

    pub(crate) fn is_end(self) -> bool {
        self.collective == Self::END.collective
    }

    /// Checks data that process `peer` sent under the signature `there`, perhaps marked as spoilt by a failure.
    #[inline(always)]
    pub(crate) fn admit(self, there: Self, spoilt: bool, peer: u32) -> Result<(), Box<Error>> {
        if bytemuck::cast::<_, u128>(self) == bytemuck::cast(there) && !spoilt {
            Ok(())
        } else {
            Err(self.refuse(there, peer))
        }
    }

    #[cold]
    fn refuse(self, there: Self, peer: u32) -> Box<Error> {
        Box::new(if self == there { Error::Upstream(peer) } else { Error::Dissent { here: self, there, peer } })
    }

    fn collective(self) -> Option<Collective> {
        Collective::ALL.get(usize::from(self.collective)).copied()
    }

    /// What the user would call it.
    pub(crate) fn name(self) -> &'static str {
        match self.collective() {
            Some(collective) => collective.name(),
            None if self.is_end() => "MPI_Finalize or MPI_Comm_free",
            None => "a call that makes a communicator",
        }
    }

    /// Those of its root, operation and size that it has.
    pub(crate) fn facts(self) -> Vec<String> {
        let Some(collective) = self.collective() else { return Vec::new() };
        let root = collective.is_rooted().then(|| format!("root {}", self.root));
        let op = (self.op != NO_OP).then(|| match Op::ALL.get(usize::from(self.op)) {
            Some(op) => format!("operation MPI_{}", format!("{op:?}").to_uppercase()),
            None => "a user operation".to_owned(),
        });
        let size = match collective {
            Collective::ReduceScatter => Some(format!("counts whose digest is {:016x}", self.bytes)),
            _ if collective.has_counts() || collective.is_neighborhood() || collective == Collective::Barrier => None,
            _ => Some(format!("{} bytes", self.bytes)),
        };
        [root, op, size].into_iter().flatten().collect()
    }

    /// Says how the call at `place` differs between the processes `me` and `peer`, unless only its past does.
    pub(crate) fn contrast(self, there: Self, place: &str, [me, peer]: [u32; 2]) -> Option<String> {
        if self.collective != there.collective {
            return Some(format!("{place} is {} on rank {me}, but {} on rank {peer}", self.name(), there.name()));
        }
        let (here, there) = self.facts().into_iter().zip(there.facts()).find(|(here, there)| here != there)?;
        Some(format!("{} ({place}) has {here} on rank {me}, but {there} on rank {peer}", self.name()))
    }
}

impl std::fmt::Display for Signature {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())?;
        self.facts().iter().try_for_each(|fact| write!(f, ", {fact}"))
    }
}
