//! Discovery: asking libfabric what it offers here.

use std::env;
use std::path::Path;

use libfabric_sys as sys;

use super::candidate::{Candidate, Offer};
use super::fid::Info;
use super::preference;
use super::variables::{Needs, is_cache_requested};
use crate::error::Error;
use crate::memory::{FRAGMENT_ALIGN, can_watch_memory};
use crate::os::lockable_bytes;
use crate::settings::{Settings, Switch};
use crate::transport::HEADER_BYTES;
use crate::transport::adapters::Adapters;
use crate::transport::interface::{self, Interface};
use crate::transport::nic::{Nic, local_cpus};

/// The size of rxm's eager buffers, if it is not rxm's default: the user's, or else the least that works if the limit on
/// locked memory leaves no room for 2048 of 16 KiB.
fn rxm_buffer_bytes(settings: &Settings, adapters: Adapters) -> Option<usize> {
    let is_tight = || adapters.has_rdma && lockable_bytes().is_some_and(|limit| limit < 64 << 20);
    settings.rxm_buffer_bytes.or_else(|| is_tight().then_some(FRAGMENT_ALIGN + HEADER_BYTES))
}

/// The libfabric that was loaded, and what it offers, best first.
pub struct Providers {
    /// The library's file and version.
    pub library: String,
    pub(crate) version: String,
    /// Never empty.
    pub candidates: Vec<Candidate>,
    entries: Vec<Info>,
    /// Whether libfabric keeps registrations itself, if that does not depend on the provider.
    caches: Option<bool>,
}

fn describe(info: &Info, one_host: bool) -> Offer {
    let (sys, adapter) = (Path::new("/sys"), info.adapter());
    let name = if adapter.name.is_empty() { info.interface() } else { adapter.name };
    let (kind, megabits) = Interface::inspect(sys, name, one_host);
    let device = match adapter.pci {
        Some(sys::fi_pci_attr { domain_id, bus_id, device_id, function_id }) => {
            sys.join(format!("bus/pci/devices/{domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id:x}"))
        }
        None => sys.join("class/infiniband").join(name).join("device"),
    };
    let is_ip = [sys::FI_SOCKADDR, sys::FI_SOCKADDR_IN, sys::FI_SOCKADDR_IN6].contains(&info.get().addr_format);
    let address = interface::socket_address(info.source_address()).filter(|_| is_ip).map(|address| address.ip());
    // The kernel knows more of a network interface than a provider does.
    let interface_mtu = interface::mtu(name);
    let nic = Nic {
        name: name.to_owned(),
        network: address.map(|address| interface::subnet(address, interface::prefix_bits(address))).unwrap_or_default(),
        megabits: if interface_mtu.is_some() { megabits } else { (adapter.bits_per_second / 1_000_000) as u32 },
        mtu: interface_mtu.unwrap_or(adapter.mtu as u32),
        cpus: local_cpus(&device),
    };
    Offer {
        provider: info.provider().to_owned(),
        interface: info.interface().to_owned(),
        network: info.network().to_owned(),
        kind,
        nic,
        address_format: info.get().addr_format,
        largest_message: info.endpoint().max_msg_size,
        has_collectives: info.has(sys::FI_COLLECTIVE),
    }
}

impl Providers {
    /// Loads libfabric and asks it. `one_host` says that loopback would reach all ranks.
    pub(in crate::transport) fn discover(
        settings: &Settings,
        adapters: Adapters,
        processes: u32,
        one_host: bool,
    ) -> Result<Self, Error> {
        let loaded = settings.libfabric.as_ref().map_or_else(sys::load, sys::load_from);
        let library = loaded.map_err(|error| Error::Setup(error.to_string()))?;
        let version = (library.version)();
        let version = format!("{}.{}", version >> 16, version & 0xffff);
        let name = format!("{} ({version})", library.path.display());

        // No provider's collectives have run on hardware, so they must be asked for.
        let (offloads, rxm_buffer_bytes) = (settings.offload == Switch::On, rxm_buffer_bytes(settings, adapters));
        let can_watch_memory = adapters.has_rdma && can_watch_memory();
        let _variables = Needs { adapters, processes, offloads, can_watch_memory, rxm_buffer_bytes }.set_variables();
        let search = |capabilities| {
            let entries = Info::search(library, capabilities);
            let offers = entries.iter().map(|info| describe(info, one_host)).collect();
            (Candidate::rank(offers, adapters, rxm_buffer_bytes), entries)
        };
        let all = sys::FI_MSG | sys::FI_TAGGED | sys::FI_RMA;
        let Some(mut found) = [all, sys::FI_MSG].into_iter().map(search).find(|found| !found.0.is_empty()) else {
            return Err(Error::Setup(nothing_found(&name, settings)));
        };
        if !found.0[0].is_on_sockets() {
            // Atomics are worth having, but not worth another provider or fewer adapters.
            let mut able = search(all | sys::FI_ATOMIC);
            let is_same = |a: &Candidate, b: &Candidate| (a.provider(), a.interface()) == (b.provider(), b.interface());
            let rails = found.0.iter().filter(|candidate| candidate.provider() == found.0[0].provider());
            if able.0.first().is_some_and(|first| is_same(first, &found.0[0]))
                && rails.into_iter().all(|rail| able.0.iter().any(|other| is_same(rail, other)))
            {
                // The other providers stay as they were, in case the job must fall back on one.
                let best = able.0[0].provider().to_owned();
                able.0.retain(|candidate| candidate.provider() == best);
                found.0.retain(|candidate| candidate.provider() != best);
                able.0.iter_mut().for_each(|candidate| candidate.entry += found.1.len());
                found.0.splice(..0, able.0);
                found.1.extend(able.1);
            }
        }
        if offloads {
            let mut able = search(all | sys::FI_COLLECTIVE);
            able.0.retain(|candidate| candidate.is_on_sockets() == found.0[0].is_on_sockets());
            if !able.0.is_empty() {
                found = able;
            }
        }
        let ((candidates, entries), caches) = (found, is_cache_requested(&|name| env::var_os(name)));
        Ok(Self { library: name, version, candidates, entries, caches })
    }

    /// What a libfabric with these `offers` would give. None can be opened.
    #[cfg(test)]
    pub(in crate::transport) fn described(offers: Vec<Offer>, adapters: Adapters) -> Self {
        Self {
            library: String::new(),
            version: String::new(),
            candidates: Candidate::rank(offers, adapters, None),
            entries: Vec::new(),
            caches: None,
        }
    }

    pub(super) fn entry_of(&self, candidate: &Candidate) -> &Info {
        &self.entries[candidate.entry]
    }

    /// Whether libfabric may keep the registrations of `candidate` itself, so that Rankwise must not watch memory too.
    pub(in crate::transport) fn caches_for(&self, candidate: &Candidate) -> bool {
        self.caches.unwrap_or(!candidate.is_on_sockets())
    }

    /// The rule that put the first candidate first.
    pub fn rule() -> String {
        format!(
            "providers rank {}; interfaces rank RDMA, physical (fastest first), virtual, bridge, tunnel; IPv4 before IPv6",
            preference::order()
        )
    }

    /// Leaves out the providers that need locked memory, unless that is all of them.
    pub(crate) fn keep_to_sockets(&mut self) {
        if self.candidates.iter().any(Candidate::is_on_sockets) {
            self.candidates.retain(Candidate::is_on_sockets);
        }
    }
}

fn nothing_found(library: &str, settings: &Settings) -> String {
    let filters: Vec<_> = settings.fabric_filters.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if filters.is_empty() {
        return format!("{library} finds no usable provider; check that a network interface is up, and see `fi_info`");
    }
    format!(
        "{library} finds no usable provider with {}; unset or correct that (`rankwise info` without it lists the \
         providers and interfaces here; Rankwise prefers {})",
        filters.join(" and "),
        preference::order()
    )
}
