//! Discovery: finding what libfabric offers here, and choosing from it.

use std::cmp::Reverse;
use std::env;
use std::path::Path;

use libfabric_sys as sys;

use super::fid::Info;
use super::preference::{self, Interface, Provider};
use super::variables::{Needs, is_cache_requested};
use crate::error::Error;
use crate::memory::FRAGMENT_ALIGN;
use crate::os::lockable_bytes;
use crate::settings::{Settings, Switch};
use crate::transport::HEADER_BYTES;
use crate::transport::adapters::Adapters;
use crate::transport::selection::{Fabric, Proposal};

/// The size of rxm's eager buffers, if it is not rxm's default: the user's, or else the least that works if the limit on
/// locked memory leaves no room for 2048 of 16 KiB.
fn rxm_buffer_bytes(settings: &Settings) -> Option<usize> {
    let is_tight = || lockable_bytes().is_some_and(|limit| limit < 64 << 20) && Adapters::here().has_rdma;
    settings.rxm_buffer_bytes.or_else(|| is_tight().then_some(FRAGMENT_ALIGN + HEADER_BYTES))
}

/// A provider on an interface.
pub struct Candidate {
    pub(super) info: Info,
    pub(super) known: Provider,
    /// Whether libfabric may keep registrations itself, so that we must not.
    pub(super) caches: bool,
    place: usize,
    kind: Interface,
    speed: u64,
}

impl Candidate {
    /// The provider, such as `verbs;ofi_rxm`.
    pub fn provider(&self) -> &str {
        self.info.provider()
    }

    /// The adapter or network interface.
    pub fn interface(&self) -> &str {
        self.info.interface()
    }

    /// The network's name, which for IP is the subnet.
    pub fn network(&self) -> &str {
        self.info.network()
    }

    /// What kind of interface it is, as a phrase.
    pub fn kind(&self) -> &'static str {
        self.kind.describe()
    }

    pub(crate) fn is_on_sockets(&self) -> bool {
        self.known.sockets
    }

    /// Whether a frame can go from two unregistered pieces of memory into a socket, and is complete once it has.
    pub(super) fn gathers(&self) -> bool {
        let (info, waits) = (&self.info, sys::FI_TRANSMIT_COMPLETE | sys::FI_DELIVERY_COMPLETE);
        self.known.sockets
            && !self.provider().ends_with("ofi_rxm")
            && !info.needs(sys::FI_MR_LOCAL)
            && info.get().mode & sys::FI_ASYNC_IOV == 0
            && info.transmit().iov_limit >= 2
            && info.transmit().op_flags & waits == 0
    }

    /// The most payload in a frame. Frames fit the provider's eager size, so it never starts a rendezvous for one.
    pub(super) fn frame_bytes(&self, settings: &Settings) -> usize {
        let rxm = rxm_buffer_bytes(settings).filter(|_| self.provider().ends_with("ofi_rxm"));
        let most = rxm.unwrap_or(self.known.eager_bytes).min(self.largest_message(settings));
        most.saturating_sub(HEADER_BYTES)
    }

    /// Over an adapter, rxm registers 1024 buffers for each direction at first use, and if it cannot, sends wait for ever.
    pub(super) fn check_locked_memory(&self, settings: &Settings) -> Result<(), Error> {
        let needed = rxm_buffer_bytes(settings).unwrap_or(self.known.eager_bytes).saturating_mul(2 * 1024);
        match lockable_bytes() {
            Some(limit) if limit <= needed && self.provider() == "verbs;ofi_rxm" => Err(Error::Setup(format!(
                "verbs;ofi_rxm registers over {} MiB of its own, but the locked-memory limit is {} KiB; raise it with \
                 `ulimit -l`, or use RANKWISE_NETWORK=verbs",
                needed >> 20,
                limit >> 10
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn largest_message(&self, settings: &Settings) -> usize {
        self.info.endpoint().max_msg_size.min(settings.largest_message)
    }

    pub(crate) fn proposal(&self, settings: &Settings) -> Proposal {
        let fabric = Fabric::Ofi {
            provider: self.provider().to_owned(),
            address_format: self.info.get().addr_format,
            frame_bytes: self.frame_bytes(settings),
            has_collectives: self.info.has(sys::FI_COLLECTIVE),
        };
        Proposal { fabric, subnet: self.network().to_owned() }
    }
}

/// The libfabric that was loaded, and what it offers, best first.
pub struct Providers {
    /// The library's file and version.
    pub library: String,
    /// Never empty.
    pub candidates: Vec<Candidate>,
}

fn search(library: &'static sys::Library, capabilities: u64, one_host: bool) -> Vec<Candidate> {
    let inspect = |info: Info| {
        let (place, known) = preference::look_up(info.provider());
        let (kind, speed) = Interface::inspect(Path::new("/sys"), info.interface(), one_host);
        let caches = is_cache_requested(&|name| env::var_os(name)).unwrap_or(!known.sockets);
        Candidate { info, known, caches, place, kind, speed }
    };
    let mut found: Vec<_> = Info::search(library, capabilities).into_iter().map(inspect).collect();
    found.sort_by_key(|c| (c.place, c.kind, Reverse(c.speed), c.info.get().addr_format == sys::FI_SOCKADDR_IN6));
    found
}

impl Providers {
    /// Loads libfabric and asks it. `one_host` says that loopback would reach all ranks.
    pub(crate) fn discover(settings: &Settings, processes: u32, one_host: bool) -> Result<Self, Error> {
        let loaded = settings.libfabric.as_ref().map_or_else(sys::load, sys::load_from);
        let library = loaded.map_err(|error| Error::Setup(error.to_string()))?;
        let version = (library.version)();
        let name = format!("{} ({}.{})", library.path.display(), version >> 16, version & 0xffff);

        // No provider's collectives have run on hardware, so they must be asked for.
        let offloads = settings.offload == Switch::On;
        let needs =
            Needs { adapters: Adapters::here(), processes, offloads, rxm_buffer_bytes: rxm_buffer_bytes(settings) };
        let _variables = needs.set_variables();
        let all = sys::FI_MSG | sys::FI_TAGGED | sys::FI_RMA;
        let mut searches = [all, sys::FI_MSG].into_iter().map(|capabilities| search(library, capabilities, one_host));
        let Some(mut candidates) = searches.find(|found| !found.is_empty()) else {
            return Err(Error::Setup(nothing_found(&name, settings)));
        };
        if offloads {
            let mut able = search(library, all | sys::FI_COLLECTIVE, one_host);
            able.retain(|candidate| candidate.known.sockets == candidates[0].known.sockets);
            if !able.is_empty() {
                candidates = able;
            }
        }
        Ok(Self { library: name, candidates })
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
