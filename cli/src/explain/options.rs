//! The call to explain, from the command line.

use std::path::PathBuf;

use rankwise_algorithms::analysis::{Job, Topology};
use rankwise_algorithms::{Collective, Form, Key, NodeMap, Root};
use rankwise_cvars::{Kind, Size, nearest};

const MAX_RANKS: i64 = 1 << 22;
const MAX_SIZE: u64 = 1 << 40;

/// Show which algorithm a collective call gets and why, and what it and the alternatives cost.
///
/// The MPIR_CVAR_* variables and the tuning file apply as they would in a job.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// The collective, such as allreduce, ibcast or MPI_Bcast_init.
    #[arg(value_parser = collective)]
    collective: (Collective, Form),
    /// The number of ranks.
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS))]
    ranks: u32,
    /// The bytes of the vector or, where each rank has a block, of one block. Takes k, M and G.
    #[arg(short, long, default_value = "8", value_parser = size)]
    size: u64,
    /// Spread the ranks over this many hosts, in blocks [default: one rank a host].
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    hosts: Option<u32>,
    /// Assign the ranks to the hosts round robin.
    #[arg(long, requires = "hosts")]
    round_robin: bool,
    /// Each rank's host, as in 0,0,0,1,1.
    #[arg(long, value_delimiter = ',', conflicts_with = "hosts")]
    layout: Vec<u32>,
    /// Run between two groups, the second of this many ranks.
    #[arg(long, value_name = "RANKS", value_parser = clap::value_parser!(u32).range(1..=1 << 10))]
    remote_ranks: Option<u32>,
    /// The root.
    #[arg(long, default_value_t = 0)]
    root: u32,
    /// Pass MPI_IN_PLACE.
    #[arg(long)]
    in_place: bool,
    /// A reduction's operation.
    #[arg(long, value_enum, default_value = "builtin")]
    op: Operation,
    /// The bytes of one element of a reduction [default: 8, or less if the size needs it].
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
    element: Option<u64>,
    /// Write a picture of the schedule to this file.
    #[arg(long, value_name = "FILE")]
    pub(super) svg: Option<PathBuf>,
    /// Draw this algorithm in place of the chosen one.
    #[arg(long, value_name = "ALGORITHM", requires = "svg")]
    pub(super) draw: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Operation {
    /// One of MPI's own.
    Builtin,
    /// The program's, and commutative.
    User,
    /// The program's, and not commutative.
    Noncommutative,
}

impl Options {
    pub(super) fn job(&self) -> Result<Job, String> {
        let ((collective, form), ranks) = (self.collective, self.ranks);
        if self.root >= ranks {
            return Err(format!("--root {} is not one of the ranks 0 to {}", self.root, ranks - 1));
        }
        if self.remote_ranks.is_some() && !collective.runs_between_groups() {
            return Err(format!("{collective} does not run between groups; leave out --remote-ranks"));
        }
        let has_one_buffer = matches!(collective, Collective::Barrier | Collective::Bcast);
        if self.in_place && (has_one_buffer || collective.is_neighborhood() || self.remote_ranks.is_some()) {
            return Err("MPI has no in-place form of this call; leave out --in-place".into());
        }
        let bytes = if collective == Collective::Barrier { 0 } else { self.size };
        let element_bytes =
            if collective.is_reduction() { self.element.unwrap_or(1 << bytes.trailing_zeros().min(3)) } else { 1 };
        if !bytes.is_multiple_of(element_bytes) {
            return Err(format!("--size {bytes} is not a whole number of elements of {element_bytes} bytes"));
        }
        let key = Key {
            form,
            root: if collective.is_rooted() { Root::Rank(self.root) } else { Root::None },
            element_bytes,
            in_place: self.in_place,
            commutative: self.op != Operation::Noncommutative,
            builtin_op: self.op == Operation::Builtin,
            ..Key::new(collective, bytes)
        };
        let topology =
            if collective.is_neighborhood() { Topology::grid(&[(ranks, true)]) } else { Topology::default() };
        Ok(Job { remote: self.remote_ranks.map(NodeMap::one_per_node), topology, ..Job::new(key, self.nodes()?) })
    }

    fn nodes(&self) -> Result<NodeMap, String> {
        let (ranks, hosts) = (self.ranks, self.hosts.unwrap_or(self.ranks));
        match self.layout.len() {
            0 if hosts > ranks => Err(format!("--hosts {hosts} is more than the {ranks} ranks")),
            0 if self.round_robin => Ok(NodeMap::new((0..ranks).map(|rank| rank % hosts))),
            0 => {
                Ok(NodeMap::new((0..ranks).map(|rank| (u64::from(rank) * u64::from(hosts) / u64::from(ranks)) as u32)))
            }
            given if given == ranks as usize => Ok(NodeMap::new(self.layout.iter().copied())),
            given => Err(format!("--layout gives the hosts of {given} ranks, but there are {ranks}")),
        }
    }
}

fn collective(text: &str) -> Result<(Collective, Form), String> {
    let text = text.trim().to_ascii_lowercase();
    let name = text.strip_prefix("mpi_").unwrap_or(&text);
    let all = || Collective::ALL.into_iter().flat_map(|collective| Form::ALL.map(|form| (collective, form)));
    all().find(|&(collective, form)| form.name_of(collective) == name).ok_or_else(|| {
        let names = all().map(|(collective, form)| form.name_of(collective));
        format!("no such collective; the nearest is {}", nearest(name, names).unwrap_or_default())
    })
}

fn size(text: &str) -> Result<u64, String> {
    let sizes = Size { max: MAX_SIZE, ..Size::ANY };
    sizes.parse(text.trim()).ok_or_else(|| format!("use {}", sizes.valid()))
}
