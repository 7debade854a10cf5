//! Counts the k-mers in reads of a genome, in a hash table that is spread over the ranks. Each rank inserts its own k-mers
//! with atomics, so no rank has to serve another.
//!
//!     hash_table [READS_A_RANK]

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use rankwise::op::Sum;
use rankwise::{Communicator, Epoch, Result};

/// The bases in a k-mer, a read and the genome.
const K: usize = 21;
const READ: usize = 100;
const GENOME: usize = 20_000;
/// A slot is a key and then its count. A key has this bit set, so that 0 marks a free slot.
const OCCUPIED: u64 = 1 << 63;

fn hash(value: impl Hash) -> usize {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value) as usize
}

/// The key of the k-mer that begins at `start`, with two bits for each base.
fn kmer(start: usize) -> u64 {
    (start..start + K).fold(0, |bases, place| bases << 2 | hash(place) as u64 & 3) | OCCUPIED
}

/// Where the k-mers in one rank's reads begin.
fn starts(rank: usize, reads: usize) -> impl Iterator<Item = usize> {
    (0..reads).map(move |read| hash((rank, read)) % (GENOME - READ)).flat_map(|start| start..=start + READ - K)
}

/// A table with linear probing, of which each rank has `slots` slots.
struct Table<'a> {
    epoch: &'a Epoch<'a, u64>,
    ranks: usize,
    slots: usize,
}

impl Table<'_> {
    /// The rank and the index of the count of `key`, whose slot it claims if there is none.
    fn count_of(&self, key: u64) -> Result<(usize, usize)> {
        let all = self.ranks * self.slots;
        for slot in (0..all).map(|probe| (hash(key) % all + probe) % all) {
            let (rank, index) = (slot / self.slots, 2 * (slot % self.slots));
            if [0, key].contains(&self.epoch.compare_and_swap(0, key, rank, index)?) {
                return Ok((rank, index + 1));
            }
        }
        unreachable!("the table has more slots than the genome has k-mers")
    }

    fn add(&self, key: u64) -> Result<()> {
        let (rank, index) = self.count_of(key)?;
        self.epoch.accumulate(&[1], Sum, rank, index)
    }

    fn get(&self, key: u64) -> Result<u64> {
        let (rank, index) = self.count_of(key)?;
        self.epoch.fetch_and_op(0, Sum, rank, index)
    }
}

fn count_and_check(world: &mut Communicator, reads: usize) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.size());
    let slots = (2 * GENOME).div_ceil(ranks);
    let mut window = world.allocate_window(2 * slots)?;

    let epoch = window.lock_all()?;
    let table = Table { epoch: &epoch, ranks, slots };
    starts(rank, reads).try_for_each(|start| table.add(kmer(start)))?;
    epoch.flush()?;
    world.barrier()?;

    let mut coverage = vec![0; GENOME];
    (0..ranks).flat_map(|rank| starts(rank, reads)).for_each(|start| coverage[start] += 1);
    for start in starts(rank, reads).step_by(97) {
        assert_eq!(table.get(kmer(start))?, coverage[start], "a k-mer has the wrong count");
    }
    epoch.close()?;

    let local = window.local()?;
    let counts = local.as_chunks().0.iter().map(|&[_, count]| count);
    let mut totals = [counts.clone().filter(|&count| count > 0).count() as u64, counts.sum()];
    drop(local);
    world.allreduce_in_place(&mut totals, Sum)?;
    assert_eq!(totals[1], coverage.iter().sum::<u64>(), "k-mers were lost");
    if rank == 0 {
        println!("counted {} k-mers on {ranks} ranks, of which {} are distinct", totals[1], totals[0]);
    }
    window.free()
}

fn main() -> Result<()> {
    let reads = std::env::args().nth(1).map_or(1000, |reads| reads.parse().expect("the count is a number"));
    let mut universe = rankwise::init()?;
    count_and_check(universe.world(), reads)?;
    universe.finalize()
}

#[test]
fn it_counts_on_one_host_and_on_two() {
    for hosts in ["1", "2"] {
        let job = rankwise::testing::Job::new(3).env("MPIR_CVAR_NUM_CLIQUES", hosts);
        job.env("FI_PROVIDER", "tcp").env("FI_TCP_IFACE", "lo").run(|world| count_and_check(world, 20));
    }
}
