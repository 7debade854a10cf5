//! Scan in two levels, so that one rank of each host uses the network. That is its last rank, which has the host's
//! total once the host has scanned.

use super::doubling;
use crate::collectives::bcast;
use crate::pattern::Team;
use crate::registry::Params;
use crate::{Builder, Call};

pub(super) fn plan(call: &Call, _: &Params, plan: &mut Builder) {
    let (nodes, node, output) = (call.group.nodes, Team::node(&call.group), call.output());
    doubling::scan(plan, &node, call.input(), output);

    let on_first_host = nodes.node_of(call.group.rank) == 0;
    let earlier_hosts = plan.scratch(if on_first_host { 0 } else { output.len });
    let last_rank = |host| nodes.leaders()[host as usize] + nodes.ranks_on(host).len() as u32 - 1;
    if let Some(lasts) = Team::delegates(&call.group, last_rank) {
        doubling::exscan(plan, &lasts, output, earlier_hosts, u32::MAX);
    }
    if !on_first_host {
        bcast::binomial(plan, &node, node.size - 1, earlier_hosts);
        plan.reduce(output, earlier_hosts, output);
    }
}
