//! Scenarios for RDMA: memory that changes under its registration, peers that fall behind, and a link that fails.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, SystemTime};
use std::{fs, ptr, slice};

use rankwise_core::{Allocation, Class};
use rankwise_core::{Buffer, Collective, Comm, Mode, Root, Source};

use crate::data::{SUM, Vector, barrier, check_allreduce, layout, sleep_briefly, words};

const MEBIBYTE: usize = 1 << 20;
const LATENESS: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
pub(crate) enum Scenario {
    /// Two ranks pass one buffer each back and forth, in `transfers` messages with new contents.
    PingPong { mebibytes: usize, transfers: u64 },
    /// Two ranks replace the pages behind a buffer in every way, with two transfers after each.
    Replace,
    /// Two ranks pass a buffer back and forth, and free it, three times over. It may be as from `MPI_Alloc_mem`.
    Reuse {
        kibibytes: usize,
        #[arg(long)]
        allocated: bool,
    },
    /// Every rank sends this many short messages to every other.
    ShortExchange { rounds: u64 },
    /// Two ranks start processes between transfers.
    Spawn,
    /// Rank 0 is slow to receive more messages than any queue holds.
    SlowReceiver,
    /// The last rank is 2 s late for a barrier, a short bcast and a short allreduce, once each is in regular use.
    Straggler,
    /// Rank 0 makes `ready` in the folder, awaits `cut`, sends, writes its error to `failed`, and aborts the job.
    LinkDown { folder: PathBuf },
}

impl Scenario {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        match self {
            Self::PingPong { mebibytes, transfers } => {
                // An odd number of transfers starts with no connection, which must work too.
                if transfers.is_multiple_of(2) {
                    check_allreduce(world, 0, 100);
                }
                let mut pages = Pages::new(mebibytes * MEBIBYTE);
                (0..*transfers).for_each(|salt| pages.transfer(world, salt));
            }
            Self::Replace => {
                // On rxm under a limit, a first long message may go through the pools, and change the counts.
                check_allreduce(world, 0, 100);
                replace(world);
            }
            &Self::Reuse { kibibytes, allocated } => {
                for round in 0..3 {
                    let bytes = kibibytes << 10;
                    let allocation = allocated.then(|| Allocation::zeroed::<u8>(bytes).unwrap());
                    let mut pages = allocation
                        .as_ref()
                        .map_or_else(|| Pages::new(bytes), |it| Pages { start: it.start().cast(), bytes });
                    (4 * round..4 * round + 4).for_each(|salt| pages.transfer(world, salt));
                }
            }
            Self::ShortExchange { rounds } => (0..*rounds).for_each(|round| short_exchange(world, round)),
            Self::Spawn => spawn(world),
            Self::SlowReceiver => slow_receiver(world),
            Self::Straggler => straggler(world),
            Self::LinkDown { folder } => link_down(world, folder),
        }
    }
}

/// Memory that outlasts this.
struct Pages {
    start: *mut libc::c_void,
    bytes: usize,
}

/// Maps zeroed pages.
///
/// # Safety
/// Unless `flags` is 0, nothing may refer to the pages at `at`.
unsafe fn map(at: *mut libc::c_void, bytes: usize, flags: libc::c_int) -> *mut libc::c_void {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: without `MAP_FIXED` the kernel replaces nothing. With it, this function's contract says that nothing
    // refers to the pages at `at`.
    let start = unsafe { libc::mmap(at, bytes, access, flags, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
    start
}

impl Pages {
    fn new(bytes: usize) -> Self {
        // SAFETY: the kernel picks a free place.
        Self { start: unsafe { map(ptr::null_mut(), bytes, 0) }, bytes }
    }

    /// Sends words that no other `salt` gives, from rank 0 if it is even and from rank 1 if it is odd.
    fn transfer(&mut self, world: &Comm, salt: u64) {
        let (count, sender, first) = (self.bytes / 8, salt as u32 % 2, words([salt, 0, 0], 1)[0]);
        let buffer = Buffer { base: self.start.cast(), count, layout: layout(false) };
        // SAFETY: the pages are mapped and borrowed, and no slice of them lives during a call.
        unsafe {
            let contents = || (first..).zip(slice::from_raw_parts_mut(self.start.cast::<u64>(), count));
            if world.rank() == sender {
                contents().for_each(|(expected, word)| *word = expected);
                world.send(buffer, Some(1 - sender), 0, Mode::Standard).unwrap();
            } else {
                assert_eq!(world.recv(buffer, Source::Rank(sender), None).unwrap().result().unwrap().bytes, self.bytes);
                let wrong = contents().position(|(expected, word)| *word != expected);
                assert_eq!(wrong, None, "the first wrong word of transfer {salt}");
            }
        }
    }
}

/// A registration that outlived its pages would send the old contents, or receive into pages that are gone.
fn replace(world: &Comm) {
    let mut pages = Pages::new(MEBIBYTE);
    let whole_and_part = [(pages.start, MEBIBYTE), (pages.start.wrapping_byte_add(MEBIBYTE / 2), MEBIBYTE / 4)];
    let mut salts = 0..;
    let mut there_and_back = || salts.by_ref().take(2).for_each(|salt| pages.transfer(world, salt));
    there_and_back();
    for (at, bytes) in whole_and_part {
        // SAFETY: the range lies in the mapping, to which nothing refers between transfers, and is mapped again at once.
        unsafe {
            assert_eq!(libc::munmap(at, bytes), 0);
            map(at, bytes, libc::MAP_FIXED_NOREPLACE);
            there_and_back();
            map(at, bytes, libc::MAP_FIXED);
            there_and_back();
            assert_eq!(libc::madvise(at, bytes, libc::MADV_DONTNEED), 0);
            there_and_back();
        }
    }
}

/// While a child lives, a write could move the parent to a copy of a page that the adapter does not know.
fn spawn(world: &Comm) {
    let mut pages = Pages::new(MEBIBYTE);
    let mut round = |round: u64| {
        (2 * round..2 * round + 2).for_each(|salt| pages.transfer(world, salt));
        check_allreduce(world, round, 100);
    };
    round(0);
    // SAFETY: the child only sleeps, and the command is a C string.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            loop {
                libc::pause();
            }
        }
        assert!(child > 0);
        round(1);
        assert_eq!((libc::kill(child, libc::SIGKILL), libc::waitpid(child, ptr::null_mut(), 0)), (0, child));
        round(2);
        assert_eq!(libc::WEXITSTATUS(libc::system(c"exit 7".as_ptr())), 7);
    }
    round(3);
}

fn short_exchange(world: &Comm, round: u64) {
    let message = |from: u32, to: u32| words([from.into(), to.into(), round], 4);
    let (me, others) = (world.rank(), || (0..world.size()).filter(|&peer| peer != world.rank()));
    let sends = Vec::from_iter(
        others().map(|peer| Vector::new(&message(me, peer), false).isend(world, peer, 0, Mode::Standard)),
    );
    for peer in others() {
        let mut received = Vector::blank(4, false);
        assert_eq!(received.recv(world, Source::Rank(peer), Some(0)).error, None);
        received.check(&message(peer, me), (peer, round));
    }
    sends.into_iter().for_each(|send| drop(send.succeed()));
}

fn slow_receiver(world: &Comm) {
    let count_of = |tag: u32| if tag % 200 == 199 { 20_000 } else { [1, 20, 600][tag as usize % 3] };
    let message = |from: u32, tag: u32| words([from.into(), tag.into(), 0], count_of(tag));
    let tags = 0..600;
    // The connections are made before the flood begins.
    check_allreduce(world, 0, 1000);
    if world.rank() > 0 {
        let send = |tag| Vector::new(&message(world.rank(), tag), false).isend(world, 0, tag, Mode::Standard);
        let sends: Vec<_> = tags.map(send).collect();
        return sends.into_iter().for_each(|send| drop(send.succeed()));
    }
    sleep(LATENESS);
    for tag in tags {
        (tag % 50 == 0).then(sleep_briefly);
        for from in 1..world.size() {
            let mut received = Vector::blank(count_of(tag), false);
            assert_eq!(received.recv(world, Source::Rank(from), None).tag, Some(tag));
            received.check(&message(from, tag), (from, tag));
        }
    }
}

/// The ranks must share a clock.
fn straggler(world: &Comm) {
    let last = world.size() - 1;
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let bcast =
        |vector: &mut Vector, root| vector.collective(world, Collective::Bcast, Root::Rank(root), &SUM).unwrap();
    // The calls after the pause let the others run ahead as far as they can.
    let series = |call: &mut dyn FnMut(u64)| {
        for salt in 0..80 {
            (salt == 10 && world.rank() == last).then(|| sleep(LATENESS));
            call(salt);
        }
    };

    let (mut entered, mut left) = (Vector::new(&[], false), Vec::new());
    series(&mut |_| {
        entered.memory.push(now());
        barrier(world);
        left.push(now());
    });
    bcast(&mut entered, last);
    let early = entered.memory.iter().zip(left).position(|(&entered, left)| left < entered);
    assert_eq!(early, None, "a barrier that this rank left before the last had entered it");

    series(&mut |salt| {
        let expected = words([salt, 0, 0], 1 + salt as usize % 8);
        let mut vector =
            if world.rank() == 0 { Vector::new(&expected, false) } else { Vector::blank(expected.len(), false) };
        bcast(&mut vector, 0);
        vector.check(&expected, ("bcast", salt));
    });
    series(&mut |salt| check_allreduce(world, salt, 1 + salt as usize % 8));
}

fn link_down(world: &Comm, folder: &Path) {
    check_allreduce(world, 0, 1000);
    let mut vector = Vector::blank(40_000, false);
    if world.rank() == 1 {
        vector.send(world, 0, 0);
        // Whatever becomes of this, rank 0 ends the job.
        let _ = vector.irecv(world, Source::Rank(0), None).wait();
        loop {
            sleep_briefly();
        }
    }
    assert_eq!(vector.recv(world, Source::Rank(1), None).error, None);
    fs::write(folder.join("ready"), "").unwrap();
    while !folder.join("cut").exists() {
        sleep_briefly();
    }
    let error =
        vector.isend(world, 1, 0, Mode::Synchronous).wait().0.error.expect("a send crossed a link that is down");
    assert_eq!(error.class(), Class::ProcFailed, "{error}");
    fs::write(folder.join("failed"), error.to_string()).unwrap();
    rankwise_core::abort(1, None);
}
