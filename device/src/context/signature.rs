//! What all ranks of a collective must agree on. It travels with the collective's data.

use bytemuck::{Pod, Zeroable};
use rankwise_algorithms::Collective;
use rankwise_datatype::Op;
use serde::{Deserialize, Serialize};

use crate::peer::PeerId;

/// A collective with its root, operation and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Signature {
    bytes: u64,
    root: u32,
    collective: u8,
    op: u8,
    /// A digest of the communicator's earlier collectives. Ranks that differ in it take no data from each other.
    pub(crate) history: u16,
}

const NO_OP: u8 = u8::MAX;
const USER_OP: u8 = u8::MAX - 1;
/// The values from here up to [`USER_OP`] are a user's operation with a digest of its element's size.
const FIRST_SIZED_OP: u8 = 127;
/// Marks a collective that the library makes for itself.
const INTERNAL: u8 = 0x40;

impl Signature {
    /// Stands for the freeing of a communicator, or for finalize.
    pub(crate) const END: Self = Self { bytes: 0, root: 0, collective: 0x80, op: NO_OP, history: 0 };

    /// That of a call with these arguments, of which `bytes` and `root` are 0 where ranks need not agree on them. The
    /// operation is `Some(None)` for a user's.
    #[inline(always)]
    pub(crate) fn new(
        collective: Collective,
        bytes: u64,
        root: u32,
        op: Option<Option<Op>>,
        is_internal: bool,
    ) -> Self {
        let collective = collective as u8 | if is_internal { INTERNAL } else { 0 };
        Self { bytes, root, collective, op: op.map_or(NO_OP, |op| op.map_or(USER_OP, |op| op as u8)), history: 0 }
    }

    /// That of the same call with a user's operation, where ranks must also agree on the size of its elements.
    pub(crate) fn with_element_bytes(self, bytes: u64) -> Self {
        Self { op: FIRST_SIZED_OP + (bytes % u64::from(USER_OP - FIRST_SIZED_OP)) as u8, ..self }
    }

    /// As `==`, in one comparison.
    #[inline(always)]
    pub(crate) fn is_same(self, other: Self) -> bool {
        bytemuck::cast::<_, u128>(self) == bytemuck::cast(other)
    }

    pub(crate) fn is_end(self) -> bool {
        self.collective == Self::END.collective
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

    /// Says how the call at `place` differs between the processes `me` and `peer`, unless only its history does.
    pub(crate) fn describe_difference(self, there: Self, place: &str, [me, peer]: [PeerId; 2]) -> Option<String> {
        if self.collective != there.collective {
            return Some(format!("{place} is {} on rank {me}, but {} on rank {peer}", self.name(), there.name()));
        }
        if self.facts() == there.facts() && self.op != there.op {
            return Some(format!(
                "{} ({place}) has datatypes of different sizes on ranks {me} and {peer}",
                self.name()
            ));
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
