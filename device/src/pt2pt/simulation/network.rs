//! A transport that does, by a seed, everything that a real one may: delay, reorder, refuse, and decline zero-copy.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::memory::{IoVec, Stores};
use crate::peer::{Cause, PeerId};
use crate::transport::{
    Capabilities, HEADER_BYTES, Handler, Posted, Registration, RemoteAddress, Token, Transport, Usage,
};

/// A process's number in the network, which is not what its peers call it.
pub(super) type Process = usize;

const FIRST_EAGER_TAG: u64 = 1 << 60;

enum Event {
    Frame {
        from: Process,
        number: u64,
        bytes: Vec<u8>,
    },
    /// Copies for a get or a tagged send, and then tells the receiver, and the sender if it has a token.
    Copy {
        source: (Process, RemoteAddress, Option<Token>),
        into: IoVec,
        token: Token,
    },
    Completed(Token, Result<(), Cause>),
    Failed(Process),
}

/// How often each hazard arose, so that a test can tell that it met them.
#[derive(Debug, Default)]
pub(super) struct Hazards {
    pub(super) reordered: u64,
    pub(super) refused: u64,
    pub(super) sent_in_place: u64,
    /// Gets that completed at once, gets that completed later, tagged receives, and buffers that were declined.
    pub(super) ways: [u64; 4],
    /// Gets of a later part of a message that was too long for one.
    pub(super) later_parts: u64,
    /// Gets on a path other than the first, gets beside another in flight, and asks for paths that were not known yet.
    pub(super) striped: u64,
    pub(super) overlapping: u64,
    pub(super) unrouted: u64,
    /// Bundles of several frames, and eager tagged sends.
    pub(super) bundles: u64,
    pub(super) eager_tagged: u64,
}

pub(super) struct Network {
    random: fastrand::Rng,
    capabilities: Capabilities,
    /// One in this many operations is refused.
    refusal: u32,
    /// The rate of each path between two processes.
    speeds: Vec<u32>,
    pub(super) hazards: Hazards,
    /// What awaits each process.
    events: Vec<Vec<Event>>,
    sent: u64,
    /// The buffers that each process has registered, each for one path, whose number is its key.
    registered: Vec<Vec<(IoVec, u64)>>,
    /// By process and tag.
    tagged_receives: HashMap<(Process, u64), (IoVec, Token)>,
    /// The eager tagged sends that have come before their receives, by receiver and tag.
    early_sends: HashMap<(Process, u64), (Process, RemoteAddress, Option<Token>)>,
    /// The eager tags that no frame has carried.
    unannounced: Vec<u64>,
    dead: Option<Process>,
}

impl Network {
    pub(super) fn new(processes: usize, capabilities: Capabilities, mut random: fastrand::Rng) -> Self {
        let (events, registered) = ((0..processes).map(|_| Vec::new()).collect(), vec![Vec::new(); processes]);
        let (refusal, hazards, tagged_receives) = (random.u32(2..40), Hazards::default(), HashMap::new());
        let speeds = (0..random.usize(1..4)).map(|_| random.u32(1..4)).collect();
        Self {
            random,
            capabilities,
            refusal,
            speeds,
            hazards,
            events,
            sent: 0,
            registered,
            tagged_receives,
            early_sends: HashMap::new(),
            unannounced: Vec::new(),
            dead: None,
        }
    }

    /// Cuts a process off. Each of the others learns of it in its own time.
    pub(super) fn kill(&mut self, process: Process) {
        self.dead = Some(process);
        self.events.iter_mut().for_each(|events| events.push(Event::Failed(process)));
    }

    /// Whether `process` has memory registered, or any operation could still touch its memory.
    pub(super) fn holds_memory_of(&self, process: Process) -> bool {
        !self.registered[process].is_empty()
            || self.tagged_receives.keys().any(|key| key.0 == process)
            || self.events[process].iter().any(|event| matches!(event, Event::Copy { .. }))
    }

    fn refuses(&mut self) -> bool {
        let refuses = self.random.u32(..self.refusal) == 0;
        self.hazards.refused += u64::from(refuses);
        refuses
    }

    fn copy(&mut self, owner: Process, source: RemoteAddress, into: IoVec) -> Result<(), Cause> {
        if self.dead == Some(owner) {
            return Err("killed".into());
        }
        let offset_in = |buffer: &IoVec| {
            (source.address as usize).checked_sub(buffer.start().addr()).filter(|&at| at < buffer.len())
        };
        let mut on_path = self.registered[owner].iter().filter(|(_, path)| *path == source.rkey);
        let found = on_path.find_map(|(buffer, _)| Some((buffer, offset_in(buffer)?)));
        let (buffer, offset) = found.expect("only registered memory is read");
        // It panics if the operation reaches beyond the buffer, so a transport never sees truncation.
        let from = buffer.slice(offset, into.len());
        // SAFETY: both are buffers of the test's, which it keeps to the end.
        unsafe { into.start().copy_from_nonoverlapping(from.start(), into.len()) };
        Ok(())
    }
}

/// One process's end.
pub(super) struct Port {
    pub(super) me: Process,
    /// The process that each of its peer ids stands for.
    pub(super) peers: Vec<Process>,
    pub(super) network: Rc<RefCell<Network>>,
    /// The paths to any peer, once it has learnt them.
    pub(super) speeds: Option<Vec<u32>>,
}

impl Port {
    pub(super) fn id_of(&self, process: Process) -> PeerId {
        PeerId::of_rank(self.peers.iter().position(|&other| other == process).expect("all are known") as u32)
    }
}

impl Transport for Port {
    fn capabilities(&self, _: PeerId) -> Capabilities {
        self.network.borrow().capabilities
    }

    fn send(&mut self, peer: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let (peer, network) = (self.peers[peer.index()], &mut *self.network.borrow_mut());
        assert!(len <= network.capabilities.frame_bytes + HEADER_BYTES);
        let mut bytes = vec![0; len];
        fill(&mut bytes, Stores::Streaming);
        if network.dead == Some(peer) {
            return if network.random.bool() { Err("killed".into()) } else { Ok(true) };
        }
        if network.refuses() {
            return Ok(false);
        }
        network.sent += 1;
        network.unannounced.retain(|tag| !bytes.ends_with(&tag.to_ne_bytes()));
        network.hazards.bundles += u64::from(bytes[0] == 0);
        let events = &mut network.events[peer];
        events.push(Event::Frame { from: self.me, number: network.sent, bytes });
        // A frame whose id is 1 only returns credits, and takes none.
        let is_counted =
            |event: &&Event| matches!(event, Event::Frame { from, bytes, .. } if *from == self.me && bytes[0] != 1);
        assert!(
            events.iter().filter(is_counted).count() <= network.capabilities.credits.into(),
            "more frames than credits"
        );
        Ok(true)
    }

    fn send_zero_copy(&mut self, peer: PeerId, header: &[u8], payload: IoVec, token: Token) -> Result<Posted, Cause> {
        // SAFETY: the payload is a buffer of the test's, which it keeps to the end.
        let bytes = [header, unsafe { std::slice::from_raw_parts(payload.start(), payload.len()) }].concat();
        if !self.send(peer, bytes.len(), |frame, _| frame.copy_from_slice(&bytes))? {
            return Ok(Posted::NoRoom);
        }
        let network = &mut *self.network.borrow_mut();
        network.hazards.sent_in_place += 1;
        network.events[self.me].push(Event::Completed(token, Ok(())));
        Ok(Posted::InFlight)
    }

    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        let network = &mut *self.network.borrow_mut();
        let count = network.random.usize(..4).min(network.events[self.me].len());
        for _ in 0..count {
            let events = &mut network.events[self.me];
            match events.swap_remove(network.random.usize(..events.len())) {
                Event::Frame { from, number, bytes } => {
                    let earlier = |event: &Event| matches!(*event, Event::Frame { from: f, number: n, .. } if f == from && n < number);
                    network.hazards.reordered += u64::from(events.iter().any(earlier));
                    handler.on_frame(&network.capabilities, &bytes);
                }
                Event::Copy { source: (owner, address, send), into, token } => {
                    let result = network.copy(owner, address, into);
                    network.events[owner].extend(send.map(|send| Event::Completed(send, Ok(()))));
                    handler.on_completion(token, result);
                }
                Event::Completed(token, result) => handler.on_completion(token, result),
                Event::Failed(process) => handler.on_peer_failure(self.id_of(process), "killed".into()),
            }
        }
        count > 0
    }

    fn path_speeds(&mut self, _: PeerId) -> Option<&[u32]> {
        let network = &mut *self.network.borrow_mut();
        if self.speeds.is_none() && network.random.u32(..3) == 0 {
            self.speeds = Some(network.speeds.clone());
        }
        network.hazards.unrouted += u64::from(self.speeds.is_none());
        self.speeds.as_deref()
    }

    fn register(&mut self, peer: PeerId, buffer: IoVec, usage: Usage) -> Option<Registration> {
        self.register_stripe(peer, 0, buffer, usage)
    }

    fn register_stripe(&mut self, _: PeerId, path: usize, buffer: IoVec, _: Usage) -> Option<Registration> {
        let network = &mut *self.network.borrow_mut();
        if network.random.u32(..5) == 0 {
            network.hazards.ways[3] += 1;
            return None;
        }
        let (registered, path) = (&mut network.registered[self.me], path as u64);
        let is_new = registered.iter().all(|other| (other.0.start(), other.1) != (buffer.start(), path));
        assert!(is_new, "a buffer is registered twice");
        registered.push((buffer, path));
        let mut registration = Registration::by_address(buffer);
        registration.remote.rkey = path;
        Some(registration)
    }

    fn deregister(&mut self, _: PeerId, Registration { buffer, remote, .. }: Registration) {
        let network = &mut *self.network.borrow_mut();
        let end = buffer.start().wrapping_add(buffer.len());
        let writes_it =
            |event: &Event| matches!(event, Event::Copy { into, .. } if (buffer.start()..end).contains(&into.start()));
        assert!(!network.events[self.me].iter().any(writes_it), "a buffer is deregistered under an operation");
        let registered = &mut network.registered[self.me];
        let place = registered.iter().position(|other| (other.0.start(), other.1) == (buffer.start(), remote.rkey));
        registered.swap_remove(place.expect("it is registered"));
    }

    fn get(
        &mut self,
        peer: PeerId,
        (local, offset, len): (&Registration, usize, usize),
        remote: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        let (owner, into, network) =
            (self.peers[peer.index()], local.buffer.slice(offset, len), &mut *self.network.borrow_mut());
        assert!(len <= network.capabilities.largest_operation, "a get is longer than the transport's limit");
        assert_eq!(local.remote.rkey, remote.rkey, "the two buffers are registered for different paths");
        let in_flight = Vec::from_iter(network.events[self.me].iter().filter_map(|event| match event {
            Event::Copy { token, .. } => Some(*token),
            _ => None,
        }));
        assert!(!in_flight.contains(&token), "a token has two operations");
        network.hazards.overlapping += u64::from(!in_flight.is_empty());
        network.hazards.striped += u64::from(remote.rkey > 0);
        network.hazards.later_parts += u64::from(offset > 0);
        if network.refuses() {
            return Ok(Posted::NoRoom);
        }
        match network.random.u32(..10) {
            0 => Ok(Posted::Unsupported),
            1..5 => {
                network.hazards.ways[0] += 1;
                network.copy(owner, remote, into).map(|()| Posted::Completed)
            }
            _ => {
                network.hazards.ways[1] += 1;
                network.events[self.me].push(Event::Copy { source: (owner, remote, None), into, token });
                Ok(Posted::InFlight)
            }
        }
    }

    fn eager_tag(&mut self, _: PeerId) -> Option<u64> {
        let network = &mut *self.network.borrow_mut();
        network.hazards.eager_tagged += 1;
        Some(*network.unannounced.push_mut(FIRST_EAGER_TAG + network.hazards.eager_tagged))
    }

    fn tagged_receive(&mut self, _: PeerId, local: &Registration, tag: Option<u64>, token: Token) -> Option<u64> {
        let (network, tag) = (&mut *self.network.borrow_mut(), tag.unwrap_or(token as u64));
        (!network.refuses()).then(|| {
            network.hazards.ways[2] += 1;
            match network.early_sends.remove(&(self.me, tag)) {
                Some(source) => network.events[self.me].push(Event::Copy { source, into: local.buffer, token }),
                None => _ = network.tagged_receives.insert((self.me, tag), (local.buffer, token)),
            }
            tag
        })
    }

    fn tagged_send(
        &mut self,
        peer: PeerId,
        (local, len): (&Registration, usize),
        tag: u64,
        token: Token,
    ) -> Result<Posted, Cause> {
        let (peer, network) = (self.peers[peer.index()], &mut *self.network.borrow_mut());
        assert!(len <= network.capabilities.largest_operation, "a tagged send is longer than the transport's limit");
        if network.refuses() {
            return Ok(Posted::NoRoom);
        }
        assert!(network.dead == Some(peer) || !network.unannounced.contains(&tag), "data has left before its header");
        let source = (self.me, local.remote, Some(token));
        if let Some((into, token)) = network.tagged_receives.remove(&(peer, tag)) {
            assert_eq!(len, into.len());
            network.events[peer].push(Event::Copy { source, into, token });
        } else {
            assert!(tag >= FIRST_EAGER_TAG, "a rendezvous sends only to a receive that is posted");
            network.early_sends.insert((peer, tag), source);
        }
        Ok(Posted::InFlight)
    }

    fn abort(&mut self, peer: PeerId, token: Token) {
        let (peer, network) = (self.peers[peer.index()], &mut *self.network.borrow_mut());
        let is_its_send = |event: &mut Event| matches!(event, Event::Copy { source: (owner, _, send), .. } if (*owner, *send) == (self.me, Some(token)));
        if network.events[peer].extract_if(.., is_its_send).count() > 0
            || network.tagged_receives.extract_if(|key, receive| (key.0, receive.1) == (self.me, token)).count() > 0
            || network.early_sends.extract_if(|_, source| (source.0, source.2) == (self.me, Some(token))).count() > 0
        {
            network.events[self.me].push(Event::Completed(token, Err("cancelled".into())));
        }
    }
}
