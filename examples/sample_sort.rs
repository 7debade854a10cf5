//! Sorts records that are spread over the ranks. Samples choose each rank's range of keys, and one alltoallv moves every
//! record to its rank.
//!
//!     sample_sort [RECORDS_A_RANK]

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use rankwise::op::{Custom, Max, Sum};
use rankwise::{Communicator, Element, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Element)]
#[repr(C)]
struct Record {
    key: u64,
    /// Where it began, which breaks ties, so that equal keys are spread over the ranks too.
    rank: u32,
    index: u32,
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// This rank's share of all ranks' records, in order.
fn sort(world: &mut Communicator, mut records: Vec<Record>) -> Result<Vec<Record>> {
    let size = world.size();
    records.sort_unstable();
    let sample = |place| records.get(records.len() * place / size).copied().unwrap_or_default();
    let mut samples = vec![Record::default(); size * size];
    world.allgather(&Vec::from_iter((0..size).map(sample)), &mut samples)?;
    samples.sort_unstable();

    let mut send_counts = vec![0; size];
    let splitters = Vec::from_iter((1..size).map(|rank| samples[rank * size + size / 2]));
    records.iter().for_each(|record| send_counts[splitters.partition_point(|splitter| splitter <= record)] += 1);
    let mut recv_counts = vec![0; size];
    world.alltoall(&send_counts, &mut recv_counts)?;
    let mut share = vec![Record::default(); recv_counts.iter().sum()];
    world.alltoallv(&records, &send_counts, &mut share, &recv_counts)?;
    // The stable sort merges runs that are in order.
    share.sort();
    Ok(share)
}

/// The number of all ranks' records, and a sum that does not depend on their order.
fn fingerprint(world: &mut Communicator, records: &[Record]) -> Result<[u64; 2]> {
    let mut sums = [records.len() as u64, records.iter().map(hash).fold(0, u64::wrapping_add)];
    world.allreduce_in_place(&mut sums, Sum).map(|()| sums)
}

fn sort_and_check(world: &mut Communicator, count: u32) -> Result<()> {
    let rank = world.rank() as u32;
    let records = Vec::from_iter((0..count).map(|index| Record { key: hash((rank, index)) % 100_000, rank, index }));
    let before = fingerprint(world, &records)?;
    let share = sort(world, records)?;

    assert_eq!(fingerprint(world, &share)?, before, "records were lost or changed");
    let mut greatest_below = [Record::default()];
    let last = share.last().copied().unwrap_or_default();
    world.exscan(&[last], &mut greatest_below, &Custom::commutative(Record::max))?;
    assert!(greatest_below.iter().chain(&share).is_sorted(), "the records are out of order");

    let mut most = [share.len()];
    world.reduce_in_place(&mut most, Max, 0)?;
    if rank == 0 {
        println!("sorted {} records on {} ranks, of which none holds more than {}", before[0], world.size(), most[0]);
    }
    Ok(())
}

fn main() -> Result<()> {
    let count = std::env::args().nth(1).map_or(1_000_000, |count| count.parse().expect("the count is a number"));
    let mut universe = rankwise::init()?;
    sort_and_check(universe.world(), count)?;
    universe.finalize()
}

#[test]
fn it_sorts_any_number_of_records() {
    for ranks in [1, 4] {
        rankwise::testing::run(ranks, |world| {
            [0, 1, 20_000].into_iter().try_for_each(|count| sort_and_check(world, count))
        });
    }
}
