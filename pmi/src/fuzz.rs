//! Properties that the parsers must have on any input. The fuzz targets and the property tests both call these
//! functions, which panic if a property does not hold.

use std::fmt::Debug;

use crate::mapping;
use crate::server::{Config, Server};
use crate::wire::{self, Dialect, Message};

/// Decodes a stream up to its first error, once whole and once in small pieces, and checks that both give the same.
pub fn decode_whole_and_split<D: Default, T: PartialEq + Debug, E>(
    bytes: &[u8],
    feed: impl Fn(&mut D, &[u8]),
    pop: impl Fn(&mut D) -> Result<Option<T>, E>,
) -> Vec<T> {
    let [whole, split] = [bytes.len().max(1), bytes.len() % 13 + 1].map(|length| {
        let (mut decoder, mut messages) = (D::default(), Vec::new());
        let _ = bytes.chunks(length).try_for_each(|piece| {
            feed(&mut decoder, piece);
            while let Some(message) = pop(&mut decoder)? {
                messages.push(message);
            }
            Ok::<_, E>(())
        });
        messages
    });
    assert_eq!(whole, split);
    whole
}

fn messages(bytes: &[u8], dialect: Dialect) -> Vec<Message> {
    let decode = |bytes: &[u8]| decode_whole_and_split(bytes, wire::Decoder::feed, |decoder| decoder.pop(dialect));
    let messages = decode(bytes);
    for message in &messages {
        let encoded = message.encode(dialect);
        // A key that begins with the separator cannot be encoded.
        if encoded.len() <= wire::MAX_LINE && !message.to_string().contains(';') {
            assert_eq!(decode(&encoded), std::slice::from_ref(message));
        }
        if let Some(value) = message.field("value") {
            assert!(wire::from_chunk(value).is_none_or(|(bytes, _)| bytes.len() < value.len()));
            assert!(mapping::parse(value, 50).is_none_or(|hosts| hosts.len() == 50));
        }
    }
    messages
}

/// PMI-1, as the client reads it and as the server answers it.
pub fn pmi1(bytes: &[u8]) {
    let config = Config { appnums: [(1, 0)].into(), offers_extensions: true, ..Config::single_host("job", 2) };
    let mut server = Server::new(config);
    server.receive(1, bytes);
    // A poll consumes at least one request while any is left, even if it refuses it.
    for _ in messages(bytes, Dialect::Pmi1) {
        let _ = server.poll(1);
        for reply in server.take_outgoing() {
            let lines = reply.bytes.iter().filter(|&&byte| byte == b'\n').count();
            assert_eq!((reply.rank, lines), (1, 1));
        }
    }
}

/// PMI-2, as the client reads it.
pub fn pmi2(bytes: &[u8]) {
    messages(bytes, Dialect::Pmi2);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 500, ..ProptestConfig::default() })]

        #[test]
        fn any_pmi1_is_served_or_refused(
            text in "(cmd=(init|put|get|barrier_in|whereabouts|abort|finalize|x)( (key|value|text|pmi_version)=[01a.+]{0,6}| .){0,3}\n){0,6}"
        ) {
            pmi1(text.as_bytes());
        }

        #[test]
        fn any_pmi2_is_read_or_refused(bodies in vec(("(cmd=a;)?([a-c]{0,2}[=;]{1,2}|.){0,8}", 0..20usize), 0..5)) {
            let framed = |(body, lie): &(String, usize)| format!("{:<6}{body}", body.len() + lie / 19);
            pmi2(bodies.iter().map(framed).collect::<String>().as_bytes());
        }
    }
}
