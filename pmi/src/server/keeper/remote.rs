//! Starting proxies on other hosts, and letting them in when they connect back.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with, sockopt};
use rustix::process::Pid;
use tokio::net::TcpStream;
use tokio::task::{AbortHandle, JoinSet};

use crate::server::failure::Failure;
use crate::server::handshake::{Invitation, Key, admit, random};
use crate::server::placement::{Site, Starter};
use crate::server::{Job, front};

/// How many callers may be amid their handshakes, beyond those that are expected. The oldest makes room for the next.
const SPARE_CALLERS: usize = 256;

/// The most nodes that one `srun` is given, so that their names fit its command line and the pipe to it.
const NODES_A_STEP: usize = 512;

/// The keeper's port.
pub(super) struct Door {
    listener: TcpListener,
    addresses: Vec<SocketAddr>,
    key: Key,
}

impl Door {
    /// Listens on the named interface, or else on all, or on loopback alone if every proxy `is_local`.
    pub(super) fn open(interface: Option<&str>, is_local: bool) -> Result<Self, Failure> {
        let mut interfaces = if_addrs::get_if_addrs()?;
        // An IPv6 link-local address means nothing without an interface on the caller's side.
        interfaces.retain(|found| !(found.ip().is_ipv6() && found.is_link_local()));
        let mut addresses: Vec<_> = interfaces.iter().map(if_addrs::Interface::ip).collect();
        let listener = if let Some(name) = interface {
            let found = interfaces.iter().find(|found| found.name == name);
            addresses = vec![found.ok_or_else(|| Failure::NoInterface(name.to_owned()))?.ip()];
            listen_at(addresses[0])
        } else if is_local {
            addresses = vec![Ipv4Addr::LOCALHOST.into()];
            listen_at(addresses[0])
        } else {
            listen_at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen_at(Ipv4Addr::UNSPECIFIED.into()))
        }?;
        let port = listener.local_addr()?.port();
        Ok(Self { listener, addresses: addresses.into_iter().map(|ip| (ip, port).into()).collect(), key: random()? })
    }

    /// Starts the proxies of all remote sites, and returns the process that was started for each, by the site's number.
    /// `input` goes to the first site, which has rank 0.
    pub(super) fn invite_all(
        &self,
        job: &Job,
        sites: &[Site],
        mut input: Option<PipeReader>,
    ) -> Result<HashMap<u32, Pid>, Failure> {
        let remote = (0..).zip(sites).filter(|(_, site)| site.is_remote());
        // Steps are costly to Slurm, so nodes share them. But all tasks of a step get its input, so rank 0's has its own.
        let (together, singly): (Vec<_>, Vec<_>) =
            remote.partition(|&(number, site)| site.starter == Starter::Srun && number > 0);
        let mut processes = HashMap::new();
        for group in singly.chunks(1).chain(together.chunks(NODES_A_STEP)) {
            let process = self.invite(job, group, input.take())?;
            processes.extend(group.iter().map(|&(number, _)| (number, process)));
        }
        Ok(processes)
    }

    /// Starts a remote shell for one site, or `srun` for several. `input` follows the invitation on its standard input.
    fn invite(&self, job: &Job, sites: &[(u32, &Site)], input: Option<PipeReader>) -> Result<Pid, Failure> {
        let names: Vec<_> = sites.iter().map(|(_, site)| site.name.as_str()).collect();
        let executable = env::current_exe()?;
        let mut command;
        if let Some(srun) = job.srun.as_ref().filter(|_| sites[0].1.starter == Starter::Srun) {
            command = srun.command(&names);
            // It acts on Ctrl-C even if told to ignore it, and needs no terminal for a password.
            command.arg(executable).process_group(0);
        } else {
            let shell = job.remote_shell.as_deref().and_then(<[_]>::split_first);
            let (shell, options) = shell.ok_or_else(|| io::Error::other("the remote shell's command is empty"))?;
            command = Command::new(shell);
            command.args(options).args(names).arg(quote(executable.as_os_str()));
        }
        // What a login script prints is no part of the job's output.
        command.arg("proxy").stdin(Stdio::piped()).stdout(io::stderr());
        let prepare = || {
            front::unblock_signals();
            front::ignore_terminal_keys();
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls, and neither allocates nor locks.
        let spawned = unsafe { command.pre_exec(prepare) }.spawn();
        let mut child = spawned.map_err(|error| Failure::NoShell(command.get_program().into(), error))?;

        let hosts = sites.iter().map(|&(number, site)| (site.name.clone(), number)).collect();
        let invitation =
            Invitation { key: self.key, hosts, addresses: self.addresses.clone(), limit: job.host_timeout };
        // If the shell does not take it, its exit tells why.
        if let Some(mut stdin) = child.stdin.take()
            && stdin.write_all(&invitation.to_bytes()).is_ok()
            && let Some(mut input) = input
        {
            thread::Builder::new().spawn(move || front::copy(&mut input, &mut stdin))?;
        }
        Ok(Pid::from_child(&child))
    }

    /// Passes on each caller that proves that it has the key, and drops the others.
    pub(super) async fn attend(self, hosts: usize, joined: impl Fn(u32, TcpStream)) -> io::Result<()> {
        let (listener, key) = (tokio::net::TcpListener::from_std(self.listener)?, self.key);
        let (mut handshakes, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        loop {
            tokio::select! {
                biased;
                Some(done) = handshakes.join_next() => if let Ok((Ok(host), stream)) = done {
                    joined(host, stream);
                },
                accepted = listener.accept() => {
                    by_age.retain(|handshake| !handshake.is_finished());
                    if accepted.is_err() || by_age.len() > hosts * self.addresses.len() + SPARE_CALLERS {
                        by_age.pop_front().inspect(AbortHandle::abort);
                    }
                    match accepted {
                        Ok((mut stream, _)) => {
                            by_age.push_back(handshakes.spawn(async move { (admit(&mut stream, key).await, stream) }));
                        }
                        Err(_) => tokio::time::sleep(Duration::from_millis(10)).await, // out of descriptors
                    }
                }
            }
        }
    }
}

/// Listens on a free port, for both versions of IP where the address allows, and with the longest queue allowed.
fn listen_at(address: IpAddr) -> io::Result<TcpListener> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    bind(&socket, &SocketAddr::new(address, 0))?;
    listen(&socket, i32::MAX)?;
    Ok(socket.into())
}

/// Spells a word for the shell on the other host.
fn quote(word: &OsStr) -> OsString {
    if word.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte)) {
        return word.to_owned();
    }
    let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    OsString::from_vec([&b"'"[..], &parts.join(&b"'\\''"[..]), b"'"].concat())
}
