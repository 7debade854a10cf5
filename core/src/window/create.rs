//! The constructors of windows. Each is collective, and a rank that cannot do its part fails the call on all.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rankwise_device::{ControlBlock, Exposure, MappedLocks, Mapping, MappingSocket, RemoteWindow, WindowId};
use rustix::param::page_size;

use super::layout::HostLayout;
use super::{Flavor, Placement, Reach, Resources, Target, Window, WindowHints, require_host_memory};
use crate::comm::Comm;
use crate::comm_create::internal::allgather;
use crate::ensure;
use crate::error::{Class, Error, Result};

/// What each rank asks of an allocated window.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wish {
    size: usize,
    alignment: usize,
    allows_gaps: u64,
    socket: [u64; 2],
}

/// What each rank says of its part, once peers can reach that.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Description {
    address: u64,
    size: usize,
    unit: usize,
    id: WindowId,
    has_failed: u8,
    is_registered: u8,
    /// Whether it can do all its accumulates through adapters, and the program has allowed that.
    offers_atomics: u8,
    unused: u8,
}

/// The ranks whose parts lie in one mapping, and where.
struct Sharers {
    ranks: Vec<u32>,
    offsets: Vec<usize>,
    is_shared: bool,
}

fn from_device(error: rankwise_device::Error) -> Error {
    Error::from_device(&error)
}

/// This rank's error, or else one that names the first rank that `has_failed`.
fn agree<T>(own: Result<T>, mut has_failed: impl Iterator<Item = bool>) -> Result<T> {
    let own = own?;
    has_failed.position(|has_failed| has_failed).map_or(Ok(own), |rank| {
        Err(Error::new(Class::NoMem, format_args!("rank {rank} cannot make its part of the window; see its error")))
    })
}

fn exchange_outcomes<T>(comm: &Comm, own: Result<T>) -> Result<Result<T>> {
    let all = allgather(comm, u8::from(own.is_err()))?;
    Ok(agree(own, all.into_iter().map(|has_failed| has_failed != 0)))
}

fn check_unit(unit: usize) -> Result<()> {
    ensure!(unit > 0, Disp, "the displacement unit is 0; use 1 to count in bytes");
    Ok(())
}

impl Comm {
    fn window_resources(&self) -> Result<Resources> {
        self.require_intra("a window")?;
        Ok(Resources {
            comm: self.dup()?,
            id: None,
            has_progress_thread: false,
            mapping: None,
            control: Arc::default(),
        })
    }

    /// The ranks that share memory with this one.
    fn ranks_of_node(&self) -> Vec<u32> {
        let node = self.device().node_of(self.device().me());
        (0..self.size()).filter(|&rank| self.device().node_of(self.peers()[rank as usize]) == node).collect()
    }

    /// `MPI_Win_create`.
    ///
    /// # Safety
    /// The memory stays valid until the window is dropped, and peers may read and write it.
    pub unsafe fn create_window(&self, own: Placement, hints: WindowHints) -> Result<Window> {
        check_unit(own.unit)?;
        ensure!(own.size == 0 || !own.base.is_null(), Arg, "the base is a null pointer, and the size is not 0");
        require_host_memory(own.base, own.size, Class::Arg)?;
        // SAFETY: the caller keeps the memory for the window.
        unsafe { Window::open(self.window_resources()?, Flavor::Create, own, None, hints) }
    }

    /// `MPI_Win_create_dynamic`.
    pub fn create_dynamic_window(&self, hints: WindowHints) -> Result<Window> {
        let own = Placement { base: ptr::null_mut(), size: usize::MAX, unit: 1 };
        // SAFETY: it has no memory yet.
        unsafe { Window::open(self.window_resources()?, Flavor::Dynamic, own, None, hints) }
    }

    /// `MPI_Win_allocate` or, if it `is_shared`, `MPI_Win_allocate_shared`. The memory begins as zeros.
    pub fn allocate_window(&self, size: usize, unit: usize, is_shared: bool, hints: WindowHints) -> Result<Window> {
        check_unit(unit)?;
        let mut resources = self.window_resources()?;
        let (comm, ranks) = (&resources.comm, self.ranks_of_node());
        ensure!(
            !is_shared || ranks.len() == comm.size() as usize,
            RmaShared,
            "the ranks do not all share memory; split the communicator with MPI_COMM_TYPE_SHARED first"
        );
        let alignment = hints.alignment().max(page_size());
        let wish = Wish { size, alignment, allows_gaps: (!is_shared || hints.allows_gaps()).into(), socket: [0; 2] };
        let (mapping, sharers) = match share_memory(comm, ranks, wish)? {
            Ok(shared) => shared,
            Err(error) if is_shared => return Err(error),
            // Active messages reach memory that cannot be shared.
            Err(_) => exchange_outcomes(comm, private_memory(comm, wish))??,
        };
        let place = sharers.ranks.binary_search(&comm.rank()).expect("a rank maps its own part");
        let own = Placement { base: mapping.start().wrapping_add(sharers.offsets[place]), size, unit };
        resources.mapping = Some(mapping);
        let flavor = if is_shared { Flavor::Shared } else { Flavor::Allocate };
        // SAFETY: the resources keep the mapping, which has the sharers' control blocks and parts.
        unsafe { Window::open(resources, flavor, own, Some(sharers), hints) }
    }
}

fn lay_out(wishes: &[Wish]) -> Result<(HostLayout, usize)> {
    let alignment = wishes.iter().map(|wish| wish.alignment).max().unwrap_or(1);
    let sizes = Vec::from_iter(wishes.iter().map(|wish| wish.size));
    let layout = HostLayout::new(&sizes, alignment, wishes.iter().any(|wish| wish.allows_gaps == 0));
    Ok((layout.ok_or_else(|| Error::new(Class::NoMem, "the window is larger than an address space"))?, alignment))
}

fn private_memory(comm: &Comm, wish: Wish) -> Result<(Mapping, Sharers)> {
    let (HostLayout { offsets, len }, alignment) = lay_out(&[wish])?;
    let mapping = Mapping::private(len, alignment).map_err(from_device)?;
    Ok((mapping, Sharers { ranks: vec![comm.rank()], offsets, is_shared: false }))
}

/// Maps one piece of memory on each host, which its first rank makes. The inner result is an error on all ranks or on none.
fn share_memory(comm: &Comm, ranks: Vec<u32>, wish: Wish) -> Result<Result<(Mapping, Sharers)>> {
    let socket = (comm.rank() != ranks[0]).then(|| MappingSocket::open(wish.size).map_err(from_device));
    let id = socket.as_ref().and_then(|socket| socket.as_ref().ok()).map_or([0; 2], MappingSocket::id);
    let all = allgather(comm, Wish { socket: id, ..wish })?;
    let wishes = Vec::from_iter(ranks.iter().map(|&rank| all[rank as usize]));
    let begun = lay_out(&wishes).and_then(|(layout, alignment)| {
        let sockets = wishes[1..].iter().map(|wish| wish.socket);
        let made = match socket.transpose()? {
            None => Ok(Mapping::share(layout.len, alignment, sockets).map_err(from_device)?),
            Some(socket) => Err(socket),
        };
        Ok((layout, alignment, made))
    });
    let (HostLayout { offsets, len }, alignment, made) = match exchange_outcomes(comm, begun)? {
        Ok(begun) => begun,
        Err(error) => return Ok(Err(error)),
    };
    let mapping = made.or_else(|socket| socket.receive(len, alignment).map_err(from_device));
    exchange_outcomes(comm, mapping.map(|mapping| (mapping, Sharers { ranks, offsets, is_shared: true })))
}

impl Window {
    /// # Safety
    /// `own` stays valid until the resources are dropped. If there are `sharers`, their parts lie in the resources' mapping.
    unsafe fn open(
        mut resources: Resources,
        flavor: Flavor,
        own: Placement,
        sharers: Option<Sharers>,
        hints: WindowHints,
    ) -> Result<Self> {
        let (comm, mapping, control) = (&resources.comm, &resources.mapping, &resources.control);
        let (device, size, neighbours) = (comm.device(), comm.size() as usize, comm.ranks_of_node());
        let start = mapping.as_ref().and_then(|mapping| NonNull::new(mapping.start().cast::<ControlBlock>()));
        let mapped_part = |rank: u32| match sharers.as_ref().zip(start) {
            Some((Sharers { ranks, offsets, .. }, start)) => ranks.binary_search(&rank).ok().map(|place| {
                // SAFETY: the mapping begins with a control block for each sharer, and lasts as long as the window.
                unsafe { device.mapped_part(start.as_ptr().cast::<u8>().add(offsets[place]), start.add(place)) }
            }),
            // SAFETY: the resources keep the control block, and the caller the memory.
            None => (rank == comm.rank()).then(|| unsafe { device.mapped_part(own.base, NonNull::from(&**control)) }),
        };
        let is_all_mapped = sharers.as_ref().is_some_and(|sharers| sharers.ranks.len() == size);
        let mapped_locks = start.filter(|_| is_all_mapped).map(|start| {
            // SAFETY: the mapping begins with the locks of that many ranks, and lasts as long as the window.
            unsafe { MappedLocks::new(start, size, comm.rank() as usize) }
        });

        let (part, is_dynamic) =
            (mapped_part(comm.rank()).expect("a rank maps its own part"), flavor == Flavor::Dynamic);
        let members = comm.group().processes().clone();
        let exposure = Exposure { context: comm.context, members, part, size: (!is_dynamic).then_some(own.size) };
        // SAFETY: the memory is valid until the resources are dropped, which closes the window.
        let id = *resources.id.insert(unsafe { device.open_window(exposure) });
        let needs_thread = !is_all_mapped && size > 1;
        // SAFETY: the communicator keeps the device in place, and the resources release the thread before they drop that.
        let served = if needs_thread { unsafe { device.retain_progress_thread() } } else { Ok(()) };
        resources.has_progress_thread = needs_thread && served.is_ok();
        let may_register = !is_dynamic && neighbours.len() < size && device.has_adapter() && !comm.ranks.spans_jobs;
        let is_shared = sharers.as_ref().is_some_and(|sharers| sharers.is_shared);
        let registered = may_register.then(|| device.register_window(id, is_shared)).flatten();

        let description = Description {
            address: own.base.expose_provenance() as u64,
            size: own.size,
            unit: own.unit,
            id,
            has_failed: served.is_err().into(),
            is_registered: registered.is_some().into(),
            offers_atomics: (registered.is_some_and(|it| it.has_atomics) && hints.has_single_elements()).into(),
            unused: 0,
        };
        let all = allgather(comm, description)?;
        agree(served.map_err(from_device), all.iter().map(|it| it.has_failed != 0))?;
        let has_keys = all.iter().any(|it| it.is_registered != 0);
        let keys = if has_keys { allgather(comm, registered.unwrap_or_default().keys)? } else { Vec::new() };

        let target = |(rank, it): (u32, &Description)| Target {
            access: 0.into(),
            size: it.size,
            unit: it.unit,
            // Only its owner knows what is attached to a dynamic window, so it checks its own accesses too.
            mapped: mapped_part(rank).filter(|_| !is_dynamic),
            remote: RemoteWindow { peer: comm.peers()[rank as usize], id: it.id },
            address: it.address,
            reach: match neighbours.binary_search(&rank) {
                Ok(_) if !is_dynamic => Reach::SameHost,
                Err(_) if it.is_registered != 0 => Reach::Adapter,
                _ => Reach::Nothing,
            },
        };
        let targets = (0..).zip(&all).map(target).collect();
        let uses_adapter_atomics = all.iter().all(|it| it.offers_atomics != 0);
        Ok(Self {
            targets,
            epochs: Default::default(),
            mapped_locks,
            keys,
            uses_adapter_atomics,
            flavor,
            id,
            hints,
            resources,
        })
    }
}
