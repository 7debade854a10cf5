//! One RDM endpoint with its domain, completion queue and address vector.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr;

use libfabric_sys as sys;

use super::fid::{Fid, Info, call, describe, text};
use crate::error::Error;
use crate::os::Launcher;
use crate::peer::{Addresses, Cause, PeerId, PerPeer};
use crate::transport::{JobKey, Token};

/// What an operation is for, which its completion leads back to.
#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    Receive {
        buffer: usize,
    },
    Send {
        buffer: usize,
        peer: PeerId,
    },
    /// A frame whose header is in the buffer, and whose payload is a caller's.
    ZeroCopyFrame {
        buffer: usize,
        peer: PeerId,
        token: Token,
    },
    /// A read, a write, an atomic, or a tagged send or receive.
    ZeroCopy {
        token: Token,
    },
    /// Such an operation that was ended without its completion, which may yet come.
    Released,
    Collective {
        group: usize,
    },
}

/// An operation's context. The provider may use the first field until the operation completes, so it must not move.
#[repr(C)]
pub(super) struct Context {
    provider: sys::fi_context2,
    pub(super) purpose: Purpose,
}

// SAFETY: the provider's words are only ever touched by the provider, under the device's lock.
unsafe impl Send for Context {}

impl Context {
    pub(super) fn new(purpose: Purpose) -> Self {
        Self { provider: sys::fi_context2::default(), purpose }
    }

    pub(super) fn raw(&mut self) -> *mut c_void {
        ptr::from_mut(self).cast()
    }
}

/// Registered memory.
pub(crate) struct MemoryRegion(Fid<sys::fid_mr>);

impl MemoryRegion {
    pub(super) fn key(&self) -> u64 {
        // SAFETY: the region is open.
        unsafe { (*self.0.raw()).key }
    }

    /// The descriptor for operations on memory that may need none.
    pub(super) fn descriptor(registration: Option<&Self>) -> *mut c_void {
        // SAFETY: the region is open.
        registration.map_or(ptr::null_mut(), |registration| unsafe { (*registration.0.raw()).mem_desc })
    }
}

/// The fields are in the order in which they must close.
pub(super) struct Endpoint {
    /// `None` once shut.
    endpoint: Option<Fid<sys::fid_ep>>,
    pub(super) events: Option<Fid<sys::fid_eq>>,
    completions: Fid<sys::fid_cq>,
    pub(super) vector: Fid<sys::fid_av>,
    pub(super) domain: Fid<sys::fid_domain>,
    fabric: Fid<sys::fid_fabric>,
    pub(super) info: Info,
    wait_fd: Option<RawFd>,
    /// The addresses that processes have published, this one's included.
    pub(super) addresses: Addresses,
    /// Each peer's place in the address vector, once it has been inserted.
    inserted: PerPeer<sys::fi_addr_t>,
    launcher: Launcher,
    pub(super) key: JobKey,
    /// Where the provider lets us choose the keys of registrations, they begin where no outsider would guess.
    next_key: u64,
}

impl Endpoint {
    /// Opens it, with an address vector that is sized for the job. `sleeps` asks for a wait descriptor.
    pub(super) fn open(mut info: Info, sleeps: bool, launcher: Launcher, key: JobKey) -> Result<Self, Error> {
        // PSM needs a UUID that no other job on the host has or has had, and takes it as the authorization key.
        let variable = format!("FI_{}_UUID", info.provider().to_uppercase());
        if ["psm2", "psm3"].contains(&info.provider()) && std::env::var_os(variable).is_none() {
            info.set_auth_key(bytemuck::bytes_of(&[key.derive(3), key.derive(4)]));
        }
        let failed = |step: &'static str| {
            let info = &info;
            move |code: i32| {
                let (provider, interface, why) =
                    (info.provider(), info.interface(), describe(info.library, code.into()));
                let remedy = if step == "fi_domain" && info.has(sys::FI_COLLECTIVE) {
                    "its collectives need the off_coll provider; allow that in FI_PROVIDER, or set RANKWISE_OFFLOAD=off"
                } else {
                    "run with FI_LOG_LEVEL=warn for its reason, or choose another with FI_PROVIDER"
                };
                Error::Setup(format!(
                    "libfabric's {provider} provider cannot open {interface}: {step}: {why}; {remedy}"
                ))
            }
        };
        let check = |step, code| if code == 0 { Ok(()) } else { Err(failed(step)(code)) };
        let none = ptr::null_mut();

        // SAFETY: each call is given open objects and attributes that outlive it, and stores a new object.
        let (fabric, domain, vector, endpoint) = unsafe {
            let fabric = Fid::open(|out| (info.library.fabric)(info.get().fabric_attr, out, none))
                .map_err(failed("fi_fabric"))?;
            let domain =
                Fid::open(|out| call!(fabric.raw(), ops.domain(info.raw(), out, none))).map_err(failed("fi_domain"))?;
            let mut attributes =
                sys::fi_av_attr { type_: info.domain().av_type, count: launcher.size as usize, ..Default::default() };
            let vector = Fid::open(|out| call!(domain.raw(), ops.av_open(&raw mut attributes, out, none)));
            let endpoint = Fid::open(|out| call!(domain.raw(), ops.endpoint(info.raw(), out, none)));
            (fabric, domain, vector, endpoint)
        };
        let (vector, endpoint) = (vector.map_err(failed("fi_av_open"))?, endpoint.map_err(failed("fi_endpoint"))?);
        let (completions, wait_fd) = open_queue(&domain, &info, sleeps).map_err(failed("fi_cq_open"))?;
        let events = info.has(sys::FI_COLLECTIVE).then(|| {
            let mut attributes = sys::fi_eq_attr { wait_obj: sys::FI_WAIT_NONE, ..Default::default() };
            // SAFETY: the fabric is open, and the attributes outlive the call.
            unsafe { Fid::open(|out| call!(fabric.raw(), ops.eq_open(&raw mut attributes, out, none))) }
        });
        let events = events.transpose().map_err(failed("fi_eq_open"))?;

        let bound = [
            endpoint.bind(&vector, 0),
            endpoint.bind(&completions, sys::FI_TRANSMIT | sys::FI_RECV),
            events.as_ref().map_or(0, |events| endpoint.bind(events, 0)),
        ];
        let mut name = [0u8; 256];
        let mut len = name.len();
        let ready = bound.into_iter().try_for_each(|code| check("fi_ep_bind", code)).and_then(|()| {
            check("fi_enable", endpoint.enable())?;
            // SAFETY: `len` is the buffer's size.
            check("fi_getname", unsafe { call!(endpoint.raw(), cm.getname(name.as_mut_ptr().cast(), &raw mut len)) })
        });
        let endpoint = Some(endpoint);
        let mut opened = Self {
            endpoint,
            events,
            completions,
            vector,
            domain,
            fabric,
            info,
            wait_fd,
            addresses: Addresses::default(),
            inserted: PerPeer::default(),
            launcher,
            key,
            next_key: key.derive(1),
        };
        ready?;
        opened.addresses.insert(PeerId::of_rank(opened.launcher.rank), Ok(name[..len].to_vec()));
        Ok(opened)
    }

    /// It is null once shut, which happens only as the transport is dropped.
    #[inline]
    pub(super) fn raw(&self) -> *mut sys::fid_ep {
        self.endpoint.as_ref().map_or(ptr::null_mut(), Fid::raw)
    }

    /// Closes the endpoint alone, after which the provider touches no buffer and no context. cxi refuses that while any
    /// region is bound to it, so call it again once those have gone.
    pub(super) fn shut(&mut self) {
        self.endpoint = self.endpoint.take().and_then(Fid::close_unless_busy);
    }

    /// Whether the provider has both atomics that Rankwise uses, on integers of 64 bits.
    pub(super) fn has_atomics(&self) -> bool {
        let mut count = 0;
        // SAFETY: an endpoint with the capability has the operations, which store one count.
        self.info.has(sys::FI_ATOMIC)
            && unsafe {
                call!(self.raw(), atomic.readwritevalid(sys::FI_UINT64, sys::FI_SUM, &raw mut count)) == 0
                    && call!(self.raw(), atomic.compwritevalid(sys::FI_UINT64, sys::FI_CSWAP, &raw mut count)) == 0
            }
    }

    /// Ends the job.
    pub(super) fn abort(&self, message: &str) -> ! {
        self.launcher.abort(1, Some(message))
    }

    pub(super) fn describe(&self, code: i64) -> Cause {
        describe(self.info.library, code)
    }

    /// Whether an operation was posted, from its return code. Lack of room is no error.
    #[inline]
    pub(super) fn posted(&self, code: isize) -> Result<bool, Cause> {
        match code {
            0 => Ok(true),
            _ if code == -sys::FI_EAGAIN as isize => Ok(false),
            _ => Err(self.describe(code as i64)),
        }
    }

    /// The provider's name for `peer`, or `None` while its address is being fetched.
    #[inline]
    pub(super) fn address(&mut self, peer: PeerId) -> Result<Option<sys::fi_addr_t>, Cause> {
        match self.inserted.get(peer) {
            Some(&address) => Ok(Some(address)),
            None => self.insert_address(peer),
        }
    }

    #[cold]
    fn insert_address(&mut self, peer: PeerId) -> Result<Option<sys::fi_addr_t>, Cause> {
        let Some(name) = self.addresses.resolve(peer)? else { return Ok(None) };
        let mut address = sys::FI_ADDR_NOTAVAIL;
        // SAFETY: the name is one address of this provider's format, as start-up has agreed.
        match unsafe {
            call!(self.vector.raw(), ops.insert(name.as_ptr().cast(), 1, &raw mut address, 0, ptr::null_mut()))
        } {
            1 => Ok(Some(*self.inserted.entry(peer).insert(address))),
            code => {
                Err(format!("its address {} is refused: {}", self.describe_address(peer), self.describe(code.into())))
            }
        }
    }

    /// A process's address, for people.
    pub(super) fn describe_address(&self, peer: PeerId) -> String {
        let Some(name) = self.addresses.known(peer) else { return "an unknown address".to_owned() };
        let mut room = [0; 256];
        let mut len = room.len() - 1;
        // SAFETY: the name is a whole address, and the buffer stays terminated.
        unsafe {
            call!(self.vector.raw(), ops.straddr(name.as_ptr().cast(), room.as_mut_ptr(), &raw mut len));
            text(room.as_ptr()).to_owned()
        }
    }

    /// Registers `len` bytes at `start` if `access` is remote or the provider wants local buffers registered too.
    pub(super) fn register(&mut self, start: *mut u8, len: usize, access: u64) -> Result<Option<MemoryRegion>, Cause> {
        if access & (sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE) == 0 && !self.info.needs(sys::FI_MR_LOCAL) {
            return Ok(None);
        }
        let key_bits = 8 * self.info.domain().mr_key_size.clamp(1, 8);
        self.next_key = self.next_key.wrapping_add(1) & u64::MAX >> (64 - key_bits);
        let key = self.next_key;
        // SAFETY: the domain is open; registering reads and writes nothing.
        let region = unsafe {
            Fid::open(|out| {
                call!(self.domain.raw(), mr.reg(start.cast(), len, access, 0, key, 0, out, ptr::null_mut()))
            })
        };
        let region = region.map_err(|code| self.describe(code.into()))?;
        if let Some(endpoint) = self.endpoint.as_ref().filter(|_| self.info.needs(sys::FI_MR_ENDPOINT)) {
            let code = match region.bind(endpoint, 0) {
                0 => region.enable(),
                code => code,
            };
            if code != 0 {
                return Err(self.describe(code.into()));
            }
        }
        Ok(Some(MemoryRegion(region)))
    }

    /// Reads completions into `room`. The error is a code for [`read_failure`](Self::read_failure).
    #[inline(always)]
    pub(super) fn read<'a>(
        &mut self,
        room: &'a mut [MaybeUninit<sys::fi_cq_msg_entry>],
    ) -> Result<&'a [sys::fi_cq_msg_entry], isize> {
        // SAFETY: the queue was opened for entries of this format.
        match unsafe { call!(self.completions.raw(), ops.read(room.as_mut_ptr().cast(), room.len())) } {
            // SAFETY: the provider has filled that many, and no more than there are.
            count @ 1.. => Ok(unsafe { std::slice::from_raw_parts(room.as_ptr().cast(), count as usize) }),
            code if [0, sys::FI_EAGAIN, libc::EINTR].map(|code| -code as isize).contains(&code) => Ok(&[]),
            code => Err(code),
        }
    }

    /// One failed operation's context and cause.
    #[cold]
    pub(super) fn read_failure(&mut self, code: isize) -> (*mut c_void, Cause) {
        let mut entry = sys::fi_cq_err_entry::default();
        // SAFETY: the entry is of the size that API 1.17 gives it, and asks for no error data.
        match unsafe { call!(self.completions.raw(), ops.readerr(&raw mut entry, 0)) } {
            1 => (entry.op_context, format!("{} ({})", self.describe(entry.err.into()), self.detail(&entry))),
            _ => (ptr::null_mut(), self.describe(code as i64)),
        }
    }

    /// The provider's own words for a failure.
    fn detail(&self, entry: &sys::fi_cq_err_entry) -> String {
        let mut room = [0; 128];
        // SAFETY: the entry is the last that was read, and the result is a C string in `room` or of the provider's.
        unsafe {
            text(call!(
                self.completions.raw(),
                ops.strerror(entry.prov_errno, entry.err_data, room.as_mut_ptr(), room.len() - 1)
            ))
        }
        .to_owned()
    }

    /// The descriptor to sleep on: `None` if there is none, and an error if something is ready already.
    pub(super) fn arm(&mut self) -> Result<Option<RawFd>, ()> {
        let mut queue = self.completions.fid();
        // SAFETY: the queue is open and has a wait descriptor.
        if self.wait_fd.is_some() && unsafe { call!(self.fabric.raw(), ops.trywait(&raw mut queue, 1)) } != 0 {
            return Err(());
        }
        Ok(self.wait_fd)
    }
}

fn open_queue(
    domain: &Fid<sys::fid_domain>,
    info: &Info,
    sleeps: bool,
) -> Result<(Fid<sys::fid_cq>, Option<RawFd>), i32> {
    let open = |wait_obj| {
        let size = info.transmit().size.saturating_add(info.receive().size).min(8192);
        let mut attributes = sys::fi_cq_attr { size, format: sys::FI_CQ_FORMAT_MSG, wait_obj, ..Default::default() };
        // SAFETY: the domain is open, and the attributes outlive the call.
        unsafe { Fid::open(|out| call!(domain.raw(), ops.cq_open(&raw mut attributes, out, ptr::null_mut()))) }
    };
    if sleeps && let Ok(queue) = open(sys::FI_WAIT_FD) {
        let mut fd: RawFd = -1;
        // SAFETY: for `FI_WAIT_FD`, this command stores one descriptor.
        let code = unsafe { call!(queue.fid(), ops.control(sys::FI_GETWAIT as i32, (&raw mut fd).cast())) };
        return Ok((queue, (code == 0).then_some(fd)));
    }
    Ok((open(sys::FI_WAIT_NONE)?, None))
}
