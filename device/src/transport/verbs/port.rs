//! Finding and describing the adapters' active ports. The rules that choose among them are in `choice`.

use std::cmp::Reverse;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::{fmt, fs};

use verbs_sys::{self as sys, Library};

use super::choice::{self, PathEnd, PortRank, gid_rank};
use super::objects::{Owned, check, text};
use crate::os::lockable_bytes;
use crate::peer::Cause;
use crate::settings::VerbsSettings;
use crate::transport::selection::{Fabric, Proposal};

/// The least locked memory in which the transport's pools fit.
const LEAST_LOCKED_BYTES: usize = 1 << 20;

/// An active port of an adapter, with the address that it would use. It displays as a phrase.
pub struct Port {
    pub(super) library: &'static Library,
    pub(super) context: Owned<sys::ibv_context>,
    pub(super) device: String,
    pub(super) number: u8,
    pub(super) limits: sys::ibv_device_attr,
    pub(super) attributes: sys::ibv_port_attr,
    pub(super) gid_index: u8,
    pub(super) gid: [u8; 16],
    /// Its table of partition keys.
    pkeys: Vec<u16>,
    pub(super) pkey_index: u16,
    /// As libibverbs counts: 1 is 256 bytes, and each step doubles.
    pub(super) mtu: u32,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { device, number, gid_index, .. }, mtu) = (self, 128 << self.mtu);
        write!(f, "{device}:{number} ({}, GID {gid_index} {}, MTU {mtu})", self.link(), format_gid(self.gid))
    }
}

pub(super) fn format_gid(gid: [u8; 16]) -> String {
    Ipv6Addr::from(gid).to_canonical().to_string()
}

fn sysfs(device: &str, file: &str) -> String {
    fs::read_to_string(PathBuf::from("/sys/class/infiniband").join(device).join(file)).unwrap_or_default()
}

fn has_active_port() -> bool {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut ports = entries("/sys/class/infiniband".into()).flat_map(|device| entries(device.join("ports")));
    ports.any(|port| fs::read_to_string(port.join("state")).is_ok_and(|state| state.contains(": ACTIVE")))
}

/// Whether a list such as `0-3,8-11` has `cpu`.
fn lists(list: &str, cpu: usize) -> bool {
    let bounds = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(bounds).any(|range| range.contains(&cpu))
}

/// Why the user's limit on locked memory rules RDMA out, if it does.
pub(crate) fn too_little_locked_memory() -> Option<String> {
    let limit = lockable_bytes()?;
    (limit < LEAST_LOCKED_BYTES).then(|| {
        format!(
            "the locked-memory limit is {} KiB, and RDMA needs 1 MiB at least; raise it with `ulimit -l`",
            limit >> 10
        )
    })
}

impl Port {
    /// The usable ports, best first. Never empty.
    pub(crate) fn discover(settings: &VerbsSettings) -> Result<Vec<Self>, Cause> {
        // What can be told without libibverbs is told first, since a libfabric that brings its own cannot load after ours.
        too_little_locked_memory().map_or(Ok(()), Err)?;
        if !has_active_port() {
            return Err(
                "no RDMA port is active; check `ibv_devinfo`, the cable, and on InfiniBand that a subnet manager runs"
                    .into(),
            );
        }
        let library = sys::load()?;
        let (mut ports, mut faults, mut count) = (Vec::new(), Vec::new(), 0);
        // SAFETY: the list holds `count` devices, and is freed after the last use of any that was not opened.
        unsafe {
            let list = (library.get_device_list)(&raw mut count);
            if !list.is_null() {
                for &device in std::slice::from_raw_parts(list, count as usize) {
                    let name = text((*device).name.as_ptr());
                    let mut results = Self::of(library, device, &name, settings).into_iter();
                    results.by_ref().for_each(|result| match result {
                        Ok(port) => ports.push(port),
                        Err(fault) => faults.push(format!("{name}: {fault}")),
                    });
                }
                (library.free_device_list)(list);
            }
        }
        if ports.is_empty() && faults.is_empty() {
            return Err(
                "libibverbs finds no adapter; check `ibv_devices`, and that the package ibverbs-providers is installed"
                    .into(),
            );
        }
        let cpu = rustix::thread::sched_getcpu();
        ports.sort_by_cached_key(|port| port.rank(cpu));
        if ports.is_empty() { Err(format!("{}; see `ibv_devinfo`", faults.join("; "))) } else { Ok(ports) }
    }

    /// How it ranks for a process that runs on `cpu`.
    fn rank(&self, cpu: usize) -> PortRank {
        let rate = sysfs(&self.device, &format!("ports/{}/rate", self.number));
        PortRank {
            is_software: sysfs(&self.device, "node_desc").trim() == "rxe",
            is_ethernet: self.is_ethernet(),
            gigabits: Reverse(rate.split([' ', '.']).next().and_then(|gigabits| gigabits.parse().ok())),
            is_far: !lists(&sysfs(&self.device, "device/local_cpulist"), cpu),
        }
    }

    /// Each port of a device, or why it will not do.
    ///
    /// # Safety
    /// `device` is in a list that has not been freed.
    unsafe fn of(
        library: &'static Library,
        device: *mut sys::ibv_device,
        name: &str,
        settings: &VerbsSettings,
    ) -> Vec<Result<Self, Cause>> {
        let wanted = settings.device.as_deref().map(|wanted| wanted.split_once(':').unwrap_or((wanted, "")));
        if wanted.is_some_and(|(wanted, _)| wanted != name) {
            return vec![Err("RANKWISE_VERBS_DEVICE names another".into())];
        }
        // SAFETY: the device's list has not been freed.
        if unsafe { (*device).transport_type } != sys::IBV_TRANSPORT_IB {
            return vec![Err("it is neither InfiniBand nor RoCE".into())];
        }
        let open = |number: u8| {
            let (mut limits, mut attributes) = (sys::ibv_device_attr::default(), sys::ibv_port_attr::default());
            // SAFETY: the context is opened here, and each query fills the structure that it is given.
            let context = unsafe {
                let context = Owned::new((library.open_device)(device), library.close_device, "open it")?;
                check((library.query_device)(context.raw(), &raw mut limits), "query it")?;
                check((library.query_port)(context.raw(), number, &raw mut attributes), "query its port")?;
                context
            };
            let mtu = settings.mtu.map_or(attributes.active_mtu, |mtu| mtu.min(attributes.active_mtu));
            let port = Self {
                library,
                context,
                device: name.into(),
                number,
                limits,
                attributes,
                gid_index: 0,
                gid: [0; 16],
                pkeys: Vec::new(),
                pkey_index: 0,
                mtu,
            };
            port.address(settings)
        };
        let ports = fs::read_dir(PathBuf::from("/sys/class/infiniband").join(name).join("ports"))
            .map_or(1, Iterator::count) as u8;
        let numbers =
            (1..=ports).filter(|number| wanted.is_none_or(|(_, port)| port.is_empty() || port == number.to_string()));
        let results: Vec<_> = numbers.map(open).collect();
        if results.is_empty() {
            vec![Err("it lacks the port that RANKWISE_VERBS_DEVICE names".into())]
        } else {
            results
        }
    }

    fn gid_at(&self, index: u8) -> [u8; 16] {
        let mut gid = sys::ibv_gid { raw: [0; 16] };
        // SAFETY: the context is open; a failed query leaves the zeros, which are no address.
        unsafe {
            (self.library.query_gid)(self.context.raw(), self.number, index.into(), &raw mut gid);
            gid.raw
        }
    }

    /// Chooses its GID and partition.
    fn address(mut self, settings: &VerbsSettings) -> Result<Self, Cause> {
        let number = self.number;
        if self.attributes.state != sys::IBV_PORT_ACTIVE {
            return Err(format!(
                "port {number} is not active; check its cable, and on InfiniBand that a subnet manager runs"
            ));
        }
        if self.limits.max_srq == 0 {
            return Err("it has no shared receive queues".into());
        }
        let ranked = |index: u8| {
            Some((
                gid_rank(&sysfs(&self.device, &format!("ports/{number}/gid_attrs/types/{index}")), self.gid_at(index))?,
                index,
            ))
        };
        // A port's addresses fill its table from the start.
        let indexes = settings.gid_index.map_or(0..=if self.is_ethernet() { 31 } else { 0 }, |index| index..=index);
        let Some((_, gid_index)) = indexes.filter_map(ranked).min() else {
            return Err(format!(
                "port {number} has no such GID; give its interface an address, or correct RANKWISE_VERBS_GID_INDEX"
            ));
        };
        (self.gid_index, self.gid) = (gid_index, self.gid_at(gid_index));
        self.pkeys = if self.is_ethernet() {
            vec![choice::ROCE_PKEY]
        } else {
            (0..self.attributes.pkey_tbl_len).map(|index| self.pkey_at(index)).collect()
        };
        self.pkey_index = choice::pkey_index(&self.pkeys, settings.pkey).ok_or_else(|| match settings.pkey {
            Some(wanted) => format!("port {number} is not in partition {wanted:#x}; correct RANKWISE_VERBS_PKEY"),
            None => format!("port {number} is in no partition; have the subnet manager put it in one"),
        })?;
        Ok(self)
    }

    fn pkey_at(&self, index: u16) -> u16 {
        let mut key = 0;
        // SAFETY: the context is open; a failed query leaves the zero, which is an empty entry.
        unsafe { (self.library.query_pkey)(self.context.raw(), self.number, index.into(), &raw mut key) };
        u16::from_be(key)
    }

    /// Uses this partition instead of its own choice, if it is a member.
    pub(crate) fn prefer_partition(&mut self, partition: u16) {
        self.pkey_index = choice::pkey_index(&self.pkeys, Some(partition)).unwrap_or(self.pkey_index);
    }

    pub(super) fn path_end(&self) -> PathEnd {
        PathEnd {
            gid: self.gid,
            requires_grh: self.is_ethernet() || self.attributes.flags & sys::IBV_QPF_GRH_REQUIRED != 0,
        }
    }

    pub(super) fn is_ethernet(&self) -> bool {
        u32::from(self.attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET
    }

    fn link(&self) -> &'static str {
        if self.is_ethernet() { "RoCE" } else { "InfiniBand" }
    }

    /// Whether its verbs are an emulation, and libfabric has a better way to the same adapter.
    pub(crate) fn is_better_through_libfabric(&self) -> bool {
        ["hfi1", "qib"].iter().any(|family| self.device.starts_with(family))
    }

    pub(crate) fn proposal(&self) -> Proposal {
        let prefix = if Ipv6Addr::from(self.gid).to_ipv4_mapped().is_some() { 15 } else { 8 };
        let subnet = std::array::from_fn(|index| if index < prefix { self.gid[index] } else { 0 });
        let partition = choice::partition_of(self.pkeys[usize::from(self.pkey_index)]);
        Proposal { fabric: Fabric::Verbs { is_roce: self.is_ethernet(), partition }, subnet: format_gid(subnet) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_have_ranges_and_single_cpus() {
        assert_eq!([0, 3, 4, 8, 9].map(|cpu| lists("0-3,8\n", cpu)), [true, true, false, true, false]);
    }
}
