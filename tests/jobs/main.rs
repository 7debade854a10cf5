//! Tests on real processes, over shared memory and libfabric on loopback. `RANKWISE_TEST_FULL=1` runs the whole matrices.

mod algorithms;
mod collectives;
mod deaths;
mod harness;
mod messages;
mod mismatches;
mod overrides;
mod providers;
mod rails;
mod rdma_overrides;
mod safety;
mod startup;
