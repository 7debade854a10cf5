//! Bringing up the transports that a job needs. It takes one barrier on one host and two on several, and no work for each
//! pair of ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rankwise_pmi::Notice;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::deadline::Deadline;
use crate::home::Home;
use crate::patience::Contention;
use crate::settings::Settings;
use crate::transport::shm::{Doorbell, Shm};
use crate::transport::{Key, Prospect, Routes};
use crate::{Error, Launcher, patience};

const FACTS_KEY: &str = "facts";
const TERMS_KEY: &str = "terms";
const SECRET_KEY: &str = "key";
/// How long a rank that cannot reach another waits for the launcher to say that the other has died.
const NOTICE_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Startup {
    pub(crate) routes: Routes,
    /// A label for the host of each process.
    pub(crate) hosts: Vec<u32>,
    /// The node of each process: its host, or the part of its host that the settings make of it.
    pub(crate) nodes: Vec<u32>,
    pub(crate) contention: Contention,
}

/// `facts` are the names and values that must be the same on all ranks; a name that is left out has its default.
pub(crate) fn start(
    launcher: &Launcher,
    settings: &Settings,
    facts: &BTreeMap<String, String>,
) -> Result<Startup, Error> {
    let deadline = Deadline::after(settings.timeout);
    let (me, hosts) = (launcher.rank as usize, launcher.lock().hosts()?);
    let nodes = divide(&hosts, settings);
    let here = hosts.iter().filter(|&&host| host == hosts[me]).count();
    let locals: Vec<u32> = (0..launcher.size).filter(|&process| nodes[process as usize] == nodes[me]).collect();

    // Whatever the settings, which may yet turn out to differ between ranks.
    let doorbell = (here > 1).then(|| Doorbell::open(launcher)).transpose()?;
    let one_host = here == hosts.len();
    let prospect =
        (locals.len() < nodes.len()).then(|| Prospect::find(settings, launcher.size, one_host)).transpose()?;
    if me == 0 {
        let lines: String = facts.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        launcher.lock().put(FACTS_KEY, lines.as_bytes())?;
        if let Some(prospect) = &prospect {
            launcher.lock().put(TERMS_KEY, prospect.terms(settings).as_bytes())?;
            launcher.lock().put(SECRET_KEY, bytemuck::bytes_of(&Key::draw()?))?;
        }
        if let Some(Prospect::Ofi(_, Some(warning))) = &prospect {
            eprintln!("rankwise: warning: {warning}");
        }
    }
    barrier(launcher, deadline)?;
    let from_first = |key| launcher.lock().get(0, key).map_err(|error| blame_a_loss(launcher, error.into()));
    let text_from_first = |key| from_first(key).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    compare(facts, &text_from_first(FACTS_KEY)?, launcher.rank)?;

    let scarce_cores = Some(patience::cores(launcher).max(1)).filter(|&cores| here > cores);
    let crowded = scarce_cores.is_some();
    let shm = doorbell
        .filter(|_| locals.len() > 1)
        .map(|doorbell| Shm::attach(doorbell, launcher, &locals, settings.single_copy, scarce_cores, deadline));
    let shm = shm.transpose().map_err(|error| blame_a_loss(launcher, error))?;
    let network = prospect.map(|prospect| {
        let key = bytemuck::try_pod_read_unaligned(&from_first(SECRET_KEY)?)
            .map_err(|_| Error::Setup("rank 0 runs another version of Rankwise".to_owned()))?;
        let network = prospect.meet(&text_from_first(TERMS_KEY)?, settings, launcher, one_host, key)?;
        barrier(launcher, deadline)?;
        Ok::<_, Error>(network)
    });
    tracing::info!(ranks = launcher.size, on_node = locals.len(), crowded, "started");
    let place = hosts[..me].iter().filter(|&&host| host == hosts[me]).count();
    let contention = Contention::new(crowded, Home::new(place, here).filter(|_| crowded));
    Ok(Startup { routes: Routes::new(launcher.rank, shm, network.transpose()?), hosts, nodes, contention })
}

/// Sleeps until the launcher has something to say, or for `longest`.
fn listen(launcher: &Launcher, longest: Duration) {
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
fn blame_a_loss(launcher: &Launcher, error: Error) -> Error {
    let since = Instant::now();
    loop {
        let notice = launcher.lock().notice();
        match (notice, NOTICE_DELAY.checked_sub(since.elapsed())) {
            (Ok(Some(Notice::Lost { rank, cause })), _) => return Error::Peer { peer: rank, cause },
            (Ok(Some(Notice::StatusQuery)), _) => {}
            (Ok(None), Some(left)) => listen(launcher, left),
            _ => return error,
        }
    }
}

/// Labels each process with its node.
fn divide(hosts: &[u32], settings: &Settings) -> Vec<u32> {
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
            // A node goes by its first process.
            nodes[process as usize] =
                members[if settings.cliques_by_block { place - place % block } else { place % cliques }];
        }
    }
    nodes
}

fn compare(ours: &BTreeMap<String, String>, first: &str, rank: u32) -> Result<(), Error> {
    let theirs: BTreeMap<_, _> = first.lines().filter_map(|line| line.split_once('=')).collect();
    let names: BTreeSet<_> = ours.keys().map(String::as_str).chain(theirs.keys().copied()).collect();
    let values = |name| (name, ours.get(name).map(String::as_str), theirs.get(name).copied());
    let Some((name, here, there)) = names.into_iter().map(values).find(|(_, here, there)| here != there) else {
        return Ok(());
    };
    let [here, there] = [here, there].map(|value| value.unwrap_or("at its default"));
    Err(Error::Setup(format!(
        "{name} is {here} on rank {rank}, but {there} on rank 0; it must be the same on all ranks"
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
