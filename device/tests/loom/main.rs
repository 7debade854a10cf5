//! Checks the shared-memory structures under the C++ memory model, which is weaker than any processor's.
//!
//! The sources are compiled here a second time, over loom's atomics. A process that waits goes to sleep at once, so a
//! lost wake-up is a deadlock, which loom reports.

#[path = "../../src/transport/shm/fifo.rs"]
mod fifo;
#[path = "../../src/transport/shm/slot_ring.rs"]
mod slot_ring;
mod sync;
#[path = "../../src/transport/shm/wake_flag.rs"]
mod wake_flag;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use loom::thread;

use self::fifo::{Cell, Position, Pushed, WriterCache};
use self::slot_ring::Slot;

type Fifo = fifo::Fifo<2, 256>;
type SlotRing = slot_ring::SlotRing<2, 8>;

/// Stands for the socket that a process sleeps on.
#[derive(Default)]
struct Doorbell {
    rung: std::cell::Cell<bool>,
    sleeper: std::cell::RefCell<Option<thread::Thread>>,
}

struct Process {
    fifo: Fifo,
    ring: SlotRing,
    doorbell: Doorbell,
}

impl Process {
    fn new() -> Self {
        let cells = [(); 2].map(|()| Cell {
            sequence: Default::default(),
            len: Default::default(),
            inline: Default::default(),
        });
        let slots = [(); 2].map(|()| Slot { sequence: Default::default(), bytes: Default::default() });
        let (tail, head, space_flag, heap, finished, detached, wake_flag, doorbell) = Default::default();
        Self {
            fifo: Fifo { tail, head, space_flag, cells, heap },
            ring: SlotRing { finished, detached, wake_flag, slots },
            doorbell,
        }
    }

    fn ring_doorbell(&self) {
        self.doorbell.rung.set(true);
        self.doorbell.sleeper.take().iter().for_each(thread::Thread::unpark);
    }

    fn wake(&self) {
        if self.fifo.clear_asleep() {
            self.ring_doorbell();
        }
    }

    /// Waits as the device does: it polls, polls again with its wake-up flags set, and then sleeps.
    fn wait<R>(&self, head: impl Fn() -> Position, mut ready: impl FnMut(bool) -> Option<R>) -> R {
        loop {
            if let Some(result) = ready(false) {
                return result;
            }
            self.doorbell.rung.set(false);
            if !self.fifo.mark_asleep(head()) {
                thread::yield_now();
                continue;
            }
            let result = ready(true);
            if result.is_none() && !self.doorbell.rung.get() {
                self.doorbell.sleeper.replace(Some(thread::current()));
                thread::park();
            }
            self.fifo.clear_asleep();
            assert!(!self.fifo.is_asleep(), "only the reader marks itself");
            if let Some(result) = result {
                return result;
            }
        }
    }
}

/// Explores the runs of `body` on each of `count` processes.
fn model(count: usize, preemptions: [usize; 2], body: impl Fn(usize, &[Process]) + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions[usize::from(std::env::var_os("RANKWISE_TEST_FULL").is_some())]);
    builder.check(move || {
        let all: Rc<[Process]> = (0..count).map(|_| Process::new()).collect();
        let others = (1..count).map(|me| (me, all.clone())).map(|(me, all)| thread::spawn(move || body(me, &all)));
        let others: Vec<_> = others.collect();
        body(0, &all);
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

/// Process 0 reads; each other one writes frames of these lengths, filled with its number and theirs.
fn exchange_frames(me: usize, all: &[Process], lengths: &[&[usize]]) {
    let reader = &all[0];
    if me > 0 {
        let mut cache = WriterCache::default();
        for (index, &len) in lengths[me - 1].iter().enumerate() {
            let pushed = all[me].wait(Position::default, |is_arming| {
                let pushed =
                    reader.fifo.push(&mut cache, is_arming, len, |_| {}, |frame| frame.fill((me << 4 | index) as u8));
                (pushed != Pushed::Full).then_some(pushed)
            });
            if pushed == Pushed::Wake {
                reader.ring_doorbell();
            }
        }
        return;
    }
    let (head, mut seen) = (std::cell::Cell::new(Position::default()), vec![0; lengths.len()]);
    for _ in lengths.concat() {
        let pop = |_| {
            let mut next = head.get();
            // SAFETY: only this process pops from the FIFO, from the position that it last reached.
            unsafe { reader.fifo.pop(&mut next, <[u8]>::to_vec) }.inspect(|_| head.set(next))
        };
        let frame = reader.wait(|| head.get(), pop);
        if reader.fifo.space_flag.take_waiters() {
            all[1..].iter().for_each(Process::wake);
        }
        let (writer, index) = (usize::from(frame[0] >> 4) - 1, usize::from(frame[0] & 15));
        assert_eq!((index, &frame), (seen[writer], &vec![frame[0]; lengths[writer][index]]));
        seen[writer] += 1;
    }
}

#[test]
fn a_fifo_reuses_cells_and_wakes_both_ends() {
    model(2, [2, 3], |me, all| exchange_frames(me, all, &[&[8, 8, 8]]));
}

#[test]
fn a_fifo_wraps_its_heap() {
    model(2, [2, 3], |me, all| exchange_frames(me, all, &[&[64, 128, 128]]));
}

#[test]
fn writers_share_a_fifo() {
    model(3, [1, 2], |me, all| exchange_frames(me, all, &[&[8, 100], &[100]]));
}

/// Goes through rounds as a member of a shared-memory team does.
fn run_rounds(me: usize, all: &[Process], rounds: u64, posts: impl Fn(usize, u64) -> bool) {
    let (own, mut free_until) = (&all[me], 2);
    let wake_waiters = || {
        own.ring.take_waiters().then(|| all.iter().filter(|other| !std::ptr::eq(*other, own)).for_each(Process::wake))
    };
    for round in 0..rounds {
        if posts(me, round) {
            if round >= free_until {
                let free_until_of =
                    |other: &Process| own.wait(Position::default, |is_arming| other.ring.free_until(round, is_arming));
                free_until = all.iter().map(free_until_of).min().unwrap();
            }
            // SAFETY: this process owns the ring, and every member has finished the previous round in the slot.
            unsafe { own.ring.post(round, 8, |slot| slot.fill(round as u8 + 1)) };
            wake_waiters();
        }
        for (_, other) in all.iter().enumerate().filter(|&(other, _)| other != me && posts(other, round)) {
            own.wait(Position::default, |is_arming| other.ring.has_posted(round, is_arming).then_some(()));
            // SAFETY: the round is posted, and not finished here.
            assert_eq!(unsafe { other.ring.read(round, 0..8) }, [round as u8 + 1; 8]);
        }
        own.ring.finish_before(round + 1);
        wake_waiters();
    }
}

#[test]
fn a_root_that_runs_ahead_waits_for_its_slots() {
    model(2, [2, 3], |me, all| run_rounds(me, all, 3, |member, _| member == 0));
    model(3, [1, 2], |me, all| run_rounds(me, all, 3, |member, _| member == 0));
}

#[test]
fn members_that_all_post_wake_each_other() {
    model(2, [2, 3], |me, all| run_rounds(me, all, 3, |_, _| true));
}

#[test]
fn a_slot_ring_is_reused_only_after_all_have_detached() {
    model(2, [4, 6], |me, all| {
        run_rounds(me, all, 1, |member, _| member == 0);
        all[0].ring.detach();
        if me == 0 && all[0].ring.reclaim(2) {
            // SAFETY: all members have detached and the owner has reset the ring, so nobody else accesses it.
            unsafe { all[0].ring.post(0, 8, |slot| slot.fill(9)) };
        }
    });
}

#[test]
fn a_reader_gets_past_the_frame_of_a_dead_writer() {
    model(1, [2, 2], |_, all| {
        let (fifo, reserved, mut head) = (&all[0].fifo, std::cell::Cell::new(None), Position::default());
        let die = || {
            fifo.push(
                &mut WriterCache::default(),
                false,
                60,
                |cell| reserved.set(Some(cell)),
                |_| resume_unwind(Box::new(())),
            )
        };
        assert!(catch_unwind(AssertUnwindSafe(die)).is_err());
        assert_eq!(fifo.push(&mut WriterCache::default(), false, 60, |_| {}, |frame| frame.fill(7)), Pushed::Queued);
        assert_eq!((fifo.unfinished(head), reserved.get()), (Some(0), Some(0)));
        fifo.skip(&mut head, 60);
        assert_eq!(fifo.unfinished(head), None);
        // SAFETY: only this process pops from the FIFO, from the position that it last reached.
        assert_eq!(unsafe { fifo.pop(&mut head, <[u8]>::to_vec) }, Some(vec![7; 60]));
    });
}
