//! Drives the protocol through a seeded network. A failure names its seed.

mod network;

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use self::network::{Network, Port};
use super::unexpected::Content;
use super::{ANY_PEER, ANY_TAG, Ambush, Envelope, Key, Owner, Protocol, Receive, Stage, Started};
use crate::transport::{Memory, Path};
use crate::{Error, Outcome, Region};

const LONGEST: usize = 20_000;
/// With no budget, this is what each peer may leave unexpected.
const FLOOR_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
struct Message {
    from: u32,
    to: u32,
    /// Its two bits also say which wildcards this context's receives use, so that every receive finds a message.
    context: u64,
    tag: u64,
    len: usize,
    synchronous: bool,
}

impl Message {
    fn pattern(&self) -> Key {
        let peer = if self.context & 1 == 0 { self.from } else { ANY_PEER };
        Key { context: self.context, peer, tag: if self.context & 2 == 0 { self.tag } else { ANY_TAG } }
    }
}

fn content(index: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 7 + at / 251 + index * 13) as u8).collect()
}

enum Call {
    Send(usize),
    Receive(Key, usize),
}

struct Operation {
    call: Call,
    buffer: Vec<u8>,
    started: Started,
}

struct Process {
    protocol: Protocol,
    port: Port,
    calls: VecDeque<Call>,
    /// In the order of their calls.
    operations: Vec<Operation>,
    pending: Vec<usize>,
    /// The limit on its unexpected data.
    limit_bytes: usize,
    /// A receive that will be given up before the next call, with its buffer.
    doomed: Option<(u32, Vec<u8>)>,
    /// Those that have been given up and have not ended.
    given_up: Vec<(u32, Vec<u8>)>,
}

#[derive(Debug, Default)]
struct Met {
    reordered: u64,
    refused: u64,
    lent: u64,
    intakes: [u64; 4],
    out_of_credits: u64,
    out_of_allowance: u64,
    truncated: u64,
    failed: u64,
    /// Short sends that were being fetched into the unexpected queue, and receives that matched one meanwhile.
    fetching: u64,
    following: u64,
    /// Receives that were given up with their message whole, and with it on its way.
    restored: [u64; 2],
}

impl Process {
    /// Starts a receive like the next call's, which is then given up. The next call must get the same message.
    fn start_doomed(&mut self, room: usize) {
        if let (Some(&Call::Receive(pattern, _)), None) = (self.calls.front(), &self.doomed) {
            let mut buffer = vec![0; room];
            // SAFETY: the buffer is kept until the receive has ended.
            let region = unsafe { Region::bytes(buffer.as_mut_ptr(), room) };
            if let Started::Pending(id) = self.protocol.receive_restorable(&mut self.port, pattern, region) {
                self.doomed = Some((id, buffer));
            }
        }
    }

    fn call(&mut self, messages: &[Message], met: &mut Met) {
        if let Some((id, buffer)) = self.doomed.take() {
            match self.protocol.transfers[id].stage {
                Stage::Posted(_) => {}
                stage => met.restored[usize::from(!matches!(stage, Stage::Done))] += 1,
            }
            self.protocol.give_up(&mut self.port, id);
            return self.given_up.push((id, buffer));
        }
        let Some(call) = self.calls.pop_front() else { return };
        let mut buffer = match call {
            Call::Send(index) => content(index, messages[index].len),
            Call::Receive(_, room) => vec![0xee; room],
        };
        // SAFETY: the operation keeps its buffer to the end of the run.
        let region = unsafe { Region::bytes(buffer.as_mut_ptr(), buffer.len()) };
        let memory = Memory { start: buffer.as_mut_ptr(), len: buffer.len() };
        let started = match call {
            Call::Send(index)
                if let Message { to, context, tag, synchronous: false, .. } = messages[index]
                    && index % 2 == 0
                    && self.protocol.dash(&mut self.port, Key { context, tag, peer: to }, index as u32, memory) =>
            {
                Started::Done(Outcome::default())
            }
            Call::Send(index) => {
                let Message { to, context, tag, synchronous, .. } = messages[index];
                // The rank is only carried along, so it can say which message this is.
                let envelope = Envelope { context, tag, rank: index as u32, ..Envelope::default() };
                self.protocol.send(&mut self.port, to, envelope, &region, synchronous, Owner::Caller)
            }
            Call::Receive(pattern, room)
                if room % 3 > 0
                    && let mut ambush = Ambush::new(pattern, memory)
                    && self.protocol.ambush(&mut self.port, &mut ambush, room as u32 % 3) =>
            {
                let (rank, tag, bytes) = ambush.caught;
                Started::Done(Outcome { rank, tag, bytes, ..Outcome::default() })
            }
            Call::Receive(pattern, room)
                if room % 2 == 0
                    && let Some(id) = self.protocol.lay(pattern, memory) =>
            {
                Started::Pending(id)
            }
            Call::Receive(pattern, _) => self.protocol.receive(
                &mut self.port,
                Receive { pattern, region, signature: None, fold: None, owner: Owner::Caller },
            ),
        };
        self.pending.push(self.operations.len());
        self.operations.push(Operation { call, buffer, started });
    }

    /// A send's buffer is spoilt as soon as it has ended, so any later read of it shows.
    fn reap(&mut self) {
        self.given_up.retain_mut(|(id, buffer)| self.protocol.take(*id).map(|_| buffer.fill(0xff)).is_none());
        self.pending.retain(|&index| {
            let Operation { call, buffer, started } = &mut self.operations[index];
            if let Started::Pending(id) = *started {
                let Some(outcome) = self.protocol.take(id) else { return true };
                *started = Started::Done(outcome);
            }
            if let Call::Send(_) = call {
                buffer.fill(0xff);
            }
            false
        });
    }

    fn observe(&self, processes: u32, met: &mut Met) {
        let mut kept = vec![0; processes as usize];
        for (_, key, arrival) in self.protocol.unexpected.messages.iter() {
            match &arrival.content {
                Content::Offered { .. } => {}
                content => kept[key.peer as usize] += content.len(),
            }
            met.fetching += u64::from(matches!(arrival.content, Content::Arriving { .. }));
        }
        met.out_of_allowance += self.protocol.unexpected.held_back().count() as u64;
        let stages = self.protocol.transfers.iter().map(|(_, transfer)| transfer.stage);
        met.following += stages.filter(|stage| matches!(stage, Stage::Following(_))).count() as u64;
        if self.limit_bytes == 0 {
            assert!(kept.iter().all(|&bytes| bytes <= FLOOR_BYTES), "unexpected data passed its allowance: {kept:?}");
        } else {
            // One message may have been restored, whatever its length.
            let most = self.limit_bytes * 3 / 2 + kept.len() * FLOOR_BYTES + LONGEST;
            assert!(kept.iter().sum::<usize>() <= most, "unexpected data passed its limit: {kept:?}");
        }
        let links = (0..processes).filter_map(|peer| self.protocol.links.get(peer));
        met.out_of_credits += links.filter(|link| !link.sends.is_empty() && !link.flow.may_send_data()).count() as u64;
    }

    /// Checks each receive's data, and that it took the oldest message that it could from its sender.
    fn check(&self, messages: &[Message], dead: Option<u32>, met: &mut Met) {
        let mut last = HashMap::new();
        for Operation { call, buffer, started } in &self.operations {
            let Started::Done(Outcome { rank, tag, bytes, error, .. }) = started else { unreachable!() };
            if let Some(Error::Peer { peer, .. }) = error.as_deref() {
                assert_eq!(Some(*peer), dead);
                met.failed += 1;
                continue;
            }
            let &Call::Receive(pattern, room) = call else {
                assert_eq!(*error, None);
                continue;
            };
            let (index, message) = (*rank as usize, messages[*rank as usize]);
            assert_eq!((message.to, message.pattern(), message.tag), (self.port.0, pattern, u64::from(*tag)));
            assert_eq!(*bytes, message.len.min(room));
            assert_eq!(error.is_some(), message.len > room);
            met.truncated += u64::from(message.len > room);
            assert!(buffer[..*bytes] == content(index, *bytes) && buffer[*bytes..].iter().all(|&byte| byte == 0xee));
            let before = last.insert((message.from, pattern.context, pattern.tag), index);
            assert!(before < Some(index), "message {index} was overtaken by {before:?}");
        }
    }
}

/// If it `buffers`, processes have room for unexpected data beyond the eager credits, and give up some receives.
fn simulate(seed: u64, kill: bool, buffers: bool, met: &mut Met) {
    let mut random = fastrand::Rng::with_seed(seed);
    let size = random.u32(2..5);
    let (frame_bytes, window) = (random.usize(960..3000), random.u16(8..24));
    let path = Path {
        frame_bytes,
        piece_bytes: random.usize(960..=frame_bytes),
        eager_bytes: random.usize(frame_bytes..8000),
        copied_bytes: random.usize(..frame_bytes),
        window,
        bulk: true,
    };
    let messages: Vec<_> = (0..random.usize(1..300))
        .map(|_| Message {
            from: random.u32(..size),
            to: random.u32(..size),
            // A receive from any source would wait for ever for a dead one's message.
            context: random.u64(..4) & if kill { 2 } else { 3 },
            tag: random.u64(..3),
            len: [0, random.usize(..100), random.usize(..8000), random.usize(..LONGEST)][random.usize(..4)],
            synchronous: random.u32(..10) == 0,
        })
        .collect();

    let network = Rc::new(RefCell::new(Network::new(size, path, random.fork())));
    let limit_bytes = if buffers { random.usize(1..100_000) } else { 0 };
    let process = |me: u32| {
        let mut receives: Vec<_> = messages.iter().filter(|message| message.to == me).map(Message::pattern).collect();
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
        let (protocol, port) = (Protocol::new(me, size, limit_bytes), Port(me, network.clone()));
        let (operations, pending, doomed, given_up) = Default::default();
        Process { protocol, port, calls: calls.collect(), operations, pending, limit_bytes, doomed, given_up }
    };
    let mut processes: Vec<_> = (0..size).map(process).collect();

    let (mut dead, doom) = (None, kill.then(|| random.u32(..400)));
    let busy = |Process { calls, pending, given_up, protocol, .. }: &Process| {
        !(calls.is_empty() && pending.is_empty() && given_up.is_empty() && protocol.is_drained())
    };
    for step in 0.. {
        assert!(step < 1_000_000, "the job is stuck");
        if doom == Some(step) {
            dead = Some(random.u32(..size));
            network.borrow_mut().kill(dead.unwrap());
        }
        if !processes.iter().any(|process| Some(process.port.0) != dead && busy(process)) {
            break;
        }
        let process = &mut processes[random.usize(..size as usize)];
        if Some(process.port.0) != dead {
            if buffers && random.u32(..4) == 0 {
                process.start_doomed(random.usize(..2 * LONGEST));
            } else if random.bool() {
                process.call(&messages, met);
            } else {
                process.protocol.progress(&mut process.port);
            }
            process.reap();
            process.observe(size, met);
        }
    }
    for process in processes.iter().filter(|process| Some(process.port.0) != dead) {
        process.check(&messages, dead, met);
        assert_eq!(process.protocol.transfers.len(), 0);
        assert!(!network.borrow().holds_memory_of(process.port.0), "a call ended while the transport held its buffer");
    }
    let hazards = &network.borrow().hazards;
    (met.reordered, met.refused) = (met.reordered + hazards.reordered, met.refused + hazards.refused);
    met.lent += hazards.lent;
    met.intakes = std::array::from_fn(|way| met.intakes[way] + hazards.intakes[way]);
}

fn simulate_many(kill: bool, buffers: bool) -> Met {
    let mut met = Met::default();
    for seed in 0..if std::env::var_os("RANKWISE_TEST_FULL").is_some() { 3000 } else { 300 } {
        let run = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulate(seed, kill, buffers, &mut met)));
        assert!(run.is_ok(), "with seed {seed}");
    }
    let Met { reordered, refused, lent, intakes, out_of_credits, out_of_allowance, truncated, .. } = met;
    let hazards = [reordered, refused, lent, out_of_credits, out_of_allowance, truncated];
    assert!(hazards.iter().chain(&intakes).all(|&count| count > 100), "some hazard hardly arose: {met:?}");
    met
}

#[test]
fn messages_survive_delay_reordering_back_pressure_and_exhausted_credits() {
    assert_eq!(simulate_many(false, false).failed, 0);
}

#[test]
fn a_lost_peer_fails_its_own_transfers_and_no_others() {
    assert!(simulate_many(true, false).failed > 100);
}

#[test]
fn buffered_sends_and_receives_that_are_given_up_keep_their_data_and_order() {
    for kill in [false, true] {
        let met = simulate_many(kill, true);
        let hazards = [met.fetching, met.following, met.restored[0], met.restored[1]];
        assert!(hazards.iter().all(|&count| count > 100) && (met.failed > 0) == kill, "{met:?}");
    }
}
