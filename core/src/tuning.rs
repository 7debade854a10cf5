//! What `rankwise tune` needs: communicators that choose their algorithms otherwise than the environment says.

use std::sync::Arc;

use rankwise_algorithms::Controls;
use rankwise_cvars::{Env, Reader};

use crate::comm::Comm;
use crate::error::{Class, Error, Result};

/// Makes the `device` take all the collectives of a new communicator that it can, or none. The text of a tuning file
/// chooses the algorithms of the rest. All its ranks must pass the same arguments.
pub fn set_selection(comm: &Comm, device: bool, tuning: &str) -> Result<()> {
    let env = Env::from_pairs([("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE", "a trial")]);
    let controls = Controls::read(&mut Reader::new(&env), |_| Ok(tuning.as_bytes()));
    let controls = Arc::new(controls.map_err(|error| Error::new(Class::Arg, error))?);
    comm.device().force_selection(comm.id, device, controls);
    Ok(())
}

/// How many hosts its ranks are on, as far as the choice of algorithms goes.
pub fn hosts(comm: &Comm) -> u32 {
    comm.ranks.nodes.node_count()
}

/// The algorithms that have served the program's collectives so far.
pub fn usage(comm: &Comm) -> Vec<rankwise_device::Usage> {
    comm.device().usage()
}
