//! Feeds arbitrary frames to a protocol that has transfers under way, for the fuzzer and the property test.

use super::{Caller, Destination, Messaging, Pattern, Receive};
use crate::context::ContextId;
use crate::memory::{IoVec, Region, Stores};
use crate::peer::{Cause, GlobalName, JobId, PeerId, PeerTable};
use crate::request::Event;
use crate::transport::{Capabilities, Handler, Posted, Registration, RemoteAddress, Token, Transport, Usage, ZeroCopy};

const LENGTHS: [usize; 4] = [0, 40, 300, 3000];
const GUARD: u8 = 0xa5;

/// Takes whatever is sent, and completes each zero-copy operation at the next poll.
struct NullTransport {
    capabilities: Capabilities,
    in_flight: Vec<Token>,
}

impl Transport for NullTransport {
    fn capabilities(&self, _: PeerId) -> Capabilities {
        self.capabilities
    }

    fn send(&mut self, _: PeerId, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        fill(&mut vec![0; len], Stores::Cached);
        Ok(true)
    }

    fn poll(&mut self, handler: &mut impl Handler) -> bool {
        self.in_flight.drain(..).map(|token| handler.on_completion(token, Ok(()))).count() > 0
    }

    fn register(&mut self, _: PeerId, buffer: IoVec, _: Usage) -> Option<Registration> {
        Some(Registration::by_address(buffer))
    }

    fn get(
        &mut self,
        _: PeerId,
        _: (&Registration, usize, usize),
        _: RemoteAddress,
        token: Token,
    ) -> Result<Posted, Cause> {
        self.in_flight.push(token);
        Ok(Posted::InFlight)
    }

    fn tagged_receive(&mut self, _: PeerId, _: &Registration, _: Option<u64>, token: Token) -> Option<u64> {
        self.in_flight.push(token);
        Some(0)
    }

    fn tagged_send(&mut self, _: PeerId, _: (&Registration, usize), _: u64, token: Token) -> Result<Posted, Cause> {
        self.in_flight.push(token);
        Ok(Posted::InFlight)
    }
}

fn progress(messaging: &mut Messaging<NullTransport>) {
    messaging.progress();
    while let Some(event) = messaging.worker.events.pop() {
        if let Event::PeerFailed { peer, .. } = event {
            messaging.fail_transfers_with(peer);
        }
    }
}

/// Reads `input` as frames, each after a byte that gives its length. It panics only on a bug.
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub))]
pub fn frames(mut input: &[u8]) {
    let zero_copy = if input.len().is_multiple_of(2) { ZeroCopy::Get } else { ZeroCopy::Tagged };
    let capabilities = Capabilities {
        eager_bytes: 2000,
        zero_copy_eager_bytes: 4000,
        credits: 16,
        zero_copy,
        ..Capabilities::in_memory(960)
    };
    let peers = PeerTable::new(GlobalName { job: JobId::MAX, rank: 0 }, 2);
    let mut messaging = Messaging::new(NullTransport { capabilities, in_flight: Vec::new() }, peers, 1000);
    let mut buffers = [LENGTHS, LENGTHS].map(|lengths| lengths.map(|len| vec![GUARD; len + 64]));
    for (is_send, buffers) in [true, false].into_iter().zip(&mut buffers) {
        for (buffer, len) in buffers.iter_mut().zip(LENGTHS) {
            // SAFETY: the buffers are not touched until the protocol has been used for the last time.
            let region = unsafe { Region::bytes(buffer.as_mut_ptr(), len) };
            let to = Destination { peer: PeerId::of_rank(1), context: ContextId::WORLD, tag: 0, source_rank: 0 };
            drop(match is_send {
                true => messaging.send(to, &region, true),
                false => messaging.receive(Receive::new(Pattern::new(ContextId::WORLD, None, None), region), Caller),
            });
        }
    }
    while let Some(&len) = input.split_off_first() {
        // A poll brings several frames before the protocol can send.
        let frame = input.split_off(..usize::from(len / 2).min(input.len())).unwrap_or_default();
        messaging.with_handler().1.on_frame(&capabilities, frame);
        if len % 2 == 0 {
            progress(&mut messaging);
        }
    }
    messaging.begin_finalize();
    progress(&mut messaging);
    let [sent, received] = buffers;
    let beyond = received.iter().zip(LENGTHS).flat_map(|(buffer, len)| &buffer[len..]);
    assert!(sent.iter().flatten().chain(beyond).all(|&byte| byte == GUARD), "a frame wrote outside its receive");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Frames from the one peer, mostly in order, whose fields are small enough to name real transfers.
    fn plausible() -> impl Strategy<Value = Vec<u8>> {
        let field = prop_oneof![4 => Just(0u32), 4 => 0u32..9, 1 => 0u32..4000, 1 => any::<u32>(), 1 => Just(u32::MAX)];
        let frame = (0u8..15, 0u8..32, prop::bool::weighted(0.9), any::<bool>(), prop::collection::vec(field, 0..20));
        prop::collection::vec(frame, 0..12).prop_map(|frames| {
            let bytes = (0..).zip(frames).map(|(number, (id, flags, in_order, batched, fields))| {
                let prefix = [id, flags, if in_order { number } else { number ^ 1 }, 0, 1, 0, 0, 0, 1, 0, 0, 0];
                let frame = [&prefix[..], bytemuck::cast_slice(&fields)].concat();
                [vec![frame.len() as u8 * 2 + u8::from(batched)], frame].concat()
            });
            bytes.flatten().collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn no_frames_do_harm(input in plausible()) {
            super::frames(&input);
        }
    }
}
