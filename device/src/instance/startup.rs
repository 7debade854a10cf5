//! Start-up: bringing up the transports that a job needs. It takes one barrier on one host and two on several, and no work
//! for each pair of ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rankwise_pmi::Notice;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use serde::{Deserialize, Serialize};

use crate::collective::uses_trees;
use crate::error::Error;
use crate::os::cache_domain;
use crate::os::{
    CpuContention, Deadline, Launcher, Monitor, PreferredCpu, StartingMonitor, affinity, affinity_of, publish_affinity,
    usable_cores,
};
use crate::peer::{Addresses, GlobalName, JobId, PeerId, PeerTable};
use crate::settings::Settings;
use crate::transport::shm::{Doorbell, Shm};
use crate::transport::{Discovered, JobKey, Network, Opening, Placement, Proposal, Router};

/// The key under which rank 0 publishes its [`JobDescription`].
const JOB_KEY: &str = "job";
/// How long a rank that cannot reach another waits for the launcher to say that the other has died.
const NOTICE_DELAY: Duration = Duration::from_secs(1);

/// What rank 0 tells all ranks.
#[derive(Serialize, Deserialize)]
struct JobDescription {
    /// The settings that must be the same on all ranks.
    facts: BTreeMap<String, String>,
    id: JobId,
    key: JobKey,
    /// The network that rank 0 has chosen, if the job needs one.
    network: Option<Proposal>,
}

/// Which of a job's ranks start a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attendance {
    /// All must, as for `MPI_Init`.
    All,
    /// Some may exit instead, as for sessions, if the launcher can tell.
    Optional,
}

pub(super) struct Startup {
    pub(super) peers: PeerTable,
    pub(super) router: Router,
    /// A label for the host of each process.
    pub(super) hosts: Vec<u32>,
    /// The node of each process: its host, or the part of its host that the settings make of it.
    pub(super) nodes: Vec<u32>,
    pub(super) contention: CpuContention,
    pub(super) key: JobKey,
    pub(super) network: Option<Proposal>,
    pub(super) absent: Vec<u32>,
    pub(super) monitor: Option<Monitor>,
}

/// `facts` are the names and values that must be the same on all ranks; a name that is left out has its default.
pub(super) fn start(
    launcher: &Launcher,
    settings: &Settings,
    facts: &BTreeMap<String, String>,
    attendance: Attendance,
) -> Result<Startup, Error> {
    let deadline = Deadline::after(settings.timeout);
    let (me, hosts) = (launcher.rank as usize, launcher.lock().hosts()?);
    let (nodes, mut monitor) = (divide(&hosts, settings), StartingMonitor::new(launcher, &hosts));
    let here = hosts.iter().filter(|&&host| host == hosts[me]).count();
    let mut locals: Vec<u32> = (0..launcher.size).filter(|&process| nodes[process as usize] == nodes[me]).collect();

    // Whatever the settings, which may yet turn out to differ between ranks.
    let domain = if uses_trees(here) { cache_domain() } else { 0 };
    let doorbell = (here > 1).then(|| Doorbell::open(launcher, domain)).transpose()?;
    if here > 1 {
        publish_affinity(launcher, locals.len() < nodes.len())?;
    }
    let one_host = here == hosts.len();
    let discovered =
        (locals.len() < nodes.len()).then(|| Discovered::find(settings, launcher.size, one_host)).transpose()?;
    if me == 0 {
        publish_job(launcher, settings, facts, discovered.as_ref())?;
    }
    let absent = first_barrier(launcher, attendance, deadline)?;
    let is_present = |rank: &u32| absent.binary_search(rank).is_err();
    locals.retain(is_present);
    let first = (0..launcher.size).find(is_present).expect("this rank is present");
    if first > 0 {
        if launcher.rank == first {
            publish_job(launcher, settings, facts, discovered.as_ref())?;
        }
        barrier(launcher, deadline)?;
    }
    let published = launcher.lock().get(first, JOB_KEY);
    let job: JobDescription =
        postcard::from_bytes(&published.map_err(|error| prefer_peer_failure(launcher, error.into()))?)
            .map_err(|_| Error::Setup(format!("rank {first} runs another version of Rankwise")))?;
    compare(facts, &job.facts, [&format!("on rank {me}"), &format!("on rank {first}")])?;

    let neighbours = (0..launcher.size).filter(|&rank| rank as usize != me && hosts[rank as usize] == hosts[me]);
    let scarce_cores = Some(usable_cores(launcher, neighbours.clone()).max(1)).filter(|&cores| here > cores);
    let is_oversubscribed = scarce_cores.is_some();
    let shm = doorbell
        .filter(|_| locals.len() > 1)
        .map(|doorbell| Shm::attach(doorbell, launcher, &locals, settings.single_copy, scarce_cores, deadline));
    let shm = shm.transpose().map_err(|error| prefer_peer_failure(launcher, error))?;
    let placement = || {
        let earlier = neighbours.clone().take_while(|&rank| rank < launcher.rank);
        Placement { cpus: affinity(None), earlier: earlier.map(|rank| affinity_of(launcher, rank)).collect() }
    };
    let opening =
        Opening { settings, launcher, key: job.key, processes_on_host: here as u32, placement: Some(&placement) };
    let network = discovered.zip(job.network.as_ref()).map(|(discovered, proposal)| {
        let network = discovered.open(proposal, &opening)?;
        monitor.listen(network.ip_address());
        exchange_addresses(network, launcher, deadline)
    });
    let network = network.transpose()?;
    let monitor = monitor.finish([job.id.get(), job.key.derive(5)], settings.host_timeout);
    tracing::info!(ranks = launcher.size, on_node = locals.len(), is_oversubscribed, "started");
    let place = hosts[..me].iter().filter(|&&host| host == hosts[me]).count();
    let contention =
        CpuContention::new(is_oversubscribed, PreferredCpu::new(place, here).filter(|_| is_oversubscribed));
    let peers = PeerTable::new(GlobalName { job: job.id, rank: launcher.rank }, launcher.size);
    let router = Router::new(peers.me(), shm, network);
    Ok(Startup { router, peers, hosts, nodes, contention, key: job.key, network: job.network, absent, monitor })
}

/// Returns the ranks that it has gone on without.
fn first_barrier(launcher: &Launcher, attendance: Attendance, deadline: Deadline) -> Result<Vec<u32>, Error> {
    if attendance == Attendance::All {
        return barrier(launcher, deadline).map(|()| Vec::new());
    }
    launcher.lock().barrier_enter_optional()?;
    barrier(launcher, deadline)?;
    Ok(launcher.lock().absent_ranks()?)
}

fn publish_job(
    launcher: &Launcher,
    settings: &Settings,
    facts: &BTreeMap<String, String>,
    discovered: Option<&Discovered>,
) -> Result<(), Error> {
    if let Some(Discovered::Ofi(_, Some(warning))) = discovered {
        eprintln!("rankwise: warning: {warning}");
    }
    let (key, network) = (JobKey::draw()?, discovered.map(|discovered| discovered.proposals(settings).swap_remove(0)));
    let job = JobDescription { facts: facts.clone(), id: JobId::MIN | key.derive(0), key, network };
    Ok(launcher.lock().put(JOB_KEY, &postcard::to_allocvec(&job).expect("text and numbers can be encoded"))?)
}

/// Publishes this process's address. Those of its peers are fetched at first use.
fn exchange_addresses(mut network: Network, launcher: &Launcher, deadline: Deadline) -> Result<Network, Error> {
    launcher.lock().put(Addresses::PMI_KEY, &network.own_address())?;
    barrier(launcher, deadline)?;
    // The provider's collectives need the addresses of all members at once.
    if network.offloader().is_some() {
        for rank in 0..launcher.size {
            let address = launcher.lock().get(rank, Addresses::PMI_KEY).map_err(|error| error.to_string());
            network.insert_address(PeerId::of_rank(rank), address);
        }
    }
    Ok(network)
}

/// Sleeps until the launcher has something to say, or for `longest`.
pub(super) fn listen(launcher: &Launcher, longest: Duration) {
    // SAFETY: the launcher's descriptor stays open until finalize.
    let fd = launcher.fd().map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
    let mut fds = Vec::from_iter(fd.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    // A signal only ends the sleep early.
    let _ = poll(&mut fds, Timespec::try_from(longest).ok().as_ref());
}

fn barrier(launcher: &Launcher, deadline: Deadline) -> Result<(), Error> {
    if !deadline.is_set() {
        return Ok(launcher.lock().barrier()?);
    }
    launcher.lock().barrier_enter()?;
    while !launcher.lock().barrier_test()? {
        deadline.check("all ranks to call it")?;
        listen(launcher, Duration::from_millis(250));
        // A notice that waits to be taken keeps the descriptor readable.
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// The error for a step that needed another rank and has failed. If a rank has died, that is the cause.
///
/// A death that start-up gets past is no error here. Its notice stays, and the calls that need the rank fail.
fn prefer_peer_failure(launcher: &Launcher, error: Error) -> Error {
    let since = Instant::now();
    loop {
        let notice = launcher.lock().notice();
        match (notice, NOTICE_DELAY.checked_sub(since.elapsed())) {
            (Ok(Some(Notice::Lost { rank, cause })), _) => return Error::Peer { peer: PeerId::of_rank(rank), cause },
            (Ok(None), Some(left)) => listen(launcher, left),
            _ => return error,
        }
    }
}

/// Labels each process with its node, which goes by its first process.
pub(super) fn divide(hosts: &[u32], settings: &Settings) -> Vec<u32> {
    if settings.no_local {
        return (0..).take(hosts.len()).collect();
    }
    let mut members = vec![Vec::new(); hosts.iter().max().map_or(0, |&last| last as usize + 1)];
    (0..).zip(hosts).for_each(|(process, &host)| members[host as usize].push(process));
    let mut nodes = vec![0; hosts.len()];
    for members in members {
        let cliques = settings.cliques as usize;
        let block = members.len().div_ceil(cliques);
        for (place, &process) in members.iter().enumerate() {
            nodes[process as usize] =
                members[if settings.cliques_by_block { place - place % block } else { place % cliques }];
        }
    }
    nodes
}

/// `places` say whose the two sets of facts are.
pub(super) fn compare(
    ours: &BTreeMap<String, String>,
    theirs: &BTreeMap<String, String>,
    places: [&str; 2],
) -> Result<(), Error> {
    let names: BTreeSet<_> = ours.keys().chain(theirs.keys()).map(String::as_str).collect();
    let values = |name| (name, ours.get(name).map(String::as_str), theirs.get(name).map(String::as_str));
    let Some((name, here, there)) = names.into_iter().map(values).find(|(_, here, there)| here != there) else {
        return Ok(());
    };
    let [here, there] = [here, there].map(|value| value.unwrap_or("at its default"));
    Err(Error::Setup(format!(
        "{name} is {here} {}, but {there} {}; it must be the same on all ranks",
        places[0], places[1]
    )))
}

#[cfg(test)]
mod tests {
    use rankwise_cvars::{Env, Reader};

    use super::*;

    fn nodes(hosts: &[u32], variables: &[(&str, &str)]) -> Vec<u32> {
        divide(hosts, &Settings::read(&mut Reader::new(&Env::from_pairs(variables.iter().copied()))).unwrap())
    }

    #[test]
    fn cliques_divide_each_host() {
        let (hosts, two) = ([0, 0, 1, 0, 0, 1, 0], ("MPIR_CVAR_NUM_CLIQUES", "2"));
        assert_eq!(nodes(&hosts, &[]), [0, 0, 2, 0, 0, 2, 0]);
        assert_eq!(nodes(&hosts, &[two]), [0, 1, 2, 0, 1, 5, 0]);
        assert_eq!(nodes(&hosts, &[two, ("MPIR_CVAR_CLIQUES_BY_BLOCK", "1")]), [0, 0, 2, 0, 4, 5, 4]);
        assert_eq!(nodes(&hosts, &[two, ("MPIR_CVAR_NOLOCAL", "1")]), [0, 1, 2, 3, 4, 5, 6]);
    }
}
