//! Drives this layer and the active messages below it through a seeded network. A failure names its seed.

mod network;

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use self::network::{Network, Port};
use super::unexpected::Content;
use super::{Caller, Destination, Messaging, Pattern, Receive, Stage};
use crate::context::ContextId;
use crate::error::Error;
use crate::memory::Region;
use crate::peer::{GlobalName, JobId, PeerId, PeerTable};
use crate::request::{Completion, Event, RequestId, Started, Work};
use crate::transport::{Capabilities, Put, ZeroCopy};

const LONGEST: usize = 20_000;
/// With no budget, this is what each peer may leave unexpected.
const FLOOR_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
struct Message {
    from: usize,
    to: usize,
    /// Its two bits also say which wildcards this context's receives use, so that every receive finds a message. The
    /// context's maker is the process with this number, as far as there are that many.
    context: usize,
    tag: u32,
    len: usize,
    is_synchronous: bool,
}

impl Message {
    /// Its context, as the process at `port` knows it.
    fn context(&self, port: &Port) -> ContextId {
        ContextId::new(port.id_of(self.context % port.peers.len()), self.context as u64).unwrap()
    }

    fn pattern(&self, port: &Port) -> Pattern {
        let source = (self.context & 1 == 0).then(|| port.id_of(self.from));
        Pattern::new(self.context(port), source, (self.context & 2 == 0).then_some(self.tag))
    }
}

fn content(index: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 7 + at / 251 + index * 13) as u8).collect()
}

enum Call {
    Send(usize),
    Receive(Pattern, usize),
    /// A control message of this length to this process.
    Control(usize, usize),
}

struct Operation {
    call: Call,
    buffer: Vec<u8>,
    started: Started,
}

struct Process {
    messaging: Messaging<Port>,
    calls: VecDeque<Call>,
    /// In the order of their calls.
    operations: Vec<Operation>,
    pending: Vec<usize>,
    /// The limit on its unexpected data.
    limit_bytes: usize,
    /// A receive that will be cancelled, and its message restored, before the next call, with its buffer.
    to_restore: Option<(RequestId, Vec<u8>)>,
    /// Those that have been, and have not completed.
    restored: Vec<(RequestId, Vec<u8>)>,
    /// How many control messages are still to come.
    awaited_control: usize,
}

/// How often each hazard arose.
#[derive(Debug, Default)]
struct Coverage {
    network: network::Hazards,
    out_of_credits: u64,
    out_of_eager_credits: u64,
    truncated: u64,
    failed: u64,
    injected: u64,
    between_jobs: u64,
    /// Short sends that were being fetched into the unexpected queue, and receives that matched one meanwhile.
    fetching: u64,
    following: u64,
    /// Receives that were cancelled with their message whole, and with it on its way.
    restored: [u64; 2],
}

impl Process {
    fn me(&self) -> usize {
        self.messaging.transport.me
    }

    /// Starts a receive like the next call's, which is then cancelled. The next call must get the same message.
    fn start_restorable(&mut self, room: usize) {
        if let (Some(&Call::Receive(pattern, _)), None) = (self.calls.front(), &self.to_restore) {
            let mut buffer = vec![0; room];
            // SAFETY: the buffer is kept until the receive has completed.
            let region = unsafe { Region::bytes(buffer.as_mut_ptr(), room) };
            if let Started::Pending(request) = self.messaging.receive_restorable(pattern, region) {
                self.to_restore = Some((request, buffer));
            }
        }
    }

    fn call(&mut self, messages: &[Message], coverage: &mut Coverage) {
        let messaging = &mut self.messaging;
        if let Some((request, buffer)) = self.to_restore.take() {
            let Some(Work::Transfer(id)) = messaging.worker.requests.work(request) else {
                panic!("its transfer is gone")
            };
            match messaging.pt2pt.transfers[id].stage {
                Stage::Posted(_) => {}
                stage => coverage.restored[usize::from(!matches!(stage, Stage::Done))] += 1,
            }
            messaging.restore(id);
            return self.restored.push((request, buffer));
        }
        let Some(call) = self.calls.pop_front() else { return };
        let mut buffer = match call {
            Call::Send(index) => content(index, messages[index].len),
            Call::Receive(_, room) => vec![0xee; room],
            Call::Control(to, len) => {
                let to = messaging.transport.id_of(to);
                return messaging.worker.send_control(&mut messaging.transport, to, content(len, len));
            }
        };
        // SAFETY: the operation keeps its buffer to the end of the run.
        let region = unsafe { Region::bytes(buffer.as_mut_ptr(), buffer.len()) };
        let iovec = region.iovec().unwrap();
        let started = match call {
            Call::Send(index) => {
                let (message, port) = (messages[index], &messaging.transport);
                // The rank is only carried along, so it can say which message this is.
                let (peer, source_rank) = (port.id_of(message.to), index as u32);
                let to = Destination { peer, context: message.context(port), tag: message.tag, source_rank };
                coverage.between_jobs += u64::from(!messaging.worker.peers.is_in_own_job(peer));
                if !message.is_synchronous && index % 2 == 0 && messaging.inject(to, iovec) {
                    coverage.injected += 1;
                    Started::Done(Completion::default())
                } else {
                    messaging.bundling(index % 3 > 0, |messaging| messaging.send(to, &region, message.is_synchronous))
                }
            }
            Call::Receive(pattern, room) => {
                match (room % 3 > 0).then(|| messaging.poll_receive(pattern, iovec, || room as u32 % 3)).flatten() {
                    Some((rank, tag, bytes)) => Started::Done(Completion { rank, tag, bytes, ..Completion::default() }),
                    None => messaging.receive(Receive::new(pattern, region), Caller),
                }
            }
            Call::Control(..) => unreachable!(),
        };
        self.pending.push(self.operations.len());
        self.operations.push(Operation { call, buffer, started });
    }

    /// Makes a pass of progress, as the instance does.
    fn progress(&mut self) {
        self.messaging.progress();
        while let Some(event) = self.messaging.worker.events.pop() {
            match event {
                Event::PeerFailed { peer, .. } => self.messaging.fail_transfers_with(peer),
                Event::Control { bytes, .. } => {
                    assert_eq!(bytes, content(bytes.len(), bytes.len()));
                    self.awaited_control -= 1;
                }
                _ => unreachable!("there are no collectives"),
            }
        }
    }

    /// A send's buffer is overwritten as soon as it has completed, so any later read of it shows.
    fn take_completed(&mut self) {
        self.restored
            .retain_mut(|(request, buffer)| self.messaging.take(*request).map(|_| buffer.fill(0xff)).is_none());
        self.pending.retain(|&index| {
            let Operation { call, buffer, started } = &mut self.operations[index];
            if let Started::Pending(request) = *started {
                let Some(completion) = self.messaging.take(request) else { return true };
                *started = Started::Done(completion);
            }
            if let Call::Send(_) = call {
                buffer.fill(0xff);
            }
            false
        });
    }

    fn observe(&mut self, coverage: &mut Coverage) {
        let Messaging { pt2pt, worker, transport } = &mut self.messaging;
        let mut kept = vec![0; transport.peers.len()];
        for (_, key, arrival) in pt2pt.unexpected.messages.iter() {
            match &arrival.content {
                Content::AtSender { .. } => {}
                content => kept[key.peer.index()] += content.len(),
            }
            coverage.fetching += u64::from(matches!(arrival.content, Content::Arriving { .. }));
        }
        coverage.out_of_eager_credits += pt2pt.unexpected.held_back().count() as u64;
        let stages = pt2pt.transfers.iter().map(|(_, transfer)| transfer.stage);
        coverage.following += stages.filter(|stage| matches!(stage, Stage::Following(_))).count() as u64;
        if self.limit_bytes == 0 {
            assert!(
                kept.iter().all(|&bytes| bytes <= FLOOR_BYTES),
                "unexpected data passed its eager credits: {kept:?}"
            );
        } else {
            // One message may have been restored, whatever its length.
            let most = self.limit_bytes * 3 / 2 + kept.len() * FLOOR_BYTES + LONGEST;
            assert!(kept.iter().sum::<usize>() <= most, "unexpected data passed its limit: {kept:?}");
        }
        let waiting = pt2pt.queues.iter().filter(|(_, queues)| queues.sends.front().is_some());
        coverage.out_of_credits +=
            waiting.filter(|&(peer, _)| !worker.endpoint(peer).credits.may_send_data()).count() as u64;
    }

    /// Checks each receive's data, and that it took the oldest message that it could from its sender.
    fn check(&self, messages: &[Message], dead: Option<usize>, coverage: &mut Coverage) {
        let (mut last, port) = (HashMap::new(), &self.messaging.transport);
        for Operation { call, buffer, started } in &self.operations {
            let Started::Done(Completion { rank, tag, bytes, error, .. }) = started else { unreachable!() };
            if let Some(Error::Peer { peer, .. }) = error.as_deref() {
                assert_eq!(Some(port.peers[peer.index()]), dead);
                coverage.failed += 1;
                continue;
            }
            let &Call::Receive(pattern, room) = call else {
                assert_eq!(*error, None);
                continue;
            };
            let (index, message) = (*rank as usize, messages[*rank as usize]);
            assert_eq!((message.to, message.pattern(port), message.tag), (port.me, pattern, *tag));
            assert_eq!(*bytes, message.len.min(room));
            assert_eq!(error.is_some(), message.len > room);
            coverage.truncated += u64::from(message.len > room);
            assert!(buffer[..*bytes] == content(index, *bytes) && buffer[*bytes..].iter().all(|&byte| byte == 0xee));
            let before = last.insert((message.from, message.context, pattern.tag), index);
            assert!(before < Some(index), "message {index} was overtaken by {before:?}");
        }
    }
}

/// The peer table of process `me`, where the first `split` of `size` processes are one job and the others another, and the
/// process that each of its ids stands for.
fn peer_table(me: usize, split: usize, size: usize, random: &mut fastrand::Rng) -> (PeerTable, Vec<usize>) {
    let name = |process: usize| match process.checked_sub(split) {
        None => GlobalName { job: JobId::MIN, rank: process as u32 },
        Some(rank) => GlobalName { job: JobId::MAX, rank: rank as u32 },
    };
    let (own, mut foreign): (Vec<_>, Vec<_>) = (0..size).partition(|&process| name(process).job == name(me).job);
    let mut table = PeerTable::new(name(me), own.len() as u32);
    random.shuffle(&mut foreign);
    for (number, &process) in (own.len() as u32..).zip(&foreign) {
        assert_eq!(table.id(name(process)), Some(PeerId::of_rank(number)));
    }
    (table, [own, foreign].concat())
}

/// If it `buffers`, processes have room for unexpected data beyond the eager credits, and cancel some receives.
fn simulate(seed: u64, kill: bool, buffers: bool, coverage: &mut Coverage) {
    let mut random = fastrand::Rng::with_seed(seed);
    let size = random.usize(2..5);
    let split = if seed.is_multiple_of(3) { random.usize(1..size) } else { size };
    let frame_bytes = random.usize(960..3000);
    let (zero_copy, largest_operation) =
        (if random.bool() { ZeroCopy::Get } else { ZeroCopy::Tagged }, random.usize(2000..2 * LONGEST));
    let capabilities = Capabilities {
        zero_copy_eager_bytes: if zero_copy == ZeroCopy::Tagged { random.usize(..largest_operation) } else { 0 },
        bundled_bytes: random.usize(..frame_bytes),
        frame_bytes,
        fragment_bytes: random.usize(960..=frame_bytes),
        eager_bytes: [frame_bytes, random.usize(frame_bytes..8000)][random.usize(..2)],
        copied_bytes: random.usize(..frame_bytes),
        credits: random.u16(8..24),
        zero_copy,
        prefers_zero_copy: true,
        largest_operation,
        put: Put::Unsupported,
    };
    let messages: Vec<_> = (0..random.usize(1..300))
        .map(|_| Message {
            from: random.usize(..size),
            to: random.usize(..size),
            // A receive from any source would wait for ever for a dead one's message.
            context: random.usize(..4) & if kill { 2 } else { 3 },
            tag: random.u32(..3),
            len: [0, random.usize(..100), random.usize(..8000), random.usize(..LONGEST)][random.usize(..4)],
            is_synchronous: random.u32(..10) == 0,
        })
        .collect();

    let network = Rc::new(RefCell::new(Network::new(size, capabilities, random.fork())));
    let limit_bytes = if buffers { random.usize(1..100_000) } else { 0 };
    let process = |me: usize| {
        let (table, peers) = peer_table(me, split, size, &mut random);
        let port = Port { me, peers, network: network.clone(), speeds: None };
        let mut receives: Vec<_> =
            messages.iter().filter(|message| message.to == me).map(|message| message.pattern(&port)).collect();
        random.shuffle(&mut receives);
        let mut sends: Vec<_> = (0..messages.len()).rev().filter(|&index| messages[index].from == me).collect();
        // Some processes receive early, and some only after they have sent everything.
        let eagerness = random.u32(..=10);
        let calls =
            std::iter::from_fn(|| match sends.pop_if(|_| receives.is_empty() || random.u32(..10) >= eagerness) {
                Some(index) => Some(Call::Send(index)),
                None => Some(Call::Receive(
                    receives.pop()?,
                    if random.u32(..8) == 0 { random.usize(..LONGEST) } else { LONGEST },
                )),
            });
        let mut calls: VecDeque<_> = calls.collect();
        for to in 0..size {
            calls.insert(random.usize(..=calls.len()), Call::Control(to, random.usize(..LONGEST)));
        }
        let (operations, pending, to_restore, restored) = Default::default();
        let messaging = Messaging::new(port, table, limit_bytes);
        Process { messaging, calls, operations, pending, limit_bytes, to_restore, restored, awaited_control: size }
    };
    let mut processes: Vec<_> = (0..size).map(process).collect();

    let (mut dead, step_of_death) = (None, kill.then(|| random.u32(..400)));
    let busy = |Process { calls, pending, restored, messaging, awaited_control, .. }: &Process| {
        !(calls.is_empty() && pending.is_empty() && restored.is_empty() && messaging.is_drained())
            || *awaited_control > kill.into()
    };
    for step in 0.. {
        assert!(step < 1_000_000, "the job is stuck");
        if step_of_death == Some(step) {
            dead = Some(random.usize(..size));
            network.borrow_mut().kill(dead.unwrap());
        }
        if !processes.iter().any(|process| Some(process.me()) != dead && busy(process)) {
            break;
        }
        let process = &mut processes[random.usize(..size)];
        if Some(process.me()) != dead {
            if buffers && random.u32(..4) == 0 {
                process.start_restorable(random.usize(..2 * LONGEST));
            } else if random.bool() {
                process.call(&messages, coverage);
            } else {
                process.progress();
            }
            process.take_completed();
            process.observe(coverage);
        }
    }
    for process in processes.iter().filter(|process| Some(process.me()) != dead) {
        process.check(&messages, dead, coverage);
        assert_eq!((process.messaging.pt2pt.transfers.len(), process.messaging.worker.requests.len()), (0, 0));
        assert!(!network.borrow().holds_memory_of(process.me()), "a call ended while the transport held its buffer");
    }
    let (sum, hazards) = (&mut coverage.network, &network.borrow().hazards);
    (sum.reordered, sum.refused) = (sum.reordered + hazards.reordered, sum.refused + hazards.refused);
    (sum.sent_in_place, sum.later_parts) =
        (sum.sent_in_place + hazards.sent_in_place, sum.later_parts + hazards.later_parts);
    (sum.striped, sum.overlapping) = (sum.striped + hazards.striped, sum.overlapping + hazards.overlapping);
    sum.unrouted += hazards.unrouted;
    (sum.bundles, sum.eager_tagged) = (sum.bundles + hazards.bundles, sum.eager_tagged + hazards.eager_tagged);
    sum.ways = std::array::from_fn(|way| sum.ways[way] + hazards.ways[way]);
}

fn simulate_many(kill: bool, buffers: bool) -> Coverage {
    let mut coverage = Coverage::default();
    for seed in 0..if std::env::var_os("RANKWISE_TEST_FULL").is_some() { 3000 } else { 400 } {
        let run =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulate(seed, kill, buffers, &mut coverage)));
        assert!(run.is_ok(), "with seed {seed}");
    }
    let Coverage { ref network, out_of_credits, out_of_eager_credits, truncated, injected, between_jobs, .. } =
        coverage;
    let network::Hazards {
        reordered, refused, sent_in_place, later_parts, striped, overlapping, unrouted, ways, ..
    } = *network;
    let hazards = [
        reordered,
        refused,
        sent_in_place,
        later_parts,
        striped,
        overlapping,
        unrouted,
        network.bundles,
        network.eager_tagged,
        out_of_credits,
        out_of_eager_credits,
        truncated,
        injected,
        between_jobs,
    ];
    assert!(hazards.iter().chain(&ways).all(|&count| count > 100), "some hazard hardly arose: {coverage:?}");
    coverage
}

#[test]
fn messages_survive_delay_reordering_back_pressure_and_exhausted_credits() {
    assert_eq!(simulate_many(false, false).failed, 0);
}

#[test]
fn a_failed_peer_fails_its_own_transfers_and_no_others() {
    assert!(simulate_many(true, false).failed > 100);
}

#[test]
fn buffered_sends_and_restored_messages_keep_their_data_and_order() {
    for kill in [false, true] {
        let coverage = simulate_many(kill, true);
        let hazards = [coverage.fetching, coverage.following, coverage.restored[0], coverage.restored[1]];
        assert!(hazards.iter().all(|&count| count > 100) && (coverage.failed > 0) == kill, "{coverage:?}");
    }
}
