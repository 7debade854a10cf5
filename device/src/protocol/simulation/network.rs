//! A transport that does, by a seed, everything that a real one may: delay, reorder, refuse, and move bulk data any way.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::copy::Stores;
use crate::protocol::HEADER_BYTES;
use crate::transport::{Cause, Intake, Memory, Path, Sink, Transport, Window};

/// A process and one of its tokens.
type Token = (u32, u32);

enum Event {
    Frame {
        from: u32,
        number: u64,
        bytes: Vec<u8>,
    },
    /// Copies from an offer, and then tells the receiver, and the sender if it delivered.
    Copy {
        source: Token,
        into: Memory,
        token: u32,
        delivered: bool,
    },
    Moved(u32, Result<(), Cause>),
    Lost(u32),
}

/// How often each hazard arose, so that a test can tell that it met them.
#[derive(Debug, Default)]
pub(super) struct Hazards {
    pub(super) reordered: u64,
    pub(super) refused: u64,
    pub(super) lent: u64,
    /// By [`Intake`] variant.
    pub(super) intakes: [u64; 4],
}

pub(super) struct Network {
    pub(super) random: fastrand::Rng,
    pub(super) path: Path,
    /// One in this many frames is refused.
    pub(super) refusal: u32,
    pub(super) hazards: Hazards,
    /// What awaits each process.
    events: Vec<Vec<Event>>,
    sent: u64,
    offers: HashMap<Token, Memory>,
    expected: HashMap<Token, Memory>,
    dead: Option<u32>,
}

impl Network {
    pub(super) fn new(processes: u32, path: Path, mut random: fastrand::Rng) -> Self {
        let (events, refusal) = ((0..processes).map(|_| Vec::new()).collect(), random.u32(2..40));
        let (hazards, offers, expected) = Default::default();
        Self { random, path, refusal, hazards, events, sent: 0, offers, expected, dead: None }
    }

    /// Cuts a process off. Each of the others learns of it in its own time.
    pub(super) fn kill(&mut self, process: u32) {
        self.dead = Some(process);
        self.events.iter_mut().for_each(|events| events.push(Event::Lost(process)));
    }

    /// Whether any transfer of `process` could still touch its memory.
    pub(super) fn holds_memory_of(&self, process: u32) -> bool {
        self.offers.keys().chain(self.expected.keys()).any(|token| token.0 == process)
            || self.events[process as usize].iter().any(|event| matches!(event, Event::Copy { .. }))
    }

    fn copy(&mut self, source: Token, into: Memory) -> Result<(), Cause> {
        if self.dead == Some(source.0) {
            return Err("killed".into());
        }
        let from = self.offers[&source];
        assert!(into.len <= from.len, "a transport never sees truncation");
        // SAFETY: both are buffers of the test's, which it keeps to the end.
        unsafe { into.start.copy_from_nonoverlapping(from.start, into.len) };
        Ok(())
    }
}

/// One process's end.
pub(super) struct Port(pub(super) u32, pub(super) Rc<RefCell<Network>>);

impl Transport for Port {
    fn path(&self, _: u32) -> Path {
        self.1.borrow().path
    }

    fn send(&mut self, peer: u32, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        let network = &mut *self.1.borrow_mut();
        assert!(len <= network.path.frame_bytes + HEADER_BYTES);
        let mut bytes = vec![0; len];
        fill(&mut bytes, Stores::Streaming);
        if network.dead == Some(peer) {
            return if network.random.bool() { Err("killed".into()) } else { Ok(true) };
        }
        if network.random.u32(..network.refusal) == 0 {
            network.hazards.refused += 1;
            return Ok(false);
        }
        network.sent += 1;
        let events = &mut network.events[peer as usize];
        events.push(Event::Frame { from: self.0, number: network.sent, bytes });
        // A bare prefix only returns credits, and takes none.
        let counted =
            |event: &&Event| matches!(event, Event::Frame { from, bytes, .. } if *from == self.0 && bytes.len() > 12);
        assert!(events.iter().filter(counted).count() <= network.path.window.into(), "more frames than credits");
        Ok(true)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let (me, network) = (self.0, &mut *self.1.borrow_mut());
        let count = network.random.usize(..4).min(network.events[me as usize].len());
        for _ in 0..count {
            let events = &mut network.events[me as usize];
            match events.swap_remove(network.random.usize(..events.len())) {
                Event::Frame { from, number, bytes } => {
                    let earlier = |event: &Event| matches!(*event, Event::Frame { from: f, number: n, .. } if f == from && n < number);
                    network.hazards.reordered += u64::from(events.iter().any(earlier));
                    sink.frame(&network.path, &bytes);
                }
                Event::Copy { source, into, token, delivered } => {
                    let result = network.copy(source, into);
                    if delivered {
                        network.offers.remove(&source);
                        network.events[source.0 as usize].push(Event::Moved(source.1, Ok(())));
                    }
                    sink.moved(token, result);
                }
                Event::Moved(token, result) => sink.moved(token, result),
                Event::Lost(peer) => sink.lost(peer, "killed".into()),
            }
        }
        count > 0
    }

    fn lend(&mut self, peer: u32, token: u32, header: &[u8], payload: Memory) -> Result<bool, Cause> {
        // SAFETY: the payload is a buffer of the test's, which it keeps to the end.
        let bytes = [header, unsafe { std::slice::from_raw_parts(payload.start, payload.len) }].concat();
        let sent = self.send(peer, bytes.len(), |frame, _| frame.copy_from_slice(&bytes))?;
        if sent {
            let network = &mut *self.1.borrow_mut();
            network.hazards.lent += 1;
            network.events[self.0 as usize].push(Event::Moved(token, Ok(())));
        }
        Ok(sent)
    }

    fn offer(&mut self, _: u32, token: u32, memory: Memory) -> Option<Window> {
        let network = &mut *self.1.borrow_mut();
        (network.random.u32(..5) > 0).then(|| {
            assert!(network.offers.insert((self.0, token), memory).is_none(), "a token is offered twice");
            Window { address: token.into(), key: 0 }
        })
    }

    fn accept(&mut self, peer: u32, token: u32, memory: Memory, window: Window) -> Intake {
        let (source, network) = ((peer, window.address as u32), &mut *self.1.borrow_mut());
        let way = network.random.usize(..4);
        network.hazards.intakes[way] += 1;
        match way {
            0 if network.copy(source, memory).is_ok() => Intake::Fetched,
            1 => {
                network.events[self.0 as usize].push(Event::Copy { source, into: memory, token, delivered: false });
                Intake::Fetching
            }
            2 => {
                network.expected.insert((self.0, token), memory);
                Intake::Expecting(token.into())
            }
            _ => Intake::Declined,
        }
    }

    fn deliver(&mut self, peer: u32, token: u32, len: usize, key: u64) {
        let network = &mut *self.1.borrow_mut();
        let into = network.expected.remove(&(peer, key as u32)).expect("data goes only to a receive that is posted");
        assert_eq!(len, into.len);
        network.events[peer as usize].push(Event::Copy {
            source: (self.0, token),
            into,
            token: key as u32,
            delivered: true,
        });
    }

    fn withdraw(&mut self, peer: u32, token: u32) {
        let (name, network) = ((self.0, token), &mut *self.1.borrow_mut());
        let events = &mut network.events[peer as usize];
        let delivering = events
            .extract_if(.., |event| matches!(event, Event::Copy { source, delivered: true, .. } if *source == name));
        if delivering.count() > 0 || network.expected.remove(&name).is_some() {
            network.events[self.0 as usize].push(Event::Moved(token, Err("cancelled".into())));
        }
        network.offers.remove(&name);
    }
}
