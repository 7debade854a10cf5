//! What all ranks of a collective must agree on. It travels with the collective's data.

use bytemuck::{Pod, Zeroable};
use rankwise_algorithms::{Collective, Key, Root};
use rankwise_datatype::Op;

use crate::{Error, Reducer};

/// A collective with its root, operation and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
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
    /// sizes of calls with a count for each rank.
    #[inline]
    pub(crate) fn new(key: &Key, reducer: Option<&Reducer>, between_groups: bool) -> Self {
        let sized = !between_groups && !key.collective.has_counts() && !key.collective.is_neighborhood();
        Self {
            bytes: if sized { key.bytes } else { 0 },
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
    #[inline]
    pub(crate) fn admit(self, there: Self, spoilt: bool, rank: u32) -> Result<(), Box<Error>> {
        if self == there && !spoilt {
            return Ok(());
        }
        Err(Box::new(if self == there { Error::Upstream(rank) } else { Error::Mismatch { here: self, there, rank } }))
    }

    /// The first difference, as the beginning of a sentence.
    pub(crate) fn contrast(&self, there: &Self) -> String {
        let differing = self.facts().into_iter().zip(there.facts()).find(|(here, there)| here != there);
        let (here, there) = differing.unwrap_or_default();
        format!("the call has {here} here, but {there}")
    }

    fn facts(self) -> [String; 4] {
        let Self { bytes, root, collective, op } = self;
        let collective = Collective::ALL.get(usize::from(collective)).map_or("an unknown collective", |c| c.name());
        let op = Op::ALL.get(usize::from(op)).map_or("a user operation".to_owned(), |op| format!("operation {op:?}"));
        [format!("collective {collective}"), format!("root {root}"), op, format!("{bytes} bytes")]
    }
}
