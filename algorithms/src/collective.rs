//! The collective operations and the forms in which they are called.

use std::fmt;

macro_rules! collectives {
    ($($variant:ident $name:literal,)*) => {
        /// A collective operation. `collective as usize` is its index in [`Collective::ALL`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum Collective {
            $(#[doc = concat!("MPI's `", $name, "`.")] $variant,)*
        }

        impl Collective {
            /// Every collective.
            pub const ALL: [Self; 22] = [$(Self::$variant),*];

            /// The blocking form's name in lower case, without `MPI_`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

collectives! {
    Barrier "barrier",
    Bcast "bcast",
    Gather "gather",
    Gatherv "gatherv",
    Scatter "scatter",
    Scatterv "scatterv",
    Allgather "allgather",
    Allgatherv "allgatherv",
    Alltoall "alltoall",
    Alltoallv "alltoallv",
    Alltoallw "alltoallw",
    Reduce "reduce",
    Allreduce "allreduce",
    ReduceScatter "reduce_scatter",
    ReduceScatterBlock "reduce_scatter_block",
    Scan "scan",
    Exscan "exscan",
    NeighborAllgather "neighbor_allgather",
    NeighborAllgatherv "neighbor_allgatherv",
    NeighborAlltoall "neighbor_alltoall",
    NeighborAlltoallv "neighbor_alltoallv",
    NeighborAlltoallw "neighbor_alltoallw",
}

impl Collective {
    /// Whether it takes a root.
    pub const fn is_rooted(self) -> bool {
        matches!(self, Self::Bcast | Self::Gather | Self::Gatherv | Self::Scatter | Self::Scatterv | Self::Reduce)
    }

    /// Whether it combines elements with an operation.
    pub const fn is_reduction(self) -> bool {
        use Collective::*;
        matches!(self, Reduce | Allreduce | ReduceScatter | ReduceScatterBlock | Scan | Exscan)
    }

    /// Whether it runs along a topology's edges.
    pub const fn is_neighborhood(self) -> bool {
        self as u8 >= Self::NeighborAllgather as u8
    }

    /// Whether MPI defines it between two groups.
    pub const fn runs_between_groups(self) -> bool {
        !matches!(self, Self::Scan | Self::Exscan) && !self.is_neighborhood()
    }

    /// Whether it takes lists of counts, so that its plan depends on more than its [`Key`](crate::Key).
    pub const fn has_counts(self) -> bool {
        use Collective::*;
        matches!(self, Gatherv | Scatterv | Allgatherv | Alltoallv | Alltoallw | ReduceScatter)
            || matches!(self, NeighborAllgatherv | NeighborAlltoallv | NeighborAlltoallw)
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How a collective is called. Each form has settings of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// `MPI_Bcast`.
    Blocking,
    /// `MPI_Ibcast`.
    Nonblocking,
    /// `MPI_Bcast_init`. It chooses its algorithm as the nonblocking form does.
    Persistent,
}

impl Form {
    /// Every form.
    pub const ALL: [Self; 3] = [Self::Blocking, Self::Nonblocking, Self::Persistent];

    /// The form whose settings choose this form's algorithm.
    pub(crate) const fn selecting(self) -> Self {
        if matches!(self, Self::Blocking) { Self::Blocking } else { Self::Nonblocking }
    }

    /// The name of `collective` in this form: `bcast`, `ibcast` or `bcast_init`.
    pub fn name_of(self, collective: Collective) -> String {
        match self {
            Self::Blocking => collective.name().into(),
            Self::Nonblocking => format!("i{collective}"),
            Self::Persistent => format!("{collective}_init"),
        }
    }
}
