//! Makes and frees communicators, and starts their collectives.

use std::sync::Arc;

use rankwise_algorithms::{Collective, Controls, Level};

use super::audit::Audit;
use super::requests::{Progress, Request};
use super::{Communicator, Engine};
use crate::executor::{Schedule, Watcher};
use crate::overrides::Overrides;
use crate::team::{Channel, Team};
use crate::{Error, Layer, Operation, Origin, Outcome, Region, Roster, memcheck};

/// While no more communicators than this have overrides at work, each pass looks at all of them. Beyond, those that wait
/// for a plan are suspended until it ends, so that a pass takes no longer for their number.
const MOST_POLLED: usize = 8;

/// A communicator's place in the engine.
#[derive(Clone, Copy, Debug)]
pub struct TeamId(u32);

/// A collective with its plan and number, ready to start. A persistent one starts a clone each time.
#[derive(Clone)]
pub struct Prepared {
    schedule: Schedule,
    /// What the statistics list it as, if it is the program's.
    listing: Option<(Collective, &'static str)>,
    input: memcheck::Input,
}

impl Engine {
    /// Makes a communicator known. The first must be the whole job's.
    pub fn form_team(&mut self, context: u64, roster: Arc<Roster>) -> TeamId {
        let team = Team::new(context, roster, Level::Whole, self.controls.clone());
        let overrides = Overrides::new(&team, &mut self.machinery, &mut self.shared);
        let audit = Audit::default();
        let id = self.communicators.insert(Box::new(Communicator {
            team,
            overrides,
            active: false,
            dissolved: false,
            audit,
        }));
        self.places.insert(context, id);
        self.inherit(id);
        if let Some((from, statement)) = self.early.remove(&context) {
            self.file(context, from, statement);
        }
        TeamId(id)
    }

    /// Has a communicator's overrides take all that they can, or nothing, and `controls` choose its plans. All its ranks
    /// must do the same, before its first collective.
    pub fn steer(&mut self, TeamId(id): TeamId, device: bool, controls: Arc<Controls>) {
        self.communicators[id].overrides.steer(device);
        self.communicators[id].team.steer(controls);
    }

    /// Forgets a communicator, once its collectives have ended and its ledger has been compared.
    pub fn dissolve(&mut self, TeamId(id): TeamId) {
        self.communicators[id].dissolved = true;
        self.close_ledger(id);
        // A program that only makes and frees communicators may never wait, and so never read its letters.
        self.progress();
    }

    /// Lets go of as much of a dissolved communicator as is no longer needed.
    pub(super) fn sweep(&mut self, id: u32) {
        let Communicator { team, overrides, active: false, dissolved: true, audit } = &mut *self.communicators[id]
        else {
            return;
        };
        overrides.release(&mut self.machinery, &mut self.shared);
        if audit.is_settled() {
            self.places.remove(&team.context);
            self.communicators.remove(id);
        }
    }

    /// Offers a collective to the overrides. All ranks get the same answer; on `None`, go on to [`prepare`](Self::prepare).
    #[inline(always)]
    pub fn try_override(&mut self, TeamId(id): TeamId, operation: &Operation) -> Option<Request> {
        let Communicator { team, overrides, active, .. } = &mut *self.communicators[id];
        memcheck::Input::of(operation, &team.roster).check();
        let started = overrides.offer(team, operation, &mut self.machinery, &mut self.shared);

        if !*active && !overrides.is_idle() {
            *active = true;
            self.active.push(id);
            self.at_work += 1;
        }
        started.map(|started| Request::new(started, Progress::Override))
    }

    /// Gives a collective its number, and the generic layer's plan for it.
    #[inline(never)]
    pub fn prepare(&mut self, TeamId(id): TeamId, operation: &Operation, origin: Origin) -> Result<Prepared, Error> {
        let team = &mut self.communicators[id].team;

        let signature = team.sign(operation, team.roster.remote_size().is_some(), origin);
        let name = team.admit(operation.key.form, signature);
        let (schedule, algorithm) = team.schedule(name, operation, origin)?;
        let listing = (origin == Origin::Program).then_some((operation.key.collective, algorithm));
        Ok(Prepared { schedule, listing, input: memcheck::Input::of(operation, &team.roster) })
    }

    /// Starts a prepared collective on buffers of the shape that it was prepared for.
    #[inline(never)]
    pub fn start(&mut self, prepared: Prepared, send: Region, recv: Region) -> Request {
        if let Some((collective, algorithm)) = prepared.listing {
            prepared.input.check();
            self.machinery.tally.count(collective, Layer::Generic, algorithm);
        }
        let context = Channel::context_of(prepared.schedule.context);
        if self.mourned > 0 {
            // A persistent collective may have outlived its communicator.
            self.check_members(context, &prepared.schedule.peers);
        }
        match self.machinery.run(prepared.schedule, (send, recv), None) {
            Ok(run) => {
                // The run may have failed already, and its caller may not be back.
                if self.machinery.protocol.alert {
                    self.attend();
                }
                self.machinery.take_run(run).map_or(Request(Progress::Run(run)), Request::done)
            }
            Err(error) => {
                self.condemn(context, error.clone());
                self.unheard.retain(|&(other, _)| other != context);
                Request::done(Outcome::failed(error))
            }
        }
    }

    /// Lets a blocking call look for its data `patience` times as it starts, unless that would hold up other collectives.
    #[inline(always)]
    pub(crate) fn linger(&mut self, patience: u32) {
        self.machinery.patience = if self.active.is_empty() { patience } else { 0 };
    }

    #[inline(never)]
    pub(super) fn advance_overrides(&mut self) -> bool {
        let mut busy = false;
        for place in (0..self.active.len()).rev() {
            let id = self.active[place];
            let Communicator { team, overrides, active, .. } = &mut *self.communicators[id];
            busy |= overrides.advance(team, &mut self.machinery, &mut self.shared);
            if overrides.is_idle() {
                *active = false;
                self.at_work -= 1;
                self.active.swap_remove(place);
                self.sweep(id);
            } else if self.active.len() > MOST_POLLED
                && let Some(run) = overrides.awaited_run().filter(|&run| !self.machinery.executor.is_done(run))
            {
                self.machinery.executor.watch(run, Watcher::Overrides(id));
                self.active.swap_remove(place);
            }
        }
        busy
    }

    /// Has passes look again at the communicators whose awaited plans have ended.
    pub(super) fn resume_overrides(&mut self) {
        self.active.append(&mut self.machinery.executor.resumed);
    }
}
