//! An opened port: its protection domain, its one completion queue and shared receive queue, and its events.

use std::net::Ipv6Addr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr;

use bytemuck::{Pod, Zeroable};
use memmap2::MmapRaw;
use rustix::event::epoll;
use verbs_sys as sys;

use super::choice::{self, PathEnd};
use super::discovery::open_device;
use super::objects::{MemoryRegion, Owned, QueuePair, Work, check, op, text};
use super::port::Port;
use crate::memory::map_for_adapter;
use crate::peer::Cause;
use crate::settings::VerbsSettings;

/// The most receives that are posted in one call.
pub(super) const RECEIVE_BATCH: usize = 16;

/// What a process publishes, so that others can send to its connection manager.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Address {
    pub(super) gid: [u8; 16],
    /// The number and the key of its UD queue pair.
    pub(super) pair: u32,
    pub(super) key: u32,
    pub(super) lid: u16,
    pub(super) mtu: u8,
    /// How many reads of one peer's it serves at once.
    pub(super) reads: u8,
    /// 1 if its port requires a global route header.
    pub(super) requires_grh: u32,
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.lid == 0 { Ipv6Addr::from(self.gid).to_canonical().fmt(f) } else { write!(f, "LID {}", self.lid) }
    }
}

/// Memory of the transport's own, registered once and cut into equal buffers. The fields go in this order.
pub(super) struct Pool {
    pub(super) registration: MemoryRegion,
    memory: MmapRaw,
    stride: usize,
}

impl Pool {
    #[inline]
    pub(super) fn start(&self, buffer: u32) -> *mut u8 {
        let offset = buffer as usize * self.stride;
        assert!(offset + self.stride <= self.memory.len());
        self.memory.as_mut_ptr().wrapping_add(offset)
    }

    #[inline]
    pub(super) fn sge(&self, buffer: u32, len: usize) -> sys::ibv_sge {
        assert!(len <= self.stride, "a frame fits its buffer");
        self.registration.sge(self.start(buffer), len)
    }
}

/// Something that the adapter reports apart from any request.
pub(super) enum Event {
    /// The queue pair with this number has failed.
    QueuePair(u32, Cause),
    /// Nothing works any more.
    Fatal(Cause),
}

/// The fields are in the order in which they must close.
pub(super) struct Adapter {
    shared: Owned<sys::ibv_srq>,
    completions: Owned<sys::ibv_cq>,
    channel: Owned<sys::ibv_comp_channel>,
    domain: Owned<sys::ibv_pd>,
    context: Owned<sys::ibv_context>,
    library: &'static sys::Library,
    pub(super) port: Port,
    /// Watches the completion channel and the events.
    watcher: OwnedFd,
    settings: VerbsSettings,
    /// Whether the next completion will make the channel readable.
    armed: bool,
}

impl Adapter {
    /// The access flag for atomics, unless the adapter has none.
    pub(super) fn atomic_access(&self) -> u32 {
        if self.port.limits.atomic_cap == sys::IBV_ATOMIC_NONE { 0 } else { sys::IBV_ACCESS_REMOTE_ATOMIC }
    }

    /// Opens `port` with room for this many `receives` and `completions`.
    pub(super) fn open(port: Port, settings: &VerbsSettings, receives: u32, completions: u32) -> Result<Self, Cause> {
        let library = sys::load()?;
        let device = open_device(library, &port.device)?;
        let context = device.raw();
        let mut sizes = sys::ibv_srq_init_attr::default();
        (sizes.attr.max_wr, sizes.attr.max_sge) = (receives, 1);
        // SAFETY: each object is made from open ones, which are dropped after it, here and in the structure.
        unsafe {
            let domain = Owned::new((library.alloc_pd)(context), library.dealloc_pd, "allocate a protection domain")?;
            let channel = Owned::new(
                (library.create_comp_channel)(context),
                library.destroy_comp_channel,
                "create a completion channel",
            )?;
            let queue = (library.create_cq)(context, completions as i32, ptr::null_mut(), channel.raw(), 0);
            let completions = Owned::new(queue, library.destroy_cq, "create a completion queue")?;
            let shared = Owned::new(
                (library.create_srq)(domain.raw(), &raw mut sizes),
                library.destroy_srq,
                "create a shared receive queue",
            )?;
            let watcher = watch([(*channel.raw()).fd, (*context).async_fd].map(|fd| BorrowedFd::borrow_raw(fd)));
            let watcher = watcher.map_err(|errno| format!("cannot watch its events: {errno}"))?;
            let (context, settings) = (device, settings.clone());
            Ok(Self { shared, completions, channel, domain, context, library, port, watcher, settings, armed: false })
        }
    }

    /// The result must be dropped before the adapter.
    pub(super) fn register(&self, start: *mut u8, len: usize, access: u32) -> Result<MemoryRegion, Cause> {
        // SAFETY: the transport drops its adapter last.
        unsafe { MemoryRegion::new(self.library, self.domain.raw(), start, len, access) }
    }

    /// The result must be dropped before the adapter, and after any queue pair that may use it.
    pub(super) fn pool(&self, buffers: u32, stride: usize, access: u32) -> Result<Pool, Cause> {
        let memory = map_for_adapter(buffers as usize * stride).map_err(|error| error.to_string())?;
        let registration = self.register(memory.as_mut_ptr(), memory.len(), access | sys::IBV_ACCESS_LOCAL_WRITE)?;
        Ok(Pool { registration, memory, stride })
    }

    /// A queue pair in its initial state: RC on the shared receive queue, or else UD with the Q_Key `key`.
    pub(super) fn create_queue_pair(&self, cap: sys::ibv_qp_cap, key: Option<u32>) -> Result<QueuePair, Cause> {
        let (qp_type, srq) =
            if key.is_some() { (sys::IBV_QPT_UD, ptr::null_mut()) } else { (sys::IBV_QPT_RC, self.shared.raw()) };
        let (send_cq, recv_cq) = (self.completions.raw(), self.completions.raw());
        let attributes = sys::ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, ..Default::default() };
        // SAFETY: the transport drops its adapter last.
        let pair = unsafe { QueuePair::new(self.library, self.domain.raw(), attributes) }?;
        let initial = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_INIT,
            pkey_index: self.port.pkey_index,
            port_num: self.port.number,
            qkey: key.unwrap_or(0),
            qp_access_flags: sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE | self.atomic_access(),
            ..Default::default()
        };
        let own = if key.is_some() { sys::IBV_QP_QKEY } else { sys::IBV_QP_ACCESS_FLAGS };
        pair.enter(initial, sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | own)?;
        Ok(pair)
    }

    /// The path to `peer`: by LID where that is enough, and otherwise by GID.
    pub(super) fn address_attributes(&self, peer: &Address) -> sys::ibv_ah_attr {
        let port = &self.port;
        let grh = sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: peer.gid },
            flow_label: 0,
            sgid_index: port.gid().index,
            hop_limit: 64,
            traffic_class: self.settings.traffic_class,
        };
        let far_end = PathEnd { gid: peer.gid, requires_grh: peer.requires_grh != 0 };
        let is_global = choice::is_global(port.path_end(), far_end, self.settings.traffic_class).into();
        sys::ibv_ah_attr {
            grh,
            dlid: peer.lid,
            sl: self.settings.service_level,
            is_global,
            port_num: port.number,
            ..Default::default()
        }
    }

    /// The result must be dropped before the adapter.
    pub(super) fn create_address_handle(&self, peer: &Address) -> Result<Owned<sys::ibv_ah>, Cause> {
        let library = self.library;
        // SAFETY: the transport drops its adapter last.
        unsafe {
            Owned::new(
                (library.create_ah)(self.domain.raw(), &mut self.address_attributes(peer)),
                library.destroy_ah,
                "find a route",
            )
        }
    }

    /// Posts a receive into each of these `buffers` of `pool`, in one call. They are 1 to [`RECEIVE_BATCH`].
    ///
    /// # Safety
    /// The pool outlives every queue pair that receives through the shared queue, and nothing else uses the buffers.
    pub(super) unsafe fn post_receives(&self, pool: &Pool, buffers: &[u32]) -> Result<(), Cause> {
        let mut batch = [(sys::ibv_recv_wr::default(), sys::ibv_sge::default()); RECEIVE_BATCH];
        let mut next = ptr::null_mut();
        for ((request, sge), &buffer) in batch[..buffers.len()].iter_mut().zip(buffers) {
            *sge = pool.sge(buffer, pool.stride);
            *request = sys::ibv_recv_wr { wr_id: Work::Frame(buffer).id(), next, sg_list: sge, num_sge: 1 };
            next = request;
        }
        // SAFETY: the queue is open, the list outlives the call, and the buffers stay valid until their receives complete.
        check(unsafe { op!(self.shared.raw(), post_srq_recv(next, &mut ptr::null_mut())) }, "post a receive")
    }

    #[inline]
    pub(super) fn poll<'a>(
        &self,
        room: &'a mut [std::mem::MaybeUninit<sys::ibv_wc>],
    ) -> Result<&'a [sys::ibv_wc], Cause> {
        // SAFETY: the queue is open, and fills as many entries as it returns.
        unsafe {
            let count = op!(self.completions.raw(), poll_cq(room.len() as i32, room.as_mut_ptr().cast()));
            check(count.min(0), "poll the completion queue")
                .map(|()| std::slice::from_raw_parts(room.as_ptr().cast(), count as usize))
        }
    }

    pub(super) fn describe(&self, status: sys::ibv_wc_status) -> Cause {
        // SAFETY: it takes any status, and returns a static string.
        unsafe { text((self.library.wc_status_str)(status)) }
    }

    /// Asks for the next completion to make [`fd`](Self::fd) readable. Poll once more after this, and then sleep.
    pub(super) fn arm(&mut self) {
        let (library, mut queue) = (self.library, ptr::null_mut());
        // SAFETY: the channel does not block, and each event that it gives is acknowledged.
        unsafe {
            while (library.get_cq_event)(self.channel.raw(), &raw mut queue, &mut ptr::null_mut()) == 0 {
                (library.ack_cq_events)(queue, 1);
                self.armed = false;
            }
            self.armed = self.armed || op!(self.completions.raw(), req_notify_cq(0)) == 0;
        }
    }

    /// What to sleep on, if [`arm`](Self::arm) worked.
    pub(super) fn fd(&self) -> Option<RawFd> {
        self.armed.then(|| self.watcher.as_raw_fd())
    }

    /// The next event that is a failure. A port that goes down may come back; if not, its requests fail.
    pub(super) fn next_event(&self) -> Option<Event> {
        let (library, mut event) = (self.library, sys::ibv_async_event::default());
        // SAFETY: the descriptor does not block, each event is acknowledged, and those about a queue pair name one.
        unsafe {
            while (library.get_async_event)(self.context.raw(), &raw mut event) == 0 {
                let cause =
                    format!("{} reports: {}", self.port.device, text((library.event_type_str)(event.event_type)));
                tracing::info!(cause, "asynchronous event");
                let failure = match event.event_type {
                    sys::IBV_EVENT_QP_FATAL | sys::IBV_EVENT_QP_REQ_ERR | sys::IBV_EVENT_QP_ACCESS_ERR => {
                        Some(Event::QueuePair((*event.element.qp).qp_num, cause))
                    }
                    sys::IBV_EVENT_DEVICE_FATAL | sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR => {
                        Some(Event::Fatal(cause))
                    }
                    _ => None,
                };
                (library.ack_async_event)(&raw mut event);
                if failure.is_some() {
                    return failure;
                }
            }
        }
        None
    }
}

fn watch(fds: [BorrowedFd; 2]) -> rustix::io::Result<OwnedFd> {
    let watcher = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for fd in fds {
        rustix::io::ioctl_fionbio(fd, true)?;
        epoll::add(&watcher, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    }
    Ok(watcher)
}
