//! Checking a collective's arguments, and resolving `MPI_IN_PLACE`, datatypes and displacements into packed regions.

use std::sync::Arc;

use rankwise_algorithms::{Collective, Form, Key, Root};
use rankwise_datatype::Layout;
use rankwise_device::{Operation, Region};

use super::blocks::Blocks;
use crate::buffer::{Buffer, product};
use crate::comm::Comm;
use crate::ensure;
use crate::error::{Class, Error, Result};
use crate::op::Op;

/// The send or the receive side of a collective.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    /// The collective has none, or it means nothing on this rank.
    Absent,
    /// `MPI_IN_PLACE`.
    InPlace,
    /// One block, or one for each rank or neighbour.
    Buffer(Buffer<'a>),
    /// The side that has a list of counts. In reduce_scatter that is the receive side, whose displacements are ignored.
    Blocks(Blocks<'a>),
}

/// A collective call. Bcast's one buffer is `recv`, on the root too. Of the `send` of a reduce_scatter, only the base is used.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    /// Which.
    pub collective: Collective,
    /// [`Root::None`] if it has none.
    pub root: Root,
    /// The input.
    pub send: Argument<'a>,
    /// The output.
    pub recv: Argument<'a>,
    /// A reduction's operation.
    pub op: Option<&'a Op>,
}

/// Which sides of a collective mean something on the calling rank. The others must not be looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Significance {
    /// The send side.
    pub send: bool,
    /// The receive side.
    pub recv: bool,
}

/// The packed sizes of the blocks of both sides, where they have lists.
pub(super) type Counts = [Vec<u64>; 2];

/// One side, resolved.
struct Side<'a> {
    region: Region,
    /// The packed size of each of its blocks, if they are equal.
    block: Option<usize>,
    /// The layout of its elements, if it has just one.
    layout: Option<&'a Arc<Layout>>,
}

const NOTHING: Side = Side { region: Region::EMPTY, block: None, layout: None };

impl<'a> Argument<'a> {
    /// # Safety
    /// The buffer contract, for `blocks` blocks.
    #[inline(always)]
    unsafe fn resolve(&self, comm: &Comm, blocks: usize, counts: &mut Vec<u64>) -> Result<Side<'a>> {
        Ok(match self {
            Self::Absent | Self::InPlace => NOTHING,
            Self::Buffer(buffer) => {
                let block = buffer.bytes()?;
                // SAFETY: the caller keeps `blocks` blocks of this buffer valid until the operation has ended.
                let region = unsafe { buffer.region_of(product(block, blocks)?) };
                Side { region, block: Some(block), layout: Some(buffer.layout) }
            }
            Self::Blocks(list) => {
                // SAFETY: the caller keeps these blocks valid until the operation has ended.
                Side { region: unsafe { list.region(comm, blocks, counts) }?, ..NOTHING }
            }
        })
    }

    /// Where the caller's own block begins, among those of each rank of `comm`, if it is one run of bytes.
    #[inline(always)]
    fn own_block(&self, comm: &Comm) -> Option<*const u8> {
        let rank = comm.rank() as usize;
        let (count, displacement, layout) = match *self {
            _ if comm.is_inter() => return None,
            Self::Buffer(Buffer { count, layout, .. }) => (count, (rank * count * layout.size()).cast_signed(), layout),
            Self::Blocks(list) => (list.block)(rank).map(|it| (it.count, it.displacement, it.layout)).ok()?,
            Self::Absent | Self::InPlace => return None,
        };
        let start = layout.dense().filter(|_| count > 0 && layout.size() > 0)?;
        Some(self.base().wrapping_offset(displacement.wrapping_add(start)))
    }

    fn base(&self) -> *const u8 {
        match *self {
            Self::Buffer(Buffer { base, .. }) | Self::Blocks(Blocks { base, .. }) => base,
            Self::Absent | Self::InPlace => std::ptr::null(),
        }
    }
}

impl Comm {
    /// Checks the root, and says which sides of `collective` mean something here.
    #[inline(always)]
    pub fn significance(&self, collective: Collective, root: Root) -> Result<Significance> {
        use Collective::*;
        let inter = self.is_inter();
        ensure!(
            !inter || collective.runs_between_groups(),
            Comm,
            "{collective} is not defined on an intercommunicator"
        );
        let (is_root, is_member) = match root {
            _ if !collective.is_rooted() => (false, false),
            Root::Rank(root) => {
                let size = self.peers().len();
                ensure!((root as usize) < size, Root, "root {root} is out of range; use 0 to {}", size - 1);
                (!inter && root == self.rank(), true)
            }
            _ => {
                ensure!(inter, Root, "MPI_ROOT and MPI_PROC_NULL are roots only on an intercommunicator; give a rank");
                (root == Root::Here, false)
            }
        };
        let (send, recv) = match collective {
            Barrier => (false, false),
            Bcast => (false, is_root || is_member),
            Gather | Gatherv | Reduce => (is_member, is_root),
            Scatter | Scatterv => (is_root, is_member),
            _ => (true, true),
        };
        Ok(Significance { send, recv })
    }

    /// The sources and the destinations of a neighbourhood collective's blocks.
    pub fn neighbor_lists(&self) -> [&[Option<u32>]; 2] {
        [&self.ranks.edges.sources, &self.ranks.edges.destinations]
    }

    /// How many blocks each side has.
    #[inline(always)]
    pub fn block_counts(&self, collective: Collective, in_place: bool) -> Result<(usize, usize)> {
        use Collective::*;
        let (peers, edges, size) = (self.peers().len(), &self.ranks.edges, self.size() as usize);
        ensure!(
            !collective.is_neighborhood() || self.topology().is_some(),
            Topology,
            "{collective} needs a communicator with a topology"
        );
        Ok(match collective {
            Gather | Gatherv | Allgather | Allgatherv => (1, peers),
            Scatter | Scatterv => (peers, 1),
            Alltoall | Alltoallv | Alltoallw => (peers, peers),
            ReduceScatter | ReduceScatterBlock => (size, if in_place { size } else { 1 }),
            NeighborAllgather | NeighborAllgatherv => (1, edges.sources.len()),
            NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => (edges.destinations.len(), edges.sources.len()),
            Barrier | Bcast | Reduce | Allreduce | Scan | Exscan => (1, 1),
        })
    }

    /// Checks `arguments` and resolves them. A reduction's buffers may yet have gaps.
    ///
    /// # Safety
    /// The buffer contract, for the sides that are significant.
    #[inline(always)]
    pub(super) unsafe fn resolve<'c>(
        &self,
        arguments: &Arguments,
        form: Form,
        counts: &'c mut Counts,
    ) -> Result<Operation<'c>> {
        use Collective::*;
        let (Arguments { collective, root, op, .. }, [send_counts, recv_counts]) = (*arguments, counts);
        let significant = self.significance(collective, root)?;
        let send = if significant.send { &arguments.send } else { &Argument::Absent };
        let recv = if significant.recv { &arguments.recv } else { &Argument::Absent };
        let in_place = self.check_kinds(collective, significant, send, recv)?;
        let (sends, receives) = self.block_counts(collective, in_place)?;

        // SAFETY: the caller keeps the significant sides valid, and the others have been replaced by `Absent`.
        let (input, output) = unsafe {
            match recv {
                Argument::Blocks(blocks) if collective == ReduceScatter => {
                    self.resolve_reduce_scatter(send, blocks, recv_counts)?
                }
                _ => (send.resolve(self, sends, send_counts)?, recv.resolve(self, receives, recv_counts)?),
            }
        };
        let aliased = input.region.starts_with(&output.region)
            || match collective {
                Gather | Gatherv | Allgather | Allgatherv => {
                    recv.own_block(self).is_some_and(|at| input.region.starts_at(at))
                }
                Scatter | Scatterv => send.own_block(self).is_some_and(|at| output.region.starts_at(at)),
                Alltoallv | Alltoallw => send.own_block(self).is_some_and(|at| recv.own_block(self) == Some(at)),
                _ => false,
            };
        ensure!(!aliased, Buffer, "the send and receive buffers are the same; pass MPI_IN_PLACE for that");

        let mut key = Key {
            form,
            in_place,
            root: if collective.is_rooted() { root } else { Root::None },
            ..Key::new(collective, 0)
        };
        let own = |side: &Side, counts: &[u64]| {
            side.block.map(|bytes| bytes as u64).or(counts.get(self.rank() as usize).copied())
        };
        if (self.is_inter() || collective.is_neighborhood()) && collective != ReduceScatter {
            key.bytes = input.block.or(output.block).unwrap_or(0) as u64;
            key.recv_bytes =
                input.block.and(output.block).map(|bytes| bytes as u64).filter(|&bytes| bytes != key.bytes);
        } else if collective != ReduceScatter {
            let (sent, received) = (own(&input, send_counts), own(&output, recv_counts));
            // As in a receive, a count in a list only gives the room.
            let fits = |sent: u64, received: u64| sent == received || sent < received && collective.has_counts();
            if let Some((sent, received)) = sent.zip(received).filter(|&(sent, received)| !fits(sent, received)) {
                return Err(own_block_mismatch(sent, received));
            }
            key.bytes = if matches!(collective, Alltoallv | Alltoallw) { 0 } else { sent.or(received).unwrap_or(0) };
        }

        let mut reducer = None;
        if let Some(layout) = output.layout.or(input.layout).filter(|_| collective.is_reduction()) {
            let Some(op) = op else { return Err(Error::new(Class::Op, "a reduction needs an operation")) };
            let (bound, element_bytes) = op.bind(layout)?;
            (reducer, key.element_bytes) = (Some(bound), element_bytes as u64);
            key.builtin_op = matches!(op, Op::Builtin(_));
            key.commutative =
                !matches!(op, Op::User { commutative: false, .. } | Op::Packed { commutative: false, .. });
        }
        Ok(Operation { key, send_counts, recv_counts, send: input.region, recv: output.region, reducer })
    }

    /// Checks that each side is of the kind that the collective takes. Returns whether the call is in place.
    #[inline(always)]
    fn check_kinds<'a>(
        &self,
        collective: Collective,
        significant: Significance,
        send: &Argument<'a>,
        recv: &Argument<'a>,
    ) -> Result<bool> {
        use Collective::*;
        let all = matches!(collective, Alltoallv | Alltoallw | NeighborAlltoallv | NeighborAlltoallw);
        let scatters = matches!(collective, Scatter | Scatterv);
        let may_be_in_place = significant.send && significant.recv && !self.is_inter() && !collective.is_neighborhood();
        let sides = [
            ("send", send, significant.send, all || collective == Scatterv, !scatters),
            ("receive", recv, significant.recv, collective.has_counts() && !scatters, scatters),
        ];
        let mut in_place = false;
        for (name, argument, significant, listed, takes_in_place) in sides {
            match argument {
                Argument::InPlace => {
                    ensure!(
                        may_be_in_place && takes_in_place,
                        Buffer,
                        "{collective}'s {name} buffer cannot be MPI_IN_PLACE on this rank"
                    );
                    in_place = true;
                }
                Argument::Absent => ensure!(!significant, Buffer, "{collective} needs a {name} buffer on this rank"),
                _ => ensure!(
                    listed == matches!(argument, Argument::Blocks(_)),
                    Arg,
                    "{collective}'s {name} buffer is of the wrong kind"
                ),
            }
        }
        Ok(in_place)
    }

    /// Both sides of a reduce_scatter.
    ///
    /// # Safety
    /// The buffer contract.
    unsafe fn resolve_reduce_scatter<'a>(
        &self,
        send: &Argument,
        blocks: &Blocks<'a>,
        counts: &mut Vec<u64>,
    ) -> Result<(Side<'a>, Side<'a>)> {
        let whole = blocks.measure(self.size() as usize, counts)?;
        let (own, layout) = (counts[self.rank() as usize] as usize, (blocks.block)(self.rank() as usize)?.layout);
        let side = |base, len| {
            // SAFETY: the counts give `len`, and the caller keeps that much valid until the operation has ended.
            let region = unsafe { Region::typed(base, layout, len) };
            Side { region, layout: Some(layout), block: None }
        };
        Ok(match send {
            Argument::InPlace => (NOTHING, side(blocks.base, whole)),
            _ => (side(send.base(), whole), side(blocks.base, own)),
        })
    }
}

#[cold]
fn own_block_mismatch(sent: u64, received: u64) -> Error {
    let class = if sent > received { Class::Truncate } else { Class::Count };
    Error::new(
        class,
        format_args!(
            "this rank sends blocks of {sent} bytes, but receives its own as {received}; the counts and types must describe the same data"
        ),
    )
}
