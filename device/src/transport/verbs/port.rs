//! The description of an adapter's port, and the choice of its address and partition. Nothing here calls libibverbs.

use std::cmp::Reverse;
use std::fmt;
use std::net::Ipv6Addr;

use verbs_sys as sys;

use super::choice::{self, PathEnd, gid_rank};
use crate::peer::Cause;
use crate::settings::VerbsSettings;
use crate::transport::interface::subnet;
use crate::transport::nic::Nic;
use crate::transport::selection::{Fabric, Proposal};

/// An entry of a port's table of addresses.
#[derive(Clone, Copy, Debug)]
pub(in crate::transport) struct Gid {
    pub(in crate::transport) index: u8,
    pub(in crate::transport) address: Ipv6Addr,
    pub(in crate::transport) is_roce_v2: bool,
    /// How many of its first bits name the subnet. Those of an IPv4 address count from that address's start.
    pub(in crate::transport) prefix_bits: u8,
    pub(in crate::transport) is_on_tunnel: bool,
}

/// A port of an adapter, with the address that it would use. It displays as a phrase.
#[derive(Clone, Default)]
pub struct Port {
    pub(in crate::transport) device: String,
    pub(in crate::transport) number: u8,
    pub(in crate::transport) is_software: bool,
    pub(in crate::transport) megabits: u32,
    /// The CPUs that are nearest to it.
    pub(in crate::transport) cpus: Vec<u16>,
    pub(in crate::transport) limits: sys::ibv_device_attr,
    pub(in crate::transport) attributes: sys::ibv_port_attr,
    /// In a [usable](Self::usable) port, the first is the one that it uses.
    pub(in crate::transport) gids: Vec<Gid>,
    /// Its table of partition keys.
    pub(in crate::transport) pkeys: Vec<u16>,
    pub(in crate::transport) pkey_index: u16,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { device, number, .. }, Gid { index, address, .. }) = (self, self.gid());
        let link = if self.is_ethernet() { "RoCE" } else { "InfiniBand" };
        write!(f, "{device}:{number} ({link}, GID {index} {}, MTU {})", address.to_canonical(), self.mtu_bytes())
    }
}

/// What sets a port apart from worse ones, whatever their speeds. A rank's rails are all of one class. Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::transport) struct PortClass {
    /// Soft-RoCE reports the speed of its interface, which it comes nowhere near.
    is_software: bool,
    is_on_tunnel: bool,
    is_ethernet: bool,
    /// A RoCE port that has only the address that it gave itself has probably not been set up for jobs.
    is_unconfigured: bool,
}

impl Port {
    /// Those of the `described` ports that can be used, best first. Never empty.
    pub(in crate::transport) fn usable(
        described: Vec<Result<Self, Cause>>,
        settings: &VerbsSettings,
    ) -> Result<Vec<Self>, Cause> {
        let (mut ports, mut faults) = (Vec::new(), Vec::new());
        for mut port in
            described.into_iter().filter_map(|port| port.map_err(|fault| faults.push(fault)).ok()).collect::<Vec<_>>()
        {
            match port.configure(settings) {
                Ok(()) => ports.push(port),
                Err(fault) => faults.push(format!("{}: {fault}", port.device)),
            }
        }
        // The length of a name comes first, so that mlx5_10 follows mlx5_2.
        ports.sort_by_cached_key(|port| {
            (port.class(), Reverse(port.megabits), port.device.len(), port.device.clone(), port.number)
        });
        match (ports.is_empty(), faults.is_empty()) {
            (false, _) => Ok(ports),
            (true, false) => Err(format!("{}; see `ibv_devinfo`", faults.join("; "))),
            (true, true) => Err(
                "libibverbs finds no adapter; check `ibv_devices`, and that the package ibverbs-providers is installed"
                    .into(),
            ),
        }
    }

    /// Chooses its GID, partition and MTU.
    fn configure(&mut self, settings: &VerbsSettings) -> Result<(), Cause> {
        let number = self.number;
        if self.attributes.state != sys::IBV_PORT_ACTIVE {
            return Err(format!(
                "port {number} is not active; check its cable, and on InfiniBand that a subnet manager runs"
            ));
        }
        if self.limits.max_srq == 0 {
            return Err("it has no shared receive queues".into());
        }
        self.gids.sort_by_key(|gid| (gid.is_on_tunnel, gid_rank(gid.is_roce_v2, gid.address)));
        if self.gids.is_empty() {
            return Err(format!(
                "port {number} has no such GID; give its interface an address, or correct RANKWISE_VERBS_GID_INDEX"
            ));
        }
        if self.is_ethernet() {
            self.pkeys = vec![choice::ROCE_PKEY];
        }
        self.pkey_index = choice::pkey_index(&self.pkeys, settings.pkey).ok_or_else(|| match settings.pkey {
            Some(wanted) => format!("port {number} is not in partition {wanted:#x}; correct RANKWISE_VERBS_PKEY"),
            None => format!("port {number} is in no partition; have the subnet manager put it in one"),
        })?;
        self.attributes.active_mtu = self.attributes.active_mtu.min(settings.mtu.unwrap_or(u32::MAX));
        Ok(())
    }

    pub(in crate::transport) fn class(&self) -> PortClass {
        let (gid, is_ethernet) = (self.gid(), self.is_ethernet());
        let is_unconfigured = is_ethernet && gid.address.is_unicast_link_local();
        PortClass { is_software: self.is_software, is_on_tunnel: gid.is_on_tunnel, is_ethernet, is_unconfigured }
    }

    pub(in crate::transport) fn gid(&self) -> Gid {
        self.gids[0]
    }

    /// libibverbs counts 1 for 256 bytes, and doubles with each step.
    fn mtu_bytes(&self) -> u32 {
        128 << self.attributes.active_mtu
    }

    /// Uses this partition instead of its own choice, if it is a member.
    pub(in crate::transport) fn prefer_partition(&mut self, partition: u16) {
        self.pkey_index = choice::pkey_index(&self.pkeys, Some(partition)).unwrap_or(self.pkey_index);
    }

    pub(in crate::transport) fn path_end(&self) -> PathEnd {
        PathEnd {
            gid: self.gid().address.octets(),
            requires_grh: self.is_ethernet() || self.attributes.flags & sys::IBV_QPF_GRH_REQUIRED != 0,
        }
    }

    pub(super) fn is_ethernet(&self) -> bool {
        u32::from(self.attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET
    }

    /// Whether its verbs are an emulation, and libfabric has a better way to the same adapter.
    pub(in crate::transport) fn is_better_through_libfabric(&self) -> bool {
        ["hfi1", "qib"].iter().any(|family| self.device.starts_with(family))
    }

    fn subnet(&self) -> String {
        subnet(self.gid().address.to_canonical(), self.gid().prefix_bits)
    }

    pub(in crate::transport) fn proposal(&self) -> Proposal {
        let partition = choice::partition_of(self.pkeys[usize::from(self.pkey_index)]);
        Proposal { fabric: Fabric::Verbs { is_roce: self.is_ethernet(), partition }, subnet: self.subnet() }
    }

    pub(in crate::transport) fn nic(&self) -> Nic {
        let name = if self.number == 1 { self.device.clone() } else { format!("{}:{}", self.device, self.number) };
        // Separate InfiniBand fabrics often all keep the default prefix, so that proves nothing. Ports of one name are
        // taken to be cabled alike.
        let network = if self.gid().address.is_unicast_link_local() {
            format!("{} at {name}, subnet manager {}", self.subnet(), self.attributes.sm_lid)
        } else {
            self.subnet()
        };
        Nic { name, network, megabits: self.megabits, mtu: self.mtu_bytes(), cpus: self.cpus.clone() }
    }
}
