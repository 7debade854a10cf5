//! Breaking the provider's connections to a host that is cut off.
//!
//! libfabric cannot take back a transfer that is half way, and the kernel goes on trying a silent connection for a quarter
//! of an hour. Shutting the socket makes the provider fail its transfers at once, and let go of their buffers.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;

use rustix::net::{Shutdown, getpeername, getsockname, shutdown};

use super::Ofi;
use crate::peer::PeerId;
use crate::transport::interface::socket_address;

impl Ofi {
    pub(in crate::transport) fn ip_address(&self) -> Option<IpAddr> {
        socket_address(self.endpoint.addresses.known(self.me)?).filter(|_| self.on_sockets).map(|own| own.ip())
    }

    /// `peers` are all the processes of one host. An operation in flight to one of them means that its address is known.
    pub(super) fn shut_sockets_to(&self, peers: &[PeerId]) {
        let address = |process| socket_address(self.endpoint.addresses.known(process)?);
        let Some(own) = address(self.me).filter(|_| self.on_sockets) else { return };
        let theirs: Vec<_> =
            peers.iter().filter_map(|&peer| address(peer)).filter(|there| there.ip() != own.ip()).collect();
        let files = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
        for fd in files.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok()) {
            // SAFETY: a descriptor that has been closed meanwhile only makes these calls fail. The provider's own stay
            // open, since it is not called.
            let socket = unsafe { BorrowedFd::borrow_raw(fd) };
            let ends = [getsockname(socket).ok(), getpeername(socket).ok().flatten()];
            let [Some(here), Some(there)] = ends.map(|end| SocketAddr::try_from(end?).ok()) else { continue };
            // The provider has either connected to the peer's port, or accepted on its own.
            let is_the_peer = |peer: &SocketAddr| {
                peer.ip() == there.ip() && (peer.port() == there.port() || here.port() == own.port())
            };
            if theirs.iter().any(is_the_peer) {
                // It fails only if the connection has ended already.
                let _ = shutdown(socket, Shutdown::Both);
            }
        }
    }
}
