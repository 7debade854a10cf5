//! The conditions of a tuning file, and what they mean for a call.
//!
//! A condition must have one answer on all ranks. One that might not is skipped: it matches nothing.

use rankwise_cvars::{Kind, Size, nearest};

use crate::Collective::{self, *};
use crate::{Call, Form, Group, Level, Restriction, Root, Scope};

/// Something about a call that is a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quantity {
    CommSize,
    RanksPerNode,
    AverageBytes,
    TotalBytes,
    Count,
}

/// Something about a call that is so or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Property {
    Commutative,
    BuiltinOp,
    InPlace,
    BlockRegular,
    NodeConsecutive,
    MultiThreaded,
    Reproducible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hierarchy {
    Parent,
    NodeRoots,
    Node,
    Flat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Any,
    Collective(Collective, Form),
    Scope(Scope),
    Hierarchy(Hierarchy),
    Is(Property, bool),
    Below(Quantity, u64),
    SizeIsPowerOfTwo,
    OneNode,
    CountBelowPowerOfTwo,
}

const QUANTITIES: [(&str, Quantity); 5] = [
    ("comm_size", Quantity::CommSize),
    ("comm_avg_ppn", Quantity::RanksPerNode),
    ("avg_msg_size", Quantity::AverageBytes),
    ("total_msg_size", Quantity::TotalBytes),
    ("count", Quantity::Count),
];

/// Every key that holds no number.
fn fixed_keys() -> impl Iterator<Item = (String, Condition)> {
    let properties = [
        ("is_commutative", Property::Commutative),
        ("is_op_built_in", Property::BuiltinOp),
        ("is_sendbuf_inplace", Property::InPlace),
        ("is_block_regular", Property::BlockRegular),
        ("is_node_consecutive", Property::NodeConsecutive),
        ("is_multi_threaded", Property::MultiThreaded),
        ("is_reproducible", Property::Reproducible),
    ];
    let others = [
        ("any", Condition::Any),
        ("comm_type=intra", Condition::Scope(Scope::Intra)),
        ("comm_type=inter", Condition::Scope(Scope::Inter)),
        ("comm_size=pow2", Condition::SizeIsPowerOfTwo),
        ("comm_size=node_comm_size", Condition::OneNode),
        ("count<pow2", Condition::CountBelowPowerOfTwo),
        ("comm_hierarchy=parent", Condition::Hierarchy(Hierarchy::Parent)),
        ("comm_hierarchy=node_roots", Condition::Hierarchy(Hierarchy::NodeRoots)),
        ("comm_hierarchy=node", Condition::Hierarchy(Hierarchy::Node)),
        ("comm_hierarchy=flat", Condition::Hierarchy(Hierarchy::Flat)),
    ];
    let properties = properties.into_iter().flat_map(|(name, property)| {
        [("yes", true), ("no", false)].map(|(word, wanted)| (format!("{name}={word}"), Condition::Is(property, wanted)))
    });
    let collectives = selectable()
        .map(|(name, collective, form)| (format!("collective={name}"), Condition::Collective(collective, form)));
    others.into_iter().map(|(key, condition)| (key.into(), condition)).chain(properties).chain(collectives)
}

/// What a tuning file can choose algorithms for: `bcast`, `ibcast` and so on.
pub(super) fn selectable() -> impl Iterator<Item = (String, Collective, Form)> {
    let forms =
        |collective| [Form::Blocking, Form::Nonblocking].map(|form| (form.name_of(collective), collective, form));
    Collective::ALL.into_iter().flat_map(forms)
}

/// The grammar of conditions.
pub(super) struct Grammar {
    fixed: Vec<(String, Condition)>,
}

impl Grammar {
    pub(super) fn new() -> Self {
        Self { fixed: fixed_keys().collect() }
    }

    /// The condition that `key`, in lower case and without spaces, spells; or what is wrong with it.
    pub(super) fn parse(&self, key: &str) -> Result<Condition, String> {
        if let Some(&(_, condition)) = self.fixed.iter().find(|(known, _)| known == key) {
            return Ok(condition);
        }
        if key.ends_with("=any") {
            return Ok(Condition::Any);
        }
        let (name, test) = key.split_at(key.find(['<', '=', '>']).unwrap_or(key.len()));
        let Some(&(_, quantity)) = QUANTITIES.iter().find(|(known, _)| *known == name) else {
            let numeric = QUANTITIES.iter().map(|(known, _)| format!("{known}{test}"));
            let known = self.fixed.iter().map(|(known, _)| known.clone()).chain(numeric);
            return Err(format!("no such condition; the nearest is \"{}\"", nearest(key, known).unwrap_or_default()));
        };
        let bound = test.strip_prefix('<').ok_or("only < and <= compare numbers; let a later \"any\" take the rest")?;
        let (number, inclusive) = bound.strip_prefix('=').map_or((bound, 0), |number| (number, 1));
        let number = Size::ANY.parse(number).ok_or("the bound is not a number such as 8, 4096, 64k or 2M")?;
        Ok(Condition::Below(quantity, number.saturating_add(inclusive)))
    }
}

/// What is fixed for all calls of one collective on one communicator.
pub(super) struct Situation<'a> {
    pub(super) collective: Collective,
    pub(super) form: Form,
    pub(super) group: &'a Group<'a>,
    pub(super) reproducible: bool,
}

impl Condition {
    /// Whether it could hold on some ranks of a call of `collective` and not on others.
    pub(super) fn could_split(self, collective: Collective) -> bool {
        match self {
            Self::Below(Quantity::AverageBytes | Quantity::TotalBytes | Quantity::Count, _)
            | Self::CountBelowPowerOfTwo => {
                matches!(collective, Gatherv | Scatterv | Alltoallv | Alltoallw) || collective.is_neighborhood()
            }
            Self::Is(Property::InPlace, _) => {
                !matches!(collective, Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw | Allreduce)
            }
            _ => false,
        }
    }

    /// Its answer for every call in `situation`, unless that depends on the call.
    pub(super) fn settled(self, situation: &Situation) -> Option<bool> {
        let group = situation.group;
        // Two groups must answer alike, and neither knows the other's hosts: they count as one rank to a host.
        let size = group.size().max(group.remote_size.unwrap_or(0));
        let hosts = if group.remote_size.is_some() { size } else { group.nodes.node_count() };
        Some(match self {
            _ if self.could_split(situation.collective) => false,
            Self::Any => true,
            Self::Collective(collective, form) => (collective, form) == (situation.collective, situation.form),
            Self::Scope(scope) => scope == Scope::of(group),
            Self::Hierarchy(wanted) => {
                wanted
                    == match group.level {
                        Level::Whole if 1 < hosts && hosts < size => Hierarchy::Parent,
                        Level::Whole => Hierarchy::Flat,
                        Level::Leaders => Hierarchy::NodeRoots,
                        Level::Node => Hierarchy::Node,
                    }
            }
            Self::Is(Property::NodeConsecutive, wanted) => wanted == (hosts == size || group.nodes.is_consecutive()),
            // Ranks may ask for different levels of threading, and plans do not depend on it.
            Self::Is(Property::MultiThreaded, wanted) => !wanted,
            Self::Is(Property::Reproducible, wanted) => wanted == situation.reproducible,
            Self::Is(Property::Commutative, wanted) if situation.reproducible => !wanted,
            Self::Below(Quantity::CommSize, bound) => u64::from(size) < bound,
            Self::Below(Quantity::RanksPerNode, bound) => u64::from(size / hosts) < bound,
            Self::SizeIsPowerOfTwo => size.is_power_of_two(),
            Self::OneNode => hosts == 1,
            Self::Is(..) | Self::Below(..) | Self::CountBelowPowerOfTwo => return None,
        })
    }

    /// Its answer for `call`, where it is not [`settled`](Self::settled).
    pub(super) fn holds_for(self, call: &Call) -> bool {
        let below = |quantity, bound| measure(quantity, call).is_some_and(|value| value < bound);
        match self {
            Self::Is(Property::Commutative, wanted) => wanted == call.key.commutative,
            Self::Is(Property::BuiltinOp, wanted) => wanted == call.key.builtin_op,
            Self::Is(Property::InPlace, wanted) => wanted == call.key.in_place,
            Self::Is(Property::BlockRegular, wanted) => {
                let shared = call.key.collective == ReduceScatter && call.group.remote_size.is_none();
                wanted == (!shared || Restriction::EqualShares.is_met_by(call))
            }
            Self::Below(quantity, bound) => below(quantity, bound),
            Self::CountBelowPowerOfTwo => below(Quantity::Count, 1 << call.group.size().max(call.far_size()).ilog2()),
            _ => unreachable!("{self:?} is settled for a communicator"),
        }
    }
}

/// A size or count, if all ranks know it. Outside reductions, ranks may use different types, so a count is of bytes.
fn measure(quantity: Quantity, call: &Call) -> Option<u64> {
    let (average, total) = message_sizes(call)?;
    Some(match quantity {
        Quantity::TotalBytes => total,
        Quantity::Count if call.key.collective == ReduceScatter => total / call.element_bytes(),
        Quantity::Count => average / call.element_bytes(),
        _ => average,
    })
}

/// The bytes of one rank's block, on average, and of all ranks' together.
pub(crate) fn message_sizes(call: &Call) -> Option<(u64, u64)> {
    let (key, local) = (&call.key, u64::from(call.group.size()));
    let ranks = match (call.group.remote_size, key.root) {
        (None, _) | (Some(_), Root::Rank(_)) => local,
        (Some(remote), Root::Here) => remote.into(),
        // Each group has sizes of its own, or the caller takes no part.
        (Some(_), Root::None) => return None,
    };
    if key.collective.has_counts() {
        let total = call.recv_counts.iter().sum();
        Some((total / ranks, total))
    } else {
        Some((key.bytes, key.bytes.saturating_mul(ranks)))
    }
}
