//! Every collective against a model of what it must give, over shapes that have caught MPI libraries out.

use std::sync::Arc;

use clap::ValueEnum;
use rankwise_core::{
    Argument, Arguments, Block, Blocks, Buffer, Cartesian, Collective, Comm, DistributedGraph, Op, Root, Topology,
};
use rankwise_core::{Class, Result};

use crate::data::{SUM, UNTOUCHED, Vector, layout, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// The communicator to run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Shape {
    World,
    /// All but one rank, in reverse.
    Split,
    /// Every third rank facing the others.
    Inter,
    Grid,
    /// With loops and parallel edges.
    Graph,
}

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Words in a block.
    #[arg(long, value_delimiter = ',', default_value = "0,1,5,1000,9001")]
    counts: Vec<usize>,
    #[arg(long, value_delimiter = ',', default_value = "blocking,nonblocking,persistent")]
    forms: Vec<Form>,
    #[arg(long, value_delimiter = ',', default_value = "world")]
    on: Vec<Shape>,
    /// Take a call that a forced algorithm refuses as not made.
    #[arg(long)]
    may_refuse: bool,
    /// Leave out the user's operation.
    #[arg(long)]
    builtin: bool,
    /// How often a persistent collective is started. Its overrides serve it from the fifth time.
    #[arg(long, default_value = "2")]
    starts: usize,
    /// Have the operation that does not commute replaced by a user's sum, which does.
    #[arg(long)]
    commutative: bool,
    /// Run one in this many of the cases.
    #[arg(long, default_value = "1")]
    sample: u64,
}

impl Shape {
    fn make(self, world: &Arc<Comm>) -> Option<Arc<Comm>> {
        let (rank, size) = (world.rank(), world.size());
        let made = match self {
            Self::World => return Some(world.clone()),
            Self::Split => world.split((rank != 1).then_some(0), -(rank as i32)).unwrap(),
            Self::Inter if size == 1 => None,
            Self::Inter => {
                let few = rank % 3 == 1;
                let half = world.split(Some(few.into()), 0).unwrap().unwrap();
                Some(half.intercomm_create(0, Some((world, (!few).into(), 7))).unwrap().dup().unwrap())
            }
            Self::Grid => {
                let dimensions =
                    if size >= 4 { vec![(2, true), (size / 2, false)] } else { vec![(size, true), (1, true)] };
                world.cart_create(Cartesian { dimensions }).unwrap()
            }
            Self::Graph => {
                let edges = |steps: [u32; 4]| steps.map(|step| ((rank + step) % size, 1)).to_vec();
                let (destinations, sources) = (edges([1, 0, 1, 2]), edges([size - 1, 0, size - 1, 2 * size - 2]));
                Some(
                    world
                        .dist_graph_create_adjacent(DistributedGraph { sources, destinations, weighted: false })
                        .unwrap(),
                )
            }
        };
        made.map(Arc::new)
    }
}

impl Options {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        for shape in &self.on {
            let Some(comm) = shape.make(world) else { continue };
            let has_edges = comm.topology().is_some();
            let fits =
                |c: &Collective| c.is_neighborhood() == has_edges && (c.runs_between_groups() || !comm.is_inter());
            let mut salt = 0;
            for collective in Collective::ALL.into_iter().filter(fits) {
                for (&count, &form) in
                    self.counts.iter().flat_map(|count| self.forms.iter().map(move |form| (count, form)))
                {
                    for variant in 0..if collective.is_reduction() && !self.builtin { 8 } else { 4 } {
                        salt += 1;
                        let [in_place, gaps, is_users] = [1, 2, 4].map(|bit| variant & bit != 0);
                        let case = Case {
                            collective,
                            form,
                            count,
                            in_place,
                            gaps,
                            is_users,
                            ordered: is_users && !self.commutative,
                            salt,
                        };
                        if (words([salt, 0, 0], 1)[0] >> 40).is_multiple_of(self.sample) {
                            match case.run(&comm, self.starts) {
                                Err(error) if self.may_refuse && error.class() == Class::Other => {}
                                result => result.unwrap_or_else(|error| panic!("{case:?} on {shape:?}: {error}")),
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Composes the maps x → ax + b that the halves of two words stand for. It is associative, and does not commute.
fn compose(first: u64, second: u64) -> u64 {
    let [a, b, c, d] = [first >> 32, first, second >> 32, second].map(|half| half as u32);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(a.wrapping_mul(d).wrapping_add(b))
}

fn users_operation(gaps: bool, ordered: bool) -> Op {
    let function = move |input: *const u8, inout: *mut u8, count| {
        for index in (0..count).map(|index: usize| index << usize::from(gaps)) {
            // SAFETY: both hold `count` elements of the call's layout.
            unsafe {
                let (left, right) = (input.cast::<u64>().add(index), inout.cast::<u64>().add(index));
                *right = if ordered { compose } else { u64::wrapping_add }(*left, *right);
            }
        }
    };
    Op::User { function: Arc::new(function), commutative: !ordered }
}

#[derive(Clone, Copy, Debug)]
struct Case {
    collective: Collective,
    form: Form,
    count: usize,
    in_place: bool,
    /// Whether datatypes have gaps, and lists of blocks are out of order.
    gaps: bool,
    /// Whether the operation is a user's, and whether it is the one that does not commute.
    is_users: bool,
    ordered: bool,
    salt: u64,
}

type List = Vec<Vec<u64>>;

/// One side's blocks, laid out in memory.
struct Side {
    vector: Vector,
    /// Each block's count, and its place in elements.
    places: Vec<(usize, usize)>,
}

impl Side {
    /// Blocks that are `scrambled` lie in reverse, with an element between them.
    fn new(blocks: &List, gaps: bool, scrambled: bool) -> Self {
        let (mut words, mut places) = (Vec::new(), vec![(0, 0); blocks.len()]);
        for step in 0..blocks.len() {
            let index = if scrambled { blocks.len() - 1 - step } else { step };
            places[index] = (blocks[index].len(), words.len());
            words.extend(blocks[index].iter().chain(scrambled.then_some(&UNTOUCHED)));
        }
        Self { vector: Vector::new(&words, gaps), places }
    }
}

fn blanks(blocks: &List) -> List {
    blocks.iter().map(|block| vec![UNTOUCHED; block.len()]).collect()
}

impl Case {
    /// The words that process `from` gives for `to`: a process, an edge, or 0 if it gives the same for all.
    fn block(&self, from: u32, to: u32, varies_with: u32) -> Vec<u64> {
        let varies = self.collective.has_counts() && !self.salt.is_multiple_of(5);
        let count = if varies { self.count * (varies_with as usize % 3) / 2 } else { self.count };
        words([self.salt, from.into(), to.into()], count)
    }

    fn fold(&self, operands: impl Iterator<Item = Vec<u64>>) -> Option<Vec<u64>> {
        let op = if self.ordered { compose } else { u64::wrapping_add };
        operands.reduce(|left, right| left.iter().zip(right).map(|(&left, right)| op(left, right)).collect())
    }

    /// The caller's root argument, and the root's process.
    fn root(&self, comm: &Comm) -> (Root, u32) {
        let (local, pick) = (job_ranks(comm.group()), |size: usize| (self.salt / 4 + self.salt) as usize % size);
        let Some(remote) = comm.remote_group().map(job_ranks) else {
            return (Root::Rank(pick(local.len()) as u32), local[pick(local.len())]);
        };
        if (local[0] < remote[0]) != self.in_place {
            return (Root::Rank(pick(remote.len()) as u32), remote[pick(remote.len())]);
        }
        (if pick(local.len()) == comm.rank() as usize { Root::Here } else { Root::None }, local[pick(local.len())])
    }

    /// The blocks that the caller gives, and those that it must get.
    fn model(&self, comm: &Comm, root: u32) -> (List, List) {
        use Collective::*;
        let (local, rank) = (job_ranks(comm.group()), comm.rank() as usize);
        let (peers, me) = (job_ranks(comm.remote_group().unwrap_or(comm.group())), local[rank]);
        let (local, peers) = (&local[..], &peers[..]);
        let each = |block: &dyn Fn(u32) -> Vec<u64>| peers.iter().map(|&peer| block(peer)).collect::<List>();
        let one = |from| self.block(from, 0, from);
        let folded = |from: &[u32]| self.fold(from.iter().map(|&from| one(from)));
        match self.collective {
            Barrier => (vec![], vec![]),
            Bcast => (vec![], vec![one(root)]),
            Gather | Gatherv | Allgather | Allgatherv => (vec![one(me)], each(&one)),
            Scatter | Scatterv => (each(&|to| self.block(me, to, to)), vec![self.block(root, me, me)]),
            Alltoall | Alltoallv | Alltoallw => {
                (each(&|to| self.block(me, to, me + to)), each(&|from| self.block(from, me, me + from)))
            }
            Reduce | Allreduce => (vec![one(me)], vec![folded(peers).unwrap()]),
            Scan => (vec![one(me)], vec![folded(&local[..=rank]).unwrap()]),
            Exscan => (vec![one(me)], vec![folded(&local[..rank]).unwrap_or(vec![UNTOUCHED; self.count])]),
            ReduceScatter | ReduceScatterBlock => {
                // Between two groups, both sides' shares add up to one length.
                let scale = if comm.is_inter() { peers.len() } else { 1 };
                let share = |rank: usize| {
                    if comm.is_inter() { self.count * scale } else { self.block(0, 0, rank as u32).len() }
                };
                let vector = |from: u32| words([self.salt, from.into(), 0], (0..local.len()).map(share).sum());
                let cut = |mut whole: Vec<u64>| {
                    (0..local.len()).map(|rank| whole.drain(..share(rank)).collect()).collect::<List>()
                };
                (
                    cut(vector(me)),
                    vec![cut(self.fold(peers.iter().map(|&from| vector(from))).unwrap()).swap_remove(rank)],
                )
            }
            _ => self.model_neighbors(comm),
        }
    }

    fn model_neighbors(&self, comm: &Comm) -> (List, List) {
        let me = comm.rank();
        let ranks = |edges: &[(u32, u32)]| edges.iter().map(|edge| Some(edge.0)).collect::<Vec<_>>();
        // What a grid's rank sends down arrives from above.
        let (sources, destinations, flip) = match comm.topology().unwrap() {
            Topology::Cartesian(grid) => {
                let both: Vec<_> = (0..2).flat_map(|along| grid.shift(me, along, 1).unwrap()).collect();
                (both.clone(), both, 1)
            }
            Topology::DistributedGraph(graph) => (ranks(&graph.sources), ranks(&graph.destinations), 0),
            Topology::Graph(_) => unreachable!(),
        };
        let gathers = matches!(self.collective, Collective::NeighborAllgather | Collective::NeighborAllgatherv);
        let block =
            |from, to, edge| if gathers { self.block(from, 0, from) } else { self.block(from, edge, from + to) };
        let given = (0..).zip(destinations).map(|(edge, to)| block(me, to.unwrap_or(0), edge));
        let taken = (0..)
            .zip(sources)
            .map(|(edge, from)| from.map_or(vec![UNTOUCHED; self.count], |from| block(from, me, edge ^ flip)));
        (given.take(if gathers { 1 } else { usize::MAX }).collect(), taken.collect())
    }

    fn run(&self, comm: &Comm, starts: usize) -> Result<()> {
        use Collective::*;
        let (collective, rank) = (self.collective, comm.rank() as usize);
        let (root, root_process) = if collective.is_rooted() { self.root(comm) } else { (Root::None, 0) };
        let (significant, (given, mut expected)) =
            (comm.significance(collective, root)?, self.model(comm, root_process));
        let in_place =
            self.in_place && significant.send && significant.recv && !comm.is_inter() && !collective.is_neighborhood();

        let mut before = blanks(&expected);
        match collective {
            Bcast if job_ranks(comm.group())[rank] == root_process => before = expected.clone(),
            _ if !in_place => {}
            Scatter | Scatterv => expected = before.clone(),
            Gather | Gatherv | Allgather | Allgatherv => before[rank] = given[0].clone(),
            _ => before = given.clone(),
        }
        if !significant.recv || collective == Exscan && rank == 0 {
            expected = before.clone();
        }

        let all = matches!(collective, Alltoallv | Alltoallw | NeighborAlltoallv | NeighborAlltoallw);
        let listed = [all || collective == Scatterv, collective.has_counts() && collective != Scatterv];
        let scrambled = listed.map(|listed| listed && self.gaps && collective != ReduceScatter);
        // Outside reductions, ranks and sides may describe the same data with different types.
        let gaps = [0, 1].map(|side| self.gaps && (collective.is_reduction() || (rank + side) % 3 != 0));
        let (mut input, mut output) =
            (Side::new(&given, gaps[0], scrambled[0]), Side::new(&before, gaps[1], scrambled[1]));
        let (sent, blank) = (input.vector.clone(), output.vector.clone());

        let shares = collective == ReduceScatter;
        let describe = |places: Vec<(usize, usize)>, gaps: bool| {
            move |index: usize| {
                let (count, place) = places[index];
                Ok(Block { count, displacement: (place << (3 + usize::from(gaps))) as isize, layout: layout(gaps) })
            }
        };
        let send_blocks = describe(input.places.clone(), gaps[0]);
        let recv_blocks = describe(if shares { &input.places } else { &output.places }.clone(), gaps[1]);
        let [send, recv] =
            [(&mut input, &send_blocks, 0), (&mut output, &recv_blocks, 1)].map(|(side, block, index)| {
                let (base, count) = (side.vector.buffer().base, side.places.first().map_or(0, |place| place.0));
                match () {
                    () if in_place && (index == 1) == matches!(collective, Scatter | Scatterv) => Argument::InPlace,
                    () if listed[index] => Argument::Blocks(Blocks { base, block }),
                    () => Argument::Buffer(Buffer { base, count, layout: layout(gaps[index]) }),
                }
            });
        let op = if self.is_users { users_operation(self.gaps, self.ordered) } else { SUM };
        let arguments = Arguments { collective, root, send, recv, op: Some(&op) };

        // SAFETY: both sides outlive the call, and are left alone during it.
        unsafe {
            match self.form {
                Form::Blocking => comm.collective(&arguments)?,
                Form::Nonblocking => drop(comm.icollective(&arguments)?.wait().result()?),
                Form::Persistent => {
                    let persistent = comm.collective_init(&arguments)?;
                    for _ in 0..starts {
                        let base = output.vector.buffer().base.cast::<u64>().cast_mut();
                        base.copy_from(blank.memory.as_ptr(), blank.memory.len());
                        persistent.start_run()?.wait().result().map(drop)?;
                    }
                }
            }
        }
        assert!(input.vector == sent, "{self:?} changed its input");
        let expected = Side::new(&expected, false, scrambled[1]).vector.memory;
        // In place, the rest of a reduce_scatter's vector is undefined.
        output.vector.memory.truncate(expected.len() << usize::from(gaps[1]));
        output.vector.check(&expected, (self, root));
        Ok(())
    }
}

fn job_ranks(group: &rankwise_core::Group) -> Vec<u32> {
    group.processes().iter().map(|process| process.number()).collect()
}
