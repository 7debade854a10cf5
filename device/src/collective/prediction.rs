//! Which override a call would get, for `rankwise explain`. It asks the components' own rules, and needs no device.

use rankwise_algorithms::{Form, Key, NodeMap};

use super::{gather_for_operands, hier, offload, rdma, shm};
use crate::settings::{Settings, Switch};

/// An override that takes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prediction {
    /// Its name in the statistics.
    pub name: &'static str,
    /// What the network must offer for that, if anything.
    pub condition: Option<&'static str>,
}

/// The overrides that may take a call on an intracommunicator, in order of preference, once the gate has let it pass. Only
/// the last can be without a condition.
pub fn predict_overrides(key: &Key, nodes: &NodeMap, settings: &Settings) -> Vec<Prediction> {
    if let Some(collective) = gather_for_operands(key, nodes) {
        return predict_overrides(&Key { collective, ..*key }, nodes, settings);
    }
    let is_declined = settings.tuning.declined(nodes, key.collective).is_some_and(|sizes| sizes.contains(key.bytes));
    if nodes.size() == 1
        || is_declined
        || key.form == Form::Persistent
        || key.collective.is_reduction() && !key.builtin_op
    {
        return Vec::new();
    }
    let (is_one_node, fits) = (nodes.node_count() == 1, shm::fits(nodes));
    let offloads = !is_one_node && settings.offload == Switch::On && offload::serves(key.collective);
    let writes = !is_one_node && fits && settings.rdma_collectives != Switch::Off && rdma::serves(key);
    let composes = fits && nodes.is_hierarchical() && hier::serves(key.collective);
    let is_short = hier::short::serves(key.collective) && hier::short::Layout::of(nodes).accepts(key);
    let rows = [
        (is_one_node && fits && shm::serves(key.collective), shm::name_for(key, nodes.size() as usize), None),
        (
            is_one_node && fits && shm::listed::serves(key.collective, nodes.size() as usize, true),
            shm::listed::NAME,
            Some("if no rank sends 32 KiB or more"),
        ),
        (offloads, "offload", Some("if the provider offloads it")),
        (writes, if composes { hier::name(1, true) } else { "rdma" }, Some("on a network with RDMA writes")),
        (fits && nodes.is_hierarchical() && is_short, hier::name(1, false), None),
        (composes, hier::name(hier::segments(key, nodes.size() as usize).1, false), None),
    ];
    rows.into_iter().filter(|row| row.0).map(|(_, name, condition)| Prediction { name, condition }).collect()
}
