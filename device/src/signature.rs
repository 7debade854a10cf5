//! What all ranks of a collective must agree on. It travels with the collective's data.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use rankwise_algorithms::{Collective, Root};
use rankwise_datatype::Op;

use crate::{Error, Operation, Reducer};

/// A collective with its root, operation and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    bytes: u64,
    root: u32,
    collective: u16,
    op: u16,
}

const NO_OP: u16 = u16::MAX;
const USER_OP: u16 = u16::MAX - 1;

impl Signature {
    /// Between two groups, ranks spell the root differently and may differ in size, so those are left out. So are the
    /// sizes of calls with a count for each rank, except in reduce_scatter, where all ranks give the same list.
    #[inline(always)]
    pub(crate) fn new(Operation { key, recv_counts, reducer, .. }: &Operation, between_groups: bool) -> Self {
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
            collective: key.collective as u16,
            op: match reducer {
                None => NO_OP,
                Some(Reducer::Builtin { op, .. }) => *op as u16,
                Some(Reducer::User(_)) => USER_OP,
            },
        }
    }

    /// Checks data that `rank` sent under the signature `there`, perhaps marked as spoilt by a failure.
    #[inline(always)]
    pub(crate) fn admit(self, there: Self, spoilt: bool, rank: u32) -> Result<(), Box<Error>> {
        if bytemuck::cast::<_, u128>(self) == bytemuck::cast(there) && !spoilt {
            Ok(())
        } else {
            Err(self.refuse(there, rank))
        }
    }

    #[cold]
    fn refuse(self, there: Self, rank: u32) -> Box<Error> {
        Box::new(if self == there { Error::Upstream(rank) } else { Error::Mismatch { here: self, there, rank } })
    }

    /// The first difference, as the beginning of a sentence.
    pub(crate) fn contrast(&self, there: &Self) -> String {
        let differing = self.facts().into_iter().zip(there.facts()).find(|(here, there)| here != there);
        let (here, there) = differing.unwrap_or_default();
        format!("the call has {here} here, but {there}")
    }

    fn facts(self) -> [String; 4] {
        let Self { bytes, root, collective, op } = self;
        let listed = collective == Collective::ReduceScatter as u16;
        let size = if listed { format!("counts whose digest is {bytes:016x}") } else { format!("{bytes} bytes") };
        let collective = Collective::ALL.get(usize::from(collective)).map_or("an unknown collective", |c| c.name());
        let op = Op::ALL.get(usize::from(op)).map_or("a user operation".to_owned(), |op| format!("operation {op:?}"));
        [format!("collective {collective}"), format!("root {root}"), op, size]
    }
}
