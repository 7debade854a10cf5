//! How deep a rail's queues are and how many queue pairs it keeps, from the job's size, the adapter's limits and the locked-memory limit.

use verbs_sys as sys;

use super::{connection_manager, queue_pair};

/// The size of a buffer for one frame.
pub(super) const BUFFER_BYTES: usize = 8 << 10;
/// The buffers in the send pool, and the fewest in the shared receive queue, where the limits allow it.
const BUFFERS: u32 = 128;
/// The most in the shared receive queues of all a rank's rails, which is 8 MiB.
const MOST_RECEIVES: u32 = 1024;
/// About what an RC queue pair pins: mlx5 takes 512 bytes for each place in a send queue with our inline size.
const QUEUE_PAIR_BYTES: usize = 40 << 10;
/// The most receives for the connection manager.
const MOST_DATAGRAM_RECEIVES: u32 = 4096;
/// The most signalled work requests in flight.
const MOST_SIGNALLED: u32 = 2048;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Sizes {
    pub(super) send_buffers: u32,
    /// The depth of the shared receive queue. A sender that finds it empty waits for the RNR timer.
    pub(super) receives: u32,
    /// The receives of the connection manager. A datagram that finds none is dropped, and repeated after a pause.
    pub(super) datagram_receives: u32,
    pub(super) signalled: u32,
    pub(super) completions: u32,
    /// The most RC queue pairs.
    pub(super) connections: usize,
}

/// Who shares what a rail needs.
#[derive(Clone, Copy)]
pub(in crate::transport) struct Sharing {
    pub(in crate::transport) processes: u32,
    /// Each of them may use every adapter.
    pub(in crate::transport) processes_on_host: u32,
    /// How many rails this process opens.
    pub(in crate::transport) rails: u32,
    /// The process's limit on locked memory, if there is one.
    pub(in crate::transport) lockable: Option<usize>,
    /// The user's limit on the process's queue pairs.
    pub(in crate::transport) connections: Option<u32>,
}

impl Sizes {
    /// Each pool takes at most a quarter of the rail's share of the locked memory, and so do the queue pairs.
    pub(super) fn new(limits: &sys::ibv_device_attr, sharing: Sharing) -> Self {
        let Sharing { processes, processes_on_host, rails, .. } = sharing;
        let lockable = sharing.lockable.map(|bytes| bytes / rails as usize);
        // A quarter of the adapter's queue pairs is left to file systems and to the connection managers.
        let of_adapter = (limits.max_qp as u32 / 4 * 3 / processes_on_host) as usize;
        let automatic = lockable.map_or(of_adapter, |bytes| of_adapter.min(bytes / 4 / QUEUE_PAIR_BYTES));
        let connections = sharing.connections.map_or(automatic, |limit| (limit / rails) as usize).max(2);
        let affordable = lockable.map_or(u32::MAX, |bytes| (bytes / 4 / BUFFER_BYTES).try_into().unwrap_or(u32::MAX));
        let (affordable, peers, most_completions) = (affordable.max(16), processes - 1, limits.max_cqe as u32);
        // Every peer may have a whole send queue on its way.
        let receives = peers.saturating_mul(queue_pair::DEPTH).clamp(BUFFERS, (MOST_RECEIVES / rails).max(2 * BUFFERS));
        let receives = receives.min(affordable).min(limits.max_srq_wr as u32).min(most_completions / 4);
        // A datagram takes about a sixtieth of a buffer.
        let datagram_receives = peers.min(affordable.saturating_mul(8)).min(most_completions / 4);
        let datagram_receives = datagram_receives
            .clamp(connection_manager::SEND_SLOTS, MOST_DATAGRAM_RECEIVES)
            .min(limits.max_qp_wr as u32);
        // A queue pair that fails completes its unsignalled requests too.
        let reserved = receives + datagram_receives + connection_manager::SEND_SLOTS + 4 * queue_pair::DEPTH;
        let signalled = most_completions.saturating_sub(reserved).clamp(1, MOST_SIGNALLED);
        Self {
            send_buffers: BUFFERS.min(affordable),
            receives,
            datagram_receives,
            signalled,
            completions: reserved + signalled,
            connections,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(work_requests: i32, max_cqe: i32) -> sys::ibv_device_attr {
        sys::ibv_device_attr {
            max_srq_wr: work_requests,
            max_qp_wr: work_requests,
            max_cqe,
            max_qp: 131_072,
            ..Default::default()
        }
    }

    fn job(processes: u32, lockable: Option<usize>) -> Sharing {
        Sharing { processes, processes_on_host: processes.min(128), rails: 1, lockable, connections: None }
    }

    /// docs/performance.md works with these figures.
    #[test]
    fn the_ranks_of_a_host_share_the_queue_pairs_of_its_adapters() {
        let sizes = |sharing| Sizes::new(&limits(32767, 1 << 22), sharing);
        let large = job(4096, None);
        let Sizes { send_buffers, receives, datagram_receives, completions, connections, .. } = sizes(large);
        assert_eq!((send_buffers, receives, datagram_receives, completions, connections), (128, 1024, 4095, 7487, 768));
        assert_eq!(sizes(Sharing { rails: 4, ..large }).receives, 256);
        assert_eq!(sizes(job(4096, Some(8 << 20))).connections, 51);
        assert_eq!(sizes(Sharing { connections: Some(9), rails: 2, ..large }).connections, 4);
    }

    #[test]
    fn receives_grow_with_the_job() {
        let sizes = [1, 2, 8, 500, 100_000].map(|processes| Sizes::new(&limits(32767, 1 << 22), job(processes, None)));
        assert_eq!(sizes.each_ref().map(|sizes| sizes.receives), [128, 128, 448, 1024, 1024]);
        assert_eq!(sizes.each_ref().map(|sizes| sizes.datagram_receives), [64, 64, 64, 499, 4096]);
    }

    #[test]
    fn a_large_job_keeps_within_the_limits() {
        for lockable in [1 << 20, 8 << 20] {
            let sizes = Sizes::new(&limits(32767, 1 << 22), job(100_000, Some(lockable)));
            assert!((sizes.receives + sizes.send_buffers) as usize * BUFFER_BYTES <= lockable / 2, "{sizes:?}");
            assert!(sizes.datagram_receives as usize * connection_manager::SLOT_BYTES <= lockable / 16, "{sizes:?}");
        }
        let sizes = Sizes::new(&limits(256, 2048), job(100_000, None));
        assert!(sizes.receives <= 256 && sizes.datagram_receives <= 256 && sizes.completions <= 2048, "{sizes:?}");
    }
}
