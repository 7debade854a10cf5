//! How deep the transport's queues are, from the job's size, the adapter's limits and the locked-memory limit.

use verbs_sys as sys;

use super::{connection_manager, queue_pair};

/// The size of a buffer for one frame.
pub(super) const BUFFER_BYTES: usize = 8 << 10;
/// The buffers in the send pool, and the fewest in the shared receive queue, where the limits allow it.
const BUFFERS: u32 = 128;
/// The most in the shared receive queue, which is 8 MiB.
const MOST_RECEIVES: u32 = 1024;
/// The most receives for connection requests.
const MOST_REQUEST_RECEIVES: u32 = 4096;
/// The most signalled work requests in flight.
const MOST_SIGNALLED: u32 = 2048;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Sizes {
    pub(super) send_buffers: u32,
    /// The depth of the shared receive queue. A sender that finds it empty waits for the RNR timer.
    pub(super) receives: u32,
    /// The receives for connection requests. A request that finds none is dropped, and repeated after a pause.
    pub(super) request_receives: u32,
    pub(super) signalled: u32,
    pub(super) completions: u32,
}

impl Sizes {
    /// `lockable` is the limit on locked memory, if there is one. Each pool takes at most a quarter of it.
    pub(super) fn new(limits: &sys::ibv_device_attr, lockable: Option<usize>, processes: u32) -> Self {
        let affordable = lockable.map_or(u32::MAX, |bytes| (bytes / 4 / BUFFER_BYTES).try_into().unwrap_or(u32::MAX));
        let (affordable, peers, most_completions) = (affordable.max(16), processes - 1, limits.max_cqe as u32);
        // Every peer may have a whole send queue on its way.
        let receives = peers.saturating_mul(queue_pair::DEPTH).clamp(BUFFERS, MOST_RECEIVES);
        let receives = receives.min(affordable).min(limits.max_srq_wr as u32).min(most_completions / 4);
        // A request takes about a sixtieth of a buffer.
        let request_receives = peers.min(affordable.saturating_mul(8)).min(most_completions / 4);
        let request_receives =
            request_receives.clamp(connection_manager::SEND_SLOTS, MOST_REQUEST_RECEIVES).min(limits.max_qp_wr as u32);
        // A queue pair that fails completes its unsignalled requests too.
        let reserved = receives + request_receives + connection_manager::SEND_SLOTS + 4 * queue_pair::DEPTH;
        let signalled = most_completions.saturating_sub(reserved).clamp(1, MOST_SIGNALLED);
        Self {
            send_buffers: BUFFERS.min(affordable),
            receives,
            request_receives,
            signalled,
            completions: reserved + signalled,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(work_requests: i32, max_cqe: i32) -> sys::ibv_device_attr {
        sys::ibv_device_attr { max_srq_wr: work_requests, max_qp_wr: work_requests, max_cqe, ..Default::default() }
    }

    #[test]
    fn receives_grow_with_the_job() {
        let sizes = [1, 2, 8, 500, 100_000].map(|processes| Sizes::new(&limits(32767, 1 << 22), None, processes));
        assert_eq!(sizes.each_ref().map(|sizes| sizes.receives), [128, 128, 448, 1024, 1024]);
        assert_eq!(sizes.each_ref().map(|sizes| sizes.request_receives), [64, 64, 64, 499, 4096]);
    }

    #[test]
    fn a_large_job_keeps_within_the_limits() {
        for lockable in [1 << 20, 8 << 20] {
            let sizes = Sizes::new(&limits(32767, 1 << 22), Some(lockable), 100_000);
            assert!((sizes.receives + sizes.send_buffers) as usize * BUFFER_BYTES <= lockable / 2, "{sizes:?}");
            assert!(sizes.request_receives as usize * connection_manager::SLOT_BYTES <= lockable / 16, "{sizes:?}");
        }
        let sizes = Sizes::new(&limits(256, 2048), None, 100_000);
        assert!(sizes.receives <= 256 && sizes.request_receives <= 256 && sizes.completions <= 2048, "{sizes:?}");
    }
}
