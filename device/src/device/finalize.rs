//! Leaving the job.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Device;
use crate::{Engine, Error};

/// How long a rank waits for its last frames to leave once a peer is lost, and for the others' last statements.
const LAST_POST: Duration = Duration::from_secs(2);
/// How long it waits for a barrier that a lost rank may never enter.
const VAIN_BARRIER: Duration = Duration::from_secs(10);

impl Device {
    /// Delivers all that was sent, waits for all ranks to get here, and closes the network and the launcher's connection.
    /// A mismatch that no call has reported is its error. Calls that other threads are blocked in return errors.
    ///
    /// Closing an endpoint discards what is in flight, so each rank keeps up progress until all have finished.
    pub fn finalize(&self) -> Result<(), Error> {
        self.with(Engine::begin_finalize);
        self.with(Engine::close_ledgers);
        self.await_the_end(|engine| engine.is_drained().then_some(()));
        let drained = Instant::now();
        self.await_the_end(|engine| (engine.is_quiet() || drained.elapsed() > LAST_POST).then_some(()));
        let met = self.meet_the_others();
        let (since, mut cursor) = (Instant::now(), 0);
        if met.is_ok() {
            self.await_the_end(|engine| (engine.is_audited(&mut cursor) || since.elapsed() > LAST_POST).then_some(()));
        }
        let warning = self.with(|engine| {
            let warning = engine.close(met.is_ok());
            // Each error takes memory, which a program that has run out of it cannot spare for nobody to read.
            if self.alone.load(Relaxed) == 0 {
                engine.fail_unfinished(met.is_ok());
            }
            warning
        });
        if let Some(warning) = warning {
            eprintln!("rankwise: warning: {warning}");
        }
        met?;
        self.launcher.lock().finalize()?;
        self.with(Engine::unheard).map_or(Ok(()), Err)
    }

    /// A launcher that tells of losses leaves the lost out of its barrier. Any other would wait for them for ever.
    fn meet_the_others(&self) -> Result<(), Error> {
        self.launcher.lock().barrier_enter()?;
        let mut bereft = None;
        self.await_the_end(|engine| match self.launcher.lock().barrier_test() {
            Ok(true) => Some(Ok(())),
            Ok(false) => {
                let loss = engine.unannounced_loss()?;
                (bereft.get_or_insert_with(Instant::now).elapsed() > VAIN_BARRIER).then_some(Err(loss))
            }
            Err(error) => Some(Err(error.into())),
        })
    }

    fn await_the_end<R>(&self, mut ready: impl FnMut(&mut Engine) -> Option<R>) -> R {
        self.wait(|engine| {
            engine.note_finalize();
            ready(engine)
        })
    }
}
