//! The requests that the monitors of a job make of each other, each on a TCP connection of its own.
//!
//! Each registers with the monitor of host 0, and gets all the addresses from it. An address may lead to another machine from
//! where the caller is, so the one that is called speaks first, and the caller goes on only if that is the right one.
//! Each then proves that it has the job's secret, which itself is never sent.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use hmac_sha256::HMAC;
use rankwise_pmi::mapping;
use rankwise_pmi::monitor::JobFacts;
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::Ranks;
use super::watch::HostWatch;
use crate::handshake::random;
use crate::protocol::{Decoder, encode};
use crate::status::{self, Activity};

/// How long a request may take, but for a registration.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the monitor of host 0 waits for all to register before it answers those that have.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(20);
/// How many hosts are asked for their status at once.
const MOST_ASKED: usize = 256;
/// How many callers may have yet to prove themselves, beyond one for each host.
const SPARE_CALLERS: usize = 256;

type Directory = Vec<Vec<SocketAddr>>;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// The answer is whether the caller could be called back, and the [`Directory`].
    Register(u32, Vec<SocketAddr>),
    /// The answer is the ranks that have died there.
    Probe,
    /// The answer is each rank's [`Activity`].
    Status,
}

/// Why a request has no answer, the worst for the host first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NoAnswer {
    /// Nothing of the job's listens there any more.
    Refused,
    Unreachable,
    /// The host's kernel has taken the connection. Its monitor may be stopped, as when the whole job is suspended.
    Silent,
}

pub(super) struct Hosts {
    pub(super) facts: JobFacts,
    pub(super) ranks: Rc<Ranks>,
    pub(super) host_of_rank: Vec<u32>,
    pub(super) directory: watch::Sender<Directory>,
    /// Whether monitors have been seen to reach each other both ways. A firewall must not pass for a dead host.
    pub(super) is_network_open: watch::Sender<bool>,
    pub(super) watches: RefCell<Vec<HostWatch>>,
    /// How many hosts have yet to register with this one.
    unregistered: Cell<usize>,
}

async fn receive<T: DeserializeOwned>(stream: &mut TcpStream) -> io::Result<T> {
    let (mut decoder, mut buffer) = (Decoder::default(), Vec::with_capacity(4096));
    loop {
        buffer.clear();
        if stream.read_buf(&mut buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        decoder.feed(&buffer);
        if let Some(message) = decoder.pop()? {
            return Ok(message);
        }
    }
}

async fn connect(address: SocketAddr, greeting: u64) -> Result<TcpStream, NoAnswer> {
    let mut stream = match timeout(REQUEST_TIMEOUT, TcpStream::connect(address)).await {
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => return Err(NoAnswer::Refused),
        Ok(Ok(stream)) => stream,
        // This host's own lack of descriptors or memory says nothing of the other.
        Ok(Err(error))
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)
            ) =>
        {
            return Err(NoAnswer::Silent);
        }
        Ok(Err(_)) | Err(_) => return Err(NoAnswer::Unreachable),
    };
    match timeout(REQUEST_TIMEOUT, stream.read_u64()).await {
        Ok(Ok(heard)) if heard == greeting => Ok(stream),
        Ok(Ok(_)) => Err(NoAnswer::Refused),
        Ok(Err(_)) | Err(_) => Err(NoAnswer::Silent),
    }
}

impl Hosts {
    pub(super) fn new(facts: JobFacts, ranks: Rc<Ranks>) -> Option<Self> {
        let host_of_rank = mapping::parse(&facts.hosts, facts.size as usize)?;
        let count = *host_of_rank.iter().max()? as usize + 1;
        let (mut directory, [own, first]) = (vec![Vec::new(); count], facts.addresses.clone());
        directory[0] = first;
        *directory.get_mut(facts.host as usize)? = own;
        let (directory, is_network_open) = (watch::Sender::new(directory), watch::Sender::new(false));
        let (watches, unregistered) = (RefCell::new(vec![HostWatch::default(); count]), Cell::new(count - 1));
        Some(Self { facts, ranks, host_of_rank, directory, is_network_open, watches, unregistered })
    }

    fn greeting(&self, host: u32) -> u64 {
        self.facts.id.wrapping_add(host.into())
    }

    /// What one side of a connection to `called` sends for the other's `nonce`. The address keeps a third from passing it on.
    fn proof(&self, side: &str, nonce: u128, called: SocketAddr) -> u128 {
        let mac = HMAC::mac(
            &*encode(&(side, nonce, called.ip().to_canonical(), called.port())),
            self.facts.secret.to_be_bytes(),
        );
        u128::from_be_bytes(mac.as_chunks().0[0])
    }

    /// Tries all the addresses of `host` at once.
    async fn call(&self, host: u32) -> Result<TcpStream, NoAnswer> {
        let attempt = |&address: &SocketAddr| connect(address, self.greeting(host));
        let mut attempts = JoinSet::from_iter(self.directory.borrow()[host as usize].iter().map(attempt));
        // A host that has not registered is not known to have a monitor.
        let mut best = if attempts.is_empty() { NoAnswer::Silent } else { NoAnswer::Refused };
        while let Some(Ok(attempt)) = attempts.join_next().await {
            match attempt {
                Ok(stream) => return Ok(stream),
                Err(why) => best = best.max(why),
            }
        }
        Err(best)
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, host: u32, request: Request) -> Result<T, NoAnswer> {
        let limit = if let Request::Register(..) = request { 2 * REGISTRATION_TIMEOUT } else { REQUEST_TIMEOUT };
        let mut stream = self.call(host).await?;
        let exchange = async {
            let (ours, theirs, called) =
                (u128::from_be_bytes(random()?), stream.read_u128().await?, stream.peer_addr()?);
            let opening = [ours, self.proof("caller", theirs, called)].map(u128::to_be_bytes);
            stream.write_all(&[opening.as_flattened(), &encode(&request)].concat()).await?;
            let is_known = stream.read_u128().await? == self.proof("called", ours, called);
            if is_known { receive(&mut stream).await } else { Err(io::ErrorKind::PermissionDenied.into()) }
        };
        timeout(limit, exchange).await.ok().and_then(Result::ok).ok_or(NoAnswer::Silent)
    }

    /// Registers, and answers the other monitors.
    pub(super) async fn serve(self: Rc<Self>, listener: OwnedFd) {
        let Ok(listener) = TcpListener::from_std(listener.into()) else { return };
        let (mut tasks, deadline) = (JoinSet::new(), Instant::now() + REGISTRATION_TIMEOUT);
        if self.facts.host > 0 {
            tasks.spawn_local(self.clone().register());
        }
        loop {
            while tasks.try_join_next().is_some() {}
            match listener.accept().await {
                Ok((stream, _)) if tasks.len() < self.watches.borrow().len() + SPARE_CALLERS => {
                    let this = self.clone();
                    tasks.spawn_local(async move { drop(this.answer(stream, deadline).await) });
                }
                Ok(_) => {}
                Err(_) => sleep(REQUEST_TIMEOUT).await, // out of descriptors
            }
        }
    }

    async fn register(self: Rc<Self>) {
        let request = Request::Register(self.facts.host, self.facts.addresses[0].clone());
        if let Ok((is_open, directory)) = self.ask::<(bool, Directory)>(0, request).await
            && directory.len() == self.watches.borrow().len()
        {
            self.directory.send_replace(directory);
            self.is_network_open.send_replace(is_open);
        }
    }

    /// Returns once this monitor has reached another, and has been reached. With one host it does so at once.
    pub(super) async fn registered(&self) {
        let is_alone = self.watches.borrow().len() == 1;
        let _ = self.is_network_open.subscribe().wait_for(|&is_open| is_open || is_alone).await;
    }

    async fn answer(&self, mut stream: TcpStream, registration_deadline: Instant) -> io::Result<()> {
        let request = async {
            let (ours, called) = (random::<16>()?, stream.local_addr()?);
            stream.write_all(&[&self.greeting(self.facts.host).to_be_bytes()[..], &ours].concat()).await?;
            let theirs = stream.read_u128().await?;
            if stream.read_u128().await? != self.proof("caller", u128::from_be_bytes(ours), called) {
                return Err(io::Error::from(io::ErrorKind::PermissionDenied));
            }
            Ok((receive(&mut stream).await?, self.proof("called", theirs, called)))
        };
        let (request, proof) = timeout(REQUEST_TIMEOUT, request).await??;
        let answer = match request {
            Request::Probe => encode(&self.ranks.dead()),
            Request::Status => encode(&self.ranks.activities().await),
            Request::Register(host, _) if host as usize >= self.watches.borrow().len() => return Ok(()),
            Request::Register(host, addresses) => {
                self.directory.send_modify(|directory| directory[host as usize] = addresses);
                let is_open = self.call(host).await.is_ok();
                self.unregistered.update(|count| count.saturating_sub(1));
                // Nobody probes a host behind a firewall.
                self.directory.send_modify(|directory| directory[host as usize].retain(|_| is_open));
                self.is_network_open.send_modify(|is_any_open| *is_any_open |= is_open);
                let mut changes = self.directory.subscribe();
                let all_registered = changes.wait_for(|_| self.unregistered.get() == 0);
                drop(tokio::time::timeout_at(registration_deadline, all_registered).await);
                encode(&(is_open, &*self.directory.borrow()))
            }
        };
        stream.write_all(&[&proof.to_be_bytes()[..], &answer].concat()).await
    }

    pub(super) fn ranks_of(&self, host: u32) -> Vec<u32> {
        (0..).zip(&self.host_of_rank).filter(|&(_, &other)| other == host).map(|(rank, _)| rank).collect()
    }

    /// What `rankwise status` shows, for a job that has run since `started`.
    pub(super) async fn report(self: Rc<Self>, started: Instant) -> String {
        let (count, mut requests) = (self.watches.borrow().len(), JoinSet::new());
        let (mut hosts, mut activities) = (0..count as u32, HashMap::new());
        loop {
            for host in hosts.by_ref().take(MOST_ASKED - requests.len()) {
                let this = self.clone();
                requests.spawn_local(async move {
                    if host == this.facts.host {
                        return this.ranks.activities().await;
                    }
                    this.ask(host, Request::Status).await.unwrap_or_else(|why| {
                        let activity = if why == NoAnswer::Refused { Activity::Dead } else { Activity::Unknown };
                        this.ranks_of(host).into_iter().map(|rank| (rank, activity.clone())).collect()
                    })
                });
            }
            let Some(answer) = requests.join_next().await else { break };
            activities.extend(answer.unwrap_or_default());
        }
        let JobFacts { number, program, size, .. } = &self.facts;
        let heading = status::heading(*number, program, [*size as usize, count], started.elapsed());
        heading + &status::describe((0..*size).map(|rank| (rank, activities.get(&rank))))
    }
}
