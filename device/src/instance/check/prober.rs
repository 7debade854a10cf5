//! Tests the paths to other hosts with frames that are echoed and with RDMA reads, and answers their tests.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{LinkFault, LinkSpeed};
use crate::memory::IoVec;
use crate::peer::{Cause, PeerId};
use crate::transport::{Capabilities, Handler, Network, Posted, RemoteAddress, Token, Transport, Usage, ZeroCopy};

/// How long all paths together have for their first short and long frames.
const CONNECT_TIME: Duration = Duration::from_secs(8);
/// How long a later frame or a read may take.
const ANSWER_TIME: Duration = Duration::from_secs(4);
/// A figure is the best of this many tries, or of those that fit in the time.
const ROUND_TRIPS: usize = 500;
const READS: usize = 32;
const MEASURING_TIME: Duration = Duration::from_millis(400);
const READ_BYTES: usize = 1 << 20;

/// A peer, and which of the paths to it.
type Path = (PeerId, usize);

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Header {
    from: u32,
    path: u16,
    is_echo: u16,
    /// Tells an echo from that of an earlier frame, and seeds the payload.
    number: u64,
    /// In the echo of a long frame, where the sender's buffer can be read, if `is_readable` is 1.
    is_readable: u64,
    source: RemoteAddress,
}

/// Bytes that differ with `seed` and with their place.
fn pattern(seed: u64, len: usize) -> impl Iterator<Item = u8> {
    (0..).flat_map(move |word: u64| (word ^ seed << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()).take(len)
}

/// What the network has reported.
#[derive(Default)]
struct Inbox {
    /// The frames that wait to be sent: this host's own, and the echoes of others'.
    outgoing: VecDeque<(Path, Header, Vec<u8>)>,
    /// The latest echo on each path, and when it came.
    echoes: BTreeMap<Path, (Header, Vec<u8>, Instant)>,
    completions: BTreeMap<Token, Result<(), Cause>>,
    /// The transport does not say on which path a peer has failed.
    failures: BTreeMap<PeerId, Cause>,
}

impl Handler for Inbox {
    fn on_frame(&mut self, _: &Capabilities, bytes: &[u8]) -> bool {
        let Some((header, payload)) = bytes.split_at_checked(size_of::<Header>()) else { return true };
        let header: Header = bytemuck::pod_read_unaligned(header);
        let path = (PeerId::of_rank(header.from), header.path.into());
        if header.is_echo == 0 {
            self.outgoing.push_back((path, Header { is_echo: 1, ..header }, payload.to_vec()));
        } else {
            self.echoes.insert(path, (header, payload.to_vec(), Instant::now()));
        }
        true
    }

    fn on_completion(&mut self, token: Token, result: Result<(), Cause>) {
        self.completions.insert(token, result);
    }

    fn on_peer_failure(&mut self, peer: PeerId, cause: Cause) {
        self.failures.entry(peer).or_insert(cause);
    }
}

pub(super) struct Prober {
    network: Network,
    me: PeerId,
    inbox: Inbox,
    /// The paths on which a send has failed.
    errors: BTreeMap<Path, Cause>,
    /// What others read, and its address on each path that it is registered for.
    source: &'static [u8],
    registered: BTreeMap<Path, RemoteAddress>,
    /// The number and the length of each path's first frame.
    awaited: BTreeMap<Path, (u64, usize)>,
    /// How each path has taken its first frames.
    connected: BTreeMap<Path, Result<(), LinkFault>>,
    /// How many frames and reads it has started.
    started: u64,
    last_work: Instant,
}

impl Prober {
    pub(super) fn new(network: Network, me: PeerId) -> Self {
        let source = Vec::from_iter(pattern(me.number().into(), READ_BYTES)).leak();
        let (inbox, errors, registered, awaited, connected) = Default::default();
        Self {
            network,
            me,
            inbox,
            errors,
            source,
            registered,
            awaited,
            connected,
            started: 0,
            last_work: Instant::now(),
        }
    }

    fn source_address(&mut self, path: Path) -> Option<RemoteAddress> {
        if !self.registered.contains_key(&path) && self.network.capabilities(self.me).zero_copy == ZeroCopy::Get {
            // SAFETY: the source is never freed or written.
            let source = unsafe { IoVec::new(self.source.as_ptr().cast_mut(), self.source.len()) };
            self.registered.insert(path, self.network.register_on(path, source, Usage::Source)?.remote);
        }
        self.registered.get(&path).copied()
    }

    /// Polls once, and sends what there is room for. Returns whether anything happened.
    fn progress(&mut self) -> bool {
        let mut busy = self.network.poll(&mut self.inbox);
        for _ in 0..self.inbox.outgoing.len() {
            let (path, mut header, payload) = self.inbox.outgoing.pop_front().expect("it was counted");
            if path.1 >= self.network.paths(path.0).len() {
                continue;
            }
            let source = (header.is_echo == 1 && !payload.is_empty()).then(|| self.source_address(path)).flatten();
            (header.from, header.is_readable, header.source) =
                (self.me.number(), source.is_some().into(), source.unwrap_or_default());
            match self.network.send_on(path, &[bytemuck::bytes_of(&header), &payload].concat()) {
                Ok(true) => busy = true,
                Ok(false) => self.inbox.outgoing.push_back((path, header, payload)),
                Err(cause) => _ = self.errors.insert(path, cause),
            }
        }
        busy
    }

    /// Makes progress, and sleeps a little if nothing has happened for about as long as a good link takes to answer.
    fn step(&mut self) {
        if self.progress() {
            self.last_work = Instant::now();
        } else if self.last_work.elapsed() > Duration::from_micros(30) {
            self.network.request_wakeup();
            if let Some(object) = (!self.progress()).then(|| self.network.arm()).flatten() {
                // SAFETY: the network keeps its descriptor open.
                let fd = object.fd.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
                let mut fds = Vec::from_iter(fd.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
                let longest = Duration::from_micros(if object.needs_polling { 10 } else { 2000 });
                // A signal only ends the sleep early.
                let _ = poll(&mut fds, Timespec::try_from(longest).ok().as_ref());
            }
            self.last_work = Instant::now();
        }
    }

    /// Answers other hosts for this long.
    pub(super) fn serve(&mut self, time: Duration) {
        self.wait(time, |_| None::<()>);
    }

    fn wait<R>(&mut self, limit: Duration, mut ready: impl FnMut(&mut Self) -> Option<R>) -> Option<R> {
        let since = Instant::now();
        loop {
            match ready(self) {
                None if since.elapsed() < limit => self.step(),
                result => return result,
            }
        }
    }

    /// Queues a frame with `len` bytes of payload, and returns its number.
    fn ping(&mut self, path: Path, len: usize) -> u64 {
        self.started += 1;
        let header = Header { path: path.1 as u16, number: self.started, ..Header::default() };
        self.inbox.outgoing.push_back((path, header, pattern(self.started, len).collect()));
        self.started
    }

    /// The header of the echo of that frame and when it came, if it has.
    fn echo(&self, path: Path, (number, len): (u64, usize)) -> Option<Result<(Header, Instant), LinkFault>> {
        if let Some(cause) = self.errors.get(&path) {
            return Some(Err(LinkFault::Error(cause.clone())));
        }
        let (header, payload, arrived) = self.inbox.echoes.get(&path).filter(|(header, ..)| header.number == number)?;
        Some(if payload.iter().copied().eq(pattern(number, len)) {
            Ok((*header, *arrived))
        } else {
            Err(LinkFault::Corrupt)
        })
    }

    /// The fault of a path on which `len` bytes have gone unanswered.
    fn silence(&self, path: Path, len: usize) -> LinkFault {
        match self.inbox.failures.get(&path.0) {
            _ if len > 0 => LinkFault::LosesLongMessages,
            Some(cause) => LinkFault::Error(cause.clone()),
            None => LinkFault::Unreachable,
        }
    }

    fn longest_payload(&self) -> usize {
        self.network.capabilities(self.me).frame_bytes
    }

    /// Sends a short frame on every path to `peers`. On RoCE, each dead one may block this for a second.
    pub(super) fn start(&mut self, peers: impl Iterator<Item = PeerId>) {
        let paths =
            Vec::from_iter(peers.flat_map(|peer| (0..self.network.paths(peer).len()).map(move |path| (peer, path))));
        self.awaited = paths.into_iter().map(|path| (path, (self.ping(path, 0), 0))).collect();
        self.progress();
    }

    /// Awaits the echoes of those frames and then of long ones, on all paths at once, so that dead links share one wait.
    pub(super) fn connect(&mut self) {
        let mut awaited = std::mem::take(&mut self.awaited);
        self.wait(CONNECT_TIME, |prober| {
            awaited.retain(|&path, frame| match prober.echo(path, *frame) {
                None => true,
                Some(Ok(_)) if frame.1 == 0 => {
                    *frame = (prober.ping(path, prober.longest_payload()), prober.longest_payload());
                    true
                }
                Some(result) => prober.connected.insert(path, result.map(drop)).is_some(),
            });
            awaited.is_empty().then_some(())
        });
        for (path, (_, len)) in awaited {
            self.connected.insert(path, Err(self.silence(path, len)));
        }
        // A provider that is asked again and again for a dead link takes time from the measurements.
        self.inbox.outgoing.retain(|(_, header, _)| header.is_echo == 1);
    }

    /// The result for each path to a peer that it has [connected](Self::connect) to, with the places of its two rails.
    pub(super) fn measure(&mut self, peer: PeerId) -> Vec<((usize, usize), Result<LinkSpeed, LinkFault>)> {
        let paths = self.network.paths(peer).into_iter().enumerate();
        paths.map(|(path, rails)| (rails, self.measure_path((peer, path)))).collect()
    }

    fn measure_path(&mut self, path: Path) -> Result<LinkSpeed, LinkFault> {
        self.connected[&path].clone()?;
        let round_trip = best_of(ROUND_TRIPS, || Ok(self.round_trip(path, 0)?.1))?;
        let (header, _) = self.round_trip(path, self.longest_payload())?;
        let read = if header.is_readable == 1 { self.time_reads(path, header.source)? } else { None };
        Ok(LinkSpeed { round_trip, bytes_per_second: read.map(|(bytes, time)| bytes as f64 / time.as_secs_f64()) })
    }

    fn round_trip(&mut self, path: Path, len: usize) -> Result<(Header, Duration), LinkFault> {
        let (frame, sent) = ((self.ping(path, len), len), Instant::now());
        let (header, arrived) =
            self.wait(ANSWER_TIME, |prober| prober.echo(path, frame)).ok_or_else(|| self.silence(path, len))??;
        Ok((header, arrived - sent))
    }

    /// The length of a read and its best time, unless there is no memory to read into.
    fn time_reads(&mut self, path: Path, source: RemoteAddress) -> Result<Option<(usize, Duration)>, LinkFault> {
        let len = READ_BYTES.min(self.network.capabilities(self.me).largest_operation);
        let expected = Vec::from_iter(pattern(path.0.number().into(), len));
        // A read that has not completed may still write it, so it is freed only after success.
        let mut memory = std::mem::ManuallyDrop::new(vec![0; len]);
        // SAFETY: it stays allocated while a read is in flight, and is looked at only between reads.
        let buffer = unsafe { IoVec::new(memory.as_mut_ptr(), len) };
        let mut best = None;
        if let Some(local) = self.network.register_on(path, buffer, Usage::Destination) {
            let time = best_of(READS, || {
                self.started += 1;
                let (token, since, mut is_posted) = (self.started as Token, Instant::now(), false);
                let completed = self.wait(ANSWER_TIME, |prober| {
                    if !is_posted {
                        match prober.network.get(path.0, (&local, 0, len), source, token) {
                            Ok(posted) => is_posted = posted == Posted::InFlight,
                            Err(cause) => return Some(Err(cause)),
                        }
                    }
                    prober.inbox.completions.remove(&token)
                });
                completed.ok_or(LinkFault::LosesLongMessages)?.map_err(LinkFault::Error)?;
                let time = since.elapsed();
                // SAFETY: the read has completed, so nothing else touches the buffer.
                let bytes = unsafe { std::slice::from_raw_parts_mut(buffer.start(), len) };
                let is_right = *bytes == expected;
                bytes.fill(0);
                if is_right { Ok(time) } else { Err(LinkFault::Corrupt) }
            })?;
            self.network.deregister(path.0, local);
            best = Some((len, time));
        }
        drop(std::mem::ManuallyDrop::into_inner(memory));
        Ok(best)
    }
}

/// The least of the times that `measure` gives in up to this many `tries`.
fn best_of(tries: usize, mut measure: impl FnMut() -> Result<Duration, LinkFault>) -> Result<Duration, LinkFault> {
    let (since, first) = (Instant::now(), measure()?);
    (1..tries).take_while(|_| since.elapsed() < MEASURING_TIME).try_fold(first, |best, _| Ok(best.min(measure()?)))
}
