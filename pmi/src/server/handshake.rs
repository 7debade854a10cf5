//! How a proxy finds the keeper, and how each proves to the other that it has the job's key.
//!
//! The key reaches a proxy on the standard input of the remote shell or `srun`, and never crosses the connection:
//!
//! ```text
//! proxy  → keeper   its nonce
//! keeper → proxy    its nonce, HMAC(key, "keeper", both nonces, the address that was dialled)
//! proxy  → keeper   its host's number, HMAC(key, that number, both nonces, the address that was dialled)
//! ```
//!
//! Every length is fixed, so a stranger's bytes size nothing.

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

pub(super) type Key = [u8; 32];
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// All that a proxy needs to join its job.
#[derive(Serialize, Deserialize)]
pub(super) struct Invitation {
    pub(super) key: Key,
    /// The name and number of each host that gets this invitation. `srun` gives the same one to several.
    pub(super) hosts: Vec<(String, u32)>,
    /// The keeper's, some of which may lead nowhere or to somebody else.
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) limit: Duration,
}

impl Invitation {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        [encode(&VERSION), encode(self)].concat()
    }

    /// Reads no further than its end, since rank 0's input follows.
    pub(super) fn read(mut input: impl Read) -> io::Result<Self> {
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

    /// Tries all the addresses at once, and joins through the first at which the keeper answers.
    pub(super) async fn accept(&self) -> io::Result<TcpStream> {
        let host = self.host()?.to_le_bytes();
        let mut attempts: JoinSet<_> = self.addresses.iter().map(|&address| find_keeper(address, self.key)).collect();
        let first = async {
            while let Some(attempt) = attempts.join_next().await {
                if let Ok(Ok(found)) = attempt {
                    return Some(found);
                }
            }
            None
        };
        let Ok(Some((mut stream, session))) = timeout(self.limit, first).await else {
            let tried = self.addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(", ");
            return Err(io::Error::other(format!(
                "the launcher answers at none of {tried}; check -iface and firewalls"
            )));
        };
        stream.write_all(&[&host[..], &session.proof(&host)].concat()).await?;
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

async fn find_keeper(address: SocketAddr, key: Key) -> io::Result<(TcpStream, Session)> {
    let (mut stream, ours) = (TcpStream::connect(address).await?, random()?);
    stream.set_nodelay(true)?;
    stream.write_all(&ours).await?;
    let session = Session { key, nonces: [ours, receive(&mut stream).await?], address };
    session.check(b"keeper", &receive(&mut stream).await?)?;
    Ok((stream, session))
}

/// The keeper's side. Returns the number of the host that has called.
pub(super) async fn admit(stream: &mut TcpStream, key: Key) -> io::Result<u32> {
    stream.set_nodelay(true)?;
    let session = Session { key, nonces: [receive(stream).await?, random()?], address: stream.local_addr()? };
    stream.write_all(&[&session.nonces[1][..], &session.proof(b"keeper")].concat()).await?;
    let host = receive(stream).await?;
    session.check(&host, &receive(stream).await?)?;
    Ok(u32::from_le_bytes(host))
}

struct Session {
    key: Key,
    nonces: [[u8; 16]; 2],
    address: SocketAddr,
}

impl Session {
    fn transcript(&self, speaker: &[u8]) -> Vec<u8> {
        let address = (self.address.ip().to_canonical(), self.address.port());
        encode(&(speaker, self.nonces, address)).to_vec()
    }

    fn proof(&self, speaker: &[u8]) -> [u8; 32] {
        HMAC::mac(self.transcript(speaker), self.key)
    }

    fn check(&self, speaker: &[u8], proof: &[u8; 32]) -> io::Result<()> {
        let is_right = HMAC::verify(self.transcript(speaker), self.key, proof);
        is_right.then_some(()).ok_or_else(|| io::ErrorKind::PermissionDenied.into())
    }
}

async fn receive<const N: usize>(stream: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

pub(super) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(|error| io::Error::other(error.to_string()))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn only_the_same_key_is_admitted_or_trusted() {
        for (key, is_right) in [([1; 32], true), ([2; 32], false)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let addresses = vec![listener.local_addr().unwrap()];
            let sent =
                Invitation { key, hosts: vec![("a".into(), 7)], addresses, limit: Duration::from_secs(60) }.to_bytes();
            let invitation = Invitation::read(&sent[..]).unwrap();
            let keeper = async { admit(&mut listener.accept().await.unwrap().0, [1; 32]).await };
            let (host, joined) = tokio::join!(keeper, invitation.accept());
            assert_eq!((host.ok(), joined.is_ok()), (is_right.then_some(7), is_right));
        }
    }

    #[tokio::test]
    async fn the_keepers_own_proof_admits_nobody() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut caller = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let keeper = async { admit(&mut listener.accept().await.unwrap().0, [1; 32]).await };
        let echo = async {
            caller.write_all(&[0; 16]).await.unwrap();
            let answer: [u8; 48] = receive(&mut caller).await.unwrap();
            caller.write_all(&[b"keep", &answer[16..]].concat()).await.unwrap();
        };
        assert_eq!(tokio::join!(keeper, echo).0.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
