//! The [vector collectives](crate::collective::vector) across hosts.
//!
//! Blocks are padded to *cells* of one size, which an alltoall, an allgather, a scatter or a gather then carries. A cell's header
//! tells of its sender's blocks, so all ranks learn whether they have all fitted, how large the next call's cells should be, and
//! whether the hosts send fewer messages than their ranks would. Ranks can act on that together only after a call that
//! [ends before the next](ends_before_next), so no other is taken, but for a gatherv, whose cells never change.

use bytemuck::{Pod, Zeroable};
use rankwise_algorithms::{Collective, Key, NodeMap, Root};

use super::short::Layout;
use super::{HierComponent, HierTask};
use crate::collective::component::{Call, CallState, Stage, Task};
use crate::collective::shm::ShmResources;
use crate::collective::vector::{
    Backoff, Blocks, CountPool, Fallback, LongBlocks, QueuedCall, Records, ends_before_next,
};
use crate::collective::{Layers, Operation, RankMap};
use crate::memory::{Region, Stores};

const HEADER: usize = size_of::<Header>();
/// The bytes after the header, in the cells of a first call.
const FIRST_CAPACITY: usize = 48;
/// Padding up to this size costs next to nothing. It is also the size of a gatherv's cells.
const SMALL_CELL: usize = 256;
/// The ranks must have this many times as many messages to send as the leaders have, to make up for two rounds on each host.
const LEAST_SAVING: usize = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// The bytes of this cell that are in use.
    len: u32,
    /// Over all of its sender's cells: the capacity that they need, and the bytes that they have.
    needed: u32,
    bytes: u32,
    /// How many messages to other hosts its sender's generic plan would have.
    messages: u32,
}

/// The collective with equal blocks that carries the cells of `collective`.
fn regular_form(collective: Collective) -> Collective {
    match collective {
        Collective::Alltoallv | Collective::Alltoallw => Collective::Alltoall,
        Collective::Gatherv => Collective::Gather,
        Collective::Scatterv => Collective::Scatter,
        _ => Collective::Allgather,
    }
}

/// Whether `collective` can have cells of this size.
fn allows(layout: Layout, collective: Collective, cell: usize) -> bool {
    let all = cell * layout.size as usize;
    match regular_form(collective) {
        // Every host gets all cells, though it needs few.
        _ if collective.is_neighborhood() => all <= 16 << 10,
        Collective::Allgather => cell <= 32 << 10 && all <= 512 << 10,
        regular => cell <= 2 << 10 && layout.accepts(&Key::new(regular, cell as u64)),
    }
}

/// Writes the caller's cells. In an allgather its one cell has its list, and otherwise each has one block.
fn pack(operation: &Operation, ranks: &RankMap, cells: &mut [u8], cell: usize) {
    let (blocks, has_list) =
        (Blocks::new(operation, ranks), regular_form(operation.key.collective) == Collective::Allgather);
    let len = |index| if has_list { blocks.list_len() } else { blocks.sent_len(index) };
    let lens = (0..cells.len() / cell).map(len);
    let is_off_node = |rank: u32| ranks.nodes.node_of(rank) != ranks.nodes.node_of(ranks.rank);
    let messages = if has_list {
        ranks.edges.destinations.iter().flatten().filter(|&&rank| is_off_node(rank)).count()
    } else {
        (0..).zip(lens.clone()).filter(|&(rank, len)| len > 0 && is_off_node(rank)).count()
    };
    let (needed, small) = (lens.clone().max().unwrap_or(0), |count: usize| u32::try_from(count).unwrap_or(u32::MAX));
    let header = Header { len: 0, needed: small(needed), bytes: small(lens.clone().sum()), messages: small(messages) };
    for (out, len) in cells.chunks_exact_mut(cell).zip(lens) {
        out[..HEADER].copy_from_slice(bytemuck::bytes_of(&Header { len: small(len), ..header }));
    }
    match (HEADER + needed <= cell, has_list) {
        (false, _) => {}
        (true, true) => blocks.write_list(&mut cells[HEADER..], Stores::Cached),
        (true, false) => blocks.spread(cells.chunks_exact_mut(cell).map(|out| &mut out[HEADER..])),
    }
}

/// Whether calls like the one with these `headers` gain from cells of this `capacity`.
fn is_worth_padding(
    collective: Collective,
    nodes: &NodeMap,
    capacity: usize,
    headers: impl ExactSizeIterator<Item = Header>,
) -> bool {
    let (senders, hosts) = (headers.len(), nodes.node_count() as usize);
    let (bytes, messages) = headers.fold((0, 0), |sum, it| (sum.0 + it.bytes as usize, sum.1 + it.messages as usize));
    let (cells, leaders_messages) = match regular_form(collective) {
        Collective::Alltoall => (senders * senders, hosts * (hosts - 1)),
        _ if collective.is_neighborhood() => (senders, hosts * hosts.next_power_of_two().ilog2() as usize),
        _ => (nodes.size() as usize, 0),
    };
    messages >= LEAST_SAVING * leaders_messages && (capacity <= SMALL_CELL || 4 * bytes >= cells * capacity)
}

/// What one communicator keeps from call to call, by collective.
#[derive(Default)]
pub(super) struct Vectors {
    backoffs: [Backoff; Collective::ALL.len()],
    /// 0 stands for [`FIRST_CAPACITY`].
    capacities: [usize; Collective::ALL.len()],
    counts: CountPool,
    long_blocks: LongBlocks,
}

/// The task that reads the cells which have arrived.
pub(in crate::collective) struct Unpack {
    call: QueuedCall,
    cells: Region,
    cell: usize,
}

impl HierComponent {
    pub(super) fn start_vector(
        &mut self,
        shm: Option<&ShmResources>,
        call: &mut Call,
        layers: &mut Layers,
    ) -> Option<&'static str> {
        let (operation @ Operation { key, .. }, vectors) = (call.operation, self.vectors.get_or_insert_default());
        let (place, is_gatherv) = (key.collective as usize, key.collective == Collective::Gatherv);
        let cell = if is_gatherv { SMALL_CELL } else { HEADER + vectors.capacities[place].max(FIRST_CAPACITY) };
        if !allows(self.layout, key.collective, cell)
            || !is_gatherv && (!ends_before_next(key) || vectors.backoffs[place].take(key))
        {
            return None;
        }
        let (size, is_root) = (self.layout.size as usize, key.root == Root::Rank(call.team.ranks.rank));
        let [sent, received] = match regular_form(key.collective) {
            Collective::Alltoall => [size, size],
            Collective::Gather => [1, usize::from(is_root) * size],
            Collective::Scatter => [usize::from(is_root) * size, 1],
            _ => [1, size],
        }
        .map(|cells| cells * cell);
        let mut block = match layers.executor.scratch(layers.messaging.worker.peers.me(), sent + received) {
            Ok(block) => block,
            Err(error) => {
                call.state.fail(Box::new(error));
                return Some(super::name(1, false));
            }
        };
        // The padding crosses the network, and must not hold what the block's last user left.
        let cells = &mut block.bytes_mut()[..sent];
        cells.fill(0);
        match (is_gatherv, is_root) {
            (true, false) => Records::new(operation, &call.team.ranks, cell).write_record(cells, Stores::Cached),
            (false, _) if sent > 0 => pack(operation, &call.team.ranks, cells, cell),
            _ => {}
        }
        // SAFETY: the `Release` stage owns the block, and runs after all stages that use the region.
        let scratch = unsafe { block.region() };
        let (send, recv) = (scratch.slice(0, sent), scratch.slice(sent, received));
        let (wait, fallback) = if is_gatherv {
            (vectors.long_blocks.launch(call, cell), Fallback::NONE)
        } else {
            (None, Fallback::of(call))
        };
        let unpack = Unpack { call: vectors.counts.queue(call, &fallback), cells: recv.clone(), cell };
        let key = Key { form: key.form, root: key.root, ..Key::new(regular_form(key.collective), cell as u64) };
        self.compose(
            &Operation { key, send_counts: &[], recv_counts: &[], send, recv, reducer: None },
            (shm, false),
            call,
            layers,
        );
        call.stages.extend([Stage::Task(Task::Hier(HierTask::Unpack(unpack))), Stage::Release(block)]);
        call.stages.extend(wait.into_iter().chain(fallback.into_stages()));
        Some(super::name(1, false))
    }

    pub(super) fn unpack(&mut self, task: &mut Unpack, state: &mut CallState, layers: &mut Layers) {
        let Unpack { call, cells, cell } = &*task;
        let (operation, vectors) = (call.operation(), self.vectors.as_mut().expect("it has queued the task"));
        // SAFETY: the cells lie in the call's scratch space, which the stages before this one have finished writing.
        let cells = unsafe { std::slice::from_raw_parts(cells.at(0, cells.len()), cells.len()) };
        // A scatterv has one sender.
        let cell_of = |sender: usize| &cells[sender * cell % cells.len()..][..*cell];
        let (collective, header) =
            (operation.key.collective, |cell: &[u8]| bytemuck::pod_read_unaligned::<Header>(&cell[..HEADER]));
        if state.error.is_some() {
            // No cell can be trusted. The error has reached all ranks that depend on this one.
            state.is_served = true;
        } else if collective == Collective::Gatherv {
            let records = Records::new(&operation, &call.ranks, *cell);
            records.settle(records.store(cell_of, state), call.id, layers);
        } else {
            let (headers, blocks) = (cells.chunks_exact(*cell).map(header), Blocks::new(&operation, &call.ranks));
            let needed = headers.clone().map(|header| header.needed as usize).max().unwrap_or(0);
            state.is_served = HEADER + needed <= *cell;
            if state.is_served {
                let content = |sender| &cell_of(sender)[HEADER..][..header(cell_of(sender)).len as usize];
                let has_list = regular_form(collective) == Collective::Allgather;
                blocks.store(
                    |sender, index| if has_list { blocks.in_list(content(sender), index) } else { content(sender) },
                    state,
                );
            }
            // It shrinks slowly, so that a length which goes up and down keeps fitting.
            let capacity = (needed + needed / 8).max((cell - HEADER) / 8 * 7).next_multiple_of(16);
            let is_worthwhile = allows(self.layout, collective, HEADER + capacity)
                && is_worth_padding(collective, &call.ranks.nodes, capacity, headers);
            vectors.capacities[collective as usize] = if is_worthwhile { capacity } else { 0 };
            vectors.backoffs[collective as usize].note(&operation.key, is_worthwhile);
            call.count(super::name(1, false), state, layers);
        }
        vectors.counts.recycle(&mut task.call);
    }
}
