//! The table of communicators, through which collectives are started and overrides are advanced.
//!
//! Ranks may start persistent collectives in any order, while one queue of overrides keeps to one. So each persistent
//! collective has overrides of its own, in an entry like a communicator's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rankwise_algorithms::{Collective, Controls, Level};
use slab::Slab;

use super::component::{Overrides, Shared};
use super::operation::CheckedInput;
use super::team::CollectiveId;
use super::{Failure, Layer, Layers, Operation, Origin, RankMap, Schedule, Team};
use crate::context::ContextId;
use crate::error::Error;
use crate::memory::Region;
use crate::request::{Completion, Started, Waiter};
use crate::settings::Settings;

/// While no more communicators than this have overrides at work, each pass looks at all of them. Beyond, those that wait
/// for a plan are suspended until it completes, so that a pass takes no longer for their number.
const MOST_POLLED: usize = 8;

/// A communicator's place in the device's table.
#[derive(Clone, Copy, Debug)]
pub struct CommunicatorId(pub(crate) usize);

/// The place of a persistent collective's overrides.
#[derive(Clone, Copy, Debug)]
pub struct PersistentId(usize);

/// Marks the id of a persistent collective's entry, as against a communicator's.
const PERSISTENT: usize = 1 << (usize::BITS - 1);

/// A collective with its plan and number, ready to start. A persistent one starts a clone each time.
#[derive(Clone)]
pub struct Prepared {
    schedule: Schedule,
    /// What the statistics list it as, if it is the program's.
    listing: Option<(Collective, &'static str)>,
    input: CheckedInput,
}

pub(crate) struct Communicator {
    pub(crate) team: Team,
    pub(crate) overrides: Overrides,
    /// Whether its overrides are at work. It is then among the polled, or suspended until a plan completes.
    is_active: bool,
    /// Whether the program has freed it.
    pub(crate) is_freed: bool,
    /// Whether the consistency check has finished with it.
    pub(crate) is_checked: bool,
    /// The entries of its persistent collectives, for whose sake it stays in the table.
    persistent: BTreeSet<usize>,
}

impl Communicator {
    fn new(team: Team, overrides: Overrides) -> Box<Self> {
        Box::new(Self {
            team,
            overrides,
            is_active: false,
            is_freed: false,
            is_checked: false,
            persistent: BTreeSet::new(),
        })
    }
}

type Table = Slab<Box<Communicator>>;

#[inline(always)]
fn entry<'a>(table: &'a mut Table, persistent: &'a mut Table, id: usize) -> &'a mut Communicator {
    if id < PERSISTENT { &mut table[id] } else { &mut persistent[id - PERSISTENT] }
}

pub(crate) struct Communicators {
    pub(crate) table: Table,
    persistent: Table,
    ids: BTreeMap<ContextId, usize>,
    /// The active communicators that each pass advances.
    polled: Vec<usize>,
    /// How many are active: those, and the suspended.
    active: usize,
    /// The failures of contexts that have no communicator here: it has yet to be made, or a persistent collective may have
    /// outlived it.
    detached_failures: BTreeMap<ContextId, Failure>,
    has_failures: bool,
    controls: Arc<Controls>,
    shared: Shared,
}

impl Communicators {
    pub(crate) fn new(settings: &Settings, controls: Arc<Controls>, layers: &Layers) -> Self {
        let (table, persistent, ids, polled, detached_failures) = Default::default();
        let shared = Shared::new(settings, layers);
        Self { table, persistent, ids, polled, active: 0, detached_failures, has_failures: false, controls, shared }
    }

    pub(crate) fn id_of(&self, context: ContextId) -> Option<usize> {
        self.ids.get(&context).copied()
    }

    pub(crate) fn team_of(&self, context: ContextId) -> Option<&Team> {
        Some(&self.table[self.id_of(context)?].team)
    }

    pub(crate) fn create(&mut self, context: ContextId, ranks: Arc<RankMap>, layers: &mut Layers) -> usize {
        let mut team = Team::new(context, ranks, Level::Whole, self.controls.clone());
        team.failure = self.detached_failures.remove(&context);
        let overrides = Overrides::new(&team, layers, &mut self.shared);
        let id = self.table.insert(Communicator::new(team, overrides));
        self.ids.insert(context, id);
        id
    }

    /// Gives a persistent collective of the communicator `id` overrides of its own, if any might take it.
    pub(crate) fn add_persistent(
        &mut self,
        id: usize,
        prepared: &Prepared,
        operation: &Operation,
        layers: &mut Layers,
    ) -> Option<PersistentId> {
        let (parent, Schedule { channel, number, signature, .. }) = (&mut self.table[id], prepared.schedule.clone());
        parent.overrides.is_offered(operation).then(|| {
            let team = parent.team.derive(
                parent.team.ranks.clone(),
                Level::Whole,
                Some(CollectiveId { channel, number, signature }),
            );
            let overrides = parent.overrides.for_persistent(&team, layers, &mut self.shared);
            let place = self.persistent.insert(Communicator::new(team, overrides));
            parent.persistent.insert(place);
            PersistentId(PERSISTENT + place)
        })
    }

    pub(crate) fn free_persistent(&mut self, PersistentId(id): PersistentId, layers: &mut Layers) {
        self.persistent[id - PERSISTENT].is_freed = true;
        self.release_if_unused(id, layers);
    }

    /// The overrides of the communicator `id`, and those of its persistent collectives, each with its team.
    pub(crate) fn overrides_of(&self, id: usize) -> impl Iterator<Item = (&Team, &Overrides)> {
        let persistent = self.table[id].persistent.iter().map(|&place| &self.persistent[place]);
        std::iter::once(&self.table[id]).chain(persistent).map(|each| (&each.team, &each.overrides))
    }

    /// Ends the calls of all [those](Self::overrides_of) with `error`.
    pub(crate) fn fail_overrides(&mut self, id: usize, error: &Error, layers: &mut Layers) {
        self.table[id].overrides.fail(error, layers);
        for &place in &self.table[id].persistent {
            let Communicator { team, overrides, .. } = &mut *self.persistent[place];
            team.failure = Some(Failure { error: error.clone(), is_reported: true });
            overrides.fail(error, layers);
        }
    }

    /// Lets go of as much of a freed entry as is no longer needed.
    pub(crate) fn release_if_unused(&mut self, id: usize, layers: &mut Layers) {
        let Communicator { overrides, is_active: false, is_freed: true, is_checked, persistent, .. } =
            entry(&mut self.table, &mut self.persistent, id)
        else {
            return;
        };
        overrides.release(layers, &mut self.shared);
        if let Some(place) = id.checked_sub(PERSISTENT) {
            let parent = self.ids[&self.persistent.remove(place).team.context];
            self.table[parent].persistent.remove(&place);
            self.release_if_unused(parent, layers);
        } else if *is_checked && persistent.is_empty() {
            let Team { context, failure, .. } = self.table.remove(id).team;
            self.ids.remove(&context);
            self.detached_failures.extend(failure.map(|failure| (context, failure)));
        }
    }

    pub(crate) fn has_failures(&self) -> bool {
        self.has_failures
    }

    pub(crate) fn failure(&mut self, context: ContextId) -> Option<&mut Failure> {
        match self.id_of(context) {
            Some(id) => self.table[id].team.failure.as_mut(),
            None => self.detached_failures.get_mut(&context),
        }
    }

    pub(crate) fn set_failure(&mut self, context: ContextId, failure: Failure) {
        self.has_failures = true;
        match self.id_of(context) {
            Some(id) => self.table[id].team.failure = Some(failure),
            None => _ = self.detached_failures.insert(context, failure),
        }
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.table.iter().filter_map(|(_, each)| each.team.failure.as_ref()).chain(self.detached_failures.values())
    }

    /// Offers a collective to the overrides. All ranks get the same answer.
    #[inline(always)]
    pub(crate) fn try_override(&mut self, id: usize, operation: &Operation, layers: &mut Layers) -> Option<Started> {
        self.offer::<false>(id, operation, layers)
    }

    /// The same for a start of a persistent collective.
    pub(crate) fn try_persistent(
        &mut self,
        PersistentId(id): PersistentId,
        call: &Operation,
        layers: &mut Layers,
    ) -> Option<Started> {
        self.offer::<true>(id, call, layers)
    }

    #[inline(always)]
    fn offer<const IS_PERSISTENT: bool>(
        &mut self,
        id: usize,
        operation: &Operation,
        layers: &mut Layers,
    ) -> Option<Started> {
        let Communicator { team, overrides, is_active, .. } =
            if IS_PERSISTENT { &mut *self.persistent[id - PERSISTENT] } else { &mut *self.table[id] };
        CheckedInput::of(operation, &team.ranks).check();
        let started = overrides.try_start(team, operation, layers, &mut self.shared);
        if !*is_active && !overrides.is_idle() {
            *is_active = true;
            self.polled.push(id);
            self.active += 1;
        }
        started
    }

    /// Gives a collective its number, and the generic layer's plan for it.
    #[inline(never)]
    pub(crate) fn prepare(&mut self, id: usize, operation: &Operation, origin: Origin) -> Result<Prepared, Error> {
        let team = &mut self.table[id].team;
        let signature = team.signature_of(operation, team.ranks.remote_size().is_some(), origin);
        let collective = team.record(operation.key.form, signature);
        let (schedule, algorithm) = team.schedule(collective, operation, origin)?;
        let listing = (origin == Origin::Program).then_some((operation.called(), algorithm));
        Ok(Prepared { schedule, listing, input: CheckedInput::of(operation, &team.ranks) })
    }

    /// Starts a prepared collective on buffers of the shape that it was prepared for.
    #[inline]
    pub(crate) fn start(&mut self, prepared: Prepared, buffers: (Region, Region), layers: &mut Layers) -> Started {
        if let Some((collective, algorithm)) = prepared.listing {
            prepared.input.check();
            layers.counters.count(collective, Layer::Generic, algorithm);
        }
        let context = prepared.schedule.channel.context();
        let may_fail = self.has_failures || !layers.messaging.worker.failures().is_empty();
        let ready = if may_fail { self.check_failures(&prepared.schedule, layers) } else { Ok(()) };
        match ready.and_then(|()| layers.run(prepared.schedule, buffers, None)) {
            Ok(request) => Started::Pending(request),
            Err(error) => {
                if error.fails_communicator() && self.failure(context).is_none() {
                    layers.messaging.worker.events.push_collective_failure(context, error.clone());
                }
                Started::Done(Completion::failed(error))
            }
        }
    }

    /// The members are checked too, since a persistent collective may have outlived its communicator.
    #[cold]
    fn check_failures(&mut self, schedule: &Schedule, layers: &Layers) -> Result<(), Error> {
        if let Some(failure) = self.failure(schedule.channel.context()) {
            failure.is_reported = true;
            return Err(failure.error.clone());
        }
        layers.messaging.worker.failure_among(&schedule.peers).map_or(Ok(()), Err)
    }

    /// How many communicators have overrides at work.
    #[inline(always)]
    pub(crate) fn active(&self) -> usize {
        self.active
    }

    /// Whether some override needs each pass of progress.
    #[inline(always)]
    pub(crate) fn has_polled(&self) -> bool {
        !self.polled.is_empty()
    }

    /// Whether some override waits for what wakes nobody.
    pub(crate) fn needs_polling(&self) -> bool {
        // Those of persistent collectives never do.
        self.polled.iter().any(|&id| self.table.get(id).is_some_and(|each| each.overrides.needs_polling()))
    }

    /// Returns whether anything happened.
    #[inline(never)]
    pub(crate) fn advance_overrides(&mut self, layers: &mut Layers) -> bool {
        let mut busy = false;
        for place in (0..self.polled.len()).rev() {
            let id = self.polled[place];
            let Communicator { team, overrides, is_active, .. } = entry(&mut self.table, &mut self.persistent, id);
            busy |= overrides.advance(team, layers, &mut self.shared);
            let requests = &mut layers.messaging.worker.requests;
            if overrides.is_idle() {
                *is_active = false;
                self.active -= 1;
                self.polled.swap_remove(place);
                self.release_if_unused(id, layers);
            } else if self.polled.len() > MOST_POLLED
                && let Some(plan) = overrides.awaited_run().filter(|&plan| !requests.is_complete(plan))
            {
                requests.set_waiter(plan, Waiter::Overrides(id));
                self.polled.swap_remove(place);
            }
        }
        busy
    }

    /// Has passes advance a suspended communicator again.
    pub(crate) fn resume(&mut self, id: usize) {
        self.polled.push(id);
    }
}
