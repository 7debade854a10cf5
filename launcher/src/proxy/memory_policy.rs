//! The NUMA nodes from which a rank's memory comes.

use std::io;

use libc::{c_int, c_ulong};
use serde::{Deserialize, Serialize};

/// A kernel's most NUMA nodes.
const MAX_NODES: usize = 1024;

/// A memory policy of the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryPolicy {
    mode: c_int,
    nodes: [c_ulong; MAX_NODES / c_ulong::BITS as usize],
}

impl MemoryPolicy {
    /// Each page comes from the node on which it is first touched.
    pub const FIRST_TOUCH: Self = Self { mode: libc::MPOL_LOCAL, nodes: [0; _] };

    /// Pages come from these nodes only, and from each in turn if they are `interleaved`. `None` if no kernel has such a node.
    pub fn on_nodes(nodes: &[usize], interleaved: bool) -> Option<Self> {
        let mut this = Self { mode: if interleaved { libc::MPOL_INTERLEAVE } else { libc::MPOL_BIND }, nodes: [0; _] };
        for node in nodes {
            *this.nodes.get_mut(node / c_ulong::BITS as usize)? |= 1 << (node % c_ulong::BITS as usize);
        }
        Some(this)
    }

    /// Makes it the calling thread's policy, which the processes that it starts inherit.
    pub(super) fn apply(&self) -> io::Result<()> {
        // SAFETY: the kernel reads one bit fewer than it is told, which is all of `nodes`.
        match unsafe { libc::syscall(libc::SYS_set_mempolicy, self.mode, self.nodes.as_ptr(), MAX_NODES + 1) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
