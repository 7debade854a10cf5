//! A window as its own process keeps it: the memory that it exposes, and the state of its epochs.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::attached::Attached;
use super::lock_queue::LockQueue;
use super::segment::Segment;
use super::wire::{LockState, Record};
use super::{MappedPart, OneSided, Rma};
use crate::context::ContextId;
use crate::peer::PeerId;
use crate::transport::{PinnedId, RemoteKeys};

/// A process's number for a window. It is not used again, so a late record cannot reach a later window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct WindowId(pub(super) u32);

/// A member of a window's group, and its id for the window.
#[derive(Clone, Copy, Debug)]
pub struct RemoteWindow {
    /// The member.
    pub peer: PeerId,
    /// Its id.
    pub id: WindowId,
}

/// What a process brings to a window.
pub struct Exposure {
    /// The context of the window's own communicator.
    pub context: ContextId,
    /// The window's group.
    pub members: Arc<[PeerId]>,
    /// Its own part. That of a dynamic window begins at address 0.
    pub part: MappedPart,
    /// The part's size, unless the window is dynamic.
    pub size: Option<usize>,
}

/// A part of a window that adapters can reach.
#[derive(Clone, Copy, Default)]
pub struct Registered {
    /// What peers name it by.
    pub keys: RemoteKeys,
    /// Whether it takes an adapter's atomics, all through the same adapter.
    pub has_atomics: bool,
}

enum Extent {
    Fixed(usize),
    Dynamic(Attached),
}

pub(super) struct Window {
    context: ContextId,
    name: String,
    pub(super) members: Arc<[PeerId]>,
    pub(super) part: MappedPart,
    extent: Extent,
    pub(super) pinned: Option<PinnedId>,
    pub(super) lock: LockQueue,
    /// The posts and the completes that have come from each peer and have not been waited for.
    pub(super) notices: [FxHashMap<PeerId, u32>; 2],
    /// The locks that this process has asked for, with the target's last word on each.
    pub(super) locks: FxHashMap<PeerId, Option<LockState>>,
    /// The targets at which operations may be unfinished, with their ids for the window.
    pub(super) touched: FxHashMap<PeerId, WindowId>,
}

impl Window {
    pub(super) fn size(&self) -> usize {
        match &self.extent {
            Extent::Fixed(size) => *size,
            Extent::Dynamic(attached) => attached.bytes(),
        }
    }

    #[inline]
    fn covers(&self, range: Range<usize>) -> bool {
        match &self.extent {
            Extent::Fixed(size) => range.end <= *size,
            Extent::Dynamic(attached) => attached.covers(range),
        }
    }

    /// The start of the first block of `segment` that is not all in the window, if each takes `gap` more bytes than it has.
    #[inline]
    pub(super) fn first_outside(&self, segment: Segment, gap: usize) -> Option<usize> {
        if segment.span(gap).is_some_and(|span| self.covers(span)) {
            return None;
        }
        let len = segment.block as usize + gap;
        segment.starts().find(|&start| !start.checked_add(len).is_some_and(|end| self.covers(start..end)))
    }
}

impl Rma {
    /// What reports call a window.
    pub(super) fn describe(&self, id: WindowId) -> String {
        match self.windows.get(&id) {
            Some(Window { name, .. }) if !name.is_empty() => format!("window {name:?}"),
            Some(window) => window.context.describe_window(),
            None => "a window".to_owned(),
        }
    }

    /// What reports call the window whose communicator has this context, if it is a window's.
    pub(crate) fn describe_by_context(&self, context: ContextId) -> Option<String> {
        self.windows.iter().find(|(_, window)| window.context == context).map(|(&id, _)| self.describe(id))
    }
}

impl OneSided<'_> {
    pub(crate) fn open(&mut self, Exposure { context, members, part, size }: Exposure) -> WindowId {
        let extent = size.map_or_else(|| Extent::Dynamic(Attached::default()), Extent::Fixed);
        let (name, pinned, lock, notices, locks, touched) = Default::default();
        let Rma { windows, last_window: id, .. } = self.rma;
        id.0 = id.0.wrapping_add(1);
        while windows.contains_key(id) {
            id.0 = id.0.wrapping_add(1);
        }
        windows.insert(*id, Window { context, name, members, part, extent, pinned, lock, notices, locks, touched });
        *id
    }

    /// No peer can reach the window's memory after this.
    pub(crate) fn close(&mut self, id: WindowId) {
        let Some(window) = self.rma.windows.remove(&id) else { return };
        for waiter in window.lock.waiters {
            let answer = Record::LockState { window: waiter.reply_to, state: LockState::Freed };
            self.rma.reply(self.worker, waiter.peer, answer);
        }
        if let Some((pinned, network)) = window.pinned.zip(self.transport.network.as_mut()) {
            network.unpin(pinned);
        }
    }

    pub(crate) fn set_name(&mut self, id: WindowId, name: String) {
        self.rma.window(id).name = name;
    }

    /// It has no effect unless the window is dynamic.
    pub(crate) fn attach(&mut self, id: WindowId, region: Range<usize>) {
        if let Extent::Dynamic(attached) = &mut self.rma.window(id).extent {
            attached.attach(region);
        }
    }

    pub(crate) fn detach(&mut self, id: WindowId, start: usize) {
        if let Extent::Dynamic(attached) = &mut self.rma.window(id).extent {
            attached.detach(start);
        }
    }
}
