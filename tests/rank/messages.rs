//! Point-to-point scenarios. Most pair each rank with its neighbours in a ring, which on one rank is itself.

use std::sync::Arc;

use rankwise_core::Class;
use rankwise_core::{Buffer, Comm, Mode, Source};
use rankwise_datatype::{Layout, Primitive};

use crate::data::{InFlight, Vector, barrier, check_allreduce, sleep_briefly, words};

/// Counts of words on both sides of every transport's limits.
const COUNTS: [usize; 16] = [0, 1, 3, 4, 11, 12, 13, 959, 960, 961, 2037, 2049, 8192, 8193, 40_001, 300_007];

#[derive(clap::Subcommand)]
pub(crate) enum Scenario {
    /// Sizes, layouts, wildcards, order, probes, truncation, synchronous sends and cancelling.
    Messages,
    /// Threads that send, receive, reduce and sleep at once.
    Threads,
    /// A short send and then finalize, to a receiver that comes late.
    SendThenFinalize,
    /// A message of more than 2 GiB.
    Huge,
}

impl Scenario {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        match self {
            Self::Messages => {
                for check in [sizes, wildcards, truncation, synchronous, head_to_head, deep_queues, cancelling] {
                    check(&world.dup().unwrap());
                }
            }
            Self::Threads => threads(world),
            Self::SendThenFinalize => send_then_finalize(world),
            Self::Huge => huge(world),
        }
    }
}

fn ring(comm: &Comm) -> (u32, u32) {
    ((comm.rank() + comm.size() - 1) % comm.size(), (comm.rank() + 1) % comm.size())
}

fn message(from: u32, tag: u32, count: usize) -> Vec<u64> {
    words([from.into(), tag.into(), count as u64], count)
}

fn send_on(comm: &Comm, tag: u32, count: usize, gaps: bool) -> InFlight {
    Vector::new(&message(comm.rank(), tag, count), gaps).isend(comm, ring(comm).1, tag, Mode::Standard)
}

fn sizes(comm: &Comm) {
    let before = ring(comm).0;
    for (count, variant) in COUNTS.into_iter().flat_map(|count| (0..8).map(move |variant| (count, variant))) {
        let [send_gaps, recv_gaps, posted_first] = [1, 2, 4].map(|bit| variant & bit != 0);
        let receive = || Vector::blank(count, recv_gaps).irecv(comm, Source::Rank(before), Some(variant));
        let posted = posted_first.then(|| (receive(), barrier(comm)).0);
        let sending = send_on(comm, variant, count, send_gaps);
        let (status, received) = posted
            .unwrap_or_else(|| {
                assert_eq!(comm.probe(Source::Rank(before), Some(variant)).unwrap().bytes, 8 * count);
                receive()
            })
            .wait();
        assert_eq!(
            (status.source, status.tag, status.bytes, status.error),
            (Source::Rank(before), Some(variant), 8 * count, None)
        );
        received.check(&message(before, variant, count), (count, variant));
        sending.succeed();
    }
}

/// Messages of mixed protocols from all ranks reach wildcard receives in each sender's order.
fn wildcards(comm: &Comm) {
    let count_of = |tag: u32| COUNTS[tag as usize * 7 % 15];
    let sends: Vec<_> = (0..30)
        .map(|tag| Vector::new(&message(comm.rank(), tag, count_of(tag)), false).isend(comm, 0, tag, Mode::Standard))
        .collect();
    let mut next = vec![0; comm.size() as usize];
    for turn in (0..30 * comm.size()).filter(|_| comm.rank() == 0) {
        let probed = (turn % 2 == 0).then(|| comm.probe(Source::Any, None).unwrap());
        let mut received = Vector::blank(40_001, false);
        let status = received.recv(comm, Source::Any, None);
        assert!(probed.is_none_or(|probed| probed == status), "a probe shows what the next receive takes");
        let Source::Rank(from) = status.source else { panic!("{status:?}") };
        let tag = next[from as usize];
        assert_eq!((status.tag, status.bytes), (Some(tag), 8 * count_of(tag)), "from rank {from}");
        received.memory.truncate(count_of(tag));
        received.check(&message(from, tag, count_of(tag)), (from, tag));
        next[from as usize] += 1;
    }
    sends.into_iter().for_each(|send| drop(send.succeed()));
    assert_eq!(comm.iprobe(Source::Any, None), Ok(None));
}

/// The buffer gets the beginning and no more, and the messages behind it still arrive.
fn truncation(comm: &Comm) {
    let before = ring(comm).0;
    for (count, room) in COUNTS[1..].iter().flat_map(|&count| [(count, 0), (count, count / 2), (count, count - 1)]) {
        let sends = [send_on(comm, 0, count, false), send_on(comm, 1, 2, false)];
        let mut received = Vector::blank(count, false);
        let into = Buffer { count: room, ..received.buffer() };
        // SAFETY: the vector is longer than the receive, and outlives it.
        let status = unsafe { comm.recv(into, Source::Any, Some(0)) }.unwrap();
        assert_eq!((status.error.map(|error| error.class()), status.bytes), (Some(Class::Truncate), 8 * room));
        received.check(
            &[&message(before, 0, count)[..room], &Vector::blank(count - room, false).memory].concat(),
            (count, room),
        );
        Vector::blank(2, false)
            .irecv(comm, Source::Any, None)
            .succeed()
            .check(&message(before, 1, 2), "the next message");
        sends.into_iter().for_each(|send| drop(send.succeed()));
    }
}

fn synchronous(comm: &Comm) {
    for count in [0, 1, 40_001] {
        let sending =
            Vector::new(&message(comm.rank(), 0, count), false).isend(comm, ring(comm).1, 0, Mode::Synchronous);
        let _ = comm.probe(Source::Any, None).unwrap();
        barrier(comm);
        assert!(!sending.0.test(comm.instance()), "a synchronous send ended before its receive");
        barrier(comm);
        Vector::blank(count, false)
            .irecv(comm, Source::Any, None)
            .succeed()
            .check(&message(ring(comm).0, 0, count), count);
        sending.succeed();
    }
}

/// Every rank sends before it receives, for more than its eager credits cover unless they are returned.
fn head_to_head(comm: &Comm) {
    let (before, after) = ring(comm);
    for tag in 0..600 {
        Vector::new(&message(comm.rank(), tag, 120), false).send(comm, after, tag);
        Vector::blank(120, false)
            .irecv(comm, Source::Rank(before), None)
            .succeed()
            .check(&message(before, tag, 120), tag);
    }
}

/// More messages than there are credits, matched in reverse.
fn deep_queues(comm: &Comm) {
    let before = ring(comm).0;
    let sends: Vec<_> = (0..3000).map(|tag| send_on(comm, tag, 40, false)).collect();
    for tag in (0..3000).rev() {
        Vector::blank(40, false)
            .irecv(comm, Source::Rank(before), Some(tag))
            .succeed()
            .check(&message(before, tag, 40), tag);
    }
    sends.into_iter().for_each(|send| drop(send.succeed()));
}

fn cancelling(comm: &Comm) {
    let [first, second] = [(); 2].map(|()| Vector::blank(1, false).irecv(comm, Source::Any, None));
    first.0.cancel().unwrap();
    assert!(first.wait().0.cancelled);
    barrier(comm);
    send_on(comm, 0, 1, false).succeed();
    while !second.0.test(comm.instance()) {}
    second.0.cancel().unwrap();
    let (status, received) = second.wait();
    assert!(!status.cancelled, "a receive that has matched cannot be cancelled");
    received.check(&message(ring(comm).0, 0, 1), "after a cancel");
}

fn threads(world: &Comm) {
    let comms: Vec<_> = (0..3).map(|_| world.dup().unwrap()).collect();
    std::thread::scope(|scope| {
        for (thread, comm) in (0..).zip(&comms) {
            scope.spawn(move || {
                for turn in 0..60 {
                    if turn % 20 == 5 * thread && (turn / 20 + thread) % world.size() == world.rank() {
                        sleep_briefly();
                    }
                    let (tag, count) = (thread * 100 + turn, COUNTS[turn as usize % 15]);
                    let sending = send_on(world, tag, count, false);
                    Vector::blank(count, false)
                        .irecv(world, Source::Any, Some(tag))
                        .succeed()
                        .check(&message(ring(world).0, tag, count), tag);
                    sending.succeed();
                    check_allreduce(comm, tag.into(), count);
                }
            });
        }
    });
    // A thread that sleeps in a receive is woken by another's cancel.
    let never = Vector::blank(1, false).irecv(world, Source::Any, None);
    std::thread::scope(|scope| {
        scope.spawn(|| world.instance().wait_until(|poll| never.0.is_complete(poll).then_some(())));
        sleep_briefly();
        never.0.cancel().unwrap();
    });
    assert!(never.wait().0.cancelled);
}

fn send_then_finalize(world: &Comm) {
    if world.rank() > 0 {
        Vector::new(&message(world.rank(), 0, 1), false).send(world, 0, 0);
        // The request is freed, and its buffer lives on.
        let long = Box::leak(Box::new(Vector::new(&message(world.rank(), 1, 40_001), false)));
        // SAFETY: the buffer is never freed or touched again.
        drop(unsafe { world.isend(long.buffer(), Some(0), 1, Mode::Standard) }.unwrap());
        return;
    }
    (0..5).for_each(|_| sleep_briefly());
    for (from, (tag, count)) in (1..world.size()).flat_map(|from| [(from, (0, 1)), (from, (1, 40_001))]) {
        Vector::blank(count, false)
            .irecv(world, Source::Rank(from), Some(tag))
            .succeed()
            .check(&message(from, tag, count), from);
    }
}

fn huge(world: &Comm) {
    let mebibyte = Arc::new(Layout::contiguous(1 << 17, &Layout::primitive(Primitive::U64)).unwrap());
    let count = 2049;
    let mut memory: Vec<u64> =
        if world.rank() == 0 { (0..count << 17).collect() } else { vec![0; (count << 17) as usize] };
    let buffer = Buffer { base: memory.as_mut_ptr().cast(), count: count as usize, layout: &mebibyte };
    // SAFETY: the memory outlives the calls.
    unsafe {
        match world.rank() {
            0 => world.send(buffer, Some(1), 0, Mode::Standard).unwrap(),
            _ => assert_eq!(
                world.recv(buffer, Source::Rank(0), None).unwrap().result().unwrap().bytes,
                (count << 20) as usize
            ),
        }
    }
    assert!(memory.into_iter().eq(0..count << 17));
}
