//! The rules for a port's GID, for its partition, and for whether packets need a global route header.

use std::net::Ipv6Addr;
use std::ops::RangeInclusive;

/// The bit of a partition key that makes its holder a full member. Two limited members cannot talk to each other.
const FULL_MEMBER: u16 = 0x8000;
/// RoCE has no partitions, and always this one key.
pub(super) const ROCE_PKEY: u16 = 0xffff;

/// Lower is better: RoCE v2 can be routed, and an IPv4 address is the likeliest to be the one that the site set up.
pub(super) fn gid_rank(is_roce_v2: bool, address: Ipv6Addr) -> (bool, bool, bool) {
    (!is_roce_v2, address.to_ipv4_mapped().is_none(), address.is_unicast_link_local())
}

/// The partition that `key` names, whatever the membership.
pub(super) fn partition_of(key: u16) -> u16 {
    key & !FULL_MEMBER
}

/// The index of the key to use in a port's `table`: the first of a full member, or else the first of a limited one. Empty
/// entries do not count, nor do those of other partitions than a `wanted` one.
pub(super) fn pkey_index(table: &[u16], wanted: Option<u16>) -> Option<u16> {
    let best_in = |partitions: RangeInclusive<u16>| {
        let usable = (0..).zip(table).filter(|&(_, &key)| partitions.contains(&partition_of(key)));
        usable.min_by_key(|&(_, key)| key & FULL_MEMBER == 0).map(|(index, _)| index)
    };
    match wanted.map(partition_of) {
        Some(partition) => best_in(partition.max(1)..=partition),
        None => best_in(1..=!FULL_MEMBER),
    }
}

/// One end of a path.
#[derive(Clone, Copy)]
pub(in crate::transport) struct PathEnd {
    pub(super) gid: [u8; 16],
    /// Whether the port has only GIDs to go by. That is so on RoCE, and for some virtual functions on InfiniBand.
    pub(in crate::transport) requires_grh: bool,
}

/// Whether packets between two ports carry a global route header, which is also where a traffic class goes.
pub(super) fn is_global(own: PathEnd, peer: PathEnd, traffic_class: u8) -> bool {
    own.requires_grh || peer.requires_grh || own.gid[..8] != peer.gid[..8] || traffic_class != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gid(text: &str) -> [u8; 16] {
        text.parse::<Ipv6Addr>().unwrap().octets()
    }

    #[test]
    fn roce_v2_and_ipv4_come_first() {
        let best_first = [(true, "::ffff:10.0.0.1"), (true, "fd00::1"), (true, "fe80::1"), (false, "::ffff:10.0.0.1")];
        assert!(best_first.map(|(is_v2, text)| gid_rank(is_v2, gid(text).into())).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_full_members_key_comes_before_a_limited_one() {
        assert_eq!(pkey_index(&[0xffff, 0x8001], None), Some(0));
        assert_eq!(pkey_index(&[0x7fff, 0, 0x8000, 0x8012, 0x8001], None), Some(3));
        assert_eq!(pkey_index(&[0, 0x7fff, 0x0012], None), Some(1));
        assert_eq!(pkey_index(&[0, 0x8000], None), None);
    }

    #[test]
    fn a_wanted_partition_is_found_whatever_the_membership() {
        let table = [0xffff, 0x0012, 0x8012, 0x0003];
        assert_eq!(
            [0x12, 0x8012, 0x8003, 0x4].map(|key| pkey_index(&table, Some(key))),
            [Some(2), Some(2), Some(3), None]
        );
    }

    #[test]
    fn a_port_that_requires_a_grh_gets_one_inside_its_subnet() {
        let end = |text, requires_grh| PathEnd { gid: gid(text), requires_grh };
        let (physical, neighbour, function) = (end("fe80::1", false), end("fe80::2", false), end("fe80::3", true));
        assert!(!is_global(physical, neighbour, 0));
        assert!(is_global(function, physical, 0) && is_global(physical, function, 0));
        assert!(is_global(physical, end("fec0::2", false), 0) && is_global(physical, neighbour, 96));
    }
}
