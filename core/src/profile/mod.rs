//! `RANKWISE_PROFILE`: where a rank's time in MPI goes. The bindings tell it of each call, and the device of each late peer.

mod counters;
mod format;
mod saving;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rankwise_device::PeerId;
pub use rankwise_device::{name_calls, note_call};

use self::counters::Counters;
pub use self::format::{CallTotals, FORMAT, PeerTotals, Profile, SIZE_CLASSES};
pub(crate) use self::saving::{finish, save, start};

/// The most names of communicators that are told apart.
const MAX_NAMES: usize = 1024;

static IS_ON: AtomicBool = AtomicBool::new(false);
static JOB_SIZE: AtomicU32 = AtomicU32::new(0);
/// Those of all threads, and whether each has a thread now.
static COUNTERS: Mutex<Vec<(&Counters, bool)>> = Mutex::new(Vec::new());
/// The number of each name, from 1.
static NAMES: Mutex<Option<HashMap<String, u32>>> = Mutex::new(None);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Passes a thread's counters on to a later thread when it exits.
struct Lease(Cell<Option<usize>>);

impl Drop for Lease {
    fn drop(&mut self) {
        OWN.set(None);
        self.0.get().into_iter().for_each(|index| lock(&COUNTERS)[index].1 = false);
    }
}

thread_local! {
    static OWN: Cell<Option<&'static Counters>> = const { Cell::new(None) };
    static LEASE: Lease = const { Lease(Cell::new(None)) };
}

#[cold]
fn lease_counters() -> &'static Counters {
    let mut all = lock(&COUNTERS);
    let index = all.iter().position(|&(_, is_taken)| !is_taken).unwrap_or_else(|| {
        // Number 0 is for no name, and one more for those past the limit.
        all.push((Box::leak(Box::new(Counters::new(MAX_NAMES + 2, JOB_SIZE.load(Relaxed) as usize))), false));
        all.len() - 1
    });
    all[index].1 = true;
    // A thread that calls MPI from a destructor keeps them.
    let _ = LEASE.try_with(|lease| lease.0.set(Some(index)));
    OWN.set(Some(all[index].0));
    all[index].0
}

/// Whether calls are being recorded.
#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Where a communicator or a window keeps the number under which its calls are recorded.
#[derive(Default)]
pub struct Label(AtomicU32);

impl Label {
    /// Those that have no name are told apart by their sizes alone, so that making many takes no more memory.
    #[inline]
    pub fn get(&self, size: u32, name: impl FnOnce() -> String) -> u32 {
        match self.0.load(Relaxed) {
            0 => self.assign(size, name()),
            number => number,
        }
    }

    #[cold]
    fn assign(&self, size: u32, name: String) -> u32 {
        let (mut names, name) = (lock(&NAMES), if name.is_empty() { format!("unnamed, of size {size}") } else { name });
        let names = names.get_or_insert_default();
        let name = if names.len() < MAX_NAMES || names.contains_key(&name) { name } else { "others".to_owned() };
        let next = names.len() as u32 + 1;
        let number = *names.entry(name).or_insert(next);
        self.0.store(number, Relaxed);
        number
    }

    /// Call it when the name has changed.
    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

/// A call that is being timed, until it is dropped.
pub struct Call {
    /// There are none for a call that a callback makes within another, whose time it is part of.
    counters: Option<&'static Counters>,
    /// The size of its message, or of one block of a collective.
    pub bytes: Option<u64>,
    /// The process that those bytes go to.
    pub to: Option<PeerId>,
}

impl Call {
    /// `call` indexes the names that [`name_calls`] was given. `label` is from [`Label::get`], or else 0.
    #[inline]
    pub fn begin(call: u32, label: u32) -> Self {
        let counters = Some(OWN.get().unwrap_or_else(lease_counters)).filter(|counters| counters.current().is_none());
        counters.inspect(|counters| counters.enter((call, label)));
        Self { counters, bytes: None, to: None }
    }

    /// Counts the messages of a call that sends several.
    pub fn send_all(&mut self, messages: impl IntoIterator<Item = (PeerId, u64)>) {
        let Some(counters) = self.counters else { return };
        messages.into_iter().for_each(|(peer, bytes)| counters.count_message(peer.number(), bytes));
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        let Some(counters) = self.counters else { return };
        self.to.into_iter().for_each(|to| counters.count_message(to.number(), self.bytes.unwrap_or(0)));
        counters.leave(self.bytes);
    }
}

/// The time is shared equally among the peers.
fn on_late_peers(peers: &[PeerId], time: Duration) {
    let Some((counters, row)) = OWN.get().and_then(|own| Some((own, own.row(own.current()?.0)?))) else { return };
    let nanoseconds = time.as_nanos() as u64;
    row.late_nanoseconds.add(nanoseconds);
    for peer in peers.iter().filter_map(|peer| counters.peers.get(peer.number() as usize)) {
        peer.late_nanoseconds.add(nanoseconds / peers.len() as u64);
    }
}
