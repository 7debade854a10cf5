//! Properties that the parsers must have on any input. The fuzz targets and the property tests both call these
//! functions, which panic if a property does not hold.

use std::fmt::Debug;

use rankwise_pmi::fuzz::decode_whole_and_split;
use rankwise_pmi::mapping;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::allocation::Allocation;
use super::handshake::Bootstrap;
use super::placement::place;
use super::protocol::{self, ToProxy, ToServer};
use super::{Hosts, Job, Program};

/// The messages between the server and a proxy, and a rank's encoded wait state.
pub fn proxy_wire(bytes: &[u8]) {
    fn frames<T: Serialize + DeserializeOwned + PartialEq + Debug>(bytes: &[u8]) {
        let decode = |bytes: &[u8]| decode_whole_and_split(bytes, protocol::Decoder::feed, protocol::Decoder::pop::<T>);
        let messages = decode(bytes);
        assert_eq!(decode(&messages.iter().map(protocol::encode).collect::<Vec<_>>().concat()), messages);
    }
    // The second run prepends a correct length, which random input would seldom have.
    for bytes in [bytes, &[&(bytes.len() as u32).to_le_bytes(), bytes].concat()] {
        frames::<ToProxy>(bytes);
        frames::<ToServer>(bytes);
        let _ = Bootstrap::read(bytes);
    }
}

/// Host files, host lists and schedulers' variables, and the placement of ranks on their hosts.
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
            assert_eq!(mapping::parse(&mapping::format(&placement.node_of_rank), 20), Some(placement.node_of_rank));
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
        fn any_frames_are_read_or_refused(bytes in vec(prop_oneof![4 => 0..10u8, 1 => any::<u8>()], 0..12)) {
            proxy_wire(&bytes);
        }

        #[test]
        fn any_host_file_is_placed_or_refused(
            text in "(([a-c]|-a|\\[::1\\]|.)(:[0-3]| (slots|max_slots|user) ?= ?[0-3-]| ?#.)?\r?[\r\n,]){0,5}"
        ) {
            host_file(text.as_bytes());
        }

        #[test]
        fn any_slurm_allocation_is_placed_or_refused(
            text in r"(([a-c-]|\[[0-2]{1,2}(-[0-3]{1,2})?(,5)?\]|.){1,3},?){0,3}(\n([0-2](\(x[0-4]\))?,?){0,3})?"
        ) {
            host_file(text.as_bytes());
        }
    }
}
