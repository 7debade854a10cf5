//! What must hold of the parsers, whatever bytes they are given. Fuzz targets and property tests both call these,
//! which panic if it does not.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::allocation::Allocation;
use super::failure::Who;
use super::handshake::Invitation;
use super::placement::place;
use super::protocol::{self, Order, Report, Setup};
use super::proxy::service::Service;
use super::{Binding, Hosts, Job, Program};
use crate::wire::{self, Dialect, Message};
use crate::{Whereabouts, mapping};

/// Decodes up to the first error, once from the whole and once from pieces, and checks that the two agree.
fn decode<D: Default, T: PartialEq + Debug, E>(
    bytes: &[u8],
    feed: impl Fn(&mut D, &[u8]),
    pop: impl Fn(&mut D) -> Result<Option<T>, E>,
) -> Vec<T> {
    let [whole, cut] = [bytes.len().max(1), bytes.len() % 13 + 1].map(|length| {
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
    assert_eq!(whole, cut);
    whole
}

fn pmi_messages(bytes: &[u8], dialect: Dialect) -> Vec<Message> {
    let decode = |bytes: &[u8]| decode(bytes, wire::Decoder::feed, |decoder| decoder.pop(dialect));
    let messages = decode(bytes);
    for message in &messages {
        let encoded = message.encode(dialect);
        // A key that begins with the separator cannot be spelt.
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

/// PMI-1, as a rank reads it and as the proxy serves it.
pub fn pmi1(bytes: &[u8]) {
    let (space, mapping, host, programs, environment) = Default::default();
    let setup =
        Setup { space, size: 2, mapping, host, ranks: vec![(1, 0)], programs, environment, binding: Binding::None };
    let mut service = Service::new(&setup);
    for request in pmi_messages(bytes, Dialect::One) {
        if let Ok(Some(report)) = service.handle(1, &request, || Who { rank: 1, host: String::new() }) {
            assert!(report.rank().is_none_or(|rank| rank == 1));
        }
        for (rank, reply) in service.take_mail() {
            let lines = reply.encode(Dialect::One).iter().filter(|&&byte| byte == b'\n').count();
            assert_eq!((rank, lines), (1, 1));
        }
    }
}

/// PMI-2, as a rank reads it.
pub fn pmi2(bytes: &[u8]) {
    pmi_messages(bytes, Dialect::Two);
}

/// All that the keeper and a proxy read from each other, and a rank's whereabouts.
pub fn proxy_wire(bytes: &[u8]) {
    fn frames<T: Serialize + DeserializeOwned + PartialEq + Debug>(bytes: &[u8]) {
        let decode = |bytes: &[u8]| decode(bytes, protocol::Decoder::feed, protocol::Decoder::pop::<T>);
        let messages = decode(bytes);
        assert_eq!(decode(&messages.iter().map(protocol::encode).collect::<Vec<_>>().concat()), messages);
    }
    // The second time under a true length, which chance would seldom give.
    for bytes in [bytes, &[&(bytes.len() as u32).to_le_bytes(), bytes].concat()] {
        frames::<Order>(bytes);
        frames::<Report>(bytes);
        let _ = Invitation::read(bytes);
    }
    if let Some(whereabouts) = Whereabouts::from_bytes(bytes) {
        assert!(whereabouts.awaited.len() < bytes.len());
        assert!(crate::report(&[Some(whereabouts)]).starts_with("  rank 0"));
    }
}

/// Host files, host lists and schedulers' variables, and dealing ranks to them.
pub fn host_file(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let allocations = [&["SLURM_JOB_NODELIST", "SLURM_TASKS_PER_NODE"][..], &["LSB_MCPU_HOSTS"], &["LSB_HOSTS"]]
        .map(|names| Allocation::read(&names.iter().zip(text.lines()).collect()).ok().flatten());
    let allocated = allocations.into_iter().flatten().map(|allocation| allocation.hosts);
    for hosts in [Hosts::from_file(bytes), Hosts::from_list(&text)].into_iter().flatten().chain(allocated) {
        let is_safe = |name: &str| !name.starts_with('-') && name.bytes().all(|byte| byte.is_ascii_graphic());
        assert!(!hosts.0.is_empty() && hosts.0.iter().all(|entry| !entry.name.is_empty() && is_safe(&entry.name)));
        let program = Program { ranks: 20.try_into().ok(), hosts: Some(hosts), ..Program::default() };
        if let Ok(placement) = place(&Job::new(vec![program]), "here") {
            assert_eq!(mapping::parse(&mapping::format(&placement.homes), 20), Some(placement.homes));
        }
    }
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

        #[test]
        fn any_frames_are_read_or_refused(bytes in vec(prop_oneof![4 => 0..10u8, 1 => any::<u8>()], 0..12)) {
            proxy_wire(&bytes);
        }

        #[test]
        fn any_host_file_is_dealt_or_refused(
            text in "(([a-c]|-a|\\[::1\\]|.)(:[0-3]| (slots|max_slots|user) ?= ?[0-3-]| ?#.)?\r?[\r\n,]){0,5}"
        ) {
            host_file(text.as_bytes());
        }

        #[test]
        fn any_slurm_allocation_is_dealt_or_refused(
            text in r"(([a-c-]|\[[0-2]{1,2}(-[0-3]{1,2})?(,5)?\]|.){1,3},?){0,3}(\n([0-2](\(x[0-4]\))?,?){0,3})?"
        ) {
            host_file(text.as_bytes());
        }
    }
}
