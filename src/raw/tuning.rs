//! What `rankwise tune` needs: communicators that choose their algorithms otherwise than the environment says.

use std::sync::Arc;

use rankwise_algorithms::Controls;
use rankwise_cvars::{Env, Reader};

use crate::{Class, Communicator, Error, Result};

/// A duplicate on which the `device` takes all that it can, or nothing, and the text of a tuning file chooses the rest.
pub fn dup_steered(parent: &mut Communicator, device: bool, tuning: &str) -> Result<Communicator> {
    let env = Env::from_pairs([("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE", "a trial")]);
    let controls = Controls::read(&mut Reader::new(&env), |_| Ok(tuning.as_bytes()));
    let controls = Arc::new(controls.map_err(|error| Error::new(Class::Arg, error))?);
    let comm = parent.dup()?;
    comm.raw.device().with(|engine| engine.steer(comm.raw.team, device, controls));
    Ok(comm)
}

/// How many hosts its ranks are on, as far as the choice of algorithms goes.
pub fn hosts(comm: &Communicator) -> u32 {
    comm.raw.roster.nodes.node_count()
}

/// The algorithms that have served the program's collectives so far.
pub fn usage(comm: &Communicator) -> Vec<rankwise_device::Usage> {
    comm.raw.device().with(|engine| engine.usage())
}
