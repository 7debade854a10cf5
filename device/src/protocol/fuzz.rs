//! Feeds arbitrary frames to a protocol that has transfers under way, for the fuzzer and the property test.

use super::{ANY_PEER, ANY_TAG, Envelope, Key, Owner, Protocol, Receive};
use crate::Region;
use crate::copy::Stores;
use crate::engine::Letter;
use crate::ledger::Ledger;
use crate::transport::{Cause, Intake, Memory, Path, Sink, Transport, Window};

const PATH: Path =
    Path { frame_bytes: 960, piece_bytes: 960, eager_bytes: 2000, copied_bytes: usize::MAX, window: 16, bulk: true };
const LENGTHS: [usize; 4] = [0, 40, 300, 3000];
const GUARD: u8 = 0xa5;

/// Takes whatever is sent, and ends each bulk transfer at the next poll.
#[derive(Default)]
struct Void(Vec<u32>);

impl Transport for Void {
    fn path(&self, _: u32) -> Path {
        PATH
    }

    fn send(&mut self, _: u32, len: usize, fill: impl FnOnce(&mut [u8], Stores)) -> Result<bool, Cause> {
        fill(&mut vec![0; len], Stores::Cached);
        Ok(true)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.0.drain(..).map(|token| sink.moved(token, Ok(()))).count() > 0
    }

    fn offer(&mut self, _: u32, _: u32, _: Memory) -> Option<Window> {
        Some(Window::default())
    }

    fn accept(&mut self, _: u32, token: u32, _: Memory, _: Window) -> Intake {
        self.0.push(token);
        Intake::Fetching
    }

    fn deliver(&mut self, _: u32, token: u32, _: usize, _: u64) {
        self.0.push(token);
    }

    fn withdraw(&mut self, _: u32, _: u32) {}
}

/// Reads `input` as frames, each after a byte that gives its length, and as a letter. It panics only on a bug.
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub))]
pub fn frames(mut input: &[u8]) {
    if let Some(letter) = Letter::from_bytes(input) {
        if let Letter::Statement(_, statement) = &letter {
            Ledger::default().compare(statement);
        }
        assert_eq!(Letter::from_bytes(&letter.to_bytes()), Some(letter));
    }
    let (mut protocol, mut void) = (Protocol::new(0, 2, 1000), Void::default());
    let mut buffers = [LENGTHS, LENGTHS].map(|lengths| lengths.map(|len| vec![GUARD; len + 64]));
    for (is_send, buffers) in [true, false].into_iter().zip(&mut buffers) {
        for (buffer, len) in buffers.iter_mut().zip(LENGTHS) {
            // SAFETY: the buffers are not touched until the protocol has been used for the last time.
            let region = unsafe { Region::bytes(buffer.as_mut_ptr(), len) };
            let pattern = Key { context: 0, tag: ANY_TAG, peer: ANY_PEER };
            drop(match is_send {
                true => protocol.send(&mut void, 1, Envelope::default(), &region, true, Owner::Caller),
                false => protocol.receive(&mut void, Receive::of_caller(pattern, region)),
            });
        }
    }
    while let Some(&len) = input.split_off_first() {
        // A poll brings several frames before the protocol can send.
        protocol.frame(&PATH, input.split_off(..usize::from(len / 2).min(input.len())).unwrap_or_default());
        if len % 2 == 0 {
            protocol.progress(&mut void);
        }
    }
    protocol.begin_finalize(&mut void);
    protocol.progress(&mut void);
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
        let frame = (0u8..13, 0u8..16, prop::bool::weighted(0.9), any::<bool>(), prop::collection::vec(field, 0..20));
        prop::collection::vec(frame, 0..12).prop_map(|frames| {
            let bytes = (0..).zip(frames).map(|(number, (kind, flags, in_order, batched, fields))| {
                let prefix = [kind, flags, if in_order { number } else { number ^ 1 }, 0, 1, 0, 0, 0, 1, 0, 0, 0];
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
