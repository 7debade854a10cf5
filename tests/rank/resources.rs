//! Scenarios about what a job holds: memory, slot rings, and the processor while it waits.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rankwise_core::{Collective, Comm, Root, Source};

use crate::data::{SUM, Vector, barrier, check_allreduce, sleep_briefly, total, words};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: every call is forwarded unchanged to `System`, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: `GlobalAlloc::alloc` requires a layout of non-zero size, which is all that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `memory` came from `alloc` above with this layout, and therefore from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(clap::Subcommand)]
pub(crate) enum Scenario {
    /// Keeps `live` communicators, makes `calls` allreduces on each, frees them, and does so `rounds` times.
    Communicators { live: u64, calls: u64, rounds: u64 },
    /// Thousands of nonblocking collectives with blocking ones among them, waited for backwards.
    InFlight,
    /// A root that runs far ahead of a receiver which only makes progress.
    RunAhead,
    /// Repeated blocking calls allocate nothing.
    Steady,
    /// Each rank in turn is late for each kind of wait, so that the others sleep and must be woken.
    Wakeups,
    /// Prints the size of the shared memory, and whether libfabric is loaded.
    Footprint,
}

impl Scenario {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        match *self {
            Self::Communicators { live, calls, rounds } => {
                for round in 0..rounds {
                    let comms: Vec<_> = (0..live).map(|_| world.dup().unwrap()).collect();
                    for call in 0..calls {
                        (0..)
                            .zip(&comms)
                            .for_each(|(index, comm)| check_allreduce(comm, (round * live + index) * calls + call, 2));
                    }
                    drop(comms);
                    barrier(world);
                }
            }
            Self::InFlight => in_flight(world),
            Self::RunAhead => run_ahead(world),
            Self::Steady => steady(world),
            Self::Wakeups => wakeups(world),
            Self::Footprint => footprint(),
        }
    }
}

fn in_flight(world: &Comm) {
    let (comms, mut started) = ([world.dup().unwrap(), world.dup().unwrap()], Vec::new());
    let count_of = |salt: u64| if salt % 97 == 5 { 20_000 } else { 3 };
    for salt in 0..2000 {
        let (comm, count) = (&comms[salt as usize % 2], count_of(salt));
        started.push(Vector::new(&words([salt, world.rank().into(), 0], count), false).iallreduce(comm));
        if salt % 500 == 250 {
            check_allreduce(comm, salt + 10_000, 7);
        }
    }
    // Operations outlive their communicators.
    drop(comms);
    for (salt, request) in started.into_iter().enumerate().rev() {
        request.succeed().check(&total(world, salt as u64, count_of(salt as u64)), salt);
    }
}

/// A figure from `/proc/self/status`.
fn status(name: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1)?.parse().ok()).unwrap()
}

fn run_ahead(world: &Comm) {
    let mut vector = Vector::blank(2000, false);
    barrier(world);
    let before = status("VmHWM");
    if world.rank() > 0 {
        let until = std::time::Instant::now() + std::time::Duration::from_millis(500);
        while std::time::Instant::now() < until {
            world.iprobe(Source::Any, Some(0)).unwrap();
        }
    }
    // 160 MB in all.
    for turn in 0..10_000 {
        vector.memory[0] = if world.rank() == 0 { turn } else { u64::MAX };
        vector.collective(world, Collective::Bcast, Root::Rank(0), &SUM).unwrap();
        assert_eq!(vector.memory[0], turn);
    }
    let grown = status("VmHWM") - before;
    assert!(grown < 40 << 10, "this rank grew by {grown} KiB");
}

fn steady(world: &Comm) {
    let (mut short, mut long) = (Vector::blank(1, false), Vector::blank(30_000, false));
    let mut turn = || {
        for vector in [&mut short, &mut long] {
            vector.collective(world, Collective::Allreduce, Root::None, &SUM).unwrap();
            vector.collective(world, Collective::Bcast, Root::Rank(1), &SUM).unwrap();
            match world.rank() {
                0 => vector.send(world, 1, 0),
                1 => assert_eq!(vector.recv(world, Source::Rank(0), None).error, None),
                _ => {}
            }
        }
    };
    (0..100).for_each(|_| turn());
    let before = ALLOCATIONS.load(Relaxed);
    (0..500).for_each(|_| turn());
    // A pool may still grow now and then, when a message comes earlier than any has before.
    let allocations = ALLOCATIONS.load(Relaxed) - before;
    assert!(allocations < 25, "3000 calls made {allocations} allocations");
}

fn wakeups(world: &Comm) {
    let (rank, size) = (world.rank(), world.size());
    let (fresh, before) = (world.dup().unwrap(), status("voluntary_ctxt_switches"));
    for (salt, late_rank) in (0..).zip(0..size) {
        let pause = || (rank == late_rank).then(sleep_briefly);
        for (comm, count) in [(world, 1), (world, 300_000), (&fresh, 1), (&fresh, 2)] {
            pause();
            check_allreduce(comm, salt, count);
        }
        // The root fills its slot ring, and then a receiver's FIFO.
        pause();
        Vector::blank(300_000, false)
            .collective(world, Collective::Bcast, Root::Rank((late_rank + 1) % size), &SUM)
            .unwrap();
        pause();
        for tag in 0..40 {
            let mut vector = Vector::blank(4000, false);
            if rank == late_rank {
                assert_eq!(vector.recv(world, Source::Any, None).tag, Some(tag));
            } else if rank == (late_rank + 1) % size {
                vector.send(world, late_rank, tag);
            }
        }
    }
    // Its own pauses account for six.
    assert!(status("voluntary_ctxt_switches") - before > 6, "this rank never slept while it waited");
}

fn footprint() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let shared = maps.lines().filter(|line| line.split(' ').nth(1).is_some_and(|flags| flags == "rw-s"));
    let bytes = shared.map(|line| {
        assert!(line.ends_with("/memfd:rankwise (deleted)"), "shared memory that has a name: {line}");
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        u64::from_str_radix(end, 16).unwrap() - u64::from_str_radix(start, 16).unwrap()
    });
    let libfabric = maps.lines().find_map(|line| line.split(' ').next_back().filter(|file| file.contains("libfabric")));
    println!("{} {}", bytes.sum::<u64>(), libfabric.unwrap_or("none"));
}
