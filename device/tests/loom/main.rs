//! Checks the shared-memory structures under the C++ memory model, which is weaker than any processor's.
//!
//! The sources are compiled here a second time, over loom's atomics. A process that waits goes to sleep at once, so a lost
//! wake-up is a deadlock, which loom reports.

#[path = "../../src/transport/shm/bell.rs"]
mod bell;
#[path = "../../src/transport/shm/inbox.rs"]
mod inbox;
#[path = "../../src/transport/shm/lane.rs"]
mod lane;
mod sync;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use loom::thread;

use self::inbox::{Cell, Known, Position, Pushed};
use self::lane::Slot;

type Inbox = inbox::Inbox<2, 256>;
type Lane = lane::Lane<2, 8>;

/// Stands for the socket that a process sleeps on.
#[derive(Default)]
struct Doorbell {
    rung: std::cell::Cell<bool>,
    sleeper: std::cell::RefCell<Option<thread::Thread>>,
}

struct Process {
    inbox: Inbox,
    lane: Lane,
    doorbell: Doorbell,
}

impl Process {
    fn new() -> Self {
        let cells =
            [(); 2].map(|()| Cell { stamp: Default::default(), len: Default::default(), inline: Default::default() });
        let slots = [(); 2].map(|()| Slot { stamp: Default::default(), bytes: Default::default() });
        let (tail, head, room, heap, finished, leavers, bell, doorbell) = Default::default();
        Self { inbox: Inbox { tail, head, room, cells, heap }, lane: Lane { finished, leavers, bell, slots }, doorbell }
    }

    fn ring(&self) {
        self.doorbell.rung.set(true);
        self.doorbell.sleeper.take().iter().for_each(thread::Thread::unpark);
    }

    fn rouse(&self) {
        if self.inbox.rouse() {
            self.ring();
        }
    }

    /// Waits as the device does: one look, a last look that asks to be woken, and then sleep.
    fn wait<R>(&self, head: impl Fn() -> Position, mut ready: impl FnMut(bool) -> Option<R>) -> R {
        loop {
            if let Some(result) = ready(false) {
                return result;
            }
            self.doorbell.rung.set(false);
            if !self.inbox.fall_asleep(head()) {
                thread::yield_now();
                continue;
            }
            let result = ready(true);
            if result.is_none() && !self.doorbell.rung.get() {
                self.doorbell.sleeper.replace(Some(thread::current()));
                thread::park();
            }
            self.inbox.rouse();
            assert!(!self.inbox.is_asleep(), "only the reader marks itself");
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
        let mut known = Known::default();
        for (index, &len) in lengths[me - 1].iter().enumerate() {
            let pushed = all[me].wait(Position::default, |drowsy| {
                let pushed =
                    reader.inbox.push(&mut known, drowsy, len, |_| {}, |frame| frame.fill((me << 4 | index) as u8));
                (pushed != Pushed::Full).then_some(pushed)
            });
            if pushed == Pushed::Wake {
                reader.ring();
            }
        }
        return;
    }
    let (head, mut seen) = (std::cell::Cell::new(Position::default()), vec![0; lengths.len()]);
    for _ in lengths.concat() {
        let pop = |_| {
            let mut next = head.get();
            // SAFETY: this is the one reader.
            unsafe { reader.inbox.pop(&mut next, <[u8]>::to_vec) }.inspect(|_| head.set(next))
        };
        let frame = reader.wait(|| head.get(), pop);
        if reader.inbox.room.is_watched() {
            all[1..].iter().for_each(Process::rouse);
        }
        let (writer, index) = (usize::from(frame[0] >> 4) - 1, usize::from(frame[0] & 15));
        assert_eq!((index, &frame), (seen[writer], &vec![frame[0]; lengths[writer][index]]));
        seen[writer] += 1;
    }
}

#[test]
fn an_inbox_reuses_cells_and_wakes_both_ends() {
    model(2, [2, 3], |me, all| exchange_frames(me, all, &[&[8, 8, 8]]));
}

#[test]
fn an_inbox_wraps_its_heap() {
    model(2, [2, 3], |me, all| exchange_frames(me, all, &[&[64, 128, 128]]));
}

#[test]
fn writers_share_an_inbox() {
    model(3, [1, 2], |me, all| exchange_frames(me, all, &[&[8, 100], &[100]]));
}

/// Goes through rounds as a board does. Returns whether all sources posted.
fn take_part(me: usize, all: &[Process], rounds: u64, posts: impl Fn(usize, u64) -> bool) {
    let (own, mut horizon) = (&all[me], 2);
    let announce = || {
        own.lane
            .bell
            .is_watched()
            .then(|| all.iter().filter(|other| !std::ptr::eq(*other, own)).for_each(Process::rouse))
    };
    for round in 0..rounds {
        if posts(me, round) {
            if round >= horizon {
                let clear = |other: &Process| own.wait(Position::default, |drowsy| other.lane.clears(round, drowsy));
                horizon = all.iter().map(clear).min().unwrap();
            }
            // SAFETY: all lanes have cleared the round.
            unsafe { own.lane.post(round, 8, |slot| slot.fill(round as u8 + 1)) };
            announce();
        }
        for (_, other) in all.iter().enumerate().filter(|&(other, _)| other != me && posts(other, round)) {
            own.wait(Position::default, |drowsy| other.lane.has_posted(round, drowsy).then_some(()));
            // SAFETY: the round is posted, and not finished here.
            assert_eq!(unsafe { other.lane.read(round, 0..8) }, [round as u8 + 1; 8]);
        }
        own.lane.finish_before(round + 1);
        announce();
    }
}

#[test]
fn a_root_that_runs_ahead_waits_for_its_slots() {
    model(2, [2, 3], |me, all| take_part(me, all, 3, |member, _| member == 0));
    model(3, [1, 2], |me, all| take_part(me, all, 3, |member, _| member == 0));
}

#[test]
fn members_that_all_post_wake_each_other() {
    model(2, [2, 3], |me, all| take_part(me, all, 3, |_, _| true));
}

#[test]
fn a_lane_is_reused_only_after_all_have_left() {
    model(2, [4, 6], |me, all| {
        take_part(me, all, 1, |member, _| member == 0);
        all[0].lane.leave();
        if me == 0 && all[0].lane.reclaim(2) {
            // SAFETY: the lane is as new.
            unsafe { all[0].lane.post(0, 8, |slot| slot.fill(9)) };
        }
    });
}

#[test]
fn a_reader_gets_past_the_frame_of_a_dead_writer() {
    model(1, [2, 2], |_, all| {
        let (inbox, intended, mut head) = (&all[0].inbox, std::cell::Cell::new(None), Position::default());
        let die = || {
            inbox.push(
                &mut Known::default(),
                false,
                60,
                |cell| intended.set(Some(cell)),
                |_| resume_unwind(Box::new(())),
            )
        };
        assert!(catch_unwind(AssertUnwindSafe(die)).is_err());
        assert_eq!(inbox.push(&mut Known::default(), false, 60, |_| {}, |frame| frame.fill(7)), Pushed::Queued);
        assert_eq!((inbox.unfinished(head), intended.get()), (Some(0), Some(0)));
        inbox.skip(&mut head, 60);
        assert_eq!(inbox.unfinished(head), None);
        // SAFETY: this is the one reader.
        assert_eq!(unsafe { inbox.pop(&mut head, <[u8]>::to_vec) }, Some(vec![7; 60]));
    });
}
