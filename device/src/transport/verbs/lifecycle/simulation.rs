//! Drives the life cycle through a seeded network, in virtual time. A failure names its seed.
//!
//! Datagrams are lost, repeated, delayed and reordered. A queue pair delivers in order, acknowledges late, and loses the
//! completions that were not polled when it is destroyed, as mlx5 does.

use std::collections::BTreeMap;

use super::*;

const STEP: Duration = Duration::from_micros(200);
/// The depth of a send queue.
const DEPTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Request {
    Message(u32),
    Fin,
}

#[derive(Default)]
struct QueuePair {
    owner: usize,
    peer: usize,
    remote: Option<u32>,
    /// The requests that have not arrived.
    posted: VecDeque<Request>,
    /// How many have arrived and are not acknowledged, and how many have not been polled as complete.
    unacknowledged: usize,
    outstanding: usize,
}

enum Completion {
    Received { pair: u32, from: usize, request: Request },
    Sent { pair: u32 },
    Datagram { from: usize, announcement: Announcement },
}

/// How often each hazard arose.
#[derive(Debug, Default)]
struct Hazards {
    closed: u64,
    lost: u64,
    repeated: u64,
    both_connecting: u64,
    both_draining: u64,
    other_epoch: u64,
    creations_refused: u64,
}

struct Network<'a> {
    random: fastrand::Rng,
    /// One in this many datagrams is lost.
    loss: u32,
    /// The most queue pairs that the adapter gives a process.
    capacity: usize,
    pairs: BTreeMap<u32, QueuePair>,
    created: u32,
    datagrams: Vec<(usize, usize, Announcement)>,
    completions: Vec<VecDeque<Completion>>,
    hazards: &'a mut Hazards,
}

impl Network<'_> {
    fn held_by(&self, process: usize) -> usize {
        self.pairs.values().filter(|pair| pair.owner == process).count()
    }

    /// What the adapters and the switches do by themselves.
    fn advance(&mut self) {
        if !self.datagrams.is_empty() && self.random.u32(..3) > 0 {
            let datagram @ (from, to, announcement) =
                self.datagrams.swap_remove(self.random.usize(..self.datagrams.len()));
            if self.random.u32(..10) == 0 {
                self.hazards.repeated += 1;
                self.datagrams.push(datagram);
            }
            self.completions[to].push_back(Completion::Datagram { from, announcement });
        }
        let is_busy = |pair: &QueuePair| !pair.posted.is_empty() || pair.unacknowledged > 0;
        let busy = Vec::from_iter(self.pairs.iter().filter(|(_, pair)| is_busy(pair)).map(|(&number, _)| number));
        let Some(number) = self.random.choice(busy) else { return };
        let QueuePair { owner, peer, remote, .. } = self.pairs[&number];
        let remote = remote.expect("requests are posted only on a connected queue pair");
        // An acknowledgement that was lost is asked for again, so the far end is needed for that too.
        let far_end = self.pairs.get(&remote).expect("a queue pair was destroyed while its peer needed it");
        assert_eq!(far_end.remote, Some(number), "a request reached a queue pair that was not connected");
        let pair = self.pairs.get_mut(&number).unwrap();
        if let Some(request) = pair.posted.pop_front_if(|_| self.random.bool()) {
            pair.unacknowledged += 1;
            self.completions[peer].push_back(Completion::Received { pair: remote, from: owner, request });
        } else if pair.unacknowledged > 0 {
            pair.unacknowledged -= 1;
            self.completions[owner].push_back(Completion::Sent { pair: number });
        }
    }

    fn post(&mut self, link: &Link, request: Request) -> bool {
        let pair = self.pairs.get_mut(&link.pair.unwrap()).unwrap();
        let has_room = pair.outstanding < DEPTH;
        pair.posted.extend(has_room.then_some(request));
        pair.outstanding += usize::from(has_room);
        has_room
    }
}

struct Link {
    me: usize,
    peer: usize,
    pair: Option<u32>,
}

impl Driver for Network<'_> {
    type Link = Link;

    fn create(&mut self, link: &mut Link) -> Result<u32, Cause> {
        if self.held_by(link.me) == self.capacity {
            self.hazards.creations_refused += 1;
            return Err("no more queue pairs".into());
        }
        self.created += 1;
        self.pairs.insert(self.created, QueuePair { owner: link.me, peer: link.peer, ..QueuePair::default() });
        assert_eq!(link.pair.replace(self.created), None);
        Ok(self.created)
    }

    fn connect(&mut self, _: PeerId, link: &mut Link, remote_pair: u32, _: u32) -> Result<(), Cause> {
        assert_eq!(self.pairs.get(&remote_pair).map(|pair| (pair.owner, pair.peer)), Some((link.peer, link.me)));
        assert_eq!(self.pairs.get_mut(&link.pair.unwrap()).unwrap().remote.replace(remote_pair), None);
        Ok(())
    }

    fn announce(&mut self, link: &Link, announcement: Announcement) -> Result<bool, Cause> {
        if self.random.u32(..20) == 0 {
            return Ok(false);
        }
        let is_lost = self.random.u32(..self.loss) == 0;
        self.hazards.lost += u64::from(is_lost);
        self.datagrams.extend((!is_lost).then_some((link.me, link.peer, announcement)));
        Ok(true)
    }

    fn post_fin(&mut self, _: PeerId, link: &mut Link) -> Result<bool, Cause> {
        Ok(self.post(link, Request::Fin))
    }

    fn has_fin_completed(&self, link: &Link) -> bool {
        self.pairs[&link.pair.unwrap()].outstanding == 0
    }

    fn destroy(&mut self, link: &mut Link) {
        let number = link.pair.take().unwrap();
        assert_eq!(self.pairs.remove(&number).unwrap().outstanding, 0);
        self.completions[link.me].retain(
            |completion| !matches!(completion, Completion::Received { pair, .. } | Completion::Sent { pair } if *pair == number),
        );
        self.hazards.closed += 1;
    }
}

struct Process {
    me: usize,
    lifecycle: Lifecycle<Link>,
    /// By peer: how many messages it has been asked to send, has posted, and has received.
    queued: Vec<u32>,
    posted: Vec<u32>,
    received: Vec<u32>,
}

fn id(process: usize) -> PeerId {
    PeerId::of_rank(process as u32)
}

impl Process {
    fn new(me: usize, size: usize, limit: usize, now: Instant) -> Self {
        let mut lifecycle = Lifecycle::new(limit);
        (0..size).for_each(|peer| lifecycle.insert(id(peer), Link { me, peer, pair: None }, now));
        Self { me, lifecycle, queued: vec![0; size], posted: vec![0; size], received: vec![0; size] }
    }

    fn state(&mut self, peer: usize) -> State {
        self.lifecycle.known(id(peer)).state
    }

    /// One poll, and then the sends that there is room for.
    fn progress(&mut self, network: &mut Network, now: Instant) {
        for _ in 0..network.random.usize(1..5) {
            let Some(completion) = network.completions[self.me].pop_front() else { break };
            self.complete(completion, network, now);
        }
        self.lifecycle.advance(network, now);
        assert_eq!(self.lifecycle.errors, []);
        for peer in 0..self.queued.len() {
            while self.posted[peer] < self.queued[peer] {
                self.lifecycle.want(id(peer), now);
                let connection = self.lifecycle.get_for_use(id(peer)).unwrap();
                if connection.state != State::Open
                    || !network.post(&connection.link, Request::Message(self.posted[peer]))
                {
                    break;
                }
                self.posted[peer] += 1;
            }
        }
    }

    fn complete(&mut self, completion: Completion, network: &mut Network, now: Instant) {
        match completion {
            Completion::Sent { pair } => network.pairs.get_mut(&pair).unwrap().outstanding -= 1,
            Completion::Received { from, request: Request::Message(number), .. } => {
                self.lifecycle.get_for_use(id(from));
                self.lifecycle.on_arrival(id(from), now);
                assert_eq!(number, self.received[from], "a message was lost or reordered");
                self.received[from] += 1;
            }
            Completion::Received { from, request: Request::Fin, .. } => self.lifecycle.on_fin(id(from), now),
            Completion::Datagram { from, announcement } => {
                let Connection { state, epoch, .. } = *self.lifecycle.known(id(from));
                let hazards = &mut network.hazards;
                hazards.other_epoch += u64::from(epoch != announcement.epoch);
                hazards.both_connecting +=
                    u64::from((state, announcement.stage) == (State::Connecting, stage::CONNECTING));
                self.lifecycle.on_announcement(network, id(from), announcement, now).unwrap();
            }
        }
    }
}

struct Job<'a> {
    network: Network<'a>,
    processes: Vec<Process>,
    now: Instant,
}

impl<'a> Job<'a> {
    fn new(seed: u64, size: usize, limit: usize, hazards: &'a mut Hazards) -> Self {
        let (mut random, now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let (loss, completions) = (random.u32(3..50), (0..size).map(|_| VecDeque::new()).collect());
        let (pairs, datagrams) = Default::default();
        let network =
            Network { random, loss, capacity: usize::MAX, pairs, created: 0, datagrams, completions, hazards };
        Self { network, processes: (0..size).map(|me| Process::new(me, size, limit, now)).collect(), now }
    }

    /// Lets one of `awake` make progress.
    fn step(&mut self, awake: &[usize]) {
        self.now += STEP;
        (0..3).for_each(|_| self.network.advance());
        let me = awake[self.network.random.usize(..awake.len())];
        self.processes[me].progress(&mut self.network, self.now);
        for peer in 0..self.processes.len() {
            let mut started = |one: usize, other: usize| {
                let connection = self.processes[one].lifecycle.known(id(other));
                connection.state == State::Draining && !connection.handshake.has_received_fin
            };
            self.network.hazards.both_draining += u64::from(started(me, peer) && started(peer, me));
        }
    }

    fn has_delivered(&self, among: &[usize]) -> bool {
        let arrived = |from: usize, to: usize| self.processes[from].queued[to] == self.processes[to].received[from];
        among.iter().all(|&from| among.iter().all(|&to| arrived(from, to)))
    }

    /// Runs until the messages among `awake` have arrived. Returns how long that took.
    fn deliver(&mut self, awake: &[usize], mut check: impl FnMut(&Self)) -> Duration {
        let began = self.now;
        while !self.has_delivered(awake) {
            assert!(self.now - began < 30 * ANSWER_TIME, "the job is stuck");
            self.step(awake);
            check(self);
        }
        self.now - began
    }

    fn send(&mut self, from: usize, to: usize, awake: &[usize]) -> Duration {
        self.processes[from].queued[to] += 1;
        self.deliver(awake, |_| {})
    }
}

fn simulate(seed: u64, hazards: &mut Hazards) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (size, limit) = (random.usize(3..8), random.usize(2..5));
    let (mut job, all) = (Job::new(seed, size, limit, hazards), Vec::from_iter(0..size));
    let check = |job: &Job| assert!(all.iter().all(|&me| job.network.held_by(me) <= limit), "over the limit");
    for _ in 0..6 {
        // An alltoall, or a few messages at random.
        let is_all = random.u32(..3) == 0;
        for (from, to) in all.iter().flat_map(|&from| all.iter().map(move |&to| (from, to))) {
            let is_sent = from != to && (is_all || random.u32(..4) == 0);
            job.processes[from].queued[to] += if is_sent { random.u32(1..12) } else { 0 };
        }
        for _ in 0..random.u32(..300) {
            job.step(&all);
            check(&job);
        }
    }
    job.deliver(&all, check);
    let began = job.now;
    while !job.processes.iter().all(|process| process.lifecycle.is_settled()) {
        assert!(job.now - began < ANSWER_TIME, "connections are left half open or half closed");
        job.step(&all);
    }
}

#[test]
fn messages_survive_closing_and_reconnecting() {
    let mut hazards = Hazards::default();
    for seed in 0..if std::env::var_os("RANKWISE_TEST_FULL").is_some() { 5000 } else { 300 } {
        let run = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulate(seed, &mut hazards)));
        assert!(run.is_ok(), "with seed {seed}");
    }
    let Hazards { closed, lost, repeated, both_connecting, both_draining, other_epoch, .. } = hazards;
    let counts = [closed, lost, repeated, both_connecting, both_draining, other_epoch];
    assert!(counts.iter().all(|&count| count > 100), "some hazard hardly arose: {hazards:?}");
}

#[test]
fn the_least_recently_used_connection_is_closed() {
    let (mut hazards, all) = (Hazards::default(), [0, 1, 2, 3, 4]);
    let mut job = Job::new(1, 5, 3, &mut hazards);
    for (from, to) in [(0, 1), (0, 2), (0, 3), (1, 0), (0, 4)] {
        job.send(from, to, &all);
    }
    let states = [1, 2, 3, 4].map(|peer| job.processes[0].state(peer));
    assert_eq!(states, [State::Open, State::Closed, State::Open, State::Open]);
}

#[test]
fn peers_that_compute_delay_a_new_connection_but_do_not_prevent_it() {
    let (mut hazards, all) = (Hazards::default(), [0, 1, 2, 3]);
    let mut job = Job::new(1, 4, 2, &mut hazards);
    job.send(0, 1, &all);
    job.send(0, 2, &all);
    let waited = job.send(0, 3, &[0, 3]);
    assert!((ANSWER_TIME..2 * ANSWER_TIME).contains(&waited), "{waited:?}");
    (0..50_000).for_each(|_| job.step(&all));
    assert_eq!(job.network.held_by(0), 2, "it is within the limit again once they are back");
}

#[test]
fn an_adapter_that_runs_out_lowers_the_limit() {
    let (mut hazards, all) = (Hazards::default(), Vec::from_iter(0..6));
    let mut job = Job::new(1, 6, 100, &mut hazards);
    job.network.capacity = 3;
    for to in (1..6).chain(1..6) {
        job.send(0, to, &all);
    }
    assert_eq!((job.processes[0].lifecycle.limit, job.network.hazards.creations_refused), (3, 1));
}

#[test]
fn queue_pairs_that_wait_for_their_peers_still_fill_the_adapter() {
    let (mut hazards, awake) = (Hazards::default(), [0, 4, 5]);
    let mut job = Job::new(1, 6, 100, &mut hazards);
    job.network.capacity = 4;
    (1..4).for_each(|computing| job.processes[0].queued[computing] += 1);
    (0..60_000).for_each(|_| job.step(&awake));
    for to in [4, 5, 4] {
        assert!(job.send(0, to, &awake) < ANSWER_TIME);
    }
    assert_eq!(job.processes[0].lifecycle.limit, 4);
    job.deliver(&[0, 1, 2, 3, 4, 5], |_| {});
}
