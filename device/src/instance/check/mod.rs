//! The measurements of `rankwise check`: each host describes itself, and tests every rail against a few other hosts.
//!
//! It starts no instance, which would fail or wait on the very hosts that it must name. The hosts meet through the launcher
//! alone, and every wait for the network has a time limit. The first rank of each host does the work.

mod prober;

use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::prober::Prober;
use super::startup::{divide, listen};
use crate::error::Error;
use crate::os::{Launcher, lockable_bytes};
use crate::peer::{Addresses, PeerId};
use crate::settings::{BulkMethod, Settings};
use crate::transport::{Discovered, JobKey, Network, Nic, Opening, Proposal};

const JOB_KEY: &str = "check-job";
const HOST_KEY: &str = "check-host";
const LINKS_KEY: &str = "check-links";
/// How long a rank waits for the others at each step.
const BARRIER_TIME: Duration = Duration::from_secs(90);

/// What a host says of itself. Another version's may lack fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostReport {
    /// The host's name.
    pub name: String,
    /// The rank that speaks for it.
    pub rank: u32,
    /// That of Rankwise.
    pub version: String,
    /// `ulimit -l` in bytes, unless that is unlimited.
    pub locked_memory_limit: Option<u64>,
    /// Whether the limit binds the ranks, and the host has an adapter that it matters to.
    pub is_limited: bool,
    /// The kind of network that it would choose by itself.
    pub network: Option<String>,
    /// The version of libfabric, if it would use that.
    pub libfabric: Option<String>,
    /// Why it would use tcp though it has an RDMA adapter.
    pub fallback: Option<String>,
    /// Why it cannot use the network that rank 0 has chosen.
    pub error: Option<String>,
    /// The ports that it has opened on that network.
    pub rails: Vec<Nic>,
    /// What it has measured to other hosts.
    pub links: Vec<LinkReport>,
}

/// A test from one of a host's rails to one of another's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkReport {
    /// The rail's place among the host's.
    pub rail: usize,
    /// The other host's place among all hosts.
    pub peer: usize,
    /// The other rail's place among that host's.
    pub remote_rail: usize,
    /// How it went.
    pub result: Result<LinkSpeed, LinkFault>,
}

/// The best that a link has done.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LinkSpeed {
    /// For a short frame and its answer.
    pub round_trip: Duration,
    /// For an RDMA read of 1 MiB, unless the network has none or the memory could not be registered.
    pub bytes_per_second: Option<f64>,
}

/// How a link has failed its test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkFault {
    /// Nothing came back.
    Unreachable,
    /// Short frames came back, and a long frame or a read did not.
    LosesLongMessages,
    /// Data came back changed.
    Corrupt,
    /// The transport has reported this.
    Error(String),
}

/// The distances to the hosts that each of `count` tests, one in each round: its neighbour, and one that is likely to be on
/// another switch. As many test it, so a faulty host stands out from its partners.
fn distances(count: usize) -> Vec<usize> {
    let mut distances = Vec::from_iter([1, count / 2].into_iter().filter(|&distance| (1..count).contains(&distance)));
    distances.dedup();
    distances
}

struct Check<'a> {
    launcher: &'a Launcher,
    prober: Option<Prober>,
}

impl Check<'_> {
    fn put(&self, key: &str, value: &impl Serialize) -> Result<(), Error> {
        Ok(self.launcher.lock().put(key, &serde_json::to_vec(value).expect("text and numbers can be encoded"))?)
    }

    /// `None` if it is in another version's format.
    fn get<T: DeserializeOwned>(&self, rank: u32, key: &str) -> Result<Option<T>, Error> {
        Ok(serde_json::from_slice(&self.launcher.lock().get(rank, key)?).ok())
    }

    /// Waits for all ranks, and answers the other hosts' tests meanwhile.
    fn barrier(&mut self) -> Result<(), Error> {
        let (since, pause) = (Instant::now(), Duration::from_millis(5));
        self.launcher.lock().barrier_enter()?;
        while !self.launcher.lock().barrier_test()? {
            if since.elapsed() > BARRIER_TIME {
                return Err(Error::Setup(format!(
                    "some rank has not answered through the launcher for {} s; check that all ranks run `rankwise check`, \
                     and the network that the launcher uses",
                    BARRIER_TIME.as_secs()
                )));
            }
            match &mut self.prober {
                Some(prober) => prober.serve(pause),
                None => {
                    listen(self.launcher, 50 * pause);
                    // A notice that waits to be taken keeps the descriptor readable.
                    std::thread::sleep(pause);
                }
            }
        }
        Ok(())
    }

    /// Opens every rail of this host on the network that rank 0 chooses, unless the host is the only one.
    fn open(
        &mut self,
        settings: &Settings,
        hosts: &[u32],
        report: Option<&mut HostReport>,
    ) -> Result<Option<Network>, Error> {
        let launcher = self.launcher;
        let processes_on_host = hosts.iter().filter(|&&host| host == hosts[launcher.rank as usize]).count() as u32;
        let found = report
            .map(|report| (Discovered::find(settings, launcher.size, processes_on_host == launcher.size), report));
        if launcher.rank == 0 {
            let best =
                found.as_ref().and_then(|(found, _)| Some(found.as_ref().ok()?.proposals(settings).swap_remove(0)));
            self.put(JOB_KEY, &(JobKey::draw()?, best))?;
        }
        self.barrier()?;
        let Some((discovered, report)) = found else { return Ok(None) };
        let opened = discovered.and_then(|discovered| {
            report.network = Some(discovered.proposals(settings)[0].fabric_name());
            report.is_limited = lockable_bytes().is_some() && discovered.needs_locked_memory();
            if let Discovered::Ofi(providers, fallback) = &discovered {
                (report.libfabric, report.fallback) = (Some(providers.version.clone()), fallback.clone());
            }
            let job: Option<(JobKey, Option<Proposal>)> = self.get(0, JOB_KEY)?;
            let Some((key, Some(proposal))) = job else { return Ok(None) };
            discovered
                .open(&proposal, &Opening { settings, launcher, key, processes_on_host, placement: None })
                .map(Some)
        });
        Ok(opened.unwrap_or_else(|error| {
            report.error = Some(error.to_string());
            None
        }))
    }

    /// Tests the links from this host, which is at `place` among the `leaders` if this rank speaks for it.
    fn test_links(
        &mut self,
        network: Option<Network>,
        leaders: &[u32],
        place: Option<usize>,
    ) -> Result<Vec<LinkReport>, Error> {
        let (count, mut links) = (leaders.len(), Vec::new());
        if let Some((mut network, place)) = network.zip(place) {
            let mut partners = Vec::from_iter(
                distances(count).iter().flat_map(|far| [far, &(count - far)].map(|far| (place + far) % count)),
            );
            partners.sort_unstable();
            partners.dedup();
            for rank in partners.into_iter().map(|partner| leaders[partner]) {
                // A host that has opened nothing publishes an empty address, and so has no paths.
                network.insert_address(PeerId::of_rank(rank), Ok(self.launcher.lock().get(rank, Addresses::PMI_KEY)?));
            }
            self.prober = Some(Prober::new(network, PeerId::of_rank(self.launcher.rank)));
        }
        let peer_at = |distance: usize| place.map(|place| (place + distance) % count);
        let id = |peer: usize| PeerId::of_rank(leaders[peer]);
        if let Some(prober) = &mut self.prober {
            prober.start(distances(count).into_iter().filter_map(peer_at).map(id));
        }
        self.barrier()?;
        self.prober.iter_mut().for_each(Prober::connect);
        for distance in distances(count) {
            self.barrier()?;
            if let Some((prober, peer)) = self.prober.as_mut().zip(peer_at(distance)) {
                let measured = prober.measure(id(peer)).into_iter();
                links.extend(measured.map(|((rail, remote_rail), result)| LinkReport {
                    rail,
                    peer,
                    remote_rail,
                    result,
                }));
            }
        }
        Ok(links)
    }
}

/// Has every host of the job describe itself and test its links. All ranks call it in place of starting an instance, and
/// rank 0 gets the reports. It leaves the job, and the process should end soon after.
pub fn check_hosts(launcher: &Launcher, settings: &Settings, version: &str) -> Result<Option<Vec<HostReport>>, Error> {
    let settings = Settings { bulk: BulkMethod::Read, ..settings.clone() };
    let hosts = launcher.lock().hosts()?;
    let leaders =
        Vec::from_iter((0..).zip(divide(&hosts, &settings)).filter(|(rank, node)| rank == node).map(|(rank, _)| rank));
    let place = leaders.binary_search(&launcher.rank).ok();
    let mut report = HostReport {
        name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        rank: launcher.rank,
        version: version.to_owned(),
        locked_memory_limit: getrlimit(Resource::Memlock).current,
        ..HostReport::default()
    };

    let mut check = Check { launcher, prober: None };
    let network = check.open(&settings, &hosts, Some(&mut report).filter(|_| place.is_some() && leaders.len() > 1))?;
    if place.is_some() {
        report.rails = network.iter().flat_map(Network::traffic).map(|(nic, _)| nic).collect();
        check.put(HOST_KEY, &report)?;
        launcher.lock().put(Addresses::PMI_KEY, &network.as_ref().map(Network::own_address).unwrap_or_default())?;
    }
    check.barrier()?;
    let links = check.test_links(network, &leaders, place)?;
    if place.is_some() {
        check.put(LINKS_KEY, &links)?;
    }
    check.barrier()?;

    let gather = |&rank: &u32| {
        let unreadable = || HostReport {
            name: format!("the host of rank {rank}"),
            version: "another".into(),
            rank,
            ..HostReport::default()
        };
        let (report, links) = (check.get(rank, HOST_KEY)?.unwrap_or_else(unreadable), check.get(rank, LINKS_KEY)?);
        Ok(HostReport { links: links.unwrap_or_default(), ..report })
    };
    let reports = (launcher.rank == 0).then(|| leaders.iter().map(gather).collect::<Result<_, Error>>()).transpose()?;
    check.barrier()?;
    // Closing an endpoint can wait for a link that is dead.
    std::mem::forget(check);
    launcher.lock().finalize()?;
    Ok(reports)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_rounds_serve_any_number_of_hosts() {
        assert_eq!([1, 2, 3, 4, 10_001].map(distances), [vec![], vec![1], vec![1], vec![1, 2], vec![1, 5000]]);
    }
}
