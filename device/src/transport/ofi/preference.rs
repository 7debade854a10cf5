//! Which provider and which interface come first, and what each provider does best.

use std::fs;
use std::path::{Path, PathBuf};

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
}

const fn provider(name: &'static str, sockets: bool, eager_kib: usize, sleeps: bool) -> Provider {
    Provider { name, sockets, eager_bytes: eager_kib << 10, sleeps }
}

/// In order of preference. Others are used only when `FI_PROVIDER` leaves nothing else.
const PROVIDERS: [Provider; 9] = [
    // It has a wait descriptor, but a completion queue with one is slower to poll.
    provider("cxi", false, 16, false),
    provider("efa", false, 8, false),
    provider("opx", false, 8, false),
    // It finds only Omni-Path, whose verbs are an emulation.
    provider("psm2", false, 16, false),
    provider("verbs;ofi_rxm", false, 16, true),
    provider("psm3", false, 16, false),
    provider("tcp", true, 65, true),
    provider("tcp;ofi_rxm", true, 16, true),
    // Its descriptor is always ready.
    provider("net", true, 65, false),
];

/// The provider's place in the order of preference, and what we know of it.
pub(super) fn look_up(name: &str) -> (usize, Provider) {
    match PROVIDERS.iter().position(|provider| provider.name == name) {
        // With no adapter psm3 runs on sockets, and worse than tcp does.
        Some(place) if name != "psm3" || Adapters::here().has_rdma => (place, PROVIDERS[place]),
        _ => (PROVIDERS.len(), provider("", false, 8, false)),
    }
}

/// The providers in order, for messages.
pub(super) fn order() -> String {
    PROVIDERS.map(|provider| provider.name).join(", ")
}

/// Kinds of interface, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Interface {
    LoopbackOnOneHost,
    InfiniBand,
    Physical,
    Virtual,
    /// Often one that every host has, with one address, such as `docker0`.
    Bridge,
    Tunnel,
    Loopback,
}

impl Interface {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::LoopbackOnOneHost => "loopback, which serves a job on one host",
            Self::InfiniBand => "an RDMA adapter",
            Self::Physical => "a physical interface",
            Self::Virtual => "a virtual interface",
            Self::Bridge => "a bridge",
            Self::Tunnel => "a tunnel",
            Self::Loopback => "loopback, which reaches no other host",
        }
    }

    /// The kind of the interface or adapter called `name`, and its speed in Mb/s, from the sysfs mounted at `sys`.
    pub(super) fn inspect(sys: &Path, name: &str, one_host: bool) -> (Self, u64) {
        const ARPHRD_INFINIBAND: i64 = 32;
        const ARPHRD_PPP: i64 = 512;
        const ARPHRD_LOOPBACK: i64 = 772;

        let folder: PathBuf = sys.join("class/net").join(name);
        let has = |file| folder.join(file).exists();
        let number = |file| fs::read_to_string(folder.join(file)).ok()?.trim().parse::<i64>().ok();
        let kind = match number("type") {
            link if link == Some(ARPHRD_LOOPBACK) || name == "lo" => {
                if one_host {
                    Self::LoopbackOnOneHost
                } else {
                    Self::Loopback
                }
            }
            Some(ARPHRD_INFINIBAND) => Self::InfiniBand,
            None if sys.join("class/infiniband").join(name).exists() => Self::InfiniBand,
            // The link types from PPP up are all point-to-point or encapsulating.
            Some(link) if link >= ARPHRD_PPP || has("tun_flags") => Self::Tunnel,
            _ if has("bridge") => Self::Bridge,
            _ if has("device") || has("bonding") => Self::Physical,
            _ => Self::Virtual,
        };
        (kind, number("speed").and_then(|speed| speed.try_into().ok()).unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bridges_and_tunnels_rank_after_real_interfaces() {
        let sys = tempfile::tempdir().unwrap();
        let best_first = [
            ("ib0", 32, "device"),
            ("eth0", 1, "device"),
            ("veth1", 1, "other"),
            ("docker0", 1, "bridge"),
            ("wg0", 65534, "other"),
            ("lo", 772, "other"),
        ];
        for (name, link, marker) in best_first {
            let folder = sys.path().join("class/net").join(name);
            fs::create_dir_all(folder.join(marker)).unwrap();
            fs::write(folder.join("type"), format!("{link}\n")).unwrap();
        }
        let kinds = |one_host| best_first.map(|(name, ..)| Interface::inspect(sys.path(), name, one_host).0);
        assert!(kinds(false).is_sorted_by(|a, b| a < b), "{:?}", kinds(false));
        assert!(kinds(true)[5] < kinds(true)[0], "loopback comes first on one host");
    }

    #[test]
    fn any_fabric_comes_before_tcp_and_unknown_providers_last() {
        let places = ["cxi", "efa", "opx", "psm2", "verbs;ofi_rxm", "tcp", "tcp;ofi_rxm", "udp;ofi_rxd"]
            .map(|name| look_up(name).0);
        assert!(places.is_sorted_by(|a, b| a < b), "{places:?}");
    }
}
