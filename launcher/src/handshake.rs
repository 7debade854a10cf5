//! How a proxy finds the server, and how each proves to the other that it has the job's key.
//!
//! The key reaches a proxy on the standard input of the remote shell or `srun`, and never crosses the connection:
//!
//! ```text
//! proxy  → server   its nonce
//! server → proxy    its nonce, HMAC(key, "server", both nonces, the address that was dialled)
//! proxy  → server   its host's number, HMAC(key, that number, both nonces, the address that was dialled)
//! ```
//!
//! Every length is fixed, so an unauthenticated peer cannot make either side allocate.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::time::Duration;

use hmac_sha256::HMAC;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Srun;
use super::protocol::{Decoder, encode};

pub(crate) type JobKey = [u8; 32];
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// All that a proxy needs to join its job.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bootstrap {
    pub(crate) key: JobKey,
    /// The name and number of each host that gets this message. `srun` gives the same one to several.
    pub(crate) hosts: Vec<(String, u32)>,
    /// The server's addresses. From a given host, some may be unreachable or belong to another machine.
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) host_timeout: Duration,
}

impl Bootstrap {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        [encode(&VERSION), encode(self)].concat()
    }

    /// Reads no further than its end, since rank 0's input follows.
    pub(crate) fn read(mut input: impl Read) -> io::Result<Self> {
        match next::<String>(&mut input)? {
            version if version == VERSION => next(&mut input),
            version => Err(io::Error::other(format!("the launcher is version {version:.20}, and this is {VERSION}"))),
        }
    }

    /// The number of the host on which this process runs.
    fn host(&self) -> io::Result<u32> {
        let node = Srun::this_node().unwrap_or_default();
        let ours = self.hosts.iter().find(|(name, _)| self.hosts.len() == 1 || *name == node);
        let unknown = || io::Error::other(format!("SLURMD_NODENAME is {node:?}, which the launcher did not ask for"));
        ours.map(|&(_, number)| number).ok_or_else(unknown)
    }

    /// Tries all the addresses at once, and joins through the first at which the server answers.
    pub(crate) async fn connect(&self) -> io::Result<TcpStream> {
        let host = self.host()?.to_le_bytes();
        let mut attempts: JoinSet<_> =
            self.addresses.iter().map(|&address| connect_to_server(address, self.key)).collect();
        let first = async {
            while let Some(attempt) = attempts.join_next().await {
                if let Ok(Ok(found)) = attempt {
                    return Some(found);
                }
            }
            None
        };
        let Ok(Some((mut stream, handshake))) = timeout(self.host_timeout, first).await else {
            let tried = self.addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(", ");
            return Err(io::Error::other(format!(
                "the launcher answers at none of {tried}; check -iface and firewalls"
            )));
        };
        stream.write_all(&[&host[..], &handshake.proof(&host)].concat()).await?;
        Ok(stream)
    }
}

fn next<T: serde::de::DeserializeOwned>(input: &mut impl Read) -> io::Result<T> {
    let (mut decoder, mut byte) = (Decoder::default(), [0]);
    loop {
        input.read_exact(&mut byte)?;
        decoder.feed(&byte);
        if let Some(message) = decoder.pop()? {
            return Ok(message);
        }
    }
}

async fn connect_to_server(address: SocketAddr, key: JobKey) -> io::Result<(TcpStream, Handshake)> {
    let (mut stream, ours) = (TcpStream::connect(address).await?, random()?);
    stream.set_nodelay(true)?;
    stream.write_all(&ours).await?;
    let handshake = Handshake { key, nonces: [ours, receive(&mut stream).await?], address };
    handshake.check(b"server", &receive(&mut stream).await?)?;
    Ok((stream, handshake))
}

/// The server's side of the handshake. Returns the number of the host that has connected.
pub(crate) async fn authenticate_proxy(stream: &mut TcpStream, key: JobKey) -> io::Result<u32> {
    stream.set_nodelay(true)?;
    let handshake = Handshake { key, nonces: [receive(stream).await?, random()?], address: stream.local_addr()? };
    stream.write_all(&[&handshake.nonces[1][..], &handshake.proof(b"server")].concat()).await?;
    let host = receive(stream).await?;
    handshake.check(&host, &receive(stream).await?)?;
    Ok(u32::from_le_bytes(host))
}

struct Handshake {
    key: JobKey,
    nonces: [[u8; 16]; 2],
    address: SocketAddr,
}

impl Handshake {
    fn transcript(&self, prover: &[u8]) -> Vec<u8> {
        let address = (self.address.ip().to_canonical(), self.address.port());
        encode(&(prover, self.nonces, address)).to_vec()
    }

    fn proof(&self, prover: &[u8]) -> [u8; 32] {
        HMAC::mac(self.transcript(prover), self.key)
    }

    fn check(&self, prover: &[u8], proof: &[u8; 32]) -> io::Result<()> {
        let is_right = HMAC::verify(self.transcript(prover), self.key, proof);
        is_right.then_some(()).ok_or_else(|| io::ErrorKind::PermissionDenied.into())
    }
}

async fn receive<const N: usize>(stream: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(|error| io::Error::other(error.to_string()))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn both_sides_must_have_the_same_key() {
        for (key, is_right) in [([1; 32], true), ([2; 32], false)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let addresses = vec![listener.local_addr().unwrap()];
            let sent =
                Bootstrap { key, hosts: vec![("a".into(), 7)], addresses, host_timeout: Duration::from_secs(60) }
                    .to_bytes();
            let bootstrap = Bootstrap::read(&sent[..]).unwrap();
            let server = async { authenticate_proxy(&mut listener.accept().await.unwrap().0, [1; 32]).await };
            let (host, joined) = tokio::join!(server, bootstrap.connect());
            assert_eq!((host.ok(), joined.is_ok()), (is_right.then_some(7), is_right));
        }
    }

    #[tokio::test]
    async fn the_servers_own_proof_cannot_be_reflected() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let server = async { authenticate_proxy(&mut listener.accept().await.unwrap().0, [1; 32]).await };
        let echo = async {
            client.write_all(&[0; 16]).await.unwrap();
            let answer: [u8; 48] = receive(&mut client).await.unwrap();
            client.write_all(&[b"serv", &answer[16..]].concat()).await.unwrap();
        };
        assert_eq!(tokio::join!(server, echo).0.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
