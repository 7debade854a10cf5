//! Tests of the installed tree in `RANKWISE_TEST_PREFIX`, beside the MPI libraries in `RANKWISE_TEST_PEERS`.
//! `make test` provides both.

mod header;
mod imb;
mod programs;
mod support;
mod tools;
