//! Which override a call would get, for `rankwise explain`. It asks the components' own rules, and needs no device.

use rankwise_algorithms::{Collective, Form, Key, NodeMap};

use super::{Operation, gather_for_operands, hier, offload, rdma, shm, vector};
use crate::memory::Region;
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
    if nodes.size() == 1 || is_declined {
        return Vec::new();
    }
    let (send, recv, is_persistent) = (Region::EMPTY, Region::EMPTY, key.form == Form::Persistent);
    let shares = if key.collective == Collective::ReduceScatter { &[key.bytes][..] } else { &[] };
    let operation = Operation { key: *key, send_counts: &[], recv_counts: shares, send, recv, reducer: None };
    let (is_one_node, fits) = (nodes.node_count() == 1, shm::fits(nodes));
    let (size, is_hierarchical) = (nodes.size() as usize, fits && nodes.is_hierarchical());
    let offloads = !is_one_node
        && !is_persistent
        && key.builtin_op
        && settings.offload == Switch::On
        && offload::serves(key.collective);
    let writes =
        !is_one_node && !is_persistent && fits && settings.rdma_collectives != Switch::Off && rdma::serves(key);
    let composes = is_hierarchical && hier::accepts(&operation, hier::short::Layout::of(nodes));
    let is_gatherv = key.collective == Collective::Gatherv;
    let rows = [
        (
            is_one_node && fits && shm::serves(key.collective) && shm::accepts_operation(&operation, size),
            shm::name_for(key, size),
            None,
        ),
        (
            is_one_node && fits && shm::vector::serves(key.collective, size, true),
            shm::vector::NAME,
            (!is_gatherv && key.collective != Collective::Allgatherv).then_some("if no rank sends 32 KiB or more"),
        ),
        (offloads, "offload", Some("if the provider offloads it")),
        (writes, if is_hierarchical { hier::name(1, true) } else { "rdma" }, Some("on a network with RDMA writes")),
        (
            is_hierarchical && vector::is_vector(key.collective) && (is_gatherv || vector::ends_before_next(key)),
            hier::name(1, false),
            Some("if the blocks are short, and that saves messages"),
        ),
        (composes && hier::short::serves(key.collective), hier::name(1, false), None),
        (composes && hier::serves(key.collective), hier::name(hier::segments(key, size).1, false), None),
    ];
    rows.into_iter().filter(|row| row.0).map(|(_, name, condition)| Prediction { name, condition }).collect()
}
