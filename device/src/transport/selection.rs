//! Choosing the transport between hosts: discovery on each rank, and then negotiation, in which all follow rank 0.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::adapters::Adapters;
use super::ofi::{Ofi, Providers};
use super::verbs::{self, Port, Verbs};
use super::{JobKey, Network};
use crate::error::Error;
use crate::os::Launcher;
use crate::settings::{NetworkKind, Settings, Switch};

/// What two ranks must have in common to talk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fabric {
    Verbs { is_roce: bool, partition: u16 },
    Ofi { provider: String, address_format: u32, frame_bytes: usize, has_collectives: bool },
}

/// One way in which a rank could reach other hosts. Rank 0 publishes its best.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub(super) fabric: Fabric,
    /// Ranks prefer to share it too, but a router may join two.
    pub(super) subnet: String,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fabric {
            Fabric::Verbs { is_roce: true, .. } => write!(f, "native verbs (RoCE)"),
            Fabric::Verbs { partition, .. } => write!(f, "native verbs (InfiniBand, partition {partition:#06x})"),
            Fabric::Ofi { provider, address_format, frame_bytes, has_collectives } => {
                let collectives = if *has_collectives { ", collectives" } else { "" };
                write!(f, "{provider} (address format {address_format}, frames of {frame_bytes} bytes{collectives})")
            }
        }?;
        write!(f, " on {}", self.subnet)
    }
}

impl Proposal {
    /// The position of the best of `own` that can talk to this one: on the same subnet if any is.
    fn choose(&self, own: &[Self]) -> Result<usize, Error> {
        let same = own.iter().position(|own| own == self);
        same.or_else(|| own.iter().position(|own| own.fabric == self.fabric)).ok_or_else(|| {
            let remedy = match self.fabric {
                Fabric::Verbs { .. } => "set RANKWISE_VERBS_DEVICE or RANKWISE_VERBS_PKEY to what all hosts have",
                Fabric::Ofi { .. } => "set FI_PROVIDER to a provider that all hosts have",
            };
            Error::Setup(format!("rank 0 uses {self}, which this host lacks (its best is {}); {remedy}", own[0]))
        })
    }
}

/// What a process would use between hosts, and the alternatives of that kind, best first.
pub enum Discovered {
    /// Native verbs. Never empty.
    Verbs(Vec<Port>),
    /// libfabric, with a warning if that means sockets on a host that has an RDMA adapter.
    Ofi(Providers, Option<String>),
}

impl Discovered {
    /// Looks at this host. `one_host` says that loopback would reach all the job's `processes`.
    pub fn find(settings: &Settings, processes: u32, one_host: bool) -> Result<Self, Error> {
        let through_libfabric = || Providers::discover(settings, processes, one_host);
        // Naming a provider, or asking for its collectives, is asking for libfabric.
        let wants_libfabric =
            settings.offload == Switch::On || settings.fabric_filters.iter().any(|(name, _)| *name == "FI_PROVIDER");
        let adapters = Adapters::here();
        let is_open_choice = settings.network == NetworkKind::Auto && !wants_libfabric;
        if is_open_choice && adapters.needs_libfabric() && verbs::too_little_locked_memory().is_none() {
            let found = through_libfabric().ok();
            if let Some(providers) = found.filter(|found| ["cxi", "efa"].contains(&found.candidates[0].provider())) {
                return Ok(Self::Ofi(providers, None));
            }
        }
        let obstacle = match settings.network {
            NetworkKind::Verbs => return Self::ports(settings).map(Self::Verbs),
            _ if is_open_choice && adapters.has_rdma => match Port::discover(&settings.verbs) {
                Ok(ports) if !ports[0].is_better_through_libfabric() => return Ok(Self::Verbs(ports)),
                Ok(_) => "libfabric has no provider for it".to_owned(),
                Err(obstacle) => obstacle,
            },
            _ => return Ok(Self::Ofi(through_libfabric()?, None)),
        };
        let mut providers = through_libfabric()?;
        if verbs::too_little_locked_memory().is_some() {
            providers.keep_to_sockets();
        }
        let warning = format!(
            "this host has an RDMA adapter, but the job runs over tcp: {obstacle} (RANKWISE_NETWORK=ofi accepts that quietly)"
        );
        let on_sockets = providers.candidates[0].is_on_sockets();
        Ok(Self::Ofi(providers, on_sockets.then_some(warning)))
    }

    fn ports(settings: &Settings) -> Result<Vec<Port>, Error> {
        Port::discover(&settings.verbs)
            .map_err(|cause| Error::Setup(format!("cannot use native verbs: {cause}; or set RANKWISE_NETWORK=ofi")))
    }

    /// One for each alternative, best first.
    pub(crate) fn proposals(&self, settings: &Settings) -> Vec<Proposal> {
        match self {
            Self::Verbs(ports) => ports.iter().map(Port::proposal).collect(),
            Self::Ofi(providers, _) => providers.candidates.iter().map(|each| each.proposal(settings)).collect(),
        }
    }

    /// Opens the best way to talk to a rank that has chosen `proposal`.
    pub(crate) fn open(
        self,
        proposal: &Proposal,
        settings: &Settings,
        launcher: &Launcher,
        one_host: bool,
        key: JobKey,
    ) -> Result<Network, Error> {
        let mut of_that_kind = match (&proposal.fabric, self) {
            (Fabric::Verbs { .. }, Self::Ofi(..)) => Self::Verbs(Self::ports(settings)?),
            (Fabric::Ofi { .. }, Self::Verbs(_)) => {
                Self::Ofi(Providers::discover(settings, launcher.size, one_host)?, None)
            }
            (_, discovered) => discovered,
        };
        if let (Fabric::Verbs { partition, .. }, Self::Verbs(ports)) = (&proposal.fabric, &mut of_that_kind) {
            ports.iter_mut().for_each(|port| port.prefer_partition(*partition));
        }
        let chosen = proposal.choose(&of_that_kind.proposals(settings))?;
        Ok(match of_that_kind {
            Self::Verbs(mut ports) => {
                Network::Verbs(Box::new(Verbs::open(ports.swap_remove(chosen), settings, launcher, key)?))
            }
            Self::Ofi(Providers { mut candidates, .. }, _) => {
                Network::Ofi(Box::new(Ofi::open(candidates.swap_remove(chosen), settings, launcher, key)?))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_follows_the_fabric_of_rank_0_and_its_subnet_if_it_can() {
        let on = |is_roce, subnet: &str| Proposal {
            fabric: Fabric::Verbs { is_roce, partition: 0x7fff },
            subnet: subnet.to_owned(),
        };
        let own = [on(false, "fe80::"), on(true, "10.0.1.0"), on(true, "10.0.2.0")];
        assert_eq!(on(true, "10.0.2.0").choose(&own), Ok(2));
        assert_eq!(on(true, "10.0.3.0").choose(&own), Ok(1));
        let error = on(true, "10.0.2.0").choose(&own[..1]).unwrap_err().to_string();
        assert!(error.starts_with("rank 0 uses native verbs (RoCE) on 10.0.2.0, which this host lacks"), "{error}");
    }

    #[test]
    fn a_rank_outside_the_partition_of_rank_0_says_so() {
        let within =
            |partition| Proposal { fabric: Fabric::Verbs { is_roce: false, partition }, subnet: "fe80::".into() };
        let error = within(0x12).choose(&[within(0x7fff)]).unwrap_err().to_string();
        assert!(
            ["partition 0x0012", "partition 0x7fff", "RANKWISE_VERBS_PKEY"].iter().all(|part| error.contains(part)),
            "{error}"
        );
    }
}
