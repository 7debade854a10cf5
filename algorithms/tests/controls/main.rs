//! Variables and tuning files, as a site would set them.

mod any_file;
#[path = "../common/mod.rs"]
mod common;
mod manual;
mod shapes;
mod tuning;
mod variables;

use std::sync::Arc;

use rankwise_algorithms::analysis::Job;
use rankwise_algorithms::{Collective, Controls, Form, Key, NodeMap, Root, Selector};

const FILE: (&str, &str) = ("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE", "site.json");

fn controls(pairs: &[(&str, &str)]) -> Arc<Controls> {
    Arc::new(common::try_controls(pairs, b"").unwrap())
}

/// A call at root 0 with one rank a host, on elements of 8 bytes if it reduces.
fn job(collective: Collective, form: Form, ranks: u32, bytes: u64) -> Job {
    let element_bytes = if collective.is_reduction() { 8 } else { 1 };
    Job::new(
        Key { form, root: Root::Rank(0), element_bytes, ..Key::new(collective, bytes) },
        NodeMap::one_per_node(ranks),
    )
}

/// The algorithm and parameters that every process of `job` chooses.
fn chosen(controls: &Arc<Controls>, job: &Job) -> String {
    let mut all: Vec<_> =
        job.map(|call| Selector::new(controls.clone()).select(call).unwrap().chosen.to_string()).collect();
    all.dedup();
    assert_eq!(all.len(), 1, "the ranks are split: {all:?}");
    all.remove(0)
}
