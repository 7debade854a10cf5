//! What a rank and the launcher that it has started for `MPI_Comm_spawn` say to each other.
//!
//! The launcher is `rankwise spawn`, and its standard input is a socket. The rank sends one [`Request`], behind its length
//! in four bytes. The launcher sends one [`Outcome`] when the new job has ended, and kills that job if the socket closes.

use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

/// The variable that is set for the ranks of a spawned job.
pub const SPAWNED_VARIABLE: &str = "PMI_SPAWNED";
/// The key under which they find [`Request::parent`], as if their rank 0 had put it.
pub const PARENT_KEY: &str = "parent";
/// The variable in which `rankwise run` gives its ranks the path of its executable.
pub const EXECUTABLE_VARIABLE: &str = "PMI_LAUNCHER_PATH";

/// The job to start.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// Its programs, whose ranks are numbered in this order.
    pub programs: Vec<Program>,
    /// How the new ranks reach their parents.
    pub parent: Vec<u8>,
    /// How many slots of the hosts the caller's job and its other children take.
    pub used_slots: u32,
}

/// One program of a [`Request`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// A path, or a name to look for.
    pub path: OsString,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// How many copies to start.
    pub ranks: u32,
    /// Variables to set on top of the caller's.
    pub environment: Vec<(OsString, OsString)>,
    /// The working folder, if not the caller's.
    pub folder: Option<OsString>,
    /// A list of hosts, as for `-hosts`.
    pub hosts: Option<String>,
    /// The path of a host file.
    pub host_file: Option<OsString>,
}

/// How a spawned job has ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// The exit status that `rankwise run` would have.
    pub status: u8,
    /// Why it has failed, unless it has succeeded or its launcher has said so already.
    pub failure: Option<String>,
}

impl Request {
    /// Sends it.
    pub fn write(&self, mut socket: impl Write) -> io::Result<()> {
        let bytes = postcard::to_allocvec(self).expect("text and numbers can be encoded");
        socket.write_all(&[&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat())
    }

    /// Receives one, and reads nothing beyond it.
    pub fn read(mut socket: impl Read) -> io::Result<Self> {
        let (mut length, mut bytes) = ([0; 4], Vec::new());
        socket.read_exact(&mut length)?;
        socket.take(u32::from_le_bytes(length).into()).read_to_end(&mut bytes)?;
        postcard::from_bytes(&bytes).map_err(|_| io::Error::other("the program runs another version of Rankwise"))
    }
}

impl Outcome {
    /// What the launcher sends before it closes the socket.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("text and numbers can be encoded")
    }

    /// The outcome of a launcher that has sent these bytes in all.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let lost = |_| Self { status: 1, failure: Some("its launcher has ended without a word".to_owned()) };
        postcard::from_bytes(bytes).unwrap_or_else(lost)
    }
}
