//! Which provider comes first, and what each provider does best.

use crate::transport::adapters::Adapters;

/// What we know of a provider beyond what it reports.
#[derive(Clone, Copy, Debug)]
pub(super) struct Provider {
    name: &'static str,
    /// Whether it runs on the kernel's sockets, where an RDMA read is only an emulation.
    pub(super) sockets: bool,
    /// The longest message that it sends without a rendezvous of its own.
    pub(super) eager_bytes: usize,
    /// Whether its wait descriptor can be slept on.
    pub(super) sleeps: bool,
    pub(super) rails: Reach,
}

/// What is known of which of a provider's adapters reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// A rank uses one. The provider spreads its traffic by itself, or the others may not be meant for jobs.
    OneRail,
    /// All are on one fabric.
    Everywhere,
    WithinSubnet,
}

const fn provider(name: &'static str, sockets: bool, eager_kib: usize, sleeps: bool) -> Provider {
    Provider { name, sockets, eager_bytes: eager_kib << 10, sleeps, rails: Reach::OneRail }
}

/// In order of preference. Others are used only when `FI_PROVIDER` leaves nothing else.
const PROVIDERS: [Provider; 9] = [
    // It has a wait descriptor, but a completion queue with one is slower to poll.
    Provider { rails: Reach::Everywhere, ..provider("cxi", false, 16, false) },
    Provider { rails: Reach::Everywhere, ..provider("efa", false, 8, false) },
    provider("opx", false, 8, false),
    // It finds only Omni-Path, whose verbs are an emulation.
    provider("psm2", false, 16, false),
    Provider { rails: Reach::WithinSubnet, ..provider("verbs;ofi_rxm", false, 16, true) },
    provider("psm3", false, 16, false),
    provider("tcp", true, 65, true),
    provider("tcp;ofi_rxm", true, 16, true),
    // Its descriptor is always ready.
    provider("net", true, 65, false),
];

/// The provider's place in the order of preference, and what we know of it.
pub(super) fn look_up(name: &str, adapters: Adapters) -> (usize, Provider) {
    match PROVIDERS.iter().position(|provider| provider.name == name) {
        // With no adapter psm3 runs on sockets, and worse than tcp does.
        Some(place) if name != "psm3" || adapters.has_rdma => (place, PROVIDERS[place]),
        _ => (PROVIDERS.len(), provider("", false, 8, false)),
    }
}

/// The providers in order, for messages.
pub(super) fn order() -> String {
    PROVIDERS.map(|provider| provider.name).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_fabric_comes_before_tcp_and_unknown_providers_last() {
        let places = ["cxi", "efa", "opx", "psm2", "verbs;ofi_rxm", "tcp", "tcp;ofi_rxm", "udp;ofi_rxd"]
            .map(|name| look_up(name, Adapters::default()).0);
        assert!(places.is_sorted_by(|a, b| a < b), "{places:?}");
    }
}
