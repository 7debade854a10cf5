//! A job that is sent garbage, and the frames of another job, on loopback.

use std::io::Write;
use std::mem::ManuallyDrop;
use std::net::{SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::FromRawFd;
use std::process::Command;
use std::sync::Arc;

use rankwise_core::{Comm, Source};

use crate::data::{Vector, check_allreduce, sleep_briefly};

#[derive(clap::Subcommand)]
pub(crate) enum Scenario {
    /// Rank 1 has garbage and another job's messages sent to its own port. Its first message must still be rank 0's.
    ForeignTraffic,
    /// A job of two, whose rank 1 publishes this address as its own, so that rank 0 sends there.
    OtherJob { address: SocketAddrV4 },
}

const GENUINE: [u64; 3] = [1, 2, 3];

impl Scenario {
    /// If this is rank 1 of the other job, imitates Rankwise's PMI calls in start-up and finalize, and returns true.
    pub(crate) fn run_fake_rank(&self, rank: u32) -> bool {
        let (Self::OtherJob { address }, 1) = (self, rank) else { return false };
        let family = (libc::AF_INET as u16).to_ne_bytes();
        let name = [&family[..], &address.port().to_be_bytes(), &address.ip().octets(), &[0; 8]].concat();
        let mut client = rankwise_pmi::connect().unwrap();
        client.hosts().unwrap();
        // One rail, whose network, position and rate are 0, and whose address has this length.
        client.put("address", &[&[1, 0, 0, 0, name.len() as u8], &name[..]].concat()).unwrap();
        // Two in start-up, and one in finalize.
        (0..3).for_each(|_| client.barrier().unwrap());
        client.finalize().unwrap();
        true
    }

    pub(crate) fn run(&self, world: &Arc<Comm>) {
        match (self, world.rank()) {
            (Self::OtherJob { .. }, _) => return Vector::new(&[6, 6, 6], false).send(world, 1, 0),
            (Self::ForeignTraffic, 0) => {
                drop(Vector::blank(0, false).recv(world, Source::Rank(1), None));
                Vector::new(&GENUINE, false).send(world, 1, 0);
            }
            (Self::ForeignTraffic, _) => {
                let address = own_port();
                let sender = std::thread::spawn(move || send_foreign_traffic(address));
                while !sender.is_finished() {
                    assert_eq!(world.iprobe(Source::Any, None).unwrap(), None);
                    std::thread::yield_now();
                }
                sender.join().unwrap();
                Vector::blank(0, false).send(world, 0, 0);
                let mut first = Vector::blank(3, false);
                assert_eq!(first.recv(world, Source::Any, None).error, None);
                first.check(&GENUINE, "the first message");
            }
        }
        check_allreduce(world, 0, 100_000);
    }
}

/// The address on which libfabric listens in this process.
fn own_port() -> SocketAddr {
    let listens = |&fd: &libc::c_int| {
        let (mut flag, mut len) = (0, size_of::<libc::c_int>() as libc::socklen_t);
        // SAFETY: `flag` has room for the `len` bytes that the call may write. A bad descriptor only makes it fail.
        unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_ACCEPTCONN, (&raw mut flag).cast(), &raw mut len) == 0
                && flag == 1
        }
    };
    // SAFETY: the socket is open, and is not closed here.
    let address = |fd| ManuallyDrop::new(unsafe { TcpListener::from_raw_fd(fd) }).local_addr().ok();
    let address = (3..256).filter(listens).find_map(address).unwrap();
    assert!(address.ip().is_loopback());
    address
}

fn send_foreign_traffic(address: SocketAddr) {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = [1, 7, 64, 100_000].map(|len| std::iter::repeat_with(|| random.u8(..)).take(len).collect::<Vec<_>>());
    for garbage in
        noise.iter().map(Vec::as_slice).chain([&b""[..], b"GET / HTTP/1.0\r\n\r\n", &[0; 4096], &[0xff; 4096]])
    {
        let mut stream = TcpStream::connect(address).unwrap();
        // The provider may hang up at any byte.
        let _ = stream.write_all(garbage);
        sleep_briefly();
    }
    let mut other_job = Command::new(std::env::current_exe().unwrap());
    other_job.args(["-n", "2", "other-job", &address.to_string()]).env_remove("RANKWISE_STATS");
    assert!(other_job.status().unwrap().success());
}
