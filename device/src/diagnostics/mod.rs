//! Finding out and saying why a job is stuck or has failed: consistency checks, failure propagation and hang reports.
//!
//! The three talk to other processes through control messages. None is sent while all goes well, but for one as each
//! communicator ends. The barrier that finalize needs under some launchers uses them too, and so do
//! recovery from a failure and parting from other jobs.

mod consistency;
mod control;
mod failure;
mod finalize_barrier;
mod hang;
mod other_jobs;
mod recovery;
mod unreceived;

use self::consistency::ConsistencyCheck;
#[cfg(feature = "fuzzing")]
pub use self::control::fuzz_control_message;
use self::control::{ControlMessage, RemoteError};
pub(crate) use self::failure::FailurePropagation;
use self::finalize_barrier::FinalizeBarrier;
pub(crate) use self::hang::Awaiting;
use self::hang::HangReports;
use self::other_jobs::Contacts;
pub use self::recovery::Decided;
use self::recovery::Recovery;
pub(crate) use self::unreceived::describe_unreceived;
use crate::collective::{Communicators, Layers};
use crate::peer::PeerId;

#[derive(Default)]
pub(crate) struct Diagnostics {
    pub(crate) consistency: ConsistencyCheck,
    pub(crate) contacts: Contacts,
    pub(crate) failures: FailurePropagation,
    pub(crate) finalize_barrier: FinalizeBarrier,
    pub(crate) hangs: HangReports,
    pub(crate) recovery: Recovery,
}

impl Diagnostics {
    /// Hands a control message to its handler. One that cannot be read is dropped.
    pub(crate) fn on_control(
        &mut self,
        from: PeerId,
        bytes: &[u8],
        communicators: &mut Communicators,
        layers: &mut Layers,
    ) {
        let handled = ControlMessage::decode(bytes).and_then(|message| {
            let worker = &mut layers.messaging.worker;
            match message {
                ControlMessage::History { context, excerpt } => {
                    let context = context.to_local(&mut worker.peers)?;
                    self.consistency.on_excerpt(context, from, excerpt, communicators, layers);
                }
                ControlMessage::Ballot { context, number, ballot } => {
                    self.recovery.on_ballot((context.to_local(&mut worker.peers)?, number), from, ballot, layers);
                }
                ControlMessage::Failure { context, error: RemoteError::Revoked } => {
                    self.recovery.revoke(context.to_local(&mut worker.peers)?, false, communicators, layers);
                }
                ControlMessage::Failure { context, error } => {
                    let (context, error) = (context.to_local(&mut worker.peers)?, error.into_local(&mut worker.peers)?);
                    // Each rank hears of a failure several times, and acting on one takes a pass over all plans.
                    if communicators.failure(context).is_none() {
                        worker.events.push_collective_failure(context, error);
                    }
                }
                ControlMessage::WaitStateQuery => self.hangs.on_query(from),
                ControlMessage::WaitState(state) => self.hangs.on_wait_state(from, state),
                ControlMessage::FinalizeBarrier { round } => self.finalize_barrier.on_round(round),
                ControlMessage::Goodbye => self.contacts.on_goodbye(from, &mut layers.messaging),
                ControlMessage::GoodbyeSeen => self.contacts.on_goodbye_seen(from),
            }
            Some(())
        });
        if handled.is_none() {
            tracing::warn!(%from, "dropped a malformed control message");
        }
    }
}
