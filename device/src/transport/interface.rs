//! What the kernel says of a network interface or an adapter: its kind, its speed, its MTU and its subnet.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use if_addrs::IfAddr;

/// Kinds of interface, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Interface {
    LoopbackOnOneHost,
    InfiniBand,
    /// RoCE, or another kind of RDMA over Ethernet.
    Roce,
    SoftRoce,
    Physical,
    Virtual,
    /// Often one that every host has, with one address, such as `docker0`.
    Bridge,
    Tunnel,
    Loopback,
}

impl Interface {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::LoopbackOnOneHost => "loopback, which serves a job on one host",
            Self::InfiniBand | Self::Roce => "an RDMA adapter",
            Self::SoftRoce => "soft-RoCE",
            Self::Physical => "a physical interface",
            Self::Virtual => "a virtual interface",
            Self::Bridge => "a bridge",
            Self::Tunnel => "a tunnel",
            Self::Loopback => "loopback, which reaches no other host",
        }
    }

    /// The kind of the interface or adapter called `name`, and its speed in Mb/s, from the sysfs mounted at `sys`.
    pub(super) fn inspect(sys: &Path, name: &str, one_host: bool) -> (Self, u32) {
        const ARPHRD_INFINIBAND: i64 = 32;
        const ARPHRD_PPP: i64 = 512;
        const ARPHRD_LOOPBACK: i64 = 772;

        let folder: PathBuf = sys.join("class/net").join(name);
        let has = |file| folder.join(file).exists();
        let number = |file| fs::read_to_string(folder.join(file)).ok()?.trim().parse::<i64>().ok();
        let adapter = |file| {
            fs::read_to_string(sys.join("class/infiniband").join(name).join(file)).unwrap_or_default().trim().to_owned()
        };
        let kind = match number("type") {
            link if link == Some(ARPHRD_LOOPBACK) || name == "lo" => {
                if one_host {
                    Self::LoopbackOnOneHost
                } else {
                    Self::Loopback
                }
            }
            Some(ARPHRD_INFINIBAND) => Self::InfiniBand,
            None if adapter("node_desc") == "rxe" => Self::SoftRoce,
            None if adapter("ports/1/link_layer") == "Ethernet" => Self::Roce,
            None if ["class/infiniband", "class/cxi"].iter().any(|class| sys.join(class).join(name).exists()) => {
                Self::InfiniBand
            }
            // The link types from PPP up are all point-to-point or encapsulating.
            Some(link) if link >= ARPHRD_PPP || has("tun_flags") => Self::Tunnel,
            _ if has("bridge") => Self::Bridge,
            _ if has("device") || has("bonding") => Self::Physical,
            _ => Self::Virtual,
        };
        (kind, number("speed").and_then(|speed| speed.try_into().ok()).unwrap_or(0))
    }
}

/// The MTU of the network interface called `name`. It is not read from sysfs, which may be another namespace's.
pub(super) fn mtu(name: &str) -> Option<u32> {
    let socket = rustix::net::socket(rustix::net::AddressFamily::UNIX, rustix::net::SocketType::DGRAM, None).ok()?;
    // SAFETY: zeros are a valid request, whose name stays terminated. The kernel fills in the MTU if it succeeds.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        let room = bytemuck::cast_slice_mut::<_, u8>(&mut request.ifr_name[..libc::IFNAMSIZ - 1]);
        room.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        let code = libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &raw mut request);
        (code == 0).then(|| request.ifr_ifru.ifru_mtu.cast_unsigned())
    }
}

/// How many of the first bits of this host's `address` name its subnet.
pub(super) fn prefix_bits(address: IpAddr) -> u8 {
    let interfaces = if address.is_ipv4() { if_addrs::get_if_addrs().unwrap_or_default() } else { Vec::new() };
    match interfaces.into_iter().find(|interface| interface.ip() == address).map(|interface| interface.addr) {
        Some(IfAddr::V4(own)) => own.prefixlen,
        _ if address.is_ipv4() => 32,
        _ => 64,
    }
}

/// The subnet of `address`, as in `10.1.0.0/16`.
pub(super) fn subnet(address: IpAddr, prefix_bits: u8) -> String {
    let first: IpAddr = match address {
        IpAddr::V4(address) => Ipv4Addr::from(address.to_bits() & !u32::MAX.unbounded_shr(prefix_bits.into())).into(),
        IpAddr::V6(address) => Ipv6Addr::from(address.to_bits() & !u128::MAX.unbounded_shr(prefix_bits.into())).into(),
    };
    format!("{first}/{prefix_bits}")
}

/// Reads a `sockaddr_in` or `sockaddr_in6`.
pub(super) fn socket_address(name: &[u8]) -> Option<SocketAddr> {
    let ip = match u16::from_ne_bytes(*name.first_chunk()?).into() {
        libc::AF_INET => IpAddr::from(*name.get(4..)?.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*name.get(8..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*name.get(2..)?.first_chunk()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_has_its_subnet_and_an_mtu() {
        let address = Ipv4Addr::LOCALHOST.into();
        assert_eq!(subnet(address, prefix_bits(address)), "127.0.0.0/8");
        assert!(mtu("lo").is_some_and(|mtu| mtu >= 1500) && mtu("no such one").is_none());
    }

    #[test]
    fn bridges_and_tunnels_rank_after_real_interfaces() {
        let sys = tempfile::tempdir().unwrap();
        let best_first = [
            ("ib0", 32, "device"),
            ("eth0", 1, "device"),
            ("veth1", 1, "other"),
            ("docker0", 1, "bridge"),
            ("wg0", 65534, "other"),
            ("lo", 772, "other"),
        ];
        for (name, link, marker) in best_first {
            let folder = sys.path().join("class/net").join(name);
            fs::create_dir_all(folder.join(marker)).unwrap();
            fs::write(folder.join("type"), format!("{link}\n")).unwrap();
        }
        let kinds = |one_host| best_first.map(|(name, ..)| Interface::inspect(sys.path(), name, one_host).0);
        assert!(kinds(false).is_sorted_by(|a, b| a < b), "{:?}", kinds(false));
        assert!(kinds(true)[5] < kinds(true)[0], "loopback comes first on one host");
    }
}
