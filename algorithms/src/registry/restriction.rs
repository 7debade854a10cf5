//! What an algorithm may need of a call. Each need is met on all ranks or on none.

use std::fmt;

use crate::Call;

/// A condition without which an algorithm does not run. It displays as a phrase that can follow "needs".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    /// The number of ranks is a power of two.
    PowerOfTwo,
    /// The operation commutes.
    Commutative,
    /// The operation is one of MPI's own.
    BuiltinOp,
    /// The count is at least the number of ranks, rounded down to a power of two.
    EnoughElements,
    /// All ranks get shares of one size.
    EqualShares,
    /// The call is in place.
    InPlace,
    /// The call is not in place.
    NotInPlace,
    /// Some ranks share a host.
    SharedNode,
    /// Each host's ranks are consecutive.
    ConsecutiveNodes,
    /// A GPU vendor's collective library, which Rankwise does not use. Never met.
    VendorLibrary,
    /// A map of the network's switches, which MPICH's topology-aware trees need. Never met.
    SwitchMap,
    /// `RANKWISE_REPRODUCIBLE` is off. It is reported for an algorithm that would associate operands in its own way.
    NotReproducible,
}

impl Restriction {
    /// Whether `call` meets it.
    pub fn is_met_by(self, call: &Call) -> bool {
        let (key, nodes) = (&call.key, call.group.nodes);
        match self {
            Self::PowerOfTwo => nodes.size().is_power_of_two(),
            Self::Commutative => key.commutative,
            Self::BuiltinOp => key.builtin_op,
            Self::EnoughElements => key.bytes / call.element_bytes() >= 1 << nodes.size().ilog2(),
            Self::EqualShares => call.recv_counts.windows(2).all(|pair| pair[0] == pair[1]),
            Self::InPlace => key.in_place,
            Self::NotInPlace => !key.in_place,
            Self::SharedNode => nodes.node_count() < nodes.size(),
            Self::ConsecutiveNodes => nodes.is_consecutive(),
            Self::VendorLibrary | Self::SwitchMap | Self::NotReproducible => false,
        }
    }
}

impl fmt::Display for Restriction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PowerOfTwo => "a power-of-two number of ranks",
            Self::Commutative => "a commutative operation",
            Self::BuiltinOp => "a built-in operation",
            Self::EnoughElements => "a count of at least the ranks rounded down to a power of two",
            Self::EqualShares => "equal shares",
            Self::InPlace => "MPI_IN_PLACE",
            Self::NotInPlace => "a separate send buffer",
            Self::SharedNode => "ranks that share a host",
            Self::ConsecutiveNodes => "consecutive ranks on each host",
            Self::VendorLibrary => "NCCL or RCCL, which Rankwise does not use",
            Self::SwitchMap => "a map of the switches for its tree type, which Rankwise does not have",
            Self::NotReproducible => "RANKWISE_REPRODUCIBLE=0",
        })
    }
}
