//! Tests of the installed tree in `RANKWISE_TEST_PREFIX`, beside the MPI libraries in `RANKWISE_TEST_PEERS` and the
//! other projects' tests in `RANKWISE_TEST_SUITES`. `make test` provides all three.

mod background;
mod examples;
mod gpu;
mod header;
mod imb;
mod programs;
mod suites;
mod support;
mod tools;
