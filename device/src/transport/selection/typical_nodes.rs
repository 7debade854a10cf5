//! The choices on typical nodes.
//!
//! No description here was taken from a real machine. Each is written from its vendor's documentation, and from how the
//! drivers and providers name things.

use std::net::{IpAddr, Ipv6Addr};

use rankwise_cvars::{Env, Reader};
use verbs_sys as sys;

use super::spread::choose_rails;
use super::*;
use crate::peer::PeerId;
use crate::transport::interface::Interface;
use crate::transport::nic::parse_cpus;
use crate::transport::ofi::Offer;
use crate::transport::rails::pairing::{self, RailAddress};
use crate::transport::verbs::Gid;

#[derive(Clone, Default)]
struct Node {
    adapters: Adapters,
    lockable: Option<usize>,
    ports: Vec<Port>,
    offers: Vec<Offer>,
}

impl Host for Node {
    fn adapters(&self) -> Adapters {
        self.adapters
    }

    fn lockable_bytes(&self) -> Option<usize> {
        self.lockable
    }

    fn ports(&self, settings: &Settings) -> Result<Vec<Result<Port, Cause>>, Cause> {
        Ok(self.ports.iter().filter(|port| settings.verbs.allows(&port.device, port.number)).cloned().map(Ok).collect())
    }

    fn providers(&self, _: &Settings) -> Result<Providers, Error> {
        Ok(Providers::described(self.offers.clone(), self.adapters))
    }
}

const RDMA: Adapters = Adapters { has_rdma: true, has_cxi: false, has_efa: false };

fn gid(index: u8, address: &str, prefix_bits: u8, is_roce_v2: bool) -> Gid {
    let address = match address.parse().unwrap() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    Gid { index, address, is_roce_v2, prefix_bits, is_on_tunnel: false }
}

/// An active port with the default subnet prefix, in the default partition.
fn infiniband(device: &str, gigabits: u32, cpus: &str) -> Port {
    let link_layer = sys::IBV_LINK_LAYER_INFINIBAND as u8;
    Port {
        device: device.into(),
        number: 1,
        megabits: gigabits * 1000,
        cpus: parse_cpus(cpus),
        limits: sys::ibv_device_attr { max_srq: 1 << 23, ..Default::default() },
        attributes: sys::ibv_port_attr {
            state: sys::IBV_PORT_ACTIVE,
            active_mtu: 5,
            sm_lid: 1,
            link_layer,
            ..Default::default()
        },
        gids: vec![gid(0, "fe80::1", 64, false)],
        pkeys: vec![0xffff, 0, 0],
        ..Port::default()
    }
}

/// mlx5 lists each address twice, for RoCE v1 and v2, and the link-local one first.
fn roce(device: &str, gigabits: u32, cpus: &str, address: Option<(&str, u8)>) -> Port {
    let mut port = Port { pkeys: Vec::new(), ..infiniband(device, gigabits, cpus) };
    (port.attributes.link_layer, port.attributes.sm_lid) = (sys::IBV_LINK_LAYER_ETHERNET as u8, 0);
    let addresses =
        [("fe80::1", 64)].into_iter().chain(address).flat_map(|address| [(address, false), (address, true)]);
    port.gids =
        (0..).zip(addresses).map(|(index, ((address, bits), is_v2))| gid(index, address, bits, is_v2)).collect();
    port
}

fn offer(provider: &str, name: &str, kind: Interface, gigabits: u32, cpus: &str, subnet: &str) -> Offer {
    Offer {
        provider: provider.into(),
        interface: name.into(),
        network: provider.into(),
        kind,
        nic: Nic {
            name: name.into(),
            network: subnet.into(),
            megabits: gigabits * 1000,
            mtu: 0,
            cpus: parse_cpus(cpus),
        },
        address_format: 0,
        largest_message: 1 << 30,
        has_collectives: false,
    }
}

fn tcp(name: &str, kind: Interface, gigabits: u32, subnet: &str) -> Offer {
    offer("tcp", name, kind, gigabits, "", subnet)
}

fn settings(variables: &str) -> Settings {
    let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    Settings::read(&mut Reader::new(&Env::from_pairs(pairs))).unwrap()
}

/// What a rank has opened: each port with its position on the host, the preferred one first.
struct Rank(Vec<(Nic, usize)>);

impl Rank {
    fn names(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(nic, _)| nic.name.as_str())).join(" ")
    }

    /// The paths from this rank, as number `me`, to `other` as number `peer`.
    fn paths(&self, me: u32, other: &Self, peer: u32) -> Vec<String> {
        let published =
            |rank: &Self| Vec::from_iter(rank.0.iter().map(|(nic, position)| RailAddress::new(nic, *position, &[])));
        let pairs = pairing::pair((PeerId::of_rank(me), &published(self)), (PeerId::of_rank(peer), &published(other)));
        let name = |pair: &pairing::Pair| format!("{}-{}", self.0[pair.own].0.name, other.0[pair.remote].0.name);
        pairs[..pairing::stripes(&pairs, 2)].iter().map(name).collect()
    }
}

impl Node {
    fn discover(&self, variables: &str) -> Discovered {
        Discovered::on(self, &settings(variables)).unwrap()
    }

    fn proposal(&self, variables: &str) -> Proposal {
        self.discover(variables).proposals(&settings(variables)).swap_remove(0)
    }

    /// Its ranks, bound to these lists of CPUs, in a job whose rank 0 has chosen `proposal`.
    fn following(&self, proposal: &Proposal, variables: &str, cpus: &[&str]) -> Result<Vec<Rank>, Error> {
        let settings = settings(variables);
        let (_, nics) = self.discover(variables).follow(proposal, self, &settings)?.eligible(proposal, &settings)?;
        let cpus = Vec::from_iter(cpus.iter().map(|list| parse_cpus(list)));
        let rank = |local: usize| {
            let placement = Placement { cpus: cpus[local].clone(), earlier: cpus[..local].to_vec() };
            Rank(
                choose_rails(&nics, &placement, settings.stripes, 8)
                    .into_iter()
                    .map(|place| (nics[place].clone(), place))
                    .collect(),
            )
        };
        Ok((0..cpus.len()).map(rank).collect())
    }

    fn ranks(&self, variables: &str, cpus: &[&str]) -> Vec<Rank> {
        self.following(&self.proposal(variables), variables, cpus).unwrap()
    }

    fn rails(&self, variables: &str, cpus: &[&str]) -> Vec<String> {
        self.ranks(variables, cpus).iter().map(Rank::names).collect()
    }

    fn best_port(&self) -> Port {
        let Discovered::Verbs(mut ports) = self.discover("") else { panic!("it has chosen libfabric") };
        ports.swap_remove(0)
    }
}

/// After NVIDIA's HGX reference designs: two ConnectX-7 on each socket, and an Ethernet card for management.
fn four_mlx5() -> Node {
    let compute = [("mlx5_3", "32-63"), ("mlx5_0", "0-31"), ("mlx5_1", "0-31"), ("mlx5_2", "32-63")];
    let mut ports = Vec::from(compute.map(|(name, cpus)| infiniband(name, 400, cpus)));
    ports.push(roce("mlx5_4", 25, "0-31", Some(("192.168.0.5", 24))));
    let rxm = |(name, cpus)| offer("verbs;ofi_rxm", name, Interface::InfiniBand, 400, cpus, "10.10.0.0/16");
    let mut offers = vec![offer("verbs;ofi_rxm", "mlx5_4", Interface::Roce, 25, "0-31", "192.168.0.0/24")];
    offers.extend(compute.map(rxm).into_iter().chain(compute.map(rxm)));
    offers.push(tcp("eth0", Interface::Physical, 25, "192.168.0.0/24"));
    Node { adapters: RDMA, lockable: None, ports, offers }
}

#[test]
fn two_sockets_spread_over_their_own_mlx5_ports() {
    let first = |cpus| Vec::from_iter(four_mlx5().ranks("", cpus).iter().map(|rank| rank.0[0].0.name.clone()));
    assert_eq!(first(&["0", "1", "32", "33"]), ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]);
    // Slurm deals ranks to the sockets in turn by default.
    assert_eq!(first(&["0", "32", "1", "33"]), ["mlx5_0", "mlx5_2", "mlx5_1", "mlx5_3"]);
    assert_eq!(first(&["0-63"; 5]), ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3", "mlx5_0"]);
    assert_eq!(
        four_mlx5().rails("RANKWISE_VERBS_DEVICE=mlx5_3,mlx5_1:1", &["0", "32"]),
        ["mlx5_1 mlx5_3", "mlx5_3 mlx5_1"]
    );
}

#[test]
fn ports_with_the_default_prefix_may_be_on_separate_fabrics() {
    let ranks = four_mlx5().ranks("", &["0", "32"]);
    assert_eq!(ranks[0].paths(0, &ranks[0], 2), ["mlx5_0-mlx5_0", "mlx5_1-mlx5_1"]);
    assert_eq!(ranks[0].paths(0, &ranks[1], 3), ["mlx5_2-mlx5_2", "mlx5_3-mlx5_3"]);

    let mut one_port = four_mlx5();
    one_port
        .ports
        .iter_mut()
        .filter(|port| port.device != "mlx5_1")
        .for_each(|port| port.attributes.state = sys::IBV_PORT_DOWN);
    assert_eq!(ranks[1].paths(1, &one_port.ranks("", &["0"])[0], 2), ["mlx5_1-mlx5_1"]);
}

#[test]
fn with_a_prefix_of_its_own_each_rank_keeps_to_its_socket() {
    let mut node = four_mlx5();
    node.ports[..4].iter_mut().for_each(|port| port.gids[0].address = "fec0::1".parse::<Ipv6Addr>().unwrap());
    let ranks = node.ranks("", &["0", "32"]);
    assert_eq!(ranks[0].paths(0, &ranks[1], 3), ["mlx5_0-mlx5_2", "mlx5_1-mlx5_3"]);
    assert_eq!(node.rails("RANKWISE_RAILS=1", &["0", "1"]), ["mlx5_0", "mlx5_1"]);
}

#[test]
fn rxm_spreads_over_the_infiniband_ports_too() {
    let rails = four_mlx5().rails("RANKWISE_NETWORK=ofi", &["0", "1", "32"]);
    assert_eq!(rails, ["mlx5_0 mlx5_1", "mlx5_1 mlx5_0", "mlx5_2 mlx5_3"]);
}

#[test]
fn a_low_locked_memory_limit_means_tcp_and_a_warning() {
    let node = Node { lockable: Some(64 << 10), ..four_mlx5() };
    assert!(matches!(node.discover(""), Discovered::Ofi(_, Some(warning)) if warning.contains("ulimit -l")));
    assert_eq!(node.rails("", &["0"]), ["eth0"]);
}

/// After Azure's HB series: the virtual function has the tenant's key first, and a management key that is limited.
#[test]
fn a_virtual_function_sends_a_route_header() {
    let mut function = Port { pkeys: vec![0x800b, 0x7fff], ..infiniband("mlx5_ib0", 200, "0-119") };
    function.attributes.flags = sys::IBV_QPF_GRH_REQUIRED;
    let node = Node {
        adapters: RDMA,
        ports: vec![roce("mlx5_an0", 50, "0-119", Some(("10.0.0.4", 24))), function],
        ..Node::default()
    };
    assert_eq!(node.rails("", &["0", "60"]), ["mlx5_ib0", "mlx5_ib0"]);
    assert!(node.best_port().path_end().requires_grh && !four_mlx5().best_port().path_end().requires_grh);
    assert_eq!(node.proposal("").fabric, Fabric::Verbs { is_roce: false, partition: 0xb });
}

/// After OpenSM's partition manual: the default partition is limited, so that hosts reach only the subnet manager by it.
#[test]
fn a_limited_key_at_index_0_is_passed_over() {
    let with_keys = |pkeys: &[u16]| Node {
        adapters: RDMA,
        ports: vec![Port { pkeys: pkeys.into(), ..infiniband("mlx5_0", 100, "0-7") }],
        ..Node::default()
    };
    let node = with_keys(&[0x7fff, 0, 0x8012]);
    assert_eq!(node.best_port().pkey_index, 2);
    assert!(with_keys(&[0x7fff, 0x8001, 0x8012]).following(&node.proposal(""), "", &["0"]).is_ok());
    let error = with_keys(&[0x7fff, 0x8001]).following(&node.proposal(""), "", &["0"]).err().unwrap().to_string();
    assert!(error.contains("partition 0x0012") && error.contains("RANKWISE_VERBS_PKEY"), "{error}");
}

/// After NVIDIA's rail-optimized RoCE designs. The third port has a link but no address.
#[test]
fn roce_with_a_subnet_for_each_rail_keeps_to_the_subnets() {
    let node = |first, second| {
        let (first, second) =
            (roce("mlx5_0", 200, "0-31", Some((first, 26))), roce("mlx5_1", 200, "32-63", Some((second, 26))));
        Node { adapters: RDMA, ports: vec![roce("mlx5_2", 200, "0-31", None), first, second], ..Node::default() }
    };
    let (here, there) = (node("10.1.0.1", "10.1.0.65"), node("10.1.0.66", "10.1.0.2"));
    assert_eq!(here.best_port().gid().index, 3);
    assert_eq!(here.rails("", &["0", "32"]), ["mlx5_0 mlx5_1", "mlx5_1 mlx5_0"]);
    let paths_to =
        |node: Node| here.ranks("", &["0"])[0].paths(0, &node.following(&here.proposal(""), "", &["0"]).unwrap()[0], 2);
    assert_eq!(paths_to(there), ["mlx5_0-mlx5_1", "mlx5_1-mlx5_0"]);
    assert_eq!(paths_to(node("10.2.0.1", "10.2.0.65")), ["mlx5_0-mlx5_0", "mlx5_1-mlx5_1"], "in another rack");
}

/// After HPE's Cray EX nodes with one Slingshot adapter for each NUMA domain, with a ConnectX for storage beside them.
#[test]
fn four_cxi_come_before_a_storage_adapter() {
    let cxi = [("cxi0", "48-63"), ("cxi1", "32-47"), ("cxi2", "16-31"), ("cxi3", "0-15")];
    let mut offers = vec![offer("verbs;ofi_rxm", "mlx5_0", Interface::InfiniBand, 200, "0-15", "10.9.0.0/16")];
    offers.extend(cxi.map(|(name, cpus)| offer("cxi", name, Interface::InfiniBand, 200, cpus, "")));
    let ports = vec![infiniband("mlx5_0", 200, "0-15")];
    let node = Node { adapters: Adapters { has_cxi: true, ..RDMA }, lockable: None, ports, offers };
    assert_eq!(node.rails("", &["0", "1", "16", "48"]), ["cxi3 cxi0", "cxi3 cxi1", "cxi2 cxi0", "cxi0 cxi1"]);
    let ranks = node.ranks("RANKWISE_RAILS=1", &["0", "48"]);
    assert_eq!(ranks[0].paths(0, &ranks[1], 3), ["cxi3-cxi0"]);
}

/// After AWS's p4d instances. EFA devices are in the kernel's RDMA subsystem, but have no RC queue pairs.
#[test]
fn four_efa_are_shared_by_socket() {
    let efa = [("rdmap16s27", "0-23"), ("rdmap32s27", "0-23"), ("rdmap144s27", "24-47"), ("rdmap160s27", "24-47")];
    let mut offers = vec![tcp("ens32", Interface::Physical, 100, "172.31.0.0/20")];
    offers.extend(efa.map(|(name, cpus)| offer("efa", name, Interface::InfiniBand, 100, cpus, "")));
    let node = Node { adapters: Adapters { has_efa: true, ..RDMA }, offers, ..Node::default() };
    let expected = ["rdmap16s27 rdmap32s27", "rdmap32s27 rdmap16s27", "rdmap144s27 rdmap160s27"];
    assert_eq!(node.rails("", &["0-5", "6-11", "24-29"]), expected);
}

/// After Cornelis's Omni-Path host software guide. Its verbs are an emulation, and its providers choose adapters themselves.
#[test]
fn omni_path_is_left_to_its_own_providers() {
    let hfi = |provider, name| offer(provider, name, Interface::InfiniBand, 100, "", "");
    let offers = vec![hfi("verbs;ofi_rxm", "hfi1_0"), hfi("psm2", "psm2"), hfi("opx", "hfi1_0"), hfi("opx", "hfi1_1")];
    let mut node = Node { adapters: RDMA, lockable: None, ports: vec![infiniband("hfi1_0", 100, "0-19")], offers };
    assert!(node.proposal("").to_string().starts_with("opx"));
    assert_eq!(node.rails("", &["0", "1"]), ["hfi1_0", "hfi1_0"]);
    node.offers.truncate(2);
    assert!(node.proposal("").to_string().starts_with("psm2"));
}

/// Soft-RoCE has been added to every interface, and a tunnel claims a higher speed than the wireless card.
#[test]
fn a_laptop_keeps_off_its_vpn() {
    let soft = |name, gigabits, address| Port { is_software: true, ..roce(name, gigabits, "", Some((address, 24))) };
    let mut on_vpn = soft("rxe0", 10, "10.8.0.2");
    on_vpn.gids.iter_mut().for_each(|gid| gid.is_on_tunnel = true);
    let offers = vec![
        tcp("tun0", Interface::Tunnel, 10, "10.8.0.0/24"),
        tcp("docker0", Interface::Bridge, 0, "172.17.0.0/16"),
        tcp("wlan0", Interface::Physical, 0, "192.168.1.0/24"),
        tcp("lo", Interface::Loopback, 0, "127.0.0.0/8"),
    ];
    let mut node =
        Node { adapters: RDMA, lockable: Some(8 << 20), ports: vec![on_vpn, soft("rxe1", 2, "192.168.1.7")], offers };
    assert_eq!(node.rails("", &["0-7", "0-7"]), ["rxe1", "rxe1"]);
    assert_eq!(node.rails("RANKWISE_NETWORK=ofi", &["0-7", "0-7"]), ["wlan0", "wlan0"]);
    node.ports.push(roce("mlx5_0", 1, "", Some(("192.168.2.7", 24))));
    assert_eq!(node.rails("", &["0-7"]), ["mlx5_0"], "any adapter comes before soft-RoCE");
}
