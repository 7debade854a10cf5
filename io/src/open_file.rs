//! What a file's threads share, and how an access is carried out once its place is known.

use std::ops::Range;
use std::sync::Arc;

use rankwise_core::{FileGroup, Result};

use crate::agreement::{Agreement, Call, NOTHING};
use crate::hints::{Buffering, Hints};
use crate::memory::Memory;
use crate::storage::Storage;
use crate::two_phase::{self, Domains};
use crate::view::{Footprint, View};
use crate::{Direction, independent};

/// Where every rank's runs are this long on average, aggregators would only add copies.
const LONG_RUN: usize = 128 << 10;
/// A local file system takes so many system calls from each rank sooner than the ranks exchange their data.
const FEW_RUNS: usize = 8;

pub(crate) struct OpenFile {
    pub(crate) group: FileGroup,
    pub(crate) storage: Storage,
    /// As rank 0 sees the file system: its block size, and whether it is remote.
    pub(crate) file_system: (u64, bool),
}

/// What the program has set on a file. An access keeps those that held at its call.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) view: View,
    pub(crate) hints: Hints,
    pub(crate) domains: Arc<Domains>,
    pub(crate) is_atomic: bool,
}

/// An access whose arguments are valid.
pub(crate) struct Placed {
    pub(crate) memory: Memory,
    /// Its bytes in the view.
    pub(crate) packed: Range<usize>,
}

impl OpenFile {
    pub(crate) fn domains(&self, hints: &Hints) -> Arc<Domains> {
        Arc::new(Domains::choose(&self.group.nodes(), self.file_system, hints))
    }

    fn alone(&self, settings: &Settings, direction: Direction, Placed { memory, packed }: &Placed) -> Result<usize> {
        let (view, is_write) = (&settings.view, direction == Direction::Write);
        let access = || if is_write { independent::write } else { independent::read }(&self.storage, view, packed.clone(), memory);
        match settings.is_atomic.then(|| view.footprint(packed.clone())).flatten() {
            Some(footprint) => self.storage.locked(footprint.span, is_write, access),
            None => access(),
        }
    }

    /// Returns the bytes moved.
    pub(crate) fn independent(&self, settings: &Settings, direction: Direction, placed: &Placed) -> Result<usize> {
        let name = if direction == Direction::Write { "a write" } else { "a read" };
        self.group.in_call(name, || self.alone(settings, direction, placed))
    }

    /// A rank whose access is not valid takes part too, so that all get its error.
    pub(crate) fn collective(
        &self,
        settings: &Settings,
        direction: Direction,
        placed: Result<Placed>,
    ) -> Result<usize> {
        let call = if direction == Direction::Write { Call::Write } else { Call::Read };
        self.group.in_call(call.name(), || {
            let placed = placed.and_then(|placed| self.storage.exchange_with_server().map(|()| placed));
            let numbers = placed.as_ref().ok().and_then(|Placed { packed, .. }| {
                let Footprint { span, runs, is_ascending } = settings.view.footprint(packed.clone())?;
                let is_fragmented = packed.len() / runs < LONG_RUN && (runs > FEW_RUNS || self.file_system.1);
                Some([!span.start.cast_signed(), (!is_ascending).into(), is_fragmented.into()])
            });
            let (placed, [first, is_disordered, is_fragmented, ..]) =
                Agreement::on(&self.group, call).sharing(&numbers.unwrap_or([NOTHING; 3])).reach(placed)?;
            let is_wanted = match settings.hints.buffering(direction == Direction::Write) {
                Buffering::Automatic => is_fragmented == 1 && self.group.comm().size() > 1,
                other => other == Buffering::Always,
            };
            // An aggregator writes one rank's access in pieces, which atomic mode forbids.
            if !is_wanted || is_disordered != 0 || settings.is_atomic {
                return self.alone(settings, direction, &placed);
            }
            let done = two_phase::run(self, settings, direction, &placed, !first as u64)?;
            let done = done.and_then(|done| self.storage.exchange_with_server().map(|()| done));
            let (done, _) = Agreement::on(&self.group, call).reach(done)?;
            self.storage.exchange_with_server().map(|()| done)
        })
    }
}
