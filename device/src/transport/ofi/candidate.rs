//! The description of a provider on an interface, and the order of such candidates. Nothing here calls libfabric.

use std::cmp::Reverse;

use libfabric_sys as sys;

use super::preference::{self, Provider, Reach};
use crate::error::Error;
use crate::settings::Settings;
use crate::transport::HEADER_BYTES;
use crate::transport::adapters::Adapters;
use crate::transport::interface::Interface;
use crate::transport::nic::Nic;
use crate::transport::selection::{Fabric, Proposal};

/// What one entry of libfabric's list says, with what the kernel says of its adapter.
#[derive(Clone)]
pub(in crate::transport) struct Offer {
    pub(in crate::transport) provider: String,
    /// The names of its domain and its fabric.
    pub(in crate::transport) interface: String,
    pub(in crate::transport) network: String,
    pub(in crate::transport) kind: Interface,
    /// Its network is the IP subnet, and empty if it has none.
    pub(in crate::transport) nic: Nic,
    pub(in crate::transport) address_format: u32,
    pub(in crate::transport) largest_message: usize,
    pub(in crate::transport) has_collectives: bool,
}

/// A provider on an interface.
pub struct Candidate {
    offer: Offer,
    /// Its place in libfabric's list.
    pub(super) entry: usize,
    /// The provider's place in the order of preference.
    place: usize,
    pub(super) known: Provider,
}

impl Candidate {
    /// One for each of `offers`, best first. `rxm_buffer_bytes` is the size of rxm's eager buffers, unless the default.
    pub(super) fn rank(offers: Vec<Offer>, adapters: Adapters, rxm_buffer_bytes: Option<usize>) -> Vec<Self> {
        let candidate = |(entry, offer): (usize, Offer)| {
            let (place, mut known) = preference::look_up(&offer.provider, adapters);
            let rxm = rxm_buffer_bytes.filter(|_| offer.provider.ends_with("ofi_rxm"));
            known.eager_bytes = rxm.unwrap_or(known.eager_bytes);
            Self { offer, entry, place, known }
        };
        let mut candidates = Vec::from_iter(offers.into_iter().enumerate().map(candidate));
        candidates.sort_by_cached_key(|Self { offer, place, known, .. }| {
            // Rails are in the same order on all hosts, whatever the order in which their drivers found them.
            let name = (known.rails != Reach::OneRail).then(|| (offer.nic.name.len(), offer.nic.name.clone()));
            (*place, offer.kind, Reverse(offer.nic.megabits), offer.address_format == sys::FI_SOCKADDR_IN6, name)
        });
        candidates
    }

    /// The provider, such as `verbs;ofi_rxm`.
    pub fn provider(&self) -> &str {
        &self.offer.provider
    }

    /// The adapter or network interface.
    pub fn interface(&self) -> &str {
        &self.offer.interface
    }

    /// The network's name, which for IP is the subnet.
    pub fn network(&self) -> &str {
        &self.offer.network
    }

    /// What kind of interface it is, as a phrase.
    pub fn kind(&self) -> &'static str {
        self.offer.kind.describe()
    }

    pub(crate) fn is_on_sockets(&self) -> bool {
        self.known.sockets
    }

    /// Whether a rank that has this one as a rail may have `other` too, if they can talk at all.
    pub(in crate::transport) fn goes_with(&self, other: &Self) -> bool {
        self.known.rails != Reach::OneRail && !self.offer.has_collectives && self.offer.kind == other.offer.kind
    }

    pub(in crate::transport) fn nic(&self) -> Nic {
        let Offer { provider, network, nic, .. } = &self.offer;
        let network = match self.known.rails {
            Reach::Everywhere => provider.clone(),
            _ if !nic.network.is_empty() => nic.network.clone(),
            Reach::WithinSubnet => format!("{network} at {}", nic.name),
            Reach::OneRail => network.clone(),
        };
        Nic { network, ..nic.clone() }
    }

    /// The most payload in a frame. Frames fit the provider's eager size, so it never starts a rendezvous for one.
    pub(super) fn frame_bytes(&self, settings: &Settings) -> usize {
        self.known.eager_bytes.min(self.largest_message(settings)).saturating_sub(HEADER_BYTES)
    }

    /// Over an adapter, rxm registers 1024 buffers for each direction at first use, and if it cannot, sends wait for ever.
    pub(super) fn check_locked_memory(&self, lockable: Option<usize>) -> Result<(), Error> {
        let needed = self.known.eager_bytes.saturating_mul(2 * 1024);
        match lockable {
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
        self.offer.largest_message.min(settings.largest_message)
    }

    pub(crate) fn proposal(&self, settings: &Settings) -> Proposal {
        let fabric = Fabric::Ofi {
            provider: self.provider().to_owned(),
            address_format: self.offer.address_format,
            frame_bytes: self.frame_bytes(settings),
            has_collectives: self.offer.has_collectives,
        };
        Proposal { fabric, subnet: self.nic().network }
    }
}
