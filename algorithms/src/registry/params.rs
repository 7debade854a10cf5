//! The parameters of algorithms, and the variables that set them.

use rankwise_cvars::{Choice, Flag, Integer, Kind, Size};

use crate::Form;

/// The shape of a tree. MPICH's topology-aware shapes are known by name but not offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TreeType {
    Kary,
    Knomial1,
    Knomial2,
    TopologyAware,
}

/// Tuning files give these by number.
const TREE_TYPES: Choice<u64> = Choice {
    default: 0,
    words: &[
        ("kary", 0),
        ("knomial_1", 1),
        ("knomial_2", 2),
        ("topology_aware", 3),
        ("topology_aware_k", 4),
        ("topology_wave", 5),
    ],
};

const MAX_RADIX: i64 = i32::MAX as i64;

/// Something about an algorithm that a user can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    /// The radix of an exchange or of a k-nomial tree.
    Radix,
    /// The radix of a tree of any type, where 1 makes a chain.
    TreeRadix,
    /// The radix of a broadcast's scatter.
    ScatterRadix,
    /// The radix of a broadcast's allgather.
    AllgatherRadix,
    /// The shape of a tree.
    TreeType,
    /// The size of a pipeline's chunks.
    ChunkSize,
    /// Whether each peer's message has a buffer of its own.
    BufferPerPeer,
    /// Whether receives are posted one round at a time.
    SinglePhaseRecv,
    /// Whether a parent sends to all of its children at once.
    ConcurrentSends,
    /// Whether a pipeline posts all of its receives at the start.
    RecvPrePosted,
    /// How many exchanges may be in flight.
    Window,
    /// How many exchanges finish before as many more start.
    Batch,
    /// Where short messages end.
    ShortSize,
    /// Where long messages begin.
    LongSize,
    /// The fewest ranks for a broadcast by scatter and allgather.
    MinRanks,
}

impl Param {
    pub(crate) const ALL: [Self; 15] = {
        use Param::*;
        [
            Radix,
            TreeRadix,
            ScatterRadix,
            AllgatherRadix,
            TreeType,
            ChunkSize,
            BufferPerPeer,
            SinglePhaseRecv,
            ConcurrentSends,
            RecvPrePosted,
            Window,
            Batch,
            ShortSize,
            LongSize,
            MinRanks,
        ]
    };

    /// What a tuning file calls it. Thresholds have no such name.
    pub fn tuning_key(self) -> Option<&'static str> {
        Some(match self {
            Self::Radix | Self::TreeRadix => "k",
            Self::ScatterRadix => "scatterv_k",
            Self::AllgatherRadix => "allgatherv_k",
            Self::TreeType => "tree_type",
            Self::ChunkSize => "chunk_size",
            Self::BufferPerPeer => "buffer_per_child",
            Self::SinglePhaseRecv => "single_phase_recv",
            Self::ConcurrentSends => "is_non_blocking",
            Self::RecvPrePosted => "recv_pre_posted",
            Self::Window => "bblock",
            Self::Batch => "batch_size",
            Self::ShortSize | Self::LongSize | Self::MinRanks => return None,
        })
    }

    pub(crate) fn help(self) -> &'static str {
        match self {
            Self::Radix => "The algorithm's radix.",
            Self::TreeRadix => "The tree's radix; 1 makes a chain.",
            Self::ScatterRadix => "The radix of the scatter.",
            Self::AllgatherRadix => "The radix of the allgather.",
            Self::TreeType => "The tree's shape. The topology-aware ones fall back.",
            Self::ChunkSize => "The most bytes in one message of the pipeline; 0 for no limit.",
            Self::BufferPerPeer => "Give each peer's message a buffer of its own.",
            Self::SinglePhaseRecv => "Post receives one round at a time.",
            Self::ConcurrentSends => "Send to all children at once.",
            Self::RecvPrePosted => "Post all of the pipeline's receives at the start.",
            Self::Window => "The most exchanges in flight; 0 for no limit.",
            Self::Batch => "How many exchanges finish before as many more start.",
            Self::ShortSize => "Where short messages end, for sched_auto and for the stages of composed algorithms.",
            Self::LongSize => "Where long messages begin, for sched_auto and for the stages of composed algorithms.",
            Self::MinRanks => "The fewest ranks on which sched_auto and composed algorithms broadcast by scattering.",
        }
    }

    fn domain(self) -> Domain {
        let whole = |min| Domain::Whole(Integer { default: 0, min, max: MAX_RADIX });
        match self {
            Self::Radix | Self::ScatterRadix | Self::AllgatherRadix => whole(2),
            Self::TreeRadix => whole(1),
            Self::Window | Self::Batch | Self::MinRanks => whole(0),
            Self::TreeType => Domain::Tree,
            Self::ChunkSize | Self::ShortSize | Self::LongSize => Domain::Bytes,
            Self::BufferPerPeer | Self::SinglePhaseRecv | Self::ConcurrentSends | Self::RecvPrePosted => Domain::Switch,
        }
    }
}

enum Domain {
    Whole(Integer),
    Bytes,
    Switch,
    Tree,
}

/// A parameter's values, as a kind of setting.
pub(crate) struct ParamKind {
    pub(crate) param: Param,
    pub(crate) default: u64,
}

impl Kind for ParamKind {
    type Value = u64;

    fn default_value(&self) -> u64 {
        self.default
    }

    fn parse(&self, text: &str) -> Option<u64> {
        match self.param.domain() {
            Domain::Whole(range) => range.parse(text).map(i64::unsigned_abs),
            // MPICH writes "no chunks" as -1 too.
            Domain::Bytes if self.param == Param::ChunkSize && text == "-1" => Some(0),
            Domain::Bytes => Size::ANY.parse(text),
            Domain::Switch => Flag { default: false }.parse(text).map(u64::from),
            Domain::Tree => {
                TREE_TYPES.parse(text).or(text.parse().ok().filter(|&number| number < TREE_TYPES.words.len() as u64))
            }
        }
    }

    fn show(&self, value: &u64) -> String {
        match self.param.domain() {
            Domain::Whole(_) | Domain::Switch => value.to_string(),
            Domain::Bytes => Size::ANY.show(value),
            Domain::Tree => TREE_TYPES.show(value),
        }
    }

    fn valid(&self) -> String {
        match self.param.domain() {
            Domain::Whole(range) => range.valid(),
            Domain::Bytes => Size::ANY.valid(),
            Domain::Switch => Flag { default: false }.valid(),
            Domain::Tree => TREE_TYPES.valid(),
        }
    }
}

/// The values of all parameters for one run of an algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Params([u64; Param::ALL.len()]);

impl Params {
    /// What an algorithm gets for a parameter that it has no [`Knob`] for: a binomial tree, with nothing held back.
    pub(crate) const PLAIN: Self = Self([0; _])
        .with(Param::Radix, 2)
        .with(Param::TreeRadix, 2)
        .with(Param::ScatterRadix, 2)
        .with(Param::AllgatherRadix, 2)
        .with(Param::TreeType, TreeType::Knomial2 as u64)
        .with(Param::ConcurrentSends, 1)
        .with(Param::RecvPrePosted, 1);

    pub(crate) const fn with(mut self, param: Param, value: u64) -> Self {
        self.0[param as usize] = value;
        self
    }

    pub(crate) const fn get(&self, param: Param) -> u64 {
        self.0[param as usize]
    }

    /// A radix or a number of ranks, which parsing has bounded.
    pub(crate) fn count(&self, param: Param) -> u32 {
        self.get(param) as u32
    }

    pub(crate) fn is_on(&self, param: Param) -> bool {
        self.get(param) != 0
    }

    pub(crate) fn tree_type(&self) -> TreeType {
        let offered = [TreeType::Kary, TreeType::Knomial1, TreeType::Knomial2];
        offered.get(self.get(Param::TreeType) as usize).copied().unwrap_or(TreeType::TopologyAware)
    }
}

/// Where a parameter's value comes from in one form.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source {
    /// The variable's name after `MPIR_CVAR_`. Without one, only a tuning file can change the value.
    pub(crate) stem: Option<&'static str>,
    pub(crate) default: u64,
}

/// A parameter of one algorithm, with its variables.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Knob {
    pub(crate) param: Param,
    blocking: Source,
    nonblocking: Source,
    /// Whether the algorithm's `sched_` name leaves the variable unread, as in MPICH.
    pub(crate) tsp_only: bool,
}

impl Knob {
    /// One variable for all forms.
    pub(crate) const fn new(param: Param, stem: &'static str, default: u64) -> Self {
        let source = Source { stem: Some(stem), default };
        Self { param, blocking: source, nonblocking: source, tsp_only: false }
    }

    /// No variable.
    pub(crate) const fn unnamed(param: Param) -> Self {
        let source = Source { stem: None, default: Params::PLAIN.get(param) };
        Self { param, blocking: source, nonblocking: source, tsp_only: false }
    }

    /// A radix, which is 2 unless set, with its blocking and nonblocking variables.
    pub(crate) const fn radix(blocking: &'static str, nonblocking: &'static str) -> Self {
        Self::new(Param::Radix, blocking, 2).nonblocking(nonblocking, 2)
    }

    /// Another variable for the nonblocking and persistent forms.
    pub(crate) const fn nonblocking(mut self, stem: &'static str, default: u64) -> Self {
        self.nonblocking = Source { stem: Some(stem), default };
        self
    }

    /// Another variable for the nonblocking and persistent forms, unless they are named with `sched_`.
    pub(crate) const fn tsp(self, stem: &'static str, default: u64) -> Self {
        Self { tsp_only: true, ..self.nonblocking(stem, default) }
    }

    pub(crate) fn source(&self, form: Form) -> Source {
        if form == Form::Blocking { self.blocking } else { self.nonblocking }
    }
}
