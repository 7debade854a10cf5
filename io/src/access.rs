//! Reads and writes, in all their forms.

use std::sync::{Arc, Mutex};

use rankwise_core::{Buffer, Request, Result, byte_layout, zeroed_copy_buffer};
use rankwise_datatype::Layout;

use crate::agreement::{Agreement, Call};
use crate::memory::Memory;
use crate::open_file::{OpenFile, Placed, Settings};
use crate::{File, lock};

/// Which way the data goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

/// Where an access begins. A pointer moves on by what is asked for, even at the end of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At this offset.
    At(i64),
    /// At this rank's pointer.
    Individual,
    /// At the shared pointer. In a collective call, the ranks take their turns in order.
    Shared,
}

/// One read or write.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Which way it goes.
    pub direction: Direction,
    /// Where it begins.
    pub position: Position,
    /// Whether all ranks make it together.
    pub is_collective: bool,
}

/// A host copy of a buffer on a GPU or in an array section.
struct Staged {
    copy: Vec<u8>,
    base: usize,
    count: usize,
    layout: Arc<Layout>,
}

impl Staged {
    /// # Safety
    /// The buffer contract, and the result is kept for as long as the memory is used.
    unsafe fn memory_of(buffer: Buffer, direction: Direction) -> Result<(Memory, Option<Self>)> {
        // SAFETY: the caller keeps the buffer, and the copy.
        unsafe {
            if !buffer.needs_staging()? {
                return Ok((Memory::new(buffer)?, None));
            }
            let mut copy =
                if direction == Direction::Write { buffer.packed_copy() } else { zeroed_copy_buffer(buffer.bytes()?) }?;
            let memory = Memory::new(Buffer { base: copy.as_mut_ptr(), count: copy.len(), layout: byte_layout() })?;
            let Buffer { base, count, layout } = buffer;
            Ok((memory, Some(Self { copy, base: base.expose_provenance(), count, layout: layout.clone() })))
        }
    }

    /// # Safety
    /// The buffer contract.
    unsafe fn finish(staged: Option<Self>, direction: Direction, bytes: usize) -> Result<usize> {
        if let Some(Self { copy, base, count, layout }) = staged.filter(|_| direction == Direction::Read) {
            let buffer = Buffer { base: std::ptr::with_exposed_provenance(base), count, layout: &layout };
            // SAFETY: the caller keeps the buffer, and the copy has at least the bytes that were read.
            unsafe { buffer.unpack(copy.as_ptr(), bytes) }?;
        }
        Ok(bytes)
    }
}

impl OpenFile {
    fn carry_out(&self, settings: &Settings, access: Access, placed: Result<Placed>) -> Result<usize> {
        match access.is_collective {
            true => self.collective(settings, access.direction, placed),
            false => self.independent(settings, access.direction, &placed?),
        }
    }
}

impl File {
    /// Gives each rank its turn at the shared pointer.
    fn ordered_offset(&self, direction: Direction, etypes: Result<i64>) -> Result<i64> {
        let (group, call) =
            (&self.open.group, if direction == Direction::Write { Call::WriteOrdered } else { Call::ReadOrdered });
        group.in_call(call.name(), || {
            self.wait_until_idle();
            let all = group.allgather(Agreement::on(group, call).reach(etypes)?.0)?;
            let start = self.on_root(|| self.shared_pointer.advance(all.iter().sum()));
            let (_, [start, ..]) =
                Agreement::on(group, call).sharing(start.clone().ok().flatten().as_slice()).reach(start)?;
            Ok(all[..group.comm().rank() as usize].iter().fold(start, |offset, &etypes| offset.saturating_add(etypes)))
        })
    }

    /// Checks an access and moves its pointer. The outer result is an error only if the call is over for all ranks.
    ///
    /// # Safety
    /// As for [`Staged::memory_of`].
    unsafe fn place(
        &self,
        settings: &Settings,
        access: Access,
        buffer: &Result<Buffer>,
    ) -> Result<(Result<Placed>, Option<Staged>)> {
        let (Access { direction, position, is_collective }, view, path) =
            (access, &settings.view, self.open.group.path());
        let (mut memory, mut staged) = (None, None);
        let mut check = || {
            let buffer = buffer.clone()?;
            self.mode.require(direction, path)?;
            if position != Position::Shared {
                self.mode.require_random_access(path)?;
            }
            // SAFETY: the caller keeps the buffer, and what is staged.
            let (host, copy) = unsafe { Staged::memory_of(buffer, direction) }?;
            (memory, staged) = (Some(host), copy);
            view.etypes_in(buffer.bytes()?)
        };
        let offset = match position {
            Position::At(offset) => check().map(|_| offset),
            Position::Individual => check().map(|etypes| {
                let position = &mut lock(&self.state).position;
                std::mem::replace(position, position.saturating_add(etypes))
            }),
            Position::Shared if is_collective => Ok(self.ordered_offset(direction, check())?),
            Position::Shared => check().and_then(|etypes| self.shared_pointer.advance(etypes)),
        };
        let placed = offset.and_then(|offset| {
            Ok(Placed {
                packed: view.locate(offset, buffer.clone()?.bytes()?)?,
                memory: memory.expect("the check has passed"),
            })
        });
        if is_collective { Ok((placed, staged)) } else { Ok((Ok(placed?), staged)) }
    }

    /// Reads or writes. Returns the bytes moved, which are fewer than the buffer's only at the end of the file. A rank
    /// that has no valid buffer takes part in a collective too, so that all get its error.
    ///
    /// # Safety
    /// The buffer contract.
    pub unsafe fn access(&self, access: Access, buffer: Result<Buffer>) -> Result<usize> {
        let settings = self.settings();
        // SAFETY: the caller keeps the buffer, and `staged` outlives the access.
        let (placed, staged) = unsafe { self.place(&settings, access, &buffer) }?;
        if access.is_collective {
            self.open
                .group
                .in_call("a wait for nonblocking collective I/O", || self.workers[1].wait_until_idle(&self.open));
        }
        let bytes = self.open.carry_out(&settings, access, placed)?;
        // SAFETY: the caller keeps the buffer.
        unsafe { Staged::finish(staged, access.direction, bytes) }
    }

    /// Starts an [`access`](Self::access), which goes on in the background. The call that completes the request gives its
    /// result to `finish`, which is kept until then.
    ///
    /// # Safety
    /// The buffer contract, until the request has been completed. It is not dropped before that.
    pub unsafe fn start(
        &self,
        access: Access,
        buffer: Result<Buffer>,
        finish: impl FnOnce(usize) -> Result<usize> + Send + 'static,
    ) -> Result<Request> {
        let (settings, open) = (self.settings(), self.open.clone());
        let section = buffer.as_ref().ok().and_then(|buffer| buffer.hold_section());
        // SAFETY: the caller keeps the buffer, and the request what is staged.
        let (placed, staged) = unsafe { self.place(&settings, access, &buffer) }?;
        let (outcome, instance) = (Arc::new(Mutex::new(None)), self.open.group.comm().instance());
        let stored = outcome.clone();
        let (request, message) = Request::task(instance, move || {
            let (bytes, _section) = (lock(&outcome).take().expect("the task has ended")?, section);
            // SAFETY: the caller keeps the buffer until this has run.
            finish(unsafe { Staged::finish(staged, access.direction, bytes) }?)
        });
        let task = move || {
            let bytes = open.carry_out(&settings, access, placed);
            *lock(&stored) = Some(bytes);
            message.send(open.group.comm().instance());
        };
        // SAFETY: the workers are dropped first, and the file's owner waits for them before it finalizes.
        if let Err(task) = unsafe { self.workers[usize::from(access.is_collective)].submit(&self.open, Box::new(task)) }
        {
            // A collective that blocked here could deadlock, so it fails at once, on all ranks.
            if access.is_collective {
                self.open.group.comm().fail_collectives(0);
            }
            task();
        }
        Ok(request)
    }
}
