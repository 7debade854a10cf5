//! Tests of the installed tree in `RANKWISE_TEST_PREFIX`, beside the MPI libraries in `RANKWISE_TEST_PEERS` and the
//! other projects' tests in `RANKWISE_TEST_SUITES`. `make test` provides all three.

mod applications;
mod background;
mod dynamic;
mod examples;
mod exits;
mod files;
mod fortran;
mod gpu;
mod header;
mod imb;
mod left_out;
mod limits;
mod mpich_libraries;
mod programs;
mod progress;
mod recovery;
mod requests;
mod suites;
mod support;
mod tools;
mod types;
mod windows;
