//! Starting proxies on other hosts, and accepting their connections back.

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

use crate::failure::Failure;
use crate::handshake::{Bootstrap, JobKey, authenticate_proxy, random};
use crate::placement::{LaunchMethod, Node};
use crate::{Job, signal_relay};

/// How many handshakes may be under way beyond the expected number. Past that, the oldest is dropped.
const SPARE_HANDSHAKES: usize = 256;

/// The most nodes that one `srun` is given, so that their names fit its command line and the pipe to it.
const NODES_PER_STEP: usize = 512;

/// The TCP port to which proxies connect.
pub(super) struct ProxyListener {
    listener: TcpListener,
    addresses: Vec<SocketAddr>,
    key: JobKey,
}

impl ProxyListener {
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

    /// Starts the proxies of all remote nodes, and returns the process that was started for each, by the node's number.
    /// `input` goes to the first node, which has rank 0.
    pub(super) fn start_proxies(
        &self,
        job: &Job,
        nodes: &[Node],
        mut input: Option<PipeReader>,
    ) -> Result<HashMap<u32, Pid>, Failure> {
        let remote = (0..).zip(nodes).filter(|(_, node)| node.is_remote());
        // Steps are costly to Slurm, so nodes share them. But all tasks of a step get its input, so rank 0's has its own.
        let (together, singly): (Vec<_>, Vec<_>) =
            remote.partition(|&(number, node)| node.method == LaunchMethod::Srun && number > 0);
        let mut processes = HashMap::new();
        for group in singly.chunks(1).chain(together.chunks(NODES_PER_STEP)) {
            let process = self.start_group(job, group, input.take())?;
            processes.extend(group.iter().map(|&(number, _)| (number, process)));
        }
        Ok(processes)
    }

    /// Starts a remote shell for one node, or `srun` for several. `input` follows the bootstrap message on its standard
    /// input.
    fn start_group(&self, job: &Job, nodes: &[(u32, &Node)], input: Option<PipeReader>) -> Result<Pid, Failure> {
        let names: Vec<_> = nodes.iter().map(|(_, node)| node.name.as_str()).collect();
        let executable = env::current_exe()?;
        let mut command;
        if let Some(srun) = job.srun.as_ref().filter(|_| nodes[0].1.method == LaunchMethod::Srun) {
            command = srun.command(&names);
            // `srun` acts on Ctrl-C even if SIGINT is ignored, and asks for no password, so it gets its own process
            // group.
            command.arg(executable).process_group(0);
        } else {
            let shell = job.remote_shell.as_deref().and_then(<[_]>::split_first);
            let (shell, options) = shell.ok_or_else(|| io::Error::other("the remote shell's command is empty"))?;
            command = Command::new(shell);
            command.args(options).args(names).arg(shell_quote(executable.as_os_str()));
        }
        // What a login script prints is no part of the job's output.
        command.arg("proxy").stdin(Stdio::piped()).stdout(io::stderr());
        let prepare = || {
            signal_relay::unblock_signals();
            signal_relay::ignore_terminal_keys();
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls, and neither allocates nor locks.
        let spawned = unsafe { command.pre_exec(prepare) }.spawn();
        let mut child = spawned.map_err(|error| Failure::NoShell(command.get_program().into(), error))?;

        let hosts = nodes.iter().map(|&(number, node)| (node.name.clone(), number)).collect();
        let bootstrap =
            Bootstrap { key: self.key, hosts, addresses: self.addresses.clone(), host_timeout: job.host_timeout };
        // If the shell does not take it, its exit tells why.
        if let Some(mut stdin) = child.stdin.take()
            && stdin.write_all(&bootstrap.to_bytes()).is_ok()
            && let Some(mut input) = input
        {
            thread::Builder::new().spawn(move || signal_relay::copy(&mut input, &mut stdin))?;
        }
        Ok(Pid::from_child(&child))
    }

    /// Passes on each connection that proves that it has the job's key, and drops the others.
    pub(super) async fn accept_loop(self, hosts: usize, joined: impl Fn(u32, TcpStream)) -> io::Result<()> {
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
                    if accepted.is_err() || by_age.len() > hosts * self.addresses.len() + SPARE_HANDSHAKES {
                        by_age.pop_front().inspect(AbortHandle::abort);
                    }
                    match accepted {
                        Ok((mut stream, _)) => {
                            by_age.push_back(handshakes.spawn(async move { (authenticate_proxy(&mut stream, key).await, stream) }));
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

/// Quotes a word for the shell on the other host.
fn shell_quote(word: &OsStr) -> OsString {
    if word.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte)) {
        return word.to_owned();
    }
    let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    OsString::from_vec([&b"'"[..], &parts.join(&b"'\\''"[..]), b"'"].concat())
}
