//! What a monitor knows of the ranks on its host.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use memmap2::MmapRaw;
use rankwise_pmi::WaitState;
use rankwise_pmi::monitor::{self, MOST_LISTED, SEEN, ToRank};
use rustix::net::sockopt::socket_peercred;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep};

use crate::status::Activity;

/// How long ranks have to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_POLL: Duration = Duration::from_millis(50);

type Socket = Rc<AsyncFd<OwnedFd>>;

struct Rank {
    /// It has none once it has gone.
    socket: Option<Socket>,
    /// The file with the word of its last call, and where in it that is.
    last_call: Option<(MmapRaw, usize)>,
    call_names: Rc<str>,
    /// When it was last seen to have been in a call.
    in_call: Instant,
    answer: Option<(WaitState, Instant)>,
    has_finalized: bool,
}

impl Rank {
    fn word(&self) -> Option<&AtomicU32> {
        // SAFETY: `join` has checked that an aligned word lies there, and both processes use it only as an atomic.
        self.last_call.as_ref().map(|(mapping, offset)| unsafe { &*mapping.as_ptr().add(*offset).cast() })
    }

    fn sample(&mut self) {
        if self.word().is_some_and(|word| word.load(Relaxed) & SEEN == 0 && word.fetch_or(SEEN, Relaxed) & SEEN == 0) {
            self.in_call = Instant::now();
        }
    }

    fn last_call(&self) -> Option<String> {
        self.call_names.lines().nth((self.word()?.load(Relaxed) & !SEEN).checked_sub(1)? as usize).map(str::to_owned)
    }

    fn is_stopped(&self) -> bool {
        let process = self.socket.as_ref().and_then(|socket| socket_peercred(socket).ok());
        let stat = process.and_then(|process| fs::read(format!("/proc/{}/stat", process.pid.as_raw_nonzero())).ok());
        // The state follows the command's name, which is in brackets.
        stat.is_some_and(|stat| matches!(stat.rsplit(|&byte| byte == b')').next(), Some([_, b'T' | b't', ..])))
    }

    fn has_answered(&self, asked: Instant) -> bool {
        self.answer.as_ref().is_some_and(|&(_, answered)| answered >= asked)
    }

    fn activity(&self, asked: Instant) -> Activity {
        let last_call = self.last_call();
        match &self.answer {
            _ if self.has_finalized => Activity::Finished,
            _ if self.socket.is_none() => Activity::Dead,
            Some((state, _)) if self.has_answered(asked) => Activity::Waiting(state.clone(), last_call),
            _ if self.is_stopped() => Activity::Stopped(last_call),
            _ if self.in_call > asked => Activity::Running(last_call),
            _ => Activity::Computing(last_call, self.in_call.elapsed().as_secs()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Ranks(RefCell<BTreeMap<u32, Rank>>);

impl Ranks {
    pub(super) fn join(&self, rank: u32, socket: Socket, last_call: Option<(OwnedFd, u32)>, call_names: String) {
        let last_call = last_call.and_then(|(file, offset)| {
            let (mapping, offset) = (MmapRaw::map_raw(&File::from(file)).ok()?, offset as usize);
            (offset.is_multiple_of(4) && offset + 4 <= mapping.len()).then_some((mapping, offset))
        });
        let mut ranks = self.0.borrow_mut();
        let known = ranks.values().next().map(|other| other.call_names.clone()).filter(|known| **known == call_names);
        let (socket, call_names, in_call) = (Some(socket), known.unwrap_or_else(|| call_names.into()), Instant::now());
        let mut new = Rank { socket, last_call, call_names, in_call, answer: None, has_finalized: false };
        new.sample();
        ranks.insert(rank, new);
    }

    fn change(&self, rank: u32, change: impl FnOnce(&mut Rank)) {
        self.0.borrow_mut().get_mut(&rank).map(change);
    }

    pub(super) fn answer(&self, rank: u32, state: WaitState) {
        self.change(rank, |rank| rank.answer = Some((state, Instant::now())));
    }

    pub(super) fn finalize(&self, rank: u32) {
        self.change(rank, |rank| rank.has_finalized = true);
    }

    /// The rank may have joined again on another socket, for a later session.
    pub(super) fn disconnect(&self, rank: u32, socket: &Socket) {
        self.change(rank, |rank| drop(rank.socket.take_if(|own| Rc::ptr_eq(own, socket))));
    }

    pub(super) fn sample(&self) {
        self.0.borrow_mut().values_mut().for_each(Rank::sample);
    }

    /// Those that have gone without finalizing.
    pub(super) fn dead(&self) -> Vec<u32> {
        self.0
            .borrow()
            .iter()
            .filter(|(_, rank)| rank.socket.is_none() && !rank.has_finalized)
            .map(|(&rank, _)| rank)
            .collect()
    }

    /// A rank that has computed for so long that its socket is full misses the message.
    fn tell_all(&self, message: &ToRank) {
        for socket in self.0.borrow().values().filter(|rank| !rank.has_finalized).flat_map(|rank| &rank.socket) {
            let _ = monitor::send(socket, message, None);
        }
    }

    pub(super) fn report_loss(&self, lost: &[u32], cause: &str) {
        lost.chunks(MOST_LISTED).for_each(|lost| self.tell_all(&ToRank::Lost(lost.to_vec(), cause.to_owned())));
    }

    /// Asks the ranks what they do. Those that have not reached `MPI_Init`'s end are left out.
    pub(crate) async fn activities(&self) -> Vec<(u32, Activity)> {
        self.sample();
        let asked = Instant::now();
        self.tell_all(&ToRank::StatusQuery);
        let is_silent = |rank: &Rank| rank.socket.is_some() && !rank.has_finalized && !rank.has_answered(asked);
        while asked.elapsed() < ANSWER_TIMEOUT && self.0.borrow().values().any(is_silent) {
            sleep(ANSWER_POLL).await;
        }
        self.sample();
        self.0.borrow().iter().map(|(&number, rank)| (number, rank.activity(asked))).collect()
    }
}
