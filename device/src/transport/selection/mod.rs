//! Choosing the transport between hosts: discovery on each rank, and then negotiation, in which all follow rank 0.
//!
//! A [`Host`] describes what it has, and everything that chooses works on those descriptions alone. So the choices are
//! tested on machines that we do not have.

mod open;
mod spread;
#[cfg(test)]
mod typical_nodes;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use self::open::Opening;
pub(crate) use self::spread::Placement;
use super::adapters::Adapters;
use super::nic::Nic;
use super::ofi::Providers;
use super::verbs::{self, Port};
use crate::error::Error;
use crate::os::lockable_bytes;
use crate::peer::Cause;
use crate::settings::{NetworkKind, Settings, Switch};

/// The least locked memory in which the pools of a rail fit.
const LEAST_LOCKED_BYTES: usize = 1 << 20;

/// What a host has. Each library is loaded only when it is asked about, since one that brings its own libibverbs cannot
/// load after ours.
trait Host {
    fn adapters(&self) -> Adapters;

    fn lockable_bytes(&self) -> Option<usize>;

    /// Each port that the settings allow, or why it cannot be described.
    fn ports(&self, settings: &Settings) -> Result<Vec<Result<Port, Cause>>, Cause>;

    fn providers(&self, settings: &Settings) -> Result<Providers, Error>;

    /// Why the limit on locked memory rules RDMA out, if it does.
    fn check_locked_memory(&self) -> Result<(), Cause> {
        match self.lockable_bytes() {
            Some(limit @ ..LEAST_LOCKED_BYTES) => Err(format!(
                "the locked-memory limit is {} KiB, and RDMA needs 1 MiB at least; raise it with `ulimit -l`",
                limit >> 10
            )),
            _ => Ok(()),
        }
    }

    /// The usable ports, best first. Never empty.
    fn usable_ports(&self, settings: &Settings) -> Result<Vec<Port>, Cause> {
        self.check_locked_memory()?;
        Port::usable(self.ports(settings)?, &settings.verbs)
    }

    fn required_ports(&self, settings: &Settings) -> Result<Vec<Port>, Error> {
        self.usable_ports(settings)
            .map_err(|cause| Error::Setup(format!("cannot use native verbs: {cause}; or set RANKWISE_NETWORK=ofi")))
    }
}

struct ThisHost {
    adapters: Adapters,
    processes: u32,
    /// Whether loopback would reach all the job's processes.
    one_host: bool,
}

impl ThisHost {
    fn new(processes: u32, one_host: bool) -> Self {
        Self { adapters: Adapters::here(), processes, one_host }
    }
}

impl Host for ThisHost {
    fn adapters(&self) -> Adapters {
        self.adapters
    }

    fn lockable_bytes(&self) -> Option<usize> {
        lockable_bytes()
    }

    fn ports(&self, settings: &Settings) -> Result<Vec<Result<Port, Cause>>, Cause> {
        verbs::describe_ports(&settings.verbs)
    }

    fn providers(&self, settings: &Settings) -> Result<Providers, Error> {
        Providers::discover(settings, self.adapters, self.processes, self.one_host)
    }
}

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
    /// Its fabric in a few words, which are the same for the hosts of a uniform cluster.
    pub(crate) fn fabric_name(&self) -> String {
        match &self.fabric {
            Fabric::Verbs { is_roce, .. } => format!("native verbs ({})", if *is_roce { "RoCE" } else { "InfiniBand" }),
            Fabric::Ofi { provider, .. } => format!("libfabric's {provider}"),
        }
    }

    pub(crate) fn talks_to(&self, other: &Self) -> bool {
        self.fabric == other.fabric
    }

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
        Self::on(&ThisHost::new(processes, one_host), settings)
    }

    fn on(host: &impl Host, settings: &Settings) -> Result<Self, Error> {
        let through_libfabric = || host.providers(settings);
        // Naming a provider, or asking for its collectives, is asking for libfabric.
        let wants_libfabric =
            settings.offload == Switch::On || settings.fabric_filters.iter().any(|(name, _)| *name == "FI_PROVIDER");
        let adapters = host.adapters();
        let is_open_choice = settings.network == NetworkKind::Auto && !wants_libfabric;
        if is_open_choice && adapters.needs_libfabric() && host.check_locked_memory().is_ok() {
            let found = through_libfabric().ok();
            if let Some(providers) = found.filter(|found| ["cxi", "efa"].contains(&found.candidates[0].provider())) {
                return Ok(Self::Ofi(providers, None));
            }
        }
        let obstacle = match settings.network {
            NetworkKind::Verbs => return host.required_ports(settings).map(Self::Verbs),
            _ if is_open_choice && adapters.has_rdma => match host.usable_ports(settings) {
                Ok(ports) if !ports[0].is_better_through_libfabric() => return Ok(Self::Verbs(ports)),
                Ok(_) => "libfabric has no provider for it".to_owned(),
                Err(obstacle) => obstacle,
            },
            _ => return Ok(Self::Ofi(through_libfabric()?, None)),
        };
        let mut providers = through_libfabric()?;
        if host.check_locked_memory().is_err() {
            providers.keep_to_sockets();
        }
        let warning = format!(
            "this host has an RDMA adapter, but the job runs over tcp: {obstacle} (RANKWISE_NETWORK=ofi accepts that quietly)"
        );
        let on_sockets = providers.candidates[0].is_on_sockets();
        Ok(Self::Ofi(providers, on_sockets.then_some(warning)))
    }

    /// Whether its best alternative pins memory.
    pub(crate) fn needs_locked_memory(&self) -> bool {
        !matches!(self, Self::Ofi(providers, _) if providers.candidates[0].is_on_sockets())
    }

    /// One for each alternative, best first.
    pub(crate) fn proposals(&self, settings: &Settings) -> Vec<Proposal> {
        match self {
            Self::Verbs(ports) => ports.iter().map(Port::proposal).collect(),
            Self::Ofi(providers, _) => providers.candidates.iter().map(|each| each.proposal(settings)).collect(),
        }
    }

    /// The alternatives of the kind that rank 0 has chosen.
    fn follow(self, proposal: &Proposal, host: &impl Host, settings: &Settings) -> Result<Self, Error> {
        let mut of_that_kind = match (&proposal.fabric, self) {
            (Fabric::Verbs { .. }, Self::Ofi(..)) => Self::Verbs(host.required_ports(settings)?),
            (Fabric::Ofi { .. }, Self::Verbs(_)) => Self::Ofi(host.providers(settings)?, None),
            (_, discovered) => discovered,
        };
        if let (Fabric::Verbs { partition, .. }, Self::Verbs(ports)) = (&proposal.fabric, &mut of_that_kind) {
            ports.iter_mut().for_each(|port| port.prefer_partition(*partition));
        }
        Ok(of_that_kind)
    }

    /// The alternatives that may be rails beside a rank that has chosen `proposal`, by their places, and their ports. They
    /// are the best one, and any others of its class.
    fn eligible(&self, proposal: &Proposal, settings: &Settings) -> Result<(Vec<usize>, Vec<Nic>), Error> {
        let own = self.proposals(settings);
        let best = proposal.choose(&own)?;
        let (mut places, mut nics) = (Vec::new(), Vec::<Nic>::new());
        for place in (0..own.len()).filter(|&place| own[place].fabric == proposal.fabric) {
            let (is_alike, nic) = match self {
                Self::Verbs(ports) => (ports[best].class() == ports[place].class(), ports[place].nic()),
                Self::Ofi(Providers { candidates, .. }, _) => {
                    let (best, this) = (&candidates[best], &candidates[place]);
                    // libfabric lists an adapter once for each of its addresses.
                    (best.goes_with(this) && best.nic().name != this.nic().name, this.nic())
                }
            };
            if place == best || is_alike && nics.iter().all(|other| other.name != nic.name) {
                places.push(place);
                nics.push(nic);
            }
        }
        Ok((places, nics))
    }

    /// The ports over which a job's ranks on this host would spread.
    pub fn rails(&self, settings: &Settings) -> Vec<Nic> {
        self.eligible(&self.proposals(settings)[0], settings).map(|(_, nics)| nics).unwrap_or_default()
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
