//! Opening the rails that a rank has chosen.

use super::spread::{Placement, choose_rails};
use super::{Discovered, Proposal, ThisHost};
use crate::error::Error;
use crate::memory::{Policy, RegistrationCache};
use crate::os::{Launcher, lockable_bytes};
use crate::peer::PeerId;
use crate::settings::{MOST_RAILS, Settings};
use crate::transport::ofi::Ofi;
use crate::transport::rail::Rail;
use crate::transport::rails::Rails;
use crate::transport::verbs::{Sharing, Verbs};
use crate::transport::{JobKey, Network, Nic};

/// The locked memory that a rank must be allowed for each rail that it opens beside the first. rxm pins 32 MiB of its own.
const VERBS_RAIL_BYTES: usize = 4 << 20;
const OFI_RAIL_BYTES: usize = 128 << 20;

/// Where a registration cannot be kept, verbs copies a shorter message through its pools, on both sides at once.
///
/// UCX assumes 16 µs and 0.06 ns a byte for a registration, of which there are two in turn, and 0.17 ns a byte for a copy.
/// Those meet near 600 KiB.
const LEAST_UNCACHED_BYTES: usize = 512 << 10;

/// What opening the network needs to know of the job.
pub(crate) struct Opening<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) launcher: &'a Launcher,
    pub(crate) key: JobKey,
    pub(crate) processes_on_host: u32,
    /// Finds out where the rank runs, which only a host with several ports asks. Without it, all ports are opened and
    /// every pair of rails is a path, as a test of the fabric needs.
    pub(crate) placement: Option<&'a dyn Fn() -> Placement>,
}

impl Opening<'_> {
    /// The places in `nics` of those to open, of which there is locked memory for no more than `affordable`.
    fn choose(&self, nics: &[Nic], affordable: usize) -> Vec<usize> {
        match self.placement {
            Some(placement) if nics.len() > 1 => {
                choose_rails(nics, &placement(), self.settings.stripes, affordable.clamp(1, MOST_RAILS))
            }
            _ => (0..affordable.clamp(1, nics.len())).collect(),
        }
    }

    /// Has `open` open each of the `chosen` among `nics`.
    fn open_rails<R: Rail>(
        &self,
        (nics, chosen): (&[Nic], &[usize]),
        policy: Policy,
        open: impl Fn(usize) -> Result<R, Error>,
    ) -> Result<Box<Rails<R>>, Error> {
        let rails = chosen.iter().map(|&place| Ok((open(place)?, nics[place].clone(), place)));
        let (rank, stripes) = (self.launcher.rank, self.placement.map(|_| self.settings.stripes));
        let (rails, cache) = (rails.collect::<Result<_, Error>>()?, RegistrationCache::new(policy, rank));
        Ok(Box::new(Rails::new(rails, cache, PeerId::of_rank(rank), stripes)))
    }
}

impl Discovered {
    /// Opens the best way to talk to a rank that has chosen `proposal`.
    pub(crate) fn open(self, proposal: &Proposal, opening: &Opening) -> Result<Network, Error> {
        let &Opening { settings, launcher, key, processes_on_host, .. } = opening;
        let host = ThisHost::new(launcher.size, processes_on_host == launcher.size);
        let discovered = self.follow(proposal, &host, settings)?;
        let ((places, nics), lockable) = (discovered.eligible(proposal, settings)?, lockable_bytes());
        let affordable = |rail_bytes| lockable.map_or(usize::MAX, |bytes| bytes / rail_bytes);
        let most_bytes = settings.registered_bytes;
        Ok(match discovered {
            Self::Verbs(ports) => {
                // A rail needs two queue pairs.
                let connections = settings.verbs.most_connections;
                let affordable =
                    affordable(VERBS_RAIL_BYTES).min(connections.map_or(usize::MAX, |most| most as usize / 2));
                let chosen = opening.choose(&nics, affordable);
                let (processes, rails) = (launcher.size, chosen.len() as u32);
                let sharing = Sharing { processes, processes_on_host, rails, lockable, connections };
                let me = PeerId::of_rank(launcher.rank);
                let open = |place: usize| Verbs::open(ports[places[place]].clone(), settings, me, sharing, key);
                let policy = Policy { most_bytes, watches: true, least_uncached_bytes: LEAST_UNCACHED_BYTES };
                Network::Verbs(opening.open_rails((&nics, &chosen), policy, open)?)
            }
            Self::Ofi(providers, _) => {
                let candidate = |place: usize| &providers.candidates[places[place]];
                let chosen = opening.choose(&nics, affordable(OFI_RAIL_BYTES));
                let open = |place| Ofi::open((&providers, candidate(place)), settings, launcher, key);
                let policy =
                    Policy { most_bytes, watches: !providers.caches_for(candidate(0)), least_uncached_bytes: 0 };
                Network::Ofi(opening.open_rails((&nics, &chosen), policy, open)?)
            }
        })
    }
}
