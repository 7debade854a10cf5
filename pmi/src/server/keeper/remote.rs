//! Starting proxies on other hosts, and letting them in when they connect back.

use std::collections::VecDeque;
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
use crate::server::{Job, front};

/// How many callers may be amid their handshakes, beyond those that are expected. The oldest makes room for the next.
const SPARE_CALLERS: usize = 256;

/// The keeper's port.
pub(super) struct Door {
    listener: TcpListener,
    addresses: Vec<SocketAddr>,
    key: Key,
}

impl Door {
    pub(super) fn open(interface: Option<&str>) -> Result<Self, Failure> {
        let mut interfaces = if_addrs::get_if_addrs()?;
        // An IPv6 link-local address means nothing without an interface on the caller's side.
        interfaces.retain(|found| !(found.ip().is_ipv6() && found.is_link_local()));
        let mut addresses: Vec<_> = interfaces.iter().map(if_addrs::Interface::ip).collect();
        let listener = if let Some(name) = interface {
            let found = interfaces.iter().find(|found| found.name == name);
            addresses = vec![found.ok_or_else(|| Failure::NoInterface(name.to_owned()))?.ip()];
            listen_at(addresses[0])
        } else {
            listen_at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen_at(Ipv4Addr::UNSPECIFIED.into()))
        }?;
        let port = listener.local_addr()?.port();
        Ok(Self { listener, addresses: addresses.into_iter().map(|ip| (ip, port).into()).collect(), key: random()? })
    }

    /// Starts the remote shell for host `number`. `input` follows the invitation on its standard input.
    pub(super) fn invite(&self, job: &Job, number: u32, host: &str, input: Option<PipeReader>) -> Result<Pid, Failure> {
        let shell = job.remote_shell.as_deref().and_then(<[_]>::split_first);
        let (shell, options) = shell.ok_or_else(|| io::Error::other("the remote shell's command is empty"))?;
        let mut command = Command::new(shell);
        command.args(options).arg(host).arg(quote(env::current_exe()?.as_os_str())).arg("proxy");
        // What a login script prints is no part of the job's output.
        command.stdin(Stdio::piped()).stdout(io::stderr());
        let prepare = || {
            front::unblock_signals();
            front::ignore_terminal_keys();
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls, and neither allocates nor locks.
        let spawned = unsafe { command.pre_exec(prepare) }.spawn();
        let mut child = spawned.map_err(|error| Failure::NoShell(shell.clone(), error))?;

        let invitation =
            Invitation { key: self.key, host: number, addresses: self.addresses.clone(), limit: job.host_timeout };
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
